//! Checks on a job's attributes that one field's declaration cannot express. A value that is not known yet passes.

use std::collections::BTreeSet;

use super::job::{Attribute, Child, ChildId, Definition};
use super::value::Value;
use crate::stream_analytics::schema::family::Family;
use crate::stream_analytics::schema::field::{Field, Form, Named, Need, Rule};
use crate::stream_analytics::schema::job::{self, IDENTITY, IDENTITY_IDS};
use crate::stream_analytics::schema::job::{IDENTITY_TYPE, MARKER_TAG, TAGS};
use crate::stream_analytics::schema::kinds::{AUTHENTICATION, BATCH_ROWS, BATCH_WAIT, DELIMITER, DELTA_PATH};
use crate::stream_analytics::schema::kinds::{DELTA_QUERY, ENCODING, FORMAT, JSON_FORMAT, PARTITION_COLUMNS};
use crate::stream_analytics::schema::kinds::{REFRESH_INTERVAL, REFRESH_TYPE};
use crate::stream_analytics::schema::rules;

#[derive(Clone, Debug, PartialEq)]
pub enum Segment {
    Name(String),
    Key(String),
}

/// Where a value is among the attributes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Place(pub Vec<Segment>);

impl Place {
    pub fn of(named: &impl Named) -> Self {
        Self::default().at(named)
    }

    pub fn of_child(id: &ChildId) -> Self {
        Self::of(&id.family).then(Segment::Key(id.name.clone()))
    }

    pub fn of_attribute(attribute: &Attribute) -> Self {
        match attribute {
            Attribute::Setting(field) => Self::of(*field),
            Attribute::Family(family) => Self::of(family),
            Attribute::Child(id) => Self::of_child(id),
        }
    }

    pub fn at(&self, named: &impl Named) -> Self {
        self.then(Segment::Name(named.name().into()))
    }

    pub(super) fn then(&self, segment: Segment) -> Self {
        Self(self.0.iter().cloned().chain([segment]).collect())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub place: Place,
    /// Continues a sentence that starts with the attribute's path.
    pub text: String,
}

#[derive(Default)]
struct Problems(Vec<Problem>);

pub fn check(attributes: &Value) -> Vec<Problem> {
    let (mut problems, mut seen) = (Problems::default(), BTreeSet::new());
    problems.job(attributes);
    for family in Family::ALL {
        for (name, child) in attributes[&family].entries() {
            let id = ChildId::new(family, name);
            let place = Place::of_child(&id);
            if let Err(problem) = rules::name(name) {
                problems.add(place, format!("has a bad name, which {problem}"));
            } else if !seen.insert(id) {
                problems.add(place, "differs from another name only in case, which Azure ignores; rename one");
            } else if child.is_object() {
                problems.child(family, place, child);
            }
        }
    }
    problems.0
}

/// Whether a configuration could say this of a child, and pass validation.
pub fn is_describable(family: Family, definition: &Definition) -> bool {
    let (mut problems, child) = (Problems::default(), Child::Defined(definition.clone()).to_attributes(family));
    problems.child(family, Place::default(), &child);
    let serialization = family.serialization().copied();
    problems.0.is_empty()
        && keeps_rules(definition.kind.fields, &definition.values)
        && keeps_rules(serialization.as_slice(), &child)
}

fn keeps_rules(fields: &[Field], values: &Value) -> bool {
    fields.iter().all(|field| match (&values[field], field.form, field.rule) {
        (Value::Unset, ..) => field.need != Need::Required,
        (object, Form::Object(nested), _) => keeps_rules(nested, object),
        (list, Form::Objects(nested), _) => list.items().iter().all(|item| keeps_rules(nested, item)),
        (Value::Text(text), _, Some(Rule::NotEmpty)) => !text.is_empty(),
        (Value::Text(text), _, Some(Rule::OneOf(choices))) => choices.contains(&text.as_str()),
        (Value::Text(text), _, Some(Rule::Text(rule))) => rule(text).is_ok(),
        _ => true,
    })
}

impl Problems {
    fn add(&mut self, place: Place, text: impl Into<String>) {
        self.0.push(Problem { place, text: text.into() });
    }

