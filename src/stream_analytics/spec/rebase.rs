//! Carries a planned change over to a job that may have changed since the plan.

use super::compare::{child_differs, differs, serialization_differs};
use super::job::{Child, Definition, Spec};
use super::value::Value;
use crate::stream_analytics::schema::field::{Field, Form};
use crate::stream_analytics::schema::job;

/// `current`, with what differs between `old` and `new` as in `new`. Its secrets are `new`'s.
pub fn rebase(old: &Spec, new: &Spec, current: &Spec) -> Spec {
    let mut spec =
        Spec { settings: object(job::FIELDS, &old.settings, &new.settings, &current.settings), ..new.clone() };
    spec.children.retain(|id, child| {
        let Some(before) = old.children.get(id) else { return true };
        let planned = child_differs(id.family, before, child);
        match (before, &*child, current.definition(id)) {
            (Child::Defined(old), Child::Defined(new), Some(current))
                if old.kind == new.kind && new.kind == current.kind =>
            {
                let differs_from_new =
                    |own: &Definition| serialization_differs(id.family, &own.serialization, &new.serialization);
                let changed_elsewhere = !differs_from_new(old) && differs_from_new(current);
                *child = Child::Defined(Definition {
                    kind: new.kind,
                    values: object(new.kind.fields, &old.values, &new.values, &current.values),
                    serialization: if changed_elsewhere { current } else { new }.serialization.clone(),
                });
            }
            _ if planned => {}
            (_, _, Some(current)) => *child = Child::Defined(current.clone()),
            (_, _, None) => return false,
        }
        true
    });
    spec
}

fn object(fields: &[Field], old: &Value, new: &Value, current: &Value) -> Value {
    let mut values = Value::object();
    for field in fields {
        let sides = [&old[field], &new[field], &current[field]];
        let [before, wanted, found] = sides;
        match field.form {
            Form::Secret => values.copy_secret(field, new),
            Form::Object(nested) if sides.iter().all(|side| side.is_object()) => {
                values.set(field, object(nested, before, wanted, found));
            }
            _ if !differs(field, old, new) => values.set(field, found.clone()),
            Form::Map => values.set(field, map(before, wanted, found)),
            _ => values.set(field, wanted.clone()),
        }
    }
    values
}

fn map(old: &Value, new: &Value, current: &Value) -> Value {
    let mut entries = current.clone();
    for (key, _) in old.entries().chain(new.entries()).filter(|(key, _)| old.get(key) != new.get(key)) {
        entries.insert(key.clone(), new.get(key).clone());
    }
    entries
}
