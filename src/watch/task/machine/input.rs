//! What the machine is told.

use std::sync::Arc;

use crate::watch::config::Task;
use crate::watch::error::Error;
use crate::watch::report::{PlanRecord, Safety};
use crate::watch::store::Control;
use crate::watch::task::planner::snapshot::{ConditionSnapshot, PersistedState};

/// The task, and the latest values from outside the machine. Every phase depends on them.
pub struct Environment {
    pub task: Arc<Task>,
    pub mode: RunMode,
    pub control: Control,
    pub condition: ConditionStatus,
    pub safety: Safety,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunMode {
    /// The task runs until it is stopped.
    Follow,
    /// With `-once`: the task does what it can do now, waits for no deadline, and exits.
    Once,
    /// `Follow` was stopped. The operations that are under way finish, and then the task exits.
    Stopping,
    /// `Once` was stopped before its end. This is like `Stopping`, but counts as a failure.
    Aborting,
}

/// How the feed's last read of the task's condition went.
#[derive(Clone, Debug)]
pub enum ConditionStatus {
    NotReadYet,
    Readable,
    Unreadable(Error),
}

/// Who holds the task's lock.
#[derive(Clone, Debug)]
pub enum Lock {
    Unknown,
    /// This watcher does. The number is new each time that the lock is acquired.
    Held {
        acquisition: u64,
    },
    Elsewhere {
        holder: String,
    },
    Failed(Error),
}

pub struct SurveyFindings {
    /// Present if the request asked for it.
    pub persisted: Option<PersistedState>,
    pub snapshot: ConditionSnapshot,
}

pub enum RunResult {
    Succeeded,
    /// The gate has stopped the unit, and only its additions were applied.
    AppliedAdditions,
    /// The run stopped at a saved plan. The plan's id is that of the run.
    Planned(PlanRecord),
    Failed(Error),
}

impl Environment {
    /// A disabled task counts as enabled until it has carried out `task destroy -all`.
    pub fn is_enabled(&self) -> bool {
        self.control.is_destroying_all || self.control.enabled.unwrap_or(self.task.enabled)
    }

    pub fn is_condition_readable(&self) -> bool {
        matches!(self.condition, ConditionStatus::Readable)
    }

    /// Whether a survey or a run may begin.
    pub fn allows_work(&self) -> bool {
        self.is_enabled() && self.is_condition_readable() && !self.mode.is_stopping() && self.safety.hold.is_none()
    }
}

impl RunMode {
    /// Whether the task waits for deadlines, and so tries again what has failed.
    pub fn waits(self) -> bool {
        matches!(self, Self::Follow | Self::Stopping)
    }

    pub fn is_stopping(self) -> bool {
        matches!(self, Self::Stopping | Self::Aborting)
    }
}
