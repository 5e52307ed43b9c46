//! The checks of locks, the query check, metrics and health. None changes anything.

use std::collections::BTreeMap;

use serde_json::Value;
use sluice::clients::azure::{self, Arm, FailureKind};
use sluice::stream_analytics::arm::{Client, LiveJob, Lock};
use sluice::stream_analytics::time::HOUR;

use super::permissions::Scopes;
use super::requests::{compile, with_timeout};
use super::scratch::NAME_PREFIX;
use crate::cli::doctor::finding::Finding;
use crate::cli::jobs::list;

const NEEDS_A_JOB: &str = "Run this again when there is a job.";

pub async fn locks(arm: &Arm, scopes: &Scopes, jobs: &[(Client, LiveJob)]) -> Finding {
    let mut locks = match read_locks(arm, scopes).await {
        Ok(locks) => locks,
        Err(error) => {
            return Finding::not_checked(
                "locks",
                "The locks cannot be read.",
                advice_on(&error, "Microsoft.Authorization/locks/read"),
            )
            .with_azure_error(&error);
        }
    };
    locks.retain(|lock| jobs.iter().any(|(client, _)| client.keeps_job_from_deletion(&lock.id)));
    locks.sort_by(|a, b| a.id.cmp(&b.id));
    locks.dedup_by(|a, b| a.id == b.id);

    let finding = if locks.is_empty() {
        Finding::fine("locks", "No lock covers a job.")
    } else if locks.iter().any(|lock| lock.is_read_only) {
        Finding::problem(
            "locks",
            "A ReadOnly lock keeps a job from being stopped or changed.",
            "Remove it before an apply.",
        )
    } else {
        let summary =
            "A CanNotDelete lock covers a job. Sluice refuses to move that job, or to delete one of its children.";
        Finding::warning("locks", summary, "Nothing, until you need such a change. Then remove the lock first.")
    };
    finding.with_details(locks.iter().map(|lock| &lock.id))
}

async fn read_locks(arm: &Arm, scopes: &Scopes) -> Result<Vec<Lock>, azure::Error> {
    let mut locks = match with_timeout(Lock::list(arm, &scopes.subscription)).await {
        Ok(locks) => locks,
        // A role that covers only resource groups may not list the subscription's locks.
        Err(_) if !scopes.groups.is_empty() => Vec::new(),
        Err(error) => return Err(error),
    };
    // No source says that a list has the locks below its scope, or those above it.
    for group in &scopes.groups {
        locks.extend(with_timeout(Lock::list(arm, group)).await?);
    }
    Ok(locks)
}

/// What to do about a request that has failed, and that needs `permission`.
fn advice_on(error: &azure::Error, permission: &str) -> String {
    if error.kind() == FailureKind::Denied {
        format!("Give your role {permission}.")
    } else {
        "Run this again. If it fails again, report it with --json.".into()
    }
}

/// Compiles a good query and a bad one in each region that has a job.
pub async fn query_check(jobs: &[(Client, LiveJob)]) -> Finding {
    let clients_by_region: BTreeMap<_, _> = jobs.iter().map(|(client, job)| (job.location(), client)).collect();
    if clients_by_region.is_empty() {
        return Finding::not_checked("query_check", "The query check needs the region of a job.", NEEDS_A_JOB);
    }
    let has_errors = |answer: &Value| answer["errors"].as_array().is_some_and(|errors| !errors.is_empty());
    for (region, client) in clients_by_region {
        let good = compile(client, region, "SELECT * INTO sink FROM source");
        let bad = compile(client, region, "SELECT * INTO sink FROM (source");
        match tokio::try_join!(good, bad) {
            Ok((good, bad)) if !has_errors(&good) && has_errors(&bad) => {}
            Ok(_) => {
                let summary = "Azure's compiler does not tell a good query from a bad one as Sluice expects.";
                let advice = "Set check_query = \"off\" if plans refuse good queries, and report this with --json.";
                return Finding::warning("query_check", summary, advice).with_details([region]);
            }
            Err(error) => {
                let summary = "Azure does not compile queries for you. A typo in one is found only after the stop.";
                let advice =
                    advice_on(&error, "Microsoft.StreamAnalytics/locations/compileQuery/action on the subscription");
                return Finding::warning("query_check", summary, advice)
                    .with_details([region])
                    .with_azure_error(&error);
            }
        }
    }
    Finding::fine("query_check", "Azure compiles a good query, and refuses a bad one.")
}

/// Reads the last hour's metrics of one job, which is a running one if there is any.
pub async fn metrics(jobs: &[(Client, LiveJob)]) -> Finding {
    let Some((client, job)) = jobs.iter().max_by_key(|(_, job)| job.state().is_running()) else {
        return Finding::not_checked("metrics", "There is no job whose metrics could be read.", NEEDS_A_JOB);
    };
    let now = client.arm.unix_now();
    match with_timeout(client.metrics(now.saturating_sub(HOUR), now)).await {
        Ok(metrics) if metrics.shows_output() => {
            Finding::fine("metrics", "Azure Monitor can be read, and counts a job's output.")
        }
        Ok(_) if !job.state().is_running() => Finding::fine("metrics", "Azure Monitor can be read."),
        Ok(_) => {
            let summary = "Azure Monitor can be read, and counts no output of a running job in the last hour.";
            let advice = "If that job has just started or is quiet, nothing. Otherwise report this with --json.";
            Finding::warning("metrics", summary, advice).with_details([&client.id.name])
        }
        Err(error) => {
            let summary = "Azure Monitor cannot be read. After a start, errors and silent outputs go unnoticed.";
            Finding::warning("metrics", summary, advice_on(&error, "Microsoft.Insights/metrics/read"))
                .with_azure_error(&error)
        }
    }
}

pub async fn health(jobs: Vec<(Client, LiveJob)>) -> Vec<Finding> {
    let rows = list::describe_all(jobs).await;
    let mut problems = Vec::new();
    let mut stopped = Vec::new();
    for row in &rows {
        match list::problem(row) {
            Some(problem) => problems.push(problem),
            None if row["health"] == "at_rest" => stopped.push(row["name"].as_str().unwrap_or_default()),
            None => {}
        }
    }
    let mut findings = Vec::new();
    let leftovers: Vec<_> =
        rows.iter().filter_map(|row| row["name"].as_str()).filter(|name| name.starts_with(NAME_PREFIX)).collect();
    if !leftovers.is_empty() {
        let advice = "Delete the job, and the lock, identity and network of the same name. Or run the probe again, which does that.";
        findings.push(
            Finding::warning("leftovers", "A probe that was killed has left a scratch job.", advice)
                .with_details(leftovers),
        );
    }
    if !problems.is_empty() {
        let summary = format!("{} job(s) are unhealthy, down through Sluice, or cannot be read.", problems.len());
        let advice = "`jobs list` says what is wrong. `jobs restore` starts what a killed apply left stopped.";
        findings.push(Finding::problem("health", summary, advice).with_details(problems));
    }
    if !stopped.is_empty() {
        let advice = "If one should run, `jobs start --job NAME` starts it with no event skipped.";
        findings.push(
            Finding::warning("stopped_jobs", format!("{} job(s) are not running.", stopped.len()), advice)
                .with_details(stopped),
        );
    }
    if findings.is_empty() {
        findings.push(Finding::fine("health", "No job is down or unhealthy."));
    }
    findings
}
