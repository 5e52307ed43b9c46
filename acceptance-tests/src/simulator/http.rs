//! Requests and responses, free of any transport, and Azure's two shapes of error.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use url::Url;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub url: Url,
    /// By lower-case name.
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    pub fn query(&self, name: &str) -> Option<String> {
        self.url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }

    pub fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }
}

#[derive(Clone, Debug)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    /// Null for an empty body.
    pub body: Value,
}

/// A refusal is a response too.
pub type Outcome<T = Response> = Result<T, Response>;

impl Response {
    pub fn new(status: u16, body: Value) -> Self {
        Self { status, headers: Vec::new(), body }
    }

    pub fn ok(body: Value) -> Self {
        Self::new(200, body)
    }

    pub fn with(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| *key == name).map(|(_, value)| value.as_str())
    }

    pub fn bytes(&self) -> Vec<u8> {
        if self.body.is_null() { Vec::new() } else { self.body.to_string().into_bytes() }
    }

    /// An error of ARM itself.
    pub fn arm_error(status: u16, code: &str, message: &str) -> Self {
        Self::new(status, json!({ "error": { "code": code, "message": message } }))
    }

    /// An error of the Stream Analytics service, which is not wrapped.
    pub fn service_error(status: u16, code: &str, message: &str) -> Self {
        let details =
            json!({ "code": status.to_string(), "message": message, "requestId": uuid::Uuid::new_v4().to_string() });
        Self::new(status, json!({ "code": code, "message": message, "details": details }))
    }

    pub fn bad_request(message: &str) -> Self {
        Self::service_error(400, "BadRequest", message)
    }

    /// The recordings have the status as the code.
    pub fn unprocessable(message: &str) -> Self {
        Self::service_error(422, "422", message)
    }

    pub(super) fn injected(status: u16) -> Self {
        match status {
            403 => Self::arm_error(403, "AuthorizationFailed", "The client may not perform this action."),
            429 => Self::arm_error(429, "TooManyRequests", "The request is throttled.").with("retry-after", "1"),
            500.. => Self::service_error(status, "InternalServerError", "The service is unwell."),
            _ => Self::service_error(status, "BadRequest", "The request was refused."),
        }
    }
}

pub(super) fn not_found() -> Response {
    Response::arm_error(404, "ResourceNotFound", "The resource was not found.")
}

pub(super) fn check_etag(request: &Request, current: Option<&str>) -> Outcome<()> {
    let stale = request.header("if-match").is_some_and(|etag| Some(etag) != current);
    if stale || (request.header("if-none-match") == Some("*") && current.is_some()) {
        return Err(Response::service_error(412, "PreconditionFailed", "The ETag does not match."));
    }
    Ok(())
}

pub(super) fn page(items: Vec<Value>, request: &Request, page_size: usize) -> Response {
    let skipped = request.query("$skipToken").and_then(|token| token.parse().ok()).unwrap_or(0);
    let mut next = request.url.clone();
    let kept = request.url.query_pairs().filter(|(name, _)| name != "$skipToken");
    next.query_pairs_mut().clear().extend_pairs(kept).append_pair("$skipToken", &(skipped + page_size).to_string());
    let next = Some(next.as_str()).filter(|_| skipped + page_size < items.len());
    Response::ok(
        json!({ "value": Value::from_iter(items.into_iter().skip(skipped).take(page_size)), "nextLink": next }),
    )
}
