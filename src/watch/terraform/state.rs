//! What `watch` reads from a Terraform state, and from the name of its workspace.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex_lite::Regex;
use serde_json::Value;

use super::root_module::JOURNAL_CURSOR_RESOURCE;
use crate::text::digest;

const OBJECT_DIGEST_LENGTH: usize = 16;

/// Matches `["key"]` in a module's address, and captures the key with its quotes.
static MODULE_KEY: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"\[("(?:[^"\\]|\\.)*")\]"#).expect("the pattern is valid"));

/// What a task's shared state holds.
#[derive(Clone, Default)]
pub struct State {
    /// The task's journal cursor, as text.
    pub journal_cursor: Option<String>,
    /// Each `for_each` key of the state's resources and modules.
    pub for_each_keys: BTreeSet<String>,
}

impl State {
    /// Parses the output of `terraform state pull`. Anything else gives an empty state.
    pub(super) fn parse(text: &str) -> Self {
        let document: Value = serde_json::from_str(text).unwrap_or_default();
        let mut state = Self::default();
        for resource in array_items(&document["resources"]) {
            let is_in_root_module = resource["module"].is_null();
            if is_in_root_module && resource["name"] == JOURNAL_CURSOR_RESOURCE {
                let cursor = &resource["instances"][0]["attributes"]["input"]["value"];
                state.journal_cursor = cursor.as_str().map(String::from);
            }
            let module_address = resource["module"].as_str().unwrap_or_default();
            for captures in MODULE_KEY.captures_iter(module_address) {
                if let Ok(key) = serde_json::from_str::<String>(&captures[1]) {
                    state.for_each_keys.insert(key);
                }
            }
            for instance in array_items(&resource["instances"]) {
                if let Some(key) = instance["index_key"].as_str() {
                    state.for_each_keys.insert(key.into());
                }
            }
        }
        state
    }
}

/// Returns the `storage_name` of the task that owns `workspace`. The workspace of a shared state is named `TASK`, and
/// that of an isolated element `TASK.…`.
pub fn storage_name_of(workspace: &str) -> &str {
    workspace.split('.').next().unwrap_or_default()
}

/// Identifies what a resource has made, by its type and its id if it has one. An id can be a secret, so this is a digest.
pub(super) fn object_digest(resource_type: &Value, id: &Value) -> String {
    let text = format!("{resource_type} {}", id.as_str().unwrap_or_default());
    digest(text, OBJECT_DIGEST_LENGTH)
}

/// The [`object_digest`] of each instance in a state.
pub fn objects_in(state: &Value) -> BTreeSet<String> {
    let mut objects = BTreeSet::new();
    for resource in array_items(&state["resources"]) {
        for instance in array_items(&resource["instances"]) {
            objects.insert(object_digest(&resource["type"], &instance["attributes"]["id"]));
        }
    }
    objects
}

fn array_items(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        _ => &[],
    }
}
