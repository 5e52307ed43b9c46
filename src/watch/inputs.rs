//! Works out what a task's module is to be given.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::Watcher;
use super::config::{Condition, Keys, ServiceList, Services, Task};
use super::feed::Reading;
use crate::catalog::Catalog;
use crate::journal::{self, Error};
use crate::services::entry::{Entry, Kind, Known, chain};
use crate::services::instance::{self, Instance};
use crate::services::view::departed;
use crate::text::digest;

/// In a task's journal: the task has succeeded for all entries up to here.
pub const APPLIED: &str = "applied";
/// In a task's journal: no deregistration up to here is held by `after` any more.
pub const RELEASED: &str = "released";

pub struct Inputs {
    pub variables: Value,
    /// Equal for two runs that would do the same.
    pub fingerprint: String,
    /// The identities of the instances in the condition's map.
    pub shown: BTreeSet<String>,
    /// The first deregistration that `after` holds.
    pub held_from: Option<u64>,
}

/// `shown_before` is from the task's last run, if this watcher made it.
pub async fn gather(
    watcher: &Watcher,
    task: &Task,
    reading: &Reading,
    shown_before: Option<&BTreeSet<String>>,
) -> Result<Inputs, String> {
    let mut inputs = Inputs {
        variables: json!({ "services": {} }),
        fingerprint: String::new(),
        shown: BTreeSet::new(),
        held_from: None,
    };
    let (name, value, trigger) = match &task.condition {
        Condition::Services(condition) => {
            let (services, held_from) =
                watched(watcher, task, condition, reading, shown_before).await.map_err(|error| error.to_string())?;
            inputs.shown = services.values().map(|instance| instance.identity()).collect();
            inputs.held_from = held_from;
            let value = objects(&services, condition);
            let trigger = value.to_string();
            ("services", Some(value), trigger)
        }
        Condition::Schedule(_) => ("", None, crate::text::random_id()),
        other => {
            let (value, trigger) = condition_value(watcher, task).await?;
            (
                if matches!(other, Condition::ConsulKv(_)) { "consul_kv" } else { "catalog_services" },
                Some(value),
                trigger,
            )
        }
    };
    inputs.fingerprint = digest(trigger, 32);
    if let Some(value) = value.filter(|_| task.condition_is_input) {
        inputs.variables[name] = value;
    }
    if let Some(input) = &task.services_input {
        let catalog = Catalog { client: &watcher.client, selector: &input.selector, known: BTreeSet::new() };
        let seen = catalog.look().await.map_err(|error| error.to_string())?;
        inputs.variables["services"] = objects(&input.view.current(&seen, &Known::default(), Vec::new(), 0), input);
    }
    if let Some(keys) = &task.keys_input {
        inputs.variables["consul_kv"] = read_keys(watcher, keys).await?;
    }
    Ok(inputs)
}

fn objects(services: &instance::Services, input: &Services) -> Value {
    let object = |instance: &Instance| {
        let mut object = instance.object();
        object.cts_user_defined_meta = input.meta_by_name.get(&instance.name).unwrap_or(&input.meta);
        json!(object)
    };
    services.iter().map(|(key, instance)| (key.clone(), object(instance))).collect()
}

async fn watched(
    watcher: &Watcher,
    task: &Task,
    condition: &Services,
    reading: &Reading,
    shown_before: Option<&BTreeSet<String>>,
) -> Result<(instance::Services, Option<u64>), Error> {
    let (journal, head, view, now) =
        (watcher.journal(&task.name), &reading.stored.head, &condition.view, journal::now());
    let unrecorded = chain(&head.end, &reading.unrecorded, now);
    let mut held = Vec::new();
    if !task.after.is_empty() {
        held = journal.entries(head, journal.acknowledged(RELEASED).await?).await?;
        held.extend(unrecorded.iter().cloned());
        held = still_held(watcher, task, held).await?;
    }
    let services = if view.event.is_some() {
        let (past, entries) = journal.history(head).await?;
        let mut events = past.events(entries.iter().chain(&unrecorded), view.granularity);
        let waiting: BTreeSet<_> = held.iter().map(|entry| entry.at.sequence).collect();
        events.retain(|event| !waiting.contains(&event.sequence));
        view.elements(&events, now)
    } else {
        // Holding must not bring back an instance that the module does not have.
        let mut instances = departed(&held);
        instances.retain(|instance| shown_before.is_none_or(|shown| shown.contains(&instance.identity())));
        view.current(&reading.seen, &Known::default(), instances, now)
    };
    Ok((services, held.first().map(|entry| entry.at.sequence)))
}

/// The deregistrations among `entries` for which a task in `after` has not succeeded yet.
async fn still_held(watcher: &Watcher, task: &Task, mut entries: Vec<Entry>) -> Result<Vec<Entry>, Error> {
    entries.retain(|entry| entry.change.kind == Kind::Deregister);
    let life = |instance: &Arc<Instance>| (instance.identity(), instance.created);
    let mut owed = BTreeSet::new();
    for other in task.after.iter().filter(|_| !entries.is_empty()).map(|name| watcher.journal(name)) {
        // It has either not seen the instance leave, or not finished with that.
        let applied = other.acknowledged(APPLIED).await?;
        let loaded = other.load().await?;
        owed.extend(loaded.known.instances.values().map(|known| life(&known.instance)));
        owed.extend(departed(&other.entries(&loaded.stored.head, applied).await?).iter().map(life));
    }
    entries.retain(|entry| owed.contains(&life(&entry.change.instance)));
    Ok(entries)
}

/// The variable of a `catalog-services` or `consul-kv` condition, and the part of it whose change runs the task.
pub async fn condition_value(watcher: &Watcher, task: &Task) -> Result<(Value, String), String> {
    let value = match &task.condition {
        Condition::CatalogServices(list) => read_service_list(watcher, list).await?,
        Condition::ConsulKv(keys) => read_keys(watcher, keys).await?,
        _ => Value::Null,
    };
    // As in CTS: a service's tags, and the value of a key that the module is not given, do not count.
    let by_value = matches!(task.condition, Condition::ConsulKv(_)) && task.condition_is_input;
    let trigger = if by_value {
        value.to_string()
    } else {
        format!("{:?}", value.as_object().map(|map| Vec::from_iter(map.keys())))
    };
    Ok((value, trigger))
}

async fn read_service_list(watcher: &Watcher, list: &ServiceList) -> Result<Value, String> {
    let services =
        watcher.client.services(&list.scope, &list.node_meta).await.map_err(|error| error.to_string())?.value;
    let matching = services.into_iter().filter(|(name, _)| list.regexp.is_match(name));
    Ok(matching.map(|(name, tags)| (name, json!(BTreeSet::from_iter(tags.unwrap_or_default())))).collect())
}

async fn read_keys(watcher: &Watcher, keys: &Keys) -> Result<Value, String> {
    let pairs = watcher.client.read(&keys.scope, &keys.path, keys.recurse).await.map_err(|error| error.to_string())?;
    Ok(pairs.into_iter().map(|pair| (pair.key, String::from_utf8_lossy(&pair.value).into_owned())).collect())
}
