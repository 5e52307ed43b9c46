//! The phase in which this watcher holds the task's lock: when it surveys, runs and acknowledges.
//!
//! A *survey* reads Consul, and the planner makes an agenda of units from it. The unit of the shared state runs only
//! straight after a survey, in the same slot, so that its input is fresh. An element never changes, so the unit of an
//! isolated element can wait for a slot of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::attempt::{Attempt, Failure, SavedPlan};
use super::command::{Acknowledgement, Command, Procedure, RunRequest, SurveyRequest};
use super::drift_schedule::DriftCheck;
use super::input::{Environment, RunResult, SurveyFindings};
use super::step::Step;
use crate::events::services::diff::Refusal;
use crate::events::services::quiescence::Burst;
use crate::watch::config::{Condition, Isolation};
use crate::watch::error::Error;
use crate::watch::report::Handover;
use crate::watch::store::{APPLIED_CONSUMER, Ledger, RELEASED_CONSUMER};
use crate::watch::task::planner::snapshot::{ConditionSnapshot, PersistedState};
use crate::watch::task::planner::unit::{Action, Unit};
use crate::watch::task::planner::{Agenda, Planner, TaskFacts};

/// How often to ask whether a task in `after` has finished.
const HOLD_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// All that the leader remembers. It is dropped when the lock is lost, because another watcher may then change the
/// task's states.
pub struct Leader {
    /// The number of this acquisition of the lock.
    pub acquisition: u64,
    pub step: Step,
    /// The changes whose buffer has not ended yet.
    pub burst: Option<Burst<Instant>>,
    /// `None` until a survey has read the persisted state.
    pub planner: Option<Planner>,
    pub agenda: Agenda,
    /// When the agenda goes out of date without any change in the catalog.
    agenda_expires_at: Option<Instant>,
    /// By workspace.
    pub attempts: BTreeMap<String, Attempt>,
    /// It is filled by the first survey, with what the leader before this one has left.
    pub(super) handover: Handover,
    has_read_handover: bool,
    pub(super) drift_check: DriftCheck,
    pub(super) departures: Departures,
    folder: FolderStatus,
    /// The ledger as Consul has it, if that is known.
    acknowledged: Option<Ledger>,
    /// The ledger that is being written.
    acknowledging: Option<Ledger>,
    /// How many acknowledgements in a row have failed. The surveys in between succeed, so the step cannot count them.
    failed_acknowledgements: usize,
}

/// Whether the last survey could record the departures that it found.
pub(super) enum Departures {
    Recorded,
    /// There are more than `max_deregistrations` allows.
    Refused(Refusal),
    /// An operator has approved them, so the next survey records them.
    Approved(Refusal),
}

#[derive(Clone, Copy, PartialEq)]
enum FolderStatus {
    /// The next survey writes and initialises the task's folder.
    Unprepared,
    Prepared,
}

/// What a slot would be used for.
enum Work<'a> {
    Survey,
    Run(&'a Unit),
}

// What the leader can be asked.
impl Leader {
    pub fn operations_under_way(&self) -> usize {
        let runs = self.attempts.values().filter(|attempt| attempt.is_running()).count();
        runs + usize::from(self.step.is_surveying()) + usize::from(self.acknowledging.is_some())
    }

    /// The failure of a survey or an acknowledgement, and then those of runs.
    pub fn failures(&self) -> impl Iterator<Item = &Failure> {
        self.step.failure().into_iter().chain(self.attempts.values().filter_map(Attempt::failure))
    }

    pub fn handover(&self) -> Option<&Handover> {
        self.has_read_handover.then_some(&self.handover)
    }

    /// Whether a unit that could run has not had a first result yet.
    pub fn has_untried_work(&self) -> bool {
        let mut subjects = BTreeSet::new();
        let mut first_of_each_subject = self.agenda.units.iter().filter(|unit| subjects.insert(&unit.subject));
        first_of_each_subject.any(|unit| {
            matches!(self.attempts.get(&unit.workspace), None | Some(Attempt::Running { earlier_failures: 0, .. }))
        })
    }

