//! Decides what a task has to do: from a snapshot of its condition to an [`Agenda`] of units. It does no I/O.

mod additions;
pub mod after;
mod destroy_all;
pub mod drift;
pub mod elements;
mod filtered;
pub mod journal_cursor;
pub mod snapshot;
mod unfiltered;
pub mod unit;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use self::drift::DriftTargets;
use self::snapshot::{ConditionSnapshot, PersistedState, ServicesSnapshot};
use self::unit::{Action, Gate, Stops, Unit};
use crate::events::journal::ReachedPosition;
use crate::events::services::entry::Kind;
use crate::events::services::history::Granularity;
use crate::events::services::instance::{Instance, Services};
use crate::events::services::view::ViewOptions;
use crate::text::digest;
use crate::watch::config::{self, Approval, Task};
use crate::watch::report::{Cause, Hold, HoldKind, truncate_causes};
use crate::watch::store::{Control, Ledger, SELECTION_AFTER_RESTORE};
use crate::watch::terraform::JOURNAL_CURSOR_RESOURCE;

/// A run's record names this many causes at most.
const MAX_CAUSES: usize = 200;
/// The length of the digest that stands for a module's input.
const INPUT_DIGEST_LENGTH: usize = 32;
/// No unit has this fingerprint.
const OUTDATED_FINGERPRINT: &str = "outdated";

/// What a task knows about its states. It is valid only while the task's lock is held without a break.
#[derive(Default)]
pub struct Planner {
    persisted: PersistedState,
    /// The fingerprint of the last unit that succeeded on the shared state, unless another has begun since.
    applied_fingerprint: Option<String>,
    /// What the last successful apply of the shared state gave to the module.
    applied_input: Option<ModuleInput>,
    /// The keys that an apply of the shared state has begun with since the last one that succeeded.
    begun_keys: BTreeSet<String>,
    /// Whether the condition changed during the shared state's run. A module that reads Consul itself may have seen
    /// that, so it runs again even if the change has been undone.
    has_changed_during_run: bool,
    /// How many runs were requested without a change. It is part of the fingerprint, so each request gives a new unit.
    requested_runs: u64,
    /// The cause to record for the latest request, until a run has served it.
    request_cause: Option<&'static str>,
    /// The keys of elements that are to run again.
    rerun_keys: BTreeSet<String>,
    /// By workspace, the gates that `max_deregistrations` has put on isolated elements.
    limit_gates: BTreeMap<String, Gate>,
    /// The last entry from before the task's `event` setting got its present value. The first agenda sets it.
    view_start: Option<u64>,
    /// The highest sequence that is known to be done.
    last_done: u64,
    /// Whether `task destroy -all` has emptied the shared state.
    has_destroyed_module: bool,
    pub drift_targets: DriftTargets,
}

struct ModuleInput {
    services: Services,
    value: Value,
}

/// What there is to do.
#[derive(Default)]
pub struct Agenda {
    /// The unit of the shared state comes first.
    pub units: Vec<Unit>,
    pub holds: Vec<Hold>,
    /// Whether something is held for a task in `after`. That task gives no signal when it has finished.
    pub waits_for_other_tasks: bool,
    pub unhandled: Vec<UnhandledEntry>,
    /// In how many seconds `retain` or `min_age` next changes something.
    pub seconds_until_change: Option<u64>,
    /// The workspaces of elements that the journal no longer has.
    pub forgotten: Vec<String>,
    /// Whether an element is older than `retain`, and stays only because its run has not succeeded yet.
    pub has_overdue: bool,
    /// Whether the units are those of `task destroy -all`.
    pub is_destroying_all: bool,
}

impl Agenda {
    pub fn hold_for_min_instances(&self) -> Option<&Hold> {
        self.holds.iter().find(|hold| hold.kind == HoldKind::MinInstances)
    }
}

pub struct UnhandledEntry {
    pub sequence: u64,
    /// When it was recorded, in Unix seconds.
    pub time: u64,
}

/// What the planner needs to know about the task.
pub struct TaskFacts<'a> {
    pub task: &'a Task,
    pub control: &'a Control,
    /// Workspaces whose runs have begun or were approved. They no longer count for `max_deregistrations`.
    pub exempt_workspaces: &'a BTreeSet<&'a str>,
}

impl Planner {
    pub fn new(persisted: PersistedState) -> Self {
        Self { last_done: persisted.ledger.last_sequence, persisted, ..Self::default() }
    }

    /// The position that the journal must still contain, because the shared state was made from it.
    pub fn required_position(&self) -> Option<ReachedPosition> {
        self.persisted.cursor.as_ref()?.required_position()
    }

