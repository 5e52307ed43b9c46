//! Probes, metrics, and CTS's status routes with the fields that Sluice adds to them.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::response::IntoResponse;
use futures::future::join_all;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::response::{ApiError, ApiResult};
use super::state::{ApiState, Reader};
use crate::events::journal;
use crate::watch::config::{Task, without_credentials};
use crate::watch::context::{Context, TaskHandle};
use crate::watch::report::{self, Activity, Drift, METRICS_CONTENT_TYPE, Run, STATUSES};
use crate::watch::sharing::TaskView;

/// How long the readiness probe waits for Consul.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn health() -> Json<Value> {
    Json(json!({}))
}

/// A watcher is ready if it can read Consul. That includes a standby. It also stays ready while at least one task can
/// read its condition, because taking it out of service would not help the others.
pub async fn ready(State(api): State<ApiState>) -> ApiResult {
    // No task has an empty name, so this read only shows that Consul answers and accepts the token.
    let Ok(probe) = timeout(PROBE_TIMEOUT, api.context.store.ledger("")).await else {
        return Err(ApiError::unavailable(format!("Consul did not answer within {} s", PROBE_TIMEOUT.as_secs())));
    };
    if let Err(error) = probe {
        return Err(ApiError::unavailable(format!("Consul cannot be read: {error}")));
    }
    let handles = api.context.all_handles();
    let can_read_conditions =
        handles.is_empty() || handles.iter().any(|handle| handle.stats.summary.borrow().is_condition_readable);
    if !can_read_conditions || !api.context.status.lock().has_read_consul {
        return Err(ApiError::unavailable("no task has been able to read Consul"));
    }
    Ok(Json(json!({})).into_response())
}

pub async fn metrics(State(api): State<ApiState>) -> impl IntoResponse {
    let handles = api.context.all_handles();
    let stats: Vec<_> = handles.iter().map(|handle| (handle.task.name.clone(), handle.stats.clone())).collect();
    let watcher = report::WatcherMetrics {
        has_refused_reload: api.context.status.lock().reload_error.is_some(),
        undelivered_messages: api.context.courier.queue_lengths(),
    };
    ([("content-type", METRICS_CONTENT_TYPE)], report::encode_metrics(&stats, &watcher))
}

pub async fn overall(reader: Reader, State(api): State<ApiState>) -> Json<Value> {
    let handles = api.context.all_handles();
    let mut watcher_status = api.context.status.lock().clone();
    for error in watcher_status.rejected_tasks.values_mut().chain(&mut watcher_status.reload_error) {
        *error = reader.configuration_error(std::mem::take(error));
    }
    let views = join_all(handles.iter().map(|handle| api.context.view_of(handle))).await;
    let mut counts_by_status = json!({});
    for status in STATUSES {
        let count = views.iter().filter(|view| view.status() == status).count();
        counts_by_status[status] = count.into();
    }
    let enabled_count = handles.iter().filter(|handle| handle.is_enabled()).count();
    let disabled_count = handles.len() - enabled_count;
    Json(json!({
        "task_summary": {
            "status": counts_by_status,
            "enabled": { "true": enabled_count, "false": disabled_count },
        },
        "watcher": api.context.watcher_name,
        "has_read_consul": watcher_status.has_read_consul,
        "reload_error": watcher_status.reload_error,
        "rejected_tasks": watcher_status.rejected_tasks,
        "states_without_task": watcher_status.states_without_task,
    }))
}

#[derive(Deserialize)]
pub struct StatusQuery {
    /// `events` adds each task's latest runs, which CTS calls events.
    include: Option<String>,
    /// Only the tasks with this status are listed.
    status: Option<String>,
}

pub async fn all_tasks(reader: Reader, State(api): State<ApiState>, Query(query): Query<StatusQuery>) -> ApiResult {
    task_statuses(&api.context, &api.context.all_handles(), &query, reader).await
}

pub async fn one_task(
    reader: Reader,
    State(api): State<ApiState>,
    Query(query): Query<StatusQuery>,
    Path(name): Path<String>,
) -> ApiResult {
    task_statuses(&api.context, &[api.context.task_handle(&name)?], &query, reader).await
}

async fn task_statuses(
    context: &Context,
    handles: &[Arc<TaskHandle>],
    query: &StatusQuery,
    reader: Reader,
) -> ApiResult {
    if query.include.as_ref().is_some_and(|include| include != "events") {
        return Err(ApiError::bad_request("include must be \"events\""));
    }
    let wanted_status = query.status.as_deref();
    if wanted_status.is_some_and(|status| !STATUSES.contains(&status)) {
        return Err(ApiError::bad_request("status must be successful, errored, critical, unknown or waiting"));
    }
    let includes_events = query.include.is_some();
    let mut statuses = json!({});
    let views = join_all(handles.iter().map(|handle| context.view_of(handle))).await;
    for (handle, view) in handles.iter().zip(views) {
        if wanted_status.is_none_or(|status| view.status() == status) {
            statuses[&handle.task.name] = task_status(context, handle, view, includes_events, reader);
        }
    }
    Ok(Json(statuses).into_response())
}

