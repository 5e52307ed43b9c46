//! Reads `notification` blocks. A URL and a secret are both secrets, so no message here quotes them.

use base64::prelude::*;
use serde::{Deserialize, Serialize};
use url::Url;

use super::block::Block;
use super::task::check_task_name;
use crate::watch::template;

/// Standard Webhooks marks a secret that is in base64 with this.
const BASE64_SECRET_PREFIX: &str = "whsec_";

/// It has no `Debug` form, because that would hold secrets.
#[derive(Clone)]
pub struct Notification {
    pub name: String,
    /// It may be a template.
    pub url: String,
    pub format: MessageFormat,
    pub topics: Vec<Topic>,
    /// Empty for all tasks.
    pub tasks: Vec<String>,
    /// It may be a template.
    pub secret: Option<String>,
}

#[derive(Clone, Copy, Default)]
pub enum MessageFormat {
    #[default]
    Json,
    Slack,
}

/// What a message is about. These are the values of `on`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    Failure,
    Recovery,
    Approval,
    Hold,
    Drift,
    ReloadFailure,
}

const TOPICS: [(&str, Topic); 6] = [
    ("failure", Topic::Failure),
    ("recovery", Topic::Recovery),
    ("approval", Topic::Approval),
    ("hold", Topic::Hold),
    ("drift", Topic::Drift),
    ("reload_failure", Topic::ReloadFailure),
];

impl Notification {
    /// A message about the watcher itself has no task, and goes to all who want its topic.
    pub fn wants(&self, topic: Topic, task: Option<&str>) -> bool {
        let wants_task = self.tasks.is_empty() || task.is_none_or(|task| self.tasks.iter().any(|name| name == task));
        wants_task && self.topics.contains(&topic)
    }

    pub fn uses_vault(&self) -> bool {
        self.secret.iter().chain([&self.url]).any(|text| template::uses_vault(text))
    }
}

/// If two blocks have the same name, the later one counts. `task_names` are those in the files.
pub fn read_all(root: &mut Block, task_names: &[&str]) -> Vec<Notification> {
    let mut notifications: Vec<Notification> = Vec::new();
    for block in root.labelled_blocks("notification") {
        let notification = read(block, task_names);
        notifications.retain(|earlier| earlier.name != notification.name);
        notifications.push(notification);
    }
    notifications
}

fn read(mut block: Block, task_names: &[&str]) -> Notification {
    block.require("url");
    let has_topics = block.items.iter().any(|item| item.has_key("on"));
    let topic_names = block.checked_list("on", check_topic);
    let is_wanted = |name: &str| !has_topics || topic_names.iter().any(|wanted| wanted == name);
    let formats = [("json", MessageFormat::Json), ("slack", MessageFormat::Slack)];
    let notification = Notification {
        name: block.name.clone(),
        url: block.parsed("url", |text| template_or(text, parse_webhook_url)).unwrap_or_default(),
        format: block.choice("format", &formats).unwrap_or_default(),
        topics: TOPICS.iter().filter(|(name, _)| is_wanted(name)).map(|(_, topic)| *topic).collect(),
        tasks: block.checked_list("tasks", check_task_name),
        secret: block.parsed("secret", |text| template_or(text, parse_signing_key)),
    };
    for name in notification.tasks.iter().filter(|name| !task_names.contains(&name.as_str())) {
        block.warn(format!("tasks names {name:?}, which is not in the files; check its spelling"));
    }
    block.finish();
    notification
}

fn check_topic(name: &str) -> Result<(), String> {
    let names = TOPICS.map(|(name, _)| name);
    if names.contains(&name) { Ok(()) } else { Err(format!("has {name:?}; it may have only {names:?}")) }
}

/// Returns `text` if it is a valid template, or else if `parse` takes it.
fn template_or<T>(text: &str, parse: fn(&str) -> Result<T, String>) -> Result<String, String> {
    if template::is_template(text) {
        template::check(text)?;
    } else {
        parse(text)?;
    }
    Ok(text.into())
}

/// The error continues a sentence that starts with the setting's name.
pub fn parse_webhook_url(text: &str) -> Result<Url, String> {
    match Url::parse(text.trim()) {
        Ok(url) if ["http", "https"].contains(&url.scheme()) => Ok(url),
        _ => Err("must be a URL that starts with https:// or http://".into()),
    }
}

/// The error continues a sentence that starts with the setting's name.
pub fn parse_signing_key(secret: &str) -> Result<Vec<u8>, String> {
    let key = match secret.trim().strip_prefix(BASE64_SECRET_PREFIX) {
        Some(encoded) => {
            BASE64_STANDARD.decode(encoded).map_err(|_| format!("must be base64 after {BASE64_SECRET_PREFIX}"))?
        }
        None => secret.trim().into(),
    };
    if key.is_empty() { Err("is empty; give it a value, or remove it".into()) } else { Ok(key) }
}
