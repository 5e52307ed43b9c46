//! HCL 1 and JSON, read into one tree that remembers lines.
//!
//! No maintained crate reads HCL 1, which allows commas after attributes and quoted keys in blocks. Its grammar also
//! covers JSON. Labels become nesting, as in CTS's JSON form: `a "b" { … }` is `a = { b = { … } }`.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

const MAX_DEPTH: usize = 64;
const MAX_MEBIBYTES: u64 = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub file: Arc<str>,
    pub line: usize,
}

impl Place {
    pub fn error(&self, problem: impl std::fmt::Display) -> String {
        // What came through the API is in no file.
        if self.file.is_empty() { problem.to_string() } else { format!("{}:{}: {problem}", self.file, self.line) }
    }
}

#[derive(Clone, Debug)]
pub enum Node {
    Scalar(Value),
    List(Vec<Node>),
    Object(Vec<Item>),
}

#[derive(Clone, Debug)]
pub struct Item {
    pub key: String,
    pub value: Node,
    pub at: Place,
}

impl Node {
    /// A key that is repeated gives a list, which is how Terraform's JSON spells repeated blocks.
    pub fn to_json(&self) -> Value {
        match self {
            Self::Scalar(value) => value.clone(),
            Self::List(nodes) => nodes.iter().map(Self::to_json).collect(),
            Self::Object(items) => {
                let mut by_key = BTreeMap::<&str, Vec<Value>>::new();
                for item in items {
                    by_key.entry(&item.key).or_default().push(item.value.to_json());
                }
                let one_or_all =
                    |mut values: Vec<Value>| if values.len() == 1 { values.remove(0) } else { values.into() };
                by_key.into_iter().map(|(key, values)| (key, one_or_all(values))).collect()
            }
        }
    }
}

/// A whole number as Go reads it: `0x` starts a hexadecimal one, and `0` an octal one.
pub fn integer(text: &str) -> Option<i64> {
    match text.strip_prefix('0').filter(|rest| !rest.is_empty()) {
        Some(rest) if rest.starts_with(['x', 'X']) => i64::from_str_radix(&rest[1..], 16).ok(),
        Some(rest) => i64::from_str_radix(rest, 8).ok(),
        None => text.parse().ok(),
    }
}

pub fn read_text(path: &Path) -> Result<String, String> {
    let (limit, mut bytes) = (MAX_MEBIBYTES << 20, Vec::new());
    let text = match std::fs::File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes)) {
        Ok(size) if size as u64 > limit => Err(format!("it is larger than {MAX_MEBIBYTES} MiB; split it")),
        Ok(_) => crate::text::decode(&bytes),
        Err(error) => Err(error.to_string()),
    };
    text.map_err(|problem| format!("cannot read {}: {problem}", path.display()))
}

pub fn parse(file: &str, text: &str) -> Result<Vec<Item>, String> {
    let mut parser = Parser { rest: text, at: Place { file: file.into(), line: 1 }, json: false };
    parser.skip()?;
    parser.json = parser.eat("{");
    let items = parser.items(parser.json, 0)?;
    parser.skip()?;
    if parser.rest.is_empty() { Ok(items) } else { Err(parser.at.error("there is text after the closing `}`")) }
}

/// Errors never quote the text, which may be a secret.
struct Parser<'a> {
    rest: &'a str,
    at: Place,
    json: bool,
}

