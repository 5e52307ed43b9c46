//! The table of routes.

use axum::Router;
use axum::routing::{get, post};

use super::response::ApiError;
use super::state::ApiState;
use super::{lists, operations, status, tasks};

pub fn router(state: ApiState) -> Router {
    Router::new()
        .route("/v1/health", get(status::health))
        .route("/v1/ready", get(status::ready))
        .route("/v1/status", get(status::overall))
        .route("/v1/status/tasks", get(status::all_tasks))
        .route("/v1/status/tasks/{name}", get(status::one_task))
        .route("/metrics", get(status::metrics))
        .route("/v1/tasks", get(tasks::list).post(tasks::create))
        .route("/v1/tasks/{name}", get(tasks::get).patch(tasks::update).delete(tasks::delete))
        .route("/v1/tasks/{name}/elements", get(lists::elements))
        .route("/v1/tasks/{name}/runs", get(lists::runs))
        .route("/v1/tasks/{name}/commands", get(lists::commands))
        .route("/v1/tasks/{name}/runs/{id}", get(lists::run))
        .route("/v1/tasks/{name}/{operation}", post(operations::operate))
        .fallback(async || ApiError::no_such_route())
        .with_state(state)
}
