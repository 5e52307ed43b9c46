//! The API's answers as text for people.

use std::fmt::{Result, Write};
use std::time::Duration;

use serde_json::Value;

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn seconds(value: &Value) -> String {
    humantime::format_duration(Duration::from_secs(value.as_u64().unwrap_or(0))).to_string()
}

fn phase(status: &Value) -> String {
    text(&status["phase"]).replace('_', " ")
}

/// Keys come from whoever registers a service, and must not move the cursor.
fn key(value: &Value) -> String {
    text(value).chars().flat_map(|c| if c.is_control() { c.escape_default().collect() } else { vec![c] }).collect()
}

fn subject(activity: &Value) -> String {
    if activity["element"].is_null() { "the task".into() } else { key(&activity["element"]) }
}

pub fn list(out: &mut String, tasks: &Value, overall: &Value) -> Result {
    let tasks = Vec::from_iter(tasks.as_object().into_iter().flatten());
    let width = tasks.iter().map(|(name, _)| name.len()).fold(4, usize::max);
    writeln!(out, "{:width$}  {:17}  {:10}  FAILED  WAITING", "TASK", "PHASE", "STATUS")?;
    for (name, task) in tasks {
        let [failed, waiting] = ["failed_elements", "waiting_elements"].map(|count| task[count].to_string());
        writeln!(out, "{name:width$}  {:17}  {:10}  {failed:6}  {waiting}", phase(task), text(&task["status"]))?;
    }
    for (name, problem) in overall["rejected_tasks"].as_object().into_iter().flatten() {
        writeln!(out, "\n{name} is not started: {}", text(problem))?;
    }
    for name in items(&overall["states_without_task"]) {
        writeln!(out, "\nThe state {name} belongs to no task of this watcher.")?;
    }
    overall["reload_error"].as_str().map_or(Ok(()), |error| writeln!(out, "\nThe last reload changed nothing: {error}"))
}

pub fn status(out: &mut String, status: &Value) -> Result {
    writeln!(out, "{}: {}", text(&status["task_name"]), phase(status))?;
    if status["lock_holder"].is_string() {
        writeln!(out, "Runs at: {}", key(&status["lock_holder"]))?;
    }
    if let Some(problem) = status["problem"].as_str() {
        writeln!(out, "Blocked: {problem}")?;
    }
    for run in items(&status["running"]) {
        writeln!(out, "Running {} for {}", subject(run), seconds(&run["seconds"]))?;
    }
    for failure in items(&status["failed"]) {
        writeln!(
            out,
            "Failed: {}, next try in {}: {}",
            subject(failure),
            seconds(&failure["retry_in_seconds"]),
            text(&failure["reason"])
        )?;
    }
    items(&status["holding"]).try_for_each(|what| writeln!(out, "Holding {}", key(what)))
}

pub fn approval(out: &mut String, task: &str, waiting: &Value, plan: &str) -> Result {
    writeln!(out, "\nWaiting for approval: {}: {}\n{}", subject(waiting), text(&waiting["reason"]), plan.trim_end())?;
    let option = waiting["plan"].as_str().map(|id| format!(" -plan {id}")).unwrap_or_default();
    writeln!(out, "\nTo go ahead with exactly this: task approve {task}{option}")
}

pub fn elements(out: &mut String, elements: &Value, shows_all: bool) -> Result {
    let done = items(elements).filter(|element| element["state"] == "done").count();
    if items(elements).next().is_some() {
        writeln!(out, "\nElements: {}, of which {done} are done", items(elements).count())?;
    }
    let shown = items(elements).filter(|element| shows_all || element["state"] != "done");
    shown.into_iter().try_for_each(|element| {
        writeln!(out, "  {:17}  {}", text(&element["state"]).replace('_', " "), key(&element["key"]))
    })
}

/// One line, with at most `most` causes.
pub fn run(out: &mut String, run: &Value, most: usize) -> Result {
    let [added, changed, destroyed] =
        ["added", "changed", "destroyed"].map(|list| items(&run["changes"][list]).count());
    let mut causes = Vec::from_iter(
        items(&run["causes"])
            .map(|cause| format!("{} {}", text(&cause["type"]), key(&cause["key"])).trim_end().to_string()),
    );
    if causes.len() > most {
        causes.splice(most.., [format!("and {} more", items(&run["causes"]).count() - most)]);
    }
    let (id, duration) =
        (String::from_iter(text(&run["id"]).chars().take(8)), run["duration_seconds"].as_f64().unwrap_or(0.0));
    writeln!(
        out,
        "  {id}  {}  {:9}  {duration:.1}s  +{added} ~{changed} -{destroyed}  {}",
        text(&run["start_time"]),
        text(&run["verdict"]),
        causes.join(", ")
    )
}

pub fn run_in_full(out: &mut String, answer: &Value) -> Result {
    run(out, &answer["run"], usize::MAX)?;
    for list in ["added", "changed", "destroyed"] {
        items(&answer["run"]["changes"][list]).try_for_each(|address| writeln!(out, "  {list} {}", key(address)))?;
    }
    let log = Some(text(&answer["log"])).filter(|log| !log.is_empty());
    writeln!(out, "\n{}", log.unwrap_or(text(&answer["run"]["error"])).trim_end())
}
