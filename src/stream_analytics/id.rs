//! A job's ARM id.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::schema::rules;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct JobId {
    pub subscription: String,
    pub resource_group: String,
    pub name: String,
}

impl JobId {
    /// The name of the deployment that is the job's rollout record. Such a name has at most 64 characters.
    pub fn record_name(&self) -> String {
        let is_plain = |character: &char| character.is_ascii_alphanumeric() || "-_".contains(*character);
        let name = self.name.to_lowercase();
        let readable_part: String = name.chars().filter(is_plain).take(48).collect();
        format!("sluice-{readable_part}-{}", crate::text::digest(&name, 8))
    }

    /// The ARM id of the job's resource group.
    pub fn resource_group_id(&self) -> String {
        format!("/subscriptions/{}/resourceGroups/{}", self.subscription, self.resource_group)
    }

    /// The segments of the id, which are also the path of the job's URL.
    pub fn segments(&self) -> [&str; 8] {
        let Self { subscription, resource_group, name } = self;
        [
            "subscriptions",
            subscription,
            "resourceGroups",
            resource_group,
            "providers",
            "Microsoft.StreamAnalytics",
            "streamingJobs",
            name,
        ]
    }

    /// The id in lower case, which is the same however the id was spelt.
    pub fn key(&self) -> String {
        self.to_string().to_lowercase()
    }
}

/// This is azurerm's spelling, so that the id can be given to azurerm's resources.
impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "/{}", self.segments().join("/"))
    }
}

impl FromStr for JobId {
    /// The message continues a sentence that starts with the attribute's name.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let segments: Vec<&str> = text.split('/').collect();
        if let ["", _, subscription, _, resource_group, _, _, _, name] = segments[..] {
            let id =
                Self { subscription: subscription.into(), resource_group: resource_group.into(), name: name.into() };
            // Writing the id out again checks the fixed segments, which the pattern above skips.
            let has_expected_form = id.key() == text.to_lowercase();
            let has_valid_names = id.segments().into_iter().all(|segment| rules::name(segment).is_ok());
            if has_expected_form && has_valid_names {
                return Ok(id);
            }
        }
        Err(format!(
            "is {text:?}; a job's id has the form \
             /subscriptions/ID/resourceGroups/GROUP/providers/Microsoft.StreamAnalytics/streamingJobs/NAME"
        ))
    }
}

impl TryFrom<String> for JobId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<JobId> for String {
    fn from(id: JobId) -> Self {
        id.to_string()
    }
}
