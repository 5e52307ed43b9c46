//! Lets new instances in while a destroy waits for approval.
//!
//! The shared state has one plan for all instances. If that plan must wait, the module is first given what it had plus
//! what is new. That run is applied only if it destroys nothing, so a wrong guess at what the module had does no harm.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;

use super::Planner;
use super::journal_cursor::instance_digest;
use super::snapshot::{ConditionSnapshot, ServicesSnapshot};
use super::unit::{Action, Stops, Unit};
use crate::events::services::entry::Kind;
use crate::events::services::history::Granularity;
use crate::events::services::instance::{Instance, Services, service_key};
use crate::watch::config::{Approval, Task};
use crate::watch::report::Cause;

impl Planner {
    /// The part of `unit` that only adds, if `unit` may have to wait and has such a part.
    pub(super) fn additions(&self, task: &Task, unit: &Unit, snapshot: &ConditionSnapshot) -> Option<Unit> {
        if !self.may_add_without_approval(task, unit) {
            return None;
        }
        let mut additions = Unit { action: Action::ApplyAdditions, gate: None, ..unit.clone() };
        let new_keys = match snapshot {
            ConditionSnapshot::Services(snapshot) => self.keep_earlier_services(task, &mut additions, snapshot)?,
            ConditionSnapshot::Value { .. } => self.keep_earlier_members(&mut additions.value)?,
        };
        let differs_from_unit = additions.services != unit.services || additions.value != unit.value;
        if new_keys.is_empty() || !differs_from_unit {
            return None;
        }
        additions.causes.retain(|cause| new_keys.contains(&cause.key));
        if additions.causes.is_empty() {
            additions.causes.push(Cause::new("additions", ""));
        }
        Some(additions)
    }

    fn may_add_without_approval(&self, task: &Task, unit: &Unit) -> bool {
        // After a change of the map's shape, the old keys and the new ones do not mean the same.
        if !unit.is_shared() || unit.action != Action::Apply || self.is_reshaped(task) {
            return false;
        }
        match unit.gate.as_ref().map(|gate| gate.stops) {
            Some(Stops::Destroying) => true,
            // This is the gate of `max_deregistrations`. In a filtered task, the departures are themselves new elements.
            Some(Stops::All) => task.event().is_none() && task.approval != Approval::Always,
            Some(Stops::Changing) | None => false,
        }
    }

    /// Puts each member of the last apply into `value`, with its old value. Returns the names that are new since then,
    /// or `None` if the last apply is not known.
    fn keep_earlier_members(&self, value: &mut Value) -> Option<BTreeSet<String>> {
        let earlier = self.applied_input.as_ref()?.value.as_object()?;
        let members = value.as_object_mut()?;
        let new_keys = members.keys().filter(|key| !earlier.contains_key(*key)).cloned().collect();
        members.extend(earlier.clone());
        Some(new_keys)
    }

    /// Puts each instance that the module has into `unit`, as the module has it. Returns the keys that are new, or `None`
    /// if one of those instances cannot be found.
    fn keep_earlier_services(
        &self,
        task: &Task,
        unit: &mut Unit,
        snapshot: &ServicesSnapshot,
    ) -> Option<BTreeSet<String>> {
        let earlier = match &self.applied_input {
            Some(input) => input.services.clone(),
            None => self.services_in_state(task, unit, snapshot),
        };
        let new_keys: BTreeSet<_> = unit.services.keys().filter(|key| !earlier.contains_key(*key)).cloned().collect();
        unit.services.extend(earlier);
        let new_sequences = sequences_that_add(task, &new_keys, snapshot);
        unit.sequences.retain(|sequence| new_sequences.contains(sequence));

        // A module can drop an instance without a destroy, and `max_deregistrations` must stop that too.
        let digests: BTreeSet<_> = unit.services.values().map(|instance| instance_digest(instance)).collect();
        if self.stored_instance_digests().is_some_and(|stored| !stored.is_subset(&digests)) {
            return None;
        }
        if let Some(cursor) = &mut unit.cursor
            && cursor.instance_digests.is_some()
        {
            cursor.instance_digests = Some(digests);
        }
        Some(new_keys)
    }

    /// What the module was given last, as far as a new leader can tell from the state and the journal.
    fn services_in_state(&self, task: &Task, unit: &Unit, snapshot: &ServicesSnapshot) -> Services {
        let state_keys = &self.persisted.state_keys;
        if task.event().is_some() {
            let in_state = snapshot.events.iter().filter(|event| state_keys.contains(&event.key));
            return in_state.map(|event| (event.key.clone(), event.instance.clone())).collect();
        }

        let mut candidates: Vec<Arc<Instance>> = Vec::new();
        candidates.extend(snapshot.entries.iter().map(|entry| entry.change.instance.clone()));
        candidates.extend(snapshot.known.all().map(|known| known.instance.clone()));
        let mut services: Services =
            candidates.into_iter().map(|instance| (key_in_unfiltered_map(task, &instance), instance)).collect();
        services.extend(unit.services.clone());
        services.retain(|key, instance| match self.stored_instance_digests() {
            Some(digests) => digests.contains(&instance_digest(instance)),
            None => state_keys.contains(key) || state_keys.contains(&instance.id),
        });
        services
    }

    pub(super) fn stored_instance_digests(&self) -> Option<&BTreeSet<String>> {
        self.persisted.cursor.as_ref()?.instance_digests.as_ref()
    }
}

fn key_in_unfiltered_map(task: &Task, instance: &Instance) -> String {
    match task.services_condition().map(|condition| condition.options.view.granularity) {
        Some(Granularity::Service) => service_key(&instance.name),
        _ => instance.key(),
    }
}

/// The journal's entries that have put `keys` into the module's input.
fn sequences_that_add(task: &Task, keys: &BTreeSet<String>, snapshot: &ServicesSnapshot) -> BTreeSet<u64> {
    if task.event().is_some() {
        return snapshot.events.iter().filter(|event| keys.contains(&event.key)).map(|event| event.sequence).collect();
    }
    let registrations = snapshot.entries.iter().filter(|entry| entry.change.kind == Kind::Register);
    let adding = registrations.filter(|entry| keys.contains(&key_in_unfiltered_map(task, &entry.change.instance)));
    adding.map(|entry| entry.at.sequence).collect()
}
