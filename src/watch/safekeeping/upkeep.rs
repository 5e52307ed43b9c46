//! The loops that run beside a task, whether this watcher is its leader or a standby.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::keeper::{Keeper, unix_milliseconds};
use super::rules::{self, Silences};
use crate::backoff::Backoff;
use crate::watch::error::Error;
use crate::watch::store::{RunLog, Store};

/// While a task is held, or Consul cannot be read, its log is read this often.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The logs are read at least this often, in case the blocking query misses a change.
const REREAD_INTERVAL: Duration = Duration::from_secs(300);
/// A burst of runs or events is copied in one go, this long after its first change.
const COPY_DELAY: Duration = Duration::from_millis(250);
const CLOSE_BACKOFF: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(10) };
const HEARTBEATS_PER_TAKEOVER_WAIT: u32 = 4;
const LONGEST_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(30);
/// How long a task that ends tries to close its runs.
const LAST_TRY_TIMEOUT: Duration = Duration::from_secs(10);

/// The index at which each task's log was last changed, by the task's storage name.
pub type RunLogIndexes = BTreeMap<String, u64>;

/// Follows the logs of all tasks with one blocking query. It never returns.
pub async fn follow_run_logs(store: Store, indexes: watch::Sender<RunLogIndexes>) {
    let mut changes = store.run_log_changes(COPY_DELAY);
    loop {
        match store.run_log_indexes().await {
            Ok(new_indexes) => {
                indexes.send_replace(new_indexes);
                _ = timeout(REREAD_INTERVAL, changes.next()).await;
                sleep(COPY_DELAY).await;
            }
            Err(_) => sleep(POLL_INTERVAL).await,
        }
    }
}

impl Keeper {
    /// `condition_changes` fires when the task's journal may have grown.
    pub async fn keep_up(
        &self,
        indexes: watch::Receiver<RunLogIndexes>,
        condition_changes: watch::Receiver<Instant>,
    ) -> Infallible {
        tokio::select! {
            never = self.keep_refreshing(indexes, condition_changes) => never,
            never = self.keep_closing() => never,
            never = self.keep_heart_beating() => never,
        }
    }

    /// For a task that ends. What cannot be closed now stays on disk for the next watcher.
    pub async fn finish(&self) {
        let close_and_copy = async {
            self.close_ended_runs().await?;
            self.refresh().await
        };
        let has_unclosed_runs = !self.runs.lock().is_empty();
        _ = timeout(if has_unclosed_runs { LAST_TRY_TIMEOUT } else { POLL_INTERVAL }, close_and_copy).await;
        if !self.runs.lock().is_empty() {
            tracing::warn!(
                task = self.task.name,
                "a run is not closed in Consul; start this watcher again in this folder"
            );
        }
    }

    async fn keep_refreshing(
        &self,
        mut indexes: watch::Receiver<RunLogIndexes>,
        mut condition_changes: watch::Receiver<Instant>,
    ) -> Infallible {
        let storage_name = &self.task.storage_name;
        let mut safety = self.stats.safety.subscribe();
        let mut silences = Silences::default();
        loop {
            let index = indexes.borrow_and_update().get(storage_name).copied();
            let result = self.refresh().await;
            match &result {
                Ok(log) if self.stats.summary.borrow().holds_lock && log.rewind.is_none() => {
                    self.give_up_silent_runs(log, &mut silences).await;
                }
                // Time in which this watcher could not lead does not count, because the other may have been cut off too.
                _ => silences = Silences::default(),
            }
            let must_poll = result.is_err() || safety.borrow_and_update().hold.is_some();
            tokio::select! {
                () = sleep(if must_poll { POLL_INTERVAL } else { REREAD_INTERVAL }) => {}
                true = async { indexes.wait_for(|new| new.get(storage_name).copied() != index).await.is_ok() } => {}
                Ok(()) = safety.changed(), if !must_poll => {}
                Ok(()) = condition_changes.changed(), if self.task.event().is_some() => sleep(COPY_DELAY).await,
            }
        }
    }

    async fn give_up_silent_runs(&self, log: &RunLog, silences: &mut Silences) {
        let notes = self.notes_of_others(log);
        let wait = self.task.takeover_wait;
        for id in silences.update(&notes, wait, Instant::now().into_std()) {
            let note = &notes[&id];
            let wait = humantime::format_duration(wait);
            let reason = format!("the watcher {:?} began a run, and was then silent for {wait}", note.watcher);
            let uncertainty = rules::uncertainty_of(&id, note, reason);
            let give_up = |log: &mut RunLog| {
                if log.notes.get(&id) == Some(note) {
                    rules::clear_note(log, &id, unix_milliseconds());
                    log.add_uncertainty(uncertainty.clone());
                }
                Ok(())
            };
            // If this fails, the note stays, and the next turn of the loop tries again.
            if let Ok(log) = self.edit(give_up).await {
                self.report_if_unlisted(&uncertainty, &log);
            }
        }
    }

    async fn keep_closing(&self) -> Infallible {
        let mut failures = 0;
        let mut logged_problem = None;
        loop {
            let woken = self.wake.notified();
            let Err(error) = self.close_ended_runs().await else {
                failures = 0;
                logged_problem = None;
                woken.await;
                continue;
            };
            let problem = error.to_string();
            if logged_problem.as_ref() != Some(&problem) && !matches!(error, Error::Held(_)) {
                tracing::warn!(task = self.task.name, "a run cannot be closed yet: {problem}; trying again");
            }
            logged_problem = Some(problem);
            _ = timeout(CLOSE_BACKOFF.pause(failures), woken).await;
            failures += 1;
        }
    }

    /// Shows a new leader that this watcher's runs are still worth waiting for.
    async fn keep_heart_beating(&self) -> Infallible {
        let interval = self.task.takeover_wait / HEARTBEATS_PER_TAKEOVER_WAIT;
        let interval = interval.clamp(COPY_DELAY, LONGEST_HEARTBEAT_INTERVAL);
        let beat = |log: &mut RunLog| {
            for (id, note) in &mut log.notes {
                note.heartbeat += u64::from(self.runs.lock().contains_key(id));
            }
            Ok(())
        };
        loop {
            sleep(interval).await;
            if !self.runs.lock().is_empty() {
                _ = self.edit(beat).await;
            }
        }
    }
}
