//! What modules are to be given: the journal, plus the changes that a look has found and nobody has recorded yet.
//!
//! Reads only.

use std::sync::Arc;

use super::{Error, Journal, Loaded};
use crate::journal::checkpoint::{Batch, Checkpoint};
use crate::journal::format::check_instance;
use crate::services::diff::{Rules, diff};
use crate::services::entry::{Change, Kind, Origin, chain};
use crate::services::history::Event;
use crate::services::instance::{Instance, Services};
use crate::services::selector::{Observation, Selector};
use crate::services::view::{View, departed};

#[derive(Clone, Debug, Default)]
pub struct Question {
    pub view: View,
    pub consumer: Option<String>,
    /// Consumers that must have acknowledged a deregistration before the instance leaves the unfiltered map.
    pub hold_for: Vec<String>,
}

pub struct Preview {
    pub services: Services,
    pub events: Vec<Event>,
    pub checkpoint: Checkpoint,
    /// The keys of instances that `min_age` holds back.
    pub too_young: Vec<String>,
}

impl Loaded {
    /// Where the journal began, or will begin if `seen` is its first look.
    pub fn origin(&self, seen: &Observation) -> Origin {
        let datacenter = seen.scope.datacenter.clone().unwrap_or_default();
        if self.stored.exists() { self.stored.head.origin.clone() } else { Origin { datacenter, index: seen.index } }
    }

    /// The changes, and a line on each that the journal cannot hold. `seen` must have been looked at after the journal was
    /// loaded.
    pub fn changes(
        &self,
        seen: &Observation,
        selector: &Selector,
        max_deregistrations: Option<usize>,
        rebind: bool,
    ) -> Result<(Vec<Change>, Vec<String>), Error> {
        let mut changes =
            diff(&self.known, seen, &Rules { selector, origin: &self.origin(seen), max_deregistrations, rebind })?;
        let mut left_out = Vec::new();
        changes.retain(|Change { kind, instance, .. }| {
            // Any other change carries an instance that the journal has already.
            let is_new = matches!(kind, Kind::Register | Kind::Update);
            let problem = if is_new { check_instance(instance).err() } else { None };
            left_out.extend(
                problem.as_ref().map(|problem| format!("{} is not recorded as it is now: {problem}.", instance.key())),
            );
            problem.is_none()
        });
        Ok((changes, left_out))
    }
}

impl Journal {
    pub async fn preview(
        &self,
        loaded: Loaded,
        seen: &Observation,
        changes: Vec<Change>,
        question: &Question,
        now: u64,
    ) -> Result<Preview, Error> {
        let origin = (!loaded.stored.exists()).then(|| loaded.origin(seen));
        let (Loaded { stored, mut known }, view) = (loaded, &question.view);
        let head = &stored.head;
        let pending = chain(&head.end, &changes, now);
        pending.iter().for_each(|entry| known.apply(entry));

        let mut history = Vec::new();
        if view.event.is_some() || question.consumer.is_some() {
            let (past, entries) = self.history(head).await?;
            history = past.events(entries.iter().chain(&pending), view.granularity);
        }
        let services = if view.event.is_some() {
            view.elements(&history, now)
        } else {
            let mut held: Vec<Arc<Instance>> = Vec::new();
            if let Some(released) = self.slowest(&question.hold_for).await? {
                held = departed(self.entries(head, released).await?.iter().chain(&pending));
            }
            view.current(seen, &known, held, now)
        };
        let (events, limit) = match &question.consumer {
            Some(consumer) => view.unacknowledged(&history, self.acknowledged(consumer).await?, now),
            None => (Vec::new(), None),
        };

        let end = pending.last().map_or(&head.end, |entry| &entry.at).clone();
        let unchanged = changes.is_empty() && origin.is_none();
        let batch =
            if unchanged { head.batch.clone() } else { Batch { base: head.end.clone(), origin, changes }.encode() };
        let young = known.instances.values().filter(|known| view.is_young(known.since, now));
        Ok(Preview {
            services,
            events: events.into_iter().cloned().collect(),
            checkpoint: Checkpoint { journal: self.name.clone(), delivered: limit.unwrap_or(end.sequence), end, batch },
            too_young: young.map(|known| known.instance.key()).collect(),
        })
    }

    /// The last sequence that all of `consumers` have acknowledged.
    pub(super) async fn slowest(&self, consumers: &[String]) -> Result<Option<u64>, Error> {
        let all = futures::future::try_join_all(consumers.iter().map(|consumer| self.acknowledged(consumer))).await?;
        Ok(all.into_iter().min())
    }
}
