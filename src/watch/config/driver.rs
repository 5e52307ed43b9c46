//! Reads `driver "terraform"`, which says what program to run and where it keeps its states.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::block::Block;
use super::syntax::Node;
use crate::text::version_numbers;

/// A backend's type and settings.
pub type Backend = (String, Value);

pub const CLOUD_NOT_SUPPORTED: &str = "Terraform Cloud is not supported.";

const BACKENDS_WITHOUT_WORKSPACES: [&str; 3] = ["http", "artifactory", "etcd"];
pub const MIN_TERRAFORM_VERSION: [u32; 3] = [1, 4, 0];

#[derive(Debug)]
pub struct Driver {
    /// The program, or its folder.
    pub path: Option<PathBuf>,
    pub version: Option<String>,
    /// Whether Terraform's output is logged even when the run succeeds.
    pub log: bool,
    pub persist_log: bool,
    pub backend: Backend,
    /// Where release 0.1.0 kept the states, if that differs from `backend`.
    pub former_backend: Option<Backend>,
    pub required_providers: BTreeMap<String, Value>,
}

/// Returns the driver, and its `working_dir`. Older configurations set that here, and newer ones at the top level.
pub fn read(root: &mut Block, kv_path: &str) -> (Driver, Option<String>) {
    let mut block = take_terraform_driver(root);

    let configured_backend = read_backend(&mut block);
    // Release 0.1.0 appended `/terraform` even to a path that already ended in it.
    let appended_path = format!("{}/terraform", kv_path.trim_end_matches('/'));
    let state_path = if kv_path.ends_with("/terraform") { kv_path } else { &appended_path };
    let backend = with_consul_defaults(configured_backend.clone(), state_path);
    let former_backend = with_consul_defaults(configured_backend, &appended_path);

    let required_providers = read_required_providers(&mut block);
    let driver = Driver {
        path: block.path("path"),
        version: block.parsed("version", parse_exact_version),
        log: block.flag("log").unwrap_or(false),
        persist_log: block.flag("persist_log").unwrap_or(false),
        former_backend: (former_backend != backend).then_some(former_backend),
        backend,
        required_providers,
    };
    if let Some(version) = &driver.version
        && version_numbers(version).is_none_or(|numbers| numbers < MIN_TERRAFORM_VERSION)
    {
        block.warn(format!("the driver's version is {version}, and Sluice needs 1.4 or later; raise or remove it"));
    }
    let working_dir = block.text("working_dir");
    block.finish();
    (driver, working_dir)
}

/// Merges all `driver "terraform"` blocks, and reports any other driver.
fn take_terraform_driver(root: &mut Block) -> Block {
    let mut terraform_blocks = Vec::new();
    for block in root.labelled_blocks("driver") {
        if block.name.eq_ignore_ascii_case("terraform") {
            terraform_blocks.push(block);
        } else if block.name == "terraform-cloud" {
            block.report(format!(
                "{CLOUD_NOT_SUPPORTED} Use driver \"terraform\", and move each task's state to its backend"
            ));
        } else {
            block.report(format!("there is no driver {:?}; use driver \"terraform\"", block.name));
        }
    }
    root.merge("driver \"terraform\"", terraform_blocks)
}

/// Returns the type of the last `backend` block, with the settings of all blocks of that type.
fn read_backend(driver: &mut Block) -> Backend {
    let blocks = driver.labelled_blocks("backend");
    let Some(last) = blocks.last() else {
        return ("consul".into(), json!({}));
    };
    if ["remote", "cloud"].contains(&last.name.as_str()) {
        last.report(format!("{CLOUD_NOT_SUPPORTED} Use another backend than {:?}", last.name));
    }
    if BACKENDS_WITHOUT_WORKSPACES.contains(&last.name.as_str()) {
        last.report(format!("the backend {:?} has no workspaces, and each task needs one; use another", last.name));
    }
    let mut settings = serde_json::Map::new();
    for block in blocks.iter().filter(|block| block.name == last.name) {
        if let Value::Object(block_settings) = Node::Object(block.items.clone()).to_json() {
            settings.extend(block_settings);
        }
    }
    (last.name.clone(), settings.into())
}

/// Adds CTS's defaults to a `consul` backend. Other backends stay as they are.
fn with_consul_defaults(backend: Backend, state_path: &str) -> Backend {
    let (backend_type, mut settings) = backend;
    if backend_type == "consul"
        && let Value::Object(fields) = &mut settings
    {
        fields.entry("path").or_insert(state_path.into());
        fields.entry("gzip").or_insert(Value::Bool(true));
    }
    (backend_type, settings)
}

fn read_required_providers(driver: &mut Block) -> BTreeMap<String, Value> {
    let mut requirements = BTreeMap::new();
    for item in driver.merged_block("required_providers").items {
        let requirement = match item.value.to_json() {
            // JSON that was converted from HCL 1 wraps each object in a list.
            Value::Array(mut elements) if elements.len() == 1 => elements.remove(0),
            other => other,
        };
        requirements.insert(item.key, requirement);
    }
    requirements
}

fn parse_exact_version(text: &str) -> Result<String, String> {
    let version = text.trim_start_matches('v');
    if version_numbers(version).is_none() {
        return Err(format!("is {text:?}; it must be an exact version such as \"1.9.8\""));
    }
    Ok(version.into())
}
