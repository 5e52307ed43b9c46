//! A task as any watcher shows it: what its leader knows, whether or not that is this watcher.

use std::time::Duration;

use tokio::time::timeout;

use super::shared_status::SharedStatus;
use crate::watch::config::Task;
use crate::watch::report::{LATEST_RUNS, Phase, Run, Summary, TaskStats, merge_runs, status_of};
use crate::watch::store::Store;

/// A status must be given even while Consul does not answer.
pub(super) const READ_TIMEOUT: Duration = Duration::from_secs(2);

pub struct TaskView {
    /// What the task is doing on this watcher. It is `Standby` if another one leads.
    pub own_phase: Phase,
    /// The other watcher that holds the lock.
    pub lock_holder: Option<String>,
    /// Whether this watcher holds the lock.
    pub is_leader: bool,
    pub summary: Summary,
    /// The runs that the status goes by, the latest first.
    pub runs: Vec<Run>,
}

impl TaskView {
    pub async fn read(store: &Store, task: &Task, stats: &TaskStats) -> Self {
        let summary = stats.summary.borrow().clone();
        let mut view = Self {
            own_phase: summary.phase,
            lock_holder: summary.lock_holder.clone(),
            is_leader: summary.holds_lock,
            runs: stats.totals.lock().runs.clone().into(),
            summary,
        };
        if view.is_leader || view.summary.problem.is_some() {
            return view;
        }
        match timeout(READ_TIMEOUT, store.shared_status(&task.storage_name)).await {
            Ok(Ok(document)) => view.add(document.value.unwrap_or_default()),
            Ok(Err(error)) => view.summary.problem = Some(error.to_string()),
            Err(_) => view.summary.problem = Some("Consul does not answer, so the leader's status is not known".into()),
        }
        view
    }

    pub fn status(&self) -> &'static str {
        status_of(&self.summary, &self.runs)
    }

    fn add(&mut self, shared: SharedStatus) {
        self.runs = merge_runs(std::mem::take(&mut self.runs), shared.runs, LATEST_RUNS);
        // With no leader, as when the task is paused, nothing of what the last one was doing is still under way.
        if self.lock_holder.is_none() {
            self.summary.view_start = shared.summary.view_start;
            self.summary.handover = shared.summary.handover;
            return;
        }
        let own = std::mem::replace(&mut self.summary, shared.summary);
        // A standby can know of a restore of Consul before the leader does.
        self.summary.needs_resume |= own.needs_resume;
        for hold in own.holding {
            if !self.summary.holding.contains(&hold) {
                self.summary.holding.push(hold);
            }
        }
    }
}
