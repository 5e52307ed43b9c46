//! Looks at Consul's catalog on behalf of a selector: once, or until it has settled.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, timeout_at};

use crate::consul::{self, Client, Resource, Scope, ServiceEntry, Signal, is_addressable};
use crate::services::entry::{Change, Kind, Known};
use crate::services::instance::{Instance, Node, Sidecar};
use crate::services::quiescence::{Burst, Wait};
use crate::services::selector::{Listing, Names, Observation, Selector};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Consul(#[from] consul::Error),
    #[error(
        "the token may not read the {kind} {name:?}, so Consul leaves it out without saying so. Give the token \
         `{kind} {name:?} {{ policy = \"read\" }}`, or stop selecting it",
        kind = .0.kind,
        name = .0.name,
    )]
    Unreadable(Resource),
    #[error("min_instances is {wanted}, but after {waited} there are {}: [{}]. Start more, or raise `timeout`", .present.len(), .present.join(", "))]
    NoQuorum { wanted: usize, waited: String, present: Vec<String> },
}

/// What to wait for before a look counts.
#[derive(Clone, Debug, Default)]
pub struct Patience {
    pub wait: Option<Wait>,
    pub min_instances: usize,
    pub passing_only: bool,
    pub timeout: Duration,
}

pub struct Catalog<'a> {
    pub client: &'a Client,
    pub selector: &'a Selector,
    /// Services that a journal knows. They are asked for by name even when the list of services lacks them.
    pub known: BTreeSet<String>,
}

/// By name, each with the index at which it was made.
type Nodes = HashMap<String, (Arc<Node>, u64)>;

