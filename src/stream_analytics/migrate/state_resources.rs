//! Reads azurerm's Stream Analytics resources from the output of `terraform show -json`.

use std::sync::LazyLock;

use regex_lite::Regex;
use serde_json::Value;

use super::names::TYPE_PREFIX;

/// The number of parts that a job's id has when it is split at `/`, including the empty first one.
const JOB_ID_PARTS: usize = 9;

/// One instance of a Stream Analytics resource of azurerm.
pub struct Resource<'a> {
    pub address: &'a str,
    pub resource_type: &'a str,
    /// The resource's name in the configuration, which need not be its name in Azure.
    pub name: &'a str,
    pub values: &'a Value,
    /// Its `count.index` or `each.key`, or null.
    pub index: &'a Value,
}

impl<'a> Resource<'a> {
    /// Returns `None` for a data source, and for a resource of another type.
    fn from_json(resource: &'a Value) -> Option<Self> {
        let resource_type = resource["type"].as_str()?;
        if resource["mode"] != "managed" || !resource_type.starts_with(TYPE_PREFIX) {
            return None;
        }
        Some(Self {
            address: resource["address"].as_str()?,
            resource_type,
            name: resource["name"].as_str()?,
            values: &resource["values"],
            index: &resource["index"],
        })
    }

    pub fn id(&self) -> &'a str {
        self.values["id"].as_str().unwrap_or_default()
    }

    /// Returns the id of the job that this resource belongs to, in lower case. A child's id starts with its job's.
    pub fn job_key(&self) -> String {
        let parts: Vec<&str> = self.id().split('/').take(JOB_ID_PARTS).collect();
        parts.join("/").to_lowercase()
    }
}

pub fn read_resources(state: &Value) -> Result<Vec<Resource<'_>>, &'static str> {
    // The JSON of a saved plan has the state in `prior_state`.
    let root_module = state["values"].get("root_module").or(state["prior_state"]["values"].get("root_module"));
    let root_module =
        root_module.ok_or("this is not the output of `terraform show -json` for a state that has resources")?;
    let mut resources = Vec::new();
    collect_resources(root_module, &mut resources);
    Ok(resources)
}

fn collect_resources<'a>(module: &'a Value, resources: &mut Vec<Resource<'a>>) {
    resources.extend(array_items(&module["resources"]).iter().filter_map(Resource::from_json));
    for child_module in array_items(&module["child_modules"]) {
        collect_resources(child_module, resources);
    }
}

/// Returns the items of an array, and none for any other value.
pub fn array_items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Turns `module.a["x"].b.c[0]` into `module.a.b.c`.
pub fn without_instance_keys(address: &str) -> String {
    static KEYS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"\[(\d+|"(\\.|[^"\\])*")\]"#).expect("the pattern is valid"));
    KEYS.replace_all(address, "").into()
}
