//! One run of Terraform on one of a task's states.

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use serde_json::Value;
use tokio::time::{Instant, sleep_until, timeout};

use super::inputs;
use super::log::OperationRecord;
use super::machine::{Procedure, RunRequest, RunResult};
use super::planner::drift::find_drift;
use super::planner::unit::{Action, Unit};
use crate::events::journal;
use crate::text::{digest, escape_controls};
use crate::watch::config::Task;
use crate::watch::context::{Context, TaskHandle};
use crate::watch::error::Error;
use crate::watch::report::{PlanRecord, Run, RunOutcome};
use crate::watch::safekeeping::RunDescription;
use crate::watch::terraform::{Changes, Folder, JOURNAL_CURSOR_RESOURCE, Output, RunLimits, StateRunner};

/// The log first warns of a long run after this time, and then each time that the run has lasted twice as long.
const FIRST_WARNING_AFTER: Duration = Duration::from_secs(30);
const MAX_TIME_BETWEEN_WARNINGS: Duration = Duration::from_secs(900);
const PLAN_DIGEST_LENGTH: usize = 32;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
/// How many of a run's causes the log names.
const MAX_LOGGED_CAUSES: usize = 5;

/// How a run ends if it does not fail.
enum Ending {
    Applied,
    AppliedAdditions,
    StoppedAtPlan(Changes),
}

/// The limits of a run that begins now.
pub fn limits_without_lock(context: &Context, task: &Task) -> RunLimits {
    let timeout = task.timeout.map(|limit| (limit, Instant::now() + limit));
    RunLimits { timeout, lock: None, interrupt: context.interrupt.clone() }
}

/// Terraform's options for the unit's action.
pub fn terraform_options(task: &Task, unit: &Unit) -> Vec<String> {
    match unit.action {
        Action::Apply | Action::ApplyAdditions | Action::Correct => Vec::new(),
        Action::Destroy => vec!["-destroy".into()],
        Action::DestroyModule => vec!["-destroy".into(), format!("-target=module.{}", task.storage_name)],
        Action::SaveCursor => vec![format!("-target=terraform_data.{JOURNAL_CURSOR_RESOURCE}")],
    }
}

pub async fn run(
    context: &Context,
    handle: &TaskHandle,
    folder: &Folder,
    limits: &RunLimits,
    request: &RunRequest,
) -> (RunResult, OperationRecord) {
    let task = &handle.task;
    let began = SystemTime::now();
    let unit = &request.unit;
    let mut output = Output::default();
    let work = async {
        let mut runner = folder.lock_state(&unit.workspace, limits).await?;
        let ending = plan_and_apply(context, handle, &mut runner, limits, request).await;
        output = std::mem::take(&mut runner.output);
        ending
    };
    let ending = tokio::select! {
        ending = work => ending,
        never = warn_of_long_run(task, unit) => match never {},
    };

    // If the run cannot be closed soon, the keeper goes on trying, and says why.
    _ = timeout(CLOSE_TIMEOUT, handle.keeper.close_ended_runs()).await;

    let mut run = Run::ending_now(began, ending.as_ref().err().map(Error::to_string));
    run.element.clone_from(&unit.element);
    run.causes.clone_from(&unit.causes);
    run.changes = output.applied;
    let result = match ending {
        Ok(Ending::Applied) => RunResult::Succeeded,
        Ok(Ending::AppliedAdditions) => {
            run.causes = unit.additions.as_ref().map(|additions| additions.causes.clone()).unwrap_or_default();
            RunResult::AppliedAdditions
        }
        Ok(Ending::StoppedAtPlan(planned)) => {
            run.outcome = RunOutcome::Planned;
            run.changes = planned;
            let digest = digest(&output.log, PLAN_DIGEST_LENGTH);
            RunResult::Planned(PlanRecord { id: run.id.clone(), digest, since: journal::now(), is_rejected: false })
        }
        Err(error) => RunResult::Failed(error),
    };
    // These use `-target`, and Terraform's warning about that would only confuse the user.
    if !matches!(unit.action, Action::SaveCursor | Action::DestroyModule) {
        for warning in &output.warnings {
            tracing::warn!(task = task.name, element = unit.element, "{warning}");
        }
    }
    (result, OperationRecord { run, output: output.log })
}

/// What is to be done once a run has made the plan that it needs, if any.
enum NextStep<'a> {
    /// Plan and apply in one command, with these variables.
    Apply(Value),
    ApplySavedPlan,
    /// The saved plan is that of these additions, and not that of the whole unit.
    ApplySavedAdditions(&'a Unit),
    StopAtPlan(Changes),
    /// The drift that was to be corrected is gone, or may no longer be corrected.
    Nothing,
}

