//! What a task's feed shares with its runner.

use tokio::sync::watch;
use tokio::time::Instant;

use super::config::Task;
use super::{Mode, Watcher};
use crate::services::quiescence::Burst;

#[derive(Clone, Default)]
pub struct Link {
    /// How the last look went. `None` until the first.
    pub looked: watch::Sender<Option<Result<(), String>>>,
    /// The changes that the task has not taken up yet.
    pub burst: watch::Sender<Option<Burst>>,
}

impl Link {
    pub fn note_change(&self, at: Instant) {
        self.burst.send_modify(|burst| *burst = Some(burst.map_or(Burst::at(at), |burst| burst.extended(at))));
    }

    /// Logs a problem when it begins and when it ends, and not on every retry.
    pub fn publish(&self, watcher: &Watcher, task: &Task, outcome: Result<(), String>) {
        let error = outcome.clone().err();
        watcher.status.update(&task.name, |record| record.catalog_readable = error.is_none());
        match (self.looked.send_replace(Some(outcome)).and_then(Result::err), error) {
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
