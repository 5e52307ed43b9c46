//! What the machine is doing, for those who ask.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::{Attempt, Machine, Survey, Tenure};
use crate::watch::report::{Activity, Phase, Summary};

impl Machine {
    /// The workspaces whose saved plans are needed.
    pub fn planned(&self) -> BTreeSet<String> {
        let attempts = self.tenure.iter().flat_map(|tenure| &tenure.attempts);
        attempts
            .filter(|(_, attempt)| !matches!(attempt, Attempt::Failed(_)))
            .map(|(workspace, _)| workspace.clone())
            .collect()
    }

    /// `unix` is `now` in Unix seconds.
    pub fn summary(&self, now: Instant, unix: u64) -> Summary {
        let unsurveyed =
            self.unsurveyed.map(|since| unix.saturating_sub(now.saturating_duration_since(since).as_secs()));
        let Some(tenure) = &self.tenure else {
            return match self.is_enabled() {
                true => Summary { phase: Phase::Standby, ..Summary::default() },
                false => Summary { phase: Phase::Paused, oldest_unhandled: unsurveyed, ..Summary::default() },
            };
        };
        let mut summary = tenure.summary(self.task.event().is_some());
        summary.oldest_unhandled = summary.oldest_unhandled.or(unsurveyed);
        let phases = [
            (!summary.running.is_empty() || tenure.survey == Survey::UnderWay, Phase::Running),
            (!self.is_enabled(), Phase::Paused),
            (self.wants_slot(now), Phase::Queued),
            (!summary.awaiting_approval.is_empty(), Phase::AwaitingApproval),
            (!summary.failed.is_empty(), Phase::BackingOff),
            (self.burst.is_some(), Phase::Buffering),
            (!summary.holding.is_empty(), Phase::Holding),
        ];
        Summary {
            phase: phases.into_iter().find(|(holds, _)| *holds).map_or(Phase::Idle, |(_, phase)| phase),
            ..summary
        }
    }
}

impl Tenure {
    fn summary(&self, has_elements: bool) -> Summary {
        let is_open = |(sequence, _): &&(u64, u64)| {
            self.memory.as_ref().is_some_and(|memory| !memory.ledger().is_handled(*sequence))
        };
        let open = || self.agenda.unhandled.iter().filter(is_open);
        let shared = || self.agenda.units.iter().take(1).filter(|unit| unit.element.is_none());
        let dropped = shared().flat_map(|unit| &unit.causes).filter(|cause| cause.r#type == "dropped");
        let mut summary = Summary {
            holds_lock: true,
            holding: self.agenda.holding.clone(),
            oldest_unhandled: open().map(|(_, time)| *time).min(),
            forgotten: self.agenda.forgotten.clone(),
            shared: shared().flat_map(|unit| unit.sequences.clone()).collect(),
            dropping: dropped.map(|cause| cause.key.clone()).collect(),
            from: self.memory.as_ref().map_or(0, |memory| memory.from()),
            ..Summary::default()
        };
        let tried = self.agenda.units.iter().filter(|unit| self.attempts.contains_key(&unit.workspace));
        let (units, mut running) = (BTreeMap::from_iter(tried.map(|unit| (&unit.workspace, unit))), 0);
        for (workspace, failure) in self.failures() {
            let unit = workspace.and_then(|workspace| units.get(workspace));
            let element = unit.and_then(|unit| unit.element.clone());
            summary.failed.push(Activity {
                element,
                reason: Some(failure.error.to_string()),
                plan: None,
                time: Some(failure.retry_at),
            });
            summary.failed_elements += unit.filter(|_| has_elements).map_or(0, |unit| unit.sequences.len());
        }
        for (workspace, attempt) in &self.attempts {
            match (attempt, units.get(workspace)) {
                (Attempt::Running { unit, since, .. }, _) => {
                    summary.running.push(Activity {
                        element: unit.element.clone(),
                        time: Some(*since),
                        ..Activity::default()
                    });
                    running += unit.sequences.len();
                }
                (Attempt::Planned { plan, is_approved: false, .. }, Some(unit)) => {
                    let reason = unit.gate.as_ref().map(|gate| gate.reason.clone());
                    summary.awaiting_approval.push(Activity {
                        element: unit.element.clone(),
                        reason,
                        plan: Some(plan.clone()),
                        time: None,
                    });
                }
                _ => {}
            }
        }
        if let Some((refusal, false)) = self.refusal.as_ref().filter(|_| self.agenda.units.is_empty()) {
            summary.awaiting_approval.push(Activity { reason: Some(refusal.to_string()), ..Activity::default() });
        }
        if has_elements {
            summary.waiting_elements = open().count().saturating_sub(running + summary.failed_elements);
        }
        summary
    }
}
