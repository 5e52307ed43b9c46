//! Reads an instance's `traefik.*` tags into the shape of Traefik's dynamic configuration.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::options::{self, Type};

static OPTIONS: LazyLock<Vec<(Vec<&str>, Type)>> = LazyLock::new(|| options::all().collect());

/// `None` if the instance is not for Traefik. The error names the tag's key and never its value, which can be a
/// password hash.
pub fn parse(tags: &[String]) -> Result<Option<Value>, String> {
    let (mut document, mut enabled, mut problem) = (json!({}), None, None);
    for tag in tags {
        let (key, value) =
            tag.split_once('=').map_or((tag.trim(), None), |(key, value)| (key.trim(), Some(value.trim())));
        let path = key.replace('[', ".").replace(']', "");
        let path: Vec<_> = path.split('.').collect();
        let lower = key.to_lowercase();
        let outcome = match (&lower.split('.').collect::<Vec<_>>()[..], value) {
            (["traefik", "enable"], value) => flag(value.unwrap_or_default()).map(|on| enabled = Some(on)),
            (["traefik", "consulcatalog", "connect"], Some("true")) => {
                Err("asks for Connect, which only Traefik's catalog provider has".into())
            }
            (["traefik", "http" | "tcp", ..], Some(value)) => insert(&mut document, &path[1..], value),
            (["traefik", "http" | "tcp", ..], None) => Err("has no `=`".into()),
            (["traefik", "udp", ..], _) => Err("is for UDP, which Sluice does not route".into()),
            _ => Ok(()),
        };
        problem = problem.or(outcome.err().map(|cause: String| format!("the tag {key:?} {cause}")));
    }
    match (enabled, problem) {
        (Some(false), _) => Ok(None),
        (_, Some(problem)) => Err(problem),
        _ => Ok((enabled.is_some() || document != json!({})).then_some(document)),
    }
}

fn flag(text: &str) -> Result<bool, String> {
    crate::text::flag(text).ok_or_else(|| "must be true or false".into())
}

fn insert(document: &mut Value, path: &[&str], text: &str) -> Result<(), String> {
    let fits = |pattern: &&str, given: &&str| match *pattern {
        "*" => {
            given.starts_with(|c: char| c.is_ascii_alphanumeric())
                && given.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        }
        "#" => given.parse::<u8>().is_ok(),
        name => name.eq_ignore_ascii_case(given),
    };
    let matching = |(pattern, _): &&(Vec<&str>, Type)| {
        pattern.len() == path.len() && pattern.iter().zip(path).all(|(p, g)| fits(p, g))
    };
    let (pattern, kind) = OPTIONS.iter().find(matching).ok_or("is not an option that Sluice knows")?;
    let Some(value) = convert(*kind, pattern.last() == Some(&"rule"), text)? else { return Ok(()) };
    let clash = || "contradicts another tag".to_string();
    let mut place = document;
    for (step, given) in pattern.iter().zip(path) {
        if place.is_null() {
            *place = if *step == "#" { json!([]) } else { json!({}) };
        }
        place = match place {
            // Tags are sorted, so indexes come in order.
            Value::Array(items) => {
                let index = given.parse().unwrap_or(0).min(items.len());
                items.extend((index == items.len()).then_some(Value::Null));
                &mut items[index]
            }
            Value::Object(fields) => fields.entry(if *step == "*" { *given } else { *step }).or_insert(Value::Null),
            _ => return Err(clash()),
        };
    }
    if place.is_null() {
        *place = value;
    } else if *kind != Type::Section && *place != value {
        return Err(clash());
    }
    Ok(())
}

fn convert(kind: Type, is_rule: bool, text: &str) -> Result<Option<Value>, String> {
    static GO_DURATION: LazyLock<Option<regex_lite::Regex>> =
        LazyLock::new(|| regex_lite::Regex::new(r"^(\d{1,9}|(\d{1,6}(\.\d+)?(ns|us|ms|s|m|h)){1,2})$").ok());
    if text.contains(|c: char| c.is_control() || c == '║') {
        return Err("holds a character that Traefik cannot read".into());
    }
    Ok(Some(match kind {
        Type::Text if is_rule && !is_balanced(text) => {
            return Err("is empty, or has a bracket or quote that is not closed".into());
        }
        Type::Text => text.into(),
        Type::Number => text.parse::<i64>().map_err(|_| "must be a whole number")?.into(),
        Type::Flag => flag(text)?.into(),
        Type::Duration if GO_DURATION.as_ref().is_some_and(|pattern| pattern.is_match(text)) => text.into(),
        Type::Duration => return Err("must be a duration such as 10s".into()),
        Type::List if text.trim_matches([',', ' ']).is_empty() => return Ok(None),
        Type::List => text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect(),
        Type::Section => return Ok(flag(text)?.then(|| json!({}))),
    }))
}

/// A canary's rule is wrapped in brackets, which an unbalanced one would escape from.
fn is_balanced(rule: &str) -> bool {
    let (mut depth, mut quote) = (0u32, None);
    for c in rule.chars() {
        match (quote, c) {
            (Some(open), _) => quote = (c != open).then_some(open),
            (None, '`' | '"') => quote = Some(c),
            (None, '(') => depth += 1,
            (None, ')') if depth == 0 => return false,
            (None, ')') => depth -= 1,
            _ => {}
        }
    }
    !rule.is_empty() && depth == 0 && quote.is_none()
}
