//! Old spec and new spec in; the differences, and the writes that remove them, out.

use std::collections::BTreeMap;
use std::fmt;

use super::compare::{child_differs, differs};
use super::job::{Attribute, ChildId, Spec};
use crate::stream_analytics::schema::family::Family;
use crate::stream_analytics::schema::field::{Class, Field, Form};
use crate::stream_analytics::schema::job::{self, IDENTITY, IDENTITY_TYPE, QUERY, STREAMING_UNITS, TAGS};

#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    pub attribute: Attribute,
    pub class: Class,
    /// False if the new value is not known yet, and may turn out to be the old one.
    pub certain: bool,
}

/// The tags that change, with their new values. `None` removes one.
pub type TagChanges = BTreeMap<String, Option<String>>;

/// One request that changes the job.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    Tags(TagChanges),
    /// A PATCH of these settings.
    Settings(Vec<&'static Field>),
    Transformation,
    /// The streaming units of a running job.
    Scale,
    Put(ChildId),
    Delete(ChildId),
    /// A PUT of the job with all its children: the only way to remove its storage account or identity.
    Whole,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Change {
    pub differences: Vec<Difference>,
    pub writes: Vec<Write>,
}

impl Change {
    pub fn between(old: &Spec, new: &Spec) -> Self {
        let mut change = Self::default();
        let changed: Vec<_> = job::FIELDS.iter().filter(|field| differs(field, &old.settings, &new.settings)).collect();
        for field in &changed {
            // A new identity is a change, though its principal is not known yet.
            let is_added = old[field].is_unset() && new[field].is_set() && matches!(field.form, Form::Object(_));
            change.note(Attribute::Setting(field), field.class, is_added || !new[field].has_unknown());
        }
        let (transformation, others): (Vec<&Field>, Vec<&Field>) =
            changed.iter().copied().partition(|field| field.arm.starts_with(job::TRANSFORMATION));
        let settings: Vec<_> = others.into_iter().filter(|field| field.class == Class::Stop).collect();
        if !settings.is_empty() {
            change.writes.push(Write::Settings(settings));
        }
        if !transformation.is_empty() {
            change.writes.push(Write::Transformation);
        }
        for family in Family::ALL {
            change.add_children(family, old, new);
        }

        // A PATCH merges, so it can drop neither an object nor one of several identities.
        let removes_object = changed.iter().any(|field| matches!(field.form, Form::Object(_)) && new[field].is_unset());
        let swaps_identities = changed.contains(&&IDENTITY) && old[&IDENTITY][&IDENTITY_TYPE].is("UserAssigned");
        if removes_object || swaps_identities {
            change.writes = vec![Write::Whole];
        }
        if changed.contains(&&TAGS) {
            change.writes.push(Write::Tags(tag_changes(old, new)));
        }
        change
    }

    fn note(&mut self, attribute: Attribute, class: Class, certain: bool) {
        self.differences.push(Difference { attribute, class, certain });
    }

    fn add_children(&mut self, family: Family, old: &Spec, new: &Spec) {
        if new.unknown.contains(&family) {
            return self.note(Attribute::Family(family), Class::Stop, false);
        }
        for (id, child) in new.family(family) {
            let before = old.children.get(id);
            if before.is_none_or(|before| child_differs(family, before, child)) {
                self.note(Attribute::Child(id.clone()), Class::Stop, before.is_none() || !child.has_unknown());
                self.writes.push(Write::Put(id.clone()));
            }
        }
        for (id, _) in old.family(family).filter(|(id, _)| !new.children.contains_key(id)) {
            self.note(Attribute::Child(id.clone()), Class::Stop, true);
            self.writes.push(Write::Delete(id.clone()));
        }
    }

    pub fn class(&self) -> Class {
        self.differences.iter().map(|difference| difference.class).max().unwrap_or(Class::None)
    }

    /// The attributes of at least this class.
    pub fn attributes(&self, class: Class) -> Vec<Attribute> {
        let chosen = self.differences.iter().filter(|difference| difference.class >= class);
        chosen.map(|difference| difference.attribute.clone()).collect()
    }

    pub fn touches(&self, field: &'static Field) -> bool {
        self.differences.iter().any(|difference| difference.attribute == Attribute::Setting(field))
    }

    /// Whether one of the writes sends `attribute`.
    pub fn sends(&self, attribute: &Attribute) -> bool {
        self.writes.iter().any(|write| match (write, attribute) {
            (Write::Settings(fields), Attribute::Setting(field)) => fields.contains(field),
            (Write::Put(own), Attribute::Child(id)) => own == id,
            _ => *write == Write::Whole,
        })
    }
}

fn tag_changes(old: &Spec, new: &Spec) -> TagChanges {
    let (old, new) = (&old[&TAGS], &new[&TAGS]);
    let changed = old.entries().chain(new.entries()).filter(|(name, _)| old.get(name) != new.get(name));
    changed.map(|(name, _)| (name.clone(), new.get(name).text().map(String::from))).collect()
}

impl Write {
    pub fn is_tags(&self) -> bool {
        matches!(self, Self::Tags(_))
    }

    /// Brings `spec` to what it is once this has written `new`.
    pub fn record(&self, spec: &mut Spec, new: &Spec) {
        let fields = match self {
            Self::Tags(_) => &vec![&TAGS],
            Self::Settings(fields) => fields,
            Self::Transformation | Self::Scale => &vec![&QUERY, &STREAMING_UNITS],
            Self::Put(id) | Self::Delete(id) => return spec.copy_child(id, new),
            Self::Whole => return *spec = new.clone(),
        };
        for field in fields {
            spec.settings.set(*field, new[field].clone());
        }
    }
}

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tags(_) => write!(f, "writing the tags"),
            Self::Settings(_) => write!(f, "writing the job's settings"),
            Self::Transformation => write!(f, "writing the query"),
            Self::Scale => write!(f, "scaling the job"),
            Self::Put(id) => write!(f, "writing {id}"),
            Self::Delete(id) => write!(f, "deleting {id}"),
            Self::Whole => write!(f, "writing the job"),
        }
    }
}
