//! Old spec and new spec in, steps out. Pure: the plan and the rollout ask the same function.

use std::fmt;

use serde_json::Value;

use crate::stream_analytics::arm::codec::{self, PENDING, differs, entries, holds_secret};
use crate::stream_analytics::schema::field::{Class, Field, Form, Need};
use crate::stream_analytics::schema::kinds::{FAMILIES, Family};
use crate::stream_analytics::{Spec, schema::job};

#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    /// Such as `outputs["archive"]`.
    pub attribute: String,
    pub class: Class,
    /// False if the new value is not known yet, and may turn out to be the old one.
    pub certain: bool,
}

/// One write to Azure.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Tags,
    /// A PATCH of these attributes of the job.
    Settings(Vec<&'static str>),
    Transformation,
    Put(&'static str, String),
    Delete(&'static str, String),
    /// A PUT of the job with all its children: the only way to remove its storage account or identity.
    Whole,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tags => write!(f, "writing the tags"),
            Self::Settings(_) => write!(f, "writing the job's settings"),
            Self::Transformation => write!(f, "writing the query"),
            Self::Put(family, name) => write!(f, "writing {family}[{name:?}]"),
            Self::Delete(family, name) => write!(f, "deleting {family}[{name:?}]"),
            Self::Whole => write!(f, "writing the job"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Change {
    pub differences: Vec<Difference>,
    pub steps: Vec<Step>,
}

impl Change {
    pub fn between(old: &Spec, new: &Spec) -> Self {
        let mut change = Self::default();
        let changed: Vec<_> = job::FIELDS.iter().filter(|field| differs(field, old, new)).collect();
        for field in &changed {
            change.note(field.name.into(), field.class, !codec::is_pending(&new[field.name]));
        }
        let in_transformation = |field: &Field| field.arm.starts_with(job::TRANSFORMATION);
        let settings = changed.iter().filter(|field| field.class == Class::Stop && !in_transformation(field));
        let settings: Vec<_> = settings.map(|field| field.name).collect();
        change.steps.extend((!settings.is_empty()).then_some(Step::Settings(settings)));
        change.steps.extend(changed.iter().any(|field| in_transformation(field)).then_some(Step::Transformation));
        FAMILIES.iter().for_each(|family| change.children(family, &old[family.name], &new[family.name]));

        // A PATCH merges, so it can drop neither an object nor one of several identities.
        let removed = changed.iter().any(|field| matches!(field.form, Form::Object(_)) && new[field.name].is_null());
        let swapped = changed.iter().any(|field| field.name == "identity") && old["identity"]["type"] == "UserAssigned";
        if removed || swapped {
            change.steps = vec![Step::Whole];
        }
        change.steps.extend(changed.iter().any(|field| field.class == Class::Live).then_some(Step::Tags));
        change
    }

    fn note(&mut self, attribute: String, class: Class, certain: bool) {
        self.differences.push(Difference { attribute, class, certain });
    }

    fn children(&mut self, family: &'static Family, old: &Value, new: &Value) {
        if new == PENDING {
            return self.note(family.name.into(), Class::Stop, false);
        }
        for (name, child) in entries(new) {
            let before = named(old, name);
            if before.is_none_or(|before| child_differs(family, before, child)) {
                self.note(
                    format!("{}[{name:?}]", family.name),
                    Class::Stop,
                    before.is_none() || !codec::is_pending(child),
                );
                self.steps.push(Step::Put(family.name, name.clone()));
            }
        }
        for (name, _) in entries(old).filter(|(name, _)| named(new, name).is_none()) {
            self.note(format!("{}[{name:?}]", family.name), Class::Stop, true);
            self.steps.push(Step::Delete(family.name, name.clone()));
        }
    }

    pub fn class(&self) -> Class {
        self.differences.iter().map(|difference| difference.class).max().unwrap_or(Class::None)
    }

    /// The attributes of at least this class, for a message.
    pub fn attributes(&self, class: Class) -> String {
        let chosen = self.differences.iter().filter(|difference| difference.class >= class);
        chosen.map(|difference| difference.attribute.as_str()).collect::<Vec<_>>().join(", ")
    }

    /// Adds a write for each secret of `new`. An apply that was killed may have written other ones, and Azure does
    /// not say.
    pub fn rewrite_secrets(&mut self, new: &Spec) {
        for holder in secrets(new).into_iter().filter(|holder| !holder.value().is_null()) {
            if !self.steps.iter().any(|step| step.covers(&holder.step)) {
                self.steps.push(holder.step);
            }
        }
    }

    /// The attribute of a secret that the steps must send and `new` does not have.
    pub fn missing_secret(&self, new: &Spec) -> Option<String> {
        let missing = |holder: &Secret| holder.is_needed() && holder.value().is_null();
        let sent = |holder: &Secret| self.steps.iter().any(|step| step.covers(&holder.step));
        secrets(new).into_iter().find(|holder| missing(holder) && sent(holder)).map(|holder| holder.attribute)
    }

    /// The attributes of secrets that `new` has, `old` never held, and the steps do not send.
    pub fn adopted_secrets(&self, old: &Spec, new: &Spec) -> Vec<String> {
        let adopted = |holder: &Secret| {
            holds_secret(holder.field, holder.values)
                && !holds_secret(holder.field, codec::get(old, &holder.pointer))
                && !self.steps.iter().any(|step| step.covers(&holder.step))
        };
        secrets(new).into_iter().filter(adopted).map(|holder| holder.attribute).collect()
    }
}

impl Step {
    fn covers(&self, other: &Step) -> bool {
        match (self, other) {
            (Self::Settings(own), Self::Settings(others)) => others.iter().all(|name| own.contains(name)),
            _ => *self == Self::Whole || self == other,
        }
    }

    /// Brings `spec` to what it is once this step has written `new`.
    pub fn record(&self, spec: &mut Spec, new: &Spec) {
        let mut copy = |names: &[&str]| names.iter().for_each(|name| spec[name] = new[name].clone());
        match self {
            Self::Tags => copy(&["tags"]),
            Self::Settings(names) => copy(names),
            Self::Transformation => copy(&["transformation_query", "streaming_units"]),
            Self::Whole => *spec = new.clone(),
            Self::Put(family, name) | Self::Delete(family, name) => {
                let mut children = spec[family].as_object().cloned().unwrap_or_default();
                children.retain(|own, _| !own.eq_ignore_ascii_case(name));
                children.extend(new[family].get(name).map(|child| (name.clone(), child.clone())));
                spec[family] = children.into();
            }
        }
    }
}

/// Azure ignores case in the names of children.
pub fn named<'a>(children: &'a Value, name: &str) -> Option<&'a Value> {
    entries(children).find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, child)| child)
}

