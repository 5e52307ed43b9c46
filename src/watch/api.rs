//! The read-only HTTP API, on loopback.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::json;
use tokio::net::TcpListener;

use super::status::{STATUSES, Status};

type Shared = State<Arc<Status>>;

/// Binds now, so that a port that is taken is an error at start-up, and returns the server.
pub async fn bind(port: u16, status: Arc<Status>) -> Result<impl Future<Output = ()>, String> {
    let listener = TcpListener::bind(("127.0.0.1", port))
        .await
        .map_err(|error| format!("cannot listen on port {port}: {error}; set another `port`"))?;
    listener.local_addr().iter().for_each(|address| tracing::info!("the status API is at http://{address}"));
    let routes = Router::new()
        .route("/v1/health", get(async || Json(json!({}))))
        .route("/v1/status", get(async |State(status): Shared| Json(status.overall())))
        .route("/v1/status/tasks", get(async |state, query| tasks(state, query, None)))
        .route("/v1/status/tasks/{name}", get(async |state, query, Path(name)| tasks(state, query, Some(name))))
        .route(
            "/metrics",
            get(async |State(status): Shared| ([("content-type", "text/plain; version=0.0.4")], status.metrics())),
        )
        .with_state(status);
    Ok(async { _ = axum::serve(listener, routes).await })
}

#[derive(Deserialize)]
struct Options {
    include: Option<String>,
    status: Option<String>,
}

fn tasks(State(status): Shared, Query(options): Query<Options>, name: Option<String>) -> Response {
    let error = |code, message: &str| (code, Json(json!({ "error": { "message": message } }))).into_response();
    if options.include.as_ref().is_some_and(|include| include != "events") {
        return error(StatusCode::BAD_REQUEST, "include must be \"events\"");
    }
    if options.status.as_deref().is_some_and(|wanted| !STATUSES.contains(&wanted)) {
        return error(StatusCode::BAD_REQUEST, "status must be successful, errored, critical or unknown");
    }
    let mut tasks = status.tasks(options.include.is_some());
    if name.as_ref().is_some_and(|name| !tasks.contains_key(name)) {
        return error(StatusCode::NOT_FOUND, "there is no such task");
    }
    tasks.retain(|own, task| {
        name.as_ref().is_none_or(|name| name == own)
            && options.status.as_ref().is_none_or(|wanted| task["status"] == **wanted)
    });
    Json(tasks).into_response()
}
