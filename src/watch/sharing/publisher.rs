//! Keeps a task's [`SharedStatus`] up to date while this watcher leads the task.
//!
//! A watcher's *term* begins when it has the lock and has read the document. It ends when another watcher has the lock
//! or has written the document. So it outlasts a pause of the task, and an outage of Consul.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::shared_status::SharedStatus;
use crate::watch::config::Task;
use crate::watch::error::Error;
use crate::watch::report::{Run, Summary, TaskStats};
use crate::watch::store::Store;

/// A burst of changes is written in one go, this long after its first change.
const PUBLISH_DELAY: Duration = Duration::from_millis(250);
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// How long a command, or the end of a task, waits for the document to be written.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Publisher {
    task: Arc<Task>,
    store: Store,
    stats: Arc<TaskStats>,
    term: Mutex<Option<Term>>,
}

struct Term {
    /// The document as Consul has it.
    stored: SharedStatus,
    index: u64,
}

impl Publisher {
    pub fn new(task: Arc<Task>, store: Store, stats: Arc<TaskStats>) -> Self {
        Self { task, store, stats, term: Mutex::default() }
    }

    pub async fn keep_publishing(&self) -> Infallible {
        let mut summaries = self.stats.summary.subscribe();
        let mut logged_problem = None;
        loop {
            let problem = self.publish().await.err().map(|error| error.to_string());
            let is_blocked = summaries.borrow().problem.is_some();
            if let Some(problem) = &problem
                && logged_problem.as_ref() != Some(problem)
                && !is_blocked
            {
                tracing::warn!(task = self.task.name, "other watchers may show an old status: {problem}; trying again");
            }
            if problem.is_some() {
                sleep(RETRY_DELAY).await;
            } else {
                _ = summaries.changed().await;
                sleep(PUBLISH_DELAY).await;
            }
            logged_problem = problem;
        }
    }

    /// Writes the document now, if Consul answers soon.
    pub async fn flush(&self) {
        _ = timeout(FLUSH_TIMEOUT, self.publish()).await;
    }

    async fn publish(&self) -> Result<(), Error> {
        let mut current_term = self.term.lock().await;
        loop {
            let summary = self.stats.summary.borrow().clone();
            if summary.lock_holder.is_some() {
                *current_term = None;
                return Ok(());
            }
            let term = match &mut *current_term {
                Some(term) => term,
                None if summary.holds_lock => current_term.insert(self.begin_term().await?),
                None => return Ok(()),
            };
            if self.write(term, summary).await? {
                return Ok(());
            }
            *current_term = None;
        }
    }

    async fn begin_term(&self) -> Result<Term, Error> {
        let document = self.store.shared_status(&self.task.storage_name).await?;
        let stored = document.value.unwrap_or_default();
        self.stats.adopt_runs(stored.runs.clone());
        Ok(Term { stored, index: document.index })
    }

    /// Returns false if someone else has written the document.
    async fn write(&self, term: &mut Term, summary: Summary) -> Result<bool, Error> {
        let mut status = term.stored.clone();
        if summary.holds_lock {
            status.set_summary(summary);
        }
        status.runs =
            self.stats.totals.lock().runs.iter().filter(|run| !run.is_problem).map(Run::for_sharing).collect();
        if status == term.stored {
            return Ok(true);
        }
        let key = self.store.status_key(&self.task.storage_name);
        let Some(index) = self.store.swap(&key, status.to_bytes(), term.index).await? else { return Ok(false) };
        term.stored = status;
        term.index = index;
        Ok(true)
    }
}
