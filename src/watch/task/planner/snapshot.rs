//! What a survey has read, as plain data. The planner decides from this alone.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::after::Holds;
use super::journal_cursor::JournalCursor;
use crate::events::journal::ReachedPosition;
use crate::events::services::diff::Refusal;
use crate::events::services::entry::{Entry, KnownInstances};
use crate::events::services::history::Event;
use crate::events::services::instance::Services;
use crate::events::services::observation::Observation;
use crate::watch::report::Handover;
use crate::watch::store::Ledger;

/// What earlier runs have left, on this watcher or another. It is read when the watcher has become the leader.
#[derive(Clone, Default)]
pub struct PersistedState {
    pub cursor: Option<JournalCursor>,
    /// The `for_each` keys in the shared state.
    pub state_keys: BTreeSet<String>,
    /// Those of the task's workspaces that exist.
    pub workspaces: BTreeSet<String>,
    /// Whether the shared state existed when this was read.
    pub had_shared_state: bool,
    pub ledger: Ledger,
    /// The `selection_digest` that the task had when its shared state was last applied, if that is known.
    pub selection: Option<String>,
    /// The variables of the last run on this machine.
    pub last_inputs: Value,
    pub handover: Handover,
}

/// The task's condition at one moment.
pub enum ConditionSnapshot {
    Services(Box<ServicesSnapshot>),
    /// Any other condition.
    Value {
        value: Value,
        /// The part of the value whose change runs the task.
        trigger: String,
    },
}

#[derive(Default)]
pub struct ServicesSnapshot {
    /// In Unix seconds.
    pub time: u64,
    /// The journal's id and its last recorded entry.
    pub journal_end: ReachedPosition,
    /// The instances that are registered according to the journal.
    pub known: Arc<KnownInstances>,
    /// The instances that the catalog lists.
    pub observation: Observation,
    /// For a filtered task, all events so far.
    pub events: Vec<Event>,
    /// For an unfiltered task, the instances that are registered, and those that `after` holds.
    pub current: Services,
    /// The task's acknowledgement: it has handled all entries up to this one.
    pub applied: u64,
    /// The entries that are not acknowledged yet.
    pub entries: Vec<Entry>,
    pub holds: Holds,
    /// Set if the latest changes, other than new instances, were not recorded because too many instances have left. They are in `entries`,
    /// `events` and `known` all the same.
    pub refusal: Option<Refusal>,
}

impl ServicesSnapshot {
    /// The sequence of the last recorded entry.
    pub fn last_sequence(&self) -> u64 {
        self.journal_end.at.sequence
    }

    pub fn is_held(&self, entry: &Entry) -> bool {
        self.holds.contains_key(&entry.at.sequence)
    }
}
