//! The entry points of `watch`: run the tasks, show their plans, check this machine, or rename or resume a task while no watcher
//! is running.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::config::{self, Config, ConfigPaths, Task};
use super::context::{Context, TaskHandle};
use super::error::Error;
use super::feed::Feed;
use super::notify::Courier;
use super::registration::WatcherService;
use super::report::CommandRecord;
use super::sharing::{HistoryWriter, mailbox};
use super::store::{Control, Locks, Store, default_watcher_name};
use super::supervisor::{Command, Supervisor, SupervisorHandle, TaskSet};
use super::terraform::TemplateSources;
use super::{api, safekeeping, task, terraform};
use crate::clients::consul::Client;
use crate::clients::settings::Settings;
use crate::clients::vault::Vault;
use crate::events::catalog::Catalog;

/// The two ways to stop a running watcher.
#[derive(Clone, Default)]
pub struct Signals {
    /// Once this is cancelled, the current runs finish and no others begin.
    pub shutdown: CancellationToken,
    /// Cancelling this interrupts the current runs.
    pub interrupt: CancellationToken,
}

/// Runs the tasks until shutdown, or each task once if `keeps_running` is false.
///
/// The API sends its commands to the supervisor through the given channel. The caller uses it too, for SIGHUP.
pub async fn run(
    (files, config): (ConfigPaths, Config),
    keeps_running: bool,
    (command_sender, command_receiver): (mpsc::Sender<Command>, mpsc::Receiver<Command>),
    signals: Signals,
) -> Result<(), Error> {
    terraform::find_program(&config.driver).await?;
    let context = new_context(&config, &signals)?;
    let _vault_renewal = spawn_vault_renewal(&context);
    let locks = Locks::new(context.store.clone(), &context.watcher_name, &config.working_dir);
    let context = Arc::new(Context { keeps_running, locks: Some(locks.clone()), ..context });

    let mut server = None;
    if keeps_running {
        context.courier.set_receivers(config.notifications.clone());
        server = Some(api::serve(&config.api, context.clone(), SupervisorHandle::new(command_sender)).await?);
    }
    let mut service = None;
    if let Some(settings) = &config.registration
        && let Some(server) = &server
    {
        let has_tls = config.api.tls.is_some();
        service = Some(WatcherService::new(&context.store.client, settings, server.address, has_tls));
    }
    let registration_loop = service.clone().map(|service| spawn_until_dropped(service.keep_registered()));
    let _run_log_loop =
        spawn_until_dropped(safekeeping::follow_run_logs(context.store.clone(), context.run_log_indexes.clone()));
    let session_loop = spawn_until_dropped(locks.clone().maintain());

    let _sharing_loops = spawn_until_dropped(share_with_other_watchers(context.clone()));
    let result = Supervisor::new(context.clone(), files, config).run(command_receiver, signals.shutdown).await;
    context.history.flush().await;

    // The loops end first, or they would undo the clean-up below.
    drop(session_loop);
    drop(registration_loop);
    locks.close().await;
    if let Some(service) = service {
        service.deregister().await;
    }
    result
}

/// Never returns.
async fn share_with_other_watchers(context: Arc<Context>) {
    tokio::join!(context.history.keep_writing(), mailbox::serve(&context.store, context.as_ref()));
}

/// Calls `show` with the plan of each task in `names`, or of each enabled task if `names` is empty.
pub async fn inspect(config: &Config, names: &[String], signals: &Signals, show: impl Fn(&str)) -> Result<(), Error> {
    let context = new_context(config, signals)?;
    let _vault_renewal = spawn_vault_renewal(&context);
    let controls = context.store.controls().await?;
    // Every task gets a handle, because a task's plan depends on the tasks in its `after`.
    for task in TaskSet::new(config, &controls).tasks {
        let name = task.name.clone();
        let control = controls.get(&name).cloned().unwrap_or_default();
        let handle = handle_without_driver(&context, task, control);
        context.handles.lock().insert(name, Arc::new(handle));
    }

    let selected = match names {
        [] => context.all_handles().into_iter().filter(|handle| handle.is_enabled()).collect(),
        names => names.iter().map(|name| context.task_handle(name)).collect::<Result<Vec<_>, _>>()?,
    };
    let plan_task = async |handle: &Arc<TaskHandle>| {
        let control = handle.control.borrow().clone();
        task::inspect(&context, &handle.task, &control).await
    };
    let results = join_all(selected.iter().map(plan_task)).await;

    let mut failed_tasks = Vec::new();
    for (handle, result) in selected.iter().zip(results) {
        match result {
            Ok((plan, _has_changes)) => show(&format!("==> {}\n{plan}\n", handle.task)),
            Err(error) => {
                tracing::error!(task = handle.task.name, "{error}");
                failed_tasks.push(handle.task.name.clone());
            }
        }
    }
    if failed_tasks.is_empty() { Ok(()) } else { Err(Error::TasksFailed(failed_tasks)) }
}

