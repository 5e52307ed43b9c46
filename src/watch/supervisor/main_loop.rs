//! The supervisor's main loop: it takes commands, follows the controls in Consul, and shuts the tasks down.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::command::Command;
use super::running::RunningTasks;
use super::task_set::TaskSet;
use super::{changes, reload, states};
use crate::watch::config::{Config, ConfigPaths};
use crate::watch::context::Context;
use crate::watch::error::Error;
use crate::watch::notify;
use crate::watch::store::{Control, Controls};

const RETRY_DELAY: Duration = Duration::from_secs(1);
/// The controls are read at least this often, in case the blocking query misses a change.
const REREAD_INTERVAL: Duration = Duration::from_secs(300);

pub struct Supervisor {
    context: Arc<Context>,
    files: ConfigPaths,
    config: Config,
    /// Whether the files have been read since the last reconciliation.
    has_new_config: bool,
    running: RunningTasks,
    /// Why the last reconciliation failed, so that the same failure is logged only once.
    logged_problem: Option<String>,
}

impl Supervisor {
    pub fn new(context: Arc<Context>, files: ConfigPaths, config: Config) -> Self {
        let running = RunningTasks::new(context.clone());
        Self { context, files, config, has_new_config: true, running, logged_problem: None }
    }

    /// Returns when `shutdown` is cancelled and all runs have ended. With `-once`, it also returns when all tasks have
    /// ended.
    pub async fn run(
        mut self,
        mut commands: mpsc::Receiver<Command>,
        shutdown: CancellationToken,
    ) -> Result<(), Error> {
        let mut failed_tasks = Vec::new();
        let work = async {
            if self.context.keeps_running {
                self.serve(&mut commands).await
            } else {
                self.run_once(&mut failed_tasks).await
            }
        };
        match shutdown.run_until_cancelled(work).await {
            Some(result) => result?,
            None => tracing::info!("shutting down once running applies have finished; a second signal interrupts them"),
        }

        // From here on, the API refuses commands instead of waiting for a reply.
        drop(commands);
        self.running.stop_all();
        self.running.join_all(&mut failed_tasks).await;
        failed_tasks.sort();
        if failed_tasks.is_empty() { Ok(()) } else { Err(Error::TasksFailed(failed_tasks)) }
    }

    /// Runs each task once. `failed_tasks` is an argument so that it survives a shutdown, which cancels this future.
    async fn run_once(&mut self, failed_tasks: &mut Vec<String>) -> Result<(), Error> {
        self.reconcile().await?;
        failed_tasks.extend(self.context.status.lock().rejected_tasks.keys().cloned());
        self.running.join_all(failed_tasks).await;
        states::report_states_without_task(&self.context);
        Ok(())
    }

    /// Reconciles at the start, after each command and after each change of a control. It never returns.
    async fn serve(&mut self, commands: &mut mpsc::Receiver<Command>) -> Result<(), Error> {
        let mut control_changes = self.context.store.control_changes();
        let mut state_names = self.context.state_names.subscribe();
        let mut longest_wait = Duration::ZERO;
        loop {
            tokio::select! {
                _ = timeout(longest_wait, control_changes.next()) => {}
                _ = state_names.changed() => {
                    states::report_states_without_task(&self.context);
                    continue;
                }
                // Joining a driver frees it, and passes on its panic if it had one.
                Some(_) = self.running.join_next() => continue,
                Some(command) = commands.recv() => self.handle_command(command).await,
            }

            let problem = self.reconcile().await.err().map(|error| error.to_string());
            if problem != self.logged_problem
                && let Some(problem) = &problem
            {
                tracing::error!("{problem}; trying again");
            }
            self.context.status.lock().has_read_consul = problem.is_none();
            longest_wait = if problem.is_some() { RETRY_DELAY } else { REREAD_INTERVAL };
            self.logged_problem = problem;
        }
    }

    async fn handle_command(&mut self, command: Command) {
        match command {
            Command::Reload => self.reload().await,
            Command::CheckDefinition(definition, reply) => {
                let result = changes::check_definition(&self.context, &self.config, &definition).await;
                _ = reply.send(result);
            }
            Command::Change(change, reply) => {
                let mut result = changes::check_and_save(&self.context, &self.config, change).await;
                if result.is_ok() {
                    result = self.reconcile().await;
                }
                _ = reply.send(result);
            }
        }
    }

    async fn reload(&mut self) {
        match reload::load_new_config(&self.files, &self.config).await {
            Ok(config) => {
                self.context.courier.set_receivers(config.notifications.clone());
                tokio::spawn(notify::forget_refused_reload(self.context.store.clone()));
                self.config = config;
                self.has_new_config = true;
                tracing::info!("the configuration is reloaded");
                self.context.status.lock().reload_error = None;
            }
            Err(error) => {
                tracing::error!("the configuration is not reloaded, and nothing has changed: {error}");
                self.context.status.lock().reload_error = Some(error.to_string());
                let Context { store, courier, watcher_name, .. } = self.context.as_ref();
                tokio::spawn(notify::announce_refused_reload(store.clone(), courier.clone(), watcher_name.clone()));
            }
        }
    }

    /// Makes the running tasks match the files and the controls in Consul.
    async fn reconcile(&mut self) -> Result<(), Error> {
        let mut controls = self.context.store.controls().await?;
        if self.has_new_config {
            self.clear_outdated_overrides(&mut controls).await?;
            self.has_new_config = false;
        }

        let task_set = TaskSet::new(&self.config, &controls);
        self.report_rejected_tasks(&task_set);
        self.running.update(task_set.tasks, controls, &self.config.working_dir);

        // With any other backend, the tasks list the states when they read their own.
        let (backend_type, _) = &self.config.driver.backend;
        if backend_type == "local" {
            self.context.state_names.send_replace(states::local_state_names(&self.config.working_dir));
        }
        states::report_states_without_task(&self.context);
        Ok(())
    }

    /// Reading the files brings back a task that was deleted through the API. It also ends an operator's override of
    /// `enabled` once the files agree with it, so that later edits of the files take effect.
    async fn clear_outdated_overrides(&self, controls: &mut Controls) -> Result<(), Error> {
        for task in &self.config.tasks {
            let Some(control) = controls.get_mut(&task.name) else { continue };
            let clear = |control: &mut Control| {
                control.deleted = false;
                if control.enabled == Some(task.enabled) {
                    control.enabled = None;
                }
            };
            clear(control);
            self.context.store.edit_control(&task.name, clear).await?;
        }
        Ok(())
    }

    /// Puts the rejected tasks into the status, and logs each rejection that is new.
    fn report_rejected_tasks(&self, task_set: &TaskSet) {
        let previous = std::mem::replace(&mut self.context.status.lock().rejected_tasks, task_set.rejected.clone());
        for (name, problem) in &task_set.rejected {
            if previous.get(name) != Some(problem) {
                tracing::error!(task = name, "the task is not started: {problem}");
            }
        }
    }
}
