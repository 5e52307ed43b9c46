//! Reads the configuration of `watch`, which is that of Consul-Terraform-Sync (CTS), with the same defaults and the
//! same older spellings.
//!
//! `syntax` parses the files into a tree, and `block` takes typed values out of that tree. Most of the other modules
//! read one kind of block each.

mod api;
mod api_json;
mod block;
mod coerce;
mod condition;
mod conflicts;
mod connections;
mod credentials;
mod drift;
mod driver;
mod event_conditions;
pub mod kubernetes;
mod legacy_services;
mod logging;
mod notification;
mod provider;
mod registration;
mod services;
mod syntax;
mod task;
mod tfvars;
mod value_settings;
mod variables;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use api::{Api, Tls};
pub use api_json::{read_task_definition, refuse_hidden_values};
use block::Block;
pub use condition::Condition;
pub use conflicts::check_conflicts;
pub use connections::NO_VAULT_MESSAGE;
pub use credentials::{HIDDEN, without_credentials};
pub use drift::{DriftAction, DriftSettings};
pub use driver::{Backend, Driver, MIN_TERRAFORM_VERSION};
pub use logging::Syslog;
pub use notification::{MessageFormat, Notification, Topic, parse_signing_key, parse_webhook_url};
pub use provider::Provider;
pub use registration::Registration;
pub use services::{ServicesSettings, WrittenAs};
use syntax::Item;
pub use task::{Approval, Isolation, Task, check_task_name};
use tracing::Level;
pub use value_settings::{CatalogServicesSettings, ConsulKvSettings};

use crate::clients::http::Transport;
use crate::clients::settings::Settings;
use crate::clients::{consul, vault};
use crate::events::catalog::parse_key_path;

const DEFAULT_KV_PATH: &str = "consul-terraform-sync";
const DEFAULT_WORKING_DIR: &str = "sync-tasks";
const DEFAULT_MAX_CONCURRENT_TASKS: usize = 4;

pub struct Config {
    /// Names this watcher in Consul's list of sessions.
    pub id: Option<String>,
    pub log_level: Level,
    pub syslog: Option<Syslog>,
    pub registration: Option<Registration>,
    pub api: Api,
    pub working_dir: PathBuf,
    pub max_concurrent_tasks: usize,
    pub consul: Settings,
    /// The cluster that keeps the journals, if it is not the one that has the services.
    pub journal: Option<Settings>,
    pub transport: Transport,
    pub vault: Option<vault::Connection>,
    /// The most connections that blocking queries on services may hold.
    pub max_connections: usize,
    /// The path in Consul's KV store under which Terraform's states and the locks are kept.
    pub kv_path: String,
    pub driver: Arc<Driver>,
    pub tasks: Vec<Task>,
    pub notifications: Vec<Notification>,
    /// Messages about settings that are accepted, but may not do what their author expects.
    pub warnings: Vec<String>,
    /// Kept so that a task that is created through the API inherits the same settings as one in a file.
    inherited: task::InheritedSettings,
}

/// Where a configuration is read from.
#[derive(Clone, Default)]
pub struct ConfigPaths {
    pub folders: Vec<PathBuf>,
    pub files: Vec<PathBuf>,
}

/// Reads all files as one configuration. The error has one line for each problem.
pub fn load(config_paths: &ConfigPaths) -> Result<Config, String> {
    let mut paths = Vec::new();
    for folder in &config_paths.folders {
        paths.extend(config_files_in(folder)?);
    }
    paths.extend(config_paths.files.iter().cloned());

    let mut items = Vec::new();
    let mut problems = Vec::new();
    for path in &paths {
        match syntax::parse_file(path) {
            Ok(file_items) => items.extend(file_items),
            Err(problem) => problems.push(problem),
        }
    }
    if !problems.is_empty() {
        return Err(problems.join("\n"));
    }
    from_items(items)
}

/// Lists the `.hcl` and `.json` files that are directly in `folder`, sorted by name.
fn config_files_in(folder: &Path) -> Result<Vec<PathBuf>, String> {
    let entries = std::fs::read_dir(folder).map_err(|error| format!("cannot read {}: {error}", folder.display()))?;
    let mut paths = Vec::new();
    for entry in entries.flatten() {
        let path = entry.path();
        let has_config_extension = path.extension().is_some_and(|extension| extension == "hcl" || extension == "json");
        if has_config_extension && path.is_file() {
            paths.push(path);
        }
    }
    paths.sort();
    Ok(paths)
}

fn from_items(items: Vec<Item>) -> Result<Config, String> {
    let parsed = block::read_root("the configuration", items, |root| Some(read_config(root)))?;
    Ok(Config { warnings: parsed.warnings, ..parsed.value })
}

