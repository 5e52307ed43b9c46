//! Creates, updates and deletes a job, and decides what goes into the state afterwards.

use super::context::rollout_context;
use super::impact::Impact;
use super::last_rollout::LastRollout;
use super::model::JobModel;
use super::plan_basis::{known_policy, last_status};
use super::private_state::{HaltedChange, PrivateState};
use super::roles::known_assignments;
use super::values;
use crate::clients::azure::FailureKind;
use crate::plugin::{Call, Diagnostic, Result, TableValues};
use crate::provider::config::Sluice;
use crate::stream_analytics::arm::{LiveJob, Start};
use crate::stream_analytics::rollout::plan::moving;
use crate::stream_analytics::rollout::record::observation::Observation;
use crate::stream_analytics::rollout::roles::{assignment_ids, find_principal, revoke};
use crate::stream_analytics::rollout::{
    self, Context, DesiredJob, JobAfterFailure, JobStatus, Outcome, UnfinishedApply, refresh,
};
use crate::stream_analytics::schema::job::{IDENTITY, IDENTITY_IDS};
use crate::stream_analytics::spec::Spec;
use crate::stream_analytics::spec::compare::differs;
use crate::stream_analytics::spec::roles::RoleAssignment;
use crate::stream_analytics::spec::secrets::redact;
use crate::stream_analytics::{Error, Halt, Refusal};
use crate::text::{comma_separated, digest, random_id};

const SPEC_HASH_LENGTH: usize = 16;

pub async fn create(call: &mut Call<Sluice>, mut planned: JobModel, config: JobModel) -> Result<JobModel> {
    let desired = desired_job(call, &planned, &config);
    let id = call.provider.job_id_of(&desired.spec)?;
    planned.id = id.to_string().into();
    let mut private = PrivateState { holder: random_id(), ..PrivateState::default() };
    let timeout = planned.timeouts().create;
    let context = rollout_context(call, id, private.holder.clone(), &timeout).await?;

    let outcome = rollout::create(&context, &desired).await;
    if let Some(failure) = &outcome.failure
        && matches!(failure.job_after, JobAfterFailure::NotCreated)
    {
        let detail = redact(&failure.error.to_string(), &[&desired.spec]);
        return Err(Diagnostic::error("Cannot create the job", detail));
    }
    report_outcome(call, &context, "The job was created, but is not ready", &outcome, &[&desired.spec]);
    note_others_tags(call, &context, &mut private, &Spec::default(), &desired.spec, &outcome);
    // A new job has no prior state to fall back on after a failure, so the planned one stands in for it.
    let prior = planned.clone();
    Ok(store_outcome(call, &context, private, prior, planned, &outcome))
}