fn child_differs(family: &Family, old: &Value, new: &Value) -> bool {
    let Some(kind) = family.kind_of(new) else { return true };
    let (a, b) = (&old[kind.name], &new[kind.name]);
    !a.is_object()
        || !b.is_object()
        || kind.fields.iter().any(|field| differs(field, a, b))
        || family.serialization.is_some_and(|field| differs(&field, old, new))
}

/// A place in a spec that can hold a secret.
struct Secret<'a> {
    field: &'static Field,
    values: &'a Value,
    /// The JSON pointer of `values`.
    pointer: String,
    attribute: String,
    /// The write that sends it.
    step: Step,
}

impl Secret<'_> {
    fn value(&self) -> &Value {
        codec::secret(self.field, self.values)
    }

    fn is_needed(&self) -> bool {
        let mode = &self.values["authentication_mode"];
        self.field.need == Need::UnlessMsi && mode != "Msi" && mode != PENDING
    }
}

fn secrets<'a>(spec: &'a Spec) -> Vec<Secret<'a>> {
    let mut found = Vec::new();
    let mut add = |fields: &'static [Field], values: &'a Value, pointer: String, attribute: String, step: Step| {
        for field in fields.iter().filter(|field| matches!(field.form, Form::Secret) && values.is_object()) {
            let attribute = format!("{attribute}.{}", field.name);
            found.push(Secret { field, values, pointer: pointer.clone(), attribute, step: step.clone() });
        }
    };
    for field in job::FIELDS {
        if let Form::Object(nested) = field.form {
            add(
                nested,
                &spec[field.name],
                format!("/{}", field.name),
                field.name.into(),
                Step::Settings(vec![field.name]),
            );
        }
    }
    for family in &FAMILIES {
        for (name, child) in entries(&spec[family.name]) {
            if let Some(kind) = family.kind_of(child) {
                let pointer = format!("/{}/{}/{}", family.name, name.replace('~', "~0"), kind.name);
                let attribute = format!("{}[{name:?}].{}", family.name, kind.name);
                add(kind.fields, &child[kind.name], pointer, attribute, Step::Put(family.name, name.clone()));
            }
        }
    }
    found
}

