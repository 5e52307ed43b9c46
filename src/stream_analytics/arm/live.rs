//! A job as Azure returns it.

use serde_json::{Map, Value};

use crate::stream_analytics::arm::codec::{entries, items};
use crate::stream_analytics::rollout::marker;

/// `jobState`. Azure has states that its specification lacks, so this is not an enum.
#[derive(Clone, Debug, PartialEq)]
pub struct State(pub String);

impl State {
    fn is(&self, states: &[&str]) -> bool {
        states.iter().any(|state| state.eq_ignore_ascii_case(&self.0))
    }

    /// Azure takes writes.
    pub fn is_at_rest(&self) -> bool {
        self.is(&["Created", "Stopped", "Failed"])
    }

    /// On its way to another state.
    pub fn is_passing(&self) -> bool {
        self.is(&["Starting", "Stopping", "Restarting", "Scaling", "Deleting"])
    }

    /// Running or about to. A state that we do not know counts: stopping it first and restoring it is the safe side.
    pub fn is_running(&self) -> bool {
        !self.is_at_rest() && !self.is(&["Stopping", "Deleting"])
    }

    pub fn is_failed(&self) -> bool {
        self.is(&["Failed"])
    }
}

#[derive(Clone, Debug)]
pub struct Live {
    pub document: Value,
    pub etag: Option<String>,
}

impl Live {
    pub fn property(&self, name: &str) -> Option<&str> {
        self.document["properties"][name].as_str().filter(|text| !text.is_empty())
    }

    pub fn state(&self) -> State {
        State(self.property("jobState").unwrap_or("Unknown").into())
    }

    /// The tags, without the marker.
    pub fn tags(&self) -> Map<String, Value> {
        let own = entries(&self.document["tags"]).filter(|(name, _)| !name.eq_ignore_ascii_case(marker::TAG));
        own.map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    pub fn marker_tag(&self) -> Option<&str> {
        entries(&self.document["tags"]).find(|(name, _)| name.eq_ignore_ascii_case(marker::TAG))?.1.as_str()
    }

    /// Each child's name and `properties`.
    pub fn children(&self, family: &str) -> impl Iterator<Item = (&str, &Value)> + use<'_> {
        let children = items(&self.document["properties"][family]).iter();
        children.filter_map(|child| Some((child["name"].as_str()?, &child["properties"])))
    }

    pub fn child(&self, family: &str, name: &str) -> Option<&Value> {
        self.children(family).find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, properties)| properties)
    }

    /// Tools name it differently, and a job can have only one.
    pub fn transformation_name(&self) -> &str {
        self.document["properties"]["transformation"]["name"].as_str().unwrap_or("main")
    }

    /// The streaming units that it can be scaled to while it runs, if Azure says.
    pub fn scalable_to(&self) -> Option<Vec<i64>> {
        let valid = self.document["properties"]["transformation"]["properties"]["validStreamingUnits"].as_array()?;
        Some(valid.iter().filter_map(Value::as_i64).collect())
    }

    /// Tells one run of the job from the next: every start records its mode and time.
    pub fn run(&self) -> Option<String> {
        let start = format!("{} {}", self.property("outputStartMode")?, self.property("outputStartTime")?);
        Some(crate::text::digest(start, 8))
    }
}
