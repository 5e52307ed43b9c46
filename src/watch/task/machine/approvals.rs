//! The plans that wait for a person, and what that person decides.

use super::attempt::Attempt;
use super::leader::{Departures, Leader};
use crate::watch::task::planner::unit::Unit;

/// Something that waits for `task approve`.
pub struct PendingApproval {
    pub element: Option<String>,
    pub reason: Option<String>,
    /// The id of the saved plan. Departures for which no run is needed have none.
    pub plan: Option<String>,
}

impl Leader {
    pub fn pending_approvals(&self) -> Vec<PendingApproval> {
        let mut pending = Vec::new();
        for (workspace, unit) in self.attempted_units() {
            if let Some(plan) = self.attempts[workspace].unapproved_plan() {
                pending.push(PendingApproval {
                    element: unit.element.clone(),
                    reason: unit.gate.as_ref().map(|gate| gate.reason.clone()),
                    plan: Some(plan.id.clone()),
                });
            }
        }
        if let Departures::Refused(refusal) = &self.departures
            && !self.agenda.units.iter().any(Unit::waits_for_departures)
        {
            pending.push(PendingApproval { element: None, reason: Some(refusal.to_string()), plan: None });
        }
        pending
    }

    /// Returns whether there was anything to approve.
    pub(super) fn approve(&mut self, element: Option<&str>, plan_id: Option<&str>) -> bool {
        let mut has_approved = false;
        let mut approves_departures = element.is_none() && plan_id.is_none();
        for unit in &self.agenda.units {
            if (element.is_none() || unit.element.as_deref() == element)
                && let Some(Attempt::Planned(plan)) = self.attempts.get_mut(&unit.workspace)
                && plan_id.is_none_or(|id| id == plan.id)
            {
                plan.is_approved = true;
                has_approved = true;
                approves_departures |= unit.waits_for_departures();
            }
        }
        if approves_departures && let Departures::Refused(refusal) | Departures::Approved(refusal) = &self.departures {
            self.departures = Departures::Approved(refusal.clone());
            has_approved = true;
        }
        if has_approved {
            // A survey comes first, because a newer change replaces the plan.
            self.survey_without_delay();
        }
        has_approved
    }
}
