//! Consul-Terraform-Sync's configuration, with its defaults and its older spellings.

mod api;
mod block;
mod condition;
mod provider;
mod representation;
mod syntax;
mod task;
mod variables;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use api::{Api, Tls};
use block::{Block, Read};
pub use condition::{Condition, Keys, ServiceList, Services};
pub use provider::{Provider, Source, TEMPLATE};
pub use representation::{definition_in, without_credentials};
use serde_json::{Value, json};
use syntax::{Node, Place, read_text};
pub use task::{Approval, Isolation, Task, check_name, check_together};
use tracing::Level;

use crate::consul;
use crate::services::quiescence::Wait;
use crate::settings::{self, Settings};

pub struct Config {
    /// Names this watcher in Consul's list of sessions.
    pub id: String,
    pub log_level: Level,
    pub api: Api,
    pub working_dir: PathBuf,
    pub max_concurrent_tasks: usize,
    pub consul: Settings,
    /// The most connections that blocking queries on services may hold.
    pub max_connections: usize,
    /// Where in KV Terraform's state and the locks are.
    pub kv_path: String,
    pub driver: Arc<Driver>,
    pub tasks: Vec<Task>,
    /// What a task that is made later inherits.
    shared: task::Shared,
}

/// Where a configuration is read from.
#[derive(Clone, Default)]
pub struct Files {
    pub folders: Vec<PathBuf>,
    pub files: Vec<PathBuf>,
}

#[derive(Debug)]
pub struct Driver {
    /// The program, or its folder.
    pub path: Option<PathBuf>,
    pub version: Option<String>,
    /// Logs Terraform's output also when it succeeds.
    pub log: bool,
    pub persist_log: bool,
    /// The backend's type and settings.
    pub backend: (String, Value),
    pub required_providers: BTreeMap<String, Value>,
}

pub fn load(Files { folders, files }: &Files) -> Read<Config> {
    let mut paths = Vec::new();
    for folder in folders {
        let listing =
            std::fs::read_dir(folder).map_err(|error| format!("cannot read {}: {error}", folder.display()))?;
        let mut found = Vec::from_iter(listing.filter_map(|entry| Some(entry.ok()?.path())));
        found.retain(|path| {
            path.is_file() && path.extension().is_some_and(|extension| extension == "hcl" || extension == "json")
        });
        found.sort();
        paths.extend(found);
    }
    let mut items = Vec::new();
    for path in paths.iter().chain(files) {
        items.extend(syntax::parse(&path.display().to_string(), &read_text(path)?)?);
    }
    read(Block { name: "the configuration".into(), at: Place::default(), items })
}

fn read(mut top: Block) -> Read<Config> {
    top.rename("provider", "terraform_provider");
    let level = |text: &str| {
        let level = if text.eq_ignore_ascii_case("err") { Ok(Level::ERROR) } else { text.parse() };
        level.map_err(|_| format!("is {text:?}; it must be TRACE, DEBUG, INFO, WARN or ERR"))
    };
    let mut consul = top.merged("consul")?;
    let max_connections = consul.number("max_connections")?.unwrap_or(consul::DEFAULT_CONNECTIONS);
    let (consul, kv_path) = read_consul(consul)?;
    let (driver, old_working_dir) = read_driver(&mut top, &kv_path)?;
    let working_dir =
        PathBuf::from(top.text("working_dir")?.or(old_working_dir).unwrap_or_else(|| "sync-tasks".into()));
    let driver = Arc::new(driver);
    let shared = task::Shared {
        driver: driver.clone(),
        working_dir: working_dir.clone(),
        buffer: read_buffer(
            top.merged("buffer_period")?,
            Wait { min: Duration::from_secs(5), max: Duration::from_secs(20) },
        )?,
        providers: top.labelled("terraform_provider")?.into_iter().map(provider::read).collect::<Read<_>>()?,
        services: top.blocks("service")?.into_iter().map(condition::read_service_block).collect::<Read<_>>()?,
    };
    let tasks = top.blocks("task")?;
    let config = Config {
        id: top.text("id")?.unwrap_or_else(|| "sluice watch".into()),
        log_level: top.parsed("log_level", level)?.unwrap_or(Level::INFO),
        api: api::read(&mut top, &working_dir)?,
        max_concurrent_tasks: top
            .number::<std::num::NonZeroU16>("max_concurrent_tasks")?
            .map_or(4, |limit| limit.get().into()),
        working_dir,
        consul,
        max_connections,
        kv_path,
        driver,
        tasks: Vec::new(),
        shared,
    };
    top.finish()?;
    Ok(Config { tasks: task::read_all(tasks, &config.shared)?, ..config })
}

