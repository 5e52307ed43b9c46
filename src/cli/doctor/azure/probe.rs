//! `doctor azure --probe`.
//!
//! Ctrl-C takes effect between two requests and never during one, so that no write can arrive after the clean-up.

use serde_json::Value;
use sluice::clients::azure::Priority;
use sluice::stream_analytics::arm::LiveJob;
use sluice::stream_analytics::rollout::Context;
use tokio_util::sync::CancellationToken;

use super::facts::{self, Answer, Fact};
use super::requests::read_document;
use super::running_job::{self, PROBE_TAG};
use super::scratch::{Kind, Scratch};
use super::scratch_job::{ScratchJob, definition_beside, output_with_identity};
use crate::cli::doctor::finding::Finding;
use crate::cli::doctor::probe_mode::{ProbeMode, fail_if_interrupted};
use crate::cli::doctor::report::Report;
use crate::cli::output::Outcome;

struct Probe<'a> {
    context: &'a Context,
    /// The user's job before the probe, and the document that it was read from.
    job: LiveJob,
    document: Value,
    interrupted: CancellationToken,
    report: &'a mut Report,
}

pub async fn run(context: &Context, mode: ProbeMode, report: &mut Report) -> Outcome {
    read_probeable_job(context).await?;
    let mut scratch = Scratch::beside(&context.client);
    let interrupted = mode.begin(&consequence(context, &scratch))?;
    // The question may have waited for long, so the job is read again.
    let job = read_probeable_job(context).await?;
    let document = read_document(&context.client).await?;

    let mut probe = Probe { context, job, document, interrupted, report };
    probe.try_users_job().await;
    probe.try_scratch_job(&mut scratch).await;
    probe.report.add(scratch.remove_all().await);
    fail_if_interrupted(&probe.interrupted, probe.report)
}

async fn read_probeable_job(context: &Context) -> Outcome<LiveJob> {
    let name = &context.client.id.name;
    let seen = context.records().observe(Priority::Normal).await?;
    let state = seen.job.state();
    if !state.is_healthy() || state.is_transitional() {
        return Err(format!(
            "the probe needs a healthy job that runs, and {name} is {}; start it, or name another",
            state.0
        )
        .into());
    }
    if seen.unfinished()?.is_some() {
        return Err(format!("an apply has not finished with the job {name}; probe it when that is done").into());
    }
    Ok(seen.job)
}

fn consequence(context: &Context, scratch: &Scratch) -> String {
    let job = &context.client.id.name;
    let group = &context.client.id.resource_group;
    let scratch_name = &scratch.job.id.name;
    [
        "The probe takes about ten minutes. It will:".to_string(),
        format!("- add the tag {PROBE_TAG} to the job {job} and remove it, and test one of the job's outputs;"),
        format!("- STOP THE JOB {job}, and start it where it left off. It is down for some minutes. No event is skipped, and some may be written twice;"),
        format!("- make a job, a lock on that job, an identity and a virtual network, all called {scratch_name}, in the group {group}, and delete them."),
        "The scratch job is started up to three times with 1 streaming unit, and stopped at once. That costs a few cents at most, and the rest is free.".to_string(),
        format!("Ctrl-C cleans up. After a kill, run `jobs start --job {job}`, and then the probe again."),
    ]
    .join("\n")
}

impl Probe<'_> {
    /// Runs an experiment and reports its answer, unless the probe was interrupted.
    async fn find_out(&mut self, fact: Fact, experiment: impl Future<Output = Answer>) {
        if !self.interrupted.is_cancelled() {
            self.report.add(fact.finding(experiment.await));
        }
    }

    async fn try_users_job(&mut self) {
        let client = &self.context.client;
        let job = self.job.clone();
        let document = self.document.clone();
        self.report.add_all(running_job::try_tags(client, &job).await);
        self.report.add(facts::SHOWS_OUTPUT_TIMES.finding(running_job::shows_output_times(&job, &document)));
        self.find_out(facts::TESTS_WHILE_RUNNING, running_job::tests_while_running(client, &document)).await;
        self.find_out(facts::LISTS_DEFAULT_OUTPUT, running_job::lists_default_output(client, &job)).await;
        if !self.interrupted.is_cancelled() {
            self.report.add_all(running_job::restart(self.context).await);
        }
    }

    async fn try_scratch_job(&mut self, scratch: &mut Scratch) {
        if self.interrupted.is_cancelled() {
            return;
        }
        let definition = definition_beside(&self.job);
        let creation = async {
            scratch.delete_leftovers().await?;
            scratch.put(Kind::Job, definition.clone()).await
        };
        if let Err(error) = creation.await {
            let summary = "The scratch job cannot be made and deleted, so the other experiments are left out.";
            let advice = "Probe a job in a resource group that has no lock, and in which you may make and delete jobs.";
            self.report.add(Finding::not_checked("scratch_job", summary, advice).with_azure_error(&error));
            return;
        }
        let interrupted = self.interrupted.clone();
        let output = output_with_identity(&self.document);
        let mut job = ScratchJob { scratch, interrupted: &interrupted, definition };
        self.find_out(facts::TESTS_VALIDATE, job.tests_validate()).await;
        self.find_out(facts::RESUMES_WITHOUT_OUTPUT, job.resumes_without_output()).await;
        self.find_out(facts::PUT_CLEARS_LAST_OUTPUT, job.put_clears_last_output()).await;
        self.find_out(facts::PUT_STARTS_JOB, job.put_starts_job()).await;
        self.find_out(facts::TESTS_WITH_IDENTITY, job.tests_with_identity(&output)).await;
        self.find_out(facts::WRITE_NEEDS_ROLE, job.write_needs_role(&output)).await;
        self.find_out(facts::DELETE_LOCK_COVERS_CHILDREN, job.delete_lock_covers_children()).await;
        self.find_out(facts::SHOWS_ASSIGNED_PRINCIPAL, job.shows_assigned_principal()).await;
        self.find_out(facts::SHOWS_SUBNET, job.shows_subnet()).await;
    }
}
