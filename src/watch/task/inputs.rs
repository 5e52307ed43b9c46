//! Works out what a task's module is to be given.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::catalog::Lookout;
use crate::journal::{Error, Outlook};
use crate::services::diff::check_limit;
use crate::services::entry::{Entry, Kind, Known};
use crate::services::instance::{self, Instance};
use crate::services::view::{View, departed};
use crate::text::digest;
use crate::watch::config::{Condition, Keys, ServiceList, Services, Task};
use crate::watch::store::journals::{APPLIED, RELEASED};
use crate::watch::task::progress::{self, Progress, WITNESS, mark};
use crate::watch::{Watcher, task::hidden};

#[derive(Default)]
pub struct Inputs {
    pub variables: Value,
    /// Equal for two runs that would do the same.
    pub fingerprint: String,
    /// The identities of the instances in the condition's map.
    pub shown: BTreeSet<String>,
    /// The first deregistration that `after` holds.
    pub held_from: Option<u64>,
    pub progress: Option<Progress>,
}

/// What is known of a task's last run.
pub struct Before<'a> {
    /// The variables in the task's folder.
    pub variables: &'a Value,
    pub progress: Option<&'a Progress>,
    /// If this watcher made the run.
    pub shown: Option<&'a BTreeSet<String>>,
}

/// `outlook` is there for a services condition.
pub async fn gather(
    watcher: &Watcher,
    task: &Task,
    outlook: Option<&Outlook>,
    before: &Before<'_>,
) -> Result<Inputs, String> {
    let (mut inputs, client) = (Inputs { variables: json!({ "services": {} }), ..Inputs::default() }, &watcher.client);
    let trigger = match (&task.condition, outlook) {
        (Condition::Services(condition), Some(outlook)) => {
            let services = watched(watcher, task, condition, outlook, before, &mut inputs)
                .await
                .map_err(|error| error.to_string())?;
            let mut variables = json!({});
            give(&mut variables, &services, condition);
            if task.condition_is_input {
                inputs.variables = variables.clone();
            }
            variables.to_string()
        }
        (Condition::CatalogServices(_) | Condition::ConsulKv(_), _) => {
            let (value, trigger) = condition_value(watcher, task).await?;
            let (name, checked) = match &task.condition {
                Condition::CatalogServices(list) => (
                    "catalog_services",
                    hidden::check_names(client, list, &before.variables["catalog_services"], &value).await,
                ),
                Condition::ConsulKv(keys) => {
                    ("consul_kv", hidden::check_keys(client, keys, &before.variables["consul_kv"], &value).await)
                }
                _ => ("", Ok(())),
            };
            checked.map_err(|error| error.to_string())?;
            if task.condition_is_input {
                inputs.variables[name] = value;
            }
            trigger
        }
        _ => crate::text::random_id(),
    };
    inputs.fingerprint = digest(trigger, 32);
    if let Some(input) = &task.services_input {
        let mut lookout = Lookout::new(&watcher.catalog, &input.selector);
        lookout.refresh().await.map_err(|error| error.to_string())?;
        give(
            &mut inputs.variables,
            &input.options.view.current(&lookout.seen, &Known::default(), Vec::new(), 0),
            input,
        );
        let checked =
            hidden::check_instances(&lookout, &before.variables["services"], &inputs.variables["services"]).await;
        checked.map_err(|error| error.to_string())?;
    }
    if let Some(keys) = &task.keys_input {
        let value = read_keys(watcher, keys).await?;
        hidden::check_keys(client, keys, &before.variables["consul_kv"], &value)
            .await
            .map_err(|error| error.to_string())?;
        inputs.variables["consul_kv"] = value;
    }
    if let Some(progress) = &inputs.progress {
        inputs.variables[WITNESS] = progress.text().into();
    }
    Ok(inputs)
}

