//! Reads `task` blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::block::Block;
use super::condition::{self, Condition, TaskCondition};
use super::credentials::without_credentials;
use super::drift::{self, DriftSettings};
use super::driver::{CLOUD_NOT_SUPPORTED, Driver};
use super::legacy_services::{self, ServiceBlocks};
use super::provider::{self, Provider, Providers};
use super::services::ServicesSettings;
use super::syntax::Location;
use super::value_settings::ConsulKvSettings;
use super::{coerce, kubernetes, variables};
use crate::events::services::entry::Kind;
use crate::events::services::quiescence::QuietPeriod;
use crate::events::services::selector::{Health, Names};
use crate::hcl::writer::is_identifier;

pub const DEFAULT_BUFFER: QuietPeriod = QuietPeriod { min: Duration::from_secs(5), max: Duration::from_secs(20) };
pub const DEFAULT_TAKEOVER_WAIT: Duration = Duration::from_secs(300);
/// A buffer without a `max` gets this many times its `min`.
const BUFFER_MAX_FACTOR: u32 = 4;
const MAX_NAME_LENGTH: usize = 100;
const SIGNATURE_DIGITS: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Isolation {
    /// All elements share the task's state.
    #[default]
    Task,
    /// Each new element gets a state of its own.
    Element,
}

impl Isolation {
    const CHOICES: [(&str, Self); 2] = [("task", Self::Task), ("element", Self::Element)];
}

/// Which plans wait for `task approve`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Approval {
    #[default]
    Never,
    /// Only the plans that destroy something.
    Destroy,
    Always,
}

impl Approval {
    const CHOICES: [(&str, Self); 3] = [("never", Self::Never), ("destroy", Self::Destroy), ("always", Self::Always)];
}

/// A task as its configuration describes it.
///
/// Its `Debug` form holds secrets. That form exists for [`Self::signature`], and must never be logged.
#[derive(Clone, Debug)]
pub struct Task {
    pub name: String,
    /// The name of its workspace, its journal and its lock. After a rename, this is still the original name.
    pub storage_name: String,
    pub driver: Arc<Driver>,
    pub isolation: Isolation,
    pub approval: Approval,
    pub drift: Option<DriftSettings>,
    pub timeout: Option<Duration>,
    /// How long a new leader waits for a silent watcher that has a run under way.
    pub takeover_wait: Duration,
    pub description: String,
    pub enabled: bool,
    pub module: String,
    pub version: Option<String>,
    pub folder: PathBuf,
    pub providers: Vec<Arc<Provider>>,
    pub variables: BTreeMap<String, Value>,
    /// The names of the variables whose values are hidden in logs and records.
    pub secret_variables: BTreeSet<String>,
    pub buffer: QuietPeriod,
    pub condition: Condition,
    /// Whether the condition's data is also passed to the module.
    pub condition_is_input: bool,
    /// Services that are passed to the module, but do not make the task run.
    pub services_input: Option<ServicesSettings>,
    /// Keys that are passed to the module, but do not make the task run.
    pub keys_input: Option<ConsulKvSettings>,
    /// The tasks that must have handled a deregistration successfully before this one sees it.
    pub after: Vec<String>,
    pub(super) location: Location,
}

/// The top-level settings that tasks inherit or refer to.
pub struct InheritedSettings {
    pub driver: Arc<Driver>,
    pub working_dir: PathBuf,
    pub buffer: QuietPeriod,
    pub providers: Providers,
    pub service_blocks: ServiceBlocks,
}

impl Task {
    /// Returns the condition if the task has a journal: a `services` condition, or another kind with `event`.
    pub fn services_condition(&self) -> Option<&ServicesSettings> {
        match &self.condition {
            Condition::Services(services) => Some(services),
            _ => None,
        }
    }

    pub fn event(&self) -> Option<Kind> {
        self.services_condition()?.options.view.event
    }

