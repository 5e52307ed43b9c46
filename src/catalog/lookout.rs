//! What one selector sees, kept up to date by reading only the services that may have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::cluster::Catalog;
use super::error::Error;
use super::follower::{Follower, Hint, Hints, Interest};
use super::reading::Reading;
use super::shelf::Shelf;
use crate::consul::{Resource, Scope, is_addressable};
use crate::services::departure::{Absence, Fate};
use crate::services::instance::Instance;
use crate::services::observation::{Listing, Observation};
use crate::services::selector::{Names, Selector};

/// Services whose reads are under way at once. Each takes two requests.
const PARALLEL: usize = 8;

/// For each service that was read again, by lower-case name, the instances that were selected before.
pub type Replaced = BTreeMap<String, Arc<[Arc<Instance>]>>;

pub struct Lookout {
    catalog: Arc<Catalog>,
    shelf: Arc<Shelf>,
    pub selector: Selector,
    pub seen: Observation,
    /// A line on each service that cannot be seen whole.
    pub warnings: BTreeMap<String, String>,
    /// Everything is to be read, as it is at this time or later.
    all_due: Option<Instant>,
    /// By lower-case name: the name, and how new the read must be.
    due: BTreeMap<String, (String, Instant)>,
    /// Consul failed at this time, and has not been asked since.
    trouble: Option<Instant>,
    replaced: Replaced,
    /// Services that a pattern matched and that have no instance.
    emptied: BTreeSet<String>,
    follower: Option<Arc<Follower>>,
    interests: BTreeMap<String, Vec<Interest>>,
}

impl Lookout {
    /// It has seen nothing until [`Self::refresh`].
    pub fn new(catalog: &Arc<Catalog>, selector: &Selector) -> Self {
        Self {
            catalog: catalog.clone(),
            shelf: catalog.shelf(&selector.scope),
            selector: selector.clone(),
            seen: Observation::default(),
            warnings: BTreeMap::new(),
            all_due: Some(Instant::now()),
            due: BTreeMap::new(),
            trouble: None,
            replaced: Replaced::new(),
            emptied: BTreeSet::new(),
            follower: None,
            interests: BTreeMap::new(),
        }
    }

    /// From the next refresh on, each change to a selected service gives a hint. Pass them to [`Self::note`].
    pub fn follow(&mut self) -> Hints {
        let hints = self.follower.insert(self.catalog.follower(&self.selector.scope)).hints();
        self.all_due = Some(Instant::now());
        hints
    }

    /// Whether any of `hints` gives the next refresh something to do.
    pub fn note(&mut self, hints: Vec<Hint>) -> bool {
        for hint in hints {
            match hint {
                Hint::Service(name, at) => self.want(&name, at),
                Hint::Trouble(at) => self.trouble = Some(at),
                Hint::Everything(at) => self.all_due = Some(at),
            }
        }
        !self.due.is_empty() || self.trouble.is_some() || self.all_due.is_some()
    }

    /// Has the next refresh read the service, if it is selected and was not read at `since` or later.
    pub fn want(&mut self, name: &str, since: Instant) {
        let service = name.to_lowercase();
        if !self.seen.services.get(&service).map_or_else(|| self.selector.covers(name), |listing| listing.as_of < since)
        {
            return;
        }
        if is_addressable(name) {
            let due = self.due.entry(service).or_insert_with(|| (name.into(), since));
            due.1 = due.1.max(since);
        } else {
            self.warnings
                .insert(service, format!("The service {name:?} is left out: Consul cannot look up that name."));
        }
    }

    /// Reads what is due. After an error, what was not read stays due. One service that the token may not read keeps
    /// no other from being read.
    pub async fn refresh(&mut self) -> Result<(), Error> {
        if let Some(since) = self.trouble {
            self.shelf.list(since).await?;
            self.trouble = None;
        }
        if let Some(since) = self.all_due {
            self.want_all(since).await?;
            self.all_due = None;
        }
        // New services first: they are the ones that may be gone in a moment.
        let mut due = Vec::from_iter(self.due.clone());
        due.sort_by_key(|(service, _)| self.seen.services.contains_key(service));
        let (shelf, selector) = (self.shelf.clone(), self.selector.clone());
        let reads = stream::iter(due).map(|(service, (name, since))| {
            let (shelf, selector) = (&shelf, &selector);
            async move { (read(shelf, selector, &name, since).await, service, name) }
        });
        let mut reads = reads.buffer_unordered(PARALLEL);
        let mut hidden = Ok(());
        while let Some((read, service, name)) = reads.next().await {
            match read {
                Ok((listing, reading)) => self.take_in(service, &name, listing, &reading),
                Err(error @ Error::Unreadable(_)) => {
                    self.due.insert(service, (name, Instant::now()));
                    hidden = Err(error);
                }
                Err(error) => return Err(error),
            }
        }
        hidden
    }

