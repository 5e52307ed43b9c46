//! What counts as drift, which of it may be corrected, and the units that correct it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use super::journal_cursor::JournalCursor;
use super::unit::{Action, Unit};
use crate::watch::config::{Condition, Task};
use crate::watch::report::{Cause, Drift};
use crate::watch::terraform::Changes;

/// The `type` of the [`Cause`] of a check, and of a correction.
pub const DRIFT: &str = "drift";
const MAX_LISTED_RESOURCES: usize = 20;

/// A resource has drifted if it was changed outside Terraform, and the plan would undo that. A plan can have other
/// changes, such as those of a trigger with `timestamp()`.
pub fn find_drift(task: &Task, planned: &Changes, changed_outside: &BTreeSet<String>) -> Option<Drift> {
    let planned_addresses = planned.added.iter().chain(&planned.changed).chain(&planned.destroyed);
    let drifted: BTreeSet<_> = planned_addresses.filter(|address| changed_outside.contains(*address)).collect();
    if drifted.is_empty() {
        return None;
    }
    Some(Drift {
        resource_count: drifted.len(),
        resources: drifted.into_iter().take(MAX_LISTED_RESOURCES).cloned().collect(),
        not_corrected_because: why_not_to_correct(task, planned, changed_outside).map(String::from),
        ..Drift::default()
    })
}

/// A job that has finished and was cleaned up looks just like a resource that someone has deleted.
fn why_not_to_correct(task: &Task, planned: &Changes, changed_outside: &BTreeSet<String>) -> Option<&'static str> {
    let mut made_or_destroyed = planned.added.iter().chain(&planned.destroyed).peekable();
    let runs_on_events_or_schedule = task.event().is_some() || matches!(task.condition, Condition::Schedule(_));
    if runs_on_events_or_schedule && made_or_destroyed.peek().is_some() {
        return Some("that would make something again, which may be a one-off job");
    }
    if made_or_destroyed.any(|address| !changed_outside.contains(address)) {
        return Some("that would also make or destroy something that has not drifted, which may be a one-off job");
    }
    None
}

/// The states that can be checked, and those that are to be corrected. It is empty unless the task has `drift`.
#[derive(Default)]
pub struct DriftTargets {
    /// By workspace, the unit that each state is up to date with. What was skipped or destroyed is not among them.
    applied: BTreeMap<String, Unit>,
    /// By workspace, the fingerprint of the correction that is wanted.
    corrections: BTreeMap<String, String>,
}

impl DriftTargets {
    pub fn count(&self) -> usize {
        self.applied.len()
    }

    /// The one whose workspace follows `workspace`, or else the first.
    pub fn next_after(&self, workspace: &str) -> Option<&Unit> {
        let later = self.applied.range::<str, _>((Bound::Excluded(workspace), Bound::Unbounded));
        later.chain(&self.applied).map(|(_, unit)| unit).next()
    }

    pub fn request_correction(&mut self, workspace: &str, drift: &Drift) {
        self.corrections.insert(workspace.into(), format!("{DRIFT}: {}", drift.resources.join(", ")));
    }

    /// Returns whether one was wanted.
    pub fn withdraw_correction(&mut self, workspace: &str) -> bool {
        self.corrections.remove(workspace).is_some()
    }

    pub(super) fn insert(&mut self, unit: &Unit) {
        let applied = Unit {
            workspace: unit.workspace.clone(),
            element: unit.element.clone(),
            action: Action::Correct,
            services: unit.services.clone(),
            value: unit.value.clone(),
            cursor: unit.cursor.clone(),
            causes: vec![Cause::new(DRIFT, unit.element.as_deref().unwrap_or_default())],
            // A correction that waits for approval must not hold up the events of the same instance.
            subject: format!("{DRIFT} of {}", unit.workspace),
            ..Unit::default()
        };
        self.applied.insert(unit.workspace.clone(), applied);
    }

    pub(super) fn remove(&mut self, workspace: &str) {
        self.applied.remove(workspace);
    }

    pub(super) fn clear(&mut self) {
        self.applied.clear();
    }

    /// Adds the corrections after `units`. A state that has other work needs none, and is not checked meanwhile.
    pub(super) fn add_corrections(&mut self, units: &mut Vec<Unit>, shared_cursor: Option<&JournalCursor>) {
        for unit in units.iter().filter(|unit| unit.action != Action::SaveCursor) {
            self.applied.remove(&unit.workspace);
        }
        self.corrections.retain(|workspace, _| self.applied.contains_key(workspace));
        for (workspace, fingerprint) in &self.corrections {
            let mut unit = Unit { fingerprint: fingerprint.clone(), ..self.applied[workspace].clone() };
            if unit.is_shared() {
                unit.cursor = shared_cursor.cloned();
            }
            if !units.iter().any(|other| other.workspace == *workspace) {
                units.push(unit);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::watch::config;

    const LIVE: &str = r#"condition "services" { names = ["web"] }"#;
    const EVENTS: &str = r#"condition "services" { names = ["web"] event = "register" }"#;
    const SCHEDULE: &str = r#"condition "schedule" { cron = "0 * * * *" }"#;

    #[test]
    fn only_what_was_changed_outside_is_drift_and_no_correction_can_repeat_a_job() {
        // Each letter is a resource, and only `a` was changed outside.
        #[rustfmt::skip]
        let table = [
            // The condition, then what the plan adds, changes and destroys.
            (LIVE,     "",   "",   "",  "no drift"),
            (LIVE,     "b",  "",   "b", "no drift"),
            (LIVE,     "",   "ab", "",  "corrected"),
            (LIVE,     "a",  "",   "",  "corrected"),
            (LIVE,     "ab", "",   "b", "reported"),
            (EVENTS,   "",   "a",  "",  "corrected"),
            (EVENTS,   "a",  "",   "",  "reported"),
            (SCHEDULE, "a",  "",   "",  "reported"),
        ];
        for (condition, added, changed, destroyed, expected) in table {
            let text = format!("task {{ name = \"t\" module = \"m\" {condition} }}");
            let task = config::tests::parse(&text).unwrap().tasks.remove(0);
            let addresses = |letters: &str| letters.chars().map(String::from).collect();
            let planned =
                Changes { added: addresses(added), changed: addresses(changed), destroyed: addresses(destroyed) };
            let verdict = match find_drift(&task, &planned, &["a".into()].into()) {
                None => "no drift",
                Some(drift) if drift.not_corrected_because.is_some() => "reported",
                Some(_) => "corrected",
            };
            assert_eq!(verdict, expected, "{condition} {planned:?}");
        }
    }
}
