//! What the machine tells its driver to do.
//!
//! `Survey`, `Run` and `Acknowledge` each start an *operation*, whose end the driver must report.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use crate::events::journal::ReachedPosition;
use crate::watch::store::Ledger;
use crate::watch::task::planner::unit::{Gate, Unit};

pub enum Command {
    /// Ask for the task's lock, and report who holds it from now on.
    RequestLock,
    /// Give up the lock, or the request for it.
    ReleaseLock,
    /// Read what the planner needs, in the slot that the driver has. It is interrupted if the lock is lost.
    Survey {
        acquisition: u64,
        request: SurveyRequest,
    },
    /// Run Terraform, in the slot that the driver has. If the lock is lost, an apply that has begun is finished.
    Run {
        acquisition: u64,
        request: RunRequest,
    },
    Acknowledge(Acknowledgement),
    /// Delete the saved plans of all workspaces that are not in `keep`, because plans hold secrets.
    DropPlans {
        keep: BTreeSet<String>,
    },
    /// Log the operation that has just ended, and add it to the task's history, which must not lose the runs in `keep`.
    Record {
        notice: Notice,
        keep: Vec<String>,
    },
    Log {
        level: Level,
        element: Option<String>,
        message: String,
    },
}

#[derive(Default)]
pub struct SurveyRequest {
    /// Whether to write and initialise the task's folder first.
    pub prepare_folder: bool,
    pub read_persisted_state: bool,
    /// The position that the journal must still contain.
    pub required_position: Option<ReachedPosition>,
    /// This many departures may be recorded, whatever `max_deregistrations` says.
    pub approved_departures: Option<usize>,
    /// The task's workspaces that exist. If they are given, old entries of the journal may be dropped.
    pub workspaces: Option<BTreeSet<String>>,
}

pub struct RunRequest {
    pub unit: Arc<Unit>,
    pub procedure: Procedure,
}

pub enum Procedure {
    Apply,
    /// Save a plan, and apply it unless the gate stops it.
    PlanFirst(Gate),
    /// Apply the saved plan, which an operator has approved.
    ApplyApprovedPlan,
}

/// Tells Consul which entries the task has handled.
pub struct Acknowledgement {
    pub ledger: Ledger,
    /// Whether the ledger itself must be saved. It is saved first, because the acknowledgement may cover a skipped or
    /// destroyed entry, which only the ledger records.
    pub save_ledger: bool,
    /// The consumers of the task's journal that have come as far as the ledger says.
    pub consumers: Vec<&'static str>,
}

/// What the log says about an operation that has ended.
pub enum Notice {
    Failure {
        retry_in: Option<Duration>,
    },
    AwaitsApproval {
        reason: String,
    },
    /// A check has found drift, or has failed.
    Drift,
    /// All that Terraform printed.
    FullOutput,
    /// How many resources were added, changed and destroyed.
    ChangeCounts,
    Nothing,
}

pub enum Level {
    Info,
    Warning,
    Error,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Success,
    Failure,
}

impl Command {
    /// A line about the task as a whole.
    pub(super) fn log(level: Level, message: String) -> Self {
        Self::Log { level, element: None, message }
    }
}
