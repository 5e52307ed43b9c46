//! Writes HCL laid out as `terraform fmt` would. Text is always escaped, so that it cannot become code.

use serde_json::Value;

/// An expression to be written.
#[derive(Clone)]
pub enum Hcl {
    /// Code that is written as it is. It must never be made from untrusted data without escaping.
    Code(String),
    List(Vec<Hcl>),
    Object(Vec<(String, Hcl)>),
    /// Code around a value, such as a function call.
    Wrapped(String, Box<Hcl>, String),
    /// A value that is indented by one more level.
    Indented(Box<Hcl>),
    /// Two arguments of a call, each beginning a line.
    Pair(Box<Hcl>, Box<Hcl>),
    /// The value of an attribute, with the comments that a person wrote around it.
    Annotated(Box<Hcl>, Annotations),
}

#[derive(Clone, Default)]
pub struct Annotations {
    /// The lines above the attribute, which are comments or empty.
    pub above: Vec<String>,
    /// A comment at the end of the line.
    pub beside: String,
    /// Code that is written in place of the attribute's name.
    pub key: Option<String>,
}

impl Hcl {
    /// Returns `text` as a quoted string.
    pub fn text(text: &str) -> Self {
        let mut quoted = String::from('"');
        let mut chars = text.chars().peekable();
        while let Some(c) = chars.next() {
            match c {
                '"' | '\\' => quoted.extend(['\\', c]),
                '\n' => quoted += "\\n",
                '\t' => quoted += "\\t",
                // HCL's usual escapes, `$${` and `%%{`, would be misread after another `$` or `%`.
                '$' | '%' if chars.peek() == Some(&'{') => quoted += &unicode_escape(c),
                _ if c.is_control() => quoted += &unicode_escape(c),
                _ => quoted.push(c),
            }
        }
        Self::Code(quoted + "\"")
    }

    /// Returns a heredoc if `text` has several lines, and otherwise a quoted string.
    ///
    /// A heredoc always ends in a newline, so use this only for text in which a final newline makes no difference.
    pub fn multiline_text(text: &str) -> Self {
        let text = text.replace("\r\n", "\n");
        let has_several_lines = text.trim_end().contains('\n');
        if !has_several_lines || !fits_in_heredoc(&text) {
            return Self::text(&text);
        }
        let mut delimiter = String::from("EOT");
        while text.contains(&delimiter) {
            delimiter.push('_');
        }
        let content = text.strip_suffix('\n').unwrap_or(&text);
        let escaped = content.replace("${", "$${").replace("%{", "%%{");
        Self::Code(format!("<<{delimiter}\n{escaped}\n{delimiter}"))
    }

    pub fn wrapped(before: impl Into<String>, value: Self, after: impl Into<String>) -> Self {
        Self::Wrapped(before.into(), value.into(), after.into())
    }

    /// Returns the expression's code. The lines after the first are indented for a value that is `depth` levels deep.
    pub fn write(&self, depth: usize) -> String {
        match self {
            Self::Code(code) => indent_code(code, depth),
            Self::Wrapped(before, value, after) => {
                format!("{}{}{}", indent_code(before, depth), value.write(depth), indent_code(after, depth))
            }
            Self::Indented(value) => value.write(depth + 1),
            Self::Pair(first, second) => {
                format!("{},\n{}{}", first.write(depth), indentation(depth), second.write(depth))
            }
            Self::Annotated(value, _) => value.write(depth),
            Self::List(items) => write_list(items, depth),
            Self::Object(attributes) if attributes.is_empty() => "{}".into(),
            Self::Object(attributes) => format!("{{\n{}{}}}", body(attributes, depth + 1), indentation(depth)),
        }
    }
}

fn unicode_escape(c: char) -> String {
    format!("\\u{:04x}", u32::from(c))
}

/// A heredoc has no backslash escapes, so it cannot hold control characters, or text that looks like its own escapes.
fn fits_in_heredoc(text: &str) -> bool {
    let needs_escape = |c: char| c.is_control() && c != '\n' && c != '\t';
    !text.contains(needs_escape) && !text.contains("$${") && !text.contains("%%{")
}