pub async fn update(
    call: &mut Call<Sluice>,
    mut prior: JobModel,
    mut planned: JobModel,
    config: JobModel,
) -> Result<JobModel> {
    let mut private = call.private.get::<PrivateState>()?;
    // The plan makes `job_state` unknown whenever there is something to do in Azure.
    if !planned.job_state.is_unknown() {
        private.imported_children.clear();
        private.imported_tags.clear();
        private.secret_trust_countdown = 0;
        call.private.set(&private);
        let rollout = if planned.rollout.is_unknown() { Impact::none().into() } else { planned.rollout.clone() };
        return Ok(JobModel { rollout, ..planned });
    }

    let timeout = planned.timeouts().update;
    let context = rollout_context(call, prior.id()?, private.holder.clone(), &timeout).await?;
    delete_moved_jobs(&context, &mut private).await?;

    let mut desired = desired_job(call, &planned, &config);
    let spec_hash = digest(format!("{:?}", planned.spec()), SPEC_HASH_LENGTH);
    private.halted.take_if(|halted| halted.spec_hash != spec_hash);
    if let Some(halted) = &private.halted {
        desired.earlier_victims = halted.victims.clone();
    }
    let old = private.old_spec(&context.client.id, prior.spec(), &desired.spec).spec;
    let is_move = !moving::causes(&old, &desired.spec).is_empty();
    let changes_identity = is_move || differs(&IDENTITY, &old.settings, &desired.spec.settings);
    let changes_roles = changes_identity || planned.role_assignments != prior.role_assignments;
    if !changes_roles {
        desired.roles.clear();
    }

    let old_principal = principal_in_state(&context, &private, &prior).await;
    let status = last_status(&private, &prior);
    let (context, outcome) = if is_move {
        let new_id = call.provider.job_id_of(&desired.spec)?;
        let moved = rollout::move_job(&context, &old, &desired, &new_id, &status).await;
        private.note_move(&context.client.id, &new_id, &moved);
        prior.id = moved.id.to_string().into();
        (context.for_job(&moved.id), moved.outcome)
    } else {
        let outcome = rollout::update(&context, &old, &desired, &status).await;
        (context, outcome)
    };
    planned.id = prior.id.clone();
    report_outcome(call, &context, "Cannot update the job", &outcome, &[&old, &desired.spec]);
    note_others_tags(call, &context, &mut private, &old, &desired.spec, &outcome);
    if let Some(halt) = halt_of(&outcome) {
        let victims = halt.victims.iter().map(|victim| victim.id.clone()).collect();
        private.halted = Some(HaltedChange { spec_hash, victims });
    }

    private.leftover_assignment_ids.extend(outcome.granted_assignments.clone());
    if outcome.failure.is_none()
        && let Some(job) = &outcome.job
        && let Ok(Some(principal)) = find_principal(&context.client, job).await
    {
        note_own_assignments(call, &context, &mut private, &principal).await;
    }
    let may_have_unwanted_roles = changes_roles || !private.leftover_assignment_ids.is_empty();
    if outcome.failure.is_none() && may_have_unwanted_roles {
        let wanted_roles = known_assignments(&planned.role_assignments);
        if let Err(error) =
            revoke_unwanted_roles(&context, &mut private, &prior, old_principal, outcome.job.as_ref(), &wanted_roles)
                .await
        {
            call.report(Diagnostic::error(
                "The job was updated, but an old role assignment could not be deleted",
                error,
            ));
        }
    }
    Ok(store_outcome(call, &context, private, prior, planned, &outcome))
}

async fn delete_moved_jobs(context: &Context, private: &mut PrivateState) -> Result<()> {
    for old_job in private.undeleted_jobs.drain(..) {
        let summary = format!("Cannot delete the job {}, which has moved", old_job.id.name);
        rollout::delete_moved(context, &old_job).await.map_err(|error| Diagnostic::error(summary, error))?;
    }
    Ok(())
}

fn halt_of(outcome: &Outcome) -> Option<&Halt> {
    match &outcome.failure.as_ref()?.error {
        Error::Refused(Refusal::Halted(halt)) => Some(halt),
        _ => None,
    }
}

pub async fn delete(call: &mut Call<Sluice>, state: JobModel) -> Result<()> {
    let mut private = call.private.get::<PrivateState>()?;
    let timeout = state.timeouts().delete;
    let context = rollout_context(call, state.id()?, private.holder.clone(), &timeout).await?;
    let policy = call.provider.policy_with(&state.update_policy).unwrap_or_default();

    delete_moved_jobs(&context, &mut private).await?;
    let deletion = match &private.replacement {
        Some(new_job) => {
            let new_id = new_job.id.as_ref().unwrap_or(&context.client.id);
            rollout::delete_for_replacement(&context, &policy, new_id).await
        }
        None => rollout::delete(&context, &policy).await,
    };
    deletion.map_err(|error| Diagnostic::error("Cannot delete the job", error))?;

    let old_principal = principal_in_state(&context, &private, &state).await;
    if let Some(principal) = &old_principal {
        note_own_assignments(call, &context, &mut private, principal).await;
    }
    if let Err(error) = revoke_unwanted_roles(&context, &mut private, &state, old_principal, None, &[]).await {
        let summary =
            format!("The job {} was deleted, but some of its role assignments were not", context.client.id.name);
        let detail = format!(
            "{error}\n\nDelete these by hand if they still exist: {}",
            comma_separated(&private.leftover_assignment_ids)
        );
        call.report(Diagnostic::warning(summary, detail));
    }
    Ok(())
}

