//! Creating and updating a job, and what goes into the state afterwards.

use super::impact::Impact;
use super::memory::Memory;
use super::plan::{self, policy_of, target};
use super::schema::JobModel;
use super::target::context;
use super::values::declared;
use crate::plugin::{Call, Declared, Diagnostic, Result};
use crate::provider::config::Sluice;
use crate::stream_analytics::arm::{Live, Start};
use crate::stream_analytics::rollout::{self, Context, Left, MarkerSeen, Outcome, Status, refresh};
use crate::stream_analytics::schema::job::{NAME, RESOURCE_GROUP};
use crate::stream_analytics::spec::Spec;
use crate::stream_analytics::spec::secrets::redact;
use crate::text::random_id;

/// What is still unknown now is for Azure to fill in.
fn wanted(planned: &JobModel, config: &JobModel) -> Spec {
    let mut planned = planned.clone();
    planned.spec.resolve(&Declared::default());
    target(&planned, config)
}

fn first_start(planned: &JobModel) -> Start {
    planned.first_start.start().unwrap_or(Start::Now)
}

pub async fn create(call: &mut Call<Sluice>, mut planned: JobModel, config: JobModel) -> Result<JobModel> {
    let (new, policy) = (wanted(&planned, &config), policy_of(call, &planned).unwrap_or_default());
    let id =
        call.provider.job_id(new[&RESOURCE_GROUP].text().unwrap_or_default(), new[&NAME].text().unwrap_or_default())?;
    planned.id = id.to_string().into();
    let memory = Memory { holder: random_id(), ..Memory::default() };
    let cx = context(call, id, memory.holder.clone(), &planned.timeouts.get().unwrap_or_default().create).await?;
    let outcome = rollout::create(&cx, &new, &policy, first_start(&planned)).await;
    match &outcome.failure {
        Some(failure) if matches!(failure.left, Left::NotCreated) => {
            Err(Diagnostic::error("Cannot create the job", redact(&failure.error.to_string(), &[&new])))
        }
        _ => {
            report(call, &cx, "The job was created, but is not ready", &outcome, &[&new]);
            Ok(store(call, &cx, memory, planned.clone(), planned, &outcome))
        }
    }
}

pub async fn update(call: &mut Call<Sluice>, prior: JobModel, planned: JobModel, config: JobModel) -> Result<JobModel> {
    let memory = call.private.get::<Memory>()?;
    if !planned.job_state.is_unknown() {
        call.private.set(&Memory { unclaimed: Vec::new(), ..memory });
        return Ok(JobModel { rollout: Impact::settled(planned.rollout.clone(), false), ..planned });
    }
    let (new, policy) = (wanted(&planned, &config), policy_of(call, &planned).unwrap_or_default());
    let (old, _) = memory.without_unclaimed(prior.spec(), &new);
    let cx =
        context(call, prior.id()?, memory.holder.clone(), &planned.timeouts.get().unwrap_or_default().update).await?;
    let outcome =
        rollout::update(&cx, &old, &new, &plan::status(&memory, &prior), &policy, first_start(&planned)).await;
    report(call, &cx, "Cannot update the job", &outcome, &[&old, &new]);
    Ok(store(call, &cx, memory, prior, planned, &outcome))
}

fn report(call: &mut Call<Sluice>, cx: &Context, failed: &str, outcome: &Outcome, secrets_of: &[&Spec]) {
    for warning in &outcome.warnings {
        call.report(Diagnostic::warning(warning.summary(&cx.client.id.name), redact(&warning.to_string(), secrets_of)));
    }
    if let Some(failure) = &outcome.failure {
        call.report(Diagnostic::error(failed, redact(&failure.to_string(), secrets_of)));
    }
}

/// Sets the private state, and returns the state: what was planned after a success, else what Azure has.
fn store(
    call: &mut Call<Sluice>,
    cx: &Context,
    mut memory: Memory,
    prior: JobModel,
    mut planned: JobModel,
    outcome: &Outcome,
) -> JobModel {
    let job = outcome.job.as_ref();
    if let (None, Some(job)) = (&outcome.failure, job) {
        let stuck_marker = job.marker_tag().map(String::from);
        call.private.set(&Memory { holder: memory.holder, stuck_marker, status: Status::of(job), ..Memory::default() });
        planned.spec.resolve(&declared(&outcome.spec));
        planned.rollout = Impact::settled(planned.rollout, outcome.has_stopped_job);
        return JobModel { run_state: planned.run_state.clone(), ..planned.with_state_of(job) };
    }
    // Even a plan that does not refresh must see that there is something to put right.
    let id = &cx.client.id;
    match job.map(|job| refresh(id, &outcome.spec, job, cx.notes.marker(id), &cx.holder, cx.clock.unix())) {
        Some(Ok((_, status))) => memory.status = status,
        _ => {
            memory.status.marker.get_or_insert(MarkerSeen { owes_start: prior.is_running(), ..MarkerSeen::default() });
            memory.status.uncertain = true;
        }
    }
    call.private.set(&memory);
    let kept = JobModel { spec: declared(&outcome.spec), ..prior };
    job.into_iter().fold(kept, |kept, job: &Live| kept.with_state_of(job))
}
