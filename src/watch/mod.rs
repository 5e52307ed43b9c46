//! Runs the tasks of a Consul-Terraform-Sync configuration.
//!
//! Feeds follow Consul and journal what they see; one runner for each task applies it. They share only a `Link`, so
//! a task that is slow or failing holds up nothing else.

mod api;
pub mod config;
mod feed;
mod link;
mod status;
mod store;
mod task;
mod terraform;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use config::{Condition, Config, Task};
use feed::tracking::Tracking;
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use link::Link;
use status::Status;
use store::locks::Locks;
use task::driver::{Ran, Runner};
use tokio::sync::{Mutex, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::catalog::Catalog;
use crate::consul::{self, Subject};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Follow,
    Once,
    Inspect,
}

struct Watcher {
    config: Config,
    mode: Mode,
    client: consul::Client,
    catalog: Arc<Catalog>,
    /// For each task with a services condition.
    trackings: BTreeMap<String, Mutex<Tracking>>,
    program: PathBuf,
    /// None when inspecting.
    locks: Option<Locks>,
    slots: Semaphore,
    status: Arc<Status>,
    shutdown: CancellationToken,
}

/// Returns when `shutdown` is cancelled and running applies have finished, or when `mode`'s one round is over.
pub async fn run(config: Config, mode: Mode, shutdown: CancellationToken) -> Result<(), String> {
    let client = consul::Client::new(config.consul.clone()).map_err(|error| format!("consul: {error}"))?;
    let catalog = Arc::new(Catalog::new(client.clone(), config.max_connections, std::time::Duration::MAX));
    let tracking = |task: &Task| {
        let tracking = Tracking::new(&catalog, task, task.watched()?, &config.kv_path, mode != Mode::Inspect);
        Some((task.name.clone(), Mutex::new(tracking)))
    };
    let watcher = Watcher {
        trackings: config.tasks.iter().filter_map(tracking).collect(),
        catalog,
        program: terraform::locate(&config.driver).await?,
        locks: (mode != Mode::Inspect)
            .then(|| Locks::new(client.clone(), &config.id, &config.kv_path, &config.working_dir)),
        slots: Semaphore::new(config.max_concurrent_tasks),
        status: Arc::new(Status::new(&config.tasks)),
        config,
        mode,
        client,
        shutdown,
    };
    let tasks: Vec<_> =
        watcher.config.tasks.iter().filter(|task| task.enabled).map(|task| (task, Link::default())).collect();
    let mut background = feeds(&watcher, &tasks);
    background.extend(watcher.locks.iter().map(|locks| locks.keep_alive().boxed()));
    background.push(
        watcher
            .shutdown
            .cancelled()
            .map(|()| tracing::info!("shutting down once running applies have finished"))
            .boxed(),
    );
    if mode == Mode::Follow {
        background.push(api::bind(watcher.config.port, watcher.status.clone()).await?.boxed());
    }
    let mut runners: Vec<_> = tasks.iter().map(|(task, link)| (*task, Runner::new(&watcher, task, link))).collect();
    let work = async {
        match mode {
            Mode::Follow => {
                tokio::join!(
                    join_all(runners.iter_mut().map(|(_, runner)| runner.follow())),
                    watcher.shutdown.cancelled()
                );
                Vec::new()
            }
            Mode::Once => once(runners).await,
            Mode::Inspect => inspect(runners).await,
        }
    };
    let failed = tokio::select! {
        failed = work => failed,
        never = join_all(background).then(|_| std::future::pending()) => never,
    };
    if let Some(locks) = &watcher.locks {
        locks.release().await;
    }
    if failed.is_empty() { Ok(()) } else { Err(format!("these tasks did not succeed: {}", failed.join(", "))) }
}

/// One feed for each task, and one pulse for each list or key, however many tasks there are.
fn feeds<'a>(watcher: &'a Watcher, tasks: &'a [(&'a Task, Link)]) -> Vec<BoxFuture<'a, ()>> {
    let mut pulses = BTreeMap::new();
    let mut pulse = |scope: &consul::Scope, subject: Subject| {
        pulses.entry((scope.clone(), subject.clone())).or_insert_with(|| watcher.client.pulse(scope, subject)).clone()
    };
    let feed = |(task, link): &'a (&'a Task, Link)| match &task.condition {
        Condition::Services(_) => feed::follow_services(watcher, task, link, &watcher.trackings[&task.name]).boxed(),
        Condition::CatalogServices(list) => {
            feed::follow_value(watcher, task, link, pulse(&list.scope, Subject::Services(list.node_meta.clone())))
                .boxed()
        }
        Condition::ConsulKv(keys) => {
            feed::follow_value(watcher, task, link, pulse(&keys.scope, Subject::Keys(keys.path.clone()))).boxed()
        }
        Condition::Schedule(_) => feed::follow_schedule(watcher, task, link).boxed(),
    };
    tasks.iter().map(feed).collect()
}

/// Runs each task once, after those in its `after`. Returns the names of those that failed.
async fn once(mut waiting: Vec<(&Task, Runner<'_>)>) -> Vec<String> {
    let mut failed = Vec::new();
    while !waiting.is_empty() {
        let names: Vec<_> = waiting.iter().map(|(task, _)| task.name.clone()).collect();
        let (later, now) =
            waiting.into_iter().partition::<Vec<_>, _>(|(task, _)| task.after.iter().any(|name| names.contains(name)));
        waiting = later;
        for (task, outcome) in
            join_all(now.into_iter().map(async |(task, mut runner)| (task, runner.run().await))).await
        {
            outcome.as_ref().err().inspect(|error| tracing::error!(task = task.name, "{error}"));
            failed.extend((!outcome.is_ok_and(|ran| ran != Ran::Interrupted)).then(|| task.name.clone()));
        }
    }
    failed
}

async fn inspect(runners: Vec<(&Task, Runner<'_>)>) -> Vec<String> {
    let mut failed = Vec::new();
    for (task, plan) in
        join_all(runners.into_iter().map(async |(task, mut runner)| (task, runner.inspect().await))).await
    {
        match plan {
            Ok(plan) => _ = writeln!(std::io::stdout(), "==> {task}\n{plan}"),
            Err(error) => {
                tracing::error!(task = task.name, "{error}");
                failed.push(task.name.clone());
            }
        }
    }
    failed
}
