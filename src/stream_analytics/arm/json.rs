//! Reading and editing JSON by path.

use serde_json::{Value, json};

pub fn is_empty(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        other => other.is_null() || other == "",
    }
}

pub fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn get<'a>(document: &'a Value, path: &str) -> &'a Value {
    document.pointer(path).unwrap_or(&Value::Null)
}

pub fn remove(document: &mut Value, path: &str) {
    let (parent, name) = path.rsplit_once('/').unwrap_or_default();
    if let Some(Value::Object(fields)) = document.pointer_mut(parent) {
        fields.remove(name);
    }
}

/// Sets `path`, making the way there. Null removes it. The segment `0` is the first element of an array.
pub fn set(document: &mut Value, path: &str, value: Value) {
    if value.is_null() {
        return remove(document, path);
    }
    let place = path.split('/').skip(1).fold(document, |place, segment| {
        if segment == "0" {
            if items(place).is_empty() {
                *place = json!([null]);
            }
            return &mut place[0];
        }
        if !place.is_object() {
            *place = json!({});
        }
        &mut place[segment]
    });
    *place = value;
}

pub fn merge(target: &mut Value, more: &Value) {
    match (target, more) {
        (Value::Object(own), Value::Object(more)) => {
            for (name, value) in more {
                merge(own.entry(name).or_insert(Value::Null), value);
            }
        }
        (Value::Array(own), Value::Array(more)) if more.len() <= own.len() => {
            for (item, more) in own.iter_mut().zip(more) {
                merge(item, more);
            }
        }
        (target, more) => *target = more.clone(),
    }
}

pub fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(without_nulls).collect(),
        Value::Object(fields) => {
            let kept = fields.iter().filter(|(_, field)| !field.is_null());
            Value::Object(kept.map(|(name, field)| (name.clone(), without_nulls(field))).collect())
        }
        other => other.clone(),
    }
}
