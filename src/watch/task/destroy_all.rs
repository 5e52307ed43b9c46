//! Ends `task destroy -all`. The planner makes the destroys.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::sleep;

use crate::watch::context::{Context, TaskHandle};

const RETRY_DELAY: Duration = Duration::from_secs(1);

/// The command disables the task, but the task goes on running while `is_destroying_all` is set. This clears that flag
/// once all is destroyed.
pub async fn disable_when_all_is_destroyed(context: &Context, handle: &TaskHandle) -> Infallible {
    let task = &handle.task.name;
    let mut summaries = handle.stats.summary.subscribe();
    loop {
        _ = summaries.wait_for(|summary| summary.has_destroyed_all).await;
        if context.store.edit_control(task, |control| control.is_destroying_all = false).await.is_err() {
            sleep(RETRY_DELAY).await;
            continue;
        }
        tracing::info!(task, "all that the task had made is destroyed, and it is disabled");
        _ = summaries.wait_for(|summary| !summary.has_destroyed_all).await;
    }
}
