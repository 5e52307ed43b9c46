//! What operators ask of a task's leader. The error is the answer to the operator.

use super::command::{Command, Level};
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

    /// Approves all plans that wait, or only one element's, or only the plan with this id.
    pub fn handle_approval(&mut self, element: Option<&str>, plan: Option<&str>) -> Result<(), Error> {
        if !self.leader_for_request()?.approve(element, plan) {
            let message = "no such plan awaits approval. Either the task has none, or a newer change has replaced it; `task show` \
                           prints the one that waits";
            return Err(Error::Refused(message.into()));
        }
        let element = element.map(String::from);
        self.commands.push_back(Command::Log { level: Level::Info, element, message: "approved".into() });
        Ok(())
    }

    fn leader_for_request(&mut self) -> Result<&mut Leader, Error> {
        if !self.environment.is_enabled() {
            return Err(Error::Refused("the task is paused; `task enable` lets it run again".into()));
        }
        let refusal = match self.lock_holder() {
            Some(holder) => format!("this watcher does not hold the task's lock; ask the one that does: {holder:?}"),
            None => "this watcher does not hold the task's lock yet; see `task show`, and try again".into(),
        };
        match &mut self.phase {
            Phase::Leading(leader) => Ok(leader),
            _ => Err(Error::Refused(refusal)),
        }
    }
}
