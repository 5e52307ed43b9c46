//! One check of one state for drift: a plan that takes no lock and saves no state.

use std::time::{Duration, Instant, SystemTime};

use tokio_util::sync::CancellationToken;

use super::inputs;
use super::log::OperationRecord;
use super::machine::DriftCheckResult;
use super::planner::drift::find_drift;
use super::planner::unit::Unit;
use crate::events::journal;
use crate::watch::config::Task;
use crate::watch::context::Context;
use crate::watch::error::Error;
use crate::watch::report::{Drift, Run, RunOutcome};
use crate::watch::terraform::{Changes, Folder, RunLimits};

/// A check that hangs would hold up those of all tasks, so it has this limit if its task has no `timeout`.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(1800);

struct DriftedPlan {
    drift: Drift,
    changes: Changes,
    text: String,
}

/// Returns `None` if `abandon` is cancelled before the check has ended.
pub async fn check(
    context: &Context,
    task: &Task,
    folder: &Folder,
    unit: &Unit,
    abandon: CancellationToken,
) -> Option<(DriftCheckResult, OperationRecord)> {
    let _slot = abandon.run_until_cancelled(context.drift_check_slot.acquire()).await?;
    let began = SystemTime::now();
    let stopwatch = Instant::now();
    let timeout = task.timeout.unwrap_or(DEFAULT_TIMEOUT);
    let limits =
        RunLimits { timeout: Some((timeout, (stopwatch + timeout).into())), lock: None, interrupt: abandon.clone() };
    let result = plan(context, task, folder, unit, &limits).await;
    if abandon.is_cancelled() {
        return None;
    }

    // A check that fails is no failed run, and so leaves the task's status alone.
    let mut run = Run::ending_now(began, result.as_ref().err().map(Error::to_string));
    run.outcome = RunOutcome::Planned;
    run.element.clone_from(&unit.element);
    run.causes.clone_from(&unit.causes);
    let mut output = String::new();
    let mut drift = match result {
        Ok(None) => None,
        Ok(Some(plan)) => {
            run.changes = plan.changes;
            output = plan.text;
            Some(plan.drift)
        }
        Err(error) => Some(Drift { error: Some(error.to_string()), ..Drift::default() }),
    };
    let ended_at = journal::now();
    if let Some(drift) = &mut drift {
        drift.element.clone_from(&unit.element);
        drift.since = ended_at;
        drift.run = Some(run.id.clone());
    }
    Some((DriftCheckResult { drift, duration: stopwatch.elapsed(), ended_at }, OperationRecord { run, output }))
}

async fn plan(
    context: &Context,
    task: &Task,
    folder: &Folder,
    unit: &Unit,
    limits: &RunLimits,
) -> Result<Option<DriftedPlan>, Error> {
    let variables = inputs::variables(&context.catalog, task, unit).await?;
    let mut runner = folder.runner_for_drift_check(&unit.workspace, limits).await?;
    let (changes, changed_outside) = runner.save_plan_and_find_drift(&variables, &["-lock=false"]).await?;
    let Some(drift) = find_drift(task, &changes, &changed_outside) else { return Ok(None) };
    Ok(Some(DriftedPlan { drift, changes, text: runner.show_plan().await? }))
}
