//! The experiments on the user's job. None writes its definition, because Azure does not return the secrets in it.

use std::sync::Arc;
use std::time::Instant;

use serde_json::Value;
use sluice::clients::azure::{FailureKind, Method};
use sluice::stream_analytics::arm::{Client, LiveJob};
use sluice::stream_analytics::rollout::{self, Context, Policy};
use sluice::stream_analytics::time::is_later;

use super::facts::{Answer, LIVE_TAGS, Unanswered, is_refused};
use super::requests::{compile, job_url, send};
use crate::cli::doctor::finding::Finding;

pub const PROBE_TAG: &str = "sluice-doctor";
const START_TIME_CHECK: &str = "start_time_after_resume";

/// Adds a tag, and removes it again.
pub async fn try_tags(client: &Client, job: &LiveJob) -> Vec<Finding> {
    let mut own_tags = job.tags();
    own_tags.remove(PROBE_TAG);
    let mut with_probe_tag = own_tags.clone();
    with_probe_tag.insert(PROBE_TAG.into(), "probe".into());
    let tagged = match client.set_tags(job, &with_probe_tag, job.marker_tag()).await {
        Ok(tagged) => tagged,
        Err(error) if error.kind() == FailureKind::WrongJobState => return vec![LIVE_TAGS.finding(Ok(false))],
        Err(error) if error.is_refusal() => return vec![LIVE_TAGS.finding(Err(error.into()))],
        Err(error) => return vec![LIVE_TAGS.finding(Err(error.into())), tag_may_be_left()],
    };
    let mut findings = vec![LIVE_TAGS.finding(Ok(true))];
    if let Err(error) = client.set_tags(&tagged, &own_tags, job.marker_tag()).await {
        findings.push(tag_may_be_left().with_azure_error(&error));
    }
    findings
}

fn tag_may_be_left() -> Finding {
    Finding::problem("clean_up", "The probe's tag may still be on the job.", format!("Remove the tag {PROBE_TAG}."))
}

pub async fn tests_while_running(client: &Client, document: &Value) -> Answer {
    let name =
        document["properties"]["outputs"][0]["name"].as_str().ok_or(Unanswered::Because("The job has no output."))?;
    let test = send(&client.arm, Method::Post, job_url(client, &["outputs", name, "test"]), None).await;
    Ok(!is_refused(test, &[FailureKind::WrongJobState])?)
}

pub fn shows_output_times(job: &LiveJob, document: &Value) -> Answer {
    job.last_real_output_time().ok_or(Unanswered::Because("The job has written nothing yet."))?;
    let mut outputs = document["properties"]["outputs"].as_array().into_iter().flatten();
    Ok(outputs.any(|output| output["properties"]["lastOutputEventTimestamps"][0].is_object()))
}

pub async fn lists_default_output(client: &Client, job: &LiveJob) -> Answer {
    let answer = compile(client, job.location(), "SELECT * FROM source").await?;
    Ok(answer["outputs"][0].as_str().is_some_and(|name| name.eq_ignore_ascii_case("output")))
}

/// Stops the job and starts it again as an apply does, so that no event is skipped.
pub async fn restart(context: &Context) -> Vec<Finding> {
    eprintln!("Stopping the job, and starting it again. That takes some minutes.");
    let context = &Context { show_progress: Arc::new(drop), ..context.clone() };
    let began = Instant::now();
    let stop = rollout::unschedule(context, &Policy::default()).await;
    let stop_seconds = began.elapsed().as_secs();
    // A stop that has failed may still have taken effect, so the start follows in any case.
    let start = rollout::start(context, None).await;
    let failures: Vec<_> = stop.failure.iter().chain(&start.failure).collect();
    if !failures.is_empty() {
        let advice = "`jobs list` shows its state, and `jobs start --job NAME` starts it. Report this with --json.";
        return vec![
            Finding::problem("restart", "The job was not stopped and started as it should be.", advice)
                .with_details(failures),
        ];
    }
    let start_seconds = began.elapsed().as_secs() - stop_seconds;
    let summary = format!("The job was stopped in {stop_seconds} s, and started and verified in {start_seconds} s.");
    let restarted = Finding::fine("restart", summary).with_details(&start.warnings);
    vec![restarted, start_time_after_resume(stop.job.as_ref(), start.job.as_ref())]
}

/// What `outputStartTime` holds after a start from the last output.
fn start_time_after_resume(stopped: Option<&LiveJob>, started: Option<&LiveJob>) -> Finding {
    let resumed = started.filter(|job| job.start_mode() == Some("LastOutputEventTime"));
    let (Some(stopped), Some(resumed)) = (stopped, resumed) else {
        let reason = Unanswered::Because("The job had to be started from a given time.");
        return reason.into_finding(START_TIME_CHECK, "a start from the last output shows where it began");
    };
    let shown_time = resumed.start_time().unwrap_or_default();
    let (observed, words) = if resumed.start_time() == stopped.start_time() {
        ("unchanged", "the start time that it had before")
    } else if is_later(shown_time, stopped.last_output_time().unwrap_or_default()) {
        ("time_of_start", "the time of the start")
    } else {
        ("resume_point", "the time from which it went on")
    };
    Finding::fine(START_TIME_CHECK, format!("After a start from its last output, a job shows {words}."))
        .with_observation(observed)
}
