//! The plans that a task would apply now. They are made in a temporary folder, with no lock and no write.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;

use super::machine::SurveyRequest;
use super::planner::snapshot::PersistedState;
use super::planner::unit::Action;
use super::planner::{Agenda, Planner, TaskFacts};
use super::{inputs, run, survey};
use crate::watch::config::Task;
use crate::watch::context::Context;
use crate::watch::error::Error;
use crate::watch::feed::Feed;
use crate::watch::store::Control;
use crate::watch::terraform::{Folder, JOURNAL_CURSOR_RESOURCE};

/// Any further units are only counted.
const MAX_PLANS: usize = 10;

/// Returns the text of the plans, and whether any of them has a change.
pub async fn inspect(context: &Context, task: &Arc<Task>, control: &Control) -> Result<(String, bool), Error> {
    let _slot = context.slots.acquire().await;
    let scratch = tempfile::tempdir().map_err(Error::file(&std::env::temp_dir()))?;
    let limits = run::limits_without_lock(context, task);
    let folder = Folder::open_scratch(task, context.template_sources(), scratch.path()).await?;
    let persisted = {
        let mut runner = folder.lock_state(&task.storage_name, &limits).await?;
        runner.init_with_existing_states().await?;
        survey::read_persisted_state(context, task, &runner).await?
    };
    let existing_workspaces = persisted.workspaces.clone();
    let stored_cursor = persisted.cursor.clone();
    let mut agenda = read_agenda(context, task, control, persisted).await?;

    let mut text = String::new();
    for hold in &agenda.holds {
        text += &format!("The task is holding {}.\n", hold.reason);
    }
    // The existing workspaces come first, because the others need another backend.
    agenda.units.sort_by_key(|unit| !existing_workspaces.contains(&unit.workspace));
    let mut uses_local_backend = false;
    let mut has_changes = false;
    for unit in agenda.units.iter().take(MAX_PLANS) {
        if !existing_workspaces.contains(&unit.workspace) && !uses_local_backend {
            // Planning in a new workspace would create it in the real backend. An empty local backend gives the same
            // plan.
            let local_backend = ("local".into(), json!({}));
            folder.lock_state(&task.storage_name, &limits).await?.init(&local_backend).await?;
            uses_local_backend = true;
        }
        let mut variables = inputs::variables(&context.catalog, task, unit).await?;
        if unit.cursor.is_some()
            && let Some(cursor) = &stored_cursor
        {
            // A cursor that has moved must not show as a change.
            variables[JOURNAL_CURSOR_RESOURCE] = cursor.to_json().into();
        }
        let options = run::terraform_options(task, unit);
        let options: Vec<_> = options.iter().map(String::as_str).collect();
        let mut runner = folder.lock_state(&unit.workspace, &limits).await?;
        let (plan, plan_has_changes) = runner.plan_without_lock(&variables, &options).await?;
        if let Some(key) = &unit.element {
            text += &format!("--> {key}\n");
        }
        text += without_targeting_warning(&plan);
        has_changes |= plan_has_changes;
    }
    if agenda.units.is_empty() {
        text += "No changes. There is nothing to run.\n";
    } else if agenda.units.len() > MAX_PLANS {
        text += &format!("{} more elements would run.\n", agenda.units.len() - MAX_PLANS);
    }
    Ok((text, has_changes))
}

/// Only the watcher sets `-target`, and Terraform's warning about that would make the plan seem incomplete.
fn without_targeting_warning(plan: &str) -> &str {
    plan.split("Warning: Resource targeting is in effect").next().unwrap_or(plan)
}

/// The agenda as it would be once the task has saved its cursor.
async fn read_agenda(
    context: &Context,
    task: &Arc<Task>,
    control: &Control,
    persisted: PersistedState,
) -> Result<Agenda, Error> {
    let mut planner = Planner::new(persisted);
    let writes_journal = false;
    let feed = Feed::new(task, &context.catalog, &context.store, &Arc::default(), writes_journal);
    let request = SurveyRequest { required_position: planner.required_position(), ..SurveyRequest::default() };
    let snapshot = survey::read_condition(context, task, &feed, &request).await?.snapshot;

    let facts = TaskFacts { task, control, exempt_workspaces: &BTreeSet::new() };
    loop {
        let agenda = planner.agenda(&facts, &snapshot);
        match agenda.units.first() {
            Some(unit) if unit.action == Action::SaveCursor => planner.record_success(task, unit),
            _ => return Ok(agenda),
        }
    }
}
