//! What Azure says is wrong with a job.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::spec::ChildId;

/// Something wrong with an input or output, which it can have while the job runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Condition {
    pub child: ChildId,
    pub since: String,
    pub code: String,
    pub message: String,
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} ({}, since {})", self.child, self.message, self.code, self.since)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Symptoms {
    pub state: String,
    pub conditions: Vec<Condition>,
    /// As Azure Monitor counts them.
    pub errors: u64,
}

/// Continues "the job is".
impl fmt::Display for Symptoms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.state)?;
        if self.errors > 0 {
            write!(f, ", and Azure Monitor counts {} error(s)", self.errors)?;
        }
        if self.conditions.is_empty() {
            Ok(())
        } else {
            write!(f, ", with these conditions:\n{}", crate::text::lines(&self.conditions))
        }
    }
}
