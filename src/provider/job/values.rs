//! Between Terraform's values and a job's spec.

use crate::plugin::{self, Declaration, Declared, Diagnostic, Path};
use crate::stream_analytics::spec::check::{Problem, Segment};
use crate::stream_analytics::spec::{Spec, Value};

pub fn attributes<D: Declaration>(declared: &Declared<D>) -> Value {
    from_terraform(declared.values())
}

pub fn declared<D: Declaration>(spec: &Spec) -> Declared<D> {
    Declared::new(to_terraform(&spec.to_attributes()))
}

fn from_terraform(value: &plugin::Value) -> Value {
    match value {
        plugin::Value::Null | plugin::Value::Packed(_) => Value::Unset,
        // A fraction has failed its declaration's check, and needs no second complaint.
        plugin::Value::Unknown(_) | plugin::Value::Float(_) => Value::Unknown,
        plugin::Value::Bool(flag) => Value::Flag(*flag),
        plugin::Value::Int(number) => Value::Number(*number),
        plugin::Value::Text(text) => Value::Text(text.clone()),
        plugin::Value::List(items) => Value::List(items.iter().map(from_terraform).collect()),
        plugin::Value::Map(entries) => {
            entries.iter().map(|(name, entry)| (name.clone(), from_terraform(entry))).collect()
        }
    }
}

fn to_terraform(value: &Value) -> plugin::Value {
    match value {
        Value::Unset | Value::Unknown => plugin::Value::Null,
        Value::Flag(flag) => plugin::Value::Bool(*flag),
        Value::Number(number) => plugin::Value::Int(*number),
        Value::Text(text) => plugin::Value::Text(text.clone()),
        Value::List(items) => plugin::Value::List(items.iter().map(to_terraform).collect()),
        Value::Map(entries) => {
            plugin::Value::Map(entries.iter().map(|(name, entry)| (name.clone(), to_terraform(entry))).collect())
        }
    }
}

pub fn invalid(problem: Problem) -> Diagnostic {
    let path = problem.place.0.iter().fold(Path::default(), |path, segment| match segment {
        Segment::Name(name) => path.attribute(name),
        Segment::Key(key) => path.key(key),
    });
    Diagnostic::invalid(path, problem.text)
}