    /// Whether the task records its position in the journal in its Terraform state.
    ///
    /// A filtered map must never shrink, so its task has to notice if the journal is replaced. `max_deregistrations`
    /// and `after` need to know which instances the module has.
    pub fn keeps_journal_cursor(&self) -> bool {
        let limits_deregistrations =
            self.services_condition().is_some_and(|services| services.options.max_deregistrations.is_some());
        self.event().is_some() || limits_deregistrations || !self.after.is_empty()
    }

    /// Returns a digest that is equal for two tasks that do the same, wherever they stand in the files and whether or
    /// not they are enabled.
    pub fn signature(&self) -> String {
        let normalized = Self { enabled: true, location: Location::default(), ..self.clone() };
        crate::text::digest(format!("{normalized:?}"), SIGNATURE_DIGITS)
    }

    /// Returns a digest of the settings that decide which instances, services and keys the module is given.
    ///
    /// It is stored, so its text must not change from one release to the next.
    pub fn selection_digest(&self) -> String {
        let mut parts = Vec::new();
        let mut keys = self.keys_input.as_ref();
        match &self.condition {
            _ if !self.condition_is_input => {}
            Condition::Services(services) => parts.push(services.selection()),
            Condition::ConsulKv(condition_keys) => keys = Some(condition_keys),
            Condition::CatalogServices(list) => {
                parts.push(json!([list.regexp.as_str(), list.node_meta, list.scope.datacenter, list.scope.namespace]));
            }
            Condition::Schedule(_) => {}
        }
        parts.extend(self.services_input.as_ref().map(ServicesSettings::selection));
        parts.extend(keys.map(|keys| json!([keys.path, keys.recurse, keys.scope.datacenter, keys.scope.namespace])));
        crate::text::digest(Value::from(parts).to_string(), SIGNATURE_DIGITS)
    }

    /// Returns the services that the condition or the module input lists by name. A `regexp` gives none.
    pub fn service_names(&self) -> Vec<String> {
        let condition = self.services_condition().filter(|condition| condition.selector.keys.is_none());
        let Some(services) = condition.or(self.services_input.as_ref()) else {
            return Vec::new();
        };
        match &services.selector.names {
            Names::Listed(names) => names.clone(),
            Names::Matching(_) => Vec::new(),
        }
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} on {}", self.name, without_credentials(&self.module), describe_condition(&self.condition))?;
        if !self.enabled {
            write!(f, " (disabled)")?;
        }
        Ok(())
    }
}

fn describe_condition(condition: &Condition) -> String {
    match condition {
        Condition::Services(services) => {
            let event = services.options.view.event.map_or("any change".into(), Kind::name);
            if let Some(keys) = &services.selector.keys {
                return format!("{event} of the key {}", keys.path);
            }
            match &services.selector.names {
                Names::Listed(names) => format!("{event} of {}", names.join(", ")),
                Names::Matching(pattern) => format!("{event} of /{pattern}/"),
            }
        }
        Condition::CatalogServices(catalog) => format!("services that match /{}/", catalog.regexp),
        Condition::ConsulKv(keys) => format!("the key {}", keys.path),
        Condition::Schedule(cron) => format!("the schedule {}", cron.as_str()),
    }
}

/// Checks a task's name. The error continues a sentence that starts with the name of the setting.
pub fn check_task_name(name: &str) -> Result<(), String> {
    if is_identifier(name) && name.len() <= MAX_NAME_LENGTH {
        return Ok(());
    }
    Err(format!("is {name:?}; start with a letter, and use at most {MAX_NAME_LENGTH} letters, digits, `_` and `-`"))
}

fn parse_name(text: &str) -> Result<String, String> {
    check_task_name(text)?;
    Ok(text.into())
}

