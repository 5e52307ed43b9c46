//! A router's rule, read far enough to tell its syntax and whether it asks for a header.

use std::iter::Peekable;
use std::sync::LazyLock;

use regex_lite::Regex;

const DEEPEST: usize = 64;

/// Two rules that differ only in spaces, brackets, quotes or the case of their matchers are equal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    Any(Vec<Rule>),
    All(Vec<Rule>),
    Not(Box<Rule>),
    /// Its name in lower case, and its arguments.
    Matcher(String, Vec<String>),
}

impl Rule {
    /// `None` for what is no rule. Such text could escape from the brackets that a canary's rule gets.
    pub fn parse(text: &str) -> Option<Self> {
        static TOKEN: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"`[^`]*`|"(?:[^"\\]|\\.)*"|\w+|&&|\|\||\S"#).expect("the pattern is valid"));
        let mut parser = Parser(TOKEN.find_iter(text).map(|token| token.as_str()).peekable());
        parser.any(0).filter(|_| parser.0.peek().is_none())
    }

    /// Whether only a request with the header `name` can match.
    pub fn needs_header(&self, name: &str) -> bool {
        match self {
            Self::Any(rules) => rules.iter().all(|rule| rule.needs_header(name)),
            Self::All(rules) => rules.iter().any(|rule| rule.needs_header(name)),
            Self::Not(_) => false,
            Self::Matcher(matcher, arguments) => {
                ["header", "headers", "headerregexp", "headersregexp"].contains(&matcher.as_str())
                    && arguments.iter().step_by(2).any(|header| header.eq_ignore_ascii_case(name))
            }
        }
    }

    /// The rules of which one must match.
    pub fn alternatives(&self) -> Vec<&Self> {
        match self {
            Self::Any(rules) => rules.iter().flat_map(Self::alternatives).collect(),
            other => vec![other],
        }
    }

    /// Whether it makes sense only in the syntax of Traefik 2.
    pub fn is_old(&self) -> bool {
        let is_new = |name: &str, _: &[String]| ["header", "headerregexp", "pathregexp", "queryregexp"].contains(&name);
        self.has(is_old_matcher) && !self.has(is_new)
    }

    fn has(&self, test: fn(&str, &[String]) -> bool) -> bool {
        match self {
            Self::Any(rules) | Self::All(rules) => rules.iter().any(|rule| rule.has(test)),
            Self::Not(rule) => rule.has(test),
            Self::Matcher(name, arguments) => test(name, arguments),
        }
    }
}

fn is_old_matcher(name: &str, arguments: &[String]) -> bool {
    // As in `{id}` or `{id:[0-9]+}`, and not in a regular expression's `a{2}` or `\p{L}`.
    static VARIABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(^.?|[^\\].|\\[^pPx])\{[A-Za-z_][\w-]*[:}]").expect("the pattern is valid"));
    match name {
        "headers" | "headersregexp" | "hostheader" => true,
        "query" => arguments.first().is_some_and(|first| first.contains('=')),
        _ => arguments.len() > 1 || arguments.iter().any(|argument| VARIABLE.is_match(argument)),
    }
}

struct Parser<Tokens: Iterator>(Peekable<Tokens>);

impl<'a, Tokens: Iterator<Item = &'a str>> Parser<Tokens> {
    fn eat(&mut self, token: &str) -> bool {
        self.0.next_if(|next| *next == token).is_some()
    }

    fn any(&mut self, depth: usize) -> Option<Rule> {
        let mut rules = vec![self.all(depth)?];
        while self.eat("||") {
            rules.push(self.all(depth)?);
        }
        if rules.len() == 1 { rules.pop() } else { Some(Rule::Any(rules)) }
    }

    fn all(&mut self, depth: usize) -> Option<Rule> {
        let mut rules = vec![self.one(depth)?];
        while self.eat("&&") {
            rules.push(self.one(depth)?);
        }
        if rules.len() == 1 { rules.pop() } else { Some(Rule::All(rules)) }
    }

    fn one(&mut self, depth: usize) -> Option<Rule> {
        match self.0.next().filter(|_| depth < DEEPEST)? {
            "!" => Some(Rule::Not(self.one(depth + 1)?.into())),
            "(" => self.any(depth + 1).filter(|_| self.eat(")")),
            name if name.starts_with(char::is_alphabetic) && self.eat("(") => {
                let mut arguments = Vec::new();
                while let Some(text) = self.0.next_if(|token| token.len() > 1 && token.starts_with(['`', '"'])) {
                    arguments.push(text[1..text.len() - 1].into());
                    if !self.eat(",") {
                        break;
                    }
                }
                self.eat(")").then(|| Rule::Matcher(name.to_lowercase(), arguments))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_is_old_if_only_traefik_2_makes_sense_of_it() {
        let is_old = |text: &str| Rule::parse(text).unwrap().is_old();
        let old = ["Headers(`a`, `b`)", "!Host(`a`, `b`)", "Query(`a=b`)", "Path(`/{id:\\d+}`)", "HostRegexp(`{a}.b`)"];
        let new = ["Host(`a`)", "Header(`a`, `{b}`)", "Query(`a`, `b`)", "HostRegexp(`\\p{L}a{2}`)", "Path(\"/a\",)"];
        assert_eq!((old.map(is_old), new.map(is_old)), ([true; 5], [false; 5]));
    }

    #[test]
    fn a_header_counts_only_if_no_request_gets_past_without_it() {
        let needs = |text: &str| Rule::parse(&text.replace('H', "Header(`x`, `1`)")).unwrap().needs_header("X");
        assert_eq!(["H", "A() && H", "(A() && H) || H"].map(needs), [true; 3]);
        assert_eq!(["A() || B() && H", "!H", "A(`x`)"].map(needs), [false; 3]);
    }

    #[test]
    fn what_could_escape_from_brackets_is_no_rule() {
        for text in ["", "A()) || (B()", "A(`)", "A() // b", &"(".repeat(100_000)] {
            assert_eq!(Rule::parse(text), None);
        }
    }
}