async fn plan_and_apply(
    context: &Context,
    handle: &TaskHandle,
    runner: &mut StateRunner<'_>,
    limits: &RunLimits,
    request: &RunRequest,
) -> Result<Ending, Error> {
    let task = &handle.task;
    let mut unit = request.unit.as_ref();
    let options = terraform_options(task, unit);
    let options: Vec<_> = options.iter().map(String::as_str).collect();
    let variables = match follow_procedure(context, task, runner, request, &options).await? {
        NextStep::Apply(variables) => Some(variables),
        NextStep::ApplySavedPlan => None,
        NextStep::ApplySavedAdditions(additions) => {
            unit = additions;
            None
        }
        NextStep::Nothing => return Ok(Ending::Applied),
        NextStep::StopAtPlan(planned) => return Ok(Ending::StoppedAtPlan(planned)),
    };

    // The note comes before the check of the lock. So a watcher that takes the lock later is sure to find the note.
    let run_id = handle.keeper.begin_run(describe(unit)).await?;
    let apply = async {
        limits.confirm_lock().await?;
        announce(task, unit);
        match &variables {
            Some(variables) => runner.apply(variables, &options).await?,
            None => runner.apply_plan().await?,
        }
        if unit.action == Action::Destroy {
            runner.delete_workspace().await?;
        }
        Ok(if unit.action == Action::ApplyAdditions { Ending::AppliedAdditions } else { Ending::Applied })
    };
    let ending = apply.await;
    let has_applied_shared_state = ending.is_ok() && unit.is_shared() && unit.action == Action::Apply;
    let selection = has_applied_shared_state.then(|| task.selection_digest());
    handle.keeper.end_run(&run_id, runner.apply_end.clone(), selection);
    ending
}

async fn follow_procedure<'a>(
    context: &Context,
    task: &Task,
    runner: &mut StateRunner<'_>,
    request: &'a RunRequest,
    options: &[&str],
) -> Result<NextStep<'a>, Error> {
    let read_variables = || inputs::variables(&context.catalog, task, &request.unit);
    let is_approved = matches!(request.procedure, Procedure::ApplyApprovedPlan);
    if request.unit.action == Action::Correct && !is_approved {
        return plan_correction(task, runner, &request.unit, &read_variables().await?).await;
    }
    match &request.procedure {
        Procedure::Apply => return Ok(NextStep::Apply(read_variables().await?)),
        Procedure::PlanFirst(gate) => {
            let mut planned = runner.save_plan(&read_variables().await?, options).await?;
            if gate.stops(&planned)
                && let Some(additions) = &request.unit.additions
            {
                let variables = inputs::variables(&context.catalog, task, additions).await?;
                if runner.save_plan(&variables, options).await?.destroyed.is_empty() {
                    return Ok(NextStep::ApplySavedAdditions(additions));
                }
                planned = runner.save_plan(&read_variables().await?, options).await?;
            }
            if gate.stops(&planned) {
                runner.output.log = runner.show_plan().await?;
                return Ok(NextStep::StopAtPlan(planned));
            }
        }
        Procedure::ApplyApprovedPlan if runner.has_stale_plan() => {
            // The approval carries over to a new plan only if that reads exactly the same.
            let approved_plan = runner.show_plan().await?;
            let planned = runner.save_plan(&read_variables().await?, options).await?;
            let new_plan = runner.show_plan().await?;
            if new_plan != approved_plan {
                runner.output.log = new_plan;
                return Ok(NextStep::StopAtPlan(planned));
            }
        }
        Procedure::ApplyApprovedPlan => {}
    }
    Ok(NextStep::ApplySavedPlan)
}

/// Things may have changed since the check, so the plan that is to be applied is judged again.
async fn plan_correction(
    task: &Task,
    runner: &mut StateRunner<'_>,
    unit: &Unit,
    variables: &Value,
) -> Result<NextStep<'static>, Error> {
    let (planned, changed_outside) = runner.save_plan_and_find_drift(variables, &[]).await?;
    let drift = find_drift(task, &planned, &changed_outside);
    if drift.is_none_or(|drift| drift.not_corrected_because.is_some()) {
        return Ok(NextStep::Nothing);
    }
    if unit.gate.as_ref().is_some_and(|gate| gate.stops(&planned)) {
        runner.output.log = runner.show_plan().await?;
        return Ok(NextStep::StopAtPlan(planned));
    }
    Ok(NextStep::ApplySavedPlan)
}

fn describe(unit: &Unit) -> RunDescription {
    let keys = unit.causes.iter().filter(|cause| !cause.key.is_empty()).map(|cause| cause.key.clone()).collect();
    RunDescription { workspace: unit.workspace.clone(), element: unit.element.clone(), keys }
}

fn announce(task: &Task, unit: &Unit) {
    let mut causes = Vec::new();
    for cause in unit.causes.iter().take(MAX_LOGGED_CAUSES) {
        causes.push(format!("{} {}", cause.r#type, escape_controls(&cause.key)).trim_end().to_string());
    }
    let more = if unit.causes.len() > MAX_LOGGED_CAUSES { " and more" } else { "" };
    tracing::info!(task = task.name, element = unit.element, "applying, for {}{more}", causes.join(", "));
}

async fn warn_of_long_run(task: &Task, unit: &Unit) -> Infallible {
    let began = Instant::now();
    let advice = if task.timeout.is_none() { "; the task has no timeout" } else { "" };
    let mut elapsed = FIRST_WARNING_AFTER;
    loop {
        sleep_until(began + elapsed).await;
        let duration = humantime::format_duration(elapsed);
        tracing::warn!(task = task.name, element = unit.element, "still running after {duration}{advice}");
        elapsed += elapsed.min(MAX_TIME_BETWEEN_WARNINGS);
    }
}
