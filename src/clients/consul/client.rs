//! Sends requests to a Consul agent, and keeps them within its limits on connections and on the rate of requests.

use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use leaky_bucket::RateLimiter;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::HeaderValue;
use reqwest::{Method, RequestBuilder, Response};
use serde::de::DeserializeOwned;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::Instant;
use url::Url;

use super::connection::current_token;
use crate::backoff::Backoff;
use crate::clients::http::{HttpVersion, Transport, client_builder, is_loopback};
use crate::clients::settings::Settings;
use crate::text::with_causes;

const RATE_LIMIT_BACKOFF: Backoff = Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(1) };
/// Consul allows one address 200 connections. This leaves most of them for blocking queries and for other processes.
const MAX_PARALLEL_REQUESTS: usize = 16;
/// Two watchers on one machine, with 150 blocking queries between them, must still leave some connections free.
const MAX_PARALLEL_REQUESTS_IN_WATCHER: usize = 8;
const TIMEOUT: Duration = Duration::from_secs(30);
/// How much of an error message from Consul is shown.
const MAX_MESSAGE_CHARS: usize = 300;
const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/');

// A burst of 20 and 175 more in a second keep a rate-limited client under 200 requests in any second.
const REQUEST_BURST: usize = 20;
const REQUESTS_PER_REFILL: usize = 7;
const REFILL_INTERVAL: Duration = Duration::from_millis(40);

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Settings(String),
    #[error(
        "Consul did not answer: {0}. Check that the agent is running, that the address and TLS settings are right, and that this machine has not used up the 200 connections that Consul allows it"
    )]
    NoAnswer(String),
    #[error("Consul answered {status} to {request}: {message}{}", advice(*.status, .message))]
    Answered { request: String, status: u16, message: String },
}

impl Error {
    /// Whether the token lacks a permission. "ACL not found" means that the token itself is unknown.
    pub fn is_permission_denied(&self) -> bool {
        matches!(self, Self::Answered { status: 403, message, .. } if !message.contains("ACL not found"))
    }
}

fn advice(status: u16, message: &str) -> &'static str {
    match status {
        403 if message.contains("ACL not found") => ". The token is unknown or has expired; give a valid one",
        403 => {
            ". The token lacks a permission; `terraform-provider-sluice doctor consul` names the ACL rules that it needs"
        }
        _ if message.contains("leader") => ". Try again when the cluster has a leader",
        _ if message.contains("No path to datacenter") => ". Check `datacenter`",
        _ if message.contains("boolean expression") => ". Check `filter`",
        _ if message.contains("Enterprise") => ". Remove `namespace` and `partition`",
        _ => "",
    }
}

/// The part of a cluster that a request is about. What is unset comes from the client's settings, and then
/// from the agent.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scope {
    pub datacenter: Option<String>,
    pub namespace: Option<String>,
    pub partition: Option<String>,
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    pub(super) base_url: Url,
    settings: Arc<Settings>,
    transport: Transport,
    /// Limits how many ordinary requests are in flight at once.
    request_permits: Arc<Semaphore>,
    /// Applies to all requests for as long as someone keeps the result of [`Self::limit_request_rate`].
    rate_limiter: Arc<Mutex<Weak<RateLimiter>>>,
    pub(super) local_datacenter: Arc<OnceCell<String>>,
}

pub(super) struct Reply {
    pub status: u16,
    pub index: u64,
    /// Consul 1.11 and later say when ACLs removed something from the answer.
    pub filtered_by_acls: bool,
    pub version: reqwest::Version,
    pub body: Bytes,
}

impl Reply {
    /// Parses the body. Consul says "none" with a 404 or with `null`, and both give the default value.
    pub fn json<T: DeserializeOwned + Default>(&self) -> Result<T, Error> {
        if self.status == 404 {
            return Ok(T::default());
        }
        match serde_json::from_slice::<Option<T>>(&self.body) {
            Ok(value) => Ok(value.unwrap_or_default()),
            Err(error) => {
                let category = error.classify();
                Err(Error::NoAnswer(format!(
                    "the server's answer is not the JSON that Consul sends ({category:?} error)"
                )))
            }
        }
    }
}

