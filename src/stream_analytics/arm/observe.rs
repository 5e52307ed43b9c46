//! Converts a live job to a spec, leaving out the differences that mean nothing. Pure.

use serde_json::{Value as Json, json};

use super::codec;
use super::json::items;
use super::live::{LiveJob, detect_kind, writable};
use super::request::raw_properties;
use crate::stream_analytics::id::JobId;
use crate::stream_analytics::schema::family::Family;
use crate::stream_analytics::schema::job::{self, NAME, RESOURCE_GROUP, TAGS};
use crate::stream_analytics::schema::kinds::{ChildKind, RAW, RAW_JSON, RAW_SECRETS};
use crate::stream_analytics::spec::check::is_describable;
use crate::stream_analytics::spec::compare::with_whole_numbers;
use crate::stream_analytics::spec::{Child, ChildId, Definition, Spec, Value};

/// The spec of the job as it is now.
///
/// `known` is the spec that Sluice last knew. The result has only the children and the tags that `known` names,
/// and takes its secrets and its spellings from there.
pub fn observe(id: &JobId, known: &Spec, live: &LiveJob) -> Spec {
    let group_id = id.resource_group_id();
    let mut document = live.document.clone();
    let mut tags = live.tags();
    tags.retain(|name, _| names_tag(known, name));
    document["tags"] = json!(tags);

    let mut settings = codec::read(job::FIELDS, &known.settings, &document, job::BASE_PATH, &group_id);
    if settings[&NAME].is_unset() {
        settings.set(&NAME, id.name.as_str().into());
    }
    if settings[&RESOURCE_GROUP].is_unset() {
        settings.set(&RESOURCE_GROUP, id.resource_group.as_str().into());
    }

    let children = known.children.iter().filter_map(|(child_id, known_child)| {
        let definition = observe_child(child_id, known_child.definition(), live, &group_id)?;
        Some((child_id.clone(), Child::Defined(definition)))
    });
    Spec {
        settings,
        children: children.collect(),
        configured_families: known.configured_families.clone(),
        unknown_families: Default::default(),
    }
}

fn names_tag(spec: &Spec, name: &str) -> bool {
    spec[&TAGS].entries().any(|(named, _)| named.eq_ignore_ascii_case(name))
}

/// The names of the job's tags that `spec` does not name. Azure Policy, the portal or a person has set them.
pub fn unmanaged_tags(spec: &Spec, live: &LiveJob) -> Vec<String> {
    live.tags().into_keys().filter(|name| !names_tag(spec, name)).collect()
}

/// `known`, with the names of all the job's children and with all its tags.
pub fn naming_everything(known: &Spec, live: &LiveJob) -> Spec {
    let mut spec = known.with_child_names(live.children());
    let tags = live.tags();
    if !tags.is_empty() {
        spec.settings.set(&TAGS, tags.into_iter().map(|(name, value)| (name, value.into())).collect());
    }
    spec
}

/// Like [`observe`], but the result has every child and every tag that the job has.
pub fn observe_with_all_children(id: &JobId, known: &Spec, live: &LiveJob) -> Spec {
    observe(id, &naming_everything(known, live), live)
}

/// Converts each `raw` child of `old` to the kind that `new` gives it. Moving a child from `raw` to its proper kind is
/// then no difference in itself.
pub fn convert_raw_children(id: &JobId, mut old: Spec, new: &Spec) -> Spec {
    let group_id = id.resource_group_id();
    for (child_id, new_child) in &new.children {
        if let Some(wanted) = new_child.definition()
            && let Some(previous) = old.definition(child_id)
            && previous.kind.is_raw()
            && !wanted.kind.is_raw()
            && let Some(converted) = convert_raw_child(child_id.family, previous, wanted, &group_id)
        {
            old.children.insert(child_id.clone(), Child::Defined(converted));
        }
    }
    old
}