fn read_config(mut root: Block) -> Config {
    root.rename("provider", "terraform_provider");
    let mut consul_block = root.merged_block("consul");
    let kv_path = consul_block.parsed("kv_path", parse_key_path).unwrap_or_else(|| DEFAULT_KV_PATH.into());
    let (driver, driver_working_dir) = driver::read(&mut root, &kv_path);
    let working_dir = root.text("working_dir").or(driver_working_dir);
    let working_dir = PathBuf::from(working_dir.as_deref().unwrap_or(DEFAULT_WORKING_DIR));

    let inherited = task::InheritedSettings {
        driver: Arc::new(driver),
        working_dir: working_dir.clone(),
        buffer: task::read_buffer(root.merged_block("buffer_period"), task::DEFAULT_BUFFER),
        providers: provider::read_all(root.labelled_blocks("terraform_provider")),
        service_blocks: legacy_services::read_service_blocks(root.blocks("service")),
    };
    let tasks = read_tasks(&mut root, &inherited);

    let task_names: Vec<_> = tasks.iter().map(|task| task.name.as_str()).collect();
    let notifications = notification::read_all(&mut root, &task_names);

    let uses_vault = inherited.providers.values().any(|provider| provider.uses_vault);
    if uses_vault && inherited.driver.persist_log {
        root.warn(
            "persist_log is off for tasks with secrets from Vault, because providers write those secrets to the log",
        );
    }

    let needs_vault = uses_vault || notifications.iter().any(Notification::uses_vault);
    let id = root.text("id");
    let config = Config {
        registration: registration::read(&mut consul_block, id.clone()),
        id,
        log_level: logging::read_level(&mut root),
        syslog: logging::read_syslog(root.merged_block("syslog")),
        api: api::read(&mut root, &working_dir),
        max_concurrent_tasks: root
            .parsed("max_concurrent_tasks", parse_slot_count)
            .unwrap_or(DEFAULT_MAX_CONCURRENT_TASKS),
        working_dir,
        consul: connections::read_consul(&mut consul_block),
        journal: connections::read_journal(root.merged_block("journal")),
        transport: connections::read_transport(consul_block.merged_block("transport")),
        vault: connections::read_vault(root.merged_block("vault"), needs_vault),
        max_connections: consul_block.number("max_connections").unwrap_or(consul::DEFAULT_MAX_CONNECTIONS),
        kv_path: kv_path.trim_end_matches('/').into(),
        driver: inherited.driver.clone(),
        tasks,
        notifications,
        warnings: Vec::new(),
        inherited,
    };
    ignore_enterprise_settings(&mut root);
    // This setting chooses a stand-in for Terraform in CTS's own tests. It is accepted and has no effect.
    root.text("client_type");
    consul_block.finish();
    root.finish();
    config
}

/// Reads every task, and reports the conflicts between them. Returns no tasks if one of them cannot be read.
fn read_tasks(root: &mut Block, inherited: &task::InheritedSettings) -> Vec<Task> {
    let mut tasks = Vec::new();
    let mut all_readable = true;
    for block in root.blocks("task") {
        match task::read(block, inherited) {
            Some(task) => tasks.push(task),
            None => all_readable = false,
        }
    }
    // An unreadable task may be the one that another names in `after`, so a search for conflicts would mislead.
    if !all_readable {
        return Vec::new();
    }
    for conflict in conflicts::find(&tasks) {
        root.report_at(conflict.location, conflict.problem);
    }
    tasks
}

fn parse_slot_count(text: &str) -> Result<usize, String> {
    match coerce::number::<u16>(text) {
        Ok(count) if count > 0 => Ok(count.into()),
        _ => Err("must be 1 or more".into()),
    }
}

/// Accepts the settings of CTS Enterprise, and warns that they have no effect.
fn ignore_enterprise_settings(root: &mut Block) {
    let mut ignored = Vec::new();
    for key in ["license", "license_path"] {
        if root.has(key) {
            ignored.push(key);
        }
        root.take_all(key);
    }

    let mut high_availability = root.merged_block("high_availability");
    let enabled = high_availability.flag("enabled");
    if enabled.unwrap_or(!high_availability.items.is_empty()) {
        ignored.push("high_availability");
    }

    if !ignored.is_empty() {
        root.warn(format!(
            "Sluice needs none of {}: it requires no licence, and a second watcher becomes a standby by itself. \
             These settings are ignored",
            ignored.join(", ")
        ));
    }
}

#[cfg(test)]
mod reference_test;
#[cfg(test)]
pub(super) mod tests;
