//! The operations that an operator can ask of a task, other than those that CTS has.

use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::json;

use super::response::{ApiError, ApiResult, parse_body, with_request_id};
use super::state::{ApiState, Trusted};
use super::tasks::{RunOption, RunQuery};
use crate::watch::context::TaskHandle;
use crate::watch::error::Error;
use crate::watch::sharing::{LeaderCommand, PlanIds};
use crate::watch::store::Control;
use crate::watch::supervisor::Change;
use crate::watch::task::inspect;

/// The body of an operation. Each operation uses only some of the fields.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OperationRequest {
    element: Option<String>,
    /// The id of the plan to approve or reject.
    plan: Option<String>,
    /// The task's new name.
    name: Option<String>,
    /// Whether to destroy all that the task has made.
    #[serde(default)]
    all: bool,
}

pub async fn operate(
    trusted: Trusted,
    State(api): State<ApiState>,
    Path((task, operation)): Path<(String, String)>,
    Query(query): Query<RunQuery>,
    body: Bytes,
) -> ApiResult {
    let OperationRequest { element, plan, name, all } = parse_body(&body)?;
    let require = |value: &Option<String>, field: &str| {
        value.clone().ok_or_else(|| ApiError::bad_request(format!("{operation} needs {field:?} in the request's body")))
    };
    if all && (operation != "destroy" || element.is_some()) {
        return Err(ApiError::bad_request("\"all\" is only for destroy, and in the place of \"element\""));
    }
    let is_dry_run = query.parse()? == RunOption::Inspect;
    if is_dry_run && !all {
        return Err(ApiError::bad_request("only destroy with \"all\" takes run=inspect"));
    }
    if operation == "rename" {
        return rename(&trusted, &api, task, require(&name, "name")?).await;
    }
    let handle = api.context.task_handle(&task)?;
    if is_dry_run {
        return plan_destroy_all(&api, &handle).await;
    }

    let mut plans = PlanIds::new();
    let mut report = None;
    match operation.as_str() {
        "skip" => api.supervisor.change(Change::Skip { task, element: require(&element, "element")? }).await?,
        "destroy" if all => api.supervisor.change(Change::DestroyAll { task }).await?,
        "destroy" => api.supervisor.change(Change::Destroy { task, element: require(&element, "element")? }).await?,
        "approve" => {
            plans =
                api.context.send_to_leader(&handle, LeaderCommand::Approve { element: element.clone(), plan }).await?
        }
        "reject" => {
            plans =
                api.context.send_to_leader(&handle, LeaderCommand::Reject { element: element.clone(), plan }).await?
        }
        "resume" => report = Some(handle.keeper.resume(element.as_deref()).await?),
        "run" => restore_and_send(&api, &handle, &element, LeaderCommand::Run { element: element.clone() }).await?,
        "retry" => restore_and_send(&api, &handle, &element, LeaderCommand::Retry { element: element.clone() }).await?,
        _ => return Err(ApiError::no_such_route()),
    }
    let command = if all { "destroy -all" } else { &operation };
    api.record(&trusted, &handle.task, command, element, plans.clone()).await;
    Ok(match report {
        Some(report) => with_request_id(StatusCode::OK, json!({ "message": report })),
        None => with_request_id(StatusCode::ACCEPTED, json!({ "plans": plans })),
    })
}

/// The task may be gone from the files already, so it need not have a handle.
async fn rename(trusted: &Trusted, api: &ApiState, task: String, new_name: String) -> ApiResult {
    let handle = api.context.task_handle(&task);
    let command = format!("rename {new_name}");
    api.supervisor.change(Change::Rename { task, new_name }).await?;
    if let Ok(handle) = handle {
        api.record(trusted, &handle.task, &command, None, PlanIds::new()).await;
    }
    Ok(with_request_id(StatusCode::ACCEPTED, json!({})))
}

async fn plan_destroy_all(api: &ApiState, handle: &TaskHandle) -> ApiResult {
    let control = Control { is_destroying_all: true, ..handle.control.borrow().clone() };
    let (plan, has_changes) = inspect(&api.context, &handle.task, &control).await?;
    Ok(with_request_id(StatusCode::OK, json!({ "inspect": { "plan": plan, "changes_present": has_changes } })))
}

/// Undoes a skip or a destroy of `element`, if one is named, and then sends `command` to the task's leader.
async fn restore_and_send(
    api: &ApiState,
    handle: &TaskHandle,
    element: &Option<String>,
    command: LeaderCommand,
) -> Result<(), Error> {
    let mut was_restored = false;
    if let Some(element) = element.clone() {
        let control = handle.control.borrow().clone();
        was_restored = control.skipped.contains(&element) || control.destroyed.contains(&element);
        api.supervisor.change(Change::Restore { task: handle.task.name.clone(), element }).await?;
    }
    match api.context.send_to_leader(handle, command).await {
        // A leader runs a restored element without being told, so it does not matter if there is none just now.
        Err(error) if !was_restored => Err(error),
        _ => Ok(()),
    }
}
