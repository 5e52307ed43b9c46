//! A job's secrets. Azure never returns one, so what Sluice knows of them is in the specs alone.

use super::change::{Change, Write};
use super::job::{Attribute, Child, Spec};
use super::value::Value;
use crate::stream_analytics::schema::field::{Field, Form, Need};
use crate::stream_analytics::schema::job;
use crate::stream_analytics::schema::kinds::AUTHENTICATION;

/// A place in a spec that can hold a secret.
struct Place<'a> {
    field: &'static Field,
    /// The object that has the field.
    values: &'a Value,
    owner: Attribute,
    /// The attribute's whole path.
    path: String,
}

impl Place<'_> {
    fn value(&self) -> &Value {
        self.values.secret(self.field)
    }

    fn is_needed(&self) -> bool {
        let mode = &self.values[&AUTHENTICATION];
        self.field.need == Need::UnlessMsi && !mode.is("Msi") && *mode != Value::Unknown
    }

    /// The same object in another spec.
    fn within_mut<'a>(&self, spec: &'a mut Spec) -> Option<&'a mut Value> {
        let values = match (&self.owner, &mut spec.settings) {
            (Attribute::Setting(field), Value::Map(settings)) => settings.get_mut(field.name)?,
            (Attribute::Child(id), _) => match spec.children.get_mut(id)? {
                Child::Defined(definition) if definition.kind.has(self.field) => &mut definition.values,
                _ => return None,
            },
            _ => return None,
        };
        values.is_object().then_some(values)
    }
}

fn places(spec: &Spec) -> Vec<Place<'_>> {
    let of_job = job::FIELDS.iter().filter_map(|field| {
        let Form::Object(nested) = field.form else { return None };
        Some((nested, &spec[field], Attribute::Setting(field), field.name.to_string()))
    });
    let of_children = spec.children.iter().filter_map(|(id, child)| {
        let own = child.definition()?;
        Some((own.kind.fields, &own.values, Attribute::Child(id.clone()), format!("{id}.{}", own.kind.name)))
    });
    let mut places = Vec::new();
    for (fields, values, owner, path) in of_job.chain(of_children).filter(|(_, values, ..)| values.is_object()) {
        for field in fields.iter().filter(|field| field.is_secret()) {
            places.push(Place { field, values, owner: owner.clone(), path: format!("{path}.{}", field.name) });
        }
    }
    places
}

/// Adds a write for each secret of `new`. An apply that was killed may have written other ones.
pub fn rewrite(change: &mut Change, new: &Spec) {
    for place in places(new).into_iter().filter(|place| !place.value().is_unset()) {
        match place.owner {
            _ if change.sends(&place.owner) => {}
            Attribute::Setting(field) => change.writes.push(Write::Settings(vec![field])),
            Attribute::Child(id) => change.writes.push(Write::Put(id)),
            Attribute::Family(_) => {}
        }
    }
}

/// The path of a secret that `change` must send and `new` does not have.
pub fn missing(change: &Change, new: &Spec) -> Option<String> {
    let is_missing = |place: &Place| place.is_needed() && place.value().is_unset() && change.sends(&place.owner);
    places(new).into_iter().find(is_missing).map(|place| place.path)
}

/// Takes the secrets that `new` has and `old` says nothing of for the ones that the job has. Returns whose they are, and
/// their paths.
pub fn trust(old: &mut Spec, new: &Spec) -> Vec<(Attribute, String)> {
    let mut trusted = Vec::new();
    for place in places(new).into_iter().filter(|place| place.values.holds(place.field)) {
        if let Some(values) = place.within_mut(old).filter(|values| !values.holds(place.field)) {
            values.copy_secret(place.field, place.values);
            trusted.push((place.owner, place.path));
        }
    }
    trusted
}

/// Gives `spec` the write-only secrets of `config` whose version it shares. Plans and state hold none.
pub fn lend_write_only(spec: &mut Spec, config: &Spec) {
    for place in places(config) {
        if let Some(values) =
            place.within_mut(spec).filter(|values| values.version(place.field) == place.values.version(place.field))
        {
            values.insert(place.field.write_only_name(), place.values.write_only(place.field).clone());
        }
    }
}

/// `text` without the secrets of `specs`, in case Azure quotes one in an error.
pub fn redact(text: &str, specs: &[&Spec]) -> String {
    fn leaves(json: &serde_json::Value) -> Vec<String> {
        match json {
            serde_json::Value::String(text) => vec![text.clone()],
            serde_json::Value::Array(items) => items.iter().flat_map(leaves).collect(),
            serde_json::Value::Object(fields) => fields.values().flat_map(leaves).collect(),
            _ => Vec::new(),
        }
    }
    let values = specs.iter().flat_map(|spec| places(spec)).filter_map(|place| place.value().text().map(String::from));
    let parts = values.flat_map(|value| match serde_json::from_str(&value) {
        Ok(json @ serde_json::Value::Object(_)) => leaves(&json),
        _ => vec![value],
    });
    // Blanking a shorter one would garble the message, and give the secret away by the gaps.
    parts.filter(|secret| secret.len() >= 4).fold(text.into(), |text, secret| text.replace(&secret, "(secret)"))
}
