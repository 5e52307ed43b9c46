//! What operators have decided about a task. It is kept in Consul, so it survives a restart and a failover.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Control {
    /// The task's definition, if it was created through the API.
    pub definition: Option<Value>,
    /// Whether a task in the configuration files was deleted through the API. It comes back when the files are read
    /// again.
    pub deleted: bool,
    /// Overrides the task's own `enabled`. In Consul it is set only while the two differ.
    pub enabled: Option<bool>,
    /// After a rename, this is the task's first name, under which its state, journal and lock stay.
    pub stored_as: Option<String>,
    /// After a rename, this is the task's previous name, under which its folder may still be.
    pub renamed_from: Option<String>,
    /// The keys of the elements that are skipped.
    pub skipped: BTreeSet<String>,
    /// The keys of the elements whose resources are to be destroyed, or have been.
    pub destroyed: BTreeSet<String>,
    /// Set from `task destroy -all` until the leader has destroyed all that the task has made.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_destroying_all: bool,
}

/// The controls by the name of their task.
pub type Controls = BTreeMap<String, Control>;