impl Client {
    pub fn new(settings: Settings) -> Result<Self, Error> {
        Self::with_transport(settings, Transport::default())
    }

    pub fn with_transport(settings: Settings, transport: Transport) -> Result<Self, Error> {
        let (http, base_url) = build_http_client(&settings, &transport, HttpVersion::Http1)?;
        Ok(Self {
            http,
            base_url,
            settings: settings.into(),
            transport,
            request_permits: Arc::new(Semaphore::new(MAX_PARALLEL_REQUESTS)),
            rate_limiter: Arc::default(),
            local_datacenter: Arc::default(),
        })
    }

    /// Sends fewer requests at once. This is for a watcher, whose blocking queries already use many connections.
    pub fn with_fewer_parallel_requests(self) -> Self {
        Self { request_permits: Arc::new(Semaphore::new(MAX_PARALLEL_REQUESTS_IN_WATCHER)), ..self }
    }

    pub fn uses_tls(&self) -> bool {
        self.base_url.scheme() == "https"
    }

    /// Whether requests stay on this machine.
    pub fn is_local(&self) -> bool {
        self.base_url.host_str().is_some_and(is_loopback)
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Returns a clone that has its own connections. Blocking queries share those, so they stay open even if the
    /// transport says not to keep idle connections.
    pub(super) fn with_separate_connections(&self, version: HttpVersion) -> Result<Self, Error> {
        let Transport { connect_timeout, keep_alive, .. } = self.transport;
        let transport = Transport { connect_timeout, keep_alive, ..Transport::default() };
        let (http, _base_url) = build_http_client(&self.settings, &transport, version)?;
        Ok(Self { http, ..self.clone() })
    }

    /// Returns a clone that opens a connection for each request, and closes it afterwards.
    pub(super) fn with_single_use_connections(&self) -> Result<Self, Error> {
        let transport = Transport { max_idle_connections: 0, ..self.transport };
        let (http, _base_url) = build_http_client(&self.settings, &transport, HttpVersion::Http1)?;
        Ok(Self { http, ..self.clone() })
    }

    /// Keeps the client under 200 requests in any second, until every caller has dropped the result.
    pub(super) fn limit_request_rate(&self) -> Arc<RateLimiter> {
        let mut shared = self.rate_limiter.lock();
        if let Some(limiter) = shared.upgrade() {
            return limiter;
        }
        let limiter = RateLimiter::builder()
            .max(REQUEST_BURST)
            .initial(REQUEST_BURST)
            .refill(REQUESTS_PER_REFILL)
            .interval(REFILL_INTERVAL)
            .build();
        let limiter = Arc::new(limiter);
        *shared = Arc::downgrade(&limiter);
        limiter
    }

    async fn wait_for_rate_limit(&self) {
        let limiter = self.rate_limiter.lock().upgrade();
        if let Some(limiter) = limiter {
            limiter.acquire_one().await;
        }
    }

    /// Fills in what `scope` leaves unset from the client's settings.
    pub fn resolve_scope(&self, scope: &Scope) -> Scope {
        let setting = |name| self.settings.text(name).map(String::from);
        Scope {
            datacenter: scope.datacenter.clone().or_else(|| setting("datacenter")),
            namespace: scope.namespace.clone().or_else(|| setting("namespace")),
            partition: scope.partition.clone().or_else(|| setting("partition")),
        }
    }

    /// Builds a request for `path`, which is below `/v1`.
    pub(super) fn request(&self, method: Method, path: &str, scope: &Scope) -> RequestBuilder {
        let base_path = self.base_url.path().trim_end_matches('/');
        let escaped_path = utf8_percent_encode(path, ESCAPED_IN_PATH);
        let mut url = self.base_url.clone();
        url.set_path(&format!("{base_path}/v1/{escaped_path}"));

        let Scope { datacenter, namespace, partition } = self.resolve_scope(scope);
        for (name, value) in [("dc", datacenter), ("ns", namespace), ("partition", partition)] {
            if let Some(value) = value {
                url.query_pairs_mut().append_pair(name, &value);
            }
        }
        self.http.request(method, url).timeout(TIMEOUT)
    }

    /// Builds a read that only a leader with a quorum can answer.
    pub(super) fn consistent_get(&self, path: &str, scope: &Scope) -> RequestBuilder {
        self.request(Method::GET, path, scope).query(&[("consistent", "")])
    }

    /// Sends an ordinary request. Any status other than 200 and those in `allowed_statuses` is an error.
    ///
    /// A request that meets a rate limit keeps its permit while it waits to be sent again. That slows the whole client
    /// down to the rate that Consul accepts.
    pub(super) async fn send(&self, request: RequestBuilder, allowed_statuses: &[u16]) -> Result<Reply, Error> {
        let _permit = self.request_permits.acquire().await;
        self.send_with_retries(request, allowed_statuses).await
    }

    /// Like [`Self::send`], but takes no permit. This is for blocking queries, which would keep one for minutes.
    pub(super) async fn send_with_retries(
        &self,
        request: RequestBuilder,
        allowed_statuses: &[u16],
    ) -> Result<Reply, Error> {
        let deadline = Instant::now() + TIMEOUT;
        let mut refusals = 0;
        while Instant::now() < deadline {
            let Some(attempt) = request.try_clone() else { break };
            self.wait_for_rate_limit().await;
            let result = self.send_once(attempt, allowed_statuses).await;
            let is_rate_limited = matches!(result, Err(Error::Answered { status: 429 | 503, .. }));
            if !is_rate_limited {
                return result;
            }
            tokio::time::sleep(RATE_LIMIT_BACKOFF.pause(refusals)).await;
            refusals += 1;
        }
        self.send_once(request, allowed_statuses).await
    }

    /// Makes one attempt, without waiting for a permit or for the rate limit.
    pub(super) async fn send_once(&self, request: RequestBuilder, allowed_statuses: &[u16]) -> Result<Reply, Error> {
        let request = self.add_credentials(request)?;
        let response = request.send().await.map_err(|error| self.no_answer(error))?;
        let status = response.status().as_u16();
        let version = response.version();
        let path = response.url().path().to_string();
        let index = header_text(&response, "x-consul-index").and_then(|index| index.parse().ok()).unwrap_or(0);
        let filtered_by_acls = header_text(&response, "x-consul-results-filtered-by-acls") == Some("true");
        let body = response.bytes().await.map_err(|error| self.no_answer(error))?;

        if status != 200 && !allowed_statuses.contains(&status) {
            let message = String::from_utf8_lossy(&body).trim().chars().take(MAX_MESSAGE_CHARS).collect();
            return Err(Error::Answered { request: path, status, message });
        }
        Ok(Reply { status, index, filtered_by_acls, version, body })
    }

    fn add_credentials(&self, mut request: RequestBuilder) -> Result<RequestBuilder, Error> {
        if let Some(token) = current_token(&self.settings).map_err(Error::Settings)? {
            let mut header = HeaderValue::try_from(token.trim()).map_err(|_| {
                Error::Settings("the token contains an invalid character, such as a line break; check its value".into())
            })?;
            header.set_sensitive(true);
            request = request.header("x-consul-token", header);
        }
        if let Some(credentials) = self.settings.text("http_auth") {
            let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
            request = request.basic_auth(user, Some(password));
        }
        Ok(request)
    }

    fn no_answer(&self, error: reqwest::Error) -> Error {
        let cause = with_causes(&error.without_url());
        Error::NoAnswer(format!("{cause} ({})", self.base_url))
    }
}

fn header_text<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// Returns an HTTP client with new connections, and the agent's URL.
fn build_http_client(
    settings: &Settings,
    transport: &Transport,
    version: HttpVersion,
) -> Result<(reqwest::Client, Url), Error> {
    let (builder, base_url) =
        client_builder(settings, transport, version).map_err(|error| Error::Settings(with_causes(&*error)))?;
    let http = builder.build().map_err(|error| Error::Settings(with_causes(&error)))?;
    Ok((http, base_url))
}
