//! The steps by which a data source and `watch` find events: load the journal, read the catalog, compare, confirm the
//! departures, and then record the changes or make a view of them.
//!
//! It guarantees that
//! - a change rests on a read of the catalog that began after the journal was read, so an instance that another writer
//!   has just recorded never seems gone;
//! - a departure was confirmed by asking for that instance alone;
//! - after the first round, only services that changed in the catalog or in the journal are compared.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::time::Instant;

use super::confirm::{Outcome, compare_and_confirm};
use super::format::check_instance;
use super::view::{History, JournalView};
use super::{Error, Journal, LoadedJournal, Source, StoredHead};
use crate::events::catalog::{self, PreviousInstances};
use crate::events::services::departure::Resource;
use crate::events::services::diff::{Comparison, Refusal, check_departure_limit};
use crate::events::services::entry::{Change, Entry, Kind, Origin, entries_after};
use crate::events::services::observation::Observation;
use crate::events::services::options::{DepartureOptions, Options};

/// How many times one round reads and compares services that keep changing, before it gives up.
const COMPARE_ATTEMPTS: usize = 5;

/// The settings of one round of [`Tracker::find`].
pub struct RoundOptions<'a> {
    pub options: &'a Options,
    /// Whether modules keep an instance while its node is away. If not, it counts for `max_deregistrations` at once.
    pub keeps_away_instances: bool,
    /// The time, in Unix seconds, by which the end of a grace and of `deregister_critical_after` is judged.
    pub now: u64,
}

/// What a round found. It has not been recorded yet.
#[derive(Default)]
pub struct Findings {
    pub changes: Vec<Change>,
    /// A warning for each instance that the journal cannot store.
    pub unstorable_warnings: Vec<String>,
    /// Set if more have left than `max_deregistrations` allows. Only [`Tracker::record_arrivals`] may then record any.
    pub refusal: Option<Refusal>,
    /// Something that the token may not read. The changes may be recorded, but an unfiltered map would be incomplete,
    /// so no module may be given one.
    pub hidden: Option<Resource>,
}

/// A journal in memory, and what is yet to be compared with it. Services are named in lower case.
pub struct Tracker {
    pub journal: Journal,
    pub loaded: LoadedJournal,
    /// Read when it is first needed, and kept up to date from then on.
    history: Option<Arc<History>>,
    /// When entries of other writers were last loaded.
    journal_read_at: Option<Instant>,
    /// The services that may differ from the journal. `None` means all of them.
    services_to_compare: Option<BTreeSet<String>>,
    /// For each service that was read since the last [`Self::record`], the instances that it had before.
    replaced: PreviousInstances,
    /// When the catalog was seen to be older than the journal, unless it has caught up.
    catalog_went_back_at: Option<Instant>,
    /// A selected service that the last refresh could not read.
    unreadable: Option<Resource>,
    /// The services that have a hidden instance. They are compared in each round until it is visible or leaves.
    partly_hidden_services: BTreeSet<String>,
}

impl Tracker {
    pub fn new(journal: Journal) -> Self {
        Self {
            journal,
            loaded: LoadedJournal::default(),
            history: None,
            journal_read_at: None,
            services_to_compare: None,
            replaced: PreviousInstances::new(),
            catalog_went_back_at: None,
            unreadable: None,
            partly_hidden_services: BTreeSet::new(),
        }
    }

    /// Loads the entries that other writers have added, and returns them. Returns `None` if the whole journal had to be
    /// loaded.
    pub async fn load(&mut self) -> Result<Option<Vec<Entry>>, Error> {
        let stored = self.journal.head().await?;
        if stored == self.loaded.stored_head {
            return Ok(Some(Vec::new()));
        }

        if let Some(entries) = self.read_added_entries(&stored).await? {
            for entry in &entries {
                Arc::make_mut(&mut self.loaded.known).apply(entry);
                self.mark_for_comparison(entry.change.instance.service());
            }
            if !entries.is_empty() {
                self.journal_read_at = Some(Instant::now());
            }
            self.loaded.stored_head = stored;
            self.add_to_history(&entries);
            return Ok(Some(entries));
        }

        self.loaded = self.journal.load_from(stored).await?;
        self.history = None;
        self.services_to_compare = None;
        self.catalog_went_back_at = None;
        self.journal_read_at = Some(Instant::now());
        Ok(None)
    }

    /// The entries between the loaded head and `stored`, or `None` if `stored` does not continue the loaded journal.
    async fn read_added_entries(&self, stored: &StoredHead) -> Result<Option<Vec<Entry>>, Error> {
        let old = &self.loaded.stored_head.head;
        let new = &stored.head;
        if !self.loaded.stored_head.exists()
            || (&old.id, &old.log, &old.forgotten) != (&new.id, &new.log, &new.forgotten)
        {
            return Ok(None);
        }
        let entries = self.journal.entries(new, old.end.sequence).await?;
        let continues = old.end.is_continued_by(&entries, &new.end);
        Ok(continues.then_some(entries))
    }

