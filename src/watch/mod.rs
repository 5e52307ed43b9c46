//! Runs the tasks of a Consul-Terraform-Sync configuration.
//!
//! Feeds follow Consul and journal what they see; one runner for each task applies it. They share only a `Link`, so
//! a task that is slow or failing holds up nothing else.

mod api;
pub mod config;
mod feed;
mod inputs;
mod lock;
mod root;
mod runner;
mod status;
mod terraform;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use config::{Condition, Config, Task};
use feed::{Follower, Link};
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use lock::Locks;
use runner::{Ran, Runner};
use status::Status;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::consul::{self, Signal};
use crate::journal::Journal;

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
    program: PathBuf,
    /// None when inspecting.
    locks: Option<Locks>,
    slots: Semaphore,
    status: Arc<Status>,
    shutdown: CancellationToken,
}

impl Watcher {
    fn journal(&self, task: &str) -> Journal {
        Journal::new(Arc::new(self.client.clone()), &format!("task.{task}"))
    }
}

/// Returns when `shutdown` is cancelled and running applies have finished, or when `mode`'s one round is over.
pub async fn run(config: Config, mode: Mode, shutdown: CancellationToken) -> Result<(), String> {
    let client = consul::Client::new(config.consul.clone()).map_err(|error| format!("consul: {error}"))?;
    let watcher = Watcher {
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

/// One feed for each selector, and one pulse for each datacenter or key, however many tasks there are.
fn feeds<'a>(watcher: &'a Watcher, tasks: &'a [(&'a Task, Link)]) -> Vec<BoxFuture<'a, ()>> {
    let mut pulses = BTreeMap::new();
    let mut pulse = |scope: &consul::Scope, signal: Signal| {
        pulses.entry((scope.clone(), signal.clone())).or_insert_with(|| watcher.client.pulse(scope, &signal)).clone()
    };
    let (mut feeds, mut groups) = (Vec::new(), BTreeMap::new());
    for (task, link) in tasks {
        match &task.condition {
            Condition::Services(services) => {
                let group = groups.entry(services.selector.signature()).or_insert((&services.selector, Vec::new()));
                group.1.push(Follower::new(watcher, task, services, link));
            }
            Condition::CatalogServices(list) => {
                feeds.push(feed::follow_value(watcher, task, link, pulse(&list.scope, Signal::Catalog)).boxed())
            }
            Condition::ConsulKv(keys) => feeds.push(
                feed::follow_value(watcher, task, link, pulse(&keys.scope, Signal::Keys(keys.path.clone()))).boxed(),
            ),
            Condition::Schedule(_) => feeds.push(feed::follow_schedule(watcher, task, link).boxed()),
        }
    }
    for (selector, followers) in groups.into_values() {
        feeds
            .push(feed::follow_services(watcher, selector, followers, pulse(&selector.scope, Signal::Catalog)).boxed());
    }
    feeds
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