    async fn want_all(&mut self, now: Instant) -> Result<(), Error> {
        let since = match &self.follower {
            Some(follower) => follower.started().await?.max(now),
            None => self.shelf.unchanged_since(now).await?,
        };
        let (datacenter, list) =
            tokio::try_join!(self.shelf.client.datacenter(&self.shelf.scope), self.shelf.list(since))?;
        self.seen.scope = Scope { datacenter: Some(datacenter), ..self.shelf.scope.clone() };
        self.seen.index = list.index;
        let names = match &self.selector.names {
            Names::Listed(names) => names.clone(),
            Names::Matching(_) => list.value.iter().chain(self.seen.services.keys()).cloned().collect(),
        };
        names.iter().for_each(|name| self.want(name, since));
        Ok(())
    }

    fn take_in(&mut self, service: String, name: &str, listing: Listing, reading: &Reading) {
        self.due.remove(&service);
        if reading.cut_by_acls {
            self.warnings.insert(service.clone(), format!("ACLs hide some instances of {name:?} from this token."));
        } else {
            self.warnings.remove(&service);
        }
        if let Some(follower) = &self.follower {
            self.interests.insert(service.clone(), follower.follow(name, reading));
        }
        if reading.instances.is_empty() && matches!(self.selector.names, Names::Matching(_)) {
            self.emptied.insert(service.clone());
        } else {
            self.emptied.remove(&service);
        }
        let before = self.seen.services.insert(service.clone(), listing).map(|listing| listing.selected);
        self.replaced.entry(service).or_insert(before.unwrap_or_default());
    }

    /// What has been read again since the last call.
    pub fn take_replaced(&mut self) -> Replaced {
        std::mem::take(&mut self.replaced)
    }

    /// Lets go of services that have ended, so that names that come and go do not add up.
    pub fn drop_ended(&mut self) {
        for service in std::mem::take(&mut self.emptied) {
            self.seen.services.remove(&service);
            self.interests.remove(&service);
        }
    }

    pub fn into_seen(self) -> Observation {
        // The catalog has the other reference.
        if Arc::strong_count(&self.shelf) == 2 {
            self.shelf.lighten();
        }
        self.seen
    }

    pub async fn fates(&self, absences: &[Absence], since: Instant) -> Result<Vec<Fate>, Error> {
        Ok(self.shelf.fates(absences, since).await?)
    }
}

async fn read(
    shelf: &Shelf,
    selector: &Selector,
    name: &str,
    since: Instant,
) -> Result<(Listing, Arc<Reading>), Error> {
    let (mut reading, mut as_of) = shelf.reading(name, since).await?;
    let mut matches = None;
    if let Some(filter) = &selector.filter {
        // Both answers must be of one moment, or an instance could be selected for what it no longer is.
        for _ in 0..3 {
            if matches.insert(shelf.matches(name, filter, as_of).await?).index == reading.index {
                break;
            }
            (reading, as_of) = shelf.reading(name, Instant::now()).await?;
        }
    }
    if reading.instances.is_empty()
        && matches!(selector.names, Names::Listed(_))
        && !shelf.is_readable(name, as_of).await?
    {
        return Err(Error::Unreadable(Resource { kind: "service", name: name.into() }));
    }

    let passes = |instance: &Instance| {
        matches
            .as_ref()
            .is_none_or(|matches| matches.value.contains(&(instance.node.name.clone(), instance.id.clone())))
    };
    let those = |wanted: &dyn Fn(&Instance) -> bool| {
        let all = &reading.instances;
        if all.iter().all(|one| wanted(one)) {
            all.clone()
        } else {
            all.iter().filter(|one| wanted(one)).cloned().collect()
        }
    };
    let listing = Listing {
        index: reading.index,
        as_of,
        selected: those(&|instance| selector.takes(instance) && passes(instance)),
        unfiltered: if matches.is_some() { those(&|instance| selector.takes(instance)) } else { Arc::default() },
        passed_over: those(&|instance| !selector.takes(instance)),
        nodes_created: reading.nodes_created.clone(),
    };
    Ok((listing, reading))
}