fn indentation(depth: usize) -> String {
    "  ".repeat(depth)
}

/// Indents the lines after the first. Code that may hold a heredoc is left alone, or its text would change.
fn indent_code(code: &str, depth: usize) -> String {
    if code.contains("<<") {
        return code.into();
    }
    code.replace('\n', &format!("\n{}", indentation(depth)))
}

/// A list of simple values is written on one line. Any other list gets a line for each item.
fn write_list(items: &[Hcl], depth: usize) -> String {
    if items.iter().all(|item| matches!(item, Hcl::Code(_))) {
        let written: Vec<String> = items.iter().map(|item| item.write(depth)).collect();
        return format!("[{}]", written.join(", "));
    }
    let mut lines = String::new();
    for item in items {
        lines += &format!("{}{},\n", indentation(depth + 1), item.write(depth + 1));
    }
    format!("[\n{lines}{}]", indentation(depth))
}

impl From<&Value> for Hcl {
    fn from(value: &Value) -> Self {
        match value {
            Value::String(text) => Self::text(text),
            Value::Array(items) => Self::List(items.iter().map(Self::from).collect()),
            Value::Object(fields) => {
                Self::Object(fields.iter().map(|(name, field)| (name.clone(), field.into())).collect())
            }
            other => Self::Code(other.to_string()),
        }
    }
}

pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}

/// An attribute whose key and value have been turned into code.
struct WrittenAttribute {
    key: String,
    value: String,
    annotations: Annotations,
}

impl WrittenAttribute {
    fn new(name: &str, value: &Hcl, depth: usize) -> Self {
        let annotations = match value {
            Hcl::Annotated(_, annotations) => annotations.clone(),
            _ => Annotations::default(),
        };
        let key = annotations.key.clone().unwrap_or_else(|| write_key(name));
        Self { key, value: value.write(depth), annotations }
    }

    /// `terraform fmt` counts a heredoc as one line.
    fn is_one_line(&self) -> bool {
        !self.value.contains('\n') || self.value.starts_with("<<")
    }

    fn aligns_with(&self, next: &Self) -> bool {
        self.is_one_line() && next.is_one_line() && next.annotations.above.is_empty()
    }
}

/// Quotes a name that would not be read as a plain key.
fn write_key(name: &str) -> String {
    let is_keyword = matches!(name, "for" | "null");
    if is_identifier(name) && !is_keyword { name.into() } else { Hcl::text(name).write(0) }
}

/// Writes each attribute on its own line, with the `=` of neighbouring one-line attributes aligned.
pub fn body(attributes: &[(String, Hcl)], depth: usize) -> String {
    let attributes: Vec<_> = attributes.iter().map(|(name, value)| WrittenAttribute::new(name, value, depth)).collect();
    let indent = indentation(depth);
    let mut text = String::new();
    for group in attributes.chunk_by(WrittenAttribute::aligns_with) {
        let width = group.iter().map(|attribute| attribute.key.chars().count()).max().unwrap_or(0);
        for WrittenAttribute { key, value, annotations } in group {
            for line in &annotations.above {
                text += format!("{indent}{line}").trim_end();
                text.push('\n');
            }
            text += &format!("{indent}{key:width$} = {value}");
            if !annotations.beside.is_empty() {
                text.push(' ');
                text += &annotations.beside;
            }
            text.push('\n');
        }
    }
    text
}

/// Writes a block, followed by an empty line. `header` is code, and is not escaped.
pub fn block(header: &str, attributes: &[(String, Hcl)]) -> String {
    format!("{header} {{\n{}}}\n\n", body(attributes, 1))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_config(512))]

        #[test]
        fn no_text_opens_a_template_or_ends_its_string(text in "[$%{}\"\\\\a\n\u{1}é]{0,10}") {
            let written = Hcl::text(&text).write(0);
            let opens_template = written.contains("${") || written.contains("%{");
            prop_assert!(!opens_template, "a template opens");
            prop_assert_eq!(serde_json::from_str::<String>(&written).unwrap(), text);
        }
    }
}
