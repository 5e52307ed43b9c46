//! Lets many blocking queries run at once, within the 200 connections that Consul allows one address.
//!
//! With TLS, HTTP/2 carries a hundred queries on a connection. Without it, each query needs its own connection. When
//! all connections are in use, the caller polls instead.

use std::sync::Arc;
use std::time::Duration;

use leaky_bucket::RateLimiter;
use reqwest::{Method, Version};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::catalog::MATCH_NO_NODE;
use super::client::{Client, Error, Reply, Scope};
use crate::clients::http::HttpVersion;

pub const DEFAULT_MAX_CONNECTIONS: usize = 150;
pub const POLLS_PER_SECOND: usize = 100;
/// The rate limiter lets polls through this many at a time.
const POLLS_PER_REFILL: usize = 2;
/// Consul allows 250 streams on an HTTP/2 connection, and common proxies allow 100 or more.
const STREAMS_PER_CONNECTION: usize = 100;
/// This many HTTP/1 connections are opened without first probing how many the agent accepts.
const UNPROBED_CONNECTIONS: usize = 8;
/// This many connections are left for this process's reads, for Terraform, and for other programs on the machine.
pub const RESERVED_CONNECTIONS: usize = 28;
/// Consul counts an HTTP/1 connection until its query ends, even if the client has died, so those queries are short.
const HTTP1_WAIT: Duration = Duration::from_secs(120);
const HTTP2_WAIT: Duration = Duration::from_secs(360);
/// No cluster reaches this index, so a query with it always waits.
const UNREACHABLE_INDEX: &str = "9000000000000000000";

pub struct BlockingQueryPool {
    client: Client,
    max_connections: usize,
    /// `None` until the first query has found out which protocol the agent speaks.
    connections: Mutex<Option<Connections>>,
    poll_limiter: RateLimiter,
}

/// The right to keep one blocking query open.
pub struct QueryPermit {
    /// The client that the query must be sent with.
    pub client: Client,
    /// The longest that the query should wait.
    pub wait: Duration,
    _permit: OwnedSemaphorePermit,
}

impl QueryPermit {
    fn try_acquire(permits: &Arc<Semaphore>, client: &Client, wait: Duration) -> Option<Self> {
        let permit = permits.clone().try_acquire_owned().ok()?;
        Some(Self { client: client.clone(), wait, _permit: permit })
    }
}

enum Connections {
    Http2(Vec<Http2Connection>),
    Http1(Http1Connections),
}

struct Http2Connection {
    /// This client has exactly one connection.
    client: Client,
    free_streams: Arc<Semaphore>,
}

struct Http1Connections {
    free: Arc<Semaphore>,
    /// How many connections the pool may use, including those that are in use.
    limit: usize,
    /// The times from which the pool may probe for a higher limit, latest first.
    probe_times: Vec<Instant>,
}

impl BlockingQueryPool {
    pub fn new(client: Client, max_connections: usize) -> Self {
        let interval = Duration::from_secs(1) * POLLS_PER_REFILL as u32 / POLLS_PER_SECOND as u32;
        let poll_limiter =
            RateLimiter::builder().max(POLLS_PER_REFILL).refill(POLLS_PER_REFILL).interval(interval).build();
        Self { client, max_connections, connections: Mutex::default(), poll_limiter }
    }

    /// Returns `None` if all connections are in use.
    pub async fn try_acquire(&self) -> Result<Option<QueryPermit>, Error> {
        let mut guard = self.connections.lock().await;
        let connections = match &mut *guard {
            Some(connections) => connections,
            undetected => undetected.insert(self.detect_protocol().await?),
        };
        match connections {
            Connections::Http2(connections) => self.take_http2_stream(connections),
            Connections::Http1(connections) => self.take_http1_connection(connections).await,
        }
    }

    fn take_http2_stream(&self, connections: &mut Vec<Http2Connection>) -> Result<Option<QueryPermit>, Error> {
        let all_are_full = connections.iter().all(|connection| connection.free_streams.available_permits() == 0);
        if all_are_full && connections.len() < self.max_connections {
            connections.push(Http2Connection {
                client: self.client.with_separate_connections(HttpVersion::Http2)?,
                free_streams: Arc::new(Semaphore::new(STREAMS_PER_CONNECTION)),
            });
        }
        for connection in connections {
            if let Some(permit) = QueryPermit::try_acquire(&connection.free_streams, &connection.client, HTTP2_WAIT) {
                return Ok(Some(permit));
            }
        }
        Ok(None)
    }

    async fn take_http1_connection(&self, connections: &mut Http1Connections) -> Result<Option<QueryPermit>, Error> {
        let needs_more = connections.free.available_permits() == 0 && connections.limit < self.max_connections;
        let may_probe = connections.probe_times.last().is_some_and(|time| *time <= Instant::now());
        if needs_more && may_probe {
            connections.probe_times.pop();
            let wanted = self.max_connections - connections.limit + RESERVED_CONNECTIONS;
            let accepted = self.client.count_free_connections(wanted).await?;
            let added = accepted.saturating_sub(RESERVED_CONNECTIONS);
            connections.free.add_permits(added);
            connections.limit += added;
        }
        Ok(QueryPermit::try_acquire(&connections.free, &self.client, HTTP1_WAIT))
    }

    /// Waits until the next poll may be sent. All of the client's requests are rate limited for as long as the caller
    /// keeps the result.
    pub async fn wait_to_poll(&self) -> Arc<RateLimiter> {
        let request_limiter = self.client.limit_request_rate();
        self.poll_limiter.acquire_one().await;
        request_limiter
    }

    async fn detect_protocol(&self) -> Result<Connections, Error> {
        if self.client.speaks_http2().await? {
            return Ok(Connections::Http2(Vec::new()));
        }
        let limit = UNPROBED_CONNECTIONS.min(self.max_connections);
        let first_probe = Instant::now();
        // By the second probe, the queries of an earlier watcher on this machine have ended.
        let second_probe = first_probe + HTTP1_WAIT * 5 / 4;
        Ok(Connections::Http1(Http1Connections {
            free: Arc::new(Semaphore::new(limit)),
            limit,
            probe_times: vec![second_probe, first_probe],
        }))
    }
}

impl Client {
    /// Whether the agent offers HTTP/2, which it does only over TLS.
    pub async fn speaks_http2(&self) -> Result<bool, Error> {
        if !self.uses_tls() {
            return Ok(false);
        }
        let client = self.with_separate_connections(HttpVersion::Either)?;
        let request = client.request(Method::GET, "status/leader", &Scope::default());
        Ok(client.send(request, &[]).await?.version == Version::HTTP_2)
    }

    /// Opens `wanted` more connections at once, each with a short blocking query, and counts the accepted ones.
    pub async fn count_free_connections(&self, wanted: usize) -> Result<usize, Error> {
        let client = self.with_single_use_connections()?;
        let query = [("index", UNREACHABLE_INDEX), ("wait", "300ms"), MATCH_NO_NODE];
        let mut probes = Vec::new();
        for _ in 0..wanted {
            let request = client.request(Method::GET, "catalog/nodes", &Scope::default()).query(&query);
            probes.push(client.send_once(request, &[]));
        }
        let results = futures::future::join_all(probes).await;
        Ok(results.iter().filter(|result| was_connection_accepted(result)).count())
    }
}

/// An agent that has too many connections from this address either closes a new one or says so with a 429.
fn was_connection_accepted(result: &Result<Reply, Error>) -> bool {
    match result {
        Err(Error::Answered { status: 429, message, .. }) => !message.contains("connections"),
        Err(Error::NoAnswer(_)) => false,
        _ => true,
    }
}
