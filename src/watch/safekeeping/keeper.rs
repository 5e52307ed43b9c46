//! The [`Keeper`] of one task on one watcher, and the one way in which it edits the task's run log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::copy::{Seen, TaskCopy};
use super::journal_copy::Extent;
use super::local_run::LocalRun;
use super::rules;
use crate::events::journal;
use crate::text::random_id;
use crate::watch::config::Task;
use crate::watch::error::Error;
use crate::watch::report::{Hold, Safety, TaskStats};
use crate::watch::store::{Document, RunLog, RunNote, Store, Uncertainty};
use crate::watch::terraform::TemplateSources;

pub struct Keeper {
    pub(super) task: Arc<Task>,
    pub(super) store: Store,
    pub(super) template_sources: TemplateSources,
    pub(super) watcher_name: String,
    pub(super) stats: Arc<TaskStats>,
    /// Cancelling this ends a wait for Terraform.
    pub(super) interrupt: CancellationToken,
    /// This watcher's runs that are not closed, by id.
    pub(super) runs: Mutex<BTreeMap<String, LocalRun>>,
    /// The path of a state that is kept, and could not be pushed at the last try.
    pub(super) unpushed_state: Mutex<Option<String>>,
    /// Tells the loops that a run has begun or ended, or that a hold has.
    pub(super) wake: Notify,
    /// Held while the log is edited and the copy is written.
    pub(super) editing: tokio::sync::Mutex<()>,
    /// Held while runs are closed. Closing waits for Terraform, so it must not keep other runs from editing.
    pub(super) closing: tokio::sync::Mutex<()>,
}

pub(super) fn unix_milliseconds() -> u64 {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    u64::try_from(since_epoch.as_millis()).unwrap_or_default()
}

impl Keeper {
    pub fn new(
        task: Arc<Task>,
        store: Store,
        template_sources: TemplateSources,
        watcher_name: String,
        stats: Arc<TaskStats>,
        interrupt: CancellationToken,
    ) -> Self {
        Self {
            task,
            store,
            template_sources,
            watcher_name,
            stats,
            interrupt,
            runs: Mutex::default(),
            unpushed_state: Mutex::default(),
            wake: Notify::new(),
            editing: Default::default(),
            closing: Default::default(),
        }
    }

