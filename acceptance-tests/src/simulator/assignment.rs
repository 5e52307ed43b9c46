//! Role assignments.

use serde_json::{Value, json};
use tokio::time::Instant;

use super::tenant::SUBSCRIPTION;

#[derive(Clone, Debug)]
pub struct Assignment {
    pub name: String,
    /// In lower case.
    pub scope: String,
    pub principal: String,
    /// The definition's GUID.
    pub role: String,
    pub description: String,
    pub made_at: Instant,
}

pub(super) fn definition_id(guid: &str) -> String {
    format!("/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Authorization/roleDefinitions/{guid}")
}

impl Assignment {
    pub(super) fn show(&self) -> Value {
        json!({
            "id": format!("{}/providers/Microsoft.Authorization/roleAssignments/{}", self.scope, self.name),
            "name": self.name,
            "properties": { "scope": self.scope, "principalId": self.principal, "description": self.description, "roleDefinitionId": definition_id(&self.role) },
        })
    }
}

/// A role assignment, as a job's connections feel it.
#[derive(Clone, Debug)]
pub(super) struct Grant {
    pub principal: String,
    pub scope: String,
    pub works_from: Instant,
}
