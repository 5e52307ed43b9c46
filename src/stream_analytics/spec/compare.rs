//! When two values mean the same.

use super::job::Child;
use super::value::Value;
use crate::stream_analytics::schema::family::Family;
use crate::stream_analytics::schema::field::{Field, Form, Need, Spelling};
use crate::stream_analytics::schema::rules::cosmos_parts;

/// A region as ARM's URLs spell it.
pub fn location(name: &str) -> String {
    name.replace(' ', "").to_lowercase()
}

/// A query or a script, however an editor saved it.
pub fn code(text: &str) -> String {
    text.trim_start_matches('\u{feff}').trim_end().replace("\r\n", "\n")
}

/// Azure answers `100.0`, and Terraform's `jsonencode` makes `100` of that.
pub fn with_whole_numbers(json: serde_json::Value) -> serde_json::Value {
    use serde_json::Value::{Array, Number, Object};
    match json {
        Array(items) => items.into_iter().map(with_whole_numbers).collect(),
        Object(fields) => fields.into_iter().map(|(name, field)| (name, with_whole_numbers(field))).collect(),
        Number(number) => Number(number.to_string().trim_end_matches(".0").parse().unwrap_or(number)),
        other => other,
    }
}

/// One spelling for all the values of `field` that mean the same.
fn meaning(field: &Field, value: &Value) -> Value {
    match (field.form, field.spelling, value) {
        _ if value.is_empty() => Value::Unset,
        (Form::Ids, _, Value::List(ids)) if !value.has_unknown() => {
            ids.iter().filter_map(Value::text).map(|id| (id.to_lowercase(), Value::Flag(true))).collect()
        }
        (Form::CosmosDatabase, _, Value::Text(id)) => match cosmos_parts(id) {
            Some((account, database)) => format!("{}/{database}", account.to_lowercase()).into(),
            None => value.clone(),
        },
        (_, Spelling::AnyCase, Value::Text(text)) => text.to_lowercase().into(),
        (_, Spelling::Code, Value::Text(text)) => code(text).into(),
        (_, Spelling::Location, Value::Text(text)) => location(text).into(),
        (_, Spelling::Json, Value::Text(text)) => match serde_json::from_str::<serde_json::Value>(text) {
            Ok(json) => with_whole_numbers(json).to_string().into(),
            Err(_) => value.clone(),
        },
        (_, Spelling::UnsetIs(unset), Value::Text(text)) if text.eq_ignore_ascii_case(unset) => Value::Unset,
        (_, Spelling::UnsetIs(unset), Value::Number(number)) if number.to_string() == unset => Value::Unset,
        _ => value.clone(),
    }
}

pub fn same_value(field: &Field, a: &Value, b: &Value) -> bool {
    a == b || meaning(field, a) == meaning(field, b)
}

/// Whether going from the object `old` to the object `new` means writing its `field` to Azure.
pub fn differs(field: &Field, old: &Value, new: &Value) -> bool {
    if field.is_secret() {
        // Dropping a secret from the configuration writes nothing.
        let changed = old[field] != new[field] || old.version(field) != new.version(field);
        return changed && new.holds(field);
    }
    value_differs(field, &old[field], &new[field])
}

fn value_differs(field: &Field, old: &Value, new: &Value) -> bool {
    match field.form {
        _ if field.need == Need::Computed || (field.is_left_to_azure() && new.is_unset()) => false,
        _ if field.spelling == Spelling::Unreturned && (old.is_unset() || new.is_unset()) => false,
        _ if *new == Value::Unknown => true,
        Form::Object(_) if old.is_unset() || new.is_unset() => old != new,
        Form::Object(nested) => any_differs(nested, old, new),
        Form::Objects(nested) => {
            let (old, new) = (old.items(), new.items());
            old.len() != new.len() || old.iter().zip(new).any(|(old, new)| any_differs(nested, old, new))
        }
        _ => !same_value(field, old, new),
    }
}

fn any_differs(fields: &[Field], old: &Value, new: &Value) -> bool {
    !new.is_object() || fields.iter().any(|field| differs(field, old, new))
}

pub fn serialization_differs(family: Family, old: &Value, new: &Value) -> bool {
    family.serialization().is_some_and(|field| value_differs(field, old, new))
}

pub fn child_differs(family: Family, old: &Child, new: &Child) -> bool {
    let (Child::Defined(old), Child::Defined(new)) = (old, new) else { return true };
    old.kind != new.kind
        || any_differs(new.kind.fields, &old.values, &new.values)
        || serialization_differs(family, &old.serialization, &new.serialization)
}