    fn mark_for_comparison(&mut self, service: String) {
        if let Some(services) = &mut self.services_to_compare {
            services.insert(service);
        }
    }

    fn add_to_history(&mut self, entries: &[Entry]) {
        // `make_mut` copies the history if a view shares it, so it is called only when there is something to add.
        if let Some(history) = &mut self.history
            && !entries.is_empty()
        {
            Arc::make_mut(history).entries.extend_from_slice(entries);
        }
    }

    /// Makes the next round compare each service with an instance that has been away or critical for too long. Returns
    /// whether any instance has such a deadline.
    pub fn pass_deadlines(&mut self, options: &DepartureOptions, now: u64) -> bool {
        let mut has_deadline = false;
        for known in self.loaded.known.all() {
            let Some(deadline) = options.deadline(known) else {
                continue;
            };
            has_deadline = true;
            if deadline <= now
                && let Some(services) = &mut self.services_to_compare
            {
                services.insert(known.instance.service());
            }
        }
        has_deadline
    }

    /// Runs one round: reads the catalog, compares it with the journal, and confirms the departures. Writes nothing.
    pub async fn find(
        &mut self,
        source: &mut impl Source,
        round_options: &RoundOptions<'_>,
    ) -> Result<Findings, Error> {
        let mut last_error = Error::Busy;
        for _ in 0..COMPARE_ATTEMPTS {
            let services = self.read_catalog(source).await?;
            match self.compare(source, &services, round_options).await? {
                Outcome::Confirmed { changes, hidden } => {
                    self.partly_hidden_services = hidden.keys().cloned().collect();
                    let mut findings = check_changes(changes, round_options);
                    findings.hidden = self.unreadable.clone().or(hidden.into_values().next());
                    // A resync ends only when every instance has been matched, and a hidden one has not.
                    if self.loaded.known.needs_resync && findings.hidden.is_none() {
                        findings.changes.push(Change::new(Kind::Trust, &Arc::default()));
                    }
                    return Ok(findings);
                }
                Outcome::ReadAgain { services, since, error } => {
                    let since = since.unwrap_or_else(Instant::now);
                    for service in &services {
                        source.request_read(service, since);
                    }
                    last_error = error;
                }
            }
        }
        Err(last_error)
    }

    /// Brings `source` up to date, and returns the services to compare.
    async fn read_catalog(&mut self, source: &mut impl Source) -> Result<BTreeSet<String>, Error> {
        self.refresh(source).await?;

        // While indexes cannot be compared, all instances are matched at once, from reads that began after that became
        // known.
        let unreliable_since = self.indexes_unreliable_since();
        let services = match &self.services_to_compare {
            Some(services) if unreliable_since.is_none() => services.clone(),
            _ => source.observation().services.keys().chain(self.loaded.known.services()).cloned().collect(),
        };
        for service in &services {
            let Some((_, known)) = self.loaded.known.of_service(service).next() else {
                continue;
            };
            // A service whose last instance has left is not in the catalog's list, so it has not been read.
            let is_unread = !source.observation().services.contains_key(service);
            if is_unread || unreliable_since.is_some() {
                let since = unreliable_since.or(self.journal_read_at).unwrap_or_else(Instant::now);
                source.request_read(&known.instance.name, since);
            }
        }

        self.refresh(source).await?;
        Ok(services)
    }

    /// Since when Consul's indexes are known not to be comparable with the journal's, if that is so.
    fn indexes_unreliable_since(&self) -> Option<Instant> {
        if self.catalog_went_back_at.is_some() {
            self.catalog_went_back_at
        } else if self.loaded.known.needs_resync {
            self.journal_read_at
        } else {
            None
        }
    }

    /// Refreshes `source`, and marks each service that it has read for comparison.
    async fn refresh(&mut self, source: &mut impl Source) -> Result<(), Error> {
        self.unreadable = match source.refresh().await {
            Ok(()) => None,
            Err(catalog::Error::Unreadable(resource)) => Some(resource),
            Err(error) => return Err(error.into()),
        };
        for (service, before) in source.take_replaced() {
            self.mark_for_comparison(service.clone());
            self.replaced.entry(service).or_insert(before);
        }
        Ok(())
    }

