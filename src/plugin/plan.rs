//! The plan that follows from a declaration alone: the configuration, with defaults and computed values filled in.

use super::schema::{Attribute, Shape};
use super::value::Value;

pub fn propose(shape: &Shape, prior: &Value, config: &Value) -> Value {
    match (shape, config) {
        (Shape::Object(attributes), Value::Map(_)) => {
            Value::Map(attributes.iter().map(|a| (a.name.clone(), attribute(a, prior, config.get(&a.name)))).collect())
        }
        (Shape::List(element), Value::List(items)) => {
            Value::List(items.iter().enumerate().map(|(i, item)| propose(element, prior.item(i), item)).collect())
        }
        (Shape::Map(element), Value::Map(fields)) => Value::Map(
            fields.iter().map(|(key, field)| (key.clone(), propose(element, prior.get(key), field))).collect(),
        ),
        _ => config.clone(),
    }
}

fn attribute(attribute: &Attribute, prior_object: &Value, config: &Value) -> Value {
    let prior = prior_object.get(&attribute.name);
    match (prior, config, &attribute.default) {
        _ if attribute.write_only => Value::Null,
        (_, Value::Null, Some(default)) => default.clone(),
        (_, Value::Null, None) if attribute.computed && !attribute.is_read_later && prior_object.is_null() => {
            Value::Unknown(Vec::new())
        }
        (_, Value::Null, None) if attribute.computed => prior.clone(),
        (Value::Text(old), Value::Text(new), _) if attribute.same.is_some_and(|same| same(old, new)) => prior.clone(),
        _ => propose(&attribute.shape, prior, config),
    }
}
