//! The machine itself: its phases, its input and its output. `requests.rs` has what operators ask of it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::attempt::Attempt;
use super::command::{Command, Exit, Level, Notice};
use super::drift_checks::DriftCheckResult;
use super::drift_schedule::DriftCheck;
use super::input::{ConditionStatus, Environment, Lock, RunMode, RunResult, SurveyFindings};
use super::leader::Leader;
use crate::watch::config::Task;
use crate::watch::error::Error;
use crate::watch::report::{Hold, Safety};
use crate::watch::store::Control;
use crate::watch::task::planner::unit::Unit;

/// One task on one watcher.
///
/// The driver goes through these calls in a loop:
///
/// 1. [`handle_control`](Self::handle_control), [`handle_condition`](Self::handle_condition),
///    [`handle_safety`](Self::handle_safety) and [`handle_lock`](Self::handle_lock), with the latest values. Repeating a
///    value changes nothing.
/// 2. [`handle_tick`](Self::handle_tick), in which the machine acts on all that it has been told.
/// 3. [`poll_command`](Self::poll_command), until it returns `None`.
/// 4. [`poll_exit`](Self::poll_exit). If that returns a value, the driver polls the last commands and ends.
/// 5. [`poll_drift_check`](Self::poll_drift_check), [`poll_wants_slot`](Self::poll_wants_slot) and
///    [`poll_deadline`](Self::poll_deadline), to learn what to wait for.
/// 6. After the wait, the `handle_*` method for what has happened, and `poll_command` again. These commands may use the
///    slot that has just been granted, or refer to the operation that has just ended.
pub struct Machine {
    pub(super) environment: Environment,
    pub(super) phase: Phase,
    pub(super) commands: VecDeque<Command>,
    /// The time of the earliest change that no survey has seen. It is kept in every phase, so that a paused task can
    /// report it.
    first_unsurveyed_change: Option<Instant>,
    /// The last problem with the lock that was logged, so that it is logged only once.
    logged_lock_problem: Option<String>,
}

pub enum Phase {
    /// The lock is not requested yet. Which journal is the task's depends on whether the lock's key exists, so the
    /// condition must be read first.
    Starting,
    /// The task is disabled, and neither holds nor requests the lock.
    Paused,
    /// The lock is requested, and no holder is known.
    Contending {
        /// Why the last request failed, if it did.
        error: Option<Error>,
    },
    /// Another watcher holds the lock.
    Standby { holder: String },
    /// This watcher holds the lock. Only now do operations begin.
    Leading(Box<Leader>),
    /// The lock was lost while operations were under way. The task does not lead again before they have ended.
    Draining {
        operations: usize,
        /// Decides the next phase.
        lock: Lock,
    },
}

impl Phase {
    /// The phase of a task that has requested its lock and has no operation under way.
    fn for_lock(lock: Lock) -> Self {
        match lock {
            Lock::Unknown => Self::Contending { error: None },
            Lock::Failed(error) => Self::Contending { error: Some(error) },
            Lock::Elsewhere { holder } => Self::Standby { holder },
            Lock::Held { acquisition } => Self::Leading(Box::new(Leader::new(acquisition))),
        }
    }

    fn has_requested_lock(&self) -> bool {
        !matches!(self, Self::Starting | Self::Paused)
    }

    fn operations_under_way(&self) -> usize {
        match self {
            Self::Leading(leader) => leader.operations_under_way(),
            Self::Draining { operations, .. } => *operations,
            _ => 0,
        }
    }
}

// Input: the control, the condition, the lock and the time.
impl Machine {
    pub fn new(task: Arc<Task>, mode: RunMode) -> Self {
        Self {
            environment: Environment {
                task,
                mode,
                control: Control::default(),
                condition: ConditionStatus::NotReadYet,
                safety: Safety::default(),
            },
            phase: Phase::Starting,
            commands: VecDeque::new(),
            first_unsurveyed_change: None,
            logged_lock_problem: None,
        }
    }

    pub fn handle_control(&mut self, control: &Control) {
        let before = std::mem::replace(&mut self.environment.control, control.clone());
        let changes_elements = before.skipped != control.skipped || before.destroyed != control.destroyed;
        let Phase::Leading(leader) = &mut self.phase else { return };
        if before.is_destroying_all != control.is_destroying_all {
            leader.forget_states();
        } else if changes_elements {
            leader.skip_delays(Unit::is_shared);
        }
    }

    pub fn handle_condition(&mut self, status: ConditionStatus) {
        self.environment.condition = status;
    }

    pub fn handle_safety(&mut self, safety: &Safety) {
        let before = std::mem::replace(&mut self.environment.safety, safety.clone());
        if before.hold == safety.hold {
            return;
        }
        // Whatever holds the task can also change its states.
        if let Phase::Leading(leader) = &mut self.phase {
            leader.forget_states();
        }
        self.log_hold();
    }

