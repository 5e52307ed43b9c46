//! The journal's entries, and what they add up to.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::instance::{Instance, is_default};
use crate::text::digest;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Register,
    Deregister,
    Update,
    /// The same registration under a new index, after a restore or a move. No event.
    Rebind,
    /// From here, Consul's indexes cannot be compared with the recorded ones.
    Doubt,
    /// The instances have been matched up again.
    Trust,
}

impl Kind {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// Something that happened. Two writers that see the same thing make equal changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub kind: Kind,
    /// Empty for `Doubt` and `Trust`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub instance: Arc<Instance>,
    /// A registration from before the journal began.
    #[serde(default, skip_serializing_if = "is_default")]
    pub initial: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub destructive: bool,
}

impl Change {
    pub fn new(kind: Kind, instance: &Arc<Instance>) -> Self {
        Self { kind, instance: instance.clone(), initial: false, destructive: false }
    }
}

/// A place in a journal. The hash covers every change up to it, so equal positions mean equal histories.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub sequence: u64,
    pub hash: String,
}

impl Position {
    pub fn then(&self, change: &Change) -> Self {
        Self {
            sequence: self.sequence + 1,
            hash: digest(serde_json::to_vec(&(&self.hash, change)).unwrap_or_default(), 16),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub at: Position,
    /// When it was recorded, in Unix seconds.
    pub time: u64,
    pub change: Change,
}

/// `changes` as the entries that follow `after`.
pub fn chain(after: &Position, changes: &[Change], time: u64) -> Vec<Entry> {
    let link = |at: &mut Position, change: &Change| {
        *at = at.then(change);
        Some(Entry { at: at.clone(), time, change: change.clone() })
    };
    changes.iter().scan(after.clone(), link).collect()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tracked {
    pub instance: Arc<Instance>,
    /// When its registration was recorded.
    pub since: u64,
}

/// The instances that have registered and not left, by identity.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Known {
    pub instances: BTreeMap<String, Tracked>,
    pub in_doubt: bool,
}

impl Known {
    pub fn apply(&mut self, entry: &Entry) {
        let instance = entry.change.instance.clone();
        match entry.change.kind {
            Kind::Register => _ = self.instances.insert(instance.identity(), Tracked { instance, since: entry.time }),
            Kind::Deregister => _ = self.instances.remove(&instance.identity()),
            Kind::Update | Kind::Rebind => {
                _ = self.instances.entry(instance.identity()).and_modify(|known| known.instance = instance)
            }
            kind => self.in_doubt = kind == Kind::Doubt,
        }
    }

    pub fn service_names(&self) -> impl Iterator<Item = &str> {
        self.instances.values().map(|known| known.instance.name.as_str())
    }
}

/// The catalog when a journal began.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub datacenter: String,
    pub index: u64,
}