fn desired_job(call: &Call<Sluice>, planned: &JobModel, config: &JobModel) -> DesiredJob {
    // Values that are still unknown at apply are for Azure to fill in, so they are left unset.
    let mut resolved = planned.clone();
    resolved.spec.resolve_unknowns(&TableValues::default());
    DesiredJob {
        spec: resolved.spec_with_write_only_secrets(config),
        roles: known_assignments(&planned.role_assignments),
        policy: known_policy(call, planned).unwrap_or_default(),
        first_start: planned.first_start.start().unwrap_or(Start::Now),
        earlier_victims: Vec::new(),
    }
}

/// The principal that the role assignments in `state` are for. Azure may not show that of a user-assigned identity.
async fn principal_in_state(context: &Context, private: &PrivateState, state: &JobModel) -> Option<String> {
    if private.status.principal.is_some() || known_assignments(&state.role_assignments).is_empty() {
        return private.status.principal.clone();
    }
    let spec = state.spec();
    let identity = spec[&IDENTITY][&IDENTITY_IDS].items().first()?.text()?;
    context.client.principal_of(identity).await.ok()?
}

fn note_others_tags(
    call: &mut Call<Sluice>,
    context: &Context,
    private: &mut PrivateState,
    old: &Spec,
    new: &Spec,
    outcome: &Outcome,
) {
    if outcome.failure.is_none()
        && let Some(job) = &outcome.job
    {
        let id = &context.client.id;
        let unmanaged = private.others_tags.note_unmanaged(id, new, job);
        let overridden = private.others_tags.note_overridden(id, old, new, job);
        for warning in unmanaged.into_iter().chain(overridden) {
            call.report(warning);
        }
    }
}

/// An apply that was killed has stored nothing of what it granted, so Azure is asked.
async fn note_own_assignments(call: &mut Call<Sluice>, context: &Context, private: &mut PrivateState, principal: &str) {
    match context.client.assignments_by(&context.holder, principal).await {
        Ok(ids) => private.leftover_assignment_ids.extend(ids),
        // A role that may not list assignments has not made any.
        Err(error) if error.kind() == FailureKind::Denied => {}
        Err(error) => {
            let summary = format!("The role assignments of the job {} cannot be listed", context.client.id.name);
            call.report(Diagnostic::warning(
                summary,
                format!("If a killed apply has granted a role, it may be left. {error}"),
            ));
        }
    }
}

/// Deletes the role assignments that Sluice has made, except those that give the identity of `job` the `wanted` roles.
///
/// Any that cannot be deleted stay in `private`, so that a later apply can try again.
async fn revoke_unwanted_roles(
    context: &Context,
    private: &mut PrivateState,
    prior: &JobModel,
    prior_principal: Option<String>,
    job: Option<&LiveJob>,
    wanted: &[RoleAssignment],
) -> std::result::Result<(), Error> {
    let prior_assignments = known_assignments(&prior.role_assignments);
    // An assignment's id is derived from the id that the job had when it was made.
    let mut clients = vec![context.client.clone()];
    clients.extend(private.former_ids.iter().map(|id| context.client.for_job(id.clone())));
    for client in &clients {
        let prior_ids = assignment_ids(client, prior_principal.as_deref(), &prior_assignments).await?;
        private.leftover_assignment_ids.extend(prior_ids);
    }

    let principal = match job {
        Some(job) if !wanted.is_empty() => find_principal(&context.client, job).await?,
        _ => None,
    };
    for client in &clients {
        let wanted_ids = assignment_ids(client, principal.as_deref(), wanted).await?;
        private.leftover_assignment_ids.retain(|id| !wanted_ids.contains(id));
    }
    revoke(&context.client, &mut private.leftover_assignment_ids).await
}

