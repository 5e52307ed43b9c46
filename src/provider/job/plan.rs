//! What Terraform's plan says about a job: whether it will be stopped and why, or that it may not be.

use super::memory::Memory;
use super::schema::JobModel;
use super::values;
use crate::plugin::{Attr, Call, Diagnostic, Plan, Result};
use crate::provider::config::Sluice;
use crate::stream_analytics::rollout::plan::{self, RolloutPlan};
use crate::stream_analytics::rollout::{MarkerSeen, Policy, Status};
use crate::stream_analytics::schema::field::Class;
use crate::stream_analytics::schema::job::{IDENTITY, IDENTITY_TYPE, PRINCIPAL_ID, TENANT_ID};
use crate::stream_analytics::spec::change::Change;
use crate::stream_analytics::spec::{ChildId, Spec, limits, secrets};
use crate::stream_analytics::{Error, JobId, Refusal, StopReason};
use crate::text::list;

/// `None` while any part of it is unknown.
pub fn policy_of(call: &Call<Sluice>, model: &JobModel) -> Option<Policy> {
    let policy = call.provider.policy(&model.update_policy).filter(|_| !model.run_state.is_unknown())?;
    Some(Policy { run_state: model.wants_running(), ..policy })
}

/// The planned spec, with the write-only secrets that only the configuration has.
pub fn target(planned: &JobModel, config: &JobModel) -> Spec {
    let mut spec = planned.spec();
    secrets::lend_write_only(&mut spec, &config.spec());
    spec
}

/// The job as the last refresh saw it.
pub fn status(memory: &Memory, prior: &JobModel) -> Status {
    Status { running: prior.is_running(), ..memory.status.clone() }
}

pub fn unreadable(error: impl Into<Error>) -> Diagnostic {
    Diagnostic::error("Cannot read the job", error.into())
}

pub fn refused(refusal: Refusal) -> Diagnostic {
    let summary = match refusal {
        Refusal::StopForbidden(..) | Refusal::NotListed(..) => "The job may not be stopped",
        Refusal::MissingSecret(_) => "A secret is missing",
        _ => "The change cannot be made safely",
    };
    Diagnostic::error(summary, refusal)
}

pub fn plan(call: &mut Call<Sluice>, plan: &mut Plan<JobModel>) -> Result<()> {
    let new = target(&plan.planned, &plan.config);
    let Some(prior) = &plan.prior else {
        require_within_limits(call, &Spec::default(), &new)?;
        return plan::require_creatable(&new).map_err(refused);
    };
    let (memory, id) = (call.private.get::<Memory>()?, prior.id()?);
    if memory.adopting {
        let detail = "A job that was imported or moved must be read first. Plan without -refresh=false, and with a \
                      provider block whose values are known.";
        return Err(Diagnostic::error("The job has not been read yet", detail));
    }
    let (old, let_go) = memory.without_unclaimed(prior.spec(), &new);
    require_within_limits(call, &old, &new)?;
    let replacing = Change::between(&old, &new).attributes(Class::Replace);
    if !replacing.is_empty() {
        plan.replace = replacing.iter().map(|attribute| attribute.to_string().as_str().into()).collect();
        return plan_removal(call, prior, &StopReason::Replace(replacing));
    }
    if old[&IDENTITY][&IDENTITY_TYPE] != new[&IDENTITY][&IDENTITY_TYPE] {
        for field in [PRINCIPAL_ID, TENANT_ID] {
            plan.planned.spec.mark_unknown(IDENTITY.name, field.name);
        }
    }

    let status = status(&memory, prior);
    let policy = policy_of(call, &plan.planned)
        .unwrap_or_else(|| Policy { run_state: plan.planned.wants_running(), ..Policy::default() });
    let rollout = plan::plan(&id, &old, &new, &status, &policy).map_err(refused)?;
    // An unknown `job_state` is also what tells the apply that there is work to do.
    if rollout != RolloutPlan::Nothing || plan.planned.run_state.is_unknown() {
        plan.planned.job_state = Attr::unknown();
    }
    let notices = [
        status.marker.as_ref().map(|marker| unfinished(&id, marker, policy.runs_after_apply(true))),
        adopted(&secrets::adopted(rollout.change(), &old, &new)),
        unmanaged(&let_go),
        stop(&id, &rollout, status.running),
    ];
    for notice in notices.into_iter().flatten() {
        call.report(notice);
    }
    Ok(())
}

/// Reports every problem, and fails if there is one.
fn require_within_limits(call: &mut Call<Sluice>, old: &Spec, new: &Spec) -> Result<()> {
    let mut problems = limits::check(old, new).into_iter().map(values::invalid);
    let last = problems.next_back();
    for problem in problems {
        call.report(problem);
    }
    last.map_or(Ok(()), Err)
}

fn stop(id: &JobId, rollout: &RolloutPlan, running: bool) -> Option<Diagnostic> {
    let RolloutPlan::Restart { reason, certain, then_start, .. } = rollout else { return None };
    let summary = format!("The job {} {} be stopped", id.name, if *certain { "will" } else { "may" });
    let then = if *then_start {
        "It is stopped once, updated, and started again from its last output event."
    } else {
        "It stays stopped."
    };
    let doubt = match (certain, running) {
        (true, _) => "",
        (false, true) => " The new values are not known yet; if they are the same, it keeps running.",
        (false, false) => " That is if it is running by then, which is not known yet.",
    };
    Some(Diagnostic::warning(summary, format!("Because of {reason}.\n\n{then}{doubt}")))
}

fn unfinished(id: &JobId, marker: &MarkerSeen, restores: bool) -> Diagnostic {
    let (summary, mut detail) = if marker.owes_start {
        let then = if restores { "restores the job" } else { "leaves the job stopped" };
        ("was left stopped by an interrupted apply", format!("This apply finishes the change and {then}."))
    } else {
        let detail = "No start is owed, so this apply only finishes the change and removes the marker.";
        ("has the marker of an unfinished apply", detail.into())
    };
    if marker.held_by_another {
        detail += " That apply may still be running; this one waits for it, or for its marker to expire.";
    }
    if !marker.added.is_empty() {
        detail += &format!(
            "\n\nThat apply may have added {}. Any that this plan neither keeps nor removes stays in Azure, unmanaged.",
            list(&marker.added)
        );
    }
    Diagnostic::warning(format!("The job {} {summary}", id.name), detail)
}

fn adopted(secrets: &[String]) -> Option<Diagnostic> {
    if secrets.is_empty() {
        return None;
    }
    let detail = format!(
        "Azure does not return secrets, so these are taken to be the ones that the job has, and are not written: {}. A \
         later change to one is written.",
        list(secrets)
    );
    Some(Diagnostic::warning("Secrets are taken as they are", detail))
}

fn unmanaged(children: &[ChildId]) -> Option<Diagnostic> {
    if children.is_empty() {
        return None;
    }
    let detail = format!("They came with the import and the configuration does not name them: {}.", list(children));
    Some(Diagnostic::warning("Some children leave the state and stay in Azure", detail))
}

/// Destroying or replacing a running job is a stop like any other.
pub fn plan_removal(call: &mut Call<Sluice>, prior: &JobModel, reason: &StopReason) -> Result<()> {
    if prior.is_running() {
        let id = prior.id()?;
        if let Some(policy) = call.provider.policy(&prior.update_policy) {
            policy.permit_stop(&id, reason).map_err(refused)?;
        }
        let detail = format!("It is running, and {reason} also loses its place in its inputs.");
        call.report(Diagnostic::warning(format!("The job {} will be stopped and deleted", id.name), detail));
    }
    Ok(())
}