/// Reads a `raw` definition as the kind of `wanted`. `None` if its JSON is of another kind.
fn convert_raw_child(family: Family, raw: &Definition, wanted: &Definition, group_id: &str) -> Option<Definition> {
    let mut properties = raw_properties(&raw.values);
    if detect_kind(family, &properties) != wanted.kind {
        return None;
    }
    let mut converted = read_definition(family, wanted.kind, Some(wanted), &properties, group_id);

    // `converted` now has the secrets of `wanted`. Write-only secrets are not in the state, so they cannot be compared.
    let has_write_only_secrets = raw.values[&RAW_SECRETS].is_unset() && raw.values.has_secret(&RAW_SECRETS);
    if has_write_only_secrets {
        return Some(converted);
    }
    // A secret that differs is unset, so that the plan shows it as a change.
    for field in wanted.kind.fields.iter().filter(|field| field.is_secret()) {
        let path = codec::property_path(field, &family.base_path());
        let previous_secret = properties.pointer_mut(&path).map(Json::take).unwrap_or_default();
        if previous_secret.as_str() != wanted.values.secret(field).text() {
            converted.values.copy_secret(field, &Value::Unset);
        }
    }
    Some(converted)
}

/// `known` is `None` for a child that is being imported.
fn observe_child(id: &ChildId, known: Option<&Definition>, live: &LiveJob, group_id: &str) -> Option<Definition> {
    let kind = match known {
        Some(known) if known.kind.is_raw() => known.kind,
        _ => live.kind_of(id)?,
    };
    let properties = live.children.get(id)?;
    let definition = read_definition(id.family, kind, known, properties, group_id);
    if known.is_some() || is_describable(id.family, &definition) {
        return Some(definition);
    }
    // The attributes of its kind cannot describe this child, so it is imported as `raw`.
    Some(read_definition(id.family, &RAW, known, properties, group_id))
}

fn read_definition(
    family: Family,
    kind: &'static ChildKind,
    known: Option<&Definition>,
    properties: &Json,
    group_id: &str,
) -> Definition {
    let known_values = match known {
        Some(known) if known.kind == kind => &known.values,
        _ => &Value::Unset,
    };
    let mut values = codec::read(kind.fields, known_values, properties, &family.base_path(), group_id);
    if kind.is_raw() {
        refresh_raw_json(&mut values, properties);
    }

    let mut serialization = Value::default();
    if kind.serialized
        && let Some(field) = family.serialization()
    {
        let known_serialization = known.map(|known| known.serialization.clone()).unwrap_or_default();
        let known_wrapper = Value::object().with(field, known_serialization);
        let wrapper = codec::read(&[*field], &known_wrapper, properties, codec::ROOT, group_id);
        serialization = wrapper[field].clone();
    }
    Definition { kind, values, serialization }
}

/// Replaces the `json` of a `raw` child if Azure's `properties` differ from it. Otherwise its text stays as written.
fn refresh_raw_json(values: &mut Value, properties: &Json) {
    let declared = values[&RAW_JSON].text().and_then(|text| serde_json::from_str(text).ok()).map(with_whole_numbers);
    let properties = with_whole_numbers(properties.clone());
    let actual = match &declared {
        Some(declared) => restrict_to_declared(declared, &properties),
        None => writable(&properties),
    };
    if declared.as_ref() != Some(&actual) {
        values.set(&RAW_JSON, encode_like_terraform(&actual).into());
    }
}

/// What `actual` has for the properties that `declared` names. A property that Azure does not return is taken to be
/// hidden, and keeps its declared value.
fn restrict_to_declared(declared: &Json, actual: &Json) -> Json {
    if declared.is_null() || actual.is_null() {
        return declared.clone();
    }
    match declared {
        Json::Object(fields) => {
            let restricted =
                fields.iter().map(|(name, field)| (name.clone(), restrict_to_declared(field, &actual[name])));
            Json::Object(restricted.collect())
        }
        Json::Array(declared_items) if declared_items.len() == items(actual).len() => {
            let pairs = declared_items.iter().zip(items(actual));
            pairs.map(|(declared_item, actual_item)| restrict_to_declared(declared_item, actual_item)).collect()
        }
        Json::Number(number) if actual.is_number() && number.as_f64() == actual.as_f64() => declared.clone(),
        _ => actual.clone(),
    }
}

/// Encodes JSON as Terraform's `jsonencode` does. `-generate-config-out` writes JSON as a call of that function, whose
/// result must be the same text.
fn encode_like_terraform(json: &Json) -> String {
    let mut text = json.to_string();
    for character in ['&', '<', '>', '\u{2028}', '\u{2029}'] {
        let escape = format!("\\u{:04x}", u32::from(character));
        text = text.replace(character, &escape);
    }
    text
}
