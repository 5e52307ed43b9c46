//! The ARM client. Throttling, 5xx and dropped connections are retried, and the token goes only to the ARM host.

use std::sync::Arc;
use std::time::Duration;

use azure_core::credentials::TokenCredential;
use azure_core::http::headers::HeaderName;
use azure_core::http::policies::auth::BearerTokenAuthorizationPolicy;
use azure_core::http::{ClientOptions, Context, ExponentialRetryOptions, HttpClient, Method};
use azure_core::http::{Pipeline, PipelineSendOptions, Request, RetryOptions, Transport};
use serde_json::Value;
use tokio::time::Instant;
use url::Url;

use super::cloud::Cloud;
use super::error::Error;
use super::{credentials, http};
use crate::settings::Settings;
use crate::text::with_causes;

#[derive(Clone)]
pub struct Arm {
    pipeline: Pipeline,
    endpoint: Url,
}

#[derive(Clone, Copy)]
pub enum Precondition<'a> {
    None,
    Unchanged(&'a str),
    Absent,
}

#[derive(Debug)]
pub struct Reply {
    pub body: Value,
    pub etag: Option<String>,
    status: u16,
    location: Option<String>,
    async_operation: Option<String>,
    retry_after: Option<Duration>,
}

/// A job is down until we notice that its stop has finished, so polls start fast. They slow down to stay far
/// below ARM's 25 reads a second.
pub fn poll_interval(waited: Duration) -> Duration {
    (waited / 20).clamp(Duration::from_millis(100), Duration::from_secs(2))
}

impl Arm {
    pub async fn connect(settings: &Settings) -> Result<Self, Error> {
        let http = http::client().build().map_err(|error| Error::Settings(with_causes(&error)))?;
        let cloud = Cloud::find(settings, &http).await?;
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
        let bearer = Arc::new(BearerTokenAuthorizationPolicy::new(credential, [scope]));
        let pipeline =
            Pipeline::new(Some("sluice"), Some(env!("CARGO_PKG_VERSION")), options, Vec::new(), vec![bearer], None);
        Self { pipeline, endpoint }
    }

    /// Each segment is escaped, so a name stays one segment.
    pub fn url<'a>(&self, segments: impl IntoIterator<Item = &'a str>, api_version: &str) -> Url {
        let mut url = self.endpoint.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.clear().extend(segments);
        }
        url.query_pairs_mut().append_pair("api-version", api_version);
        url
    }

    /// Any status but 2xx is an error.
    pub async fn send(
        &self,
        method: Method,
        url: Url,
        body: Option<&Value>,
        precondition: Precondition<'_>,
    ) -> Result<Reply, Error> {
        if url.origin() != self.endpoint.origin() {
            return Err(Error::ForeignHost(url.origin().ascii_serialization()));
        }
        let mut request = Request::new(url, method);
        if let Some(body) = body {
            request.insert_header("content-type", "application/json");
            request.set_body(body.to_string());
        }
        match precondition {
            Precondition::None => {}
            Precondition::Unchanged(etag) => request.insert_header("if-match", etag.to_string()),
            Precondition::Absent => request.insert_header("if-none-match", "*"),
        }
        let options = PipelineSendOptions { skip_checks: true, ..Default::default() };
        let response = self.pipeline.send(&Context::new(), &mut request, Some(options)).await?;
        let status = u16::from(response.status());
        tracing::debug!("{method} {} answered {status}", request.url().path());
        let header = |name| response.headers().get_optional_string(&HeaderName::from_static(name));
        let body = serde_json::from_slice(response.body()).unwrap_or_default();
        if !(200..300).contains(&status) {
            return Err(Error::from_body(status, &body));
        }
        Ok(Reply {
            body,
            status,
            etag: header("etag"),
            location: header("location"),
            async_operation: header("azure-asyncoperation"),
            retry_after: header("retry-after")
                .and_then(|seconds| seconds.parse::<u16>().ok())
                .map(|s| Duration::from_secs(s.into())),
        })
    }

    /// Follows the long operation that `reply` began, if it began one. The caller bounds the wait.
    pub async fn finish(&self, mut reply: Reply) -> Result<(), Error> {
        let began = Instant::now();
        let reports_status = reply.async_operation.is_some();
        let first = reply.async_operation.take().or(reply.location.take().filter(|_| reply.status == 202));
        let Some(mut link) = first else { return Ok(()) };
        loop {
            let url = self.endpoint.join(&link).map_err(|_| Error::ForeignHost("a malformed URL".into()))?;
            tokio::time::sleep(reply.retry_after.unwrap_or_default().max(poll_interval(began.elapsed()))).await;
            reply = self.send(Method::Get, url, None, Precondition::None).await?;
            match reply.body["status"].as_str().unwrap_or_default().to_lowercase().as_str() {
                "failed" | "canceled" => return Err(Error::from_body(reply.status, &reply.body)),
                "succeeded" => return Ok(()),
                _ if !reports_status && reply.status != 202 => return Ok(()),
                // The URL is signed, and each answer brings the next one.
                _ => {
                    link = if reports_status { reply.async_operation.take() } else { reply.location.take() }
                        .unwrap_or(link)
                }
            }
        }
    }
}
