//! Converts a task to and from the JSON of CTS's API.

use std::path::Path;
use std::time::Duration;

use serde_json::{Map, Value, json};

use super::block::{self, Block};
use super::condition::Condition;
use super::credentials::{HIDDEN, without_credentials};
use super::provider::Provider;
use super::services::{ServicesSettings, WrittenAs};
use super::syntax::{self, Node};
use super::task::{self, Approval, DEFAULT_TAKEOVER_WAIT, Isolation, Task};
use super::value_settings::{CatalogServicesSettings, ConsulKvSettings};
use super::{Config, variables};
use crate::events::services::selector::Names;

/// The types of conditions and module inputs whose spelling differs: first the API's, then that of files.
const TYPE_SPELLINGS: [(&str, &str); 2] = [("catalog_services", "catalog-services"), ("consul_kv", "consul-kv")];

impl Config {
    /// Builds the task that `definition` describes, with the settings that it inherits from this configuration.
    pub fn task_from_definition(&self, definition: &Value) -> Result<Task, String> {
        let mut fields = definition.as_object().ok_or("task must be an object")?.clone();
        if fields.contains_key("variable_files") {
            return Err("variable_files cannot be set through the API, because another watcher's machine may lack \
                        those files; give their values in variables"
                .into());
        }
        for key in ["condition", "module_input"] {
            if let Some(Value::Object(blocks_by_type)) = fields.get_mut(key) {
                use_file_spellings(blocks_by_type);
            }
        }
        let items = syntax::parse("", &Value::Object(fields).to_string())?;
        let parsed = block::read_root("task", items, |block| task::read(block, &self.inherited))?;
        let mut task = parsed.value;
        // `task create` sends the values of `variable_files` among the others, so any of them may be a secret.
        task.secret_variables = task.variables.keys().cloned().collect();
        Ok(task)
    }
}

/// Refuses a task that was read from the API and sent back, with its secrets still missing.
pub fn refuse_hidden_values(task: &Task) -> Result<(), String> {
    let hidden_variable = task.variables.iter().find(|(_, value)| *value == HIDDEN);
    let setting = match hidden_variable {
        Some((name, _)) => format!("the variable {name}"),
        None if task.module.contains(HIDDEN) => "module".into(),
        None => return Ok(()),
    };
    Err(format!("{setting} has {HIDDEN:?}, which the API shows in the place of a secret; give its real value"))
}

fn use_file_spellings(blocks_by_type: &mut Map<String, Value>) {
    for (api_spelling, file_spelling) in TYPE_SPELLINGS {
        if let Some(settings) = blocks_by_type.remove(api_spelling) {
            blocks_by_type.insert(file_spelling.into(), settings);
        }
    }
}

/// Reads a file with one task as a definition for the API. The values of its `variable_files` go into `variables`.
pub fn read_task_definition(path: &Path) -> Result<Value, String> {
    let items = syntax::parse_file(path)?;
    let parsed = block::read_root("a task's file", items, |mut root| {
        let mut tasks = root.blocks("task");
        let has_one_task = tasks.len() == 1;
        if !has_one_task {
            root.report(format!("{} must have exactly one task block", path.display()));
        }
        root.finish();
        if has_one_task { tasks.pop().map(block_to_definition) } else { None }
    })?;
    Ok(parsed.value)
}

fn block_to_definition(mut task: Block) -> Value {
    let values = variables::read(&mut task).values;
    let mut definition = Node::Object(task.items).to_json();
    definition["variables"] = values.into_iter().map(|(name, value)| (name, variables::encode(value))).collect();
    definition
}