impl<'a> Parser<'a> {
    fn advance(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.rest = rest;
        self.at.line += taken.matches('\n').count();
        taken
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        self.advance(self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len()))
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest.starts_with(token) && !self.advance(token.len()).is_empty()
    }

    fn word(&mut self) -> &'a str {
        self.take_while(|c| c.is_alphanumeric() || "_-.+".contains(c))
    }

    fn skip(&mut self) -> Result<(), String> {
        loop {
            self.take_while(char::is_whitespace);
            if self.eat("#") || self.eat("//") {
                self.take_while(|c| c != '\n');
            } else if self.eat("/*") {
                let end = self.rest.find("*/").ok_or_else(|| self.at.error("this comment is not closed"))?;
                self.advance(end + 2);
            } else {
                return Ok(());
            }
        }
    }

    fn items(&mut self, braced: bool, depth: usize) -> Result<Vec<Item>, String> {
        let (opened, mut items) = (self.at.clone(), Vec::new());
        loop {
            self.skip()?;
            match (braced, self.rest.is_empty()) {
                (true, true) => return Err(opened.error("this `{` is not closed")),
                (false, true) => return Ok(items),
                (true, false) if self.eat("}") => return Ok(items),
                _ => items.push(self.item(depth)?),
            }
            self.skip()?;
            self.eat(",");
        }
    }

    fn item(&mut self, depth: usize) -> Result<Item, String> {
        let at = self.at.clone();
        let key = if self.eat("\"") {
            self.string()?
        } else {
            Some(self.word()).filter(|word| !word.is_empty()).ok_or_else(|| at.error("expected a name"))?.into()
        };
        self.skip()?;
        let value = if self.eat("=") || self.eat(":") || self.rest.starts_with('{') {
            self.value(depth + 1)?
        } else if depth < MAX_DEPTH
            && self.at.line == at.line
            && self.rest.starts_with(|c: char| c == '"' || c.is_alphabetic())
        {
            Node::Object(vec![self.item(depth + 1)?])
        } else {
            return Err(at.error(r#"expected `=` or `{` after the name; write a quote inside text as \""#));
        };
        Ok(Item { key, value, at })
    }

    fn value(&mut self, depth: usize) -> Result<Node, String> {
        self.skip()?;
        let at = self.at.clone();
        if depth > MAX_DEPTH {
            Err(at.error(format!("this is nested more than {MAX_DEPTH} deep; look for a missing `}}` or `]`")))
        } else if self.eat("{") {
            self.items(true, depth).map(Node::Object)
        } else if self.eat("[") {
            self.list(depth).map(Node::List)
        } else if self.eat("\"") {
            self.string().map(|text| Node::Scalar(text.into()))
        } else if self.eat("<<") {
            self.heredoc().map(|text| Node::Scalar(text.into()))
        } else {
            let word = self.word();
            let scalar = serde_json::from_str(word).ok().or_else(|| integer(word).map(Value::from));
            scalar.map(Node::Scalar).ok_or_else(|| at.error("expected a value; text needs straight double quotes"))
        }
    }

    fn list(&mut self, depth: usize) -> Result<Vec<Node>, String> {
        let mut nodes = Vec::new();
        loop {
            self.skip()?;
            if self.eat("]") {
                return Ok(nodes);
            }
            nodes.push(self.value(depth + 1)?);
            self.skip()?;
            if !self.eat(",") && !self.rest.starts_with(']') {
                return Err(self.at.error("expected `,` or `]`"));
            }
        }
    }

    /// After the opening quote. In HCL 1, `${ … }` is kept as it is and may hold quotes.
    fn string(&mut self) -> Result<String, String> {
        let (mut literal, mut braces, mut chars) = (String::from('"'), 0, self.rest.char_indices().peekable());
        while let Some((index, c)) = chars.next() {
            match c {
                '\n' => break,
                '"' if braces == 0 => {
                    self.advance(index + 1);
                    let bad_escape = |_| self.at.error("this text has an unknown escape; write a backslash as `\\\\`");
                    return serde_json::from_str(&(literal + "\"")).map_err(bad_escape);
                }
                '\\' | '"' if braces > 0 => literal.extend(['\\', c]),
                '\\' => literal.extend([c].into_iter().chain(chars.next().map(|(_, next)| next))),
                '\t' => literal += "\\t",
                _ => {
                    let opens = c == '{' && !self.json && (braces > 0 || literal.ends_with('$'));
                    braces = braces + usize::from(opens) - usize::from(c == '}' && braces > 0);
                    literal.push(c);
                }
            }
        }
        Err(self.at.error("this text is not closed"))
    }

    /// After `<<`.
    fn heredoc(&mut self) -> Result<String, String> {
        let (at, indented, tag) = (self.at.clone(), self.eat("-"), self.word());
        self.take_while(|c| c != '\n');
        let mut lines = Vec::new();
        while self.eat("\n") && !tag.is_empty() {
            let line = self.take_while(|c| c != '\n');
            if line.trim() == tag {
                let margin = if indented { &line[..line.len() - line.trim_start().len()] } else { "" };
                return Ok(lines
                    .iter()
                    .map(|line: &&str| format!("{}\n", line.strip_prefix(margin).unwrap_or(line)))
                    .collect());
            }
            lines.push(line);
        }
        Err(at.error("this heredoc is not closed"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn read(text: &str) -> Result<Value, String> {
        parse("f", text).map(|items| Node::Object(items).to_json())
    }

    #[test]
    fn what_only_hcl_1_allows_is_read() {
        let text = "a = true, # c\nb \"x\" y { \"k\" = \"v\", n = -1.5 } /* c\n */ l = [1, \"${f(\"x\")}\",]\nh = <<-E\n    one\n  E\n";
        let expected = json!({ "a": true, "b": { "x": { "y": { "k": "v", "n": -1.5 } } }, "l": [1, "${f(\"x\")}"], "h": "  one\n" });
        assert_eq!(read(text), Ok(expected));
    }

    #[test]
    fn errors_name_the_line_and_not_the_text() {
        assert_eq!(
            read("a = 1\n\ntoken = hunter2"),
            Err("f:3: expected a value; text needs straight double quotes".into())
        );
        assert_eq!(read("\ntask {\n a = 1\n"), Err("f:2: this `{` is not closed".into()));
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn json_reads_as_json(document in prop::collection::btree_map(".*", prop::collection::vec("[$%{}\"\\\\a\n😀]*", 0..3), 0..4)) {
            let document = json!(document);
            prop_assert_eq!(read(&format!("{document:#}")), Ok(document));
        }

        #[test]
        fn any_text_gives_a_tree_or_an_error_with_a_place(text in "[{}\\[\\]\"=:,<\\\\$/*#aé1 \n-]{0,30}") {
            prop_assert!(read(&text).err().is_none_or(|error| error.starts_with("f:")));
        }
    }
}
