//! The result of one check.

use serde::Serialize;
use serde_json::Value;
use sluice::clients::{azure, consul};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Fine,
    /// Sluice works, and something is lost.
    Warning,
    /// Sluice does not work, or something is down.
    Problem,
    NotChecked,
}

/// All but `details` goes into the JSON report. So only `details` may have a name, an id or a server's own words.
#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub status: Status,
    pub summary: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
    /// What a probe has observed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed: Option<Value>,
    /// The status of the request that failed, and Azure's code for the error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    #[serde(skip)]
    pub details: Vec<String>,
}

impl Finding {
    pub fn fine(check: &'static str, summary: impl Into<String>) -> Self {
        Self {
            check,
            status: Status::Fine,
            summary: summary.into(),
            advice: None,
            observed: None,
            cause: None,
            details: Vec::new(),
        }
    }

    pub fn warning(check: &'static str, summary: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { status: Status::Warning, advice: Some(advice.into()), ..Self::fine(check, summary) }
    }

    pub fn problem(check: &'static str, summary: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { status: Status::Problem, ..Self::warning(check, summary, advice) }
    }

    pub fn not_checked(check: &'static str, summary: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { status: Status::NotChecked, ..Self::warning(check, summary, advice) }
    }

    pub fn with_observation(self, value: impl Into<Value>) -> Self {
        Self { observed: Some(value.into()), ..self }
    }

    pub fn with_details(mut self, details: impl IntoIterator<Item = impl ToString>) -> Self {
        self.details.extend(details.into_iter().map(|detail| detail.to_string()));
        self
    }

    pub fn with_azure_error(self, error: &azure::Error) -> Self {
        let cause = match error {
            azure::Error::InDoubt(last_error) => return self.with_azure_error(last_error),
            // A code is one word. Anything else could be a name.
            azure::Error::Answered { status, code, .. } if code.chars().all(|c| c.is_ascii_alphabetic()) => {
                format!("{status} {code}")
            }
            azure::Error::Answered { status, .. } => status.to_string(),
            azure::Error::Settings(_) => "settings or sign-in".into(),
            _ => "no answer".into(),
        };
        Self { cause: Some(cause), ..self }.with_details([error])
    }

    pub fn with_consul_error(self, error: &consul::Error) -> Self {
        let cause = match error {
            consul::Error::Answered { status, .. } => status.to_string(),
            consul::Error::Settings(_) => "settings".into(),
            consul::Error::NoAnswer(_) => "no answer".into(),
        };
        Self { cause: Some(cause), ..self }.with_details([error])
    }
}