/// Reports a failure instead of returning it, so that Terraform still stores the new state.
fn report_outcome(
    call: &mut Call<Sluice>,
    context: &Context,
    error_summary: &str,
    outcome: &Outcome,
    specs_to_redact: &[&Spec],
) {
    for warning in &outcome.warnings {
        let summary = warning.summary(&context.client.id.name);
        call.report(Diagnostic::warning(summary, redact(&warning.to_string(), specs_to_redact)));
    }
    if let Some(halt) = halt_of(outcome).filter(|halt| !halt.is_first_report) {
        let name = &context.client.id.name;
        let summary = format!("The job {name} was not stopped, because a change has failed on {}", halt.victim_names());
        call.report(Diagnostic::error(summary, ""));
    } else if let Some(failure) = &outcome.failure {
        call.report(Diagnostic::error(error_summary, redact(&failure.to_string(), specs_to_redact)));
    }
}

/// Sets the private state and returns the new state: what was planned after a success, and otherwise what Azure has.
fn store_outcome(
    call: &mut Call<Sluice>,
    context: &Context,
    private: PrivateState,
    prior: JobModel,
    planned: JobModel,
    outcome: &Outcome,
) -> JobModel {
    if outcome.failure.is_none()
        && let Some(job) = &outcome.job
    {
        store_success(call, context, private, planned, outcome, job)
    } else {
        store_failure(call, context, private, prior, outcome)
    }
}

fn store_success(
    call: &mut Call<Sluice>,
    context: &Context,
    private: PrivateState,
    mut planned: JobModel,
    outcome: &Outcome,
    job: &LiveJob,
) -> JobModel {
    let resume = status_after(context, outcome).map(|status| status.resume).unwrap_or_default();
    call.private.set(&PrivateState {
        holder: private.holder,
        leftover_assignment_ids: private.leftover_assignment_ids,
        others_tags: private.others_tags,
        former_ids: private.former_ids,
        is_stopped_on_purpose: job.state().is_at_rest(),
        status: JobStatus { resume, ..JobStatus::of(job) },
        ..PrivateState::default()
    });
    planned.spec.resolve_unknowns(&values::from_spec(&outcome.spec));
    if planned.rollout.is_unknown() {
        planned.rollout = Impact::observed(outcome).into();
    }
    // Terraform requires a configured value to come out of the apply as it was planned.
    let run_state = planned.run_state.clone();
    JobModel { run_state, last_rollout: LastRollout::of(&outcome.record), ..planned.with_state_of(job) }
}

fn store_failure(
    call: &mut Call<Sluice>,
    context: &Context,
    mut private: PrivateState,
    prior: JobModel,
    outcome: &Outcome,
) -> JobModel {
    // Even a plan that does not refresh must see that the change is unfinished.
    if let Some(status) = status_after(context, outcome) {
        private.status = status;
    } else if !outcome.failure.as_ref().is_some_and(|failure| matches!(failure.job_after, JobAfterFailure::Untouched)) {
        let assumed = UnfinishedApply { needs_start: prior.is_running(), ..UnfinishedApply::default() };
        private.status.unfinished.get_or_insert(assumed);
        private.status.uncertain = true;
    }
    call.private.set(&private);

    let state = JobModel { spec: values::from_spec(&outcome.spec), ..prior };
    match &outcome.job {
        Some(job) => JobModel { last_rollout: LastRollout::of(&outcome.record), ..state.with_state_of(job) },
        None => state,
    }
}

/// Returns `None` if the job or its marker could not be read after the rollout.
fn status_after(context: &Context, outcome: &Outcome) -> Option<JobStatus> {
    let seen = Observation { job: outcome.job.clone()?, record: outcome.record.clone() };
    let (_, status) = refresh(&context.client.id, &outcome.spec, &seen, &context.holder, context.now()).ok()?;
    Some(status)
}