fn task_status(
    context: &Context,
    handle: &TaskHandle,
    mut view: TaskView,
    includes_events: bool,
    reader: Reader,
) -> Value {
    let task = &handle.task;
    for failure in &mut view.summary.failed {
        failure.reason = reader.run_error(failure.reason.take());
    }
    for run in &mut view.runs {
        run.error = reader.run_error(run.error.take());
    }
    let summary = &view.summary;
    let leader = if view.is_leader { Some(&context.watcher_name) } else { view.lock_holder.as_ref() };
    let events_url =
        if view.runs.is_empty() { String::new() } else { format!("/v1/status/tasks/{}?include=events", task.name) };
    let holding: Vec<_> = summary.holding.iter().map(|hold| &hold.reason).collect();

    let mut status = json!({
        "task_name": task.name,
        "status": view.status(),
        "enabled": handle.is_enabled(),
        "providers": provider_names(task),
        "services": task.service_names(),
        "events_url": events_url,
        "phase": view.own_phase,
        "lock_holder": view.lock_holder,
        "task_phase": summary.phase,
        "leader": leader,
        "problem": summary.problem,
        "running": Value::from_iter(summary.running.iter().map(running_json)),
        "failed": Value::from_iter(summary.failed.iter().map(failure_json)),
        "awaiting_approval": Value::from_iter(summary.awaiting_approval.iter().map(plan_json)),
        "rejected": Value::from_iter(summary.rejected.iter().map(plan_json)),
        "holding": holding,
        "drift": Value::from_iter(summary.drift().map(|drift| drift_json(drift, reader))),
        "last_drift_check": summary.handover.as_ref().and_then(|handover| format_unix_time(handover.last_checked_at?)),
        "uncertain": uncertainties(handle),
        "needs_resume": summary.needs_resume,
        "is_destroying_all": handle.control.borrow().is_destroying_all,
        "is_shortened": summary.is_shortened,
        "failed_elements": summary.failed_elements,
        "waiting_elements": summary.waiting_elements,
        "oldest_unhandled_event_age_seconds": summary.oldest_unhandled_seconds(),
    });
    if includes_events {
        status["events"] = view.runs.iter().map(|run| run_as_cts_event(task, run)).collect();
    }
    status
}

/// Each also has a `message`, which says it all in one sentence.
fn uncertainties(handle: &TaskHandle) -> Vec<Value> {
    let mut values = Vec::new();
    for uncertainty in &handle.stats.safety.borrow().uncertain {
        let mut value = json!(uncertainty);
        value["message"] = uncertainty.to_string().into();
        values.push(value);
    }
    values
}

fn running_json(run: &Activity) -> Value {
    json!({ "element": run.element, "seconds": run.time.map(|start| journal::now().saturating_sub(start)) })
}

fn failure_json(failure: &Activity) -> Value {
    let retry_in_seconds = failure.time.map(|retry_at| retry_at.saturating_sub(journal::now()));
    json!({ "element": failure.element, "reason": failure.reason, "retry_in_seconds": retry_in_seconds })
}

fn plan_json(plan: &Activity) -> Value {
    let since = plan.time.map(format_unix_time);
    json!({ "element": plan.element, "reason": plan.reason, "plan": plan.plan, "run": plan.run, "since": since })
}

fn drift_json(drift: &Drift, reader: Reader) -> Value {
    let mut value = json!(Drift { error: reader.run_error(drift.error.clone()), ..drift.clone() });
    value["since"] = json!(format_unix_time(drift.since));
    value
}

fn format_unix_time(seconds: u64) -> Option<String> {
    let time = chrono::DateTime::from_timestamp(seconds.try_into().ok()?, 0)?;
    Some(time.to_rfc3339_opts(chrono::SecondsFormat::Secs, true))
}

fn run_as_cts_event(task: &Task, run: &Run) -> Value {
    let mut event = json!(run);
    event["task_name"] = task.name.as_str().into();
    event["success"] = run.error.is_none().into();
    event["error"] = match &run.error {
        Some(message) => json!({ "message": message }),
        None => Value::Null,
    };
    event["config"] = json!({
        "providers": provider_names(task),
        "services": task.service_names(),
        "source": without_credentials(&task.module),
    });
    event
}

fn provider_names(task: &Task) -> Vec<&str> {
    task.providers.iter().map(|provider| provider.name.as_str()).collect()
}
