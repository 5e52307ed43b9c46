//! The agenda of a task after `task destroy -all`.

use std::collections::BTreeMap;

use super::elements::workspace_of;
use super::snapshot::ConditionSnapshot;
use super::unit::{Action, Unit};
use super::{Agenda, Planner};
use crate::events::services::instance::Services;
use crate::watch::config::Task;
use crate::watch::report::Cause;

const CAUSE: &str = "task destroy";

impl Planner {
    /// Puts a destroy of each state in the place of the agenda's units. None has a gate, because the operator was asked.
    pub(super) fn destroy_all(&self, task: &Task, snapshot: &ConditionSnapshot, agenda: &mut Agenda) {
        let mut units = Vec::new();
        if self.persisted.workspaces.contains(&task.storage_name) && !self.has_destroyed_module {
            units.push(self.destroy_module_unit(task, agenda));
        }
        let mut elements = elements_by_workspace(task, snapshot);
        for workspace in self.persisted.workspaces.iter().filter(|workspace| **workspace != task.storage_name) {
            let services = elements.remove(workspace).unwrap_or_default();
            let key = services.keys().next().unwrap_or(workspace).clone();
            units.push(Unit {
                workspace: workspace.clone(),
                action: Action::Destroy,
                services,
                fingerprint: CAUSE.into(),
                causes: vec![Cause::new(CAUSE, &key)],
                element: Some(key),
                subject: workspace.clone(),
                ..Unit::default()
            });
        }
        agenda.units = units;
        agenda.holds.clear();
        agenda.waits_for_other_tasks = false;
        agenda.is_destroying_all = true;
    }

    /// A module may need a valid input even to be destroyed, so it gets that of its next apply, or else of its last.
    fn destroy_module_unit(&self, task: &Task, agenda: &Agenda) -> Unit {
        let mut unit = Unit::shared(task, CAUSE.into(), vec![Cause::new(CAUSE, "")]);
        unit.action = Action::DestroyModule;
        if let Some(apply) = agenda.units.iter().find(|unit| unit.is_shared()) {
            unit.services = apply.services.clone();
            unit.value = apply.value.clone();
        } else if let Some(applied) = &self.applied_input {
            unit.services = applied.services.clone();
            unit.value = applied.value.clone();
        }
        unit
    }
}

/// The input of each element, by the workspace that it has if it is isolated.
fn elements_by_workspace(task: &Task, snapshot: &ConditionSnapshot) -> BTreeMap<String, Services> {
    let ConditionSnapshot::Services(snapshot) = snapshot else { return BTreeMap::new() };
    let mut elements = BTreeMap::new();
    for event in snapshot.events.iter().filter(|event| Some(event.kind) == task.event()) {
        let services = Services::from([(event.key.clone(), event.instance.clone())]);
        elements.insert(workspace_of(task, &snapshot.journal_end.id, event), services);
    }
    elements
}
