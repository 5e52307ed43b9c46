//! What one task has done since this watcher started.

use std::collections::{BTreeMap, VecDeque};
use std::time::SystemTime;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::run::{Run, RunOutcome, merge_runs};
use super::safety::Safety;
use super::summary::Summary;
use crate::events::journal;
use crate::events::services::entry::Kind;

/// A task's status has this many runs, as in CTS.
pub const LATEST_RUNS: usize = 5;

#[derive(Clone, Default)]
pub struct Totals {
    /// The most recent runs, the latest first.
    pub runs: VecDeque<Run>,
    pub successes: u64,
    pub failures: u64,
    /// When a run last succeeded, in Unix seconds.
    pub last_success: u64,
    /// How many changes of each kind this watcher has journaled.
    pub journaled: BTreeMap<String, u64>,
}

#[derive(Default)]
pub struct TaskStats {
    pub totals: Mutex<Totals>,
    pub summary: watch::Sender<Summary>,
    pub safety: watch::Sender<Safety>,
}

impl TaskStats {
    pub fn count_journaled(&self, kind: Kind) {
        *self.totals.lock().journaled.entry(kind.name()).or_default() += 1;
    }

    /// A problem that keeps the task from running counts as a failed run, as in CTS.
    pub fn count_problem(&self, message: &str) {
        let run = Run::ending_now(SystemTime::now(), Some(message.into()));
        self.count_run(Run { is_problem: true, ..run });
    }

    /// The problems are over, so the status is that of the real runs again.
    pub fn drop_problems(&self) {
        self.totals.lock().runs.retain(|run| !run.is_problem);
    }

    pub fn count_run(&self, run: Run) {
        let mut totals = self.totals.lock();
        match run.outcome {
            RunOutcome::Succeeded => {
                totals.successes += 1;
                totals.last_success = journal::now();
            }
            RunOutcome::Failed => totals.failures += 1,
            RunOutcome::Planned => return,
        }
        // At most two problems in a row are kept, so that they do not push the last real run out of the list.
        if run.is_problem && totals.runs.get(1).is_some_and(|earlier| earlier.is_problem) {
            totals.runs.pop_front();
        }
        totals.runs.push_front(run);
        totals.runs.truncate(LATEST_RUNS);
    }

    /// Adds the latest runs of the leaders before this one.
    pub fn adopt_runs(&self, earlier_runs: Vec<Run>) {
        let mut totals = self.totals.lock();
        let own_runs = std::mem::take(&mut totals.runs);
        totals.runs = merge_runs(own_runs.into(), earlier_runs, LATEST_RUNS).into();
    }
}
