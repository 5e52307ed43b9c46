//! Reads a task's `drift` block.

use std::time::Duration;

use super::block::Block;

const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DriftSettings {
    pub every: Duration,
    pub action: DriftAction,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum DriftAction {
    #[default]
    Report,
    Correct,
}

/// Returns `None` if the task has no such block.
pub fn read(task: &mut Block) -> Option<DriftSettings> {
    let blocks = task.blocks("drift");
    if blocks.is_empty() {
        return None;
    }
    let mut block = task.merge("drift", blocks);
    block.require("every");
    let every = block.duration("every");
    if every.is_some_and(|every| every < SHORTEST_INTERVAL) {
        block.report("every must be \"1s\" or longer; for no check, remove the drift block");
    }
    let action = block.choice("action", &[("report", DriftAction::Report), ("correct", DriftAction::Correct)]);
    block.finish();
    Some(DriftSettings { every: every?, action: action.unwrap_or_default() })
}
