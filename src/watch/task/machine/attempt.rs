//! The latest run on one of a task's states, while it is under way, has failed or has stopped at a plan.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::input::RunMode;
use crate::backoff::Backoff;
use crate::watch::error::Error;
use crate::watch::task::planner::unit::Unit;

const RETRY_BACKOFF: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(300) };

/// A state that has succeeded, or was not tried yet, has no attempt.
pub enum Attempt {
    Running {
        unit: Arc<Unit>,
        since: Instant,
        earlier_failures: usize,
    },
    /// The run is tried again after its back-off.
    Failed(Failure),
    /// The run stopped at a saved plan.
    Planned(SavedPlan),
}

pub struct SavedPlan {
    /// The run that has saved it.
    pub run: String,
    /// The fingerprint of the unit that was planned. A newer change gives another fingerprint, and so replaces the
    /// plan.
    pub fingerprint: String,
    pub is_approved: bool,
    pub earlier_failures: usize,
}

#[derive(Clone)]
pub struct Failure {
    pub error: Error,
    /// How many times in a row it has failed.
    pub count: usize,
    pub retry_at: Instant,
}

impl Attempt {
    /// Whether the next run on this state may begin.
    pub fn allows_run(&self, mode: RunMode, now: Instant) -> bool {
        match self {
            Self::Running { .. } => false,
            Self::Failed(failure) => failure.is_due(mode, now),
            Self::Planned(plan) => plan.is_approved,
        }
    }

    pub fn failure_count(&self) -> usize {
        match self {
            Self::Running { earlier_failures, .. } => *earlier_failures,
            Self::Failed(failure) => failure.count,
            Self::Planned(plan) => plan.earlier_failures,
        }
    }

    pub fn is_running(&self) -> bool {
        matches!(self, Self::Running { .. })
    }

    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Failed(failure) => Some(failure),
            _ => None,
        }
    }

    /// The saved plan, if it waits for approval or was rejected.
    pub fn unapproved_plan(&self) -> Option<&SavedPlan> {
        match self {
            Self::Planned(plan) if !plan.is_approved => Some(plan),
            _ => None,
        }
    }
}

impl Failure {
    pub fn new(error: Error, earlier_failures: usize, now: Instant) -> Self {
        Self { error, count: earlier_failures + 1, retry_at: now + RETRY_BACKOFF.pause(earlier_failures) }
    }

    /// Whether it is time to try again.
    pub fn is_due(&self, mode: RunMode, now: Instant) -> bool {
        mode.waits() && self.retry_at <= now
    }
}
