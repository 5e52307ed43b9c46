//! `task show`: gathers what the watcher knows about one task, and writes it out.

use serde_json::Value;

use super::client::Client;
use super::text::{self, Detail};
use crate::cli::output::Outcome;

pub struct TaskOverview {
    /// The task's status, with its `runs`, `commands` and `elements` added.
    pub status: Value,
    /// Why `elements` is null, if it is.
    elements_error: Option<String>,
}

impl TaskOverview {
    pub async fn fetch(client: &Client, task: &str) -> Outcome<Self> {
        let mut status = client.get(&["status", "tasks", task]).await?[task].take();
        for list in ["runs", "commands"] {
            status[list] = client.get(&["tasks", task, list]).await?[list].take();
        }

        // The watcher reads the elements from Consul, and `task show` must work while Consul is unreachable.
        let mut elements_error = None;
        status["elements"] = match client.get(&["tasks", task, "elements"]).await {
            Ok(mut answer) => answer["elements"].take(),
            Err(error) => {
                elements_error = Some(error.to_string());
                Value::Null
            }
        };
        Ok(Self { status, elements_error })
    }

    pub async fn to_text(&self, client: &Client, task: &str, detail: Detail) -> Outcome<String> {
        let status = &self.status;
        let mut report = String::new();
        text::write_status(&mut report, status)?;
        for approval in text::items(&status["awaiting_approval"]) {
            let plan = match approval["run"].as_str() {
                Some(run_id) => plan_text(client, task, run_id, &status["leader"]).await,
                None => String::new(),
            };
            text::write_approval(&mut report, task, approval, &plan)?;
        }
        text::write_elements(&mut report, &status["elements"], detail)?;
        if let Some(error) = &self.elements_error {
            report += &format!("\nThe elements cannot be listed: {error}\n");
        }
        text::write_runs(&mut report, &status["runs"], detail)?;
        text::write_commands(&mut report, &status["commands"], detail)?;
        Ok(report)
    }
}

async fn plan_text(client: &Client, task: &str, run_id: &str, leader: &Value) -> String {
    let watcher = match leader.as_str() {
        Some(name) => format!("the watcher {name:?}"),
        None => "the watcher that made it".into(),
    };
    let answer = match client.get(&["tasks", task, "runs", run_id]).await {
        Ok(answer) => answer,
        Err(error) => return format!("The plan cannot be shown here: {error}. It is on {watcher}."),
    };
    match answer["log"].as_str() {
        Some(plan) => plan.into(),
        None => text::changes_of(&answer["run"]) + &format!("The plan's text is only on {watcher}."),
    }
}
