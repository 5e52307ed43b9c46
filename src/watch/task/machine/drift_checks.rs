//! Checks a leader's states for drift, one at a time, while it has nothing else to do.
//!
//! A check is not an operation: it does not count against `max_concurrent_tasks`, changes nothing, and is abandoned as soon as there is real work.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::attempt::Attempt;
use super::drift_schedule::{DriftCheck, DriftPace};
use super::input::{Environment, RunMode};
use super::leader::Leader;
use super::step::Step;
use crate::watch::config::DriftAction;
use crate::watch::report::Drift;
use crate::watch::task::planner::unit::Unit;

/// How a check has ended.
pub struct DriftCheckResult {
    pub drift: Option<Drift>,
    pub duration: Duration,
    /// In Unix seconds.
    pub ended_at: u64,
}

impl Leader {
    /// Begins a check if one is due, and abandons one that is in the way.
    pub(super) fn schedule_drift_check(&mut self, environment: &Environment, now: Instant) {
        let Some(pace) = self.drift_pace(environment) else { return };
        let is_idle = self.is_idle(environment, now);
        match self.drift_check {
            DriftCheck::Unscheduled if pace.state_count > 0 => {
                self.drift_check = DriftCheck::Due(now + pace.first_delay(&environment.task.name));
            }
            DriftCheck::Due(time) if time <= now && is_idle => {
                self.drift_check = match self.next_drift_target() {
                    Some(unit) => DriftCheck::UnderWay(Arc::new(unit.clone())),
                    None => DriftCheck::Due(now + pace.interval()),
                };
            }
            DriftCheck::UnderWay(_) if !is_idle => {
                self.drift_check = DriftCheck::Due(now + pace.delay_after_interruption())
            }
            _ => {}
        }
    }

    /// Returns whether the check has found something that was not known.
    pub(super) fn drift_check_ended(
        &mut self,
        result: DriftCheckResult,
        environment: &Environment,
        now: Instant,
    ) -> bool {
        let (DriftCheck::UnderWay(unit), Some(pace)) = (&self.drift_check, self.drift_pace(environment)) else {
            return false;
        };
        let workspace = unit.workspace.clone();
        self.drift_check = DriftCheck::Due(now + pace.delay_after(result.duration));
        self.handover.last_checked_workspace.clone_from(&workspace);
        self.handover.last_checked_at = Some(result.ended_at);
        self.update_correction(&workspace, result.drift.as_ref(), environment);

        let Some(mut drift) = result.drift else {
            self.handover.drift.remove(&workspace);
            return false;
        };
        if !corrects_drift(environment) {
            drift.not_corrected_because = None;
        }
        // A check that has failed does not disprove what an earlier one has found.
        if let Some(known) = self.handover.drift.get_mut(&workspace)
            && drift.error.is_some()
        {
            let is_news = known.error.is_none();
            known.error = drift.error;
            return is_news;
        }
        if let Some(known) = self.handover.drift.get_mut(&workspace)
            && known.is_same_as(&drift)
        {
            known.not_corrected_because = drift.not_corrected_because;
            return false;
        }
        self.handover.drift.insert(workspace, drift);
        true
    }

    /// A correction is not tried again before the next check, because its back-off would delay the next event.
    pub(super) fn correction_failed(&mut self, unit: &Unit) {
        if let Some(planner) = &mut self.planner {
            planner.drift_targets.withdraw_correction(&unit.workspace);
        }
        if let Some(drift) = self.handover.drift.get_mut(&unit.workspace) {
            drift.not_corrected_because = Some("the run that was to correct it has failed".into());
        }
        self.step.mark_outdated();
    }

    /// Forgets the drift of the states that are gone, and all of it if the task no longer checks.
    pub(super) fn drop_obsolete_drift(&mut self, environment: &Environment) {
        let Some(planner) = &self.planner else { return };
        let is_checked = environment.task.drift.is_some();
        self.handover.drift.retain(|workspace, _| is_checked && planner.workspaces().contains(workspace));
    }

    fn update_correction(&mut self, workspace: &str, drift: Option<&Drift>, environment: &Environment) {
        let Some(planner) = &mut self.planner else { return };

        match drift {
            Some(drift) if drift.error.is_some() => {}
            Some(drift) if corrects_drift(environment) && drift.not_corrected_because.is_none() => {
                planner.drift_targets.request_correction(workspace, drift);
                self.step.mark_outdated();
            }
            _ => {
                if planner.drift_targets.withdraw_correction(workspace) {
                    self.step.mark_outdated();
                }
            }
        }
    }

    fn drift_pace(&self, environment: &Environment) -> Option<DriftPace> {
        let state_count = self.planner.as_ref().map_or(0, |planner| planner.drift_targets.count());
        Some(DriftPace { every: environment.task.drift?.every, state_count })
    }

    /// An element that has failed or waits for approval does not keep the others from being checked.
    fn is_idle(&self, environment: &Environment, now: Instant) -> bool {
        environment.mode == RunMode::Follow
            && environment.allows_work()
            && matches!(self.step, Step::Working)
            && self.burst.is_none()
            && self.agenda.holds.is_empty()
            && !self.attempts.values().any(Attempt::is_running)
            && !self.wants_slot(environment, now)
    }

    fn next_drift_target(&self) -> Option<&Unit> {
        self.planner.as_ref()?.drift_targets.next_after(&self.handover.last_checked_workspace)
    }
}

fn corrects_drift(environment: &Environment) -> bool {
    environment.task.drift.is_some_and(|settings| settings.action == DriftAction::Correct)
}
