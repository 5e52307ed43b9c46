//! Grants roles to a job's identity, and revokes them again.

use std::time::Duration;

use crate::clients::azure;
use crate::stream_analytics::arm::{Client, LiveJob, ScopedRole};
use crate::stream_analytics::error::{Error, Step};
use crate::stream_analytics::refusal::Refusal;
use crate::stream_analytics::rollout::checks::probes::with_timeout;
use crate::stream_analytics::rollout::context::Context;
use crate::stream_analytics::rollout::machine::phase::Event;
use crate::stream_analytics::rollout::machine::state::RolloutState;
use crate::stream_analytics::rollout::machine::write_plan::WritePlan;
use crate::stream_analytics::schema::job::IDENTITY;
use crate::stream_analytics::spec::roles::RoleAssignment;

/// How long a plan waits to hear whether a role exists.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);

fn grant_error(assignment: &RoleAssignment, cause: azure::Error) -> Error {
    Error::Azure(Step::GrantRole { attribute: assignment.to_string() }, cause)
}

fn read_error(assignment: &RoleAssignment, cause: azure::Error) -> Error {
    Error::Azure(Step::ReadRole { attribute: assignment.to_string() }, cause)
}

async fn require_role(client: &Client, assignment: &RoleAssignment) -> Result<ScopedRole, Error> {
    match client.find_role(assignment).await {
        Ok(Some(role)) => Ok(role),
        Ok(None) => Err(Refusal::NoSuchRole(assignment.to_string()).into()),
        Err(cause) => Err(grant_error(assignment, cause)),
    }
}

/// The assignments whose role Azure says does not exist. Where Azure cannot tell, as for a scope that is yet to be
/// created, [`require_grantable`] finds out during the apply.
pub async fn with_undefined_role(client: &Client, assignments: Vec<RoleAssignment>) -> Vec<RoleAssignment> {
    let lookups = assignments.iter().map(|assignment| with_timeout(LOOKUP_TIMEOUT, client.find_role(assignment)));
    let answers = futures::future::join_all(lookups).await;

    let mut without_role = Vec::new();
    for (assignment, answer) in assignments.into_iter().zip(answers) {
        if matches!(answer, Ok(None)) {
            without_role.push(assignment);
        }
    }
    without_role
}

/// Checks that each role exists, and that whoever has signed in may assign it. A role that the identity of `job` has
/// already needs no permission.
pub async fn require_grantable(
    client: &Client,
    assignments: &[RoleAssignment],
    job: Option<&LiveJob>,
) -> Result<(), Error> {
    for assignment in assignments {
        let role = require_role(client, assignment).await?;
        // If the permissions cannot be read, the grant is simply tried.
        let is_forbidden = matches!(client.may_grant(&role).await, Ok(false));
        if !is_forbidden {
            continue;
        }
        let principal = match job {
            Some(job) => find_principal(client, job).await?,
            None => None,
        };
        if !has_role(client, principal.as_deref(), &role).await.unwrap_or(false) {
            return Err(Refusal::MayNotGrant(assignment.to_string()).into());
        }
    }
    Ok(())
}

async fn has_role(client: &Client, principal: Option<&str>, role: &ScopedRole) -> Result<bool, azure::Error> {
    match principal {
        Some(principal) => client.is_granted(principal, role).await,
        None => Ok(false),
    }
}

/// The `Grant` phase.
pub async fn grant(context: &Context, plan: &WritePlan, rollout: &RolloutState) -> Event {
    let client = &context.client;
    let mut assignments = Vec::new();
    let grant_all = async {
        for assignment in &rollout.intent.roles {
            // A user-assigned identity exists before the job has it, so its roles can take effect while the job still runs.
            let principal = match plan.new_user_assigned_identity() {
                Some(identity) => client.principal_of(identity).await,
                None => client.find_principal(&rollout.seen.job).await,
            };
            let principal = principal.map_err(|cause| grant_error(assignment, cause))?;
            let principal = principal.ok_or_else(|| Refusal::NoPrincipal(assignment.to_string()))?;
            let role = require_role(client, assignment).await?;
            if !client.is_granted(&principal, &role).await.unwrap_or(false) {
                // The id is noted first, because a request that fails may still have taken effect.
                assignments.push(client.assignment_id(&principal, &role));
                client
                    .grant(&principal, &role, &context.holder)
                    .await
                    .map_err(|cause| grant_error(assignment, cause))?;
            }
        }
        Ok(())
    };
    let result = context.unless_interrupted(grant_all).await;
    Event::Granted { assignments, result }
}

/// The principal of the job's identity, if it has one.
pub async fn find_principal(client: &Client, job: &LiveJob) -> Result<Option<String>, Error> {
    client.find_principal(job).await.map_err(Error::during(Step::ReadRole { attribute: IDENTITY.name.into() }))
}

/// Whether `principal` has the role, from Sluice or from anyone else.
pub async fn is_granted(client: &Client, principal: Option<&str>, assignment: &RoleAssignment) -> Result<bool, Error> {
    let answer = match client.find_role(assignment).await {
        Ok(Some(role)) => has_role(client, principal, &role).await,
        Ok(None) => Ok(false),
        Err(cause) => Err(cause),
    };
    match answer {
        Ok(is_granted) => Ok(is_granted),
        Err(cause) if cause.is_not_found() => Ok(false),
        Err(cause) => Err(read_error(assignment, cause)),
    }
}

/// The ids that `assignments` have if Sluice made them. An assignment whose role or scope is gone has none.
pub async fn assignment_ids(
    client: &Client,
    principal: Option<&str>,
    assignments: &[RoleAssignment],
) -> Result<Vec<String>, Error> {
    let mut ids = Vec::new();
    for assignment in assignments {
        let role = match client.find_role(assignment).await {
            Ok(role) => role,
            Err(cause) if cause.is_not_found() => None,
            Err(cause) => return Err(read_error(assignment, cause)),
        };
        if let Some(role) = role
            && let Some(principal) = principal
        {
            ids.push(client.assignment_id(principal, &role));
        }
    }
    Ok(ids)
}

/// Deletes the assignments with these ids. After an error, those that have not been deleted are still in `ids`.
pub async fn revoke(client: &Client, ids: &mut Vec<String>) -> Result<(), Error> {
    while let Some(id) = ids.last() {
        let step = Step::RevokeRole { assignment_id: id.clone() };
        client.revoke(id).await.map_err(Error::during(step))?;
        ids.pop();
    }
    Ok(())
}
