//! A *unit* describes one run that is needed: on which of the task's states, with what input, and why.

use std::collections::BTreeSet;

use serde_json::Value;

use super::journal_cursor::JournalCursor;
use crate::events::services::diff::Refusal;
use crate::events::services::entry::Kind;
use crate::events::services::instance::Services;
use crate::watch::config::Task;
use crate::watch::report::Cause;
use crate::watch::terraform::Changes;

/// The `type` of the [`Cause`] for an element that leaves the module's input.
pub const DROPPED: &str = "dropped";

#[derive(Clone, Debug, Default)]
pub struct Unit {
    pub workspace: String,
    /// The key of the isolated element, or `None` for the shared state.
    pub element: Option<String>,
    pub action: Action,
    /// What a services condition gives the module.
    pub services: Services,
    /// What any other condition gives the module.
    pub value: Value,
    /// The cursor that the run writes to the state.
    pub cursor: Option<JournalCursor>,
    /// Equal for two units of one state that would do the same.
    pub fingerprint: String,
    /// The sequence numbers of the journal entries that the unit handles.
    pub sequences: Vec<u64>,
    pub causes: Vec<Cause>,
    pub gate: Option<Gate>,
    /// What to apply first if the gate stops this unit.
    pub additions: Option<Box<Unit>>,
    /// The instance or service that the unit is about. Units with the same subject run in order.
    pub subject: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Action {
    #[default]
    Apply,
    /// Gives the shared state its new instances, and takes none away. It is applied only if it destroys nothing.
    ApplyAdditions,
    /// Applies the same input again, to undo what was changed outside Terraform.
    Correct,
    /// Destroys an element's resources, and deletes its state.
    Destroy,
    /// Destroys the resources in the shared state, and leaves the cursor there.
    DestroyModule,
    /// Writes the cursor to the shared state, and leaves the module alone.
    SaveCursor,
}

/// Makes a run stop at its plan and wait for approval.
#[derive(Clone, Debug, PartialEq)]
pub struct Gate {
    pub reason: String,
    pub stops: Stops,
}

/// Which plans a gate stops.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stops {
    /// A plan that destroys something.
    Destroying,
    /// A plan with any change.
    Changing,
    /// Even a plan with no change.
    All,
}

impl Unit {
    /// An apply of the shared state, with no input yet.
    pub fn shared(task: &Task, fingerprint: String, causes: Vec<Cause>) -> Self {
        Self { workspace: task.storage_name.clone(), fingerprint, causes, ..Self::default() }
    }

    pub fn is_shared(&self) -> bool {
        self.element.is_none()
    }

    pub fn has_element(&self, key: &str) -> bool {
        self.services.contains_key(key) || self.element.as_deref() == Some(key)
    }

    /// The elements whose key or id is a `for_each` key of an address in `message`.
    pub fn keys_named_in(&self, message: &str) -> BTreeSet<String> {
        let is_named = |text: &String| message.contains(&format!("[{}]", Value::from(text.as_str())));
        let named = self.services.iter().filter(|(key, instance)| is_named(key) || is_named(&instance.id));
        named.map(|(key, _)| key.clone()).collect()
    }

    /// Whether `other` would do the same to the same state.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.workspace == other.workspace && self.fingerprint == other.fingerprint
    }

    /// The keys of the deregistrations among the causes.
    pub fn deregistered_keys(&self) -> impl Iterator<Item = &String> {
        self.causes.iter().filter(|cause| cause.r#type == Kind::Deregister.name()).map(|cause| &cause.key)
    }

    /// Whether its gate is that of `max_deregistrations`.
    pub fn waits_for_departures(&self) -> bool {
        self.gate.as_ref().is_some_and(|gate| gate.stops == Stops::All)
    }

    /// Makes the unit wait for approval because more instances have left than `max_deregistrations` allows.
    pub fn gate_for_limit(&mut self, refusal: &Refusal) {
        if self.action != Action::SaveCursor {
            self.gate = Some(Gate::new(&refusal.to_string(), Stops::All));
        }
    }
}

impl Gate {
    pub fn new(reason: &str, stops: Stops) -> Self {
        Self { reason: reason.into(), stops }
    }

    pub fn stops(&self, planned: &Changes) -> bool {
        match self.stops {
            Stops::Destroying => !planned.destroyed.is_empty(),
            Stops::Changing => !planned.is_empty(),
            Stops::All => true,
        }
    }
}
