//! What a task's leader leaves for the next one, which cannot learn it from the states or the journal.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::drift::Drift;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Handover {
    /// By workspace, the latest plan that has stopped for approval and is not applied yet.
    pub plans: BTreeMap<String, PlanRecord>,
    /// By workspace, what the last check for drift has found, if anything.
    pub drift: BTreeMap<String, Drift>,
    /// The workspace that was checked last. The checks go on from there, in the order of the names.
    pub last_checked_workspace: String,
    /// When that was, in Unix seconds.
    pub last_checked_at: Option<u64>,
}

/// A saved plan stays on its watcher's disk, so the next leader plans again. If that plan reads the same, it takes over
/// this record. An approval is not handed over, because the plan may have been applied in part.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlanRecord {
    /// What `-plan` takes. It is the id of the first run that made this plan.
    pub id: String,
    /// A digest of the plan's text, in which secrets are hidden.
    pub digest: String,
    /// Since when a plan of this state has been waiting, in Unix seconds.
    pub since: u64,
    pub is_rejected: bool,
}

impl PlanRecord {
    /// The record of `new`, which takes the place of this plan.
    pub fn replaced_by(self, new: Self) -> Self {
        if new.digest == self.digest {
            self
        } else if self.is_rejected {
            new
        } else {
            Self { since: self.since, ..new }
        }
    }
}
