//! What whoever has signed in may do at a scope.

use serde_json::Value as Json;

use super::json::items;
use crate::clients::azure::{self, Arm};

pub(super) const AUTHORIZATION_API: &str = "2022-04-01";

/// One entry for each role, with its `actions` and `notActions`.
pub struct Permissions(Vec<Json>);

impl Permissions {
    pub async fn read(arm: &Arm, scope: &str) -> Result<Self, azure::Error> {
        let id = format!("{scope}/providers/Microsoft.Authorization/permissions");
        Ok(Self(arm.list(arm.url_of(&id, AUTHORIZATION_API)).await?))
    }

    pub fn allows(&self, action: &str) -> bool {
        self.0.iter().any(|role| matches_any(&role["actions"], action) && !matches_any(&role["notActions"], action))
    }
}

/// Whether one of `patterns` matches `action`. In a pattern, `*` stands for any text, and case does not matter.
fn matches_any(patterns: &Json, action: &str) -> bool {
    items(patterns).iter().filter_map(Json::as_str).any(|pattern| {
        let expression = format!("(?i)^{}$", regex_lite::escape(pattern).replace(r"\*", ".*"));
        regex_lite::Regex::new(&expression).is_ok_and(|regex| regex.is_match(action))
    })
}
