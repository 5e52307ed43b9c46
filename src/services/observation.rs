//! What a look at the catalog found.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::time::Instant;

use super::instance::{Instance, Node};
use crate::consul::Scope;

/// One service, as Consul listed it.
#[derive(Clone, Debug)]
pub struct Listing {
    /// The Raft index of the service's last change.
    pub index: u64,
    /// When the read began. The listing holds all that happened before.
    pub as_of: Instant,
    pub selected: Arc<[Arc<Instance>]>,
    /// With a `filter`, everything that is registered. A filter can test health, so what it drops has not left.
    pub unfiltered: Arc<[Arc<Instance>]>,
    /// What is registered, and is not of the selector's `deployment`.
    pub passed_over: Arc<[Arc<Instance>]>,
    /// The Raft index at which each node was made, in the order of their names.
    pub nodes_created: Arc<[(Arc<Node>, u64)]>,
}

impl Listing {
    /// Whether the node that `old` was on has been made anew since `old` registered. That happens when a client agent
    /// restarts, and when a server starts from a snapshot.
    pub fn has_newer_node(&self, old: &Instance) -> bool {
        let found = self.nodes_created.binary_search_by(|(node, _)| node.name.cmp(&old.node.name));
        found.is_ok_and(|found| self.nodes_created[found].1 > old.created)
    }
}

/// The selected services, each as it was when it was last read.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    /// With the datacenter resolved.
    pub scope: Scope,
    /// The catalog's Raft index before any service was read.
    pub index: u64,
    /// Every service that was looked up, by lower-case name.
    pub services: BTreeMap<String, Listing>,
}

impl Observation {
    pub fn instances(&self) -> impl Iterator<Item = &Arc<Instance>> {
        self.services.values().flat_map(|listing| listing.selected.iter())
    }

    /// Whether its service's listing has this life of `instance`.
    pub fn lists(&self, instance: &Instance) -> bool {
        let is_it = |one: &Arc<Instance>| {
            (one.created, &one.id, &one.name, &one.node.name)
                == (instance.created, &instance.id, &instance.name, &instance.node.name)
        };
        self.covering(instance)
            .is_some_and(|listing| listing.selected.iter().chain(listing.unfiltered.iter()).any(is_it))
    }

    /// The listing in which `instance` would be, if this look reached that far.
    pub fn covering(&self, instance: &Instance) -> Option<&Listing> {
        let inside = |asked: &Option<String>, own: &str| {
            let own = if own.is_empty() { "default" } else { own };
            asked.as_deref().is_some_and(|asked| asked == "*")
                || asked.as_deref().unwrap_or("default").eq_ignore_ascii_case(own)
        };
        let Scope { datacenter, namespace, partition } = &self.scope;
        let here = inside(datacenter, &instance.node.datacenter)
            && inside(namespace, &instance.namespace)
            && inside(partition, &instance.partition);
        self.services.get(&instance.service()).filter(|_| here)
    }
}
