//! The maps and lists that modules are given.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::entry::{Entry, Kind, Known};
use super::history::{Event, Granularity, service_key};
use super::instance::{Instance, Services, by_key};
use super::selector::Observation;

/// The user's choices. Durations are in seconds.
#[derive(Clone, Debug, Default)]
pub struct View {
    /// `Register` or `Deregister`; unset for what is registered now.
    pub event: Option<Kind>,
    pub granularity: Granularity,
    pub once: bool,
    pub skip_initial: bool,
    pub passing_only: bool,
    pub retain: Option<u64>,
    pub min_age: u64,
}

impl View {
    pub fn is_young(&self, since: u64, now: u64) -> bool {
        self.min_age > 0 && now.saturating_sub(since) < self.min_age
    }

    pub fn admits(&self, instance: &Instance) -> bool {
        !self.passing_only || instance.is_passing()
    }

    /// What is registered now, and the instances in `held`, which have left.
    pub fn current(&self, seen: &Observation, known: &Known, held: Vec<Arc<Instance>>, now: u64) -> Services {
        let ripe = |instance: &Instance| {
            self.min_age == 0
                || known.instances.get(&instance.identity()).is_some_and(|known| !self.is_young(known.since, now))
        };
        let mut instances: Vec<_> =
            seen.instances().filter(|instance| self.admits(instance) && ripe(instance)).cloned().collect();
        if !held.is_empty() {
            let mut present: BTreeSet<_> = instances.iter().map(|instance| instance.identity()).collect();
            instances.extend(held.into_iter().rev().filter(|instance| present.insert(instance.identity())));
        }
        if self.granularity == Granularity::Instance {
            return by_key(instances);
        }
        // A service is shown as its oldest instance.
        instances.sort_by_key(|instance| std::cmp::Reverse(instance.created));
        let oldest: BTreeMap<_, _> =
            instances.into_iter().map(|instance| (instance.name.to_lowercase(), instance)).collect();
        oldest.into_values().map(|instance| (service_key(&instance.name), instance)).collect()
    }

    fn counts(&self, event: &Event) -> bool {
        let repeated = self.once && event.life > 1 && event.kind != Kind::Update;
        self.event.is_none_or(|kind| kind == event.kind) && !repeated && !(self.skip_initial && event.initial)
    }

    fn waits(&self, event: &Event, now: u64) -> bool {
        event.kind == Kind::Register && self.is_young(event.time, now)
    }

    /// Every registration, or every deregistration. An element goes `retain` after its instance has left.
    pub fn elements(&self, events: &[Event], now: u64) -> Services {
        let expired = |event: &&Event| {
            event.kind == Kind::Deregister && self.retain.is_some_and(|retain| event.time + retain <= now)
        };
        let expired: BTreeSet<_> = events.iter().filter(expired).map(|event| &event.key).collect();
        let kept = events
            .iter()
            .filter(|event| self.counts(event) && !self.waits(event, now) && !expired.contains(&event.key));
        kept.map(|event| (event.key.clone(), event.instance.clone())).collect()
    }

    /// The events after `acknowledged`. If one is held back the list ends there, and the second value is the last
    /// sequence that an acknowledgement may cover.
    pub fn unacknowledged<'a>(
        &self,
        events: &'a [Event],
        acknowledged: u64,
        now: u64,
    ) -> (Vec<&'a Event>, Option<u64>) {
        let due = || events.iter().filter(|event| event.sequence > acknowledged && self.counts(event));
        let limit = due().find(|event| self.waits(event, now)).map(|event| event.sequence - 1);
        (due().take_while(|event| limit.is_none_or(|limit| event.sequence <= limit)).collect(), limit)
    }
}

/// The instances that left in `entries`, oldest departure first.
pub fn departed<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Vec<Arc<Instance>> {
    let departures = entries.into_iter().filter(|entry| entry.change.kind == Kind::Deregister);
    departures.map(|entry| entry.change.instance.clone()).collect()
}
