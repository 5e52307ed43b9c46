//! The plans that wait for a person, and what that person decides.

use super::attempt::Attempt;
use super::leader::{Departures, Leader};
use crate::watch::report::{Activity, PlanRecord};
use crate::watch::task::planner::unit::Unit;

const SHORT_ID_LENGTH: usize = 8;

/// Which plans an operator means. With neither field, that is all of them.
#[derive(Clone, Copy)]
pub struct PlanSelection<'a> {
    pub element: Option<&'a str>,
    pub id: Option<&'a str>,
}

/// A saved plan that is not approved.
struct UnapprovedPlan<'a> {
    unit: &'a Unit,
    record: &'a PlanRecord,
    run: &'a String,
}

impl UnapprovedPlan<'_> {
    fn is_in(&self, selection: PlanSelection<'_>) -> bool {
        let has_element = selection.element.is_none() || selection.element == self.unit.element.as_deref();
        has_element && selection.id.is_none_or(|id| self.has_id(id))
    }

    /// `task show` lists runs by the beginning of their ids.
    fn has_id(&self, id: &str) -> bool {
        id == self.record.id || (id.len() >= SHORT_ID_LENGTH && self.record.id.starts_with(id))
    }

    fn activity(&self) -> Activity {
        Activity {
            element: self.unit.element.clone(),
            reason: self.unit.gate.as_ref().map(|gate| gate.reason.clone()),
            plan: Some(self.record.id.clone()),
            run: Some(self.run.clone()),
            time: Some(self.record.since),
            ..Activity::default()
        }
    }
}

impl Leader {
    /// All that waits for `task approve`. The plan that has waited longest comes first.
    pub fn pending_approvals(&self) -> Vec<Activity> {
        let mut pending: Vec<_> = self.waiting_plans().iter().map(UnapprovedPlan::activity).collect();
        // Departures for which no run is needed have no plan.
        if let Departures::Refused(refusal) = &self.departures
            && !self.agenda.units.iter().any(Unit::waits_for_departures)
        {
            pending.push(Activity { reason: Some(refusal.to_string()), ..Activity::default() });
        }
        pending
    }

    pub fn rejected_plans(&self) -> Vec<Activity> {
        self.unapproved_plans().iter().filter(|plan| plan.record.is_rejected).map(UnapprovedPlan::activity).collect()
    }

    pub(super) fn has_rejected(&self, selection: PlanSelection<'_>) -> bool {
        self.unapproved_plans().iter().any(|plan| plan.record.is_rejected && plan.is_in(selection))
    }

    /// Returns the ids of the plans that it has approved, or `None` if there was nothing to approve.
    pub(super) fn approve(&mut self, selection: PlanSelection<'_>) -> Option<Vec<String>> {
        let mut selected = self.waiting_plans();
        selected.retain(|plan| plan.is_in(selection));
        let selects_everything = selection.element.is_none() && selection.id.is_none();
        let selects_departures = selected.iter().any(|plan| plan.unit.waits_for_departures());
        let ids: Vec<_> = selected.iter().map(|plan| plan.record.id.clone()).collect();
        let workspaces: Vec<_> = selected.iter().map(|plan| plan.unit.workspace.clone()).collect();
        // Departures whose plan was rejected must not be approved along with something else.
        let has_rejected_departures =
            self.unapproved_plans().iter().any(|plan| plan.record.is_rejected && plan.unit.waits_for_departures());

        for workspace in &workspaces {
            if let Some(Attempt::Planned(plan)) = self.attempts.get_mut(workspace) {
                plan.is_approved = true;
            }
        }
        let mut has_approved = !ids.is_empty();
        let approves_departures = selects_departures || (selects_everything && !has_rejected_departures);
        if approves_departures && let Departures::Refused(refusal) | Departures::Approved(refusal) = &self.departures {
            self.departures = Departures::Approved(refusal.clone());
            has_approved = true;
        }
        if !has_approved {
            return None;
        }
        // A survey comes first, because a newer change replaces the plan.
        self.survey_without_delay();
        Some(ids)
    }

    /// Returns the ids of the plans that it has rejected.
    pub(super) fn reject(&mut self, selection: PlanSelection<'_>) -> Vec<String> {
        let selected = self.waiting_plans().into_iter().filter(|plan| plan.is_in(selection));
        let workspaces: Vec<_> = selected.map(|plan| plan.unit.workspace.clone()).collect();
        let mut ids = Vec::new();
        for workspace in &workspaces {
            if let Some(record) = self.handover.plans.get_mut(workspace) {
                record.is_rejected = true;
                ids.push(record.id.clone());
            }
        }
        ids
    }

    /// The rejected plans of all elements, or of one, are made again and wait anew.
    pub(super) fn forget_rejections(&mut self, element: Option<&str>) {
        let is_selected =
            |plan: &UnapprovedPlan<'_>| plan.record.is_rejected && element.is_none_or(|key| plan.unit.has_element(key));
        let selected = self.unapproved_plans().into_iter().filter(is_selected);
        let workspaces: Vec<_> = selected.map(|plan| plan.unit.workspace.clone()).collect();
        for workspace in &workspaces {
            self.attempts.remove(workspace);
            self.handover.plans.remove(workspace);
        }
    }

    /// A plan that reads as the state's last one did keeps that one's id, its place in line and its rejection.
    pub(super) fn record_plan(&mut self, workspace: &str, new: PlanRecord) {
        let record = match self.handover.plans.remove(workspace) {
            Some(earlier) => earlier.replaced_by(new),
            None => new,
        };
        self.handover.plans.insert(workspace.into(), record);
    }

    fn waiting_plans(&self) -> Vec<UnapprovedPlan<'_>> {
        let mut plans = self.unapproved_plans();
        plans.retain(|plan| !plan.record.is_rejected);
        plans
    }

    fn unapproved_plans(&self) -> Vec<UnapprovedPlan<'_>> {
        let mut plans = Vec::new();
        for (workspace, unit) in self.attempted_units() {
            if let Some(saved) = self.attempts[workspace].unapproved_plan()
                && let Some(record) = self.handover.plans.get(workspace)
            {
                plans.push(UnapprovedPlan { unit, record, run: &saved.run });
            }
        }
        plans.sort_by_key(|plan| plan.record.since);
        plans
    }
}
