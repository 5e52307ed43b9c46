//! What one of a task's states is busy with.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// A state of the task that is being run, has failed, or has stopped at a plan.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Activity {
    /// `None` for the shared state.
    pub element: Option<String>,
    /// The error, or why approval is needed.
    pub reason: Option<String>,
    /// The id of the plan.
    pub plan: Option<String>,
    /// The id of the run whose log is the plan's text.
    pub run: Option<String>,
    /// For a failure of the shared state, the elements that its error names.
    pub blamed_keys: BTreeSet<String>,
    /// In Unix seconds: when the run began, when the failed one is tried again, or since when the plan has waited.
    pub time: Option<u64>,
}
