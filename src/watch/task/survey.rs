//! Reads what a task needs to decide: its states, its condition, and how far the tasks in `after` have come.
//!
//! The findings are plain data, so that the machine and the planner hold nothing that could do I/O.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::machine::{SurveyFindings, SurveyRequest};
use super::planner::after::{Prerequisite, find_holds, kept_instances};
use super::planner::elements::workspace_of;
use super::planner::journal_cursor::JournalCursor;
use super::planner::snapshot::{ConditionSnapshot, PersistedState, ServicesSnapshot};
use super::visibility;
use crate::events::journal::{self, Journal, JournalView, ReachedPosition};
use crate::events::services::diff::Refusal;
use crate::events::services::entry::{Entry, Kind};
use crate::events::services::history::Event;
use crate::events::services::view::deregistered_instances;
use crate::watch::config::{Condition, Task};
use crate::watch::context::{Context, TaskHandle};
use crate::watch::error::Error;
use crate::watch::feed::{Feed, read_condition_value};
use crate::watch::report::Handover;
use crate::watch::store::{APPLIED_CONSUMER, Ledger, RELEASED_CONSUMER, Store};
use crate::watch::terraform::{Folder, RunLimits, State, StateRunner, storage_name_of};

pub struct Survey {
    pub findings: SurveyFindings,
    /// Prepared for runs.
    pub folder: Arc<Folder>,
    pub journal: Option<Journal>,
}

pub struct ConditionReading {
    pub snapshot: ConditionSnapshot,
    /// Only a services condition has a journal.
    pub journal: Option<Journal>,
}

/// The part of its journal that a task has not acknowledged.
pub struct Backlog {
    /// The acknowledgement of [`APPLIED_CONSUMER`].
    applied: u64,
    entries: Vec<Entry>,
}

/// Reads what `request` asks for. It reuses `last_folder`, from the previous survey, unless a new one is to be
/// prepared.
pub async fn survey(
    context: &Context,
    handle: &TaskHandle,
    last_folder: Option<Arc<Folder>>,
    limits: &RunLimits,
    mut request: SurveyRequest,
) -> Result<Survey, Error> {
    let task = &handle.task;
    // This comes before `init`, which overwrites the log that a killed watcher's apply has left.
    if request.prepare_folder || request.read_persisted_state {
        handle.keeper.require_no_hold().await?;
    }
    let folder = match last_folder {
        Some(folder) if !request.prepare_folder => folder,
        _ => Arc::new(Folder::open(task, context.template_sources()).await?),
    };
    let mut persisted = None;
    if request.prepare_folder || request.read_persisted_state {
        let mut runner = folder.lock_state(&task.storage_name, limits).await?;
        if request.prepare_folder {
            runner.init_with_existing_states().await?;
        }
        if request.read_persisted_state {
            let state = read_persisted_state(context, task, &runner).await?;
            request.required_position = state.cursor.as_ref().and_then(JournalCursor::required_position);
            persisted = Some(state);
        }
    }
    let ConditionReading { snapshot, journal } = tokio::select! {
        reading = read_condition(context, task, &handle.feed, &request) => reading?,
        () = limits.interrupt.cancelled() => return Err(Error::Refused("the watcher got a second signal".into())),
    };
    Ok(Survey { findings: SurveyFindings { persisted, snapshot }, folder, journal })
}

/// `runner` must be the runner of the shared state, and its folder must be initialised.
pub async fn read_persisted_state(
    context: &Context,
    task: &Task,
    runner: &StateRunner<'_>,
) -> Result<PersistedState, Error> {
    let mut workspaces = runner.list_workspaces().await?;
    if task.driver.backend.0 != "local" {
        let storage_names = workspaces.iter().map(|workspace| storage_name_of(workspace).into());
        context.state_names.send_replace(storage_names.collect());
    }
    workspaces.retain(|workspace| storage_name_of(workspace) == task.storage_name);
    let had_shared_state = workspaces.contains(&task.storage_name);
    let state = if had_shared_state { runner.read_state().await? } else { State::default() };
    Ok(PersistedState {
        cursor: state.journal_cursor.as_deref().map(JournalCursor::parse).transpose()?,
        state_keys: state.for_each_keys,
        workspaces,
        had_shared_state,
        ledger: context.store.ledger(&task.storage_name).await?,
        selection: context.store.run_log(&task.storage_name).await?.value.selection,
        last_inputs: Folder::last_inputs(task),
        handover: read_handover(&context.store, task).await,
    })
}

/// Without it, the plans that wait get new ids and nothing worse happens, so an error does not stop the task.
async fn read_handover(store: &Store, task: &Task) -> Handover {
    let status = store.shared_status(&task.storage_name).await.ok().and_then(|document| document.value);
    status.and_then(|status| status.summary.handover).unwrap_or_default()
}

pub async fn read_condition(
    context: &Context,
    task: &Task,
    feed: &Feed,
    request: &SurveyRequest,
) -> Result<ConditionReading, Error> {
    let Some((view, refusal)) = feed.update_and_view(request.approved_departures).await? else {
        return Ok(ConditionReading { snapshot: read_value(context, task).await?, journal: None });
    };
    if task.event().is_some()
        && let Some(position) = &request.required_position
    {
        check_journal_contains(task, &view, position).await?;
    }
    let backlog = read_backlog(task, &view).await?;
    if let Some(workspaces) = &request.workspaces
        && view.is_compaction_due(backlog.applied)
    {
        compact_journal(task, &view, workspaces).await;
    }
    let prerequisites = read_prerequisites(context, task, &backlog).await?;
    let journal = Some(view.journal.clone());
    Ok(ConditionReading { snapshot: services_snapshot(task, view, backlog, &prerequisites, refusal), journal })
}