    /// Whether the ledger has entries that the journal lacks, as after a restore of Consul.
    pub fn is_ahead_of(&self, snapshot: &ConditionSnapshot) -> bool {
        match snapshot {
            ConditionSnapshot::Services(snapshot) => snapshot.last_sequence() < self.persisted.ledger.last_sequence,
            ConditionSnapshot::Value { .. } => false,
        }
    }

    pub fn ledger(&self) -> &Ledger {
        &self.persisted.ledger
    }

    pub fn ledger_to_store(&self) -> Ledger {
        self.persisted.ledger.trimmed(self.last_done)
    }

    pub fn workspaces(&self) -> &BTreeSet<String> {
        &self.persisted.workspaces
    }

    pub fn record_change_during_run(&mut self) {
        self.has_changed_during_run = true;
    }

    pub fn view_start(&self) -> u64 {
        self.view_start.unwrap_or(0)
    }

    /// Asks for a run of the shared state although nothing has changed.
    pub fn request_run(&mut self, cause: &'static str) {
        self.requested_runs += 1;
        self.request_cause = Some(cause);
    }

    /// Asks for a run of one element although it is done.
    pub fn request_rerun(&mut self, key: &str) {
        self.rerun_keys.insert(key.into());
    }

    pub fn record_start(&mut self, unit: &Unit) {
        if !matches!(unit.action, Action::Correct | Action::SaveCursor) {
            self.drift_targets.remove(&unit.workspace);
        }
        self.persisted.workspaces.insert(unit.workspace.clone());
        if unit.is_shared() && unit.action == Action::Apply {
            // If the run fails, the state may hold a part of the old input and a part of the new.
            self.applied_fingerprint = None;
            self.begun_keys.extend(unit.services.keys().cloned());
        }
    }

    pub fn record_success(&mut self, task: &Task, unit: &Unit) {
        if unit.action == Action::Apply && task.drift.is_some() {
            self.drift_targets.insert(unit);
        }
        match unit.action {
            Action::SaveCursor => {
                self.persisted.cursor.clone_from(&unit.cursor);
                return;
            }
            Action::Correct => {
                self.drift_targets.withdraw_correction(&unit.workspace);
                return;
            }
            Action::DestroyModule => self.has_destroyed_module = true,
            Action::Destroy => {
                self.persisted.workspaces.remove(&unit.workspace);
            }
            Action::Apply if unit.is_shared() => self.record_shared_apply(unit),
            Action::ApplyAdditions => self.record_shared_input(unit),
            Action::Apply => {}
        }
        for sequence in &unit.sequences {
            self.persisted.ledger.unhandled.remove(sequence);
            self.last_done = self.last_done.max(*sequence);
        }
        self.rerun_keys.retain(|key| !unit.services.contains_key(key));
    }

    fn record_shared_input(&mut self, unit: &Unit) {
        self.persisted.cursor.clone_from(&unit.cursor);
        self.begun_keys.clear();
        self.applied_input = Some(ModuleInput { services: unit.services.clone(), value: unit.value.clone() });
    }

    fn record_shared_apply(&mut self, unit: &Unit) {
        self.record_shared_input(unit);
        if let Some(shared) = &mut self.persisted.ledger.shared_state_digest {
            shared.clone_from(&unit.fingerprint);
        }
        let is_outdated = std::mem::take(&mut self.has_changed_during_run);
        self.applied_fingerprint =
            Some(if is_outdated { OUTDATED_FINGERPRINT.into() } else { unit.fingerprint.clone() });
        self.request_cause = None;
        self.persisted.selection = None;
    }

    pub fn agenda(&mut self, facts: &TaskFacts<'_>, snapshot: &ConditionSnapshot) -> Agenda {
        let task = facts.task;
        let mut agenda = match snapshot {
            ConditionSnapshot::Value { value, trigger } => self.value_agenda(task, value, trigger),
            ConditionSnapshot::Services(snapshot) => match task.services_condition() {
                Some(condition) => self.services_agenda(facts, condition, snapshot),
                None => Agenda::default(),
            },
        };
        if facts.control.is_destroying_all {
            self.drift_targets.clear();
            self.destroy_all(task, snapshot, &mut agenda);
            return agenda;
        }
        if agenda.hold_for_min_instances().is_none() {
            self.drift_targets.add_corrections(&mut agenda.units, self.persisted.cursor.as_ref());
        }
        for unit in &mut agenda.units {
            if unit.action == Action::SaveCursor {
                continue;
            }
            if unit.gate.is_none() {
                unit.gate = self.approval_gate(task, unit, snapshot);
            }
            truncate_causes(&mut unit.causes, MAX_CAUSES);
            unit.additions = self.additions(task, unit, snapshot).map(Box::new);
        }
        agenda
    }

