//! The one word that says whether a task is well.

use super::run::{Run, RunOutcome};
use super::summary::Summary;

/// The values of a task's `status`. CTS has all of them but `waiting`.
pub const STATUSES: [&str; 5] = ["successful", "errored", "critical", "unknown", "waiting"];

/// One of [`STATUSES`]. `runs` are the latest that have succeeded or failed, the latest first.
pub fn status_of(summary: &Summary, runs: &[Run]) -> &'static str {
    let failures_in_a_row = runs.iter().take_while(|run| run.outcome == RunOutcome::Failed).count();
    // The success of one element does not hide the failure of another.
    let has_failure = failures_in_a_row > 0 || !summary.failed.is_empty();
    if failures_in_a_row >= 2 {
        "critical"
    } else if has_failure || summary.needs_resume {
        "errored"
    } else if summary.is_waiting() {
        "waiting"
    } else if runs.is_empty() {
        "unknown"
    } else {
        "successful"
    }
}
