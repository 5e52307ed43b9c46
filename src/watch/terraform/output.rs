//! Parses Terraform's `-json` output, which has one message on each line.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::changes::Changes;
use super::state::object_digest;

/// An error message is cut after this many characters. The run's log has all of it.
const MAX_FAILURE_LENGTH: usize = 4000;

#[derive(Debug, Default)]
pub struct Output {
    /// The messages as text for people to read.
    pub log: String,
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    pub applied: Changes,
    /// The [`object_digest`] of each resource that an apply has finished adding.
    pub added_objects: BTreeSet<String>,
    /// The changes that an apply has begun.
    pub begun: Changes,
    /// Whether an apply has said that it is complete.
    pub has_final_summary: bool,
    pub has_json: bool,
    /// Whether the last line breaks off, as when the disk is full.
    pub is_cut_short: bool,
    /// The state that Terraform has printed because it could not save it. It is not in `log`.
    pub unsaved_state: Option<String>,
}

/// The state is kept as text, because a number in it may have more digits than a parsed one keeps.
#[derive(Deserialize)]
struct StateDump {
    state: Box<RawValue>,
}

impl Output {
    /// A line that is not a JSON message, such as one from `init` or from a crash, goes into the log as it is.
    ///
    /// `hide_secrets` is applied after parsing and not before, because a secret could equal one of the JSON keys.
    pub fn parse(text: &str, hide_secrets: impl Fn(&str) -> String) -> Self {
        let mut output = Self { is_cut_short: !text.is_empty() && !text.ends_with('\n'), ..Self::default() };
        for line in text.lines() {
            let message = serde_json::from_str::<Value>(line).unwrap_or_default();
            let mut log_line = hide_secrets(message["@message"].as_str().unwrap_or(line));
            output.has_json |= message.is_object();
            if message["state"].is_object() {
                output.unsaved_state = serde_json::from_str::<StateDump>(line).ok().map(|dump| dump.state.to_string());
                continue;
            }
            match message["type"].as_str() {
                Some("apply_start") => output.begun.add_hook(&message["hook"], &hide_secrets),
                Some("change_summary") => output.has_final_summary = message["changes"]["operation"] != "plan",
                Some("diagnostic") if is_advice_on_unsaved_state(&message["diagnostic"]) => continue,
                Some("apply_complete") => {
                    let hook = &message["hook"];
                    output.applied.add_hook(hook, &hide_secrets);
                    if hook["action"] == "create" {
                        output
                            .added_objects
                            .insert(object_digest(&hook["resource"]["resource_type"], &hook["id_value"]));
                    }
                }
                Some("diagnostic") => {
                    let diagnostic = &message["diagnostic"];
                    log_line = hide_secrets(&describe_diagnostic(&log_line, diagnostic));
                    if diagnostic["severity"] == "error" {
                        output.errors.push(log_line.clone());
                    } else {
                        output.warnings.push(log_line.clone());
                    }
                }
                _ => {}
            }
            output.log += &log_line;
            output.log.push('\n');
        }
        output
    }

    /// Whether an apply has said that it is complete, or why it has failed.
    pub fn has_reported_end(&self) -> bool {
        self.has_final_summary || !self.errors.is_empty()
    }

    /// Says why the command failed.
    pub fn failure_message(&self) -> String {
        let message = if self.errors.is_empty() {
            // A command without `-json` has its errors only in the log.
            let start = self.log.find("Error: ").unwrap_or(0);
            self.log[start..].to_string()
        } else {
            self.errors.join("\n")
        };
        message.trim().chars().take(MAX_FAILURE_LENGTH).collect()
    }
}

/// After "Failed to save state", these tell a person to push the state by hand. The watcher does that itself.
fn is_advice_on_unsaved_state(diagnostic: &Value) -> bool {
    let summaries = ["Failed to create local state file", "Failed to persist state to backend"];
    summaries.iter().any(|summary| diagnostic["summary"] == *summary)
}

fn describe_diagnostic(headline: &str, diagnostic: &Value) -> String {
    let mut text = headline.to_string();
    if let Some(address) = diagnostic["address"].as_str() {
        text += &format!(", in {address}");
    }
    if let Some(file) = diagnostic["range"]["filename"].as_str() {
        text += &format!(" ({file}:{})", diagnostic["range"]["start"]["line"]);
    }
    if let Some(detail) = diagnostic["detail"].as_str()
        && !detail.is_empty()
    {
        text += &format!(": {}", detail.trim());
    }
    text
}