    /// The gate that the task's `approval`, or a change to its options, puts on a unit.
    fn approval_gate(&self, task: &Task, unit: &Unit, snapshot: &ConditionSnapshot) -> Option<Gate> {
        if task.approval == Approval::Always {
            return Some(Gate::new("approval is \"always\"", Stops::Changing));
        }
        if unit.is_shared() && self.is_reshaped(task) {
            let reason =
                "event, granularity, once or initial has changed, and this would destroy resources of earlier events";
            return Some(Gate::new(reason, Stops::Destroying));
        }
        let is_after_restore = self.persisted.selection.as_deref() == Some(SELECTION_AFTER_RESTORE);
        if unit.is_shared() && is_after_restore && !self.has_all_earlier_instances(task, unit) {
            let reason =
                "it destroys something after a restore of Consul, and agents may still be registering their services";
            return Some(Gate::new(reason, Stops::Destroying));
        }
        let has_other_selection = self.persisted.selection.as_ref().is_some_and(|old| *old != task.selection_digest());
        if unit.is_shared()
            && has_other_selection
            && !is_after_restore
            && may_leave_out_what_is_registered(task, unit, snapshot)
        {
            let reason = "the task's condition or module_input has changed, and it would destroy resources of instances that \
                          are still registered. If that is a mistake, correct the file and reload";
            return Some(Gate::new(reason, Stops::Destroying));
        }
        if task.approval == Approval::Destroy {
            return Some(Gate::new("it destroys something, and approval is \"destroy\"", Stops::Destroying));
        }
        None
    }

    /// Whether `unit` is known to give the module every instance that it had. The last run on this machine may not have
    /// been the task's last, so the state's keys count too.
    fn has_all_earlier_instances(&self, task: &Task, unit: &Unit) -> bool {
        let Some(last_services) = self.persisted.last_inputs["services"].as_object() else { return false };
        let mut earlier_keys = last_services.keys().chain(&self.persisted.state_keys);
        task.services_condition().is_some() && earlier_keys.all(|key| unit.services.contains_key(key))
    }

    /// Whether the shared state was made for other elements than the task's options give now.
    fn is_reshaped(&self, task: &Task) -> bool {
        let view = task.services_condition().map(|condition| condition.options.view.clone()).unwrap_or_default();
        self.persisted.cursor.as_ref().is_some_and(|cursor| cursor.is_reshaped_by(&view))
    }

    /// The unit for the shared state, unless the last one that succeeded was the same.
    fn shared_unit_if_changed(&self, task: &Task, input_digest: &str, mut causes: Vec<Cause>) -> Option<Unit> {
        let fingerprint = format!("{input_digest}/{}", self.requested_runs);
        if self.applied_fingerprint.as_ref() == Some(&fingerprint) {
            return None;
        }
        if let Some(cause) = self.request_cause {
            causes.insert(0, Cause::new(cause, ""));
        } else if self.applied_input.is_none() {
            causes.insert(0, Cause::new("start", ""));
        } else if causes.is_empty() && self.applied_fingerprint.as_deref() == Some(OUTDATED_FINGERPRINT) {
            causes.push(Cause::new("change during a run", ""));
        } else if causes.is_empty() {
            // With no other cause, the run repairs what a failed apply may have left.
            causes.push(Cause::new("cleanup", ""));
        }
        Some(Unit::shared(task, fingerprint, causes))
    }

    /// The agenda of a task whose condition is not about instances.
    fn value_agenda(&self, task: &Task, value: &Value, trigger: &str) -> Agenda {
        let before = self.applied_input.as_ref().map_or(value, |input| &input.value);
        let mut keys = BTreeSet::new();
        for map in [before, value].into_iter().filter_map(Value::as_object) {
            keys.extend(map.keys());
        }
        let cause_type = if matches!(task.condition, config::Condition::ConsulKv(_)) { "key" } else { "service" };
        let changed_keys = keys.into_iter().filter(|key| before.get(key) != value.get(key));
        let causes = changed_keys.map(|key| Cause::new(cause_type, key)).collect();

        let mut agenda = Agenda::default();
        if let Some(unit) = self.shared_unit_if_changed(task, &digest(trigger, INPUT_DIGEST_LENGTH), causes) {
            agenda.units.push(Unit { value: value.clone(), ..unit });
        }
        agenda
    }

