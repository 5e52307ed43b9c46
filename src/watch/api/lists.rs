//! What a task has done: its elements, its runs, and the commands that it was given.

use std::collections::BTreeMap;

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::json;

use super::response::{ApiError, ApiResult, with_request_id};
use super::state::{ApiState, Reader, Trusted};
use crate::watch::context::{Context, TaskHandle};
use crate::watch::report::{History, KEPT_RUNS, Run, merge_runs};
use crate::watch::task::list_elements;

#[derive(Deserialize)]
pub struct ElementQuery {
    /// Only the elements whose key has this in it, in any case.
    search: Option<String>,
    state: Option<String>,
    /// With true, the latest element comes first.
    #[serde(default)]
    latest_first: bool,
    offset: Option<usize>,
    limit: Option<usize>,
}

pub async fn elements(
    reader: Reader,
    State(api): State<ApiState>,
    Path(task): Path<String>,
    Query(query): Query<ElementQuery>,
) -> ApiResult {
    let handle = api.context.task_handle(&task)?;
    let mut elements = list_elements(&api.context, &handle).await?;
    let mut counts_by_state = BTreeMap::<&str, usize>::new();
    for element in &elements {
        *counts_by_state.entry(element.state).or_default() += 1;
    }

    if let Some(search) = query.search.map(|text| text.to_lowercase()) {
        elements.retain(|element| element.key.to_lowercase().contains(&search));
    }
    if let Some(state) = &query.state {
        elements.retain(|element| element.state == state);
    }
    if query.latest_first {
        elements.reverse();
    }
    let matches = elements.len();
    let mut page: Vec<_> =
        elements.into_iter().skip(query.offset.unwrap_or(0)).take(query.limit.unwrap_or(matches)).collect();
    for element in &mut page {
        element.reason = reader.run_error(element.reason.take());
    }
    Ok(with_request_id(StatusCode::OK, json!({ "elements": page, "matches": matches, "states": counts_by_state })))
}

pub async fn runs(reader: Reader, State(api): State<ApiState>, Path(task): Path<String>) -> ApiResult {
    let handle = api.context.task_handle(&task)?;
    let mut runs = all_runs(&api.context, &handle).await;
    runs.truncate(KEPT_RUNS);
    for run in &mut runs {
        run.error = reader.run_error(run.error.take());
    }
    Ok(with_request_id(StatusCode::OK, json!({ "runs": runs })))
}

/// Returns one run, with its log if this watcher has that. A prefix of the run's id is enough. The id of a plan that
/// waits gives the run that has made it last.
pub async fn run(_: Trusted, State(api): State<ApiState>, Path((task, id)): Path<(String, String)>) -> ApiResult {
    let handle = api.context.task_handle(&task)?;
    let summary = api.context.view_of(&handle).await.summary;
    let plan = summary.awaiting_approval.iter().chain(&summary.rejected).find(|plan| plan.plan.as_ref() == Some(&id));
    let id = plan.and_then(|plan| plan.run.clone()).unwrap_or(id);

    let Some(run) = all_runs(&api.context, &handle).await.into_iter().find(|run| run.id.starts_with(&id)) else {
        let message =
            format!("this watcher knows no run {id:?} of {task}; `task show {task}` lists those that are kept");
        return Err(ApiError::not_found(message));
    };
    let log = History::in_task_folder(&handle.task.folder).log(&run);
    Ok(with_request_id(StatusCode::OK, json!({ "log": log, "run": run })))
}

pub async fn commands(reader: Reader, State(api): State<ApiState>, Path(task): Path<String>) -> ApiResult {
    let handle = api.context.task_handle(&task)?;
    let mut commands = api.context.history.read(&handle.task).await.commands;
    for command in &mut commands {
        command.by = reader.caller(std::mem::take(&mut command.by));
    }
    Ok(with_request_id(StatusCode::OK, json!({ "commands": commands })))
}

/// The runs of all watchers, the latest first. Those on this watcher's disk have more detail.
async fn all_runs(context: &Context, handle: &TaskHandle) -> Vec<Run> {
    let shared_runs = context.history.read(&handle.task).await.runs;
    merge_runs(History::in_task_folder(&handle.task.folder).runs(), shared_runs, usize::MAX)
}
