//! The ARM request for each step. Pure.
//!
//! A body starts from what Azure has, so properties that Sluice does not model survive.

use serde_json::{Value, json};

use crate::azure::Method;
use crate::stream_analytics::arm::codec::{self, entries, get, items, set};
use crate::stream_analytics::arm::observe::writable;
use crate::stream_analytics::schema::field::Field;
use crate::stream_analytics::schema::kinds::{FAMILIES, Family, Kind};
use crate::stream_analytics::spec::change::{Step, named};
use crate::stream_analytics::{Live, Spec, schema::job};

pub struct Request {
    pub method: Method,
    /// Below the job.
    pub path: Vec<String>,
    pub body: Option<Value>,
}

pub fn for_step(step: &Step, spec: &Spec, live: &Live) -> Request {
    let request =
        |method, path: &[&str], body| Request { method, path: path.iter().map(|s| s.to_string()).collect(), body };
    match step {
        Step::Tags => request(Method::Patch, &[], Some(json!({ "tags": tags(spec, live) }))),
        Step::Whole => request(Method::Put, &[], Some(whole(spec, live))),
        Step::Settings(names) => {
            let fields: Vec<_> = job::FIELDS.iter().filter(|field| names.contains(&field.name)).copied().collect();
            let mut body = json!({});
            codec::write(&fields, spec, &mut body, job::BASE);
            if names.contains(&"stream_analytics_cluster_id") {
                set(
                    &mut body,
                    "/properties/cluster/id",
                    spec["stream_analytics_cluster_id"].as_str().unwrap_or_default().into(),
                );
            }
            request(Method::Patch, &[], Some(body))
        }
        Step::Transformation => {
            let body = json!({ "properties": settings(spec, live)["properties"]["transformation"]["properties"] });
            request(Method::Put, &["transformations", live.transformation_name()], Some(body))
        }
        Step::Delete(family, name) => request(Method::Delete, &[family, name], None),
        Step::Put(family_name, name) => {
            let family = FAMILIES.iter().find(|family| family.name == *family_name).unwrap_or(&FAMILIES[0]);
            let (method, properties) = child(family, &spec[family_name][name], live.child(family_name, name), true);
            request(method, &[family_name, name], Some(json!({ "name": name, "properties": properties })))
        }
    }
}

/// The spec's tags, and the marker if the job has one.
fn tags(spec: &Spec, live: &Live) -> Value {
    let mut tags = spec["tags"].as_object().cloned().unwrap_or_default();
    tags.extend(live.marker_tag().map(|marker| (crate::stream_analytics::rollout::marker::TAG.into(), marker.into())));
    tags.into()
}

fn settings(spec: &Spec, live: &Live) -> Value {
    let mut document = json!({ "properties": writable(&live.document["properties"]) });
    let transformation = writable(&live.document["properties"]["transformation"]["properties"]);
    document["properties"]["transformation"] =
        json!({ "name": live.transformation_name(), "properties": transformation });
    let of_the_run = ["outputStartMode", "outputStartTime", "lastOutputEventTime"];
    for dropped in ["jobId", "jobState", "provisioningState", "createdDate", "cluster"].into_iter().chain(of_the_run) {
        set(&mut document, &format!("/properties/{dropped}"), Value::Null);
    }
    codec::write(job::FIELDS, spec, &mut document, job::BASE);
    document
}

fn whole(spec: &Spec, live: &Live) -> Value {
    let mut document = settings(spec, live);
    document["tags"] = tags(spec, live);
    for family in &FAMILIES {
        let children = entries(&spec[family.name]).map(|(name, values)| {
            json!({ "name": name, "properties": child(family, values, live.child(family.name, name), false).1 })
        });
        document["properties"][family.name] = children.collect();
    }
    document
}

fn child(family: &Family, child: &Value, found: Option<&Value>, may_patch: bool) -> (Method, Value) {
    let Some(kind) = family.kind_of(child) else { return (Method::Put, Value::Null) };
    let values = &child[kind.name];
    if kind.is_raw() {
        return (Method::Put, raw(kind, values));
    }
    let base = family.base();
    let same_kind = found.filter(|found| family.recognise(found).name == kind.name);
    let mut properties = same_kind.map_or_else(|| json!({}), writable);
    if same_kind.is_none() {
        set(&mut properties, &format!("{}/type", family.source), kind.types[0].into());
        set(&mut properties, "/type", kind.role.into());
    }
    // Azure derives the prefix from the pattern. Sent back, it would keep the old path in force.
    let prefix = format!("{base}blobPathPrefix");
    if get(&properties, &prefix) == get(&properties, &format!("{base}pathPattern")) {
        set(&mut properties, &prefix, Value::Null);
    }
    let clears =
        |field: &Field| values[field.name].is_null() && !get(&properties, &codec::path(field, &base)).is_null();
    let patch = may_patch && !kind.seeds.is_empty() && same_kind.is_some() && !kind.fields.iter().any(clears);
    codec::write(kind.fields, values, &mut properties, &base);
    if let Some(serialization) = family.serialization.filter(|_| kind.serialized) {
        codec::write(&[serialization], child, &mut properties, "/");
    }
    for (name, value) in kind.seeds.iter().filter(|_| !patch) {
        let path = format!("{base}{name}");
        if get(&properties, &path).is_null() {
            set(&mut properties, &path, (*value).into());
        }
    }
    (if patch { Method::Patch } else { Method::Put }, properties)
}

fn raw(kind: &Kind, values: &Value) -> Value {
    fn merge(target: &mut Value, more: &Value) {
        match (target, more) {
            (Value::Object(own), Value::Object(more)) => {
                more.iter().for_each(|(k, v)| merge(own.entry(k).or_insert(Value::Null), v))
            }
            (Value::Array(own), Value::Array(more)) if more.len() <= own.len() => {
                own.iter_mut().zip(more).for_each(|(a, b)| merge(a, b))
            }
            (target, more) => *target = more.clone(),
        }
    }
    let mut properties = json!({});
    let texts = kind.fields.iter().filter_map(|field| codec::secret(field, values).as_str());
    texts.filter_map(|text| serde_json::from_str(text).ok()).for_each(|part| merge(&mut properties, &part));
    properties
}

/// The body of `compileQuery`: the new query, with the inputs and functions that the job will have.
pub fn compilation(old: &Spec, new: &Spec, live: &Live) -> Value {
    let future = |family: &Family| -> Vec<(String, Value)> {
        let own = entries(&new[family.name]).map(|(name, values)| (name.clone(), child(family, values, None, false).1));
        let foreign = live
            .children(family.name)
            .filter(|(name, _)| [old, new].iter().all(|spec| named(&spec[family.name], name).is_none()));
        own.chain(foreign.map(|(name, properties)| (name.into(), properties.clone()))).collect()
    };
    let [inputs, _, functions] = &FAMILIES;
    let inputs = future(inputs).into_iter().map(|(name, input)| json!({ "name": name, "type": input["type"] }));
    let functions = future(functions).into_iter().map(|(name, function)| {
        let signature = &function["properties"];
        json!({
            "name": name,
            "type": function["type"],
            "bindingType": signature["binding"]["type"],
            "inputs": items(&signature["inputs"]),
            "output": signature["output"],
        })
    });
    json!({
        "query": new["transformation_query"],
        "jobType": new["type"],
        "compatibilityLevel": new["compatibility_level"].as_str().or(live.property("compatibilityLevel")),
        "inputs": inputs.collect::<Value>(),
        "functions": functions.collect::<Value>(),
    })
}
