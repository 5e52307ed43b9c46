//! Writes HCL laid out as `terraform fmt` would. Text always stays text.

use serde_json::Value;

pub enum Hcl {
    /// Written as it is. Never made from outside data.
    Code(String),
    List(Vec<Hcl>),
    Object(Vec<(String, Hcl)>),
}

impl Hcl {
    pub fn text(text: &str) -> Self {
        let mut quoted = String::from('"');
        let mut rest = text.chars().peekable();
        while let Some(c) = rest.next() {
            match c {
                '"' | '\\' => quoted.extend(['\\', c]),
                '\n' => quoted += "\\n",
                '\t' => quoted += "\\t",
                // Doubling the sign would be misread after another `$` or `%`; an escape cannot be.
                '$' | '%' if rest.peek() == Some(&'{') => quoted += &format!("\\u{:04x}", u32::from(c)),
                _ if c.is_control() => quoted += &format!("\\u{:04x}", u32::from(c)),
                _ => quoted.push(c),
            }
        }
        Self::Code(quoted + "\"")
    }

    fn write(&self, depth: usize) -> String {
        match self {
            Self::Code(code) => code.clone(),
            Self::List(items) if items.iter().all(|item| matches!(item, Self::Code(_))) => {
                format!("[{}]", Vec::from_iter(items.iter().map(|item| item.write(depth))).join(", "))
            }
            Self::List(items) => {
                let lines: String = items
                    .iter()
                    .map(|item| format!("{}{},\n", "  ".repeat(depth + 1), item.write(depth + 1)))
                    .collect();
                format!("[\n{lines}{}]", "  ".repeat(depth))
            }
            Self::Object(attributes) if attributes.is_empty() => "{}".into(),
            Self::Object(attributes) => format!("{{\n{}{}}}", body(attributes, depth + 1), "  ".repeat(depth)),
        }
    }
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

/// One attribute a line, with the `=` of neighbouring one-line attributes aligned.
pub fn body(attributes: &[(String, Hcl)], depth: usize) -> String {
    let key = |name: &String| {
        if is_identifier(name) && !["for", "null"].contains(&name.as_str()) {
            name.clone()
        } else {
            Hcl::text(name).write(0)
        }
    };
    let lines: Vec<_> = attributes.iter().map(|(name, value)| (key(name), value.write(depth))).collect();
    let mut text = String::new();
    for run in lines.chunk_by(|a, b| !a.1.contains('\n') && !b.1.contains('\n')) {
        let width = run.iter().map(|(key, _)| key.chars().count()).max().unwrap_or(0);
        text.extend(run.iter().map(|(key, value)| format!("{}{key:width$} = {value}\n", "  ".repeat(depth))));
    }
    text
}

/// A block and an empty line. `header` is code.
pub fn block(header: &str, attributes: &[(String, Hcl)]) -> String {
    format!("{header} {{\n{}}}\n\n", body(attributes, 1))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn no_text_opens_a_template_or_ends_its_string(text in "[$%{}\"\\\\a\n\u{1}é]{0,10}") {
            let written = Hcl::text(&text).write(0);
            prop_assert!(!written.contains(concat!("$", "{")) && !written.contains(concat!("%", "{")), "a template opens");
            prop_assert_eq!(serde_json::from_str::<String>(&written).unwrap(), text);
        }
    }
}
