//! Lets only the browser that has opened the link read or drive the page.
//!
//! The link's token is exchanged once for a session's token, which the page sends in a header. A cookie would not do: a
//! browser sends that to every port of the same host, and with the requests that other sites make.

use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use sluice::text::random_id;
use url::{Host, Url};

/// With this policy the page loads nothing from elsewhere, no text can become markup, and no site can put it in a frame.
const RESPONSE_HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
];

pub struct Access {
    /// `None` once it has been used.
    link_token: Mutex<Option<String>>,
    session_token: String,
}

impl Access {
    /// Also returns the token for the link.
    pub fn new() -> (Self, String) {
        let link_token = random_id();
        (Self { link_token: Mutex::new(Some(link_token.clone())), session_token: random_id() }, link_token)
    }
}

/// The request's body is the link's token, and the response's is the session's.
pub async fn open_session(State(access): State<Arc<Access>>, given: String) -> Response {
    match access.link_token.lock().take_if(|token| are_equal(token, &given)) {
        Some(_) => access.session_token.clone().into_response(),
        None => StatusCode::UNAUTHORIZED.into_response(),
    }
}

pub async fn require_session(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    let given = header(request.headers(), "authorization").and_then(|value| value.strip_prefix("Bearer "));
    if !given.is_some_and(|given| are_equal(&access.session_token, given)) {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    next.run(request).await
}

pub async fn keep_other_sites_out(request: Request, next: Next) -> Response {
    if !is_from_this_page(request.headers()) {
        return (StatusCode::FORBIDDEN, "Only the page itself may ask this.").into_response();
    }
    let mut response = next.run(request).await;
    for (name, value) in RESPONSE_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Another site can point its own name at loopback, but its requests still have that name. The port is not checked,
/// because ssh may forward another one.
fn is_from_this_page(headers: &HeaderMap) -> bool {
    let own_origin = format!("http://{}", header(headers, "host").unwrap_or_default());
    let Ok(url) = Url::parse(&own_origin) else { return false };
    let is_loopback = match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    is_loopback && header(headers, "origin").is_none_or(|origin| origin == own_origin)
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn are_equal(token: &str, given: &str) -> bool {
    verify_slices_are_equal(token.as_bytes(), given.as_bytes()).is_ok()
}
