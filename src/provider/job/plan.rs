//! What a plan says about a job: whether it will be stopped and why, or that it may not be.

use super::schema::{JobModel, Memory};
use crate::plugin::{Attr, Call, Diagnostic, Plan, Result};
use crate::provider::config::Sluice;
use crate::stream_analytics::rollout::policy::Policy;
use crate::stream_analytics::schema::field::Class;
use crate::stream_analytics::spec::change::{self, Change, Step};
use crate::stream_analytics::{Error, JobId, Spec, State};

pub fn id_of(state: &JobModel) -> Result<JobId> {
    state.id.text().unwrap_or_default().parse().map_err(|problem| Diagnostic::invalid("id", problem))
}

pub fn policy_of(call: &Call<Sluice>, model: &JobModel) -> Option<Policy> {
    let policy = call.provider.policy(&model.update_policy).filter(|_| !model.run_state.is_unknown())?;
    Some(Policy { run_state: model.wants_running(), ..policy })
}

/// The planned spec, with the write-only secrets that only the configuration has.
pub fn target(planned: &JobModel, config: &JobModel) -> Spec {
    let mut spec = planned.spec();
    change::lend_write_only(&mut spec, &config.spec());
    spec
}

fn is_running(state: &JobModel) -> bool {
    state.job_state.get().is_some_and(|state| State(state).is_running())
}

pub fn unreadable(error: Error) -> Diagnostic {
    Diagnostic::error("Cannot read the job", error)
}

pub fn forbidden(problem: String) -> Diagnostic {
    Diagnostic::error("The job may not be stopped", problem)
}

fn require_secrets(change: &Change, new: &Spec) -> Result<()> {
    change.missing_secret(new).map_or(Ok(()), |attribute| {
        let detail =
            format!("{attribute} has no value, and this change must send it to Azure. Set it, or its `_wo` twin.");
        Err(Diagnostic::error("A secret is missing", detail))
    })
}

pub fn plan(call: &mut Call<Sluice>, plan: &mut Plan<JobModel>) -> Result<()> {
    let new = target(&plan.planned, &plan.config);
    let Some(prior) = &plan.prior else {
        return require_secrets(&Change { steps: vec![Step::Whole], ..Change::default() }, &new);
    };
    let (memory, id) = (call.private.get::<Memory>()?, id_of(prior)?);
    if memory.adopting {
        let detail = "A job that was imported or moved must be read first. Plan without -refresh=false, and with a \
                      provider block whose values are known.";
        return Err(Diagnostic::error("The job has not been read yet", detail));
    }
    let (old, let_go) = memory.without_unclaimed(prior.spec(), &new);
    let change = Change::between(&old, &new);
    let (running, policy) = (is_running(prior), policy_of(call, &plan.planned));

    let replacing = change.differences.iter().filter(|difference| difference.class == Class::Replace);
    plan.replace = replacing.map(|difference| difference.attribute.as_str().into()).collect();
    if !plan.replace.is_empty() {
        return plan_removal(
            call,
            prior,
            &format!("replacing it for the change to {}", change.attributes(Class::Replace)),
        );
    }
    if change.differences.iter().all(|difference| difference.certain) {
        require_secrets(&change, &new)?;
    }
    if old["identity"]["type"] != new["identity"]["type"] {
        ["principal_id", "tenant_id"].iter().for_each(|name| plan.planned.spec.mark_unknown("identity", name));
    }
    notices(&id, &memory, &change.adopted_secrets(&old, &new), &let_go)
        .into_iter()
        .for_each(|notice| call.report(notice));

    // An unknown `job_state` is also what tells the apply that there is work to do.
    let moves =
        plan.planned.run_state.is_unknown() || plan.planned.wants_running().is_some_and(|wanted| wanted != running);
    if !moves && change.differences.is_empty() && memory.marker.is_none() {
        return Ok(());
    }
    plan.planned.job_state = Attr::unknown();

    let ends_running = policy.as_ref().is_none_or(|policy| policy.runs_after_apply(true));
    let scalable = memory.scalable_to.is_none_or(|valid| valid.iter().any(|units| new["streaming_units"] == *units));
    let causes = if change.class() == Class::Scale && scalable { Class::Stop } else { Class::Scale };
    // A job that could not be read may have been started since it last was.
    if (running || !call.provider.knows_azure()) && (change.class() >= causes || !ends_running) {
        let needed = change.differences.iter().any(|difference| difference.class >= causes && difference.certain);
        let certain = running && (needed || !ends_running);
        let reason = if change.class() >= causes {
            format!("the change to {}", change.attributes(causes))
        } else {
            "its run state".into()
        };
        if let Some(policy) = policy.filter(|_| certain) {
            policy.permit_stop(&id, &reason).map_err(forbidden)?;
        }
        let summary = format!("The job {} {} be stopped", id.name, if certain { "will" } else { "may" });
        let then = if ends_running {
            "It is stopped once, updated, and started again from its last output event."
        } else {
            "It stays stopped."
        };
        let doubt = match (certain, running) {
            (true, _) => "",
            (false, true) => " The new values are not known yet; if they are the same, it keeps running.",
            (false, false) => " That is if it is running, which is not known until the provider's settings are.",
        };
        call.report(Diagnostic::warning(summary, format!("Because of {reason}.\n\n{then}{doubt}")));
    }
    Ok(())
}

fn notices(id: &JobId, memory: &Memory, adopted: &[String], let_go: &[String]) -> Vec<Diagnostic> {
    let name = &id.name;
    let marker = memory.marker.map(|marker| {
        let wait = if marker.held_by_another {
            " That apply may still be running; this one waits for it, or for its marker to expire."
        } else {
            ""
        };
        if marker.owes_start {
            let summary = format!("The job {name} was left stopped by an interrupted apply");
            Diagnostic::warning(summary, format!("This apply finishes the change and restores the job.{wait}"))
        } else {
            let summary = format!("The job {name} has the marker of an unfinished apply");
            Diagnostic::warning(
                summary,
                format!("No start is owed, so this apply only finishes the change and removes the marker.{wait}"),
            )
        }
    });
    let adopted = (!adopted.is_empty()).then(|| {
        let detail = format!(
            "Azure does not return secrets, so these are taken to be the ones that the job has, and are not written: {}. \
             A later change to one is written.",
            adopted.join(", ")
        );
        Diagnostic::warning("Secrets are taken as they are", detail)
    });
    let let_go = (!let_go.is_empty()).then(|| {
        let detail =
            format!("They came with the import and the configuration does not name them: {}.", let_go.join(", "));
        Diagnostic::warning("Some children leave the state and stay in Azure", detail)
    });
    [marker, adopted, let_go].into_iter().flatten().collect()
}

/// Destroying or replacing a running job is a stop like any other.
pub fn plan_removal(call: &mut Call<Sluice>, prior: &JobModel, reason: &str) -> Result<()> {
    if is_running(prior) {
        let id = id_of(prior)?;
        if let Some(policy) = call.provider.policy(&prior.update_policy) {
            policy.permit_stop(&id, reason).map_err(forbidden)?;
        }
        let detail = format!("It is running, and {reason} also loses its place in its inputs.");
        call.report(Diagnostic::warning(format!("The job {} will be stopped and deleted", id.name), detail));
    }
    Ok(())
}
