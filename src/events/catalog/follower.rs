//! Follows one scope of the catalog with blocking queries, and gives hints on which service to read again.
//!
//! One query follows the list of services. Each selected service that has instances gets one more, and so do its
//! sidecars. When all connections are in use, a service is polled instead. An answer is only a hint, because it may
//! come from a server that is behind. `pacing.rs` has the decisions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use leaky_bucket::RateLimiter;
use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::hints::ChangeHint;
use super::pacing::{self, HEALTH_POLL_INTERVAL, PollingWarning, QueryMode, QueryOutcome, QueryStatus};
use super::reading::Reading;
use crate::clients::consul::{Answer, BlockingQueryPool, Client, Error, Scope, Subject, is_addressable};

const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);
/// How long the blocking query on the list of services waits for a change.
const LIST_QUERY_WAIT: Duration = Duration::from_secs(120);
/// A polled service is polled after this long even if nothing in the catalog seems to have changed.
const LONGEST_POLL_PAUSE: Duration = Duration::from_secs(120);
/// How long to wait for the list of services to reflect that a service has become empty.
const LIST_CATCH_UP_WAIT: Duration = Duration::from_secs(1);
/// A view that falls more hints behind than this reads everything again.
const HINT_CAPACITY: usize = 4096;

/// A service is followed while a view holds a subscription to it.
pub type Subscription = Arc<()>;

/// The queries end when the follower is dropped.
pub struct Follower {
    shared: Arc<Shared>,
    _stop_on_drop: DropGuard,
}

/// What the follower's Tokio tasks share.
struct Shared {
    client: Client,
    scope: Scope,
    query_pool: Arc<BlockingQueryPool>,
    longest_wait: Duration,
    hints: broadcast::Sender<ChangeHint>,
    list: watch::Sender<ListState>,
    /// Signals that something in the catalog has changed. Polling pauses between signals.
    activity: watch::Sender<()>,
    running: Mutex<BTreeMap<Subject, RunningQuery>>,
    /// Each query that polls holds a reference, so the reference count says how many do.
    poller_count: Arc<()>,
    stop: CancellationToken,
}

/// What the query on the list of services has found.
#[derive(Default)]
struct ListState {
    names: BTreeSet<String>,
    index: u64,
    first_answer_at: Option<Instant>,
    /// Why the last query failed, if it did.
    error: Option<Error>,
}

struct RunningQuery {
    subscription: Weak<()>,
    /// The index of the last reading that a view made, if it had instances.
    read_with_instances_at: Option<u64>,
}

/// A query on a service or its sidecars, and what it last found.
struct Query {
    subject: Subject,
    /// The service that its hints name.
    service: Arc<str>,
    /// The name that its subject has in the list of services.
    listed_as: String,
    index: u64,
    is_empty: bool,
}

/// What a query holds while it polls.
#[derive(Default)]
struct PollingGuards {
    /// A reference to [`Shared::poller_count`].
    counted: Option<Arc<()>>,
    /// Keeps the client's rate limit in force.
    rate_limit: Option<Arc<RateLimiter>>,
}

impl PollingGuards {
    fn mode(&self) -> QueryMode {
        if self.counted.is_some() && self.rate_limit.is_some() { QueryMode::Polling } else { QueryMode::Blocking }
    }
}

impl Follower {
    pub fn start(client: Client, scope: Scope, query_pool: Arc<BlockingQueryPool>, longest_wait: Duration) -> Self {
        let shared = Arc::new(Shared {
            client,
            scope,
            query_pool,
            longest_wait,
            hints: broadcast::Sender::new(HINT_CAPACITY),
            list: watch::Sender::default(),
            activity: watch::Sender::default(),
            running: Mutex::default(),
            poller_count: Arc::default(),
            stop: CancellationToken::new(),
        });
        shared.spawn(shared.clone().follow_list());
        shared.spawn(shared.clone().poll_health());
        Self { _stop_on_drop: shared.stop.clone().drop_guard(), shared }
    }

    pub fn hint_receiver(&self) -> broadcast::Receiver<ChangeHint> {
        self.shared.hints.subscribe()
    }

    /// Waits for the first list of services. From the time that this returns, every service that comes or goes gives a
    /// hint.
    pub async fn started_at(&self) -> Result<Instant, Error> {
        let mut receiver = self.shared.list.subscribe();
        _ = receiver.wait_for(|list| list.first_answer_at.is_some() || list.error.is_some()).await;
        let list = receiver.borrow();
        if let Some(time) = list.first_answer_at {
            return Ok(time);
        }
        Err(list.error.clone().unwrap_or_else(|| Error::NoAnswer("the list of services has not been read yet".into())))
    }

