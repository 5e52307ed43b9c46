//! Reads a live job back into a spec, without the differences that mean nothing.

use serde_json::{Value as Json, json};

use super::codec;
use super::json::items;
use super::live::{Live, writable};
use crate::stream_analytics::id::JobId;
use crate::stream_analytics::schema::job::{self, NAME, RESOURCE_GROUP};
use crate::stream_analytics::schema::kinds::RAW_JSON;
use crate::stream_analytics::spec::{Child, ChildId, Definition, Spec, Value};

/// The job as it is now. It has the children that `basis` names, and `basis`'s secrets and spellings.
pub fn observe(id: &JobId, basis: &Spec, live: &Live) -> Spec {
    let group = format!("/subscriptions/{}/resourceGroups/{}", id.subscription, id.resource_group);
    let mut document = live.document.clone();
    document["tags"] = json!(live.tags());
    let mut settings = codec::read(job::FIELDS, &basis.settings, &document, job::BASE, &group);
    for (field, name) in [(&NAME, &id.name), (&RESOURCE_GROUP, &id.resource_group)] {
        if settings[field].is_unset() {
            settings.set(field, name.as_str().into());
        }
    }
    let found = |(id, known): (&ChildId, &Child)| Some((id.clone(), child(id, known.definition(), live, &group)?));
    let children = basis.children.iter().filter_map(found).collect();
    Spec { settings, children, listed: basis.listed.clone(), unknown: Default::default() }
}

/// Like [`observe`], and takes in every child that the job has.
pub fn adopt(id: &JobId, basis: &Spec, live: &Live) -> Spec {
    observe(id, &basis.naming(live.children()), live)
}

fn child(id: &ChildId, known: Option<&Definition>, live: &Live, group: &str) -> Option<Child> {
    let properties = live.children.get(id)?;
    let kind = known.map(|known| known.kind).filter(|kind| kind.is_raw()).or(live.kind_of(id))?;
    let basis = known.filter(|known| known.kind == kind).map_or(&Value::Unset, |known| &known.values);
    let mut values = codec::read(kind.fields, basis, properties, &id.family.base(), group);
    if kind.is_raw() {
        let declared = values[&RAW_JSON].text().and_then(|text| serde_json::from_str::<Json>(text).ok());
        let found = declared.as_ref().map_or_else(|| writable(properties), |declared| project(declared, properties));
        if declared.as_ref() != Some(&found) {
            values.set(&RAW_JSON, found.to_string().into());
        }
    }
    let serialization = id.family.serialization().filter(|_| kind.serialized).map(|field| {
        let basis = Value::object().with(field, known.map(|known| known.serialization.clone()).unwrap_or_default());
        codec::read(&[*field], &basis, properties, "/", group)[field].clone()
    });
    Some(Child::Defined(Definition { kind, values, serialization: serialization.unwrap_or_default() }))
}

/// What `found` has for the properties that `declared` names. One that Azure does not return is taken to be hidden.
fn project(declared: &Json, found: &Json) -> Json {
    match (declared, found) {
        (Json::Null, _) | (_, Json::Null) => declared.clone(),
        (Json::Object(fields), _) => {
            Json::Object(fields.iter().map(|(name, field)| (name.clone(), project(field, &found[name]))).collect())
        }
        (Json::Array(own), _) if own.len() == items(found).len() => {
            own.iter().zip(items(found)).map(|(a, b)| project(a, b)).collect()
        }
        (Json::Number(a), Json::Number(b)) if a.as_f64() == b.as_f64() => declared.clone(),
        _ => found.clone(),
    }
}