    fn log_hold(&mut self) {
        if let Some(hold) = self.hold() {
            self.log(Level::Warning, format!("holding {}", hold.reason));
        }
    }

    pub fn handle_lock(&mut self, lock: Lock) {
        if !self.phase.has_requested_lock() {
            return;
        }
        self.log_lock(&lock);
        if let Phase::Leading(leader) = &self.phase {
            if matches!(lock, Lock::Held { acquisition } if acquisition == leader.acquisition) {
                return;
            }
            self.commands.extend(leader.drop_all_plans());
        }
        self.phase = match self.phase.operations_under_way() {
            0 => Phase::for_lock(lock),
            operations => Phase::Draining { operations, lock },
        };
        // A standby has not logged that it would wait.
        if self.hold().is_some_and(|hold| hold.is_for_other_watcher()) {
            self.log_hold();
        }
    }

    /// The condition has changed, or a schedule is due.
    pub fn handle_change(&mut self, at: Instant) {
        self.first_unsurveyed_change.get_or_insert(at);
        if let Phase::Leading(leader) = &mut self.phase {
            leader.condition_changed(&self.environment, at);
        }
    }

    /// From now on no survey or run begins. What has succeeded is still acknowledged.
    pub fn handle_stop(&mut self) {
        self.environment.mode = match self.environment.mode {
            RunMode::Follow | RunMode::Stopping => RunMode::Stopping,
            RunMode::Once | RunMode::Aborting => RunMode::Aborting,
        };
    }

    /// Acts on the deadlines that have passed, acknowledges what is handled, and requests or releases the lock.
    pub fn handle_tick(&mut self, now: Instant) {
        if let Phase::Leading(leader) = &mut self.phase {
            leader.pass_deadlines(&self.environment, now);
            leader.schedule_drift_check(&self.environment, now);
            self.commands.extend(leader.begin_acknowledgement(&self.environment));
        }
        if self.environment.is_enabled() {
            self.request_lock_if_ready();
        } else if self.phase.operations_under_way() == 0 {
            self.pause();
        }
    }

    fn request_lock_if_ready(&mut self) {
        if self.phase.has_requested_lock() {
            return;
        }
        if self.environment.is_condition_readable() {
            self.commands.push_back(Command::RequestLock);
            self.phase = Phase::Contending { error: None };
        } else {
            self.phase = Phase::Starting;
        }
    }

    fn pause(&mut self) {
        if self.phase.has_requested_lock() {
            self.commands.push_back(Command::ReleaseLock);
        }
        if let Phase::Leading(leader) = &self.phase {
            self.commands.extend(leader.drop_all_plans());
        }
        self.phase = Phase::Paused;
    }

    /// Logs a problem with the lock when it begins, and when it ends.
    fn log_lock(&mut self, lock: &Lock) {
        let problem = match lock {
            Lock::Unknown => return,
            Lock::Held { .. } => None,
            Lock::Elsewhere { holder } => Some(format!("another watcher holds the lock ({holder:?}); standing by")),
            Lock::Failed(error) => Some(error.to_string()),
        };
        if problem == self.logged_lock_problem {
            return;
        }
        self.logged_lock_problem.clone_from(&problem);
        let Some(problem) = problem else {
            self.log(Level::Info, "this watcher holds the lock now".into());
            return;
        };
        if matches!(lock, Lock::Failed(_)) {
            // With `-once` the error ends the task, and is logged then.
            if self.environment.mode.waits() {
                self.log(Level::Error, format!("{problem}; trying again"));
            }
        } else if self.environment.task.driver.backend.0 == "local" {
            let warning =
                "The backend is \"local\": unless both use the same folder, taking over runs everything again";
            self.log(Level::Warning, format!("{problem}. {warning}"));
        } else {
            self.log(Level::Info, problem);
        }
    }

    fn log(&mut self, level: Level, message: String) {
        self.commands.push_back(Command::log(level, message));
    }
}

// Slots, and the ends of operations.
impl Machine {
    /// The driver has been granted a slot. It gives the slot back unless a command uses it.
    pub fn handle_slot(&mut self, now: Instant) {
        if let Phase::Leading(leader) = &mut self.phase {
            self.commands.extend(leader.use_slot(&self.environment, now));
        }
    }

