//! Decides when a task does what. It does no I/O: it is told what has happened and what time it is, and it gives
//! commands.
//!
//! ```text
//! Starting → Contending ⇄ Standby
//!                ⇅           ⇅
//!                └─ Leading ─┘ → Draining → Contending, Standby or Leading
//!
//! The steps of Leading:  NeedsSurvey → Surveying → Working → NeedsSurvey
//!                                          ⇅
//!                                      BackingOff
//! ```
//!
//! A task that is disabled goes to `Paused` from any phase, once its operations have ended. `tests.rs` has the table of
//! transitions.

mod approvals;
mod attempt;
mod command;
mod drift_checks;
mod drift_schedule;
mod input;
mod leader;
mod requests;
mod step;
mod task_machine;
#[cfg(test)]
mod tests;

pub use self::approvals::PlanSelection;
pub use self::attempt::{Attempt, Failure};
pub use self::command::{Acknowledgement, Command, Exit, Level, Notice, Procedure, RunRequest, SurveyRequest};
pub use self::drift_checks::DriftCheckResult;
pub use self::input::{ConditionStatus, Lock, RunMode, RunResult, SurveyFindings};
pub use self::leader::Leader;
pub use self::task_machine::{Machine, Phase};
