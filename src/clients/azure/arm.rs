//! The ARM client. It retries throttling, 5xx, dropped connections and a refused token. The token goes only to the ARM
//! host.

use std::sync::Arc;
use std::time::Duration;

use azure_core::credentials::TokenCredential;
use azure_core::http::headers::HeaderName;
use azure_core::http::policies::Policy;
use azure_core::http::policies::auth::BearerTokenAuthorizationPolicy;
use azure_core::http::{ClientOptions, Context, ExponentialRetryOptions, HttpClient, Method};
use azure_core::http::{Pipeline, PipelineSendOptions, RetryOptions, Transport};
use serde_json::Value;
use tokio::time::Instant;
use url::Url;

use super::attempt::{AttemptPolicy, Attempts, RequestGuard};
use super::cloud::Cloud;
use super::error::Error;
use super::failure::FailureKind;
use super::rate_limiter::Priority;
use super::read_quota::ReadReservation;
use super::{credentials, http};
use crate::clients::settings::Settings;
use crate::text::with_causes;

const MAX_PAGES: usize = 1000;
/// Throttling ends by itself, and the longest window of any limit is taken to be five minutes.
const MAX_THROTTLED_TIME: Duration = Duration::from_secs(360);
const MAX_NEW_TOKENS: usize = 3;
const PAUSE_AFTER_REFUSED_TOKEN: Duration = Duration::from_millis(200);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(100);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(2);

/// A client for Azure Resource Manager. Its clones share one [rate limiter](super::rate_limiter).
#[derive(Clone)]
pub struct Arm {
    pipeline: Pipeline,
    endpoint: Url,
    attempt_policy: Arc<AttemptPolicy>,
}

pub struct Request {
    pub method: Method,
    pub url: Url,
    pub body: Option<Value>,
    pub precondition: Precondition,
    pub priority: Priority,
    pub guard: Option<Arc<dyn RequestGuard>>,
}

impl Request {
    pub fn new(method: Method, url: Url) -> Self {
        Self { method, url, body: None, precondition: Precondition::None, priority: Priority::Normal, guard: None }
    }
}

/// What must be true of the resource for Azure to carry out a request.
pub enum Precondition {
    None,
    /// The resource still has this ETag.
    Unchanged(String),
    /// The resource does not exist.
    Absent,
}

#[derive(Debug)]
pub struct Reply {
    pub body: Value,
    pub etag: Option<String>,
    status: u16,
    location: Option<String>,
    async_operation: Option<String>,
}

/// A long-running operation: a request that Azure has accepted but not finished. Azure suggests polling every ten
/// seconds, which is too slow while a job is down, and it answers faster polls.
pub struct Operation {
    poll_url: String,
    /// True if `poll_url` is from `Azure-AsyncOperation`, whose answers have a `status`, and false if from `Location`.
    reports_status: bool,
}

impl Reply {
    /// Returns the operation that the request began, if any. A 200 can link to an operation too, but to an earlier one.
    pub fn operation(&self) -> Option<Operation> {
        let poll_url = match self.status {
            202 => self.async_operation.clone().or(self.location.clone())?,
            201 => self.async_operation.clone()?,
            _ => return None,
        };
        Some(Operation { poll_url, reports_status: self.async_operation.is_some() })
    }
}

/// Returns a twentieth of the time waited so far, within limits. So polls start fast, and slow down in a long wait.
pub fn poll_interval(waited: Duration) -> Duration {
    (waited / 20).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL)
}

impl Arm {
    pub async fn connect(settings: &Settings) -> Result<Self, Error> {
        let http = http::client_builder().build().map_err(|error| Error::Settings(with_causes(&error)))?;
        let cloud = Cloud::from_settings(settings, &http).await?;
        let credential =
            credentials::choose(settings, &cloud, &http).map_err(|error| Error::Settings(error.to_string()))?;
        Ok(Self::new(cloud.resource_manager, credential, Arc::new(http)))
    }

    pub fn new(endpoint: Url, credential: Arc<dyn TokenCredential>, http: Arc<dyn HttpClient>) -> Self {
        let retry = ExponentialRetryOptions {
            initial_delay: azure_core::time::Duration::milliseconds(100),
            max_retries: 9,
            max_total_elapsed: azure_core::time::Duration::minutes(10),
            max_delay: azure_core::time::Duration::seconds(30),
        };
        let options = ClientOptions {
            transport: Some(Transport::new(http)),
            retry: RetryOptions::exponential(retry),
            ..Default::default()
        };
        let scope = format!("{}/.default", endpoint.origin().ascii_serialization());
        let authorization = BearerTokenAuthorizationPolicy::new(credential, [scope]);
        let per_call: Vec<Arc<dyn Policy>> = Vec::new();
        let attempt_policy = Arc::new(AttemptPolicy::default());
        // A token is added last, because it could expire during a wait for the limits.
        let per_attempt: Vec<Arc<dyn Policy>> = vec![attempt_policy.clone(), Arc::new(authorization)];
        let version = env!("CARGO_PKG_VERSION");
        let pipeline = Pipeline::new(Some("sluice"), Some(version), options, per_call, per_attempt, None);
        Self { pipeline, endpoint, attempt_policy }
    }

    /// Azure's time, in Unix seconds.
    pub fn unix_now(&self) -> u64 {
        self.attempt_policy.clock.unix_now()
    }

    /// Keeps this many reads of resources like the one at `url` for urgent requests.
    pub fn reserve_reads(&self, url: &Url, reads: u32) -> ReadReservation {
        self.attempt_policy.read_quotas.for_url(url).reserve(reads)
    }