    /// The driver still has the survey's slot, so a command may use it.
    pub fn handle_survey_success(&mut self, findings: SurveyFindings, now: Instant) {
        let Phase::Leading(leader) = &mut self.phase else { return self.count_drained_operation() };
        let lacks_states = leader.planner.is_none() && findings.persisted.is_none();
        if lacks_states || leader.is_ahead_of(&findings.snapshot) {
            leader.discard_planner();
            self.commands.push_back(leader.adopt_folder());
            self.commands.extend(leader.use_slot(&self.environment, now));
            return;
        }
        let earlier_hold = leader.agenda.hold_for_min_instances().cloned();
        leader.update_agenda(findings, &self.environment, now);
        match (earlier_hold, leader.agenda.hold_for_min_instances()) {
            (None, Some(hold)) if self.environment.mode.waits() => {
                self.commands.push_back(Command::log(Level::Warning, format!("holding {}", hold.reason)))
            }
            (Some(_), None) => {
                self.commands.push_back(Command::log(Level::Info, "there are enough instances again".into()))
            }
            _ => {}
        }
        if leader.burst.is_none() {
            self.first_unsurveyed_change = None;
        }
        self.commands.push_back(leader.adopt_folder());
        self.commands.extend(leader.run_after_survey(&self.environment, now));
    }

    pub fn handle_survey_failure(&mut self, error: Error, now: Instant) {
        let Phase::Leading(leader) = &mut self.phase else { return self.count_drained_operation() };
        if matches!(error, Error::Held(_)) {
            leader.discard_planner();
            return;
        }
        // The state may have been restored together with the journal, so it is read again before this counts as a
        // failure.
        if matches!(error, Error::JournalBehindState { .. }) && leader.planner.is_some() {
            leader.discard_planner();
            return;
        }
        leader.step.survey_failed(error, now);
        let retry_at = leader.step.failure().map(|failure| failure.retry_at);
        self.record_failure(retry_at, now);
    }

    pub fn handle_run_end(&mut self, workspace: &str, result: &RunResult, now: Instant) {
        let mut retry_at = None;
        if let Phase::Leading(leader) = &mut self.phase {
            leader.run_ended(workspace, result, &self.environment, now);
            retry_at = leader.attempts.get(workspace).and_then(Attempt::failure).map(|failure| failure.retry_at);
        } else {
            self.count_drained_operation();
        }
        let shows_output = self.environment.task.driver.log;
        match result {
            RunResult::Failed(_) => self.record_failure(retry_at, now),
            RunResult::Planned(record) => match self.reason_for_approval(&record.id) {
                Some(reason) => self.record(Notice::AwaitsApproval { reason }),
                None if shows_output => self.record(Notice::FullOutput),
                None => self.record(Notice::Nothing),
            },
            RunResult::Succeeded | RunResult::AppliedAdditions if shows_output => self.record(Notice::FullOutput),
            RunResult::Succeeded | RunResult::AppliedAdditions => self.record(Notice::ChangeCounts),
        }
    }

    /// The check that [`Self::poll_drift_check`] asks for has ended.
    pub fn handle_drift_check_end(&mut self, result: DriftCheckResult, now: Instant) {
        if let Phase::Leading(leader) = &mut self.phase
            && leader.drift_check_ended(result, &self.environment, now)
        {
            self.record(Notice::Drift);
        }
    }

    pub fn handle_acknowledgement_success(&mut self) {
        match &mut self.phase {
            Phase::Leading(leader) => leader.acknowledgement_succeeded(),
            _ => self.count_drained_operation(),
        }
    }

    pub fn handle_acknowledgement_failure(&mut self, error: Error, now: Instant) {
        let mut retry_at = None;
        if let Phase::Leading(leader) = &mut self.phase {
            leader.acknowledgement_failed(error, now);
            retry_at = leader.step.failure().map(|failure| failure.retry_at);
        } else {
            self.count_drained_operation();
        }
        self.record_failure(retry_at, now);
    }

    /// An operation from before the lock was lost has ended.
    fn count_drained_operation(&mut self) {
        let Phase::Draining { operations, lock } = &mut self.phase else { return };
        *operations -= 1;
        if *operations == 0 {
            self.phase = Phase::for_lock(lock.clone());
        }
    }

    fn record_failure(&mut self, retry_at: Option<Instant>, now: Instant) {
        let retry_in = match retry_at {
            Some(time) if self.environment.mode.waits() => Some(time.saturating_duration_since(now)),
            _ => None,
        };
        self.record(Notice::Failure { retry_in });
    }

    fn record(&mut self, notice: Notice) {
        // `task show` takes a plan's text from the record of the run that saved it.
        let stopped_plans = self.leader().map(|leader| [leader.pending_approvals(), leader.rejected_plans()].concat());
        let mut keep: Vec<_> = stopped_plans.into_iter().flatten().filter_map(|plan| plan.run).collect();
        if let Some(handover) = self.leader().and_then(Leader::handover) {
            keep.extend(handover.drift.values().filter_map(|drift| drift.run.clone()));
        }
        self.commands.push_back(Command::Record { notice, keep });
    }

