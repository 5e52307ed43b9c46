//! The keys in which Terraform's `consul` backend keeps a task's states. They are copied as they are.

use std::collections::BTreeMap;

use base64::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::documents::Store;
use crate::clients::consul::{self, Pair};
use crate::events::journal::format::unpack;
use crate::watch::error::Error;

const DEFAULT_WORKSPACE: &str = "default";
/// The backend splits a large state into keys that start with the state's own key and this.
const CHUNK_INFIX: &str = "/tfstate.";
/// The state's own key then lists them, in JSON that has this field.
const CHUNK_LIST_FIELD: &[u8] = b"\"chunks\"";
const MAX_CHUNK_LIST_BYTES: usize = 64 * 1024;

/// The keys of one state. A workspace that does not exist has none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RawState {
    /// Each value in base64, by its key.
    pub values: BTreeMap<String, String>,
    /// The highest index at which one of the keys was changed.
    pub index: u64,
    /// Whether the watcher's token was not allowed to read it. The backend may have a token of its own.
    pub is_denied: bool,
}

impl RawState {
    /// Whether the workspace does not exist, or has only the empty state with which the backend creates it.
    pub fn has_no_resources(&self) -> bool {
        self.values.values().all(|value| {
            let bytes = BASE64_STANDARD.decode(value).unwrap_or_default();
            parse_state(&bytes)["resources"].as_array().is_some_and(Vec::is_empty)
        })
    }

    /// The state as one document. It is null if the keys cannot be read as one.
    pub fn to_json(&self) -> Value {
        let mut parts: Vec<_> = self.values.iter().collect();
        // The chunks are numbered without leading zeros.
        parts.sort_by_key(|(key, _)| (key.len(), *key));
        let decoded = parts.into_iter().map(|(_, value)| BASE64_STANDARD.decode(value).unwrap_or_default());
        let bytes: Vec<u8> = decoded.filter(|part| !is_chunk_list(part)).flatten().collect();
        parse_state(&bytes)
    }

    fn add(&mut self, pair: Pair) {
        self.index = self.index.max(pair.index);
        self.values.insert(pair.key, BASE64_STANDARD.encode(pair.value));
    }
}

/// The backend compresses a state unless its `gzip` is off.
fn parse_state(bytes: &[u8]) -> Value {
    unpack(bytes).or_else(|_| serde_json::from_slice(bytes)).unwrap_or_default()
}

/// `path` is the backend's setting of that name.
fn state_key(path: &str, workspace: &str) -> String {
    if workspace == DEFAULT_WORKSPACE { path.into() } else { format!("{path}-env:{workspace}") }
}

fn is_chunk_list(value: &[u8]) -> bool {
    value.len() <= MAX_CHUNK_LIST_BYTES && value.windows(CHUNK_LIST_FIELD.len()).any(|bytes| bytes == CHUNK_LIST_FIELD)
}

fn unless_denied<T: Default>(result: Result<T, consul::Error>) -> Result<T, Error> {
    match result {
        Err(consul::Error::Answered { status: 403, .. }) => Ok(T::default()),
        result => result.map_err(Error::consul("read the task's state")),
    }
}

impl Store {
    /// Reads the state of `workspace` below each of `paths`.
    pub async fn raw_state(&self, paths: &[&str], workspace: &str) -> Result<RawState, Error> {
        let mut state = RawState::default();
        for path in paths {
            let key = state_key(path, workspace);
            let result = self.read_key(&key).await;
            state.is_denied |= matches!(result, Err(consul::Error::Answered { status: 403, .. }));
            let Some(pair) = unless_denied(result)? else { continue };
            if is_chunk_list(&pair.value) {
                for chunk in unless_denied(self.read_prefix(&format!("{key}{CHUNK_INFIX}")).await)? {
                    state.add(chunk);
                }
            }
            state.add(pair);
        }
        Ok(state)
    }

    /// The workspace of the task's shared state, and those of its isolated elements that exist.
    pub async fn workspaces_in_consul(&self, paths: &[&str], task: &str) -> Result<Vec<String>, Error> {
        let mut workspaces = vec![task.to_string()];
        for path in paths {
            let prefix = state_key(path, "");
            let keys = unless_denied(self.client.children(&format!("{prefix}{task}.")).await)?;
            let state_keys = keys.iter().filter(|key| !key.ends_with('/'));
            workspaces.extend(state_keys.filter_map(|key| key.strip_prefix(&prefix)).map(String::from));
        }
        Ok(workspaces)
    }

    /// Makes the keys of a state what they were in `earlier`. `current` is what they are now.
    pub async fn put_back_raw_state(&self, earlier: &RawState, current: &RawState) -> Result<(), Error> {
        let step = "put the task's state back";
        // A state's own key sorts before those of its chunks, and must be written after them.
        for (key, value) in earlier.values.iter().rev() {
            if current.values.get(key) != Some(value) {
                let value =
                    BASE64_STANDARD.decode(value).map_err(|_| Error::Unreadable(format!("the copy of {key}")))?;
                self.client.put_key(key, value).await.map_err(Error::consul(step))?;
            }
        }
        for key in current.values.keys().filter(|key| !earlier.values.contains_key(*key)) {
            self.client.delete_key(key).await.map_err(Error::consul(step))?;
        }
        Ok(())
    }
}
