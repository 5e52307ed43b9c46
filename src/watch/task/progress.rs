//! How far a task had come at its last apply. It is kept in the task's state, so it holds when Consul is lost.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::journal::Witness;
use crate::services::entry::{Kind, Position};
use crate::services::instance::Instance;
use crate::text::digest;
use crate::watch::config::Task;

/// The resource that keeps it, and that resource's variable.
pub const WITNESS: &str = "sluice_journal";
const FORMAT: u64 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    format: u64,
    id: String,
    pub at: Position,
    /// `register`, `deregister` or `none`. Release 0.1.0 does not say, and keeps this only for the first two.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    event: Option<String>,
    /// The last entry that the task handled before it got that event.
    #[serde(default)]
    pub from: u64,
    /// For an unfiltered task with `max_deregistrations`, a mark for each instance that its module has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shown: Option<BTreeSet<String>>,
}

/// A map that must never shrink needs its journal to be the same one, and a limit needs something to count from.
pub fn is_kept(task: &Task) -> bool {
    task.watched()
        .is_some_and(|services| services.options.view.event.is_some() || services.options.max_deregistrations.is_some())
}

pub fn mark(instance: &Instance) -> String {
    digest(instance.identity(), 10)
}

fn name(event: Option<Kind>) -> String {
    event.map_or("none".into(), Kind::name)
}

impl Progress {
    pub fn new(Witness { id, at }: Witness, event: Option<Kind>, from: u64, shown: Option<BTreeSet<String>>) -> Self {
        Self { format: FORMAT, id, at, event: Some(name(event)), from, shown }
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let progress = serde_json::from_str::<Self>(text).ok().filter(|progress| progress.format == FORMAT);
        progress.ok_or_else(|| format!("terraform_data.{WITNESS} in the state cannot be read; upgrade Sluice"))
    }

    pub fn text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// Only a filtered task depends on its journal.
    pub fn witness(&self) -> Option<Witness> {
        (!self.was_for(None)).then(|| Witness { id: self.id.clone(), at: self.at.clone() })
    }

    pub fn was_for(&self, event: Option<Kind>) -> bool {
        self.event.as_ref().map_or(event.is_some(), |own| *own == name(event))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_witness_in_format_1_opens_and_a_newer_one_is_refused() {
        let text = r#"{"at":{"hash":"415f8e23f2330681","sequence":6},"format":1,"id":"abc"}"#;
        let progress = Progress::parse(text).unwrap();
        assert_eq!((progress.witness().unwrap().at.sequence, progress.from), (6, 0));
        assert!(progress.was_for(Some(Kind::Register)) && !progress.was_for(None));
        assert!(Progress::parse(&text.replace(":1,", ":2,")).unwrap_err().contains("upgrade Sluice"));
    }
}
