//! The elements of a filtered task, and where each stands. Any watcher can list them, as they come from Consul.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::planner::elements::workspace_of;
use super::survey::read_ledger;
use crate::events::services::history::Event;
use crate::events::services::view::{Age, ViewOptions};
use crate::watch::config::Isolation;
use crate::watch::context::{Context, TaskHandle};
use crate::watch::error::Error;
use crate::watch::report::{Activity, Summary};
use crate::watch::store::{Control, Ledger};

#[derive(Serialize)]
pub struct Element {
    pub key: String,
    /// `done`, `waiting`, `running`, `failed`, `awaiting_approval`, `rejected`, `skipped`, `destroying`,
    /// `destroyed` or `forgotten`.
    pub state: &'static str,
    /// When its event was written to the journal, in Unix seconds.
    pub time: Option<u64>,
    /// Its workspace, if it ran with `isolation = "element"`.
    pub workspace: String,
    /// Whether its next run is on the task's shared state.
    pub in_shared_state: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

pub async fn list_elements(context: &Context, handle: &TaskHandle) -> Result<Vec<Element>, Error> {
    let task = &handle.task;
    let Some(view) = handle.feed.recorded_view().await? else { return Ok(Vec::new()) };
    let condition = match task.services_condition() {
        Some(condition) if task.event().is_some() => condition,
        _ => return Ok(Vec::new()),
    };
    let ledger = read_ledger(&context.store, task, &view).await?;
    let summary = context.view_of(handle).await.summary;
    let activities = Activities::new(&summary);
    let control = handle.control.borrow().clone();
    let options = ViewOptions { skip_through: summary.view_start, ..condition.options.view.clone() };
    let events = view.events(&options);

    let mut elements = Vec::new();
    for (event, age) in options.events_with_age(&events, view.now) {
        if age == Age::Expired && ledger.is_handled(event.sequence) {
            continue;
        }
        let (state, reason) = match activities.find(event, &ledger) {
            // Why the shared state failed or waits may have nothing to do with this element.
            Some((state, activity)) if activity.element.is_none() && activity.blamed_keys.is_empty() => (state, None),
            Some((state, activity)) => (state, activity.reason.clone()),
            None => (state_without_activity(event, &summary, &ledger, &control), None),
        };
        let workspace = workspace_of(task, &view.stored_head.head.id, event);
        let in_shared_state =
            task.isolation == Isolation::Task || summary.next_shared_sequences.contains(&event.sequence);
        elements.push(Element {
            key: event.key.clone(),
            state,
            time: Some(event.time),
            workspace,
            in_shared_state,
            reason,
        });
    }
    for workspace in summary.forgotten.iter().cloned() {
        let key = workspace.clone();
        elements.push(Element { key, state: "forgotten", time: None, workspace, in_shared_state: false, reason: None });
    }
    Ok(elements)
}

/// An activity, with the state that it gives its elements.
type StateAndActivity<'a> = (&'static str, &'a Activity);

/// The runs, failures and saved plans of a task.
struct Activities<'a> {
    by_key: BTreeMap<&'a String, StateAndActivity<'a>>,
    /// An activity of the shared state that names no element. It concerns all that this state has yet to run.
    of_shared_state: Option<StateAndActivity<'a>>,
    next_shared_sequences: &'a BTreeSet<u64>,
}

impl<'a> Activities<'a> {
    fn new(summary: &'a Summary) -> Self {
        let mut by_key = BTreeMap::new();
        let mut of_shared_state = None;
        let lists = [
            ("running", &summary.running),
            ("failed", &summary.failed),
            ("awaiting_approval", &summary.awaiting_approval),
            ("rejected", &summary.rejected),
        ];
        for (state, activities) in lists {
            for activity in activities {
                if activity.element.is_none() && activity.blamed_keys.is_empty() {
                    of_shared_state.get_or_insert((state, activity));
                }
                for key in activity.element.iter().chain(&activity.blamed_keys) {
                    by_key.entry(key).or_insert((state, activity));
                }
            }
        }
        Self { by_key, of_shared_state, next_shared_sequences: &summary.next_shared_sequences }
    }

    fn find(&self, event: &Event, ledger: &Ledger) -> Option<StateAndActivity<'a>> {
        if let Some(found) = self.by_key.get(&event.key) {
            return Some(*found);
        }
        let is_in_next_shared_run =
            !ledger.is_done(event.sequence) && self.next_shared_sequences.contains(&event.sequence);
        if is_in_next_shared_run { self.of_shared_state } else { None }
    }
}

fn state_without_activity(event: &Event, summary: &Summary, ledger: &Ledger, control: &Control) -> &'static str {
    if control.destroyed.contains(&event.key) {
        if summary.keys_to_drop.contains(&event.key) { "destroying" } else { "destroyed" }
    } else if ledger.is_done(event.sequence) {
        "done"
    } else if control.skipped.contains(&event.key) {
        "skipped"
    } else {
        "waiting"
    }
}