    /// By workspace, the units of the agenda that have an attempt.
    pub fn attempted_units(&self) -> BTreeMap<&String, &Unit> {
        let units = self.agenda.units.iter().filter(|unit| self.attempts.contains_key(&unit.workspace));
        units.map(|unit| (&unit.workspace, unit)).collect()
    }

    pub(super) fn next_deadline(&self, environment: &Environment, now: Instant) -> Option<Instant> {
        let retries = self.failures().map(|failure| failure.retry_at).filter(|time| *time > now);
        let buffer_end = self.burst.map(|burst| burst.end(environment.task.buffer));
        let next_check = match self.drift_check {
            DriftCheck::Due(time) if time > now => Some(time),
            _ => None,
        };
        retries.chain(self.agenda_expires_at).chain(buffer_end).chain(next_check).min()
    }

    pub(super) fn wants_slot(&self, environment: &Environment, now: Instant) -> bool {
        self.next_work(environment, now).is_some()
    }

    /// The command that deletes every saved plan, if the leader has a folder.
    pub(super) fn drop_all_plans(&self) -> Option<Command> {
        match self.folder {
            FolderStatus::Prepared => Some(Command::DropPlans { keep: BTreeSet::new() }),
            FolderStatus::Unprepared => None,
        }
    }

    fn next_work(&self, environment: &Environment, now: Instant) -> Option<Work<'_>> {
        if !environment.allows_work() {
            return None;
        }
        let step_needs_survey = match &self.step {
            Step::Surveying { .. } => return None,
            Step::BackingOff { failure, .. } if !failure.is_due(environment.mode, now) => return None,
            Step::BackingOff { .. } | Step::NeedsSurvey => true,
            Step::Working => false,
        };
        let unit = self.next_unit(environment, now);
        let needs_survey = step_needs_survey || unit.is_some_and(Unit::is_shared);
        if needs_survey && self.may_survey(environment) {
            return Some(Work::Survey);
        }
        match unit {
            Some(unit) if !unit.is_shared() && !self.step.is_outdated() => Some(Work::Run(unit)),
            _ => None,
        }
    }

    fn may_survey(&self, environment: &Environment) -> bool {
        let task = &environment.task;
        // While the task's only state is being applied, a survey could start nothing.
        let is_busy =
            task.isolation == Isolation::Task && self.attempts.get(&task.storage_name).is_some_and(Attempt::is_running);
        self.burst.is_none() && !is_busy
    }

    /// The first unit that can run now. Of the units with one subject, only the first is considered. A destroy that
    /// waits for approval holds up no other.
    fn next_unit(&self, environment: &Environment, now: Instant) -> Option<&Unit> {
        let mut subjects = BTreeSet::new();
        for unit in &self.agenda.units {
            let attempt = self.attempts.get(&unit.workspace);
            if unit.action == Action::Destroy && attempt.and_then(Attempt::unapproved_plan).is_some() {
                continue;
            }
            let is_first_of_subject = subjects.insert(&unit.subject);
            if is_first_of_subject && attempt.is_none_or(|attempt| attempt.allows_run(environment.mode, now)) {
                return Some(unit);
            }
        }
        None
    }
}

// Changes, deadlines and operators' requests.
impl Leader {
    pub(super) fn new(acquisition: u64) -> Self {
        Self {
            acquisition,
            step: Step::NeedsSurvey,
            burst: None,
            planner: None,
            agenda: Agenda::default(),
            agenda_expires_at: None,
            attempts: BTreeMap::new(),
            handover: Handover::default(),
            has_read_handover: false,
            drift_check: DriftCheck::Unscheduled,
            departures: Departures::Recorded,
            folder: FolderStatus::Unprepared,
            acknowledged: None,
            acknowledging: None,
            failed_acknowledgements: 0,
        }
    }

    pub(super) fn condition_changed(&mut self, environment: &Environment, at: Instant) {
        if matches!(environment.task.condition, Condition::Schedule(_)) {
            if let Some(planner) = &mut self.planner {
                planner.request_run("schedule");
            }
            self.step.mark_outdated();
            return;
        }
        let task = &environment.task;
        if task.event().is_none()
            && self.attempts.get(&task.storage_name).is_some_and(Attempt::is_running)
            && let Some(planner) = &mut self.planner
        {
            planner.record_change_during_run();
        }
        self.burst = Some(match self.burst {
            Some(burst) => burst.extended(at),
            None => Burst::at(at),
        });
    }

