//! Where a job starts reading from, so that no event is skipped.

use serde_json::{Value, json};

use crate::stream_analytics::Live;

pub const MODES: &[&str] = &["JobStartTime", "CustomTime", "LastOutputEventTime"];

/// A start mode, with its time if it is `CustomTime`.
#[derive(Clone, Debug, Default)]
pub struct Start {
    pub mode: Option<String>,
    pub time: Option<String>,
}

impl Start {
    /// The body of a start request in exactly this mode.
    pub fn body(&self) -> Value {
        match self.mode.as_deref().unwrap_or("JobStartTime") {
            "CustomTime" => json!({ "outputStartMode": "CustomTime", "outputStartTime": self.time }),
            mode => json!({ "outputStartMode": mode }),
        }
    }

    /// Where `live` left off; `self` is only for a job that has never run.
    pub fn resuming(&self, live: &Live) -> Self {
        let start = |mode: &str, time: Option<&str>| Self { mode: Some(mode.into()), time: time.map(String::from) };
        match (live.property("lastOutputEventTime"), live.property("outputStartTime")) {
            // The mode, never the stamp: that is the latest of all outputs, and would skip events of a slower one.
            (Some(_), _) => start("LastOutputEventTime", None),
            (None, Some(time)) => start("CustomTime", Some(time)),
            (None, None) if self.mode.as_deref() == Some("LastOutputEventTime") => Self::default(),
            (None, None) => self.clone(),
        }
    }
}

pub fn check_time(text: &str) -> Result<(), String> {
    let problem = |_| format!("is {text:?}; it must be an RFC 3339 time such as \"2026-01-31T12:00:00Z\"");
    chrono::DateTime::parse_from_rfc3339(text).map(drop).map_err(problem)
}
