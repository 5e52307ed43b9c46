//! Writes the log lines and the records of runs that a task's machine asks for.

use std::time::Duration;

use super::machine::{Level, Notice};
use crate::watch::context::{Context, TaskHandle};
use crate::watch::report::{History, Run};

/// The record of an operation that has ended.
pub struct OperationRecord {
    pub run: Run,
    /// What Terraform printed.
    pub output: String,
}

pub fn write_line(task: &str, level: Level, element: Option<&str>, message: &str) {
    match level {
        Level::Info => tracing::info!(task, element, "{message}"),
        Level::Warning => tracing::warn!(task, element, "{message}"),
        Level::Error => tracing::error!(task, element, "{message}"),
    }
}

/// Logs the operation, and adds it to the task's history and statistics. The history keeps the runs in `keep`.
pub fn write_record(
    context: &Context,
    handle: &TaskHandle,
    mut record: OperationRecord,
    notice: Notice,
    keep: &[String],
) {
    let task = &handle.task;
    record.run.watcher = Some(context.watcher_name.clone());
    write_notice(&task.name, &record, notice);
    context.history.add_run(task, &record.run);
    if let Err(error) = History::in_task_folder(&task.folder).add(&record.run, &record.output, keep) {
        tracing::warn!(task = task.name, "cannot save the run's record, so `task show` will not list it: {error}");
    }
    handle.stats.count_run(record.run);
}

fn write_notice(task: &str, record: &OperationRecord, notice: Notice) {
    let run = &record.run;
    let element = run.element.as_deref();
    match notice {
        Notice::Failure { retry_in } => {
            let mut message = run.error.clone().unwrap_or_default();
            if let Some(delay) = retry_in {
                let whole_seconds = Duration::from_secs_f64(delay.as_secs_f64().ceil());
                message += &format!(" (Trying again in {})", humantime::format_duration(whole_seconds));
            }
            tracing::error!(task, element, "{message}");
        }
        Notice::AwaitsApproval { reason } => tracing::warn!(
            task,
            element,
            "a plan waits for approval: {reason}. See `task show {task}`, and then `task approve {task}`"
        ),
        Notice::Drift => match &run.error {
            Some(error) => tracing::warn!(task, element, "the check for drift failed: {error}"),
            None => tracing::warn!(task, element, "resources were changed outside Terraform. See `task show {task}`"),
        },
        Notice::FullOutput => tracing::info!(task, element, "{}", record.output),
        Notice::ChangeCounts => tracing::info!(
            task,
            element,
            "Apply complete! Resources: {} added, {} changed, {} destroyed.",
            run.changes.added.len(),
            run.changes.changed.len(),
            run.changes.destroyed.len()
        ),
        Notice::Nothing => {}
    }
}
