//! The latest runs and commands of each task. Every watcher adds its own, so they outlast a restart and a failover.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::view::READ_TIMEOUT;
use crate::text::escape_controls;
use crate::watch::config::Task;
use crate::watch::error::Error;
use crate::watch::report::{CommandRecord, KEPT_RUNS, Run, merge_runs};
use crate::watch::store::{MAX_PACKED_BYTES, Store, pack};

const KEPT_COMMANDS: usize = 200;
/// The watcher's log names all the plans of a command, and its record this many.
const MAX_PLANS_OF_COMMAND: usize = 20;
/// A burst of runs is written in one go, this long after its first one.
const WRITE_DELAY: Duration = Duration::from_millis(500);
const RETRY_DELAY: Duration = Duration::from_secs(2);

/// Both lists have the latest first.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SharedHistory {
    pub runs: Vec<Run>,
    pub commands: Vec<CommandRecord>,
}

impl SharedHistory {
    /// Adding the same records twice changes nothing, so a write whose outcome is not known can be repeated.
    fn add(&mut self, other: Self) {
        self.runs = merge_runs(other.runs, std::mem::take(&mut self.runs), KEPT_RUNS);
        self.commands.extend(other.commands);
        self.commands.sort_by(|a, b| (&b.time, &b.id).cmp(&(&a.time, &a.id)));
        self.commands.dedup();
        self.commands.truncate(KEPT_COMMANDS);
    }

    /// The bytes to store. If there would be too many, the oldest records are left out.
    fn into_bytes(mut self) -> Vec<u8> {
        loop {
            let bytes = pack(&self);
            if bytes.len() <= MAX_PACKED_BYTES {
                return bytes;
            }
            if self.runs.is_empty() {
                self.commands.truncate(self.commands.len() / 2);
            }
            self.runs.truncate(self.runs.len() / 2);
        }
    }
}

/// Keeps this watcher's records until Consul has them.
pub struct HistoryWriter {
    store: Store,
    /// By the task's storage name.
    unwritten: Mutex<BTreeMap<String, SharedHistory>>,
    added: Notify,
}

impl HistoryWriter {
    pub fn new(store: Store) -> Self {
        Self { store, unwritten: Mutex::default(), added: Notify::new() }
    }

    pub fn add_run(&self, task: &Task, run: &Run) {
        self.add(&task.storage_name, SharedHistory { runs: vec![run.for_sharing()], commands: Vec::new() });
    }

    /// Logs the command, and returns when other watchers can see it, or when Consul has failed to answer.
    pub async fn add_command(&self, task: &str, storage_name: &str, mut command: CommandRecord) {
        let plans = if command.plans.is_empty() {
            String::new()
        } else {
            format!(", for the plan {}", command.plans.join(", "))
        };
        let element = command.element.as_deref();
        tracing::info!(task, element, "`task {}` by {}{plans}", command.command, escape_controls(&command.by));
        if command.plans.len() > MAX_PLANS_OF_COMMAND {
            let left_out = command.plans.drain(MAX_PLANS_OF_COMMAND..).count();
            command.plans.push(format!("and {left_out} more"));
        }
        self.add(storage_name, SharedHistory { runs: Vec::new(), commands: vec![command] });
        self.flush().await;
    }

    /// What Consul has, and what this watcher has yet to write. While Consul does not answer, it is only the latter.
    pub async fn read(&self, task: &Task) -> SharedHistory {
        let mut history = self.unwritten.lock().get(&task.storage_name).cloned().unwrap_or_default();
        if let Ok(Ok(document)) = timeout(READ_TIMEOUT, self.store.read_packed(&self.key(&task.storage_name))).await {
            history.add(document.value.unwrap_or_default());
        }
        history
    }

    /// Never returns.
    pub async fn keep_writing(&self) {
        loop {
            self.added.notified().await;
            sleep(WRITE_DELAY).await;
            let mut has_logged_problem = false;
            while let Err(error) = self.write_all().await {
                if !has_logged_problem {
                    tracing::warn!("other watchers do not see the latest runs and commands: {error}; trying again");
                    has_logged_problem = true;
                }
                sleep(RETRY_DELAY).await;
            }
        }
    }

    /// Writes the records now, if Consul answers soon.
    pub async fn flush(&self) {
        _ = timeout(READ_TIMEOUT, self.write_all()).await;
    }

    fn add(&self, storage_name: &str, records: SharedHistory) {
        self.unwritten.lock().entry(storage_name.into()).or_default().add(records);
        self.added.notify_one();
    }

    /// A task whose records cannot be written does not hold up those of the others.
    async fn write_all(&self) -> Result<(), Error> {
        let unwritten = self.unwritten.lock().clone();
        let mut result = Ok(());
        for (storage_name, records) in unwritten {
            match self.write(&storage_name, &records).await {
                Ok(()) => self.forget_written(&storage_name, &records),
                Err(error) => result = Err(error),
            }
        }
        result
    }

    async fn write(&self, storage_name: &str, records: &SharedHistory) -> Result<(), Error> {
        let key = self.key(storage_name);
        loop {
            let document = self.store.read_packed::<SharedHistory>(&key).await?;
            let mut history = document.value.unwrap_or_default();
            history.add(records.clone());
            if self.store.swap(&key, history.into_bytes(), document.index).await?.is_some() {
                return Ok(());
            }
        }
    }

    /// Records that were added during the write stay.
    fn forget_written(&self, storage_name: &str, written: &SharedHistory) {
        let mut unwritten = self.unwritten.lock();
        if let Some(records) = unwritten.get_mut(storage_name) {
            records.runs.retain(|run| !written.runs.contains(run));
            records.commands.retain(|command| !written.commands.contains(command));
        }
        unwritten.retain(|_, records| !records.runs.is_empty() || !records.commands.is_empty());
    }

    fn key(&self, storage_name: &str) -> String {
        format!("{}/sluice-history/{storage_name}", self.store.kv_path)
    }
}
