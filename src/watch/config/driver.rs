//! `driver "terraform"`: the program, and where it keeps state.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::block::{Block, Read};
use super::syntax::Node;

/// A backend's type and settings.
pub type Backend = (String, Value);

pub const NO_CLOUD: &str = "Terraform Cloud is not supported.";

#[derive(Debug)]
pub struct Driver {
    /// The program, or its folder.
    pub path: Option<PathBuf>,
    pub version: Option<String>,
    /// Logs Terraform's output also when it succeeds.
    pub log: bool,
    pub persist_log: bool,
    pub backend: Backend,
    /// Where release 0.1.0 kept the states, if that is another place.
    pub former_backend: Option<Backend>,
    pub required_providers: BTreeMap<String, Value>,
}

/// The driver, and its `working_dir` from before that was a global setting.
pub fn read(top: &mut Block, kv_path: &str) -> (Driver, Option<String>) {
    let (own, others): (Vec<_>, _) =
        top.labelled("driver").into_iter().partition(|driver| driver.name.eq_ignore_ascii_case("terraform"));
    for driver in others {
        driver.problem(match driver.name.as_str() {
            "terraform-cloud" => {
                format!("{NO_CLOUD} Use driver \"terraform\", and move each task's state to its backend")
            }
            other => format!("there is no driver {other:?}; use driver \"terraform\""),
        });
    }
    let mut block = top.joined("driver \"terraform\"", own);
    let (given, deeper) = (read_backend(&mut block), format!("{}/terraform", kv_path.trim_end_matches('/')));
    let backend = with_defaults(given.clone(), if kv_path.ends_with("/terraform") { kv_path } else { &deeper });
    let required = block.merged("required_providers").items;
    let driver = Driver {
        path: block.text("path").map(PathBuf::from),
        version: block.parsed("version", exact_version),
        log: block.flag("log").unwrap_or(false),
        persist_log: block.flag("persist_log").unwrap_or(false),
        former_backend: Some(with_defaults(given, &deeper)).filter(|former| *former != backend),
        backend,
        required_providers: required.into_iter().map(|item| (item.key, one(item.value.to_json()))).collect(),
    };
    if let Some(version) = driver.version.as_ref().filter(|version| numbers(version) < Some([1, 4, 0])) {
        let advice = format!("the driver's version is {version}, and Sluice needs 1.4 or later; raise or remove it");
        block.warn_at(&block.at, advice);
    }
    let working_dir = block.text("working_dir");
    block.finish();
    (driver, working_dir)
}

fn with_defaults(mut backend: Backend, path: &str) -> Backend {
    if let ("consul", Value::Object(settings)) = (backend.0.as_str(), &mut backend.1) {
        settings.entry("path").or_insert(path.into());
        settings.entry("gzip").or_insert(true.into());
    }
    backend
}

/// The type that is named last, with the settings of all blocks of that type.
fn read_backend(block: &mut Block) -> Backend {
    let given = block.labelled("backend");
    let Some(last) = given.last() else { return ("consul".into(), json!({})) };
    if ["remote", "cloud"].contains(&last.name.as_str()) {
        last.problem(format!("{NO_CLOUD} Use another backend than {:?}", last.name));
    }
    let mut settings = serde_json::Map::new();
    for same in given.iter().filter(|other| other.name == last.name) {
        if let Value::Object(own) = Node::Object(same.items.clone()).to_json() {
            settings.extend(own);
        }
    }
    (last.name.clone(), settings.into())
}

/// JSON that was converted from HCL 1 has each object in a list.
fn one(value: Value) -> Value {
    match value {
        Value::Array(mut items) if items.len() == 1 => items.remove(0),
        other => other,
    }
}

fn numbers(version: &str) -> Option<[u32; 3]> {
    let release = version.split(['-', '+']).next()?;
    release.split('.').map(|number| number.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn exact_version(text: &str) -> Read<String> {
    let version = text.trim_start_matches('v');
    numbers(version)
        .map(|_| version.into())
        .ok_or(format!("is {text:?}; it must be an exact version such as \"1.9.8\""))
}
