//! Follows Consul for the tasks: journals each change as soon as it is seen, and tells a task when one concerns it.
//!
//! A feed never waits for a task. That is why a service that comes and goes during a long apply is not missed.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::config::{Condition, Services, Task};
use super::root::keeps_witness;
use super::{Mode, Watcher, inputs};
use crate::catalog::Catalog;
use crate::consul::Pulse;
use crate::journal::{self, Journal, Loaded, Stored};
use crate::services::diff::Refusal;
use crate::services::entry::{Change, Kind, Known};
use crate::services::instance;
use crate::services::quiescence::Burst;
use crate::services::selector::{Observation, Selector};

/// A safety net under the blocking queries.
const REREAD: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_secs(1);
/// Another writer was first, so there is news to read at once; but never in a tight loop.
const AFTER_A_RACE: Duration = Duration::from_millis(50);

/// The latest look for a task with a services condition.
#[derive(Clone, Default)]
pub struct Reading {
    pub seen: Arc<Observation>,
    pub stored: Stored,
    /// Only when inspecting, which records nothing.
    pub unrecorded: Vec<Change>,
}

/// What a feed shares with a task.
#[derive(Clone, Default)]
pub struct Link {
    /// `None` until the first look.
    pub reading: watch::Sender<Option<Result<Reading, String>>>,
    /// The changes that the task has not taken up yet.
    pub burst: watch::Sender<Option<Burst>>,
}

impl Link {
    fn note_change(&self, at: Instant) {
        self.burst.send_modify(|burst| *burst = Some(burst.map_or(Burst::at(at), |burst| burst.extended(at))));
    }

    /// Logs a problem when it begins and when it ends, and not on every retry.
    fn publish(&self, watcher: &Watcher, task: &Task, reading: Result<Reading, String>) {
        let error = reading.as_ref().err().cloned();
        watcher.status.update(&task.name, |record| record.catalog_readable = error.is_none());
        match (self.reading.send_replace(Some(reading)).and_then(Result::err), error) {
            (before, Some(error)) if before.as_ref() != Some(&error) && watcher.mode == Mode::Follow => {
                tracing::error!(task = task.name, "{error}; trying again");
                watcher.status.update(&task.name, |record| {
                    record.finished(&task.name, std::time::SystemTime::now(), Some(&error))
                });
            }
            (Some(_), None) => {
                tracing::info!(task = task.name, "Consul can be read again");
                self.note_change(Instant::now());
            }
            _ => {}
        }
    }
}

/// When to look again, and the time of the change that may have caused it.
async fn next_look(pulse: &mut Pulse, failed: bool) -> Instant {
    tokio::time::timeout(if failed { RETRY } else { REREAD }, pulse.next()).await.unwrap_or_else(|_| Instant::now())
}

/// One task's side of a feed.
pub struct Follower<'a> {
    task: &'a Task,
    condition: &'a Services,
    link: &'a Link,
    journal: Journal,
    loaded: Loaded,
    /// The sequence and the map that the task was last told about.
    told: Option<(u64, instance::Services)>,
    catalog_went_back: bool,
    /// What has been logged as too large for the journal.
    left_out: Vec<String>,
}

impl<'a> Follower<'a> {
    pub fn new(watcher: &Watcher, task: &'a Task, condition: &'a Services, link: &'a Link) -> Self {
        Self {
            task,
            condition,
            link,
            journal: watcher.journal(&task.name),
            loaded: Loaded::default(),
            told: None,
            catalog_went_back: false,
            left_out: Vec::new(),
        }
    }

    /// Takes in what other writers have added.
    async fn catch_up(&mut self) -> Result<(), journal::Error> {
        if self.journal.head().await? != self.loaded.stored {
            let loaded = self.journal.load().await?;
            if keeps_witness(self.task) && self.loaded.stored.exists() {
                self.journal.verify(&loaded.stored, &self.loaded.stored.witness()).await?;
            }
            self.loaded = loaded;
        }
        Ok(())
    }

