//! Where a job's output starts.

use serde_json::{Value as Json, json};

#[derive(Clone, Debug, PartialEq)]
pub enum Start {
    Now,
    /// An RFC 3339 time.
    At(String),
    /// Where each output stood. This is the mode, never the job's stamp: that is the latest of all outputs, and would
    /// skip events of a slower one.
    LastOutput,
}

impl Start {
    pub const MODES: &[&str] = &["JobStartTime", "CustomTime", "LastOutputEventTime"];

    /// From one of [`Start::MODES`], and the time that `CustomTime` needs.
    pub fn named(mode: &str, time: Option<&str>) -> Self {
        match (mode, time) {
            ("CustomTime", Some(time)) => Self::At(time.into()),
            ("LastOutputEventTime", _) => Self::LastOutput,
            _ => Self::Now,
        }
    }

    pub(super) fn body(&self) -> Json {
        match self {
            Self::Now => json!({ "outputStartMode": "JobStartTime" }),
            Self::At(time) => json!({ "outputStartMode": "CustomTime", "outputStartTime": time }),
            Self::LastOutput => json!({ "outputStartMode": "LastOutputEventTime" }),
        }
    }
}