/// With `retain` or `once` the task's map stays small, and so its journal can. `workspaces` are those that exist.
async fn compact_journal(task: &Task, view: &JournalView, workspaces: &BTreeSet<String>) {
    let Some(options) = task.services_condition().map(|condition| &condition.options.view) else { return };
    if options.retain.is_none() && !options.once {
        return;
    }
    let has_state = |event: &Event| workspaces.contains(&workspace_of(task, &view.stored_head.head.id, event));
    let compact = async {
        let handled_by_all = view.journal.consumers().await?.into_values().min().unwrap_or(0);
        view.compact(options, handled_by_all, has_state).await
    };
    if let Err(error) = compact.await {
        tracing::warn!(task = task.name, "old entries of the journal could not be dropped: {error}");
    }
}

/// Reads a condition that is not about instances.
async fn read_value(context: &Context, task: &Task) -> Result<ConditionSnapshot, Error> {
    let client = &context.store.client;
    let last_inputs = Folder::last_inputs(task);
    let (value, trigger) = read_condition_value(client, task).await?;
    match &task.condition {
        Condition::CatalogServices(list) => {
            visibility::check_services(client, list, &last_inputs["catalog_services"], &value).await?
        }
        Condition::ConsulKv(keys) => visibility::check_keys(client, keys, &last_inputs["consul_kv"], &value).await?,
        _ => {}
    }
    Ok(ConditionSnapshot::Value { value, trigger })
}

async fn check_journal_contains(task: &Task, view: &JournalView, position: &ReachedPosition) -> Result<(), Error> {
    view.journal.verify(&view.stored_head, position).await.map_err(|cause| match cause {
        journal::Error::Lost(_) => Error::JournalBehindState { cause, folder: task.folder.display().to_string() },
        cause => Error::journal(&view.journal.name)(cause),
    })
}

async fn read_acknowledgement(journal: &Journal, consumer: &str) -> Result<u64, Error> {
    journal.acknowledged(consumer).await.map_err(Error::journal(&journal.name))
}

pub async fn read_backlog(task: &Task, view: &JournalView) -> Result<Backlog, Error> {
    let journal = &view.journal;
    let applied = read_acknowledgement(journal, APPLIED_CONSUMER).await?;
    let released =
        if task.after.is_empty() { applied } else { read_acknowledgement(journal, RELEASED_CONSUMER).await? };
    let entries = view.entries(applied.min(released)).await.map_err(Error::journal(&journal.name))?;
    Ok(Backlog { applied, entries })
}

/// A task's ledger as Consul has it, advanced to the task's acknowledgement.
pub async fn read_ledger(store: &Store, task: &Task, view: &JournalView) -> Result<Ledger, Error> {
    let applied = read_acknowledgement(&view.journal, APPLIED_CONSUMER).await?;
    let mut ledger = store.ledger(&task.storage_name).await?;
    ledger.advance_to(&view.stored_head.head.id, applied);
    Ok(ledger)
}

/// Reads how far the tasks in `after` have come, unless the backlog has nothing that they could hold.
async fn read_prerequisites(context: &Context, task: &Task, backlog: &Backlog) -> Result<Vec<Prerequisite>, Error> {
    let mut prerequisites = Vec::new();
    if !backlog.entries.iter().any(|entry| entry.change.kind == Kind::Deregister) {
        return Ok(prerequisites);
    }
    for name in &task.after {
        let other = context.task_handle(name)?;
        let Some(view) = other.feed.recorded_view().await? else { continue };
        let ledger = read_ledger(&context.store, &other.task, &view).await?;
        prerequisites.push(read_prerequisite(&other.task, &view, &ledger).await?);
    }
    Ok(prerequisites)
}

/// `view` and `ledger` are those of `task`.
pub async fn read_prerequisite(task: &Task, view: &JournalView, ledger: &Ledger) -> Result<Prerequisite, Error> {
    let event = task.event().unwrap_or(Kind::Deregister);
    let mut entries = view.entries(ledger.handled_until()).await.map_err(Error::journal(&view.journal.name))?;
    entries.retain(|entry| entry.change.kind == event && !ledger.is_handled(entry.at.sequence));
    Ok(Prerequisite {
        name: task.name.clone(),
        known: view.known.clone(),
        event,
        unhandled: entries.iter().map(|entry| entry.change.instance.identity()).collect(),
    })
}

/// Turns what was read into plain data.
pub fn services_snapshot(
    task: &Task,
    view: JournalView,
    backlog: Backlog,
    prerequisites: &[Prerequisite],
    refusal: Option<Refusal>,
) -> ConditionSnapshot {
    let options = task.services_condition().map(|condition| condition.options.view.clone()).unwrap_or_default();
    let mut snapshot = ServicesSnapshot {
        time: view.now,
        journal_end: view.stored_head.reached_position(),
        applied: backlog.applied,
        holds: find_holds(&backlog.entries, prerequisites),
        entries: backlog.entries,
        refusal,
        ..ServicesSnapshot::default()
    };
    if options.event.is_some() {
        snapshot.events = view.events(&options);
    } else if task.after.is_empty() {
        snapshot.current = view.services(&options, None);
    } else {
        let held = deregistered_instances(snapshot.entries.iter().filter(|entry| snapshot.is_held(entry)));
        let kept = kept_instances(held, &view.known, &view.observation);
        snapshot.current = options.unfiltered_map(&view.observation, &view.known, kept, view.now);
    }
    snapshot.known = view.known;
    snapshot.observation = view.observation;
    ConditionSnapshot::Services(Box::new(snapshot))
}
