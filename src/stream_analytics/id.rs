//! A job's ARM id.

use std::fmt;
use std::str::FromStr;

use super::schema::rules;

#[derive(Clone, Debug, PartialEq)]
pub struct JobId {
    pub subscription: String,
    pub resource_group: String,
    pub name: String,
}

impl JobId {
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

    /// The same for every spelling of the id.
    pub fn key(&self) -> String {
        self.to_string().to_lowercase()
    }
}

/// azurerm's spelling, so that the id can be given to its resources.
impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "/{}", self.segments().join("/"))
    }
}

impl FromStr for JobId {
    /// Continues a sentence that starts with the attribute's name.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let ["", _, subscription, _, resource_group, _, _, _, name] = text.split('/').collect::<Vec<_>>()[..] {
            let id =
                Self { subscription: subscription.into(), resource_group: resource_group.into(), name: name.into() };
            if id.key() == text.to_lowercase() && id.segments().into_iter().all(|part| rules::name(part).is_ok()) {
                return Ok(id);
            }
        }
        Err(format!(
            "is {text:?}; a job's id has the form \
             /subscriptions/ID/resourceGroups/GROUP/providers/Microsoft.StreamAnalytics/streamingJobs/NAME"
        ))
    }
}
