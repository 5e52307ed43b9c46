//! The record of a command that has changed something.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CommandRecord {
    pub id: String,
    pub time: String,
    /// Who gave it, such as `user sluice` or `certificate oncall.example.test`.
    pub by: String,
    /// The watcher that took it.
    pub watcher: String,
    /// Its name, as it is typed after `task`.
    pub command: String,
    pub element: Option<String>,
    /// The ids of the plans that it has approved or rejected.
    pub plans: Vec<String>,
}

impl CommandRecord {
    pub fn given_now(command: &str, by: &str, watcher: &str) -> Self {
        Self {
            id: crate::text::random_id(),
            time: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            by: by.into(),
            watcher: watcher.into(),
            command: command.into(),
            element: None,
            plans: Vec::new(),
        }
    }
}
