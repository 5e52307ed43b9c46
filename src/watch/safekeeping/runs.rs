//! Begins this watcher's runs, and closes them.
//!
//! A run is *closed* when its note is cleared: its state is saved, or it has become an uncertainty.

use std::time::Duration;

use tokio::time::Instant;

use super::copy::digest_of_state;
use super::keeper::{Keeper, unix_milliseconds};
use super::local_run::LocalRun;
use super::rules;
use crate::text::random_id;
use crate::watch::error::Error;
use crate::watch::store::{RunLog, RunNote, Uncertainty, shortened};
use crate::watch::terraform::{ApplyEnd, Fit, Folder, RunLimits, StateFate, objects_in};

/// A backend that hangs must not hold a push for good.
const PUSH_TIMEOUT: Duration = Duration::from_secs(120);

pub struct RunDescription {
    pub workspace: String,
    pub element: Option<String>,
    /// The keys of the instances, services or KV entries that the run is for.
    pub keys: Vec<String>,
}

// What a task calls.
impl Keeper {
    /// Takes up the runs that an earlier watcher has left in the task's folder. This comes before any other call.
    pub fn load_unclosed_runs(&self) -> Result<(), Error> {
        let runs = LocalRun::read_all(&self.task)?;
        self.runs.lock().extend(runs.into_iter().map(|run| (run.id.clone(), run)));
        Ok(())
    }

    /// Closes the runs that have ended. Returns the log, or [`Error::Held`] if no run may begin.
    pub async fn require_no_hold(&self) -> Result<RunLog, Error> {
        self.close_ended_runs().await?;
        self.edit(|log| self.refuse_if_held(log)).await
    }

    /// Notes a run in Consul, and returns its id. Whether or not the run takes place, [`Self::end_run`] must follow.
    pub async fn begin_run(&self, description: RunDescription) -> Result<String, Error> {
        let RunDescription { workspace, element, keys } = description;
        if self.runs.lock().values().any(|run| run.note.workspace == workspace) {
            return Err(Error::Refused("the last run on this state is not closed in Consul yet".into()));
        }
        let copy_id = self.copy().read_seen()?.copy_id;
        let mut run = LocalRun {
            id: random_id(),
            state_before: digest_of_state(&self.copy().read_state(&workspace)?.state),
            note: RunNote {
                watcher: self.watcher_name.clone(),
                workspace,
                element,
                keys: shortened(keys),
                heartbeat: 0,
            },
            end: None,
            selection: None,
            is_under_way: true,
        };
        run.write(&self.task)?;
        self.runs.lock().insert(run.id.clone(), run.clone());
        self.wake.notify_waiters();

        let add_note = |log: &mut RunLog| {
            self.refuse_if_held(log)?;
            rules::add_note(log, &run, &copy_id, unix_milliseconds());
            Ok(())
        };
        if let Err(error) = self.edit_for_run(add_note).await {
            // The note may have been written in spite of the error.
            self.end_run(&run.id, ApplyEnd::nothing_applied(), None);
            return Err(error);
        }
        Ok(run.id)
    }

    /// Writes down how a run has ended. Call this while the file with Terraform's output is still locked, because
    /// that file has the only other copy of an unsaved state. [`Self::close_ended_runs`] does the rest.
    pub fn end_run(&self, id: &str, end: ApplyEnd, selection: Option<String>) {
        let mut runs = self.runs.lock();
        let Some(run) = runs.get_mut(id) else { return };
        let task = &self.task.name;
        if end.fate == StateFate::Unsaved {
            let path = run.state_path(&self.task);
            let path = path.display();
            tracing::warn!(task, "Terraform could not save its state. It is kept in {path} until it can be pushed");
        }
        run.end = Some(end);
        run.selection = selection;
        run.is_under_way = false;
        if let Err(error) = run.write(&self.task) {
            tracing::error!(task, "the end of a run is kept only in memory, so do not stop this watcher: {error}");
        }
        self.wake.notify_waiters();
    }

    pub async fn close_ended_runs(&self) -> Result<(), Error> {
        let _closing = self.closing.lock().await;
        let ended_runs: Vec<_> = self.runs.lock().values().filter(|run| !run.is_under_way).cloned().collect();
        for run in ended_runs {
            self.close(run).await?;
        }
        Ok(())
    }

    fn refuse_if_held(&self, log: &RunLog) -> Result<(), Error> {
        match self.hold(log) {
            Some(hold) => Err(Error::Held(hold.reason)),
            None => Ok(()),
        }
    }
}

