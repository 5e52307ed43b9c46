//! The agenda of an unfiltered task, whose module is given what is registered now.

use std::collections::{BTreeMap, BTreeSet};

use super::journal_cursor::{IsolatedElements, JournalCursor, instance_digest};
use super::snapshot::ServicesSnapshot;
use super::{Agenda, INPUT_DIGEST_LENGTH, Planner, UnhandledEntry};
use crate::events::services::diff::check_departure_limit;
use crate::events::services::entry::{Entry, Kind, KnownInstances};
use crate::events::services::instance::{Instance, Services, service_key};
use crate::events::services::view::ViewOptions;
use crate::text::digest;
use crate::watch::config::{self, Task};
use crate::watch::report::Cause;

impl Planner {
    pub(super) fn unfiltered_agenda(
        &mut self,
        task: &Task,
        condition: &config::ServicesSettings,
        view: &ViewOptions,
        snapshot: &ServicesSnapshot,
    ) -> Agenda {
        let services = self.services_to_give(task, snapshot);
        let new_entries = self.new_entries(snapshot);
        let causes = self.causes(&new_entries, &services);
        let next_change = view.next_change(&[], &snapshot.known, snapshot.time);
        let mut agenda =
            Agenda { seconds_until_change: next_change.map(|time| time - snapshot.time), ..Agenda::default() };

        if let Some(mut unit) = self.shared_unit_if_changed(task, &digest_of_input(&services), causes) {
            let limit = condition.options.max_deregistrations;
            if task.keeps_journal_cursor() {
                let digests = services.values().map(|instance| instance_digest(instance)).collect();
                let leaving_keys = self.leaving_keys(&digests, &new_entries, &snapshot.known);
                if let Err(refusal) = check_departure_limit(limit, leaving_keys) {
                    unit.gate_for_limit(&refusal);
                }
                let mut cursor = JournalCursor::new(&snapshot.journal_end, view, IsolatedElements::default());
                cursor.instance_digests = Some(digests);
                unit.cursor = Some(cursor);
            }
            unit.services = services;
            unit.sequences = new_entries.iter().map(|entry| entry.at.sequence).collect();
            agenda.units.push(unit);
            agenda.unhandled.extend(new_entries.into_iter().map(unhandled_entry));
        } else {
            self.last_done = snapshot.last_sequence();
        }
        let held_entries = snapshot.entries.iter().filter(|entry| snapshot.is_held(entry));
        agenda.unhandled.extend(held_entries.map(unhandled_entry));

        // Only a filtered task uses these. They are left over if `event` was removed from this task.
        self.persisted.ledger.skipped_or_destroyed.clear();
        self.persisted.ledger.shared_state_digest = None;
        agenda
    }

    /// The snapshot's map. With `after` it also has instances that have left, and this decides which of those to give.
    fn services_to_give(&self, task: &Task, snapshot: &ServicesSnapshot) -> Services {
        let mut services = snapshot.current.clone();
        if task.after.is_empty() {
            return services;
        }
        let known = &snapshot.known;
        let selected: BTreeSet<_> =
            snapshot.observation.instances().map(|instance| known.respelled(instance).identity()).collect();
        services.retain(|key, instance| {
            let is_registered = selected.contains(&instance.identity()) && !known.is_dead(instance);
            is_registered || self.may_module_have(key, instance)
        });

        // While its agent restarts, an instance stays as the module has it. The journal's status may be older.
        let away: BTreeSet<_> = known.away().map(|instance| instance.identity()).collect();
        for (key, instance) in services.iter_mut().filter(|(_, instance)| away.contains(&instance.identity())) {
            if let Some(applied) = self.applied_input.as_ref().and_then(|input| input.services.get(key)) {
                instance.clone_from(applied);
            }
        }
        services
    }

