//! What Azure is documented to refuse. A value that the job already has is never refused, so these checks need the old
//! spec, and run at plan.

use super::check::{Place, Problem, Segment};
use super::compare::differs;
use super::job::Spec;
use super::roles::identity_users;
use super::value::Value;
use crate::stream_analytics::schema::family::Family;
use crate::stream_analytics::schema::field::{Field, Form, Rule};
use crate::stream_analytics::schema::job::{self, CLUSTER, CONTENT_STORAGE_POLICY, IDENTITY, QUERY, SKU};
use crate::stream_analytics::schema::job::{STORAGE_ACCOUNT, STREAMING_UNITS, TAGS, TYPE};
use crate::stream_analytics::schema::shapes;

const MOST_TAGS: usize = 50;
/// Of each family.
const MOST_CHILDREN: usize = 60;

#[derive(Default)]
struct Problems(Vec<Problem>);

/// For a new job, `old` is empty.
pub fn check(old: &Spec, new: &Spec) -> Vec<Problem> {
    let mut problems = Problems::default();
    problems.fields(job::FIELDS, &Place::default(), &old.settings, &new.settings);
    // A job may be a shell that has no query yet.
    let had = if old.settings.is_unset() { Vec::new() } else { combinations(old) };
    problems.0.extend(combinations(new).into_iter().filter(|problem| !had.contains(problem)));
    problems.units(old, new);
    problems.tags(&old[&TAGS], &new[&TAGS]);
    problems.identity(old, new);
    for family in Family::ALL {
        let count = new.family(family).count();
        if count > MOST_CHILDREN.max(old.family(family).count()) {
            problems.add(
                Place::of(&family),
                Err(format!("has {count} entries; a job can have {MOST_CHILDREN}, so split it")),
            );
        }
    }
    for (id, child) in &new.children {
        if !old.children.contains_key(id) {
            problems.add(
                Place::of_child(id),
                shapes::name(&id.name).map_err(|text| format!("has a bad name, which {text}")),
            );
        }
        if let Some(child) = child.definition() {
            let before = old.definition(id).filter(|before| before.kind == child.kind).map(|before| &before.values);
            problems.fields(
                child.kind.fields,
                &Place::of_child(id).at(child.kind),
                before.unwrap_or(&Value::Unset),
                &child.values,
            );
        }
    }
    problems.0
}

/// Settings that need or exclude each other.
fn combinations(job: &Spec) -> Vec<Problem> {
    let (is_cloud, is_edge) = (job[&TYPE].is("Cloud"), job[&TYPE].is("Edge"));
    let needs_account = job[&CONTENT_STORAGE_POLICY].is("JobStorageAccount");
    let rules = [
        (&QUERY, job[&QUERY].is_empty(), "must not be empty"),
        (&STREAMING_UNITS, is_cloud && job[&STREAMING_UNITS].is_unset(), "is required for a Cloud job"),
        (&STREAMING_UNITS, is_edge && job[&STREAMING_UNITS].is_set(), "does not apply to an Edge job; remove it"),
        (&CLUSTER, is_edge && job[&CLUSTER].is_set(), "does not apply to an Edge job; remove it"),
        (
            &STORAGE_ACCOUNT,
            needs_account && job[&STORAGE_ACCOUNT].is_unset(),
            "is required when content_storage_policy is JobStorageAccount",
        ),
    ];
    let broken = rules.into_iter().filter(|(_, is_broken, _)| *is_broken);
    broken.map(|(field, _, text)| Problem { place: Place::of(field), text: text.into() }).collect()
}

fn within_range(field: &Field, value: &Value) -> Result<(), String> {
    match (field.rule, value.number()) {
        (Some(Rule::Between(low, high)), Some(number)) if !(low..=high).contains(&number) => {
            Err(format!("is {number}; it must be from {low} to {high}"))
        }
        _ => Ok(()),
    }
}

impl Problems {
    fn add(&mut self, place: Place, verdict: Result<(), String>) {
        self.0.extend(verdict.err().map(|text| Problem { place, text }));
    }

    fn fields(&mut self, fields: &[Field], place: &Place, old: &Value, new: &Value) {
        for field in fields {
            let is_new = differs(field, old, new) || (field.is_secret() && old.is_unset());
            match (field.form, field.shape) {
                (Form::Object(nested), _) => self.fields(nested, &place.at(field), &old[field], &new[field]),
                (Form::Number, None) if is_new => self.add(place.at(field), within_range(field, &new[field])),
                (_, Some(shape)) if is_new => {
                    let value = if field.is_secret() { new.secret(field) } else { &new[field] };
                    let added = value.items().iter().filter(|item| !old[field].items().contains(item));
                    for value in [value].into_iter().chain(added) {
                        let text = value.text().map(String::from).or(value.number().map(|number| number.to_string()));
                        self.add(
                            place.at(field),
                            text.filter(|text| !text.is_empty()).map_or(Ok(()), |text| shape(&text)),
                        );
                    }
                }
                _ => {}
            }
        }
    }

    fn units(&mut self, old: &Spec, new: &Spec) {
        let is_new = [&STREAMING_UNITS, &SKU].iter().any(|field| differs(field, &old.settings, &new.settings));
        if let (true, Some(units), Some(sku)) = (is_new, new[&STREAMING_UNITS].number(), new[&SKU].text()) {
            self.add(Place::of(&STREAMING_UNITS), shapes::streaming_units(units, sku));
        }
    }

    fn tags(&mut self, old: &Value, new: &Value) {
        let count = new.entries().count();
        if count > MOST_TAGS {
            self.add(
                Place::of(&TAGS),
                Err(format!("has {count} entries; Azure allows {MOST_TAGS}, and Sluice's marker needs one")),
            );
        }
        for (name, value) in new.entries().filter(|(name, value)| old.get(name) != *value) {
            self.add(
                Place::of(&TAGS).then(Segment::Key(name.clone())),
                shapes::tag(name, value.text().unwrap_or_default()),
            );
        }
    }

    fn identity(&mut self, old: &Spec, new: &Spec) {
        let had_none_either = if old[&IDENTITY].is_unset() { identity_users(old) } else { Vec::new() };
        for user in
            identity_users(new).iter().filter(|user| new[&IDENTITY].is_unset() && !had_none_either.contains(user))
        {
            let problem = "has authentication_mode Msi, but the job has no identity; add identity = { type = \"SystemAssigned\" }";
            self.add(Place::of_attribute(user), Err(problem.into()));
        }
    }
}