    fn job(&mut self, job: &Value) {
        let (kind, ids) = (&job[&IDENTITY][&IDENTITY_TYPE], &job[&IDENTITY][&IDENTITY_IDS]);
        if kind.is("UserAssigned") && ids.is_empty() {
            self.add(Place::of(&IDENTITY).at(&IDENTITY_IDS), "is required when type is UserAssigned");
        } else if kind.is("SystemAssigned") && !ids.items().is_empty() {
            self.add(Place::of(&IDENTITY).at(&IDENTITY_IDS), "needs type UserAssigned");
        }
        for (name, _) in job[&TAGS].entries().filter(|(name, _)| name.eq_ignore_ascii_case(MARKER_TAG)) {
            self.add(Place::of(&TAGS).then(Segment::Key(name.clone())), "is Sluice's own tag; choose another name");
        }
        for field in job::FIELDS {
            if let Form::Object(nested) = field.form {
                self.credentials(nested, &Place::of(field), &job[field]);
            }
        }
    }

    fn child(&mut self, family: Family, place: Place, child: &Value) {
        let kinds = family.kinds();
        let given = kinds.iter().filter(|kind| child[*kind].is_set()).count();
        if given > 1 || kinds.iter().all(|kind| child[kind].is_unset()) {
            let names: Vec<_> = kinds.iter().map(|kind| kind.name).collect();
            return self.add(place, format!("must set exactly one of {}", names.join(", ")));
        }
        let Child::Defined(definition) = Child::from_attributes(family, child) else { return };
        let (values, own) = (&definition.values, place.at(definition.kind));
        self.credentials(definition.kind.fields, &own, values);
        if let Some(field) = family.serialization() {
            self.serialization(&place.at(field), &definition);
        }
        for field in [&BATCH_WAIT, &BATCH_ROWS] {
            if definition.kind.has(field) && definition.serialization[&FORMAT].is("Parquet") && values[field].is_unset()
            {
                self.add(own.at(field), "is required for Parquet");
            }
        }
        let is_static = values[&REFRESH_TYPE].is("Static");
        if values[&REFRESH_TYPE].is_set() && !is_static && values[&REFRESH_INTERVAL].is_unset() {
            self.add(own.at(&REFRESH_INTERVAL), "is required unless refresh_type is Static");
        }
        if is_static && values[&DELTA_QUERY].is_set() {
            self.add(own.at(&DELTA_QUERY), "does not apply when refresh_type is Static");
        }
    }

    fn serialization(&mut self, place: &Place, Definition { kind, serialization, .. }: &Definition) {
        if kind.serialized && serialization.is_unset() {
            self.add(place.clone(), format!("is required for {}", kind.name));
        } else if !kind.serialized && serialization.is_set() {
            self.add(place.clone(), format!("does not apply to {}; remove it", kind.name));
        }
        let Some(format) = serialization[&FORMAT].text() else { return };
        if ["Parquet", "Delta"].contains(&format) && !kind.has(&BATCH_ROWS) {
            self.add(place.clone(), "is a format that only a blob output can write");
        }
        let (needed, allowed): (&[Field], &[Field]) = match format {
            "Csv" => (&[ENCODING, DELIMITER], &[]),
            // Only outputs have a JSON format.
            "Json" if kind.role.is_some() => (&[ENCODING], &[]),
            "Json" => (&[ENCODING], &[JSON_FORMAT]),
            "Delta" => (&[DELTA_PATH], &[PARTITION_COLUMNS]),
            _ => (&[], &[]),
        };
        for field in &[ENCODING, DELIMITER, JSON_FORMAT, DELTA_PATH, PARTITION_COLUMNS] {
            if needed.contains(field) && serialization[field].is_unset() {
                self.add(place.at(field), format!("is required for {format}"));
            } else if serialization[field].is_set() && !needed.contains(field) && !allowed.contains(field) {
                self.add(place.at(field), format!("does not apply to {format}; remove it"));
            }
        }
    }

    /// A missing secret is not a problem here: after an import it is needed only when its child is written.
    fn credentials(&mut self, fields: &[Field], place: &Place, values: &Value) {
        let by_key = values[&AUTHENTICATION].is_unset() || values[&AUTHENTICATION].is("ConnectionString");
        for field in fields.iter().filter(|_| values.is_object()) {
            if field.is_secret() {
                self.secret(field, place.then(Segment::Name(field.write_only_name())), values);
            } else if field.need == Need::UnlessMsi && by_key && values[field].is_unset() {
                self.add(place.at(field), "is required unless authentication_mode is Msi");
            }
        }
    }

    fn secret(&mut self, field: &Field, twin: Place, values: &Value) {
        let (write_only, version) = (values.write_only(field), values.version(field));
        if write_only.is_set() && values[field].is_set() {
            self.add(twin, format!("and {} are both set; keep one", field.name));
        } else if write_only.is_set() && version.is_unset() {
            self.add(twin, format!("needs {}, because a change to it cannot be seen", field.version_name()));
        } else if write_only.is_unset() && version.is_set() {
            self.add(twin, format!("is required with {}", field.version_name()));
        }
    }
}