/// Gives `spec` the write-only secrets of `config` whose version it shares. Plans and state hold none.
pub fn lend_write_only(spec: &mut Spec, config: &Spec) {
    for holder in secrets(config) {
        let (twin, version) = (holder.field.write_only_name(), holder.field.version_name());
        if let Some(values) =
            spec.pointer_mut(&holder.pointer).filter(|v| v.is_object() && v[&version] == holder.values[&version])
        {
            values[&twin] = holder.values[&twin].clone();
        }
    }
}

/// `text` without the secrets of `specs`, in case Azure quotes one in an error.
pub fn redact(text: &str, specs: &[&Spec]) -> String {
    fn leaves(value: &Value) -> Vec<String> {
        match value {
            Value::String(text) => vec![text.clone()],
            other => {
                codec::items(other).iter().chain(entries(other).map(|(_, value)| value)).flat_map(leaves).collect()
            }
        }
    }
    let values =
        specs.iter().flat_map(|spec| secrets(spec)).filter_map(|holder| holder.value().as_str().map(String::from));
    let parts = values.flat_map(|value| match serde_json::from_str(&value) {
        Ok(json @ Value::Object(_)) => leaves(&json),
        _ => vec![value],
    });
    // Blanking a shorter one would garble the message, and give the secret away by the gaps.
    parts.filter(|secret| secret.len() >= 4).fold(text.into(), |text, secret| text.replace(&secret, "(secret)"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn output(table: &str, password: Option<&str>) -> Value {
        json!({ "mssql": { "table": table, "password": password } })
    }

    fn specs() -> impl Strategy<Value = Spec> {
        let outputs = prop::collection::btree_map(
            "[abc]",
            ("[xy]", "[pq]").prop_map(|(table, key)| output(&table, Some(&key))),
            0..3,
        );
        ("[12]", 1..3i64, "[tu]", any::<bool>(), outputs).prop_map(|(query, units, team, identity, outputs)| {
            let identity = identity.then(|| json!({ "type": "SystemAssigned" }));
            json!({ "transformation_query": query, "streaming_units": units, "tags": { "team": team }, "identity": identity, "outputs": outputs })
        })
    }

    proptest! {
        #![proptest_config(crate::seeded(512))]

        #[test]
        fn the_steps_lead_to_the_new_spec_and_none_is_spare(old in specs(), new in specs()) {
            let steps = Change::between(&old, &new).steps;
            let after = |steps: &mut dyn Iterator<Item = &Step>| {
                let mut spec = old.clone();
                steps.for_each(|step| step.record(&mut spec, &new));
                spec
            };
            prop_assert_eq!(&after(&mut steps.iter()), &new);
            for spare in steps.iter().filter(|step| **step != Step::Tags) {
                prop_assert_ne!(&after(&mut steps.iter().filter(|step| *step != spare)), &new);
            }
        }
    }

    #[test]
    fn each_difference_has_its_class() {
        let old = json!({ "location": "West Europe", "name": "Job", "streaming_units": 3, "outputs": { "A": output("x", None) } });
        let class = |attribute: &str, value: Value| {
            let mut new = old.clone();
            new[attribute] = value;
            Change::between(&old, &new).class()
        };
        assert_eq!(class("location", json!("westeurope")), Class::None);
        assert_eq!(class("name", json!("job")), Class::None);
        assert_eq!(class("tags", json!({})), Class::None);
        assert_eq!(class("outputs", json!({ "a": output("x", Some("never held")) })), Class::None);
        assert_eq!(class("tags", json!({ "a": "b" })), Class::Live);
        assert_eq!(class("streaming_units", json!(6)), Class::Scale);
        assert_eq!(class("outputs", json!(PENDING)), Class::Stop);
        assert_eq!(class("location", json!("westus")), Class::Replace);
    }

    #[test]
    fn secrets_are_blanked_in_messages() {
        let raw = json!({ "raw": { "secrets_json": r#"{"a": [{"key": "swordfish"}]}"# } });
        let spec = json!({ "outputs": { "a": output("x", Some("hunter2")), "b": raw } });
        assert_eq!(redact("bad hunter2 or swordfish", &[&spec]), "bad (secret) or (secret)");
    }
}