    /// Whether the module has the instance, or a failed apply may have made something for it.
    fn may_module_have(&self, key: &str, instance: &Instance) -> bool {
        if self.begun_keys.contains(key) {
            return true;
        }
        if let Some(input) = &self.applied_input {
            return input.services.contains_key(key);
        }
        let stored_digests = self.stored_instance_digests();
        self.persisted.state_keys.contains(key)
            || stored_digests.is_none_or(|digests| digests.contains(&instance_digest(instance)))
    }

    /// The entries that the next run handles.
    fn new_entries<'a>(&self, snapshot: &'a ServicesSnapshot) -> Vec<&'a Entry> {
        let is_new = |entry: &&Entry| {
            let is_event = matches!(entry.change.kind, Kind::Register | Kind::Update | Kind::Deregister);
            let is_handled = self.persisted.ledger.is_handled(entry.at.sequence);
            (is_event || entry.change.away) && !snapshot.is_held(entry) && !is_handled
        };
        snapshot.entries.iter().filter(is_new).collect()
    }

    /// One cause for each new entry, and then one for each other instance that differs in the map, through its health
    /// or age.
    fn causes(&self, new_entries: &[&Entry], services: &Services) -> Vec<Cause> {
        let mut causes: Vec<_> = new_entries.iter().map(|entry| cause_of(entry)).collect();
        let Some(input) = &self.applied_input else { return causes };
        // With `granularity = "service"`, the map's keys are names.
        let instances = new_entries.iter().map(|entry| &entry.change.instance);
        let explained_keys: BTreeSet<_> =
            instances.flat_map(|instance| [instance.key(), service_key(&instance.name)]).collect();
        let keys: BTreeSet<_> = input.services.keys().chain(services.keys()).collect();
        for key in keys {
            let old_status = input.services.get(key).map(|instance| &instance.status);
            let new_status = services.get(key).map(|instance| &instance.status);
            if old_status != new_status && !explained_keys.contains(key) {
                causes.push(Cause::new("status", key));
            }
        }
        causes
    }

    /// The keys of the instances that the module would lose, other than for their health or by a narrower selector.
    fn leaving_keys(
        &self,
        new_digests: &BTreeSet<String>,
        new_entries: &[&Entry],
        known: &KnownInstances,
    ) -> Vec<String> {
        let departed = new_entries
            .iter()
            .filter(|entry| entry.change.kind == Kind::Deregister || entry.change.away)
            .map(|entry| &entry.change.instance);
        let Some(old_digests) = self.stored_instance_digests() else {
            let keys: BTreeSet<_> = departed.map(|instance| instance.key()).collect();
            return keys.into_iter().collect();
        };
        let registered = known.all().filter(|tracked| tracked.away_since.is_none());
        let registered_digests: BTreeSet<_> = registered.map(|tracked| instance_digest(&tracked.instance)).collect();
        // The state has only digests. The journal has their keys, unless it was lost too.
        let keys_by_digest: BTreeMap<_, _> =
            departed.map(|instance| (instance_digest(instance), instance.key())).collect();

        let mut keys = Vec::new();
        for lost in old_digests.difference(new_digests) {
            if !registered_digests.contains(lost) {
                let key = keys_by_digest.get(lost).map_or("one that the journal does not know", String::as_str);
                keys.push(key.to_string());
            }
        }
        keys
    }
}

fn cause_of(entry: &Entry) -> Cause {
    let cause_type = if entry.change.away { "away".into() } else { entry.change.kind.name() };
    Cause::new(&cause_type, &entry.change.instance.key()).at(entry.time)
}

fn digest_of_input(services: &Services) -> String {
    let objects: Vec<_> = services.iter().map(|(key, instance)| (key, instance.object(), &instance.ports)).collect();
    digest(serde_json::to_vec(&objects).unwrap_or_default(), INPUT_DIGEST_LENGTH)
}

fn unhandled_entry(entry: &Entry) -> UnhandledEntry {
    UnhandledEntry { sequence: entry.at.sequence, time: entry.time }
}
