//! `task` blocks.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::Driver;
use super::block::{Block, Read};
use super::condition::{self, Condition, Keys, ServiceBlock, Services};
use super::provider::Provider;
use super::syntax::{Node, Place};
use crate::hcl_text::is_identifier;
use crate::services::entry::Kind;
use crate::services::quiescence::Wait;
use crate::services::selector::{Names, check_service_name};

/// Names that a module call has for itself.
const RESERVED: [&str; 10] = [
    "services",
    "consul_kv",
    "catalog_services",
    "source",
    "version",
    "providers",
    "count",
    "for_each",
    "depends_on",
    "lifecycle",
];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Isolation {
    /// All elements share the task's state.
    #[default]
    Task,
    /// Each new element gets a state of its own.
    Element,
}

/// Which plans wait for `task approve`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Approval {
    #[default]
    Never,
    Destroy,
    Always,
}

/// Its `Debug` form holds secrets, and is only for [`Self::signature`].
#[derive(Clone, Debug)]
pub struct Task {
    pub name: String,
    /// The name of its workspace, its journal and its lock. It is `name` unless the task was renamed.
    pub stored_as: String,
    pub driver: Arc<Driver>,
    pub isolation: Isolation,
    pub approval: Approval,
    pub timeout: Option<Duration>,
    pub description: String,
    pub enabled: bool,
    pub module: String,
    pub version: Option<String>,
    pub folder: PathBuf,
    pub providers: Vec<Provider>,
    pub variables: BTreeMap<String, Value>,
    pub buffer: Wait,
    pub condition: Condition,
    pub condition_is_input: bool,
    /// Inputs that do not make the task run.
    pub services_input: Option<Services>,
    pub keys_input: Option<Keys>,
    /// Tasks that must have succeeded for a deregistration before this one sees it.
    pub after: Vec<String>,
    at: Place,
}

pub struct Shared {
    pub driver: Arc<Driver>,
    pub working_dir: PathBuf,
    pub buffer: Wait,
    pub providers: Vec<Provider>,
    pub services: Vec<ServiceBlock>,
}

impl Task {
    /// The condition, if it is about service instances. Only such a task has a journal.
    pub fn watched(&self) -> Option<&Services> {
        if let Condition::Services(services) = &self.condition { Some(services) } else { None }
    }

    pub fn event(&self) -> Option<Kind> {
        self.watched()?.options.view.event
    }

    /// A map that must never shrink needs its journal to be the same one, and a limit needs something to count from.
    pub fn keeps_progress(&self) -> bool {
        self.event().is_some() || self.watched().is_some_and(|services| services.options.max_deregistrations.is_some())
    }

    /// Equal for two tasks that do the same, wherever they stand in the files and whether or not they are enabled.
    pub fn signature(&self) -> String {
        crate::text::digest(format!("{:?}", Self { enabled: true, at: Place::default(), ..self.clone() }), 32)
    }

    pub fn service_names(&self) -> Vec<String> {
        match self.watched().or(self.services_input.as_ref()).map(|services| &services.selector.names) {
            Some(Names::Listed(names)) => names.clone(),
            _ => Vec::new(),
        }
    }

    fn sees_removals(&self) -> bool {
        self.watched().is_some_and(|services| services.options.view.event != Some(Kind::Register))
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let trigger = match &self.condition {
            Condition::Services(services) => {
                let names = match &services.selector.names {
                    Names::Listed(names) => names.join(", "),
                    Names::Matching(pattern) => format!("/{pattern}/"),
                };
                format!("{} of {names}", services.options.view.event.map_or("any change".into(), Kind::name))
            }
            Condition::CatalogServices(list) => format!("services that match /{}/", list.regexp),
            Condition::ConsulKv(keys) => format!("the key {}", keys.path),
            Condition::Schedule(cron) => format!("the schedule {}", cron.as_str()),
        };
        write!(f, "{}: {} on {trigger}{}", self.name, self.module, if self.enabled { "" } else { " (disabled)" })
    }
}

pub fn check_name(name: &str) -> Read<()> {
    let valid = is_identifier(name) && name.len() <= 100;
    valid
        .then_some(())
        .ok_or_else(|| format!("is {name:?}; start with a letter, and use at most 100 letters, digits, `_` and `-`"))
}

pub fn read_all(blocks: Vec<Block>, shared: &Shared) -> Read<Vec<Task>> {
    let tasks: Vec<_> = blocks.into_iter().map(|block| read(block, shared)).collect::<Read<_>>()?;
    check_together(&tasks).map(|()| tasks)
}

pub fn check_together(tasks: &[Task]) -> Read<()> {
    for (index, task) in tasks.iter().enumerate() {
        if let Some(other) = tasks[..index]
            .iter()
            .find(|other| other.name.eq_ignore_ascii_case(&task.name) || other.folder == task.folder)
        {
            return Err(task.at.error(format!(
                "this task has the name or the working_dir of the task {:?}; give it its own",
                other.name
            )));
        }
        check_after(task, tasks).map_err(|problem| task.at.error(format!("after {problem}")))?;
    }
    Ok(())
}

