//! Keeps the journal of a task with a services condition up to date, and says what concerns the task.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::catalog::{Catalog, Lookout, Replaced};
use crate::journal::{self, Error, Outlook, Rules, Tracker, Witness};
use crate::services::entry::{Change, Kind};
use crate::services::instance::Instance;
use crate::services::options::Options;
use crate::watch::config::{Services, Task};
use crate::watch::store::journals::journal_of;

pub struct Tracking {
    pub lookout: Lookout,
    catalog: Arc<Catalog>,
    task: String,
    kv_path: String,
    options: Options,
    keeps_away: bool,
    /// False when inspecting.
    records: bool,
    tracker: Option<Tracker>,
    /// For a filtered task, what the journal must still hold when it has been read anew.
    witness: Option<Witness>,
    is_verified: bool,
    /// Only when inspecting.
    unrecorded: Vec<Change>,
    /// Whether something has happened that the task has not been told about.
    has_news: bool,
    warned: BTreeSet<String>,
}

impl Tracking {
    pub fn new(catalog: &Arc<Catalog>, task: &Task, condition: &Services, kv_path: &str, records: bool) -> Self {
        Self {
            lookout: Lookout::new(catalog, &condition.selector),
            catalog: catalog.clone(),
            task: task.name.clone(),
            kv_path: kv_path.into(),
            options: condition.options.clone(),
            keeps_away: condition.options.view.event.is_some() || !task.after.is_empty(),
            records,
            tracker: None,
            witness: None,
            is_verified: true,
            unrecorded: Vec::new(),
            has_news: false,
            warned: BTreeSet::new(),
        }
    }

    /// Takes in what other writers have added.
    pub async fn load(&mut self) -> Result<(), Error> {
        let tracker = match &mut self.tracker {
            Some(tracker) => tracker,
            none => none
                .insert(Tracker::new(journal_of(&self.catalog.client, &self.kv_path, &self.task, self.records).await?)),
        };
        let added = tracker.load().await?;
        let stored = &tracker.loaded.stored;
        if self.records && !["", &self.kv_path].contains(&stored.head.owner.as_str()) {
            // A task of another `kv_path` has just begun a journal of this name.
            self.tracker = None;
            return Err(Error::Busy);
        }
        self.is_verified &= added.is_some();
        if let Some(witness) = self.witness.as_ref().filter(|_| !self.is_verified) {
            tracker.journal.verify(stored, witness).await?;
        }
        self.is_verified = true;
        self.has_news |= added.is_none_or(|entries| entries.iter().any(|entry| self.concerns(&entry.change)));
        Ok(())
    }

    /// Even a deregistration that leaves the map as it is must be acknowledged, for tasks that come after.
    fn concerns(&self, change: &Change) -> bool {
        let view = &self.options.view;
        let starts_a_clock = (change.kind == Kind::Register && view.min_age > 0)
            || (change.kind == Kind::Deregister && view.retain.is_some());
        change.kind == view.event.unwrap_or(Kind::Deregister) || starts_a_clock
    }

    /// Looks at what has changed and journals it. Returns what was journaled.
    pub async fn round(&mut self) -> Result<Vec<Change>, Error> {
        let (tracker, now) = (self.tracker.as_mut().ok_or(Error::Busy)?, journal::now());
        let findings = tracker
            .find(&mut self.lookout, &Rules { options: &self.options, keeps_away: self.keeps_away, now })
            .await?;
        for line in findings.left_out.iter().chain(self.lookout.warnings.values()) {
            if !self.warned.contains(line) {
                tracing::warn!(task = self.task, "{line}");
                self.warned.insert(line.clone());
            }
        }
        if !self.records {
            self.unrecorded = findings.changes;
            return Ok(Vec::new());
        }
        let replaced = tracker.record(&self.lookout.seen, &findings.changes, now).await?;
        self.witness = self.options.view.event.map(|_| tracker.loaded.stored.witness());
        self.has_news |= findings.changes.iter().any(|change| self.concerns(change)) || self.changes_the_map(&replaced);
        self.lookout.drop_ended();
        Ok(findings.changes)
    }

    fn changes_the_map(&self, replaced: &Replaced) -> bool {
        let view = &self.options.view;
        let differs = |(service, before): (&String, &Arc<[Arc<Instance>]>)| {
            let now = self.lookout.seen.services.get(service).into_iter().flat_map(|listing| listing.selected.iter());
            !now.filter(|one| view.health.admits(one)).eq(before.iter().filter(|one| view.health.admits(one)))
        };
        view.event.is_none() && replaced.iter().any(differs)
    }

    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    /// Has the next round end each `node_grace` that is over, and says whether any instance is away.
    pub fn end_grace(&mut self) -> bool {
        self.tracker
            .as_mut()
            .is_some_and(|tracker| tracker.end_grace(journal::now().saturating_sub(self.options.node_grace)))
    }

    pub async fn outlook(&mut self) -> Result<Outlook, Error> {
        let (tracker, is_filtered) = (self.tracker.as_mut().ok_or(Error::Busy)?, self.options.view.event.is_some());
        tracker.outlook(self.lookout.seen.clone(), self.unrecorded.clone(), is_filtered, journal::now()).await
    }

    /// The message of an error of this journal.
    pub fn explain(&self, error: &Error) -> String {
        self.tracker.as_ref().map_or_else(|| error.to_string(), |tracker| error.about(&tracker.journal.name))
    }
}