    fn services_agenda(
        &mut self,
        facts: &TaskFacts<'_>,
        condition: &config::ServicesSettings,
        snapshot: &ServicesSnapshot,
    ) -> Agenda {
        let event = condition.options.view.event;
        self.persisted.ledger.advance_to(&snapshot.journal_end.id, snapshot.applied);
        if self.view_start.is_none() {
            self.view_start = Some(self.find_view_start(event, snapshot));
        }
        let view = ViewOptions { skip_through: self.view_start(), ..condition.options.view.clone() };
        let mut agenda = if event.is_some() {
            self.filtered_agenda(facts, condition, &view, snapshot)
        } else {
            self.unfiltered_agenda(facts.task, condition, &view, snapshot)
        };

        if let Some(refusal) = &snapshot.refusal {
            for unit in &mut agenda.units {
                // An element that is recorded already has nothing to do with the departures that are not.
                let has_unrecorded_element = unit.sequences.iter().any(|sequence| *sequence > snapshot.last_sequence());
                if event.is_none() || has_unrecorded_element {
                    unit.gate_for_limit(refusal);
                }
            }
        }
        self.update_ledger(&mut agenda, snapshot.last_sequence());
        self.keep_limit_gates(&mut agenda.units);
        self.describe_after_holds(&mut agenda, snapshot);
        hold_for_min_instances(&mut agenda, condition, snapshot);
        agenda
    }

    fn find_view_start(&self, event: Option<Kind>, snapshot: &ServicesSnapshot) -> u64 {
        match &self.persisted.cursor {
            Some(cursor) if cursor.was_for(event) => cursor.from,
            // Someone has removed the cursor from the state, to go on from the journal as it is.
            None if self.persisted.last_inputs.get(JOURNAL_CURSOR_RESOURCE).is_some() => 0,
            _ => snapshot.applied,
        }
    }

    /// Marks the agenda's entries as unhandled, and all others up to `last_sequence` as handled.
    fn update_ledger(&mut self, agenda: &mut Agenda, last_sequence: u64) {
        // The sequences of entries that are not recorded yet are only provisional.
        let is_recorded = |sequence: &u64| *sequence <= last_sequence;
        for unit in &mut agenda.units {
            unit.sequences.retain(is_recorded);
        }
        let ledger = &mut self.persisted.ledger;
        ledger.last_sequence = last_sequence;
        ledger.unhandled = agenda.unhandled.iter().map(|entry| entry.sequence).filter(is_recorded).collect();
    }

    /// Carries the gates of `max_deregistrations` over from the previous agenda. Otherwise approving one departure
    /// could bring the rest within the limit, and they would run unapproved.
    fn keep_limit_gates(&mut self, units: &mut [Unit]) {
        let mut earlier_gates = std::mem::take(&mut self.limit_gates);
        for unit in units {
            if unit.is_shared() || unit.deregistered_keys().next().is_none() {
                continue;
            }
            if unit.gate.is_none() {
                unit.gate = earlier_gates.remove(&unit.workspace);
            }
            if let Some(gate) = &unit.gate {
                self.limit_gates.insert(unit.workspace.clone(), gate.clone());
            }
        }
    }

    fn describe_after_holds(&self, agenda: &mut Agenda, snapshot: &ServicesSnapshot) {
        for entry in &snapshot.entries {
            if !self.persisted.ledger.is_handled(entry.at.sequence)
                && let Some(tasks) = snapshot.holds.get(&entry.at.sequence)
            {
                let key = entry.change.instance.key();
                let tasks = tasks.join(" and ");
                let reason = format!("the deregistration of {key}, until {tasks} has succeeded for it");
                agenda.holds.push(Hold { kind: HoldKind::After, reason });
                agenda.waits_for_other_tasks = true;
            }
        }
    }
}

/// Only a journal tells what is still registered. For any other input, the answer is yes.
fn may_leave_out_what_is_registered(task: &Task, unit: &Unit, snapshot: &ConditionSnapshot) -> bool {
    let has_only_journal = task.condition_is_input && task.services_input.is_none() && task.keys_input.is_none();
    let (ConditionSnapshot::Services(snapshot), Some(condition), true) =
        (snapshot, task.services_condition(), has_only_journal)
    else {
        return true;
    };
    let subject = |instance: &Instance| match condition.options.view.granularity {
        Granularity::Instance => instance.identity(),
        Granularity::Service => instance.service(),
    };
    let given: BTreeSet<_> = unit.services.values().map(|instance| subject(instance)).collect();
    // A filtered map has the events that were recorded, whatever the task selects now.
    task.event().is_none()
        && snapshot.known.all().any(|known| !known.is_away() && !given.contains(&subject(&known.instance)))
}

fn hold_for_min_instances(agenda: &mut Agenda, condition: &config::ServicesSettings, snapshot: &ServicesSnapshot) {
    let health = condition.counted_health;
    let count = snapshot.observation.instances().filter(|instance| health.admits(instance)).count();
    if count < condition.min_instances {
        let reason = format!("every run, until there are {} instances; there are {count}", condition.min_instances);
        agenda.holds.push(Hold { kind: HoldKind::MinInstances, reason });
        agenda.units.clear();
    }
}