    /// The reading, and whether it is news to the task.
    async fn record(
        &mut self,
        watcher: &Watcher,
        catalog: &Catalog<'_>,
        seen: &Arc<Observation>,
    ) -> Result<(Reading, bool), journal::Error> {
        let Services { selector, view, max_deregistrations, .. } = self.condition;
        let changes = self.loaded.changes(seen, selector, *max_deregistrations, self.catalog_went_back);
        self.catalog_went_back |= matches!(changes, Err(journal::Error::Refused(Refusal::CatalogWentBack { .. })));
        let (changes, left_out) = changes?;
        for line in left_out.iter().filter(|line| !self.left_out.contains(line)) {
            tracing::warn!(task = self.task.name, "{line}");
        }
        self.left_out = left_out;
        catalog.confirm(&changes, &self.loaded.known).await?;
        if watcher.mode == Mode::Inspect {
            return Ok((Reading { seen: seen.clone(), stored: self.loaded.stored.clone(), unrecorded: changes }, true));
        }
        let origin = self.loaded.origin(seen);
        self.journal.extend(&mut self.loaded, &origin, &changes, journal::now()).await?;
        self.catalog_went_back = false;
        for Change { kind, instance, .. } in &changes {
            tracing::debug!(task = self.task.name, "{} {:?}", kind.name(), instance.key());
            watcher.status.update(&self.task.name, |record| *record.journaled.entry(kind.name()).or_default() += 1);
        }

        let head = &self.loaded.stored.head;
        let current = if view.event.is_none() {
            view.current(seen, &Known::default(), Vec::new(), 0)
        } else {
            Default::default()
        };
        let mut is_news = false;
        if let Some((sequence, map)) = &self.told {
            // Even a deregistration that leaves the map as it is must be acknowledged, for tasks that come after.
            let wanted = view.event.unwrap_or(Kind::Deregister);
            is_news = *map != current || changes.iter().any(|change| change.kind == wanted);
            if !is_news && sequence + changes.len() as u64 != head.end.sequence {
                is_news = self.journal.entries(head, *sequence).await?.iter().any(|entry| entry.change.kind == wanted);
            }
        }
        self.told = Some((head.end.sequence, current));
        Ok((Reading { seen: seen.clone(), stored: self.loaded.stored.clone(), unrecorded: Vec::new() }, is_news))
    }
}

/// Follows one selector for all the tasks that have it.
pub async fn follow_services(
    watcher: &Watcher,
    selector: &Selector,
    mut followers: Vec<Follower<'_>>,
    mut pulse: Pulse,
) {
    let mut at = Instant::now();
    loop {
        let began = Instant::now();
        // The look must be newer than the journals, or an instance that another writer just recorded would seem gone.
        let caught_up = futures::future::join_all(followers.iter_mut().map(Follower::catch_up)).await;
        let known =
            followers.iter().flat_map(|follower| follower.loaded.known.service_names()).map(String::from).collect();
        let catalog = Catalog { client: &watcher.client, selector, known };
        let seen = catalog.look().await.map(Arc::new);
        seen.iter().flat_map(|seen| &seen.warnings).for_each(|warning| tracing::debug!("{warning}"));

        let (catalog, seen) = (&catalog, &seen);
        let rounds = followers.iter_mut().zip(caught_up).map(|(follower, caught_up)| async move {
            let outcome = match caught_up.and(seen.clone().map_err(Into::into)) {
                Ok(seen) => follower.record(watcher, catalog, &seen).await,
                Err(error) => Err(error),
            };
            let (link, task) = (follower.link, follower.task);
            match &outcome {
                Err(journal::Error::Busy) => {}
                Err(error) => link.publish(watcher, task, Err(error.about(&follower.journal.name))),
                Ok((reading, is_news)) => {
                    link.publish(watcher, task, Ok(reading.clone()));
                    is_news.then(|| link.note_change(at));
                }
            }
            outcome.err()
        });
        let errors: Vec<_> = futures::future::join_all(rounds).await.into_iter().flatten().collect();
        if errors.iter().any(|error| matches!(error, journal::Error::Busy)) {
            tokio::time::sleep(AFTER_A_RACE).await;
        } else {
            // However busy the cluster is, leave Consul a third of the time.
            tokio::time::sleep((began.elapsed() / 2).min(RETRY)).await;
            at = next_look(&mut pulse, !errors.is_empty()).await;
        }
    }
}

/// Follows a `catalog-services` or `consul-kv` condition.
pub async fn follow_value(watcher: &Watcher, task: &Task, link: &Link, mut pulse: Pulse) {
    let (mut at, mut last) = (Instant::now(), None);
    loop {
        let trigger = inputs::condition_value(watcher, task).await.map(|(_, trigger)| trigger);
        link.publish(watcher, task, trigger.clone().map(|_| Reading::default()));
        if let Ok(trigger) = &trigger
            && last.replace(trigger.clone()).is_some_and(|last| last != *trigger)
        {
            link.note_change(at);
        }
        at = next_look(&mut pulse, trigger.is_err()).await;
    }
}

pub async fn follow_schedule(watcher: &Watcher, task: &Task, link: &Link) {
    link.publish(watcher, task, Ok(Reading::default()));
    let Condition::Schedule(cron) = &task.condition else { return };
    while let Ok(next) = cron.find_next_occurrence(&chrono::Local::now(), false) {
        // In short sleeps, so that a change of the clock or a suspend does not delay it.
        while let Ok(left) = (next - chrono::Local::now()).to_std() {
            tokio::time::sleep(left.min(Duration::from_secs(60))).await;
        }
        link.note_change(Instant::now());
    }
}
