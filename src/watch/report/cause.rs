//! Why a run took place.

use serde::{Deserialize, Serialize};

const MORE: &str = "more";

/// Something that made a run necessary.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    pub r#type: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub key: String,
    /// For an event, when it was written to the journal, in Unix seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<u64>,
}

impl Cause {
    pub fn new(r#type: &str, key: &str) -> Self {
        Self { r#type: r#type.into(), key: key.into(), time: None }
    }

    pub fn at(self, time: u64) -> Self {
        Self { time: Some(time), ..self }
    }
}

/// Keeps the first `limit` causes, and counts the others in one of the type `more`.
pub fn truncate_causes(causes: &mut Vec<Cause>, limit: usize) {
    if causes.len() <= limit {
        return;
    }
    let count_of = |cause: Cause| if cause.r#type == MORE { cause.key.parse().unwrap_or(1) } else { 1 };
    let left_out: usize = causes.drain(limit..).map(count_of).sum();
    causes.push(Cause::new(MORE, &left_out.to_string()));
}
