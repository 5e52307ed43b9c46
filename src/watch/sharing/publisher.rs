//! Keeps a task's [`SharedStatus`] up to date while this watcher leads the task, and sends the task's notifications.
//!
//! A watcher's *term* begins when it has the lock and has read the document. It ends when another watcher has the lock
//! or has written the document. So it outlasts a pause of the task, and an outage of Consul. A task that is
//! blocked on every watcher has no leader, so then the first watcher to write the document has the term.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::shared_history::HistoryWriter;
use super::shared_status::SharedStatus;
use crate::watch::config::{Task, Topic};
use crate::watch::error::Error;
use crate::watch::notify::{Announcer, Courier, Delivery, Message};
use crate::watch::report::{Phase, Run, Summary, TaskStats};
use crate::watch::store::Store;

/// A burst of changes is written in one go, this long after its first change.
const PUBLISH_DELAY: Duration = Duration::from_millis(250);
/// How often to try again while Consul fails, or while a message may become due.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A message that says that Consul is away must not wait for Consul.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a command, or the end of a task, waits for the document to be written.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Publisher {
    task: Arc<Task>,
    store: Store,
    stats: Arc<TaskStats>,
    history: Arc<HistoryWriter>,
    courier: Arc<Courier>,
    watcher_name: String,
    term: Mutex<Option<Term>>,
}

struct Term {
    /// The document as Consul has it.
    stored: SharedStatus,
    index: u64,
    announcer: Announcer,
    /// Messages that are sent once it is clear that the term has not ended.
    new_deliveries: Vec<Delivery>,
}

enum WriteOutcome {
    Written,
    /// Another watcher has written the document.
    TermHasEnded,
}

impl Publisher {
    pub fn new(
        task: Arc<Task>,
        store: Store,
        stats: Arc<TaskStats>,
        history: Arc<HistoryWriter>,
        courier: Arc<Courier>,
        watcher_name: String,
    ) -> Self {
        Self { task, store, stats, history, courier, watcher_name, term: Mutex::default() }
    }

    pub async fn keep_publishing(&self) -> Infallible {
        let mut summaries = self.stats.summary.subscribe();
        let mut finished_deliveries = self.courier.finished.subscribe();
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
            let must_poll =
                problem.is_some() || self.term.lock().await.as_ref().is_some_and(|term| term.announcer.is_waiting());
            tokio::select! {
                _ = summaries.changed() => {}
                _ = finished_deliveries.changed() => {}
                () = sleep(POLL_INTERVAL), if must_poll => {}
            }
            sleep(PUBLISH_DELAY).await;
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
            let has_other_leader = summary.lock_holder.is_some();
            if has_other_leader {
                self.end_term(current_term.take());
                return Ok(());
            }
            let term = match &mut *current_term {
                Some(term) => term,
                None if self.may_begin_term(&summary).await? => current_term.insert(self.begin_term().await?),
                None => return Ok(()),
            };
            self.announce(term, &summary);
            let result = self.write(term, summary).await;
            if matches!(result, Ok(WriteOutcome::TermHasEnded)) {
                self.end_term(current_term.take());
                continue;
            }
            // Messages are sent even if Consul has failed, because they may report that failure.
            self.courier.enqueue(std::mem::take(&mut term.new_deliveries));
            return result.map(drop);
        }
    }

    async fn may_begin_term(&self, summary: &Summary) -> Result<bool, Error> {
        if summary.holds_lock {
            return Ok(true);
        }
        let has_news = summary.phase == Phase::Blocked && self.courier.has_receivers();
        Ok(has_news && !self.store.has_leader(&self.task.storage_name).await?)
    }

    async fn begin_term(&self) -> Result<Term, Error> {
        let document = self.store.shared_status(&self.task.storage_name).await?;
        let stored = document.value.unwrap_or_default();
        self.stats.adopt_runs(stored.runs.clone());
        Ok(Term {
            announcer: Announcer::new(stored.announced.clone()),
            new_deliveries: if self.courier.has_receivers() { stored.undelivered.clone() } else { Vec::new() },
            stored,
            index: document.index,
        })
    }

    fn end_term(&self, term: Option<Term>) {
        let Some(term) = term else { return };
        self.courier.withdraw(&term.stored.undelivered);
        // This watcher may have reported an outage of Consul, and been unable to store that. The next leader does not
        // know, so this one reports the recovery, unless the report of the outage is itself still unsent.
        if term.new_deliveries.is_empty() && term.announcer.owes_recovery(&term.stored.announced) {
            self.courier.enqueue(self.deliveries(Topic::Recovery, &Summary::default()));
        }
    }

    fn announce(&self, term: &mut Term, summary: &Summary) {
        if !self.courier.has_receivers() {
            return;
        }
        for topic in term.announcer.update(summary, Instant::now()) {
            term.new_deliveries.extend(self.deliveries(topic, summary));
        }
    }

    fn deliveries(&self, topic: Topic, summary: &Summary) -> Vec<Delivery> {
        self.courier.deliveries_of(&Message::about_task(topic, &self.task.name, summary, &self.watcher_name))
    }

    async fn write(&self, term: &mut Term, summary: Summary) -> Result<WriteOutcome, Error> {
        let mut status = term.stored.clone();
        if summary.holds_lock {
            status.set_summary(summary);
        }
        status.runs =
            self.stats.totals.lock().runs.iter().filter(|run| !run.is_problem).map(Run::for_sharing).collect();
        status.announced = term.announcer.announced.clone();
        status.undelivered = [self.courier.undelivered_about(&self.task.name), term.new_deliveries.clone()].concat();
        if status == term.stored {
            return Ok(WriteOutcome::Written);
        }

        // The status names runs, and a standby must be able to look them up.
        self.history.flush().await;
        let key = self.store.status_key(&self.task.storage_name);
        let swap = timeout(WRITE_TIMEOUT, self.store.swap(&key, status.to_bytes(), term.index)).await;
        let Some(index) = swap.map_err(|_| Error::Refused("Consul does not answer".into()))?? else {
            return Ok(WriteOutcome::TermHasEnded);
        };
        term.stored = status;
        term.index = index;
        Ok(WriteOutcome::Written)
    }
}