    /// Gives a hint for every change to the service after `reading`, including those that have already happened.
    pub fn follow_service(&self, name: &str, reading: &Reading) -> Vec<Subscription> {
        let service = Arc::<str>::from(name);
        // An ACL rule for a service does not ignore the case of its name.
        let registered_name = reading.instances.first().map_or(name, |instance| &instance.name);
        let mut subscriptions = vec![self.shared.subscribe(Query {
            subject: Subject::Instances(name.to_lowercase()),
            service: service.clone(),
            listed_as: registered_name.into(),
            index: reading.index,
            is_empty: reading.instances.is_empty(),
        })];
        if let Some(sidecars) = &reading.sidecar_service {
            subscriptions.push(self.shared.subscribe(Query {
                subject: Subject::Proxies(registered_name.into()),
                service,
                listed_as: sidecars.name.clone(),
                index: sidecars.index,
                is_empty: false,
            }));
        }
        subscriptions
    }
}

impl Shared {
    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        // Without the box, the Tokio task would have room for two copies of the future.
        tokio::spawn(self.stop.clone().run_until_cancelled_owned(Box::pin(work)));
    }

    fn send_hint(&self, service: Arc<str>) {
        // Sending fails only if no view is listening.
        _ = self.hints.send(ChangeHint::Service(service, Instant::now()));
    }

    /// Starts `query`, unless one on the same subject is running.
    fn subscribe(self: &Arc<Self>, query: Query) -> Subscription {
        let mut running = self.running.lock();
        let earlier = running.get(&query.subject);
        let is_running = earlier.is_some();
        let subscription = earlier.and_then(|earlier| earlier.subscription.upgrade()).unwrap_or_default();
        let read_with_instances_at = if query.is_empty { None } else { Some(query.index) };
        running.insert(
            query.subject.clone(),
            RunningQuery { subscription: Arc::downgrade(&subscription), read_with_instances_at },
        );
        if !is_running {
            self.spawn(self.clone().run_query(query));
        }
        subscription
    }

    async fn follow_list(self: Arc<Self>) {
        let mut index = 0;
        loop {
            let began = Instant::now();
            match self.await_list_change(index).await {
                Ok((names, new_index)) => {
                    let spacing = pacing::list_spacing(names.len());
                    self.store_list(names, new_index);
                    index = new_index;
                    sleep_until(began + spacing).await;
                }
                Err(error) => {
                    self.list.send_modify(|list| list.error = Some(error));
                    _ = self.hints.send(ChangeHint::ConsulFailed(Instant::now()));
                    index = 0;
                    sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
    }

    /// Returns the names of all services and their index.
    async fn await_list_change(&self, index: u64) -> Result<(BTreeSet<String>, u64), Error> {
        let subject = Subject::Services(BTreeMap::new());
        let wait = LIST_QUERY_WAIT.min(self.longest_wait);
        let answer = self.client.await_change(&self.scope, &subject, index, wait).await?;
        Ok((answer.service_names()?.into_iter().collect(), answer.index()))
    }

    /// Stores a new list of services, and gives a hint for each name that has come or gone.
    fn store_list(self: &Arc<Self>, names: BTreeSet<String>, index: u64) {
        let first_answer_at = Some(self.list.borrow().first_answer_at.unwrap_or_else(Instant::now));
        let old = self.list.send_replace(ListState { names, index, first_answer_at, error: None });
        if old.index != index {
            self.activity.send_replace(());
        }
        if old.first_answer_at.is_none() {
            return;
        }

        let new = self.list.borrow();
        for name in new.names.symmetric_difference(&old.names) {
            self.send_hint(name.as_str().into());
        }
        let added: Vec<_> = new.names.difference(&old.names).filter(|name| is_addressable(name)).cloned().collect();
        if !added.is_empty() {
            self.spawn(self.clone().find_new_sidecars(added));
        }
    }

    /// Gives a hint for each service that one of the `added` services is a sidecar of. A service's first sidecar shows
    /// only as a new service, which may have any name.
    async fn find_new_sidecars(self: Arc<Self>, added: Vec<String>) {
        for name in added {
            // After an error, the sidecar is found at the next periodic read of the service that it belongs to.
            let Ok(entries) = self.client.instances(&self.scope, &name, None).await else {
                continue;
            };
            let served: BTreeSet<_> = entries
                .value
                .iter()
                .filter_map(|entry| entry.service.proxy["DestinationServiceName"].as_str())
                .collect();
            for service in served {
                self.send_hint(service.into());
            }
        }
    }

    async fn run_query(self: Arc<Self>, mut query: Query) {
        let mut activity = self.activity.subscribe();
        // The first poll must not wait, because the service may have changed since it was read.
        activity.mark_changed();
        let mut last_hint_at = Instant::now();
        let mut polling = PollingGuards::default();

        while self.continue_or_remove(&query).await {
            let began = Instant::now();
            let Ok(answer) = self.next_answer(&query, &mut activity, &mut polling).await else {
                // Only the query on the list keeps trying until Consul is back.
                sleep(PAUSE_AFTER_ERROR).await;
                _ = self.list.subscribe().wait_for(|list| list.error.is_none()).await;
                query.index = 0;
                activity.mark_changed();
                continue;
            };
            let outcome = QueryOutcome {
                mode: polling.mode(),
                index_moved: answer.index() != query.index,
                since_last_hint: last_hint_at.elapsed(),
            };
            if outcome.gives_hint() {
                self.send_hint(query.service.clone());
                last_hint_at = Instant::now();
            }
            query.index = answer.index();
            query.is_empty = answer.is_empty();
            sleep_until(began + outcome.spacing()).await;
        }
    }

    /// Sends a blocking query if the pool has room for one, and polls otherwise.
    async fn next_answer(
        &self,
        query: &Query,
        activity: &mut watch::Receiver<()>,
        polling: &mut PollingGuards,
    ) -> Result<Answer, Error> {
        // The requests are boxed to keep this future small, as there is one for every service.
        if let Some(permit) = Box::pin(self.query_pool.try_acquire()).await? {
            *polling = PollingGuards::default();
            let wait = permit.wait.min(self.longest_wait);
            return Box::pin(permit.client.await_change(&self.scope, &query.subject, query.index, wait)).await;
        }
        polling.counted = Some(self.poller_count.clone());
        _ = timeout(LONGEST_POLL_PAUSE, activity.changed()).await;
        polling.rate_limit = Some(self.query_pool.wait_to_poll().await);
        activity.mark_unchanged();
        Box::pin(self.client.await_change(&self.scope, &query.subject, 0, Duration::ZERO)).await
    }

    /// Returns whether the query should go on. If not, it is removed under the same lock, so no subscription is missed.
    async fn continue_or_remove(&self, query: &Query) -> bool {
        if query.is_empty {
            let has_caught_up = |list: &ListState| list.index >= query.index || !list.names.contains(&query.listed_as);
            let mut receiver = self.list.subscribe();
            _ = timeout(LIST_CATCH_UP_WAIT, receiver.wait_for(has_caught_up)).await;
        }

        let mut running = self.running.lock();
        let Some(running_query) = running.get(&query.subject) else {
            return false;
        };
        let status = QueryStatus {
            index: query.index,
            is_empty: query.is_empty,
            has_subscribers: running_query.subscription.strong_count() > 0,
            is_listed: self.list.borrow().names.contains(&query.listed_as),
            read_with_instances_at: running_query.read_with_instances_at,
        };
        let should_continue = status.should_continue();
        if !should_continue {
            running.remove(&query.subject);
        }
        should_continue
    }

    /// While services are polled, signals activity when a node or a check changes, which the list of services does not
    /// show.
    async fn poll_health(self: Arc<Self>) {
        let mut last_index = None;
        let mut warning = PollingWarning::default();
        loop {
            sleep(HEALTH_POLL_INTERVAL).await;
            let polled_count = Arc::strong_count(&self.poller_count) - 1;
            if polled_count == 0 {
                continue;
            }
            if warning.is_due(polled_count) {
                tracing::warn!(
                    "{polled_count} services are polled, because all connections for blocking queries are in use. An \
                     instance of a polled service can be missed if it is registered for less than {:.1} s. To avoid \
                     polling, connect to Consul with TLS, where one connection carries a hundred queries",
                    pacing::polling_delay_seconds(polled_count)
                );
            }
            let index = self.client.health_index(&self.scope).await.ok();
            if index != last_index {
                last_index = index;
                self.activity.send_replace(());
            }
        }
    }
}
