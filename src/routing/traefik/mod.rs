//! Traefik's dynamic configuration, made from the instances' own tags.
//!
//! Where Traefik's own catalog provider works, requests go where it would send them, except that canaries are kept
//! apart. It drops a router or service on which two instances disagree, as they do during a deployment. Here both work.
//!
//! `tags` become a `declaration` for each instance and protocol, and `section` merges those.

mod canaries;
mod declaration;
mod middlewares;
mod names;
pub mod options;
mod pools;
mod routes;
mod rule;
mod section;
mod side;
mod tags;

use std::collections::BTreeMap;

pub use canaries::Header;
pub use routes::{Policy, routing};
use serde_json::Value;

/// The configuration as a file for the file provider. JSON is YAML, so it is to be saved as `.yml`.
pub fn file(document: &Value) -> String {
    // Traefik runs its files through Go's templates. In indented JSON, `{{` can only be inside a string.
    format!("{document:#}\n").replace("{{", "{\\u007b").replace("\\u007b{", "\\u007b\\u007b")
}

/// The configuration as keys below `root`, for the Consul KV provider.
pub fn keys(root: &str, document: &Value) -> BTreeMap<String, String> {
    fn flatten(path: String, value: &Value, keys: &mut BTreeMap<String, String>) {
        match value {
            Value::Object(fields) if fields.is_empty() => _ = keys.insert(path, "true".into()),
            Value::Object(fields) => {
                fields.iter().for_each(|(name, field)| flatten(format!("{path}/{name}"), field, keys))
            }
            Value::Array(items) => {
                items.iter().enumerate().for_each(|(i, item)| flatten(format!("{path}/{i}"), item, keys))
            }
            other => _ = keys.insert(path, other.as_str().map_or_else(|| other.to_string(), String::from)),
        }
    }
    let mut keys = BTreeMap::new();
    flatten(root.into(), document, &mut keys);
    keys.remove(root);
    keys
}

#[cfg(test)]
mod tests;
