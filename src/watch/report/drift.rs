//! What a check for drift has found in one state.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Drift {
    /// `None` for the shared state.
    pub element: Option<String>,
    /// When it was first found, in Unix seconds.
    pub since: u64,
    /// The first addresses of the resources that were changed outside Terraform.
    pub resources: Vec<String>,
    pub resource_count: usize,
    /// The id of the run whose log is the plan that would undo the changes.
    pub run: Option<String>,
    /// Why `action = "correct"` leaves it as it is, if it does.
    pub not_corrected_because: Option<String>,
    /// Set if the last check has failed. The resources are then those that an earlier check has found.
    pub error: Option<String>,
}

impl Drift {
    /// Whether a later check has found the same again.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.resources == other.resources
            && self.resource_count == other.resource_count
            && self.error.is_some() == other.error.is_some()
    }
}