// Closing one run.
impl Keeper {
    async fn close(&self, run: LocalRun) -> Result<(), Error> {
        let end = match run.end.clone() {
            Some(end) => end,
            None => self.wait_for_leftover_terraform(&run).await?,
        };
        let why_uncertain = match end.fate {
            StateFate::Saved => self.why_save_was_undone(&run, &end).await?,
            StateFate::Unsaved => self.push(&run.id, &end).await?,
            StateFate::Lost => Some("Terraform ended without saving its state".into()),
        };
        let uncertainty = why_uncertain.map(|reason| {
            let resources = [&end.begun.added[..], &end.begun.changed].concat();
            Uncertainty { resources, ..rules::uncertainty_of(&run.id, &run.note, reason) }
        });

        let clear_note = |log: &mut RunLog| {
            if run.selection.is_some() && log.notes.contains_key(&run.id) {
                log.selection.clone_from(&run.selection);
            }
            rules::clear_note(log, &run.id, unix_milliseconds());
            if let Some(uncertainty) = &uncertainty {
                log.add_uncertainty(uncertainty.clone());
            }
            Ok(())
        };
        let log = self.edit_for_run(clear_note).await?;
        if let Some(uncertainty) = &uncertainty {
            self.report_if_unlisted(uncertainty, &log);
        }
        run.delete(&self.task);
        self.runs.lock().remove(&run.id);
        Ok(())
    }

    /// Waits for the Terraform process of a watcher that was killed, and reads from its log how it has ended.
    async fn wait_for_leftover_terraform(&self, run: &LocalRun) -> Result<ApplyEnd, Error> {
        let folder = Folder::open(&self.task, self.template_sources.clone()).await?;
        let limits = RunLimits { timeout: None, lock: None, interrupt: self.interrupt.clone() };
        let mut runner = folder.lock_state(&run.note.workspace, &limits).await?;
        let end = runner.end_of_leftover_apply()?;
        self.end_run(&run.id, end.clone(), None);
        Ok(end)
    }

    /// A restore can undo a save before any watcher has copied the state. Returns the reason if that has happened.
    async fn why_save_was_undone(&self, run: &LocalRun, end: &ApplyEnd) -> Result<Option<String>, Error> {
        let copy = self.copy();
        let has_states_in_this_consul = !copy.read_state(&self.task.storage_name)?.state.values.is_empty();
        if !end.has_added || !has_states_in_this_consul {
            return Ok(None);
        }
        if !self.is_missing_from_state(run, end).await? {
            return Ok(None);
        }
        // While Consul is rewound this fails, because the copy may yet be put back.
        self.refresh().await?;
        let is_undone = self.is_missing_from_state(run, end).await?;
        Ok(is_undone.then(|| "Consul was restored just after the run had saved its state".into()))
    }

    /// Whether the state in Consul lacks what the run has added.
    async fn is_missing_from_state(&self, run: &LocalRun, end: &ApplyEnd) -> Result<bool, Error> {
        let state = self.copy().state_in_consul(&run.note.workspace).await?;
        let is_as_before =
            !state.is_denied && (state.has_no_resources() || digest_of_state(&state) == run.state_before);
        if !is_as_before {
            return Ok(false);
        }
        // A resource that was deleted by hand and made again with the same id leaves the state as it was.
        let has_all_that_was_added =
            !end.added_objects.is_empty() && end.added_objects.is_subset(&objects_in(&state.to_json()));
        Ok(!has_all_that_was_added)
    }

    /// Pushes an unsaved state. Returns the reason if it can never be pushed. While it cannot be yet, the task is held.
    async fn push(&self, id: &str, end: &ApplyEnd) -> Result<Option<String>, Error> {
        let Some(run) = self.runs.lock().get(id).cloned() else { return Ok(None) };
        let path = run.state_path(&self.task).display().to_string();
        let log = self.refresh().await?;
        if log.rewind.is_some() {
            self.refuse_if_held(&log)?;
        }
        let result = match run.unsaved_state(&self.task)? {
            // Without its note, another watcher may be running on this state.
            Some(state) if log.notes.contains_key(id) => self.push_if_it_fits(&run, &state, end).await,
            _ => Ok(Fit::Conflict),
        };
        *self.unpushed_state.lock() = result.is_err().then(|| path.clone());
        self.publish(&log);

        if result? == Fit::Conflict {
            let watcher = &self.watcher_name;
            return Ok(Some(format!("a state that was kept no longer fits. The watcher {watcher:?} has it in {path}")));
        }
        tracing::info!(task = self.task.name, "the state that was kept is saved now");
        self.end_run(id, ApplyEnd { fate: StateFate::Saved, unsaved_state: None, ..end.clone() }, None);
        run.delete_unsaved_state(&self.task);
        Ok(None)
    }

    async fn push_if_it_fits(&self, run: &LocalRun, state: &str, end: &ApplyEnd) -> Result<Fit, Error> {
        let folder = Folder::open(&self.task, self.template_sources.clone()).await?;
        let timeout = Some((PUSH_TIMEOUT, Instant::now() + PUSH_TIMEOUT));
        let limits = RunLimits { timeout, lock: None, interrupt: self.interrupt.clone() };
        let push = async || {
            let runner = folder.lock_state(&run.note.workspace, &limits).await?;
            runner.push_state_if_it_fits(state, end.begun.destroyed.len()).await
        };
        match push().await {
            Err(error) if error.needs_init() => {
                folder.lock_state(&self.task.storage_name, &limits).await?.init_with_existing_states().await?;
                push().await
            }
            result => result,
        }
    }
}
