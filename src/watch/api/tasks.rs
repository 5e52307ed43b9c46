//! CTS's task routes, which list, show, create, enable, disable and delete tasks.

use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::{Value, json};

use super::response::{ApiError, ApiResult, parse_body, with_request_id};
use super::state::{ApiState, Trusted};
use crate::watch::context::{Context, TaskHandle};
use crate::watch::report::Phase;
use crate::watch::sharing::{LeaderCommand, PlanIds};
use crate::watch::store::Control;
use crate::watch::supervisor::Change;
use crate::watch::task::inspect;

/// How often `run=now` looks whether the task has run.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Deserialize)]
pub struct RunQuery {
    run: Option<String>,
}

/// The values of the query parameter `run`.
#[derive(PartialEq)]
pub enum RunOption {
    /// Makes the change, and responds without waiting for a run.
    Later,
    /// Makes the change, and responds when the task has run.
    Now,
    /// Changes nothing, and responds with the task's plan.
    Inspect,
}

impl RunQuery {
    pub fn parse(&self) -> Result<RunOption, ApiError> {
        let value = self.run.as_deref().unwrap_or_default().to_lowercase();
        match value.as_str() {
            "" => Ok(RunOption::Later),
            "now" => Ok(RunOption::Now),
            "inspect" => Ok(RunOption::Inspect),
            _ => Err(ApiError::bad_request("run must be \"now\" or \"inspect\"")),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CreateRequest {
    task: Value,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct UpdateRequest {
    enabled: bool,
}

pub async fn list(State(api): State<ApiState>) -> ApiResult {
    let tasks: Vec<_> = api.context.all_handles().iter().map(|handle| task_json(handle)).collect();
    Ok(with_request_id(StatusCode::OK, json!({ "tasks": tasks })))
}

pub async fn get(State(api): State<ApiState>, Path(name): Path<String>) -> ApiResult {
    let handle = api.context.task_handle(&name)?;
    Ok(with_request_id(StatusCode::OK, json!({ "task": task_json(&handle) })))
}

pub async fn create(
    trusted: Trusted,
    State(api): State<ApiState>,
    Query(query): Query<RunQuery>,
    body: Bytes,
) -> ApiResult {
    let run_option = query.parse()?;
    let CreateRequest { task: definition } = parse_body(&body)?;
    let task = api.supervisor.check_definition(definition.clone()).await?;
    if run_option == RunOption::Inspect {
        let (plan, has_changes) = inspect(&api.context, &task, &Control::default()).await?;
        let body = json!({
            "task": task.to_api_json(task.enabled),
            "run": { "plan": plan, "changes_present": has_changes },
        });
        return Ok(with_request_id(StatusCode::OK, body));
    }

    api.supervisor.change(Change::Create { definition }).await?;
    let handle = api.context.task_handle(&task.name)?;
    api.record(&trusted, &handle.task, "create", None, PlanIds::new()).await;
    if run_option == RunOption::Now
        && let Err(error) = wait_for_result(&api.context, &handle).await
    {
        // As in CTS, a task whose first run fails is not created.
        api.supervisor.change(Change::Delete { task: task.name.clone() }).await?;
        return Err(error);
    }
    Ok(with_request_id(StatusCode::CREATED, json!({ "task": task_json(&handle) })))
}

/// Enables or disables a task.
pub async fn update(
    trusted: Trusted,
    State(api): State<ApiState>,
    Path(task): Path<String>,
    Query(query): Query<RunQuery>,
    body: Bytes,
) -> ApiResult {
    let run_option = query.parse()?;
    let UpdateRequest { enabled } = parse_body(&body)?;
    let handle = api.context.task_handle(&task)?;
    if run_option == RunOption::Inspect {
        let control = handle.control.borrow().clone();
        // A disabled task would run nothing, so its plan is empty.
        let (plan, has_changes) =
            if enabled { inspect(&api.context, &handle.task, &control).await? } else { (String::new(), false) };
        let body = json!({ "inspect": { "plan": plan, "changes_present": has_changes } });
        return Ok(Json(body).into_response());
    }

    let was_enabled = handle.is_enabled();
    api.supervisor.change(Change::SetEnabled { task, enabled }).await?;
    api.record(&trusted, &handle.task, if enabled { "enable" } else { "disable" }, None, PlanIds::new()).await;
    if run_option == RunOption::Now && enabled {
        // A task that has just been enabled runs without being told.
        if was_enabled {
            api.context.send_to_leader(&handle, LeaderCommand::Run { element: None }).await?;
        }
        wait_for_result(&api.context, &handle).await?;
    }
    Ok(Json(json!({})).into_response())
}

pub async fn delete(trusted: Trusted, State(api): State<ApiState>, Path(task): Path<String>) -> ApiResult {
    // A definition that was rejected has no handle, and no history either.
    let handle = api.context.task_handle(&task);
    api.supervisor.change(Change::Delete { task }).await?;
    if let Ok(handle) = handle {
        api.record(&trusted, &handle.task, "delete", None, PlanIds::new()).await;
    }
    Ok(with_request_id(StatusCode::ACCEPTED, json!({})))
}

fn task_json(handle: &TaskHandle) -> Value {
    handle.task.to_api_json(handle.is_enabled())
}

/// Waits until the task is no longer busy on its leader. Returns an error if it is blocked or a run has failed.
async fn wait_for_result(context: &Context, handle: &TaskHandle) -> Result<(), ApiError> {
    let is_busy = |phase| match phase {
        Phase::Starting | Phase::Queued | Phase::Running => true,
        // If the task is enabled but still paused, its driver has not seen the change yet.
        Phase::Paused => handle.is_enabled(),
        _ => false,
    };
    let mut summary = context.view_of(handle).await.summary;
    while is_busy(summary.phase) && !handle.ended.is_cancelled() {
        tokio::time::sleep(POLL_INTERVAL).await;
        summary = context.view_of(handle).await.summary;
    }
    let first_failure = summary.failed.first().and_then(|failed| failed.reason.as_ref());
    match summary.problem.as_ref().or(first_failure) {
        Some(message) => Err(ApiError::bad_request(message)),
        None => Ok(()),
    }
}
