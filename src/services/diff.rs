//! What happened between the journal's last word and a look at the catalog.
//!
//! An instance has left only if the look covered it and did not find it. One that the selector no longer covers
//! stays known and gives no event, so narrowing a selector and widening it again changes nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::entry::{Change, Kind, Known, Origin};
use super::instance::Instance;
use super::selector::{Observation, Selector};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "the catalog is older than the journal: {key} registered at index {registered}, and its service is now at \
         {now}. Consul was restored from a snapshot, or this is another cluster. When the services have registered \
         again, run `terraform-provider-sluice journal resync JOURNAL`: instances that are back then give no event, \
         and the rest count as deregistered"
    )]
    CatalogWentBack { key: String, registered: u64, now: u64 },
    #[error(
        "{count} instances have left at once ({sample}), and max_deregistrations is {limit}. Nothing was recorded. If \
         they are really gone, raise max_deregistrations to {count}"
    )]
    MassExit { count: usize, limit: usize, sample: String },
    #[error("the token reads {0} outside the default namespace or partition; set `namespace` and `partition`")]
    UnnamedScope(String),
}

pub struct Rules<'a> {
    pub selector: &'a Selector,
    pub origin: &'a Origin,
    pub max_deregistrations: Option<usize>,
    /// The caller saw the catalog go back, so a new index on a known instance is not a new registration.
    pub rebind: bool,
}

pub fn diff(known: &Known, seen: &Observation, rules: &Rules<'_>) -> Result<Vec<Change>, Refusal> {
    let by_identity = |instances: &mut dyn Iterator<Item = &Arc<Instance>>| -> BTreeMap<_, _> {
        instances.map(|instance| (instance.identity(), instance.clone())).collect()
    };
    let selected = by_identity(&mut seen.instances());
    let unfiltered = by_identity(&mut seen.services.values().flat_map(|listing| &listing.unfiltered));
    let register = |instance: &Arc<Instance>| {
        let initial = instance.node.datacenter == rules.origin.datacenter && instance.created <= rules.origin.index;
        Change { initial, ..Change::new(Kind::Register, instance) }
    };

    // Arrivals go first, so that a service whose instances were all replaced never looks empty.
    let mut changes = Vec::new();
    for instance in selected.iter().filter(|(identity, _)| !known.instances.contains_key(*identity)).map(|(_, new)| new)
    {
        seen.covering(instance).ok_or_else(|| Refusal::UnnamedScope(instance.key()))?;
        changes.push(register(instance));
    }
    changes.sort_by_key(|change| change.instance.created);

    let mut departures = Vec::new();
    for (identity, old) in known.instances.iter().map(|(identity, known)| (identity, &known.instance)) {
        let went_back = |now| Refusal::CatalogWentBack { key: old.key(), registered: old.created, now };
        let is_same_life = |new: &Instance| {
            new.created == old.created || known.in_doubt || rules.rebind || seen.was_only_made_anew(old, new)
        };
        let matching = selected.get(identity);
        match matching.or(unfiltered.get(identity)) {
            Some(new) if new.name == old.name && is_same_life(new) => {
                if new.created != old.created {
                    changes
                        .push(Change::new(Kind::Rebind, &Instance { created: new.created, ..(**old).clone() }.into()));
                }
                if matching.is_some() && new.differs_from(old) {
                    changes.push(Change {
                        destructive: new.network_hash() != old.network_hash(),
                        ..Change::new(Kind::Update, new)
                    });
                }
            }
            Some(new) if new.created < old.created && !known.in_doubt => return Err(went_back(new.created)),
            Some(_) => changes.extend([Change::new(Kind::Deregister, old)].into_iter().chain(matching.map(register))),
            None => match seen.covering(old).filter(|_| rules.selector.takes(old)) {
                // A real deregistration comes after the registration.
                Some(listing) if listing.index < old.created && !known.in_doubt => {
                    return Err(went_back(listing.index));
                }
                Some(_) => departures.push(Change::new(Kind::Deregister, old)),
                None => {}
            },
        }
    }
    changes.extend(departures);

    let left: Vec<_> = changes.iter().filter(|change| change.kind == Kind::Deregister).collect();
    if let Some(limit) = rules.max_deregistrations.filter(|limit| left.len() > *limit) {
        let sample = left.iter().take(5).map(|change| change.instance.key()).collect::<Vec<_>>().join(", ");
        return Err(Refusal::MassExit { count: left.len(), limit, sample });
    }
    changes.extend(known.in_doubt.then(|| Change::new(Kind::Trust, &Arc::default())));
    Ok(changes)
}

/// The part of `planned` that is still to be written, given what others recorded since it was worked out.
///
/// For each service, one list must begin with the other; else the two disagree about what happened, and the error
/// names that service.
pub fn rebase<'a>(planned: &[Change], recorded: impl IntoIterator<Item = &'a Change>) -> Result<Vec<Change>, String> {
    let mut theirs = BTreeMap::<_, std::collections::VecDeque<_>>::new();
    for change in recorded {
        theirs.entry(change.instance.name.to_lowercase()).or_default().push_back(change);
    }
    let mut rest = Vec::new();
    for change in planned {
        match theirs.get_mut(&change.instance.name.to_lowercase()).and_then(|queue| queue.pop_front()) {
            Some(same) if same == change => {}
            Some(_) => return Err(change.instance.name.clone()),
            None => rest.push(change.clone()),
        }
    }
    // An instance can move to another service under the same id, which the queues above do not see.
    let others: std::collections::BTreeSet<_> =
        theirs.values().flatten().map(|change| change.instance.identity()).collect();
    rest.iter()
        .find(|change| others.contains(&change.instance.identity()))
        .map_or(Ok(()), |change| Err(change.instance.name.clone()))?;
    Ok(rest)
}