impl Task {
    /// Returns the task as the API shows it. Variables may be secrets, so only their names are shown. A setting that
    /// CTS lacks appears only if it is set.
    pub fn to_api_json(&self, enabled: bool) -> Value {
        let providers: Vec<String> = self.providers.iter().map(|provider| provider_reference(provider)).collect();
        let variables: Value = self.variables.keys().map(|name| (name.clone(), HIDDEN)).collect();
        let buffer_period = json!({
            "enabled": !self.buffer.max.is_zero(),
            "min": format_duration(self.buffer.min),
            "max": format_duration(self.buffer.max),
        });
        let module_input = without_nulls(json!({
            "services": self.services_input.as_ref().map(services_json),
            "consul_kv": self.keys_input.as_ref().map(keys_json),
        }));
        let after = if self.after.is_empty() { None } else { Some(&self.after) };
        let isolation = match self.isolation {
            Isolation::Task => None,
            Isolation::Element => Some("element"),
        };
        let approval = match self.approval {
            Approval::Never => None,
            Approval::Destroy => Some("destroy"),
            Approval::Always => Some("always"),
        };
        without_nulls(json!({
            "name": self.name,
            "description": self.description,
            "enabled": enabled,
            "module": without_credentials(&self.module),
            "version": self.version,
            "providers": providers,
            "variables": variables,
            "buffer_period": buffer_period,
            "condition": self.condition_json(),
            "module_input": module_input,
            "after": after,
            "isolation": isolation,
            "approval": approval,
            "drift": self.drift.map(|drift| json!({ "every": format_duration(drift.every), "action": drift.action })),
            "timeout": self.timeout.map(format_duration),
            "takeover_wait": (self.takeover_wait != DEFAULT_TAKEOVER_WAIT).then(|| format_duration(self.takeover_wait)),
        }))
    }

    fn condition_json(&self) -> Value {
        let (condition_type, mut settings) = match &self.condition {
            Condition::Schedule(cron) => return json!({ "schedule": { "cron": cron.as_str() } }),
            Condition::Services(services) => match &services.written_as {
                WrittenAs::Services => ("services", services_json(services)),
                WrittenAs::ConsulKv(keys) => ("consul_kv", with_sluice_only_settings(keys_json(keys), services)),
                WrittenAs::CatalogServices(catalog) => {
                    ("catalog_services", with_sluice_only_settings(catalog_services_json(catalog), services))
                }
            },
            Condition::ConsulKv(keys) => ("consul_kv", keys_json(keys)),
            Condition::CatalogServices(catalog) => ("catalog_services", catalog_services_json(catalog)),
        };
        settings["use_as_module_input"] = self.condition_is_input.into();
        json!({ condition_type: settings })
    }
}

fn services_json(services: &ServicesSettings) -> Value {
    let selector = &services.selector;
    let mut settings = json!({
        "datacenter": selector.scope.datacenter,
        "namespace": selector.scope.namespace,
        "filter": selector.filter,
        "cts_user_defined_meta": services.meta,
    });
    match &selector.names {
        Names::Listed(names) => settings["names"] = json!(names),
        Names::Matching(pattern) => settings["regexp"] = pattern.as_str().into(),
    }
    with_sluice_only_settings(settings, services)
}

fn with_sluice_only_settings(mut settings: Value, services: &ServicesSettings) -> Value {
    for (key, value) in &services.sluice_only_settings {
        settings[key] = value.clone();
    }
    without_nulls(settings)
}

fn keys_json(keys: &ConsulKvSettings) -> Value {
    without_nulls(json!({
        "path": keys.path,
        "recurse": keys.recurse,
        "datacenter": keys.scope.datacenter,
        "namespace": keys.scope.namespace,
    }))
}

fn catalog_services_json(catalog: &CatalogServicesSettings) -> Value {
    without_nulls(json!({
        "regexp": catalog.regexp.as_str(),
        "node_meta": catalog.node_meta,
        "datacenter": catalog.scope.datacenter,
        "namespace": catalog.scope.namespace,
    }))
}

/// Returns `NAME` or `NAME.ALIAS`.
fn provider_reference(provider: &Provider) -> String {
    match &provider.alias {
        Some(alias) => format!("{}.{alias}", provider.name),
        None => provider.name.clone(),
    }
}

/// Writes a duration without spaces, as Go does: `1m30s`.
fn format_duration(duration: Duration) -> String {
    humantime::format_duration(duration).to_string().replace(' ', "")
}

fn without_nulls(mut value: Value) -> Value {
    if let Value::Object(fields) = &mut value {
        fields.retain(|_, field| !field.is_null());
    }
    value
}