fn check_after(task: &Task, tasks: &[Task]) -> Read<()> {
    if !task.after.is_empty() && !task.sees_removals() {
        return Err("holds removals, so it needs a services condition whose event is not \"register\"".into());
    }
    let mut ahead: Vec<_> = task.after.iter().collect();
    let mut next = 0;
    while let Some(name) = ahead.get(next) {
        let other = tasks.iter().find(|other| other.name == **name && other.sees_removals());
        let other = other.ok_or_else(|| format!("names {name:?}, which is not a task that runs on deregistrations"))?;
        if other.name == task.name {
            return Err("leads back to this task, which would wait for ever".into());
        }
        ahead.extend(Vec::from_iter(other.after.iter().filter(|name| !ahead.contains(name))));
        next += 1;
    }
    Ok(())
}

pub(super) fn read(mut block: Block, shared: &Shared) -> Read<Task> {
    block.rename("source", "module");
    block.rename("source_input", "module_input");
    let at = block.at.clone();
    let name = block
        .parsed("name", |name| check_name(name).map(|()| name.to_string()))?
        .ok_or_else(|| at.error("task needs name"))?;
    let named = condition::named_services(&block.list("services", check_service_name)?, &shared.services, &at)?;

    let mut conditions = block.labelled("condition")?;
    if conditions.len() > 1 {
        return Err(conditions[1].at.error("a task has one condition; split the task"));
    }
    let given = conditions.pop();
    if named.is_some()
        && given.as_ref().is_some_and(|given| given.name == "services" && (given.has("names") || given.has("regexp")))
    {
        return Err(at.error("the task and its condition both name services; keep the condition's"));
    }
    let (condition, condition_is_input) = match (given, &named) {
        (Some(given), _) => condition::read(given, named.as_ref())?,
        (None, Some(named)) => (Condition::Services(named.clone().into()), true),
        (None, None) => return Err(at.error("task needs a condition block")),
    };

    let (mut services_input, mut keys_input) = (named.filter(|_| !matches!(condition, Condition::Services(_))), None);
    for mut input in block.labelled("module_input")? {
        match (input.name.as_str(), &condition) {
            ("services", Condition::Services(_)) | ("consul-kv", Condition::ConsulKv(_)) => {
                return Err(input.at.error("the condition is of this type too; remove the module_input"));
            }
            ("services", _) if services_input.is_none() => services_input = Some(condition::read_services(&mut input)?),
            ("consul-kv", _) if keys_input.is_none() => keys_input = Some(condition::read_keys(&mut input)?),
            _ => {
                return Err(input
                    .at
                    .error("a task takes one module_input \"services\" and one module_input \"consul-kv\""));
            }
        }
        input.finish()?;
    }

    let mut variables = BTreeMap::new();
    for file in block.list("variable_files", |_| Ok(()))? {
        variables.extend(
            super::variables::read_file(Path::new(&file))
                .map_err(|problem| at.error(format!("variable_files: {problem}")))?,
        );
    }
    variables.extend(block.merged("variables")?.items.into_iter().map(|item| (item.key, Node::to_json(&item.value))));
    if let Some(name) = variables
        .keys()
        .find(|name| !is_identifier(name) || RESERVED.contains(&name.as_str()) || name.starts_with("sluice_"))
    {
        return Err(at.error(format!("{name:?} cannot be the name of a task's variable; rename it")));
    }

    let task = Task {
        description: block.text("description")?.unwrap_or_default(),
        enabled: block.flag("enabled")?.unwrap_or(true),
        module: block.required("module")?,
        version: block.text("version")?,
        folder: block.text("working_dir")?.map_or_else(|| shared.working_dir.join(&name), PathBuf::from),
        providers: providers(&block.list("providers", |_| Ok(()))?, &shared.providers)
            .map_err(|problem| at.error(format!("providers {problem}")))?,
        buffer: super::read_buffer(block.merged("buffer_period")?, shared.buffer)?,
        after: block.list("after", check_name)?,
        isolation: block
            .choice("isolation", &[("task", Isolation::Task), ("element", Isolation::Element)])?
            .unwrap_or_default(),
        approval: block
            .choice(
                "approval",
                &[("never", Approval::Never), ("destroy", Approval::Destroy), ("always", Approval::Always)],
            )?
            .unwrap_or_default(),
        timeout: block.duration("timeout")?.filter(|timeout| !timeout.is_zero()),
        driver: shared.driver.clone(),
        stored_as: name.clone(),
        name,
        variables,
        condition,
        condition_is_input,
        services_input,
        keys_input,
        at,
    };
    if task.isolation == Isolation::Element && (task.event().is_none() || !task.condition_is_input) {
        return Err(task
            .at
            .error("isolation = \"element\" needs a services condition that has event, and is the module's input"));
    }
    block.finish().map(|()| task)
}

fn providers(wanted: &[String], blocks: &[Provider]) -> Read<Vec<Provider>> {
    let mut found = Vec::<Provider>::new();
    for reference in wanted {
        let (name, alias) =
            reference.split_once('.').map_or((reference.as_str(), None), |(name, alias)| (name, Some(alias)));
        check_name(name)?;
        if found.iter().any(|other| other.name == name) {
            return Err(format!("names {name} twice; a task takes one configuration of each provider"));
        }
        found.push(match blocks.iter().rfind(|block| block.name == name && block.alias.as_deref() == alias) {
            Some(block) => block.clone(),
            None if alias.is_none() => Provider { name: name.into(), ..Provider::default() },
            None => return Err(format!("names {reference}, but no terraform_provider block has that alias")),
        });
    }
    Ok(found)
}
