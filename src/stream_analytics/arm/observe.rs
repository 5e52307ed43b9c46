//! Reads a live job back into a spec, without the differences that mean nothing.

use serde_json::{Value, json};

use crate::stream_analytics::arm::codec::{self, entries, items};
use crate::stream_analytics::schema::kinds::{FAMILIES, Family};
use crate::stream_analytics::{JobId, Live, Spec, schema::job};

/// The job as it is now. It has the children that `basis` names, and `basis`'s secrets and spellings.
pub fn observe(id: &JobId, basis: &Spec, live: &Live) -> Spec {
    let group = format!("/subscriptions/{}/resourceGroups/{}", id.subscription, id.resource_group);
    let mut document = live.document.clone();
    codec::set(&mut document, "/tags", live.tags().into());
    let mut spec = codec::read(job::FIELDS, basis, &document, job::BASE, &group);
    for (attribute, name) in [("name", &id.name), ("resource_group_name", &id.resource_group)] {
        if spec[attribute].is_null() {
            spec[attribute] = name.as_str().into();
        }
    }
    for family in FAMILIES.iter().filter(|family| basis[family.name].is_object()) {
        let found = entries(&basis[family.name])
            .filter_map(|(name, known)| Some((name, child(family, known, live.child(family.name, name)?, &group))));
        spec[family.name] = Value::Object(found.map(|(name, child)| (name.clone(), child)).collect());
    }
    spec
}

/// Like [`observe`], and takes in every child that the job has.
pub fn adopt(id: &JobId, basis: &Spec, live: &Live) -> Spec {
    let mut basis = basis.clone();
    for family in &FAMILIES {
        let children: Value = live.children(family.name).map(|(name, _)| (name, json!({}))).collect();
        basis[family.name] = if codec::is_empty(&children) { Value::Null } else { children };
    }
    observe(id, &basis, live)
}

fn child(family: &Family, known: &Value, properties: &Value, group: &str) -> Value {
    let kind = family.kind_of(known).filter(|kind| kind.is_raw()).unwrap_or_else(|| family.recognise(properties));
    let mut values = codec::read(kind.fields, &known[kind.name], properties, &family.base(), group);
    if kind.is_raw() {
        let declared = values["json"].as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
        let found = declared.as_ref().map_or_else(|| writable(properties), |declared| project(declared, properties));
        if declared.as_ref() != Some(&found) {
            values["json"] = found.to_string().into();
        }
    }
    let mut child = match family.serialization.filter(|_| kind.serialized) {
        Some(serialization) => codec::read(&[serialization], known, properties, "/", group),
        None => json!({}),
    };
    child[kind.name] = values;
    child
}

/// `properties` without nulls and without what only Azure writes.
pub(crate) fn writable(properties: &Value) -> Value {
    fn without_nulls(value: &Value) -> Value {
        match value {
            Value::Array(items) => items.iter().map(without_nulls).collect(),
            Value::Object(fields) => Value::Object(
                fields.iter().filter(|(_, v)| !v.is_null()).map(|(k, v)| (k.clone(), without_nulls(v))).collect(),
            ),
            other => other.clone(),
        }
    }
    let mut properties = if properties.is_object() { without_nulls(properties) } else { json!({}) };
    for read_only in ["/etag", "/diagnostics", "/lastOutputEventTimestamps", "/validStreamingUnits"] {
        codec::set(&mut properties, read_only, Value::Null);
    }
    properties
}

/// What `found` has for the properties that `declared` names. One that Azure does not return is taken to be hidden.
fn project(declared: &Value, found: &Value) -> Value {
    match (declared, found) {
        (Value::Null, _) | (_, Value::Null) => declared.clone(),
        (Value::Object(fields), _) => {
            Value::Object(fields.iter().map(|(k, v)| (k.clone(), project(v, &found[k]))).collect())
        }
        (Value::Array(own), _) if own.len() == items(found).len() => {
            own.iter().zip(items(found)).map(|(a, b)| project(a, b)).collect()
        }
        (Value::Number(a), Value::Number(b)) if a.as_f64() == b.as_f64() => declared.clone(),
        _ => found.clone(),
    }
}
