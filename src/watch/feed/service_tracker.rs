//! Keeps the journal of a task with a services condition up to date, and decides which changes concern the task.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::events::catalog::{Catalog, PreviousInstances, SelectorView};
use crate::events::journal::{self, JournalView, RoundOptions, Tracker};
use crate::events::services::departure::Resource;
use crate::events::services::diff::Refusal;
use crate::events::services::entry::{Change, Kind};
use crate::events::services::instance::Instance;
use crate::events::services::options::Options;
use crate::watch::config::{ServicesSettings, Task};
use crate::watch::error::Error;
use crate::watch::store::Store;

pub struct ServiceTracker {
    pub selector_view: SelectorView,
    store: Store,
    task_name: String,
    storage_name: String,
    /// With `min_instances`, any change of the registered instances can begin or end a hold.
    has_min_instances: bool,
    options: Options,
    /// Whether the module keeps an instance while its node is away.
    keeps_away_instances: bool,
    /// This is false when the task is only inspected.
    may_write: bool,
    /// This is `None` until the task's journal has been chosen.
    journal_tracker: Option<Tracker>,
    /// The changes that were found but not written, because `may_write` is false or there is a `refusal`.
    unrecorded_changes: Vec<Change>,
    /// This is set while more instances have left than `max_deregistrations` allows.
    pub refusal: Option<Refusal>,
    /// Something that the token was not allowed to read during the last update.
    pub unreadable: Option<Resource>,
    /// Whether a change concerns the task, and the task has not been told of it yet.
    has_relevant_change: bool,
    logged_warnings: BTreeSet<String>,
}

impl ServiceTracker {
    pub fn new(
        catalog: &Arc<Catalog>,
        task: &Task,
        condition: &ServicesSettings,
        store: &Store,
        may_write: bool,
    ) -> Self {
        Self {
            selector_view: SelectorView::new(catalog, &condition.selector),
            store: store.clone(),
            task_name: task.name.clone(),
            storage_name: task.storage_name.clone(),
            has_min_instances: condition.min_instances > 0,
            options: condition.options.clone(),
            keeps_away_instances: condition.options.view.event.is_some() || !task.after.is_empty(),
            may_write,
            journal_tracker: None,

            unrecorded_changes: Vec::new(),
            refusal: None,
            unreadable: None,
            has_relevant_change: false,
            logged_warnings: BTreeSet::new(),
        }
    }

    /// Reads the entries that other writers have added. The first call also chooses the journal.
    pub async fn load_journal(&mut self) -> Result<(), Error> {
        let tracker = match &mut self.journal_tracker {
            Some(tracker) => tracker,
            None => {
                let journal = self.store.journal_of(&self.storage_name, self.may_write).await?;
                self.journal_tracker.insert(Tracker::new(journal))
            }
        };
        let journal_name = tracker.journal.name.clone();
        let new_entries = tracker.load().await.map_err(Error::journal(&journal_name))?;

        let owner = &tracker.loaded.stored_head.head.owner;
        let has_other_owner = !owner.is_empty() && *owner != self.store.kv_path;
        if self.may_write && has_other_owner {
            // A task of another `kv_path` has just begun a journal of this name, so the next call must choose again.
            self.journal_tracker = None;
            return Err(journal_busy());
        }

        self.has_relevant_change |= match new_entries {
            Some(entries) => entries.iter().any(|entry| self.is_relevant(&entry.change)),
            // The whole journal was read again, so anything may have changed.
            None => true,
        };
        Ok(())
    }

