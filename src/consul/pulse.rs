//! Says when something may have changed, using blocking queries.
//!
//! One query for each service would run into Consul's limit of 200 connections. A pulse holds four for a whole
//! datacenter, and its listeners read what they select when it beats. It also beats when it starts and whenever
//! Consul comes back, so no change falls in a gap.

use std::sync::Arc;
use std::time::Duration;

use reqwest::Method;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::catalog::Check;
use super::{Client, Scope};

const WAIT: Duration = Duration::from_secs(240);
/// Keeps a busy cluster from turning a blocking query into a tight loop.
const SPACING: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Signal {
    /// Services, nodes and health.
    Catalog,
    /// The keys that start with this.
    Keys(String),
}

#[derive(Clone)]
pub struct Pulse {
    beats: watch::Receiver<Instant>,
    _queries: Arc<JoinSet<()>>,
}

impl Pulse {
    /// Returns at the next beat, or at once if one was missed, with the time of the last.
    pub async fn next(&mut self) -> Instant {
        if self.beats.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
        *self.beats.borrow_and_update()
    }
}

impl Client {
    pub fn pulse(&self, scope: &Scope, signal: &Signal) -> Pulse {
        let paths = match signal {
            Signal::Catalog => ["catalog/services", "catalog/nodes", "health/state/critical", "health/state/warning"]
                .map(String::from)
                .to_vec(),
            Signal::Keys(prefix) => vec![format!("kv/{prefix}")],
        };
        let (sender, beats) = watch::channel(Instant::now());
        let queries = paths.into_iter().map(|path| self.clone().follow(path, scope.clone(), sender.clone()));
        Pulse { beats, _queries: Arc::new(queries.collect()) }
    }

    async fn follow(self, path: String, scope: Scope, beats: watch::Sender<Instant>) {
        let (mut index, mut last, mut pause) = (0, None, SPACING);
        loop {
            let began = Instant::now();
            let request = self
                .request(Method::GET, &path, &scope)
                .query(&[("index", index.to_string()), ("wait", format!("{}s", WAIT.as_secs()))])
                .query(&[("keys", path.starts_with("kv/").then_some(""))])
                .timeout(WAIT + WAIT / 8);
            let seen = match self.send_now(request, &[404]).await {
                Ok(reply) => {
                    // After a snapshot restore the index can be lower; any other index is news.
                    (index, pause) = (reply.index.max(1), SPACING);
                    // For checks, only which of them fail matters: their output changes all the time.
                    let failing = path.starts_with("health/").then(|| reply.json::<Vec<Check>>().unwrap_or_default());
                    let names =
                        failing.map(|checks| Vec::from_iter(checks.into_iter().map(|check| (check.node, check.id))));
                    Some(names.ok_or(index))
                }
                Err(error) => {
                    tracing::debug!("watching {path} failed: {error}");
                    (index, pause) = (0, (pause * 2).clamp(Duration::from_millis(100), Duration::from_secs(2)));
                    None
                }
            };
            if std::mem::replace(&mut last, seen) != last {
                beats.send_replace(Instant::now());
            }
            tokio::time::sleep_until(began + pause).await;
        }
    }
}