    pub(super) fn pass_deadlines(&mut self, environment: &Environment, now: Instant) {
        if self.burst.is_some_and(|burst| burst.end(environment.task.buffer) <= now) {
            self.burst = None;
            self.step.mark_outdated();
        }
        if self.agenda_expires_at.is_some_and(|time| time <= now) {
            self.agenda_expires_at = None;
            self.step.mark_outdated();
        }
    }

    /// An operator does not wait for the buffer, nor for a survey's back-off.
    pub(super) fn survey_without_delay(&mut self) {
        self.burst = None;
        self.step.skip_backoff();
    }

    /// Surveys at once, and ends the back-off of each unit for which `is_selected` returns true.
    pub(super) fn skip_delays(&mut self, is_selected: impl Fn(&Unit) -> bool) {
        self.survey_without_delay();
        for unit in &self.agenda.units {
            if is_selected(unit) && matches!(self.attempts.get(&unit.workspace), Some(Attempt::Failed(_))) {
                self.attempts.remove(&unit.workspace);
            }
        }
    }

    pub(super) fn retry(&mut self, element: Option<&str>) {
        self.forget_rejections(element);
        self.skip_delays(|unit| element.is_none_or(|key| unit.has_element(key)));
    }

    pub(super) fn request_run(&mut self, element: Option<&str>) {
        self.retry(element);
        let Some(planner) = &mut self.planner else { return };
        match element {
            Some(key) => planner.request_rerun(key),
            None => planner.request_run("task run"),
        }
    }
}

// Surveys.
impl Leader {
    /// Begins the next survey or run, if there is one.
    pub(super) fn use_slot(&mut self, environment: &Environment, now: Instant) -> Option<Command> {
        match self.next_work(environment, now)? {
            Work::Survey => Some(self.begin_survey()),
            Work::Run(unit) => self.begin_run(unit.clone(), environment, now),
        }
    }

    fn begin_survey(&mut self) -> Command {
        self.step.begin_survey();
        let request = SurveyRequest {
            prepare_folder: self.folder == FolderStatus::Unprepared,
            read_persisted_state: self.planner.is_none(),
            required_position: self.planner.as_ref().and_then(Planner::required_position),
            workspaces: self.planner.as_ref().map(|planner| planner.workspaces().clone()),
            approved_departures: match &self.departures {
                Departures::Approved(Refusal::TooManyDepartures { count, .. }) => Some(*count),
                _ => None,
            },
        };
        Command::Survey { acquisition: self.acquisition, request }
    }

    /// Whether the journal is behind what the leader remembers.
    pub(super) fn is_ahead_of(&self, snapshot: &ConditionSnapshot) -> bool {
        self.planner.as_ref().is_some_and(|planner| planner.is_ahead_of(snapshot))
    }

    /// The journal has gone back, and the task's states may have been restored with it. The next survey reads them
    /// again.
    pub(super) fn discard_planner(&mut self) {
        self.planner = None;
        self.agenda = Agenda::default();
        self.step.survey_discarded();
    }

    /// Someone else may change the task's states, so all that is known about them is read again.
    pub(super) fn forget_states(&mut self) {
        self.planner = None;
        self.agenda = Agenda::default();
        self.attempts.retain(|_, attempt| attempt.is_running());
        self.step.skip_backoff();
    }

    /// Notes that a survey has prepared the folder. Returns the command that deletes the saved plans that no attempt
    /// needs.
    pub(super) fn adopt_folder(&mut self) -> Command {
        self.folder = FolderStatus::Prepared;
        let not_failed = self.attempts.iter().filter(|(_, attempt)| attempt.failure().is_none());
        Command::DropPlans { keep: not_failed.map(|(workspace, _)| workspace.clone()).collect() }
    }

