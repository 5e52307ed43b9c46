//! `jobs list`.

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use sluice::stream_analytics::Condition;
use sluice::stream_analytics::arm::{Client, LiveJob};
use sluice::stream_analytics::rollout::MarkerStatus;
use sluice::stream_analytics::rollout::checks::health;
use sluice::stream_analytics::rollout::record::observation::Observation;
use sluice::stream_analytics::rollout::record::version::VersionVerdict;
use sluice::text::comma_separated;

use super::table::{self, cell_text};
use super::{PARALLEL_JOBS, lease_expiry, observe};
use crate::cli::output::{Outcome, print};

const COLUMNS: [&str; 5] = ["resource_group", "name", "state", "health", "marker"];

pub async fn run(jobs: Vec<(Client, LiveJob)>, as_json: bool, check: bool) -> Outcome {
    let rows = describe_all(jobs).await;
    print(&if as_json { format!("{:#}\n", json!(rows)) } else { to_table(&rows) })?;

    let problems: Vec<String> = rows.iter().filter_map(problem).collect();
    if check && !problems.is_empty() {
        return Err(comma_separated(&problems).into());
    }
    Ok(())
}

/// Returns a row for each job, in the same order.
pub async fn describe_all(jobs: Vec<(Client, LiveJob)>) -> Vec<Value> {
    let descriptions = stream::iter(jobs).map(|(client, job)| describe(client, job));
    descriptions.buffered(PARALLEL_JOBS).collect().await
}

/// Why the job of this row fails `--check`, if it does. What cannot be read does not pass.
pub fn problem(row: &Value) -> Option<String> {
    let problem = if row["down_through_sluice"] == true {
        "is down through Sluice"
    } else if row["health"] == "unhealthy" {
        "is unhealthy"
    } else if row["conditions"].is_null() || row["marker"] == "unreadable" {
        "could not be checked"
    } else {
        return None;
    };
    Some(format!("{}/{} {problem}", cell_text(&row["resource_group"]), cell_text(&row["name"])))
}

/// Returns the job's row in `jobs list`.
async fn describe(client: Client, job: LiveJob) -> Value {
    let state = job.state();
    let seen = observe(&client, job).await.ok();
    let version = seen.as_ref().and_then(Observation::version);
    let runs_failed_version =
        state.is_running() && version.is_some_and(|version| version.verdict == VersionVerdict::Failed);
    // This is `None` if the conditions cannot be read.
    let conditions = if state.is_running() || state.is_failed() {
        health::read_conditions(&client).await.ok()
    } else {
        Some(Vec::new())
    };
    let health = if state.is_in_trouble() || runs_failed_version {
        "unhealthy"
    } else if state.is_at_rest() {
        "at_rest"
    } else if !state.is_running() {
        "unknown"
    } else {
        match &conditions {
            Some(conditions) if conditions.is_empty() => "healthy",
            Some(_) => "unhealthy",
            None => "unknown",
        }
    };
    let conditions: Option<Value> = conditions.map(|conditions| conditions.iter().map(describe_condition).collect());
    let status = seen.as_ref().and_then(|seen| MarkerStatus::of(seen, client.arm.unix_now()).ok());
    json!({
        "id": client.id.to_string(),
        "name": client.id.name,
        "resource_group": client.id.resource_group,
        "state": state.0,
        "health": health,
        "conditions": conditions,
        "marker": status.map_or("unreadable", MarkerStatus::name),
        "down_through_sluice": seen.as_ref().is_some_and(Observation::is_down_through_sluice),
        "marker_expires": seen.as_ref().and_then(lease_expiry),
    })
}

fn describe_condition(condition: &Condition) -> Value {
    json!({
        "child": condition.child.to_string(),
        "since": condition.since,
        "code": condition.code,
        "message": condition.message,
    })
}

/// Lays out a line for each job, with the job's conditions indented below it.
fn to_table(rows: &[Value]) -> String {
    let (mut text, lines) = table::lines(&COLUMNS, rows);
    for (row, line) in rows.iter().zip(lines) {
        text += &line;
        for condition in row["conditions"].as_array().into_iter().flatten() {
            text += &format!("  {}: {}\n", cell_text(&condition["child"]), cell_text(&condition["message"]));
        }
    }
    text
}