fn read_buffer(mut block: Block, inherited: Wait) -> Read<Wait> {
    let (enabled, min, max) = (block.flag("enabled")?, block.duration("min")?, block.duration("max")?);
    let wait = match (enabled, min, max) {
        (Some(false), ..) => Ok(Wait::default()),
        (None, None, None) => Ok(inherited),
        (_, Some(min), max) => Wait::new(min, max),
        // Turned on for one task while it is off for the others.
        (_, None, max) if inherited.max.is_zero() => Wait::new(Duration::from_secs(5), max),
        (_, None, max) => Wait::new(inherited.min, max.or(Some(inherited.max))),
    };
    let wait = wait.map_err(|problem| block.at.error(format!("buffer_period.max {problem}")))?;
    block.finish().map(|()| wait)
}

fn read_consul(mut block: Block) -> Read<(Settings, String)> {
    let (mut auth, mut tls, mut registration) =
        (block.merged("auth")?, block.merged("tls")?, block.merged("service_registration")?);
    if !registration.items.is_empty() && registration.flag("enabled")? != Some(false) {
        return Err(block.refuse("service_registration", &registration.at));
    }
    let (user, password) = (auth.text("username")?, auth.text("password")?.unwrap_or_default());
    let authenticates = auth.flag("enabled")? != Some(false);
    let configured = !tls.items.is_empty();
    let given = json!({
        "address": block.text("address")?,
        "token": block.text("token")?,
        "token_file": block.text("token_file")?,
        "http_auth": user.filter(|_| authenticates).map(|user| format!("{user}:{password}")),
        "ssl": tls.flag("enabled")?.or(configured.then_some(true)),
        "ssl_verify": tls.flag("verify")?,
        "ca_file": tls.text("ca_cert")?,
        "ca_path": tls.text("ca_path")?,
        "cert_file": tls.text("cert")?,
        "key_file": tls.text("key")?,
        "tls_server_name": tls.text("server_name")?,
    });
    let kv_path = block.parsed("kv_path", condition::key_path)?.unwrap_or_else(|| "consul-terraform-sync".into());
    [auth, tls, block].into_iter().try_for_each(Block::finish)?;
    Ok((Settings::resolve(consul::SETTINGS, &given, settings::from_process), kv_path.trim_end_matches('/').into()))
}

/// The driver, and its `working_dir` from before that was a global setting.
fn read_driver(top: &mut Block, kv_path: &str) -> Read<(Driver, Option<String>)> {
    let mut block = Block { name: "driver \"terraform\"".into(), at: top.at.clone(), items: Vec::new() };
    for driver in top.labelled("driver")? {
        if driver.name != "terraform" {
            return Err(Block { name: "driver".into(), ..block }.refuse(&driver.name, &driver.at));
        }
        block.items.extend(driver.items);
    }
    let mut backend = ("consul".to_string(), json!({}));
    if let Some(given) = block.labelled("backend")?.pop() {
        if ["remote", "cloud"].contains(&given.name.as_str()) {
            return Err(given
                .at
                .error(format!("backend {:?}: Terraform Cloud is not supported; use another backend", given.name)));
        }
        backend = (given.name, Node::Object(given.items).to_json());
    }
    if let ("consul", Value::Object(settings)) = (backend.0.as_str(), &mut backend.1) {
        settings.entry("path").or_insert(format!("{kv_path}/terraform").into());
        settings.entry("gzip").or_insert(true.into());
    }
    let required = block.merged("required_providers")?.items;
    let driver = Driver {
        path: block.text("path")?.map(PathBuf::from),
        version: block.text("version")?,
        log: block.flag("log")?.unwrap_or(false),
        persist_log: block.flag("persist_log")?.unwrap_or(false),
        backend,
        required_providers: required.into_iter().map(|item| (item.key, item.value.to_json())).collect(),
    };
    let working_dir = block.text("working_dir")?;
    block.finish().map(|()| (driver, working_dir))
}

#[cfg(test)]
pub(super) mod tests;