    /// Builds a URL on the ARM host. Each segment is escaped, so a name with a slash stays one segment.
    pub fn url<'a>(&self, segments: impl IntoIterator<Item = &'a str>, api_version: &str) -> Url {
        let mut url = self.endpoint.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.clear().extend(segments);
        }
        url.query_pairs_mut().append_pair("api-version", api_version);
        url
    }

    /// The URL of the resource with this ARM id.
    pub fn url_of(&self, id: &str, api_version: &str) -> Url {
        self.url(id.split('/').filter(|segment| !segment.is_empty()), api_version)
    }

    /// Sends the request, with retries. Any status other than 2xx is an error.
    pub async fn send(&self, request: Request) -> Result<Reply, Error> {
        let Request { method, url, body, precondition, priority, guard } = request;
        if url.origin() != self.endpoint.origin() {
            return Err(Error::ForeignHost(url.origin().ascii_serialization()));
        }
        let mut request = azure_core::http::Request::new(url, method);
        if let Some(body) = body {
            request.insert_header("content-type", "application/json");
            request.set_body(body.to_string());
        }
        match precondition {
            Precondition::None => {}
            Precondition::Unchanged(etag) => request.insert_header("if-match", etag),
            Precondition::Absent => request.insert_header("if-none-match", "*"),
        }

        let attempts = Attempts::new(priority, guard);
        let began = Instant::now();
        let mut new_tokens = 0;
        loop {
            let result = self.send_through_pipeline(&mut request, &attempts).await;
            match result.as_ref().map_err(Error::kind) {
                Err(FailureKind::Throttled) if began.elapsed() < MAX_THROTTLED_TIME => {}
                // The pipeline forgets a token that Azure has refused.
                Err(FailureKind::TokenExpired) if new_tokens < MAX_NEW_TOKENS => {
                    new_tokens += 1;
                    tokio::time::sleep(PAUSE_AFTER_REFUSED_TOKEN).await;
                }
                _ => return result,
            }
        }
    }

    /// The pipeline retries a limited number of times, and obeys `Retry-After`.
    async fn send_through_pipeline(
        &self,
        request: &mut azure_core::http::Request,
        attempts: &Arc<Attempts>,
    ) -> Result<Reply, Error> {
        let context = Context::new().with_value(attempts.clone());
        let options = PipelineSendOptions { skip_checks: true, ..Default::default() };
        let result = self.pipeline.send(&context, request, Some(options)).await;
        let response = result.map_err(|error| attempts.overall_error(error.into()))?;

        let status = u16::from(response.status());
        tracing::debug!("{} {} answered {status}", request.method(), request.url().path());
        let header = |name| response.headers().get_optional_string(&HeaderName::from_static(name));
        let body = serde_json::from_slice(response.body()).unwrap_or_default();
        if !(200..300).contains(&status) {
            return Err(attempts.overall_error(Error::from_body(status, &body)));
        }
        Ok(Reply {
            body,
            status,
            etag: header("etag"),
            location: header("location"),
            async_operation: header("azure-asyncoperation"),
        })
    }

    /// Returns the items of a list, from all its pages.
    pub async fn list(&self, mut url: Url) -> Result<Vec<Value>, Error> {
        let mut items = Vec::new();
        for _ in 0..MAX_PAGES {
            let page = self.send(Request::new(Method::Get, url)).await?.body;
            if let Some(page_items) = page["value"].as_array() {
                items.extend_from_slice(page_items);
            }
            let next_link = page["nextLink"].as_str().unwrap_or_default();
            if next_link.is_empty() {
                return Ok(items);
            }
            url = self.resolve_link(next_link)?;
        }
        Err(Error::NoAnswer(format!("the list has more than {MAX_PAGES} pages")))
    }

    fn resolve_link(&self, link: &str) -> Result<Url, Error> {
        self.endpoint.join(link).map_err(|_| Error::ForeignHost("a malformed URL".into()))
    }

    /// Returns the operation's result, or `None` if it is still running. A failed one may have done part of its work.
    pub async fn poll(&self, operation: &mut Operation, priority: Priority) -> Result<Option<Value>, Error> {
        let url = self.resolve_link(&operation.poll_url)?;
        let request = Request { priority, ..Request::new(Method::Get, url) };
        let reply = self.send(request).await.map_err(Error::mark_in_doubt)?;

        let status = reply.body["status"].as_str().unwrap_or_default().to_lowercase();
        if status == "failed" || status == "canceled" {
            return Err(Error::from_body(reply.status, &reply.body).mark_in_doubt());
        }
        // A `Location` URL answers 202 for as long as the operation runs.
        let location_is_done = !operation.reports_status && reply.status != 202;
        if status == "succeeded" || location_is_done {
            return Ok(Some(reply.body));
        }

        // The URL is signed, and each answer brings the one to use next.
        let next_url = if operation.reports_status { reply.async_operation } else { reply.location };
        if let Some(next_url) = next_url {
            operation.poll_url = next_url;
        }
        Ok(None)
    }

    /// Waits for the operation that `reply` began, if any, and returns the result. The caller must set a timeout.
    pub async fn wait_for_result(&self, reply: Reply) -> Result<Value, Error> {
        let Some(mut operation) = reply.operation() else { return Ok(reply.body) };
        let started_at = Instant::now();
        loop {
            tokio::time::sleep(poll_interval(started_at.elapsed())).await;
            if let Some(result) = self.poll(&mut operation, Priority::Poll).await? {
                return Ok(result);
            }
        }
    }
}
