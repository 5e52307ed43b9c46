//! Checks a configuration against its declaration. Unknown values pass; Terraform asks again when it knows them.

use super::diagnostic::{Diagnostic, Path};
use super::schema::{Check, Shape};
use super::value::Value;

pub fn validate(shape: &Shape, config: &Value, write_only_allowed: bool) -> Vec<Diagnostic> {
    let mut walk = Walk { write_only_allowed, found: Vec::new() };
    walk.value(shape, None, config, &Path::default());
    walk.found
}

struct Walk {
    write_only_allowed: bool,
    found: Vec<Diagnostic>,
}

impl Walk {
    fn refuse(&mut self, path: &Path, problem: &str) {
        self.found.push(Diagnostic::invalid(path.clone(), problem));
    }

    fn value(&mut self, shape: &Shape, check: Option<Check>, value: &Value, path: &Path) {
        match (shape, value) {
            (_, Value::Null | Value::Unknown(_)) => {}
            (Shape::Object(attributes), _) => {
                for attribute in attributes {
                    let (field, path) = (value.get(&attribute.name), path.attribute(&attribute.name));
                    if attribute.required && field.is_null() {
                        self.refuse(&path, "is required; give it a value");
                    } else if attribute.write_only && !field.is_null() && !self.write_only_allowed {
                        self.refuse(
                            &path,
                            "is write-only, which needs Terraform 1.11 or OpenTofu 1.11; upgrade, or use the \
                             attribute without `_wo`",
                        );
                    }
                    self.value(&attribute.shape, attribute.check, field, &path);
                }
            }
            (Shape::List(element) | Shape::Set(element), Value::List(items)) => {
                items.iter().enumerate().for_each(|(i, item)| self.element(element, check, item, &path.index(i)));
            }
            (Shape::Map(element), Value::Map(fields)) => {
                fields.iter().for_each(|(key, field)| self.element(element, check, field, &path.key(key)));
            }
            (Shape::Number, Value::Float(_) | Value::Text(_)) => self.refuse(path, "must be a whole number"),
            _ => {
                if let Some(Err(problem)) = check.map(|check| apply(check, value)) {
                    self.refuse(path, &problem);
                }
            }
        }
    }

    fn element(&mut self, shape: &Shape, check: Option<Check>, value: &Value, path: &Path) {
        if value.is_null() {
            self.refuse(path, "is null; give it a value or leave it out");
        }
        self.value(shape, check, value, path);
    }
}

fn apply(check: Check, value: &Value) -> Result<(), String> {
    match (check, value) {
        (Check::NotEmpty, Value::Text(text)) if text.trim().is_empty() => Err("is empty; give it a value".into()),
        (Check::OneOf(choices), Value::Text(text)) if !choices.contains(&text.as_str()) => {
            Err(format!("is {text:?}; it must be one of {choices:?}"))
        }
        (Check::Between(low, high), Value::Int(number)) if !(low..=high).contains(number) => {
            Err(format!("is {number}; it must be from {low} to {high}"))
        }
        (Check::Text(check), Value::Text(text)) => check(text),
        _ => Ok(()),
    }
}
