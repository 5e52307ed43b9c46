//! The agenda of a filtered task, whose module is given an element for each event.

use super::elements::{ElementSorter, IsolatedElement, SortedElements};
use super::journal_cursor::{IsolatedElements, JournalCursor};
use super::snapshot::ServicesSnapshot;
use super::unit::{Action, DROPPED, Unit};
use super::{Agenda, INPUT_DIGEST_LENGTH, Planner, TaskFacts, UnhandledEntry};
use crate::events::services::diff::check_departure_limit;
use crate::events::services::history::{Event, Granularity};
use crate::events::services::instance::Services;
use crate::events::services::view::ViewOptions;
use crate::text::digest;
use crate::watch::config::{self, Isolation, Task};
use crate::watch::report::Cause;
use crate::watch::store::Control;

impl Planner {
    pub(super) fn filtered_agenda(
        &mut self,
        facts: &TaskFacts<'_>,
        condition: &config::ServicesSettings,
        view: &ViewOptions,
        snapshot: &ServicesSnapshot,
    ) -> Agenda {
        let task = facts.task;
        let isolated = self.isolated_elements(task, snapshot);
        let sorter = ElementSorter {
            task,
            journal_id: &snapshot.journal_end.id,
            isolated: &isolated,
            workspaces: &self.persisted.workspaces,
            ledger: &self.persisted.ledger,
            control: facts.control,
            rerun_keys: &self.rerun_keys,
            holds: &snapshot.holds,
        };
        let sorted = sorter.sort(view.events_with_age(&snapshot.events, snapshot.time));
        let cursor = JournalCursor::new(&snapshot.journal_end, view, isolated.clone());
        let shared_digest = digest_of_keys(&sorted.shared);
        let shared_unit = self.filtered_shared_unit(task, &sorted, &shared_digest);

        let mut unhandled = Vec::new();
        if shared_unit.is_some() {
            unhandled.extend(&sorted.shared_to_apply);
        }
        unhandled.extend(sorted.isolated_to_apply.iter().map(|element| element.event));
        unhandled.extend(&sorted.waiting);

        let mut drift_targets = Vec::new();
        let mut units = Vec::new();
        if let Some(cursor) = self.cursor_for_new_isolation(&cursor) {
            // The shared state must say where elements go before any element goes there.
            units.push(save_cursor_unit(task, &sorted, cursor));
        } else {
            if let Some(unit) = shared_unit {
                units.push(Unit { cursor: Some(cursor), ..unit });
            } else if self.is_reshaped(task) {
                units.push(save_cursor_unit(task, &sorted, cursor));
            }
            let spans_only = IsolatedElements { spans: isolated.spans.clone(), ..IsolatedElements::default() };
            let element_cursor = JournalCursor::new(&snapshot.journal_end, view, spans_only);
            units.extend(isolated_units(facts.control, view, &sorted, &element_cursor));
            if task.drift.is_some() {
                drift_targets = self.applied_units(task, view, &sorted, &element_cursor);
            }
        }
        enforce_limit(&mut units, facts, condition.options.max_deregistrations);

        let next_change = view.next_change(&snapshot.events, &snapshot.known, snapshot.time);
        let agenda = Agenda {
            units,
            unhandled: unhandled.into_iter().map(unhandled_entry).collect(),
            seconds_until_change: next_change.map(|time| time - snapshot.time),
            forgotten: sorted.forgotten.iter().map(|name| name.to_string()).collect(),
            has_overdue: sorted.has_overdue,
            ..Agenda::default()
        };

        let SortedElements { skipped_or_destroyed, last_done, .. } = sorted;
        self.last_done = self.last_done.max(last_done);
        self.drift_targets.clear();
        for unit in &drift_targets {
            self.drift_targets.insert(unit);
        }
        let ledger = &mut self.persisted.ledger;
        ledger.skipped_or_destroyed = skipped_or_destroyed;
        match task.isolation {
            Isolation::Task => ledger.shared_state_digest = None,
            Isolation::Element => {
                ledger.shared_state_digest.get_or_insert(shared_digest);
            }
        }
        agenda
    }

