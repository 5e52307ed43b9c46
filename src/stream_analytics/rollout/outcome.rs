//! How a rollout ended and, if it failed, how it left the job.

use std::fmt;

use super::checks::baseline::HealthBaseline;
use super::record::handover::Handover;
use super::record::rollout_record::RolloutRecord;
use super::warning::Warning;
use crate::stream_analytics::arm::LiveJob;
use crate::stream_analytics::error::Error;
use crate::stream_analytics::spec::Spec;
use crate::stream_analytics::time::{DAY, to_rfc3339};

/// The result of a rollout.
///
/// Its messages can quote Azure, and Azure can quote a secret. [Redact](crate::stream_analytics::spec::secrets::redact)
/// them before showing them.
pub struct Outcome {
    /// What Azure has now, which is what belongs in the Terraform state.
    pub spec: Spec,
    /// The job as it was last read. `None` if it may have changed since then.
    pub job: Option<LiveJob>,
    /// The job's record, as it was last read or written.
    pub record: RolloutRecord,
    /// What the rollout would tell the next one, such as where the job can resume.
    pub handover: Handover,
    /// How the job did before the rollout.
    pub baseline: HealthBaseline,
    pub has_stopped_job: bool,
    /// The ids of the role assignments that the rollout made, or may have made.
    pub granted_assignments: Vec<String>,
    pub failure: Option<Failure>,
    pub warnings: Vec<Warning>,
}

impl Outcome {
    /// The outcome of a rollout that has failed before it read or changed anything.
    pub(super) fn untouched(spec: &Spec, error: Error) -> Self {
        Self {
            spec: spec.clone(),
            job: None,
            record: RolloutRecord::default(),
            handover: Handover::default(),
            baseline: HealthBaseline::default(),
            has_stopped_job: false,
            granted_assignments: Vec::new(),
            failure: Some(Failure { error, job_after: JobAfterFailure::Untouched }),
            warnings: Vec::new(),
        }
    }
}

/// What went wrong, and what state that left the job in.
#[derive(Clone, Debug)]
pub struct Failure {
    pub error: Error,
    pub job_after: JobAfterFailure,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.\n\n{}", self.error.as_clause(), self.job_after)
    }
}

/// How a failure left the job.
#[derive(Clone, Debug)]
pub enum JobAfterFailure {
    NotCreated,
    /// The job exists, or may exist, but its creation did not finish.
    Created,
    /// The job is running, and the rollout failed before it sent a stop.
    NotStopped,
    /// The rollout neither stopped nor started the job. The job was not running, or its state is not known.
    Untouched,
    /// The job was at rest, and the rollout did nothing but start it. There is nothing to undo.
    OnlyStarted,
    RunningUnchanged,
    /// The job is running with all or part of the change.
    RunningChanged,
    /// The job has the whole change, except that it keeps children which a lock protects.
    OnlyDeletionsMissing,
    /// The change was undone, and the job was started again.
    Restored,
    /// Nothing had been written, and the job was started again.
    RestartedUnchanged,
    /// The new version has failed its verification, and was not stopped.
    RunsOn {
        /// The Unix time from which it may have lost events.
        began_from: Option<u64>,
    },
    Stopped {
        reason: WhyLeftStopped,
        was_running: bool,
        /// Whether the job's state is `Failed` rather than `Stopped`. Both are at rest.
        is_failed: bool,
        /// The Unix time of the oldest event that the next start needs.
        resume_point: Option<u64>,
    },
    /// The job is between two states, or is about to leave the one that it is in.
    InTransition {
        state: String,
    },
    /// Another apply has the job now.
    TakenOver,
    /// The recovery failed too, with this error, so the job's state is not known.
    Unknown(Error),
    /// A move has failed, and its new job is gone. This is how it left the old one.
    MoveUndone(Box<JobAfterFailure>),
    /// A move has failed, and so has the deletion of its new job, with this error.
    NewJobRemains(Error),
    /// The new job of a move is ready, and the old job's record may or may not say so.
    MoveInDoubt,
    /// The new job of a move has taken over, and the old one could not be deleted.
    OldJobRemains,
}

impl JobAfterFailure {
    /// Whether the job is known to run.
    pub fn is_running(&self) -> bool {
        match self {
            Self::NotStopped
            | Self::RunningUnchanged
            | Self::RunningChanged
            | Self::OnlyDeletionsMissing
            | Self::Restored
            | Self::RestartedUnchanged
            | Self::RunsOn { .. } => true,
            Self::MoveUndone(old_job) => old_job.is_running(),
            _ => false,
        }
    }
}

