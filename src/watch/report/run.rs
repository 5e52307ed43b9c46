//! The record of one run.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::cause::{Cause, truncate_causes};
use crate::watch::error::without_terraforms_words;
use crate::watch::terraform::Changes;

pub(super) const FORMAT: u64 = 1;
/// The record that other watchers get names this many causes, and this many resources for each kind of change.
const MAX_SHARED_NAMES: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunOutcome {
    Succeeded,
    Failed,
    /// The run ended at a saved plan, and its changes are the planned ones.
    Planned,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub format: u64,
    pub id: String,
    /// `None` for the shared state.
    pub element: Option<String>,
    #[serde(rename = "verdict")]
    pub outcome: RunOutcome,
    pub start_time: String,
    pub end_time: String,
    pub duration_seconds: f64,
    pub causes: Vec<Cause>,
    pub changes: Changes,
    /// How many changes there were. It is set only if `changes` does not list them all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change_counts: Option<ChangeCounts>,
    pub error: Option<String>,
    /// The watcher that ran it, and has its log. The record of an earlier release does not say.
    #[serde(default)]
    pub watcher: Option<String>,
    /// Set if this stands for a failure to read Consul, and no run took place.
    #[serde(skip)]
    pub is_problem: bool,
}

impl Run {
    pub fn ending_now(began: SystemTime, error: Option<String>) -> Self {
        let format_time = |time| humantime::format_rfc3339_millis(time).to_string();
        Self {
            format: FORMAT,
            id: uuid::Uuid::new_v4().to_string(),
            element: None,
            outcome: if error.is_some() { RunOutcome::Failed } else { RunOutcome::Succeeded },
            start_time: format_time(began),
            end_time: format_time(SystemTime::now()),
            duration_seconds: began.elapsed().unwrap_or_default().as_millis() as f64 / 1000.0,
            causes: Vec::new(),
            changes: Changes::default(),
            change_counts: None,
            error,
            watcher: None,
            is_problem: false,
        }
    }

    /// The record for other watchers: short, and without Terraform's words.
    pub fn for_sharing(&self) -> Self {
        let mut run = self.clone();
        run.error = self.error.as_deref().map(without_terraforms_words);
        truncate_causes(&mut run.causes, MAX_SHARED_NAMES);
        run.changes.truncate(MAX_SHARED_NAMES);
        if run.changes != self.changes {
            let Changes { added, changed, destroyed } = &self.changes;
            run.change_counts =
                Some(ChangeCounts { added: added.len(), changed: changed.len(), destroyed: destroyed.len() });
        }
        run
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChangeCounts {
    pub added: usize,
    pub changed: usize,
    pub destroyed: usize,
}

/// The runs of both lists, each once and the latest first. A run that is in both is taken from `preferred`.
pub fn merge_runs(preferred: Vec<Run>, others: Vec<Run>, limit: usize) -> Vec<Run> {
    let mut runs = preferred;
    runs.extend(others);
    runs.sort_by(|a, b| (&b.end_time, &b.id).cmp(&(&a.end_time, &a.id)));
    runs.dedup_by(|later, earlier| later.id == earlier.id);
    runs.truncate(limit);
    runs
}