    /// For each state that has elements, a unit with the elements that it is to have.
    fn applied_units(
        &self,
        task: &Task,
        view: &ViewOptions,
        sorted: &SortedElements<'_>,
        element_cursor: &JournalCursor,
    ) -> Vec<Unit> {
        let mut units: Vec<_> =
            sorted.isolated_done.iter().map(|element| element_unit(element, view, element_cursor)).collect();
        if !sorted.shared.is_empty() {
            let unit = Unit::shared(task, String::new(), Vec::new());
            units.push(Unit { services: services_of(&sorted.shared), cursor: self.persisted.cursor.clone(), ..unit });
        }
        units
    }

    /// Which elements are isolated, after any change to the task's `isolation`.
    fn isolated_elements(&self, task: &Task, snapshot: &ServicesSnapshot) -> IsolatedElements {
        let persisted = &self.persisted;
        let mut isolated = self.stored_isolated_elements();
        if task.isolation == Isolation::Element && !isolated.has_open_span() {
            let applied = persisted.ledger.handled_until();
            // An apply that failed may have made some of the later elements in the shared state.
            for event in snapshot.events.iter().filter(|event| event.sequence > applied) {
                if persisted.state_keys.contains(&event.key) || persisted.ledger.is_done(event.sequence) {
                    isolated.except.insert(event.key.clone());
                }
            }
            let first = if persisted.had_shared_state { applied + 1 } else { 0 };
            isolated.spans.push((first, None));
        } else if task.isolation == Isolation::Task && isolated.has_open_span() {
            isolated.close_span(snapshot.last_sequence());
        }
        isolated
    }

    fn stored_isolated_elements(&self) -> IsolatedElements {
        self.persisted.cursor.as_ref().map(|cursor| cursor.isolated.clone()).unwrap_or_default()
    }

    /// The cursor to save, if `current` isolates other elements than the stored cursor does.
    fn cursor_for_new_isolation(&self, current: &JournalCursor) -> Option<JournalCursor> {
        if self.stored_isolated_elements() == current.isolated {
            return None;
        }
        // The rest of the stored cursor describes the module's resources, which this run leaves alone.
        let mut cursor = match &self.persisted.cursor {
            Some(stored) if stored.was_filtered() => stored.clone(),
            _ => current.clone(),
        };
        cursor.isolated = current.isolated.clone();
        Some(cursor)
    }

    /// The apply of the shared state, if it needs one. `shared_digest` stands for the elements that it is to have.
    fn filtered_shared_unit(&self, task: &Task, sorted: &SortedElements<'_>, shared_digest: &str) -> Option<Unit> {
        let to_apply = &sorted.shared_to_apply;
        let services = services_of(&sorted.shared);
        let mut causes: Vec<_> =
            to_apply.iter().map(|event| Cause::new(&event.kind.name(), &event.key).at(event.time)).collect();
        if let Some(input) = &self.applied_input {
            let dropped = input.services.keys().filter(|key| !services.contains_key(*key));
            causes.extend(dropped.map(|key| Cause::new(DROPPED, key)));
        }
        let has_rerun = to_apply.iter().any(|event| self.rerun_keys.contains(&event.key));
        let unit = match task.isolation {
            Isolation::Task if has_rerun => Unit::shared(task, shared_digest.into(), causes),
            Isolation::Task => self.shared_unit_if_changed(task, shared_digest, causes)?,
            Isolation::Element => {
                // The shared state is from before the isolation, and is left alone unless its own elements change.
                let has_changed =
                    self.persisted.ledger.shared_state_digest.as_ref().is_some_and(|stored| stored != shared_digest);
                if !has_changed && to_apply.is_empty() {
                    return None;
                }
                Unit::shared(task, shared_digest.into(), causes)
            }
        };
        Some(Unit { services, sequences: to_apply.iter().map(|event| event.sequence).collect(), ..unit })
    }
}

