//! What a task is doing now.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::activity::Activity;
use super::drift::Drift;
use super::handover::Handover;
use super::safety::Hold;
use crate::events::journal;

/// The one word that the API shows for a task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// It has not read its condition yet, or does not know who holds its lock.
    #[default]
    Starting,
    /// Its condition or its lock cannot be read.
    Blocked,
    /// Another watcher holds its lock.
    Standby,
    Idle,
    /// It waits for a burst of changes to end.
    Buffering,
    /// It waits for a slot.
    Queued,
    Running,
    AwaitingApproval,
    /// An operator has rejected its plan.
    Rejected,
    BackingOff,
    /// `after` holds a deregistration, or `min_instances` or safekeeping holds every run.
    Holding,
    Paused,
}

/// The leader shares this through Consul, so a new field needs a default, and must hold no secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub phase: Phase,
    pub holds_lock: bool,
    /// The name of the other watcher that holds the lock.
    pub lock_holder: Option<String>,
    /// Whether its condition was last read without an error.
    pub is_condition_readable: bool,
    pub running: Vec<Activity>,
    pub failed: Vec<Activity>,
    /// The plan that has waited longest comes first.
    pub awaiting_approval: Vec<Activity>,
    pub rejected: Vec<Activity>,
    pub holding: Vec<Hold>,
    /// Whether a run is uncertain, or safekeeping holds the task.
    pub needs_resume: bool,
    /// `None` unless this watcher leads, and has read what the leader before it has left.
    pub handover: Option<Handover>,
    /// Whether `task destroy -all` has nothing left to destroy.
    pub has_destroyed_all: bool,
    /// The keys of the isolated elements whose work is not finished, and `""` for the shared state. It is `None` unless
    /// this watcher leads and knows what there is to do.
    #[serde(skip)]
    pub unfinished: Option<BTreeSet<String>>,
    /// Whether some of that work has yet to be tried for the first time.
    #[serde(skip)]
    pub has_untried_work: bool,
    /// Whether the lists were cut short to fit into Consul.
    pub is_shortened: bool,
    /// Why the task is blocked.
    pub problem: Option<String>,
    pub failed_elements: usize,
    /// The elements that are not done, running or failed.
    pub waiting_elements: usize,
    /// When the oldest unhandled event or change came, in Unix seconds.
    pub oldest_unhandled: Option<u64>,
    /// Workspaces of elements that the journal no longer has.
    pub forgotten: Vec<String>,
    /// The entries that the next run of the shared state handles.
    pub next_shared_sequences: BTreeSet<u64>,
    /// The elements that the next run of the shared state removes.
    pub keys_to_drop: BTreeSet<String>,
    /// The last entry from before the task's `event` setting got its present value.
    pub view_start: u64,
}

impl Summary {
    /// Whether work is left undone until a person decides or a hold ends.
    pub fn is_waiting(&self) -> bool {
        // A plan that is being made again, as after a failover, is only in the handover.
        let has_plans = self.handover.as_ref().is_some_and(|handover| !handover.plans.is_empty());
        has_plans || !self.awaiting_approval.is_empty() || !self.holding.is_empty()
    }

    pub fn drift(&self) -> impl Iterator<Item = &Drift> {
        self.handover.iter().flat_map(|handover| handover.drift.values())
    }

    pub fn running_seconds(&self) -> u64 {
        let earliest_start = self.running.iter().filter_map(|run| run.time).min();
        earliest_start.map_or(0, |start| journal::now().saturating_sub(start))
    }

    pub fn oldest_unhandled_seconds(&self) -> u64 {
        self.oldest_unhandled.map_or(0, |time| journal::now().saturating_sub(time))
    }
}
