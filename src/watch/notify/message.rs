//! What a message says: what has happened, and the command to run.
//!
//! It has no plan, no log and none of Terraform's words. A key comes from whoever registers a service, so it stands in
//! the text only, and never in the command.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::text::{escape_controls, random_id};
use crate::watch::config::Topic;
use crate::watch::error::without_terraforms_words;
use crate::watch::report::{Activity, HoldKind, Summary};

const MAX_NAMES: usize = 5;
const MAX_NAME_CHARS: usize = 100;
const MAX_TEXT_CHARS: usize = 1500;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Message {
    /// It stays the same when the message is sent again.
    pub id: String,
    pub time: String,
    pub topic: Topic,
    pub task: Option<String>,
    pub watcher: String,
    pub text: String,
    pub command: String,
}

impl Message {
    pub fn about_task(topic: Topic, task: &str, summary: &Summary, watcher: &str) -> Self {
        let what_happened = match topic {
            Topic::Failure => describe_failure(task, summary),
            Topic::Approval => describe_approvals(task, &summary.awaiting_approval),
            Topic::Hold => describe_holds(task, summary),
            Topic::Drift => describe_drift(task, summary),
            Topic::Recovery | Topic::ReloadFailure => "has recovered.".into(),
        };
        Self::new(topic, Some(task), watcher, &format!("The task {task} {what_happened}"), &format!("task show {task}"))
    }

    /// The error may quote a value from the files, so it is left out.
    pub fn about_refused_reload(watcher: &str) -> Self {
        let text =
            format!("The watcher {watcher:?} has refused its new files, and goes on with the old ones. Ask it why.");
        Self::new(Topic::ReloadFailure, None, watcher, &text, "task list")
    }

    fn new(topic: Topic, task: Option<&str>, watcher: &str, text: &str, subcommand: &str) -> Self {
        Self {
            id: format!("msg_{}", random_id()),
            time: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            topic,
            task: task.map(String::from),
            watcher: watcher.into(),
            text: cut_off(&escape_controls(text), MAX_TEXT_CHARS),
            command: format!("terraform-provider-sluice {subcommand}"),
        }
    }
}

fn describe_failure(task: &str, summary: &Summary) -> String {
    if let Some(problem) = &summary.problem {
        return format!("is blocked: {problem}.");
    }
    let reason = summary.failed.first().and_then(|failure| failure.reason.as_deref()).unwrap_or_default();
    let elements = summary.failed.iter().flat_map(|failure| failure.element.iter().chain(&failure.blamed_keys));
    format!(
        "has failed{}: {}. It is tried again by itself, or at once with `task retry {task}`.",
        for_elements(elements),
        without_terraforms_words(reason)
    )
}

fn describe_approvals(task: &str, plans: &[Activity]) -> String {
    let reason = plans.first().and_then(|plan| plan.reason.as_deref()).unwrap_or_default();
    let plan_option = match plans {
        [Activity { plan: Some(id), .. }] => format!(" -plan {id}"),
        _ => String::new(),
    };
    format!(
        "waits for approval{}, because {reason}. Read the plan, and then run `task approve {task}{plan_option}` or `task \
         reject {task}{plan_option}`.",
        for_elements(plans.iter().flat_map(|plan| &plan.element))
    )
}

fn describe_holds(task: &str, summary: &Summary) -> String {
    let mut sentences = Vec::new();
    match &summary.holding[..] {
        [] => {}
        [hold] => sentences.push(format!("is holding {}.", hold.reason)),
        [hold, others @ ..] => sentences.push(format!("is holding {}, and {} more.", hold.reason, others.len())),
    }
    let is_held_until_resume = summary.holding.iter().any(|hold| hold.kind == HoldKind::Safekeeping);
    if summary.needs_resume && !is_held_until_resume {
        sentences.push(format!(
            "may have left resources that are in no state. Look for them, and then run `task resume {task}`."
        ));
    }
    sentences.join(" It also ")
}

fn describe_drift(task: &str, summary: &Summary) -> String {
    let mut sentences = Vec::new();
    let count = summary.drift().map(|drift| drift.resource_count).sum();
    if count > 0 {
        let resources = list(summary.drift().flat_map(|drift| &drift.resources), count);
        let has_elements = summary.drift().any(|drift| drift.element.is_some());
        let key = if has_elements { " KEY" } else { "" };
        sentences.push(format!(
            "has resources that were changed outside Terraform: {resources}. `task run {task}{key}` undoes that."
        ));
    }
    let failed_checks: Vec<_> = summary.drift().filter(|drift| drift.error.is_some()).collect();
    if !failed_checks.is_empty() {
        let elements = for_elements(failed_checks.iter().flat_map(|drift| &drift.element));
        sentences.push(format!("could not be checked for drift{elements}."));
    }
    sentences.join(" It also ")
}

/// Such as ` for a, b and 7 more`. It is empty if there are none.
fn for_elements<'a>(keys: impl Iterator<Item = &'a String>) -> String {
    let keys: Vec<_> = keys.collect();
    if keys.is_empty() { String::new() } else { format!(" for {}", list(keys.iter().copied(), keys.len())) }
}

fn list<'a>(names: impl Iterator<Item = &'a String>, count: usize) -> String {
    let names: Vec<_> = names.take(MAX_NAMES).map(|name| cut_off(name, MAX_NAME_CHARS)).collect();
    match count.saturating_sub(names.len()) {
        0 => names.join(", "),
        left_out => format!("{} and {left_out} more", names.join(", ")),
    }
}

fn cut_off(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}
