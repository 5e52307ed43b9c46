//! Starts, replaces and stops the feed and the driver of each task.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::watch::config::Task;
use crate::watch::context::{Context, TaskHandle};
use crate::watch::feed::Feed;
use crate::watch::report::TaskStats;
use crate::watch::store::{Control, Controls};
use crate::watch::task;

/// How many commands can wait for one driver.
const COMMAND_QUEUE_SIZE: usize = 16;

pub struct RunningTasks {
    context: Arc<Context>,
    drivers: JoinSet<DriverResult>,
    /// The `ended` token of the latest driver for each storage name.
    latest_drivers: BTreeMap<String, CancellationToken>,
    /// The loop of each task's feed, by the task's name. Removing an entry ends the loop.
    feeds: BTreeMap<String, AbortOnDropHandle<()>>,
}

pub struct DriverResult {
    task_name: String,
    has_succeeded: bool,
}

impl RunningTasks {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, drivers: JoinSet::new(), latest_drivers: BTreeMap::new(), feeds: BTreeMap::new() }
    }

    /// Starts those of `tasks` that are new, replaces those that have changed, and stops any task that is not among
    /// them. Each task is given its current control.
    pub fn update(&mut self, tasks: Vec<Task>, mut controls: Controls, working_dir: &Path) {
        let mut old_handles = self.context.handles.lock().clone();
        let mut new_handles = BTreeMap::new();
        for task in tasks {
            let name = task.name.clone();
            let mut control = controls.remove(&name).unwrap_or_default();
            // `enabled` is not part of a task's signature, so a running task learns of a change through its control.
            control.enabled = control.enabled.or(Some(task.enabled));

            let handle = match old_handles.remove(&name) {
                Some(unchanged) if unchanged.task.signature() == task.signature() => unchanged,
                Some(outdated) => {
                    tracing::info!(task = name, "the task has changed");
                    outdated.stop.cancel();
                    self.start(task, &control, outdated.stats.clone(), working_dir)
                }
                None => self.start(task, &control, Arc::default(), working_dir),
            };
            handle.control.send_if_modified(|current| {
                let has_changed = *current != control;
                *current = control;
                has_changed
            });
            new_handles.insert(name, handle);
        }

        for (name, removed) in old_handles {
            tracing::info!(task = name, "the task is removed; its state and its journal stay");
            removed.stop.cancel();
            self.feeds.remove(&name);
        }
        *self.context.handles.lock() = new_handles;
    }

    /// Tells each driver to finish its current runs and to begin no others.
    pub fn stop_all(&self) {
        for handle in self.context.all_handles() {
            handle.stop.cancel();
        }
    }

    /// Waits until a driver ends, or returns `None` if none is left. If the driver panicked, so does this.
    pub async fn join_next(&mut self) -> Option<DriverResult> {
        match self.drivers.join_next().await? {
            Ok(result) => Some(result),
            Err(error) => std::panic::resume_unwind(error.into_panic()),
        }
    }

    /// Waits until all drivers have ended, and adds the names of the tasks that failed to `failed_tasks`.
    pub async fn join_all(&mut self, failed_tasks: &mut Vec<String>) {
        while let Some(result) = self.join_next().await {
            if !result.has_succeeded {
                failed_tasks.push(result.task_name);
            }
        }
    }

    fn start(&mut self, task: Task, control: &Control, stats: Arc<TaskStats>, working_dir: &Path) -> Arc<TaskHandle> {
        let task = Arc::new(task);
        let feed = self.start_feed(&task, &stats);
        let (command_sender, command_receiver) = mpsc::channel(COMMAND_QUEUE_SIZE);
        let handle = Arc::new(TaskHandle {
            task: task.clone(),
            feed,
            keeper: self.context.new_keeper(&task, &stats),
            publisher: self.context.new_publisher(&task, &stats),
            stats,
            control: watch::Sender::new(control.clone()),
            leader_commands: command_sender,
            stop: CancellationToken::new(),
            ended: CancellationToken::new(),
        });

        let previous_driver = self.latest_drivers.insert(task.storage_name.clone(), handle.ended.clone());
        let old_folder = control.renamed_from.as_ref().map(|name| working_dir.join(name));
        let context = self.context.clone();
        let driver_handle = handle.clone();
        self.drivers.spawn(async move {
            let _cancel_when_ended = driver_handle.ended.clone().drop_guard();
            wait_for_earlier_drivers(&context, &task, previous_driver).await;
            let keeper = &driver_handle.keeper;
            let moved = old_folder.map_or(Ok(()), |old_folder| move_renamed_folder(&old_folder, &task.folder));
            if let Err(problem) = moved.and_then(|()| keeper.load_unclosed_runs().map_err(|error| error.to_string())) {
                tracing::error!(task = task.name, "the task is not started: {problem}");
                return DriverResult { task_name: task.name.clone(), has_succeeded: false };
            }
            let upkeep =
                keeper.keep_up(context.run_log_indexes.subscribe(), driver_handle.feed.last_change.subscribe());
            let has_succeeded = tokio::select! {
                has_succeeded = task::drive(context.clone(), driver_handle.clone(), command_receiver) => has_succeeded,
                never = upkeep => match never {},
                never = driver_handle.publisher.keep_publishing() => match never {},
                never = task::disable_when_all_is_destroyed(&context, &driver_handle) => match never {},
            };
            keeper.finish().await;
            DriverResult { task_name: task.name.clone(), has_succeeded }
        });
        handle
    }

    /// Starts a feed for `task`, and ends the one that it had before.
    fn start_feed(&mut self, task: &Arc<Task>, stats: &Arc<TaskStats>) -> Arc<Feed> {
        let may_write = true;
        let feed = Arc::new(Feed::new(task, &self.context.catalog, &self.context.store, stats, may_write));
        let feed_loop = if self.context.keeps_running {
            tokio::spawn(feed.clone().follow())
        } else {
            tokio::spawn(feed.clone().read_once())
        };
        self.feeds.insert(task.name.clone(), AbortOnDropHandle::new(feed_loop));
        feed
    }
}

/// Waits for the driver that used the same state before. With `-once`, it also waits for the tasks in `after`.
async fn wait_for_earlier_drivers(context: &Context, task: &Task, previous_driver: Option<CancellationToken>) {
    let mut ended_tokens = Vec::new();
    if !context.keeps_running {
        for name in &task.after {
            if let Ok(other) = context.task_handle(name) {
                ended_tokens.push(other.ended.clone());
            }
        }
    }
    ended_tokens.extend(previous_driver);
    for ended in ended_tokens {
        ended.cancelled().await;
    }
}

/// Moves the folder of a renamed task, unless that has been done already.
fn move_renamed_folder(old: &Path, new: &Path) -> Result<(), String> {
    if !old.exists() || new.exists() {
        return Ok(());
    }
    std::fs::rename(old, new).map_err(|error| format!("cannot move {} to {}: {error}", old.display(), new.display()))
}