    async fn compare(
        &mut self,
        source: &impl Source,
        services: &BTreeSet<String>,
        round_options: &RoundOptions<'_>,
    ) -> Result<Outcome, Error> {
        let origin = self.origin(source.observation());
        let comparison = Comparison {
            known: &self.loaded.known,
            observation: source.observation(),
            selector: source.selector(),
            origin: &origin,
            catalog_went_back: self.catalog_went_back_at.is_some(),
            departures: round_options.options.departures,
            now: round_options.now,
        };
        let result = compare_and_confirm(&comparison, services, self.journal_read_at, source).await;
        if matches!(result, Err(Error::Refused(Refusal::CatalogWentBack { .. }))) {
            self.catalog_went_back_at.get_or_insert_with(Instant::now);
        }
        result
    }

    /// Where the journal began, or where it will begin if it is created from `observation`.
    fn origin(&self, observation: &Observation) -> Origin {
        if self.loaded.stored_head.exists() {
            return self.loaded.stored_head.head.origin.clone();
        }
        Origin { datacenter: observation.scope.datacenter.clone().unwrap_or_default(), index: observation.index }
    }

    /// Writes what [`Self::find`] found, and returns the earlier instances of each service that was read. After
    /// [`Error::Busy`], load and find again.
    pub async fn record(
        &mut self,
        observation: &Observation,
        changes: &[Change],
        now: u64,
    ) -> Result<PreviousInstances, Error> {
        self.append(observation, changes, now).await?;
        self.services_to_compare = Some(self.partly_hidden_services.clone());
        self.catalog_went_back_at = None;
        Ok(std::mem::take(&mut self.replaced))
    }

    /// Writes only the instances that are new, for when the departures among `changes` are refused. Returns those changes,
    /// which it takes out of `changes`. The next round finds the others again.
    pub async fn record_arrivals(
        &mut self,
        observation: &Observation,
        changes: &mut Vec<Change>,
        now: u64,
    ) -> Result<Vec<Change>, Error> {
        // After a restore, an instance that seems new may be one of those that seem to have left.
        if self.indexes_unreliable_since().is_some() {
            return Ok(Vec::new());
        }
        let known = &self.loaded.known;
        let is_arrival =
            |change: &mut Change| change.kind == Kind::Register && known.get(&change.instance.identity()).is_none();
        let arrivals: Vec<_> = changes.extract_if(.., is_arrival).collect();
        if !arrivals.is_empty() {
            self.append(observation, &arrivals, now).await?;
        }
        Ok(arrivals)
    }

    async fn append(&mut self, observation: &Observation, changes: &[Change], now: u64) -> Result<(), Error> {
        let origin = self.origin(observation);
        let head_before = self.loaded.stored_head.clone();
        let entries = match self.journal.extend(&mut self.loaded, &origin, changes, now).await {
            Ok(entries) => entries,
            Err(error) => {
                // A long list may have been written in part. The next load reads that part as if another writer had
                // added it.
                self.loaded.stored_head = head_before;
                return Err(error);
            }
        };
        self.add_to_history(&entries);
        Ok(())
    }

    /// A view of the journal as it would be with `changes`. Filtered maps and lists of events need `with_history`.
    pub async fn view(
        &mut self,
        observation: Observation,
        changes: Vec<Change>,
        with_history: bool,
        now: u64,
    ) -> Result<JournalView, Error> {
        let LoadedJournal { stored_head, mut known } = self.loaded.clone();
        if with_history && self.history.is_none() {
            self.history = Some(Arc::new(self.journal.history(&stored_head.head).await?));
        }
        let pending = entries_after(&stored_head.head.end, &changes, now);
        for entry in &pending {
            Arc::make_mut(&mut known).apply(entry);
        }
        Ok(JournalView {
            journal: self.journal.clone(),
            stored_head,
            origin: self.origin(&observation),
            known,
            history: self.history.clone(),
            pending,
            observation,
            now,
        })
    }
}

/// Checks `changes` against `max_deregistrations`, and leaves out the instances that the journal cannot store.
fn check_changes(changes: Vec<Change>, round_options: &RoundOptions<'_>) -> Findings {
    let RoundOptions { options, keeps_away_instances, .. } = *round_options;
    let keeps_away_instances = keeps_away_instances || options.view.keeps_away;
    let departures =
        changes.iter().filter(|change| change.kind == Kind::Deregister || (change.away && !keeps_away_instances));
    let departed_keys = departures.map(|change| change.instance.key());
    let refusal = check_departure_limit(options.max_deregistrations, departed_keys).err();

    let mut findings = Findings { refusal, ..Findings::default() };
    for change in changes {
        // Any other kind of change carries an instance that the journal has already.
        if matches!(change.kind, Kind::Register | Kind::Update)
            && let Err(problem) = check_instance(&change.instance)
        {
            let warning = format!("{} is not recorded as it is now: {problem}.", change.instance.key());
            findings.unstorable_warnings.push(warning);
        } else {
            findings.changes.push(change);
        }
    }
    findings
}
