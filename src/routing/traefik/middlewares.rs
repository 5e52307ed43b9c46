//! Gives each definition of a middleware a name of its own, so that every instance keeps the one that it declared.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::declaration::{Declaration, referent};
use super::names::Names;
use crate::text::digest;

/// Chains that differ only below this depth count as one.
const DEEPEST_CHAIN: usize = 8;

/// Returns all middlewares, and changes the references in `all` to their names. An instance that uses one without
/// declaring it gets the first definition.
pub fn merge<'a, 'b: 'a>(all: impl Iterator<Item = &'a mut Declaration<'b>>) -> Map<String, Value> {
    let (mut names, mut merged) = (Names::default(), Map::new());
    for own in all {
        let given =
            identities(&own.middlewares).into_iter().map(|(name, identity)| (name, names.give(name, &identity)));
        let given = BTreeMap::from_iter(given);
        let rename = |references: Option<&mut Value>| {
            for reference in references.and_then(Value::as_array_mut).into_iter().flatten() {
                let name = referent(reference);
                *reference = given.get(name).map_or(name, String::as_str).into();
            }
        };
        for (name, middleware) in &own.middlewares {
            let mut middleware = middleware.clone();
            rename(middleware.pointer_mut("/chain/middlewares"));
            if let Some(service) = middleware.pointer_mut("/errors/service") {
                *service = referent(service).into();
            }
            merged.insert(given[name.as_str()].clone(), middleware);
        }
        for router in &mut own.routers {
            rename(router.settings.get_mut("middlewares"));
        }
        for service in own.services.values_mut() {
            rename(service.options.get_mut("middlewares"));
        }
    }
    merged
}

/// Equal for two middlewares that do the same, the members of a chain included.
fn identities(middlewares: &Map<String, Value>) -> BTreeMap<&str, String> {
    let has_chain = middlewares.values().any(|middleware| middleware.get("chain").is_some());
    let mut known = BTreeMap::new();
    for _ in 0..if has_chain { DEEPEST_CHAIN } else { 1 } {
        let identity = |middleware: &Value| {
            let members = middleware["chain"]["middlewares"].as_array().into_iter().flatten();
            let members = Vec::from_iter(members.map(|member| known.get(referent(member))));
            digest(json!([middleware, members]).to_string(), 32)
        };
        known = middlewares.iter().map(|(name, middleware)| (name.as_str(), identity(middleware))).collect();
    }
    known
}