impl Catalog<'_> {
    pub async fn look(&self) -> Result<Observation, Error> {
        let (scope, no_meta) = (&self.selector.scope, BTreeMap::new());
        let (datacenter, listed) =
            tokio::try_join!(self.client.datacenter(scope), self.client.services(scope, &no_meta))?;
        let mut seen = Observation {
            scope: Scope { datacenter: Some(datacenter), ..self.client.within(scope) },
            index: listed.index,
            ..Observation::default()
        };
        let names: Vec<_> = match &self.selector.names {
            Names::Listed(names) => names.iter().collect(),
            Names::Matching(pattern) => {
                listed.value.keys().chain(&self.known).filter(|name| pattern.is_match(name)).collect()
            }
        };
        let (names, odd): (Vec<_>, Vec<_>) = names.into_iter().partition(|name| is_addressable(name));
        seen.warnings.extend(
            odd.iter().map(|name| format!("The service {name:?} is left out: Consul cannot look up that name.")),
        );

        // New services first: they are the ones that may be gone in a moment.
        let mut names =
            Vec::from_iter(BTreeMap::from_iter(names.into_iter().map(|name| (name.to_lowercase(), name.clone()))));
        names.sort_by_key(|(_, name)| self.known.contains(name) || !listed.value.contains_key(name));
        let nodes = Mutex::<Nodes>::default();
        let listings = stream::iter(names).map(|(key, name)| {
            let nodes = &nodes;
            async move { self.listing(&name, nodes).await.map(|listing| (key, name, listing)) }
        });
        let mut empty = Vec::new();
        for (key, name, (listing, cut_by_acls)) in listings.buffer_unordered(16).try_collect::<Vec<_>>().await? {
            seen.warnings.extend(cut_by_acls.then(|| format!("ACLs hide some instances of {name:?} from this token.")));
            empty.extend(
                (listing.selected.is_empty() && !listed.value.contains_key(&name))
                    .then_some(Resource { kind: "service", name }),
            );
            seen.services.insert(key, listing);
        }
        let nodes = nodes.into_inner().unwrap_or_else(PoisonError::into_inner);
        seen.nodes_created = nodes.into_iter().map(|(name, (_, created))| (name, created)).collect();
        self.require_readable(&empty).await?;
        Ok(seen)
    }

    async fn listing(&self, name: &str, nodes: &Mutex<Nodes>) -> Result<(Listing, bool), Error> {
        let Selector { scope, filter, .. } = self.selector;
        let matching = self.client.instances(scope, name, filter.as_deref()).await?;
        let all = if filter.is_some() { Some(self.client.instances(scope, name, None).await?) } else { None };
        let mut sidecars = HashMap::new();
        if !matching.value.is_empty() {
            for ServiceEntry { node, service, .. } in self.client.proxies(scope, name).await? {
                let destination = service.proxy["DestinationServiceID"].as_str().map(|id| (node.node, id.to_string()));
                sidecars.extend(destination.map(|destination| (destination, Sidecar::from(service))));
            }
        }
        let mut convert = |entries: Vec<ServiceEntry>| -> Vec<_> {
            let instance = |entry: ServiceEntry| {
                let (status, created, node) = (entry.status(), entry.node.create_index, Node::from(entry.node));
                let sidecar = if sidecars.is_empty() {
                    None
                } else {
                    sidecars.remove(&(node.name.clone(), entry.service.id.clone()))
                };
                // Instances on one node share it, which is most of their size.
                let mut nodes = nodes.lock().unwrap_or_else(PoisonError::into_inner);
                let (node, latest) = nodes.entry(node.name.clone()).or_insert_with(|| (node.into(), created));
                *latest = created.max(*latest);
                Arc::new(Instance::new(entry.service, node.clone(), status, sidecar))
            };
            // `collect` would keep the entries' own allocation, which is fifty times as large.
            let mut instances = Vec::with_capacity(entries.len());
            instances.extend(entries.into_iter().map(instance).filter(|instance| self.selector.takes(instance)));
            instances
        };
        let selected = convert(matching.value);
        let index = all.as_ref().map_or(matching.index, |all| all.index);
        let unfiltered = all.map(|all| convert(all.value)).unwrap_or_default();
        Ok((Listing { index, selected, unfiltered }, matching.cut_by_acls))
    }

    async fn require_readable(&self, resources: &[Resource]) -> Result<(), Error> {
        self.client
            .first_unreadable(&self.selector.scope, resources)
            .await?
            .map_or(Ok(()), |denied| Err(Error::Unreadable(denied)))
    }

    /// Makes sure that what `changes` take for gone is not merely hidden from the token.
    pub async fn confirm(&self, changes: &[Change], known: &Known) -> Result<(), Error> {
        let mut resources = BTreeSet::new();
        for Change { kind, instance, .. } in changes {
            if *kind == Kind::Deregister {
                resources.insert(Resource { kind: "service", name: instance.name.clone() });
                resources.insert(Resource { kind: "node", name: instance.node.name.clone() });
            } else if *kind == Kind::Update && instance.sidecar.is_none() {
                let had = known.instances.get(&instance.identity()).and_then(|known| known.instance.sidecar.as_ref());
                resources.extend(had.map(|sidecar| Resource { kind: "service", name: sidecar.name.clone() }));
            }
        }
        self.require_readable(&Vec::from_iter(resources)).await
    }

    /// A look that has its quorum, after the selected instances have been quiet.
    pub async fn settle(&self, patience: &Patience) -> Result<Observation, Error> {
        let mut seen = self.look().await?;
        let counted = |seen: &Observation| -> Vec<_> {
            seen.instances()
                .filter(|instance| !patience.passing_only || instance.is_passing())
                .map(|instance| instance.key())
                .collect()
        };
        let lacks_quorum =
            |seen: &Observation| patience.min_instances > 0 && counted(seen).len() < patience.min_instances;
        if patience.wait.is_none() && !lacks_quorum(&seen) {
            return Ok(seen);
        }
        let give_up = Instant::now() + patience.timeout;
        let mut pulse = self.client.pulse(&self.selector.scope, &Signal::Catalog);
        let mut burst = None;
        loop {
            burst = (!lacks_quorum(&seen)).then(|| burst.unwrap_or(Burst::at(Instant::now())));
            let deadline = burst.map_or(give_up, |burst: Burst| burst.end(patience.wait.unwrap_or_default()));
            if Instant::now() >= deadline || timeout_at(deadline, pulse.next()).await.is_err() {
                let waited = humantime::format_duration(patience.timeout).to_string();
                return match burst {
                    Some(_) => Ok(seen),
                    None => Err(Error::NoQuorum { wanted: patience.min_instances, waited, present: counted(&seen) }),
                };
            }
            let (at, again) = (Instant::now(), self.look().await?);
            if !again.instances().eq(seen.instances()) {
                burst = burst.map(|burst| burst.extended(at));
            }
            seen = again;
        }
    }
}
