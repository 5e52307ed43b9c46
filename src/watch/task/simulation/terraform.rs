//! A model of Terraform and of one task's states, with the assertions on what may be applied.

use std::collections::{BTreeMap, BTreeSet};

use crate::events::services::instance::Services;
use crate::watch::config::{Approval, Task};
use crate::watch::error::Error;
use crate::watch::report::PlanRecord;
use crate::watch::store::Ledger;
use crate::watch::task::machine::{Procedure, RunRequest, RunResult};
use crate::watch::task::planner::journal_cursor::JournalCursor;
use crate::watch::task::planner::snapshot::PersistedState;
use crate::watch::task::planner::unit::{Action, Unit};
use crate::watch::terraform::Changes;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunEnd {
    Succeeds,
    /// An apply that fails has made the first of its new elements.
    Fails,
}

/// A module with one resource for each element.
#[derive(Default)]
pub struct Terraform {
    /// By workspace.
    states: BTreeMap<String, State>,
    /// How many plans were saved.
    plan_count: u64,
    /// The ids of the plans that an operator has approved.
    pub approved_plans: BTreeSet<String>,
    /// Each key, as often as its resource was made.
    pub created: Vec<String>,
    /// The input of the last apply of the shared state that succeeded.
    last_shared_input: Services,
    /// The registrations, by their indexes, for which an apply has succeeded.
    succeeded_for: BTreeSet<u64>,
}

#[derive(Default)]
struct State {
    keys: BTreeSet<String>,
    cursor: Option<JournalCursor>,
}

pub struct PlanFile {
    id: String,
    changes: Changes,
}

impl Terraform {
    pub fn persisted_state(&self, task: &Task, ledger: &Ledger) -> PersistedState {
        let shared = self.states.get(&task.storage_name);
        PersistedState {
            cursor: shared.and_then(|state| state.cursor.clone()),
            state_keys: shared.map(|state| state.keys.clone()).unwrap_or_default(),
            workspaces: self.states.keys().cloned().collect(),
            had_shared_state: shared.is_some(),
            ledger: ledger.clone(),
            ..PersistedState::default()
        }
    }

    /// The keys in all states, sorted.
    pub fn keys(&self) -> Vec<String> {
        let mut keys: Vec<_> = self.states.values().flat_map(|state| state.keys.clone()).collect();
        keys.sort();
        keys
    }

    /// `plans` are those in the watcher's folder, by workspace. `prerequisite` belongs to the task in `after`.
    pub fn run(
        &mut self,
        task: &Task,
        request: &RunRequest,
        end: RunEnd,
        plans: &mut BTreeMap<String, PlanFile>,
        prerequisite: Option<&Self>,
    ) -> RunResult {
        let unit = &request.unit;
        let failure = RunResult::Failed(Error::Refused("the run failed".into()));
        assert_ne!(unit.action, Action::Destroy, "no element is dropped");
        let changes = self.plan(unit);
        match &request.procedure {
            Procedure::PlanFirst(gate) if gate.stops(&changes) => {
                if end == RunEnd::Fails {
                    return failure;
                }
                if let Some(additions) = &unit.additions
                    && let added = self.plan(additions)
                    && added.destroyed.is_empty()
                {
                    assert!(!needs_approval(task, &added), "nothing that needs approval is applied without it");
                    self.apply(additions, added, end);
                    return RunResult::AppliedAdditions;
                }
                self.plan_count += 1;
                let id = self.plan_count.to_string();
                plans.insert(unit.workspace.clone(), PlanFile { id: id.clone(), changes });
                return RunResult::Planned(PlanRecord { digest: id.clone(), id, since: 0, is_rejected: false });
            }
            Procedure::Apply | Procedure::PlanFirst(_) => {
                assert!(!needs_approval(task, &changes), "nothing that needs approval is applied without it");
            }
            Procedure::ApplyApprovedPlan => {
                let plan = plans.remove(&unit.workspace).expect("an approved plan is still in the folder");
                assert!(self.approved_plans.contains(&plan.id), "a saved plan is applied only if it was approved");
                assert_eq!(plan.changes, changes, "what is applied is what was approved");
            }
        }
        assert!(task.event().is_none() || changes.destroyed.is_empty(), "a filtered task destroys nothing");
        if let Some(prerequisite) = prerequisite {
            self.assert_removals_are_released(unit, prerequisite);
        }
        self.apply(unit, changes, end);
        if end == RunEnd::Fails { failure } else { RunResult::Succeeded }
    }

    /// As in Terraform, a plan creates its workspace.
    fn plan(&mut self, unit: &Unit) -> Changes {
        let state = self.states.entry(unit.workspace.clone()).or_default();
        if unit.action == Action::SaveCursor {
            return Changes::default();
        }
        Changes {
            added: unit.services.keys().filter(|key| !state.keys.contains(*key)).cloned().collect(),
            changed: Vec::new(),
            destroyed: state.keys.iter().filter(|key| !unit.services.contains_key(*key)).cloned().collect(),
        }
    }

    fn apply(&mut self, unit: &Unit, mut changes: Changes, end: RunEnd) {
        if end == RunEnd::Fails {
            changes.added.truncate(1);
        }
        let state = self.states.entry(unit.workspace.clone()).or_default();
        state.cursor.clone_from(&unit.cursor);
        state.keys.retain(|key| !changes.destroyed.contains(key));
        state.keys.extend(changes.added.clone());
        self.created.extend(changes.added);
        if end == RunEnd::Succeeds && unit.action != Action::SaveCursor {
            self.succeeded_for.extend(unit.services.values().map(|instance| instance.created));
            if unit.is_shared() {
                self.last_shared_input = unit.services.clone();
            }
        }
    }

    fn assert_removals_are_released(&self, unit: &Unit, prerequisite: &Self) {
        for (key, instance) in &self.last_shared_input {
            assert!(
                unit.services.contains_key(key) || prerequisite.succeeded_for.contains(&instance.created),
                "{key} stays in the input until the task in `after` has succeeded for it"
            );
        }
    }
}

fn needs_approval(task: &Task, changes: &Changes) -> bool {
    match task.approval {
        Approval::Never => false,
        Approval::Destroy => !changes.destroyed.is_empty(),
        Approval::Always => !changes.is_empty(),
    }
}