/// Returns `None` if the task lacks a valid name or a valid condition.
pub(super) fn read(mut block: Block, inherited: &InheritedSettings) -> Option<Task> {
    block.rename("source", "module");
    block.rename("source_input", "module_input");
    block.require("name");
    block.require("module");
    refuse_cloud_settings(&mut block);

    let name = block.parsed("name", parse_name).unwrap_or_default();
    let legacy_services = legacy_services::read_task_services(&mut block, &inherited.service_blocks);
    let task_condition = condition::read_condition(&mut block, legacy_services.as_ref());
    let condition = task_condition.as_ref().map(|task_condition| &task_condition.condition);
    let module_inputs = condition::read_module_inputs(&mut block, condition, legacy_services);

    let is_valid = task_condition.is_some() && !name.is_empty();
    // A placeholder stands in for a wrong condition, so that the other settings are still checked.
    let placeholder =
        TaskCondition { condition: Condition::ConsulKv(ConsulKvSettings::default()), is_module_input: false };
    let mut task_condition = task_condition.unwrap_or(placeholder);
    let after = block.checked_list("after", check_task_name);
    // An instance fails its check before it leaves, and must not be removed for that before it has been drained.
    if !after.is_empty()
        && let Condition::Services(services) = &mut task_condition.condition
        && !services.sluice_only_settings.contains_key("health")
    {
        services.options.view.health = Health::Any;
    }
    let variables = variables::read(&mut block);
    let task = Task {
        description: block.text("description").unwrap_or_default(),
        enabled: block.flag("enabled").unwrap_or(true),
        module: block.text("module").unwrap_or_default(),
        version: block.text("version"),
        folder: block.path("working_dir").unwrap_or_else(|| inherited.working_dir.join(&name)),
        providers: provider::read_task_providers(&mut block, &inherited.providers),
        buffer: read_buffer(block.merged_block("buffer_period"), inherited.buffer),
        after,
        isolation: block.choice("isolation", &Isolation::CHOICES).unwrap_or_default(),
        approval: block.choice("approval", &Approval::CHOICES).unwrap_or_default(),
        drift: drift::read(&mut block),
        timeout: block.duration("timeout").filter(|timeout| !timeout.is_zero()),
        takeover_wait: block.duration("takeover_wait").unwrap_or(DEFAULT_TAKEOVER_WAIT),
        variables: variables.values,
        secret_variables: variables.names_in_files,
        driver: inherited.driver.clone(),
        storage_name: name.clone(),
        name,
        condition: task_condition.condition,
        condition_is_input: task_condition.is_module_input,
        services_input: module_inputs.services,
        keys_input: module_inputs.keys,
        location: block.location.clone(),
    };

    let module_gets_filtered_map = task.event().is_some() && task.condition_is_input;
    if is_valid && task.isolation == Isolation::Element && !module_gets_filtered_map {
        block.report("isolation = \"element\" needs a condition that has event, and is the module's input");
    }
    if is_valid
        && let Err(problem) = kubernetes::check_task(&task.driver, &task.name, task.isolation == Isolation::Element)
    {
        block.report(problem);
    }
    block.finish();
    is_valid.then_some(task)
}

fn refuse_cloud_settings(task: &mut Block) {
    for key in ["terraform_version", "terraform_cloud_workspace"] {
        for item in task.take_all(key) {
            if !coerce::is_empty(&item.value) {
                let problem = format!("{CLOUD_NOT_SUPPORTED} Remove {key}, which is only for that driver");
                task.report_at(&item.location, problem);
            }
        }
    }
}

/// Reads a `buffer_period` block. A buffer that is turned off has a `min` and a `max` of zero.
pub(super) fn read_buffer(mut block: Block, inherited: QuietPeriod) -> QuietPeriod {
    let enabled = block.flag("enabled");
    let min = block.duration("min");
    let max = block.duration("max");
    block.finish();

    if enabled == Some(false) {
        return QuietPeriod::default();
    }
    if let Some(min) = min {
        return buffer_between(min, max);
    }
    if enabled.is_none() && max.is_none() {
        return inherited;
    }
    if inherited.max.is_zero() {
        // The buffer is turned on for one task while it is off for the others, so there is nothing to inherit.
        return buffer_between(DEFAULT_BUFFER.min, max);
    }
    buffer_between(inherited.min, Some(max.unwrap_or(inherited.max)))
}

/// As in CTS, `max` ends the wait even if it is shorter than `min`.
fn buffer_between(min: Duration, max: Option<Duration>) -> QuietPeriod {
    let max = max.unwrap_or(min * BUFFER_MAX_FACTOR);
    QuietPeriod { min: min.min(max), max }
}