    /// Compares the catalog with the journal, writes the differences, and returns what it wrote.
    ///
    /// `approved_departures` replaces `max_deregistrations` with a number that an operator has approved.
    pub async fn find_and_record(&mut self, approved_departures: Option<usize>) -> Result<Vec<Change>, Error> {
        let tracker = self.journal_tracker.as_mut().ok_or_else(journal_busy)?;
        let journal_name = tracker.journal.name.clone();
        let now = journal::now();
        let max_deregistrations = approved_departures.or(self.options.max_deregistrations);
        let options = Options { max_deregistrations, ..self.options.clone() };
        let round_options = RoundOptions { options: &options, keeps_away_instances: self.keeps_away_instances, now };
        let findings =
            tracker.find(&mut self.selector_view, &round_options).await.map_err(Error::journal(&journal_name))?;

        for warning in findings.unstorable_warnings.iter().chain(self.selector_view.warnings.values()) {
            if !self.logged_warnings.contains(warning) {
                tracing::warn!(task = self.task_name, "{warning}");
                self.logged_warnings.insert(warning.clone());
            }
        }

        let refusal_differs = self.refusal != findings.refusal;
        let refused_changes_differ = self.refusal.is_some() && self.unrecorded_changes != findings.changes;
        self.has_relevant_change |= refusal_differs || refused_changes_differ;
        self.refusal = findings.refusal;
        self.unreadable = findings.hidden;
        if !self.may_write {
            self.unrecorded_changes = findings.changes;
            return Ok(Vec::new());
        }
        if self.refusal.is_some() {
            self.unrecorded_changes = findings.changes;
            let recording = tracker.record_arrivals(&self.selector_view.observation, &mut self.unrecorded_changes, now);
            return recording.await.map_err(Error::journal(&journal_name));
        }

        self.unrecorded_changes.clear();
        let changes = findings.changes;
        let replaced = tracker
            .record(&self.selector_view.observation, &changes, now)
            .await
            .map_err(Error::journal(&journal_name))?;
        let has_relevant_event = changes.iter().any(|change| self.is_relevant(change));
        self.has_relevant_change |= has_relevant_event || self.has_relevant_replacement(&replaced);
        self.selector_view.drop_empty_services();
        Ok(changes)
    }

    /// Whether the task must be told of this event.
    fn is_relevant(&self, change: &Change) -> bool {
        let view = &self.options.view;
        // An unfiltered task must acknowledge each deregistration, even one that leaves its map as it is, because other
        // tasks may have it in their `after`.
        let wanted_kind = view.event.unwrap_or(Kind::Deregister);
        let starts_min_age = change.kind == Kind::Register && view.min_age > 0;
        let starts_retention = change.kind == Kind::Deregister && view.retain.is_some();
        change.kind == wanted_kind || starts_min_age || starts_retention
    }

    /// Whether the task depends on the instances that are registered now, and those differ from the `replaced` ones.
    fn has_relevant_replacement(&self, replaced: &PreviousInstances) -> bool {
        let is_unfiltered = self.options.view.event.is_none();
        if !is_unfiltered && !self.has_min_instances {
            return false;
        }
        replaced.iter().any(|(service, previous)| self.instances_differ(service, previous))
    }

    /// Compares only the instances whose health the condition admits.
    fn instances_differ(&self, service: &str, previous: &[Arc<Instance>]) -> bool {
        let is_admitted = |instance: &&Arc<Instance>| self.options.view.health.admits(instance);
        let current: &[Arc<Instance>] = match self.selector_view.observation.services.get(service) {
            Some(listing) => &listing.selected,
            None => &[],
        };
        current.iter().filter(is_admitted).ne(previous.iter().filter(is_admitted))
    }

    /// Whether a change has concerned the task since the last call.
    pub fn take_relevant_change(&mut self) -> bool {
        std::mem::take(&mut self.has_relevant_change)
    }

    /// Gives each instance that is away or critical its whole time again. This is for after an outage of Consul, during
    /// which agents may have been unable to come back.
    pub fn restart_grace(&mut self) {
        self.options.departures.consul_reachable_since = journal::now();
    }

    /// Makes the next update check each instance that has been away or critical for too long. Returns whether any
    /// instance has such a deadline.
    pub fn pass_deadlines(&mut self) -> bool {
        let Some(tracker) = &mut self.journal_tracker else { return false };
        tracker.pass_deadlines(&self.options.departures, journal::now())
    }

    /// A view of the entries that are in the journal.
    pub async fn recorded_view(&mut self) -> Result<JournalView, Error> {
        self.view(Vec::new()).await
    }

    /// A view of the journal as it would be with the changes that were found but not written.
    pub async fn view_with_unrecorded_changes(&mut self) -> Result<JournalView, Error> {
        self.view(self.unrecorded_changes.clone()).await
    }

    async fn view(&mut self, extra_changes: Vec<Change>) -> Result<JournalView, Error> {
        let tracker = self.journal_tracker.as_mut().ok_or_else(journal_busy)?;
        let is_filtered = self.options.view.event.is_some();
        let view =
            tracker.view(self.selector_view.observation.clone(), extra_changes, is_filtered, journal::now()).await;
        view.map_err(Error::journal(&tracker.journal.name))
    }
}

/// The error that says that the journal must be loaded again.
pub fn journal_busy() -> Error {
    Error::Journal { name: String::new(), cause: journal::Error::Busy }
}