const WHAT_THE_NEXT_APPLY_DOES: &str = "The next apply finishes the change and restores the job.";

impl fmt::Display for JobAfterFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotCreated => f.write_str("No job was created."),
            Self::Created => f.write_str("The job is recorded in the Terraform state, but was not started."),
            Self::NotStopped => f.write_str("The job was not stopped."),
            Self::Untouched => f.write_str("This apply has neither stopped nor started the job."),
            Self::OnlyStarted => f.write_str(
                "This apply has only started the job, so there is no earlier version to go back to. Correct the cause \
                 and apply again before the input drops its events. The next start goes over them again.",
            ),
            Self::RunningUnchanged => f.write_str("The job is running, unchanged."),
            Self::RunningChanged => {
                f.write_str("The job is running, and the Terraform state shows which parts of the change it has.")
            }
            Self::OnlyDeletionsMissing => {
                f.write_str("The rest of the change was applied, and the job is not kept down for this.")
            }
            Self::Restored => f.write_str("What had been written was undone, and the job is running as before."),
            Self::RestartedUnchanged => f.write_str(
                "The job was stopped, but nothing had been written. It was started again, and is running as before.",
            ),
            Self::RunsOn { began_from } => {
                f.write_str("The job keeps running in this version, and may be losing events")?;
                if let Some(time) = began_from {
                    write!(f, " since {}", to_rfc3339(*time))?;
                }
                f.write_str(". Correct the change or take it back, and apply again.")?;
                write_deadline(f, *began_from)
            }
            Self::MoveUndone(old_job) => write!(f, "The job has not moved, and no new job is left. {old_job}"),
            Self::MoveInDoubt => f.write_str(
                "The new job is ready, and the old one is stopped. The next apply either finishes this move, or undoes \
                 it and makes it again.",
            ),
            Self::OldJobRemains => {
                f.write_str("The job has moved. The old one is stopped, and the next apply tries again to delete it.")
            }
            Self::NewJobRemains(error) => write!(
                f,
                "The new job could not be deleted: {}. The old job is left as it is, so that the two never run at \
                 once. The next apply, or `jobs restore`, deletes the new job and restores the old one.",
                error.as_clause()
            ),
            Self::Stopped { reason, was_running, is_failed, resume_point } => {
                let state = if *is_failed { "in state Failed" } else { "stopped" };
                write!(f, "The job is left {state}{reason}.")?;
                if *was_running {
                    f.write_str(" The next apply that succeeds starts it again.")?;
                    write_deadline(f, *resume_point)?;
                }
                Ok(())
            }
            Self::InTransition { state } => write!(f, "The job is left in state {state}. {WHAT_THE_NEXT_APPLY_DOES}"),
            Self::TakenOver => f.write_str(
                "This apply has stopped writing, and has not started the job. Plan again when the other apply has \
                 finished.",
            ),
            Self::Unknown(error) => write!(
                f,
                "Recovering from that failed too: {}. The job may be stopped. {WHAT_THE_NEXT_APPLY_DOES}",
                error.as_clause()
            ),
        }
    }
}

/// Event Hubs and IoT Hub keep events for one day, unless they are set to another time.
fn write_deadline(f: &mut fmt::Formatter<'_>, resume_point: Option<u64>) -> fmt::Result {
    let Some(time) = resume_point else { return Ok(()) };
    write!(
        f,
        " Do that before {}: an input that keeps events for one day then begins to drop those that the job still needs.",
        to_rfc3339(time.saturating_add(DAY))
    )
}

/// Why a job was not started again after a failure.
#[derive(Clone, Debug)]
pub enum WhyLeftStopped {
    /// `run_state_after_apply_failure` says so.
    Policy,
    /// There is nothing to undo, so another start would fail as well.
    StartFailed,
    /// This apply does not know what the job was before the earlier one wrote to it.
    EarlierApplyLeftWrites,
    UndoFailed(Error),
    /// The undo succeeded, but the start after it failed.
    RestartFailed(Error),
}

/// The text continues the sentence "The job is left stopped".
impl fmt::Display for WhyLeftStopped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Policy => write!(f, ", because run_state_after_apply_failure is unset or \"stopped\""),
            Self::StartFailed => Ok(()),
            Self::EarlierApplyLeftWrites => {
                write!(f, ", because an earlier apply left part of a change that this one cannot undo")
            }
            Self::UndoFailed(error) => write!(f, ", because the change cannot be undone: {}", error.as_clause()),
            Self::RestartFailed(error) => write!(f, ", with the change undone, because {}", error.as_clause()),
        }
    }
}