    pub(super) fn update_agenda(&mut self, findings: SurveyFindings, environment: &Environment, now: Instant) {
        let SurveyFindings { persisted, snapshot } = findings;
        if let Some(PersistedState { ledger, handover, .. }) = &persisted {
            if !self.has_read_handover {
                self.handover = handover.clone();
                self.has_read_handover = true;
            }
            // A ledger without exceptions is not kept up to date, so it does not tell what is acknowledged.
            self.acknowledged = if ledger.has_exceptions() { Some(ledger.clone()) } else { None };
        }
        let planner = self.planner.get_or_insert_with(|| Planner::new(persisted.unwrap_or_default()));
        let exempt = self.attempts.iter().filter(|(_, attempt)| attempt.unapproved_plan().is_none());
        let exempt_workspaces = exempt.map(|(workspace, _)| workspace.as_str()).collect();
        let facts =
            TaskFacts { task: &environment.task, control: &environment.control, exempt_workspaces: &exempt_workspaces };
        self.agenda = planner.agenda(&facts, &snapshot);

        let refusal = match snapshot {
            ConditionSnapshot::Services(snapshot) => snapshot.refusal,
            ConditionSnapshot::Value { .. } => None,
        };
        self.departures = refusal.map_or(Departures::Recorded, Departures::Refused);
        self.drop_obsolete_attempts();
        self.drop_obsolete_drift(environment);
        self.agenda_expires_at = self.agenda_lifetime().map(|lifetime| now + lifetime);
        self.step.survey_succeeded();
    }

    fn drop_obsolete_attempts(&mut self) {
        let units: BTreeMap<_, _> = self.agenda.units.iter().map(|unit| (&unit.workspace, unit)).collect();
        self.handover.plans.retain(|workspace, _| units.get(workspace).is_some_and(|unit| unit.gate.is_some()));
        let has_refused_departures = matches!(self.departures, Departures::Refused(_));
        self.attempts.retain(|workspace, attempt| match attempt {
            Attempt::Running { .. } => true,
            Attempt::Failed(_) => units.contains_key(workspace),
            Attempt::Planned(plan) => {
                let Some(unit) = units.get(workspace) else { return false };
                if has_refused_departures {
                    // More instances have left than the operator approved.
                    plan.is_approved = false;
                }
                plan.fingerprint == unit.fingerprint && (plan.is_approved || unit.gate.is_some())
            }
        });
    }

    /// How long the agenda stays valid if the catalog does not change.
    fn agenda_lifetime(&self) -> Option<Duration> {
        let until_change = self.agenda.seconds_until_change.map(Duration::from_secs);
        if self.agenda.waits_for_other_tasks {
            return Some(until_change.map_or(HOLD_POLL_INTERVAL, |wait| wait.min(HOLD_POLL_INTERVAL)));
        }
        until_change
    }
}

// Runs.
impl Leader {
    /// Begins the next run in the slot of the survey that has just ended. Only here can the shared state run.
    pub(super) fn run_after_survey(&mut self, environment: &Environment, now: Instant) -> Option<Command> {
        if !environment.allows_work() {
            return None;
        }
        let unit = self.next_unit(environment, now)?.clone();
        self.begin_run(unit, environment, now)
    }

    fn begin_run(&mut self, unit: Unit, environment: &Environment, now: Instant) -> Option<Command> {
        let unit = Arc::new(unit);
        let earlier = self.attempts.get(&unit.workspace);
        let earlier_failures = earlier.map_or(0, Attempt::failure_count);
        let procedure = match earlier {
            Some(Attempt::Planned(plan)) if plan.is_approved => Procedure::ApplyApprovedPlan,
            _ => unit.gate.clone().map_or(Procedure::Apply, Procedure::PlanFirst),
        };
        self.planner.as_mut()?.record_start(&unit);
        if matches!(procedure, Procedure::ApplyApprovedPlan) {
            self.handover.plans.remove(&unit.workspace);
        }

        if self.folder == FolderStatus::Unprepared {
            // Another run has found that the folder needs `init`, and no survey has come since.
            let error = Error::File {
                path: environment.task.folder.display().to_string(),
                cause: "the folder must be initialised again, so nothing was run".into(),
            };
            self.run_failed(&unit, Failure::new(error, earlier_failures, now), environment);
            return None;
        }
        let attempt = Attempt::Running { unit: unit.clone(), since: now, earlier_failures };
        self.attempts.insert(unit.workspace.clone(), attempt);
        Some(Command::Run { acquisition: self.acquisition, request: RunRequest { unit, procedure } })
    }

