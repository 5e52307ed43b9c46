//! Formats the answers of the watcher's API as text for people.

use std::fmt::{Result, Write};
use std::time::Duration;

use serde_json::Value;
use sluice::text::{escape_controls, mark_later_lines};

/// Without `-all`, only this many runs and commands are listed.
const MAX_BRIEF_LINES: usize = 10;
/// In a list of runs, each line names at most this many causes.
const MAX_LISTED_CAUSES: usize = 4;
/// This many characters of a run's id are shown, which is enough for `-run`.
const SHORT_ID_CHARS: usize = 8;

/// How many elements and runs `task show` lists.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// The elements that are not done, and the latest runs.
    Brief,
    All,
}

impl Detail {
    fn max_lines(self) -> usize {
        match self {
            Self::Brief => MAX_BRIEF_LINES,
            Self::All => usize::MAX,
        }
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Iterates over a JSON array. Any other value has no items.
pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Iterates over a JSON object. Any other value has no fields.
fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn duration(seconds: &Value) -> String {
    let duration = Duration::from_secs(seconds.as_u64().unwrap_or(0));
    humantime::format_duration(duration).to_string()
}

/// Turns a name such as `awaiting_approval` into words.
fn as_words(name: &Value) -> String {
    text(name).replace('_', " ")
}

/// Escapes control characters. Whoever registers a service chooses its key, which must not control the terminal.
fn escaped(value: &Value) -> String {
    escape_controls(text(value))
}

/// Terraform's output, which can have such keys in it.
pub fn escaped_lines(output: &str) -> String {
    let lines: Vec<_> = output.trim_end().split('\n').map(escape_controls).collect();
    lines.join("\n")
}

/// Names what a run, a failure or an approval is for: one element, or the whole task.
fn subject(activity: &Value) -> String {
    if activity["element"].is_null() { "the task".into() } else { escaped(&activity["element"]) }
}

pub fn write_task_list(out: &mut String, tasks: &Value, watcher_status: &Value) -> Result {
    let longest_name = fields(tasks).map(|(name, _)| name.len()).max().unwrap_or(0);
    let width = longest_name.max("TASK".len());
    writeln!(out, "{:width$}  {:17}  {:10}  FAILED  WAITING  DRIFT  LEADER", "TASK", "PHASE", "STATUS")?;
    for (name, task) in fields(tasks) {
        let phase = text(&task["task_phase"]);
        let leader = escaped(&task["leader"]);
        let drifted: u64 = items(&task["drift"]).filter_map(|drift| drift["resource_count"].as_u64()).sum();
        let status = text(&task["status"]);
        let failed = task["failed_elements"].to_string();
        let waiting = task["waiting_elements"].to_string();
        writeln!(out, "{name:width$}  {phase:17}  {status:10}  {failed:6}  {waiting:7}  {drifted:<5}  {leader}")?;
    }
    if watcher_status["has_read_consul"] == false {
        writeln!(out, "\nThe watcher cannot read Consul, so tasks may be missing here. Its log says why.")?;
    }

    for (name, problem) in fields(&watcher_status["rejected_tasks"]) {
        writeln!(out, "\n{name} is not started: {}", text(problem))?;
    }
    for name in items(&watcher_status["states_without_task"]) {
        writeln!(out, "\nThe state {name} belongs to no task of this watcher.")?;
    }
    if let Some(error) = watcher_status["reload_error"].as_str() {
        writeln!(out, "\nThe last reload changed nothing: {error}")?;
    }
    Ok(())
}

pub fn write_status(out: &mut String, status: &Value) -> Result {
    writeln!(out, "{}: {}", text(&status["task_name"]), as_words(&status["task_phase"]))?;
    if status["leader"].is_string() {
        writeln!(out, "Leader: {}", escaped(&status["leader"]))?;
    }
    if status["is_shortened"] == true {
        writeln!(out, "These lists are cut short. The leader has them whole.")?;
    }
    if status["is_destroying_all"] == true {
        writeln!(out, "Destroying all that it has made. `task disable` stops that.")?;
    }
    if let Some(problem) = status["problem"].as_str() {
        writeln!(out, "Blocked: {}", mark_later_lines(problem))?;
    }
    for run in items(&status["running"]) {
        writeln!(out, "Running {} for {}", subject(run), duration(&run["seconds"]))?;
    }
    for failure in items(&status["failed"]) {
        let retry_in = duration(&failure["retry_in_seconds"]);
        let reason = mark_later_lines(text(&failure["reason"]));
        writeln!(out, "The last run of {} failed, and is tried again in {retry_in}: {reason}", subject(failure))?;
    }
    for plan in items(&status["rejected"]) {
        writeln!(
            out,
            "The plan {} of {} is rejected. `task retry` plans it again.",
            text(&plan["plan"]),
            subject(plan)
        )?;
    }
    for hold in items(&status["holding"]) {
        writeln!(out, "Holding {}", escaped(hold))?;
    }
    for drift in items(&status["drift"]) {
        write_drift(out, text(&status["task_name"]), drift)?;
    }
    for uncertainty in items(&status["uncertain"]) {
        writeln!(out, "Uncertain: {}.", escaped(&uncertainty["message"]))?;
    }
    if items(&status["uncertain"]).next().is_some() {
        writeln!(out, "When you have looked for them: task resume {}", text(&status["task_name"]))?;
    }
    Ok(())
}

fn write_drift(out: &mut String, task: &str, drift: &Value) -> Result {
    if let Some(error) = drift["error"].as_str() {
        return writeln!(out, "The check of {} for drift failed: {}", subject(drift), mark_later_lines(error));
    }
    let resources: Vec<_> = items(&drift["resources"]).map(escaped).collect();
    writeln!(out, "Drift in {} since {}: {}", subject(drift), text(&drift["since"]), resources.join(", "))?;
    if let Some(reason) = drift["not_corrected_because"].as_str() {
        writeln!(out, "  It is not corrected, because {reason}.")?;
    }
    writeln!(out, "  `task show {task} -run {}` has the plan, and `task run` applies it.", text(&drift["run"]))
}

pub fn write_approval(out: &mut String, task: &str, approval: &Value, plan: &str) -> Result {
    writeln!(out, "\nA plan of {} awaits approval, because {}", subject(approval), escaped(&approval["reason"]))?;
    writeln!(out, "{}", escaped_lines(plan))?;
    let plan_option = match approval["plan"].as_str() {
        Some(id) => format!(" -plan {id}"),
        None => String::new(),
    };
    if let Some(since) = approval["since"].as_str() {
        writeln!(out, "\nIt has waited since {since}.")?;
    }
    writeln!(out, "To go ahead with exactly this: task approve {task}{plan_option}")?;
    if !plan_option.is_empty() {
        writeln!(out, "To refuse it: task reject {task}{plan_option}")?;
    }
    Ok(())
}

pub fn write_elements(out: &mut String, elements: &Value, detail: Detail) -> Result {
    let is_done = |element: &Value| element["state"] == "done";
    let total = items(elements).count();
    let done = items(elements).filter(|element| is_done(element)).count();
    if total > 0 {
        writeln!(out, "\nElements: {done} of {total} done")?;
    }
    for element in items(elements) {
        if detail == Detail::All || !is_done(element) {
            writeln!(out, "  {:17}  {}", as_words(&element["state"]), escaped(&element["key"]))?;
        }
    }
    Ok(())
}

pub fn write_runs(out: &mut String, runs: &Value, detail: Detail) -> Result {
    writeln!(out, "\nRuns, the latest first (-run ID shows one with its log):")?;
    for run in items(runs).take(detail.max_lines()) {
        write_run_line(out, run, MAX_LISTED_CAUSES)?;
    }
    Ok(())
}

pub fn write_commands(out: &mut String, commands: &Value, detail: Detail) -> Result {
    if items(commands).next().is_some() {
        writeln!(out, "\nCommands, the latest first:")?;
    }
    for command in items(commands).take(detail.max_lines()) {
        let mut words = vec![escaped(&command["command"])];
        if command["element"].is_string() {
            words.push(escaped(&command["element"]));
        }
        words.extend(items(&command["plans"]).map(|plan| format!("-plan {}", escaped(plan))));
        writeln!(out, "  {}  {}  by {}", text(&command["time"]), words.join(" "), escaped(&command["by"]))?;
    }
    Ok(())
}

/// How many resources a run has `added`, `changed` or `destroyed`. Another watcher's run may not list them all.
fn change_count(run: &Value, action: &str) -> u64 {
    run["change_counts"][action].as_u64().unwrap_or(items(&run["changes"][action]).count() as u64)
}

/// One line for each resource that a run has changed, or has planned to.
pub fn changes_of(run: &Value) -> String {
    let mut lines = String::new();
    for action in ["added", "changed", "destroyed"] {
        let mut unlisted = change_count(run, action);
        for address in items(&run["changes"][action]) {
            lines += &format!("  {action} {}\n", escaped(address));
            unlisted = unlisted.saturating_sub(1);
        }
        if unlisted > 0 {
            lines += &format!("  {action} {unlisted} more\n");
        }
    }
    lines
}

fn write_run_line(out: &mut String, run: &Value, max_causes: usize) -> Result {
    let id: String = text(&run["id"]).chars().take(SHORT_ID_CHARS).collect();
    let start_time = text(&run["start_time"]);
    let verdict = text(&run["verdict"]);
    let seconds = run["duration_seconds"].as_f64().unwrap_or(0.0);
    let added = change_count(run, "added");
    let changed = change_count(run, "changed");
    let destroyed = change_count(run, "destroyed");
    let causes = list_causes(&run["causes"], max_causes);
    writeln!(out, "  {id}  {start_time}  {verdict:9}  {seconds:.1}s  +{added} ~{changed} -{destroyed}  {causes}")
}

fn list_causes(causes: &Value, max_causes: usize) -> String {
    let mut descriptions = Vec::new();
    for cause in items(causes).take(max_causes) {
        let description = format!("{} {}", text(&cause["type"]), escaped(&cause["key"]));
        descriptions.push(description.trim_end().to_string());
    }
    let omitted = items(causes).count() - descriptions.len();
    if omitted > 0 {
        descriptions.push(format!("and {omitted} more"));
    }
    descriptions.join(", ")
}

/// Writes one run with all of its causes and changes, and then its log or, if it has none, its error.
pub fn write_run_with_log(out: &mut String, answer: &Value) -> Result {
    let run = &answer["run"];
    write_run_line(out, run, usize::MAX)?;
    out.push_str(&changes_of(run));
    if answer["log"].is_null() {
        return writeln!(out, "\n{}\nIts log is only on the watcher {}.", escaped(&run["error"]), run["watcher"]);
    }
    let log = text(&answer["log"]);
    let log_or_error = if log.is_empty() { text(&run["error"]) } else { log };
    writeln!(out, "\n{}", escaped_lines(log_or_error))
}