/// Lists what is missing on this machine to run the configuration: Terraform, or the folder of a module.
pub async fn missing_prerequisites(config: &Config) -> Vec<String> {
    let mut problems = Vec::new();
    if let Err(error) = terraform::find_program(&config.driver).await {
        problems.push(error.to_string());
    }
    for task in &config.tasks {
        if let Err(error) = terraform::local_module(&task.module) {
            problems.push(format!("{}: {error}", task.name));
        }
    }
    problems
}

/// Renames a task directly in Consul, for when no watcher is running.
pub async fn rename_task(config: &Config, old_name: &str, new_name: &str) -> Result<(), Error> {
    config::check_task_name(new_name).map_err(|problem| Error::Refused(format!("the new name {problem}")))?;
    let context = new_context(config, &Signals::default())?;
    context.store.rename_task(old_name, new_name).await?;
    let stored_as = context.store.control(new_name).await?.stored_as.unwrap_or_else(|| old_name.into());
    context.history.add_command(old_name, &stored_as, command_without_watcher(&format!("rename {new_name}"))).await;
    Ok(())
}

/// Carries out `task resume` in the task's folder, for when no watcher is running. Returns what to tell the operator.
pub async fn resume_task(config: &Config, name: &str, element: Option<&str>) -> Result<String, Error> {
    let context = new_context(config, &Signals::default())?;
    let tasks = TaskSet::new(config, &context.store.controls().await?).tasks;
    let task = tasks.into_iter().find(|task| task.name == name).ok_or_else(|| Error::NoSuchTask(name.into()))?;
    let task = Arc::new(task);
    let report = context.new_keeper(&task, &Arc::default()).resume(element).await?;
    let record = CommandRecord { element: element.map(String::from), ..command_without_watcher("resume") };
    context.history.add_command(name, &task.storage_name, record).await;
    Ok(report)
}

fn command_without_watcher(command: &str) -> CommandRecord {
    CommandRecord::given_now(command, &api::Caller::this_user().0, "none")
}

fn new_store(config: &Config) -> Result<Store, Error> {
    let connect = |block_name: &str, settings: &Settings| {
        let client = Client::with_transport(settings.clone(), config.transport);
        client
            .map(Client::with_fewer_parallel_requests)
            .map_err(|error| Error::Config(format!("{block_name}: {error}")))
    };
    let client = connect("consul", &config.consul)?;
    let journal_client = match &config.journal {
        Some(settings) => connect("journal", settings)?,
        None => client.clone(),
    };
    Ok(Store { client, journal_client, kv_path: config.kv_path.clone() })
}

/// A context that takes no locks and does not keep following Consul. [`run`] changes both.
fn new_context(config: &Config, signals: &Signals) -> Result<Context, Error> {
    let store = new_store(config)?;
    let catalog = Catalog::new(store.client.clone(), config.max_connections, Duration::MAX);
    let vault = config.vault.as_ref().map(Vault::new).transpose()?.map(Arc::new);
    let template_sources = TemplateSources { consul: store.client.clone(), vault: vault.clone() };
    Ok(Context {
        keeps_running: false,
        watcher_name: config.id.clone().unwrap_or_else(default_watcher_name),
        run_log_indexes: Default::default(),
        catalog: Arc::new(catalog),
        history: Arc::new(HistoryWriter::new(store.clone())),
        store,
        vault,
        courier: Courier::new(template_sources, Vec::new()),
        locks: None,
        slots: Arc::new(Semaphore::new(config.max_concurrent_tasks)),
        drift_check_slot: Semaphore::new(1),
        interrupt: signals.interrupt.clone(),
        handles: Default::default(),
        state_names: Default::default(),
        status: Default::default(),
    })
}

/// A handle for a task that is only inspected. Its feed writes nothing, and nobody receives its commands.
fn handle_without_driver(context: &Context, task: Task, control: Control) -> TaskHandle {
    let task = Arc::new(task);
    let stats = Arc::default();
    let may_write = false;
    let feed = Feed::new(&task, &context.catalog, &context.store, &stats, may_write);
    let (leader_commands, _) = mpsc::channel(1);
    TaskHandle {
        keeper: context.new_keeper(&task, &stats),
        publisher: context.new_publisher(&task, &stats),
        task,
        feed: Arc::new(feed),
        stats,
        control: watch::Sender::new(control),
        leader_commands,
        stop: CancellationToken::new(),
        ended: CancellationToken::new(),
    }
}

/// Renews Vault's token and leases until the result is dropped.
fn spawn_vault_renewal(context: &Context) -> Option<AbortOnDropHandle<()>> {
    let vault = context.vault.clone()?;
    Some(spawn_until_dropped(async move { vault.renew_forever().await }))
}

fn spawn_until_dropped(future: impl Future<Output = ()> + Send + 'static) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(future))
}