fn give(variables: &mut Value, services: &instance::Services, input: &Services) {
    variables["services"] = objects(services, input);
    if input.include_ports {
        variables["service_ports"] =
            services.iter().map(|(key, instance)| (key.clone(), json!(instance.ports))).collect();
    }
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
    outlook: &Outlook,
    before: &Before<'_>,
    inputs: &mut Inputs,
) -> Result<instance::Services, Error> {
    let (journal, options) = (&outlook.journal, &condition.options);
    let (event, applied) = (options.view.event, journal.acknowledged(APPLIED).await?);
    let from = match before.progress {
        Some(progress) if progress.was_for(event) => progress.from,
        // Someone has taken the witness out of the state, to go on from the journal as it is.
        None if before.variables.get(WITNESS).is_some() => 0,
        _ => applied,
    };
    let view = View { from, ..options.view.clone() };

    let mut held = None;
    if !task.after.is_empty() {
        held = Some(still_held(watcher, task, outlook.departures(journal.acknowledged(RELEASED).await?).await?).await?);
    }
    inputs.held_from = held.iter().flatten().next().map(|entry| entry.at.sequence);
    let mut services = outlook.services(&view, held.as_deref());
    if let Some(shown) = before.shown.filter(|_| event.is_none() && held.is_some()) {
        // Holding must not bring back an instance that the module does not have.
        services.retain(|_, instance| outlook.seen.lists(instance) || shown.contains(&instance.identity()));
    }
    inputs.shown = services.values().map(|instance| instance.identity()).collect();

    let marks = (event.is_none() && options.max_deregistrations.is_some())
        .then(|| services.values().map(|one| mark(one)).collect());
    if options.max_deregistrations.is_some() {
        let waiting = BTreeSet::from_iter(held.iter().flatten().map(|entry| entry.at.sequence));
        let leaving = match (event, before.progress.and_then(|progress| progress.shown.as_ref()), &marks) {
            (None, Some(had), Some(has)) => leaving(had, has, outlook, before.variables),
            (Some(Kind::Register), ..) => Vec::new(),
            (Some(_), ..) => {
                let new =
                    outlook.events(&view).into_iter().filter(|event| event.sequence > applied && view.counts(event));
                new.filter(|event| !waiting.contains(&event.sequence)).map(|event| event.key).collect()
            }
            (None, ..) => {
                let new = outlook
                    .departures(applied)
                    .await?
                    .into_iter()
                    .filter(|entry| !waiting.contains(&entry.at.sequence));
                new.map(|entry| entry.change.instance.key()).collect()
            }
        };
        check_limit(options.max_deregistrations, leaving)?;
    }
    inputs.progress = progress::is_kept(task).then(|| Progress::new(outlook.stored.witness(), event, from, marks));
    Ok(services)
}

/// The instances that the module had and would lose, other than for their health or by a narrower selector.
fn leaving(had: &BTreeSet<String>, has: &BTreeSet<String>, outlook: &Outlook, variables: &Value) -> Vec<String> {
    let registered = outlook.known.all().filter(|tracked| tracked.away_since.is_none());
    let registered = BTreeSet::from_iter(registered.map(|tracked| mark(&tracked.instance)));
    let count = had.difference(has).filter(|mark| !registered.contains(*mark)).count();
    // The state has only their marks. The last run's variables name them, if it was made here.
    let keys = BTreeSet::from_iter(
        outlook.known.all().filter(|tracked| tracked.away_since.is_none()).map(|one| one.instance.key()),
    );
    let named = variables["services"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, _)| key.clone())
        .filter(|key| !keys.contains(key));
    named.chain(std::iter::repeat("…".into())).take(count).collect()
}

/// The deregistrations among `entries` for which a task in `after` has not succeeded yet.
async fn still_held(watcher: &Watcher, task: &Task, mut entries: Vec<Entry>) -> Result<Vec<Entry>, Error> {
    let life = |instance: &Arc<Instance>| (instance.identity(), instance.created);
    let mut owed = BTreeSet::new();
    for other in task.after.iter().filter(|_| !entries.is_empty()).filter_map(|name| watcher.trackings.get(name)) {
        // It has either not seen the instance leave, or not finished with that.
        let mut other = other.lock().await;
        other.load().await?;
        let other = { other }.outlook().await?;
        owed.extend(other.known.all().map(|known| life(&known.instance)));
        owed.extend(departed(&other.departures(other.journal.acknowledged(APPLIED).await?).await?).iter().map(life));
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