    pub(super) fn copy(&self) -> TaskCopy<'_> {
        TaskCopy { task: &self.task, store: &self.store }
    }

    /// Brings the copy and the task's status up to date.
    pub async fn refresh(&self) -> Result<RunLog, Error> {
        self.edit(|_| Ok(())).await
    }

    /// Reads the log, calls `change` on it, and writes it back. That repeats if another watcher writes in between. Then
    /// it brings the copy and the task's status up to date.
    ///
    /// If Consul was rewound, this changes nothing, and fails with [`Error::Held`].
    pub(super) async fn edit(&self, change: impl Fn(&mut RunLog) -> Result<(), Error>) -> Result<RunLog, Error> {
        self.edit_and_copy(Extent::All, change).await
    }

    /// Like [`Self::edit`], for the two edits that every run makes. The refresh that follows each copies the rest.
    pub(super) async fn edit_for_run(
        &self,
        change: impl Fn(&mut RunLog) -> Result<(), Error>,
    ) -> Result<RunLog, Error> {
        self.edit_and_copy(Extent::WithoutProgress, change).await
    }

    async fn edit_and_copy(
        &self,
        extent: Extent,
        change: impl Fn(&mut RunLog) -> Result<(), Error>,
    ) -> Result<RunLog, Error> {
        let _editing = self.editing.lock().await;
        let storage_name = &self.task.storage_name;
        let seen = self.copy().read_seen()?;
        loop {
            let stored = self.store.run_log(storage_name).await?;
            if self.is_consul_rewound(&seen, &stored.value) {
                return Err(self.hold_for_rewind(&seen, stored).await);
            }
            let mut log = stored.value.clone();
            if let Err(error) = change(&mut log) {
                self.publish(&stored.value);
                return Err(error);
            }
            let mut update = self.copy().read_update(&seen, &log, extent).await?;
            let journal_end = update.journal_end();
            if journal_end.is_some() && journal_end != log.journal_end && log.rewind.is_none() {
                log.journal_end = journal_end;
                log.add_step(rules::step(random_id(), None, unix_milliseconds()));
                update.seen.log = log.clone();
            }

            // A restore while the update was being read must not reach the copy. The swap, or a second read, detects one.
            let is_confirmed = if log != stored.value {
                self.store.swap_run_log(storage_name, &log, stored.index).await?
            } else {
                update.seen == seen || self.store.run_log(storage_name).await?.value.continues(&log)
            };
            if is_confirmed {
                self.publish(&log);
                if update.seen != seen {
                    self.copy().write(&update)?;
                }
                return Ok(log);
            }
        }
    }

    /// Whether Consul has less than this watcher has seen. A task that was renamed has another storage name if Consul has lost the rename.
    pub(super) fn is_consul_rewound(&self, seen: &Seen, log: &RunLog) -> bool {
        !log.continues(&seen.log) || seen.storage_name != self.task.storage_name
    }

    /// Holds the task here, and marks the log so that watchers which have seen less hold it too.
    async fn hold_for_rewind(&self, seen: &Seen, stored: Document<RunLog>) -> Error {
        let Document { value: mut log, index } = stored;
        let seen_steps = seen.log.step_count;
        let mark = rules::new_rewind(log.rewind.as_ref(), &self.watcher_name, seen_steps, journal::now());
        let has_new_mark = mark.is_some();
        log.rewind = mark.or(log.rewind);

        let furthest_other = log.rewind.as_ref().filter(|rewind| rewind.seen_steps > seen_steps);
        let watcher = furthest_other.map_or(&self.watcher_name, |rewind| &rewind.watcher);
        let hold = rules::hold_for_rewind(&self.task.name, watcher);
        let reason = hold.reason.clone();
        self.set_safety(Safety { hold: Some(hold), uncertain: seen.log.uncertain.clone() });
        if has_new_mark {
            // The loop tries again each second while the task is held.
            _ = self.store.swap_run_log(&self.task.storage_name, &log, index).await;
        }
        Error::Held(reason)
    }

    /// The notes of runs that this watcher knows nothing of.
    pub(super) fn notes_of_others(&self, log: &RunLog) -> BTreeMap<String, RunNote> {
        let mut notes = log.notes.clone();
        notes.retain(|id, _| !self.runs.lock().contains_key(id));
        notes
    }

    /// Why no run may begin, if that is so.
    pub(super) fn hold(&self, log: &RunLog) -> Option<Hold> {
        if let Some(rewind) = &log.rewind {
            return Some(rules::hold_for_rewind(&self.task.name, &rewind.watcher));
        }
        if let Some(path) = &*self.unpushed_state.lock() {
            return Some(rules::hold_for_unsaved_state(path));
        }
        let (_, note) = self.notes_of_others(log).pop_first()?;
        Some(rules::hold_for_note(&note, self.task.takeover_wait))
    }

    pub(super) fn publish(&self, log: &RunLog) {
        self.set_safety(Safety { hold: self.hold(log), uncertain: log.uncertain.clone() });
    }

    /// The log has room for only so many. The others are named here.
    pub(super) fn report_if_unlisted(&self, uncertainty: &Uncertainty, log: &RunLog) {
        if !log.uncertain.iter().any(|listed| listed.id == uncertainty.id) {
            tracing::error!(task = self.task.name, "{uncertainty}");
        }
    }

    fn set_safety(&self, safety: Safety) {
        let before = self.stats.safety.borrow().clone();
        if safety == before {
            return;
        }
        let task = &self.task.name;
        for uncertainty in safety.uncertain.iter().filter(|uncertainty| !before.uncertain.contains(uncertainty)) {
            tracing::error!(task, "{uncertainty}. Look for them, and then run `task resume {task}`");
        }
        self.stats.safety.send_replace(safety);
        self.wake.notify_waiters();
    }
}
