//! What keeps a task from running, or from being trusted, after a watcher or Consul has failed.

use serde::{Deserialize, Serialize};

use crate::watch::store::Uncertainty;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Safety {
    pub hold: Option<Hold>,
    pub uncertain: Vec<Uncertainty>,
}

/// Why a task, or a part of its work, must wait.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub kind: HoldKind,
    /// It completes the sentence "The task is holding ...".
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HoldKind {
    /// A deregistration waits for the tasks in `after`.
    After,
    MinInstances,
    /// Another watcher has a run under way. A standby has this hold whenever its leader is at work.
    OtherWatcher,
    /// Consul was restored, or a state is not saved. This may need a person.
    Safekeeping,
}

impl Hold {
    pub fn is_for_other_watcher(&self) -> bool {
        self.kind == HoldKind::OtherWatcher
    }
}

impl Safety {
    pub fn needs_person(&self) -> bool {
        !self.uncertain.is_empty() || self.hold.as_ref().is_some_and(|hold| !hold.is_for_other_watcher())
    }
}