    fn reason_for_approval(&self, run: &str) -> Option<String> {
        self.leader()?.pending_approvals().into_iter().find(|pending| pending.run.as_deref() == Some(run))?.reason
    }
}

// Output.
impl Machine {
    pub fn poll_command(&mut self) -> Option<Command> {
        self.commands.pop_front()
    }

    pub fn poll_wants_slot(&self, now: Instant) -> bool {
        self.leader().is_some_and(|leader| leader.wants_slot(&self.environment, now))
    }

    /// The check for drift that is to be under way. The driver abandons any other.
    pub fn poll_drift_check(&self) -> Option<&Arc<Unit>> {
        match &self.leader()?.drift_check {
            DriftCheck::UnderWay(unit) => Some(unit),
            _ => None,
        }
    }

    /// The next time at which the machine has something to do without any other input.
    pub fn poll_deadline(&self, now: Instant) -> Option<Instant> {
        if !self.environment.mode.waits() {
            return None;
        }
        self.leader()?.next_deadline(&self.environment, now)
    }

    /// Returns a value when the task is stopped and its operations have ended, or with `-once` when there is nothing
    /// more to do.
    pub fn poll_exit(&mut self, now: Instant) -> Option<Exit> {
        if self.phase.operations_under_way() > 0 {
            return None;
        }
        let exit = match self.environment.mode {
            RunMode::Follow => return None,
            RunMode::Stopping => Exit::Success,
            RunMode::Aborting => Exit::Failure,
            RunMode::Once => self.exit_of_once(now)?,
        };
        let drop_plans = self.leader().and_then(Leader::drop_all_plans);
        self.commands.extend(drop_plans);
        Some(exit)
    }

    fn exit_of_once(&mut self, now: Instant) -> Option<Exit> {
        if let Some(problem) = self.problem() {
            self.log(Level::Error, problem.to_string());
            return Some(Exit::Failure);
        }
        if let Some(hold) = self.hold() {
            return if hold.is_for_other_watcher() { None } else { Some(Exit::Failure) };
        }
        if !self.environment.is_condition_readable() || self.poll_wants_slot(now) {
            return None;
        }
        let leader = match &self.phase {
            Phase::Leading(leader) => leader,
            Phase::Paused => return Some(Exit::Success),
            _ => return None,
        };
        let pending_approvals = leader.pending_approvals();
        for reason in pending_approvals.iter().filter_map(|pending| pending.reason.as_ref()) {
            let message = format!("a plan needs approval, which cannot be given with -once: {reason}");
            self.commands.push_back(Command::log(Level::Error, message));
        }
        for hold in &leader.agenda.holds {
            self.commands.push_back(Command::log(Level::Warning, format!("holding {}", hold.reason)));
        }
        let has_rejected_plans = !leader.rejected_plans().is_empty();
        if has_rejected_plans {
            self.commands.push_back(Command::log(Level::Error, "its plan was rejected".into()));
        }
        let is_certain = self.environment.safety.uncertain.is_empty();
        let has_stopped_plans = has_rejected_plans || !pending_approvals.is_empty();
        let has_succeeded = is_certain && !has_stopped_plans && leader.failures().next().is_none();
        Some(if has_succeeded { Exit::Success } else { Exit::Failure })
    }
}

// What the task's status is made from.
impl Machine {
    pub fn phase(&self) -> &Phase {
        &self.phase
    }

    pub fn environment(&self) -> &Environment {
        &self.environment
    }

    pub fn first_unsurveyed_change(&self) -> Option<Instant> {
        self.first_unsurveyed_change
    }

    /// The name of the other watcher that holds the lock.
    pub fn lock_holder(&self) -> Option<&String> {
        match &self.phase {
            Phase::Standby { holder } | Phase::Draining { lock: Lock::Elsewhere { holder }, .. } => Some(holder),
            _ => None,
        }
    }

    /// Why no run may begin. Only a leader waits for another watcher's run.
    pub fn hold(&self) -> Option<&Hold> {
        if !self.environment.is_enabled() {
            return None;
        }
        let hold = self.environment.safety.hold.as_ref();
        hold.filter(|hold| !hold.is_for_other_watcher() || self.leader().is_some())
    }

    /// Why the condition or the lock cannot be read.
    pub fn problem(&self) -> Option<&Error> {
        if let ConditionStatus::Unreadable(error) = &self.environment.condition {
            return Some(error);
        }
        match &self.phase {
            Phase::Contending { error } => error.as_ref(),
            Phase::Draining { lock: Lock::Failed(error), .. } => Some(error),
            _ => None,
        }
    }

    fn leader(&self) -> Option<&Leader> {
        match &self.phase {
            Phase::Leading(leader) => Some(leader),
            _ => None,
        }
    }
}
