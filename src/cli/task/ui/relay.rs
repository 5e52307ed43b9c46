//! Passes the page's requests on to the watcher. The page can ask only for what it shows, so it cannot create a task.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, RawQuery, State};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use tokio::time::timeout;

use crate::cli::task::client::Client;

/// After this time, the page says that the watcher is away.
const READ_TIMEOUT: Duration = Duration::from_secs(8);

pub async fn read(State(client): State<Arc<Client>>, Path(path): Path<String>, RawQuery(query): RawQuery) -> Response {
    let path: Vec<_> = path.split('/').collect();
    match path[..] {
        ["status"] | ["status", "tasks"] | ["status", "tasks", _] => {}
        ["tasks", _, "elements" | "runs" | "commands"] | ["tasks", _, "runs", _] => {}
        _ => return StatusCode::NOT_FOUND.into_response(),
    }
    let answer = timeout(READ_TIMEOUT, pass_on(&client, Method::GET, &path, query.as_deref(), String::new())).await;
    answer.unwrap_or_else(|_| watcher_is_away("it does not answer"))
}

pub async fn operate(State(client): State<Arc<Client>>, Path(path): Path<String>, body: String) -> Response {
    let path: Vec<_> = path.split('/').collect();
    match path[..] {
        ["tasks", _, "approve" | "reject" | "retry" | "skip" | "resume"] => {
            pass_on(&client, Method::POST, &path, None, body).await
        }
        _ => StatusCode::NOT_FOUND.into_response(),
    }
}

async fn pass_on(client: &Client, method: Method, path: &[&str], query: Option<&str>, body: String) -> Response {
    // A URL drops such a segment, which would make another route of it.
    if path.iter().any(|segment| ["", ".", ".."].contains(segment)) {
        return StatusCode::NOT_FOUND.into_response();
    }
    match client.exchange(method, path, query, body).await {
        Ok((status, answer)) => (status, Json(answer)).into_response(),
        Err(_) => watcher_is_away("nothing answers at its socket or address"),
    }
}

fn watcher_is_away(cause: &str) -> Response {
    (StatusCode::BAD_GATEWAY, Json(json!({ "error": { "message": format!("The watcher is away: {cause}.") } })))
        .into_response()
}