fn services_of(events: &[&Event]) -> Services {
    events.iter().map(|event| (event.key.clone(), event.instance.clone())).collect()
}

fn digest_of_keys(events: &[&Event]) -> String {
    let keys: Vec<_> = events.iter().map(|event| &event.key).collect();
    digest(serde_json::to_vec(&keys).unwrap_or_default(), INPUT_DIGEST_LENGTH)
}

fn unhandled_entry(event: &Event) -> UnhandledEntry {
    UnhandledEntry { sequence: event.sequence, time: event.time }
}

fn save_cursor_unit(task: &Task, sorted: &SortedElements<'_>, cursor: JournalCursor) -> Unit {
    let unit = Unit::shared(task, cursor.to_json(), vec![Cause::new("isolation", "")]);
    Unit { action: Action::SaveCursor, services: services_of(&sorted.shared), cursor: Some(cursor), ..unit }
}

/// The units of the isolated states: first the destroys, then the applies.
fn isolated_units(
    control: &Control,
    view: &ViewOptions,
    sorted: &SortedElements<'_>,
    cursor: &JournalCursor,
) -> Vec<Unit> {
    let mut units = Vec::new();
    for element in &sorted.isolated_to_destroy {
        let causes = vec![Cause::new(DROPPED, &element.event.key)];
        units.push(Unit {
            action: Action::Destroy,
            fingerprint: DROPPED.into(),
            causes,
            ..element_unit(element, view, cursor)
        });
    }
    for &workspace in &sorted.forgotten {
        if control.destroyed.contains(workspace) {
            units.push(destroy_forgotten_unit(workspace, cursor));
        }
    }
    for element in &sorted.isolated_to_apply {
        units.push(element_unit(element, view, cursor));
    }
    units
}

/// The apply of one isolated element.
fn element_unit(element: &IsolatedElement<'_>, view: &ViewOptions, cursor: &JournalCursor) -> Unit {
    let event = element.event;
    Unit {
        workspace: element.workspace.clone(),
        element: Some(event.key.clone()),
        services: services_of(&[event]),
        cursor: Some(cursor.clone()),
        fingerprint: event.kind.name(),
        sequences: vec![event.sequence],
        causes: vec![Cause::new(&event.kind.name(), &event.key).at(event.time)],
        subject: match view.granularity {
            Granularity::Service => event.instance.service(),
            Granularity::Instance => event.instance.identity(),
        },
        ..Unit::default()
    }
}

/// The journal no longer has this workspace's element, so the workspace's name stands in for its key.
fn destroy_forgotten_unit(workspace: &str, cursor: &JournalCursor) -> Unit {
    Unit {
        workspace: workspace.into(),
        element: Some(workspace.into()),
        action: Action::Destroy,
        cursor: Some(cursor.clone()),
        causes: vec![Cause::new(DROPPED, workspace)],
        subject: workspace.into(),
        ..Unit::default()
    }
}

/// Makes the applies wait for approval if together they handle more deregistrations than `limit`.
fn enforce_limit(units: &mut [Unit], facts: &TaskFacts<'_>, limit: Option<usize>) {
    let is_counted = |unit: &Unit| {
        let is_exempt = !unit.is_shared() && facts.exempt_workspaces.contains(unit.workspace.as_str());
        unit.action == Action::Apply && !is_exempt
    };
    let keys = units.iter().filter(|unit| is_counted(unit)).flat_map(Unit::deregistered_keys).cloned();
    if let Err(refusal) = check_departure_limit(limit, keys) {
        for unit in units.iter_mut().filter(|unit| is_counted(unit)) {
            unit.gate_for_limit(&refusal);
        }
    }
}
