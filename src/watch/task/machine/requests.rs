//! What operators ask of a task's leader. The error is the answer to the operator.

use super::approvals::PlanSelection;
use super::leader::Leader;
use super::task_machine::{Machine, Phase};
use crate::watch::error::Error;

impl Machine {
    /// Runs the task, or one element, although nothing has changed.
    pub fn handle_run_request(&mut self, element: Option<&str>) -> Result<(), Error> {
        self.leader_for_request()?.request_run(element);
        Ok(())
    }

    /// Tries again at once all that has failed, or one element.
    pub fn handle_retry_request(&mut self, element: Option<&str>) -> Result<(), Error> {
        self.leader_for_request()?.retry(element);
        Ok(())
    }

    /// Returns the ids of the plans that are approved.
    pub fn handle_approval(&mut self, selection: PlanSelection<'_>) -> Result<Vec<String>, Error> {
        let leader = self.leader_for_request()?;
        leader.approve(selection).ok_or_else(|| no_such_plan(leader, selection))
    }

    /// Returns the ids of the plans that are rejected.
    pub fn handle_rejection(&mut self, selection: PlanSelection<'_>) -> Result<Vec<String>, Error> {
        let leader = self.leader_for_request()?;
        let ids = leader.reject(selection);
        if ids.is_empty() { Err(no_such_plan(leader, selection)) } else { Ok(ids) }
    }

    fn leader_for_request(&mut self) -> Result<&mut Leader, Error> {
        if !self.environment.is_enabled() {
            return Err(Error::Refused("the task is paused; `task enable` lets it run again".into()));
        }
        match &mut self.phase {
            Phase::Leading(leader) => Ok(leader),
            _ => Err(Error::Refused("the task has no leader just now; see `task show`, and try again".into())),
        }
    }
}

fn no_such_plan(leader: &Leader, selection: PlanSelection<'_>) -> Error {
    if leader.has_rejected(selection) {
        return Error::Refused("that plan was rejected; `task retry` makes it wait for approval again".into());
    }
    let message = "no such plan awaits approval. Either the task has none, or a newer change has replaced it; `task show` \
                   prints the one that waits";
    Error::Refused(message.into())
}
