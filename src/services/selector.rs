//! Which instances a data source or task is about, and what one look at them found.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use regex_lite::Regex;

use super::canary::Marking;
use super::instance::Instance;
use crate::consul::{Scope, is_addressable};

#[derive(Clone, Debug)]
pub enum Names {
    Listed(Vec<String>),
    Matching(Regex),
}

#[derive(Clone, Debug)]
pub struct Selector {
    pub names: Names,
    pub scope: Scope,
    /// An expression that Consul evaluates.
    pub filter: Option<String>,
    /// True for canaries only, false for the others only.
    pub canaries: Option<bool>,
    pub marking: Marking,
}

impl Selector {
    pub fn of(names: Names) -> Self {
        Self { names, scope: Scope::default(), filter: None, canaries: None, marking: Marking::default() }
    }

    /// Whether an instance of a service that was looked up is selected, `filter` aside.
    pub fn takes(&self, instance: &Instance) -> bool {
        let named = match &self.names {
            Names::Listed(_) => true,
            Names::Matching(pattern) => pattern.is_match(&instance.name),
        };
        named && self.canaries.is_none_or(|wanted| self.marking.is_canary(instance) == wanted)
    }

    /// Equal for selectors that select the same.
    pub fn signature(&self) -> String {
        let names = match &self.names {
            Names::Listed(names) => {
                format!("{:?}", std::collections::BTreeSet::from_iter(names.iter().map(|n| n.to_lowercase())))
            }
            Names::Matching(pattern) => format!("~{pattern}"),
        };
        format!("{names} {:?}", (&self.scope, &self.filter, self.canaries.map(|wanted| (wanted, &self.marking))))
    }
}

pub fn regexp(text: &str) -> Result<Regex, String> {
    Regex::new(text).map_err(|error| format!("is {text:?}, which is not a regular expression: {error}"))
}

pub fn check_service_name(name: &str) -> Result<(), String> {
    let problem = || {
        format!(
            "is {name:?}; Consul cannot look up a name that is empty, or has `//`, a dot segment or a control character"
        )
    };
    is_addressable(name).then_some(()).ok_or_else(problem)
}

/// One service, as Consul listed it.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    /// The Raft index of the service's last change.
    pub index: u64,
    pub selected: Vec<Arc<Instance>>,
    /// With a `filter`, everything that is registered. A filter can test health, so what it drops has not left.
    pub unfiltered: Vec<Arc<Instance>>,
}

/// One look at the catalog.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    /// With the datacenter resolved.
    pub scope: Scope,
    /// The catalog's Raft index before any service was read.
    pub index: u64,
    /// Every service that was looked up, by lower-case name.
    pub services: BTreeMap<String, Listing>,
    /// The Raft index at which each node was made, by its name.
    pub nodes_created: HashMap<String, u64>,
    pub warnings: Vec<String>,
}

impl Observation {
    pub fn instances(&self) -> impl Iterator<Item = &Arc<Instance>> {
        self.services.values().flat_map(|listing| &listing.selected)
    }

    /// Whether `new` is `old` under a new index that says nothing about the workload. A client agent that restarts, and a
    /// server that starts from a snapshot, make the node anew together with all its instances. A sidecar is registered on
    /// its own, so it may be missing for a moment.
    pub fn was_only_made_anew(&self, old: &Instance, new: &Instance) -> bool {
        self.nodes_created.get(&new.node.name).is_some_and(|created| *created > old.created)
            && !Instance { sidecar: old.sidecar.clone(), ..new.clone() }.differs_from(old)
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
        self.services.get(&instance.name.to_lowercase()).filter(|_| here)
    }
}
