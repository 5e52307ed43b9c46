//! What a plan or an apply does to a module's resources.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::root_module::JOURNAL_CURSOR_RESOURCE;

/// The addresses of resources. A replaced resource is both added and destroyed. One that is imported, moved or forgotten
/// is changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Changes {
    pub added: Vec<String>,
    pub changed: Vec<String>,
    pub destroyed: Vec<String>,
}

/// The part of `terraform show -json PLAN` that says what changes.
#[derive(Deserialize)]
struct Plan {
    /// Every plan has this, so nothing else is taken for an empty plan.
    #[serde(rename = "format_version")]
    _format_version: String,
    #[serde(default)]
    resource_changes: Vec<PlannedResource>,
    /// What the refresh has found to differ from the state.
    #[serde(default)]
    resource_drift: Vec<PlannedResource>,
}

#[derive(Deserialize)]
struct PlannedResource {
    address: String,
    previous_address: Option<String>,
    change: PlannedChange,
}

#[derive(Deserialize)]
struct PlannedChange {
    actions: Vec<String>,
    importing: Option<Value>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Keeps the first `limit` addresses of each kind.
    pub fn truncate(&mut self, limit: usize) {
        for addresses in [&mut self.added, &mut self.changed, &mut self.destroyed] {
            addresses.truncate(limit);
        }
    }

    /// Reads the output of `terraform show -json PLAN`. Returns `None` if that is not a whole plan.
    pub(super) fn of_plan(text: &str, hide_secrets: impl Fn(&str) -> String) -> Option<Self> {
        let plan: Plan = serde_json::from_str(text).ok()?;
        let mut changes = Self::default();
        for resource in plan.resource_changes.iter().filter(|resource| !is_journal_cursor(&resource.address)) {
            let address = hide_secrets(&resource.address);
            let is_moved_or_imported = resource.previous_address.is_some() || resource.change.importing.is_some();
            for action in &resource.change.actions {
                match action.as_str() {
                    "no-op" | "read" if !is_moved_or_imported => {}
                    "no-op" | "read" | "update" | "forget" => changes.changed.push(address.clone()),
                    "create" => changes.added.push(address.clone()),
                    // An action of a later Terraform counts as the worst one.
                    _ => changes.destroyed.push(address.clone()),
                }
            }
        }
        Some(changes)
    }

    /// Adds the `hook` of a message about one step of an apply.
    pub(super) fn add_hook(&mut self, hook: &Value, hide_secrets: &impl Fn(&str) -> String) {
        let address = hook["resource"]["addr"].as_str().unwrap_or_default();
        if is_journal_cursor(address) {
            return;
        }
        match hook["action"].as_str() {
            Some("create") => self.added.push(hide_secrets(address)),
            Some("update") => self.changed.push(hide_secrets(address)),
            Some("delete") => self.destroyed.push(hide_secrets(address)),
            Some("replace") => {
                self.added.push(hide_secrets(address));
                self.destroyed.push(hide_secrets(address));
            }
            _ => {}
        }
    }
}

/// The addresses of the resources that were changed or deleted outside Terraform, from `terraform show -json PLAN`.
pub(super) fn changed_outside(text: &str, hide_secrets: impl Fn(&str) -> String) -> Option<BTreeSet<String>> {
    let plan: Plan = serde_json::from_str(text).ok()?;
    let changed = plan.resource_drift.iter().filter(|resource| resource.change.actions != ["no-op"]);
    Some(changed.map(|resource| hide_secrets(&resource.address)).collect())
}

/// This resource is Sluice's own bookkeeping, and not part of the user's module.
fn is_journal_cursor(address: &str) -> bool {
    address.strip_prefix("terraform_data.") == Some(JOURNAL_CURSOR_RESOURCE)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAN: &str = r#"{"format_version":"1.2","resource_changes":[
        {"address":"a.same","change":{"actions":["no-op"]}},
        {"address":"a.replaced","change":{"actions":["create","delete"]}},
        {"address":"a.novel","change":{"actions":["vaporise"]}}]}"#;

    #[test]
    fn an_unknown_action_counts_as_a_destroy() {
        let changes = Changes::of_plan(PLAN, str::to_string).unwrap();
        assert_eq!(changes.destroyed, ["a.replaced", "a.novel"]);
        assert_eq!(changes.added, ["a.replaced"]);
        assert!(changes.changed.is_empty());
    }

    #[test]
    fn no_part_of_a_plan_is_taken_for_a_plan() {
        for length in 0..PLAN.len() {
            assert_eq!(Changes::of_plan(&PLAN[..length], str::to_string), None);
        }
        assert_eq!(Changes::of_plan("{}", str::to_string), None);
    }
}