    pub(super) fn run_ended(&mut self, workspace: &str, result: &RunResult, environment: &Environment, now: Instant) {
        if matches!(result, RunResult::Failed(error) if error.needs_init()) {
            self.folder = FolderStatus::Unprepared;
        }
        let Some(Attempt::Running { unit, earlier_failures, .. }) = self.attempts.remove(workspace) else { return };
        let is_still_wanted = self.agenda.units.iter().any(|wanted| wanted.is_same_as(&unit));
        match result {
            RunResult::Succeeded => self.run_succeeded(&unit, environment),
            RunResult::AppliedAdditions => self.additions_succeeded(&unit, environment),
            RunResult::Planned(record) if is_still_wanted => {
                self.record_plan(workspace, record.clone());
                let fingerprint = unit.fingerprint.clone();
                let plan = SavedPlan { run: record.id.clone(), fingerprint, is_approved: false, earlier_failures };
                self.attempts.insert(workspace.into(), Attempt::Planned(plan));
            }
            RunResult::Failed(_) if unit.action == Action::Correct => self.correction_failed(&unit),
            RunResult::Failed(error) if is_still_wanted || unit.is_shared() => {
                self.run_failed(&unit, Failure::new(error.clone(), earlier_failures, now), environment);
            }
            // While it ran, a newer change replaced the unit or an operator skipped its element.
            RunResult::Planned(_) | RunResult::Failed(_) => {}
        }
    }

    fn run_succeeded(&mut self, unit: &Unit, environment: &Environment) {
        let Some(planner) = &mut self.planner else { return };
        planner.record_success(&environment.task, unit);
        if unit.action != Action::SaveCursor {
            self.handover.drift.remove(&unit.workspace);
        }
        self.handover.plans.remove(&unit.workspace);
        self.agenda.units.retain(|wanted| !wanted.is_same_as(unit));
        // In these cases the success makes further units possible.
        let may_lead_to_more = unit.action != Action::Apply && !self.agenda.is_destroying_all;
        if may_lead_to_more || self.agenda.has_overdue {
            self.step.mark_outdated();
        }
    }

    /// The rest of the unit is planned again after the next survey.
    fn additions_succeeded(&mut self, unit: &Unit, environment: &Environment) {
        if let Some(planner) = &mut self.planner
            && let Some(additions) = &unit.additions
        {
            planner.record_success(&environment.task, additions);
        }
        self.step.mark_outdated();
    }

    fn run_failed(&mut self, unit: &Unit, failure: Failure, environment: &Environment) {
        if failure.error.needs_init() && environment.mode.waits() {
            // Only a survey prepares the folder.
            self.step.mark_outdated();
        }
        self.attempts.insert(unit.workspace.clone(), Attempt::Failed(failure));
    }
}

// Acknowledgements.
impl Leader {
    /// Begins to write the ledger, if the task has a journal and Consul does not have that ledger yet.
    pub(super) fn begin_acknowledgement(&mut self, environment: &Environment) -> Option<Command> {
        let task = &environment.task;
        if task.services_condition().is_none() || self.acknowledging.is_some() || self.step.failure().is_some() {
            return None;
        }
        let ledger = self.planner.as_ref()?.ledger_to_store();
        if self.acknowledged.as_ref() == Some(&ledger) {
            return None;
        }
        let save_ledger = ledger.has_exceptions() || self.acknowledged.as_ref().is_some_and(Ledger::has_exceptions);
        let consumers =
            if task.after.is_empty() { vec![APPLIED_CONSUMER] } else { vec![APPLIED_CONSUMER, RELEASED_CONSUMER] };
        self.acknowledging = Some(ledger.clone());
        Some(Command::Acknowledge(Acknowledgement { ledger, save_ledger, consumers }))
    }

    pub(super) fn acknowledgement_succeeded(&mut self) {
        self.acknowledged = self.acknowledging.take();
        self.failed_acknowledgements = 0;
    }

    pub(super) fn acknowledgement_failed(&mut self, error: Error, now: Instant) {
        self.acknowledging = None;
        self.step.acknowledgement_failed(Failure::new(error, self.failed_acknowledgements, now));
        self.failed_acknowledgements += 1;
    }
}
