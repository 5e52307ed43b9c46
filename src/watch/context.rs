//! What the supervisor, its tasks and the API share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::config::Task;
use super::error::Error;
use super::feed::Feed;
use super::notify::Courier;
use super::report::TaskStats;
use super::safekeeping::{Keeper, RunLogIndexes};
use super::sharing::mailbox::{self, ForwardedCommand, Recipient};
use super::sharing::{HistoryWriter, LeaderCommand, PlanIds, Publisher, TaskView};
use super::store::{Control, Locks, Store};
use super::terraform::TemplateSources;
use crate::clients::vault::Vault;
use crate::events::catalog::Catalog;

/// How long a task's driver has to answer a [`LeaderCommand`].
const LEADER_COMMAND_TIMEOUT: Duration = Duration::from_secs(5);

/// The clients and the shared data of one watcher.
pub struct Context {
    /// Whether the watcher keeps following Consul. It is false with `-once` and `-inspect`.
    pub keeps_running: bool,
    /// What other watchers know this one by.
    pub watcher_name: String,
    pub store: Store,
    pub history: Arc<HistoryWriter>,
    pub courier: Arc<Courier>,
    pub vault: Option<Arc<Vault>>,
    pub catalog: Arc<Catalog>,
    /// `None` with `-inspect`, which takes no locks.
    pub locks: Option<Arc<Locks>>,
    /// One permit for each of the `max_concurrent_tasks` slots.
    pub slots: Arc<Semaphore>,
    /// One permit, so that a watcher checks only one state for drift at a time.
    pub drift_check_slot: Semaphore,
    /// Cancelling this interrupts all runs.
    pub interrupt: CancellationToken,
    /// The tasks that have been started, by name.
    pub handles: Mutex<BTreeMap<String, Arc<TaskHandle>>>,
    /// The storage names under which the backend has states. A task's storage name is its name before any rename.
    pub state_names: watch::Sender<BTreeSet<String>>,
    pub run_log_indexes: watch::Sender<RunLogIndexes>,
    pub status: Mutex<WatcherStatus>,
}

/// The part of the status that concerns the whole watcher and not one running task.
#[derive(Clone, Default)]
pub struct WatcherStatus {
    /// Whether the last read of the tasks' controls succeeded.
    pub has_read_consul: bool,
    /// Why the last reload failed, if it did.
    pub reload_error: Option<String>,
    /// The tasks that cannot be started, each with the reason.
    pub rejected_tasks: BTreeMap<String, String>,
    pub states_without_task: BTreeSet<String>,
}

/// A command for a task's driver, and the channel for its reply.
pub type LeaderRequest = (LeaderCommand, oneshot::Sender<Result<PlanIds, Error>>);

/// A task that the supervisor has started.
pub struct TaskHandle {
    pub task: Arc<Task>,
    pub feed: Arc<Feed>,
    pub keeper: Keeper,
    pub publisher: Publisher,
    pub stats: Arc<TaskStats>,
    pub control: watch::Sender<Control>,
    pub leader_commands: mpsc::Sender<LeaderRequest>,
    /// Once this is cancelled, the driver finishes its current runs and begins no others.
    pub stop: CancellationToken,
    /// This is cancelled when the driver has ended.
    pub ended: CancellationToken,
}

impl Context {
    pub fn template_sources(&self) -> TemplateSources {
        TemplateSources { consul: self.store.client.clone(), vault: self.vault.clone() }
    }

    pub fn new_keeper(&self, task: &Arc<Task>, stats: &Arc<TaskStats>) -> Keeper {
        let name = self.watcher_name.clone();
        Keeper::new(
            task.clone(),
            self.store.clone(),
            self.template_sources(),
            name,
            stats.clone(),
            self.interrupt.clone(),
        )
    }

    pub fn new_publisher(&self, task: &Arc<Task>, stats: &Arc<TaskStats>) -> Publisher {
        Publisher::new(
            task.clone(),
            self.store.clone(),
            stats.clone(),
            self.history.clone(),
            self.courier.clone(),
            self.watcher_name.clone(),
        )
    }

    pub async fn view_of(&self, handle: &TaskHandle) -> TaskView {
        TaskView::read(&self.store, &handle.task, &handle.stats).await
    }

    /// Gives `command` to the task's leader, whichever watcher that is.
    pub async fn send_to_leader(&self, handle: &TaskHandle, command: LeaderCommand) -> Result<PlanIds, Error> {
        let lock_holder = handle.stats.summary.borrow().lock_holder.clone();
        match lock_holder {
            Some(leader) => mailbox::send(&self.store, &handle.task.storage_name, &leader, command).await,
            None => handle.send_to_driver(command).await,
        }
    }

    fn handle_by_storage_name(&self, storage_name: &str) -> Option<Arc<TaskHandle>> {
        self.all_handles().into_iter().find(|handle| handle.task.storage_name == storage_name)
    }

    pub fn task_handle(&self, task: &str) -> Result<Arc<TaskHandle>, Error> {
        let handle = self.handles.lock().get(task).cloned();
        handle.ok_or_else(|| Error::NoSuchTask(task.into()))
    }

    pub fn all_handles(&self) -> Vec<Arc<TaskHandle>> {
        self.handles.lock().values().cloned().collect()
    }
}

#[async_trait::async_trait]
impl Recipient for Context {
    fn is_addressee_of(&self, forwarded: &ForwardedCommand) -> bool {
        let handle = self.handle_by_storage_name(&forwarded.task);
        forwarded.leader == self.watcher_name && handle.is_some_and(|handle| handle.stats.summary.borrow().holds_lock)
    }

    async fn carry_out(&self, forwarded: &ForwardedCommand) -> Result<PlanIds, Error> {
        let handle =
            self.handle_by_storage_name(&forwarded.task).ok_or_else(|| Error::NoSuchTask(forwarded.task.clone()))?;
        handle.send_to_driver(forwarded.command.clone()).await
    }
}

impl TaskHandle {
    pub fn is_enabled(&self) -> bool {
        self.control.borrow().enabled.unwrap_or(self.task.enabled)
    }

    /// Sends `command` to the task's driver, and waits until the driver has accepted or refused it.
    async fn send_to_driver(&self, command: LeaderCommand) -> Result<PlanIds, Error> {
        let (reply_sender, reply) = oneshot::channel();
        // If the driver has ended, this drops `reply_sender`, so the wait below fails at once.
        _ = self.leader_commands.send((command, reply_sender)).await;
        match timeout(LEADER_COMMAND_TIMEOUT, reply).await {
            Ok(Ok(result)) => {
                // Every watcher must show the effect before the operator has the answer.
                self.publisher.flush().await;
                result
            }
            _ => Err(Error::Refused("the task is starting or stopping; try again".into())),
        }
    }
}
