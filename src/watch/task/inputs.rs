//! The variables of one run.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::planner::journal_cursor::JournalCursor;
use super::planner::unit::Unit;
use super::visibility;
use crate::events::catalog::{Catalog, SelectorView};
use crate::events::services::entry::KnownInstances;
use crate::events::services::instance::Services;
use crate::events::services::keys::values_by_element;
use crate::watch::config::{self, Condition, Task, WrittenAs};
use crate::watch::error::Error;
use crate::watch::feed::read_keys;
use crate::watch::terraform::{Folder, JOURNAL_CURSOR_RESOURCE};

/// The module's variables: the condition's value from `unit`, and each `module_input` as Consul has it now.
pub async fn variables(catalog: &Arc<Catalog>, task: &Task, unit: &Unit) -> Result<Value, Error> {
    let mut variables = json!({ "services": {} });
    if task.condition_is_input {
        match &task.condition {
            Condition::Services(condition) => match condition.written_as {
                WrittenAs::Services => set_services(&mut variables, &unit.services, condition),
                WrittenAs::ConsulKv(_) => variables["consul_kv"] = json!(values_by_element(&unit.services)),
                WrittenAs::CatalogServices(_) => {
                    let tags = unit.services.iter().map(|(key, instance)| (key.clone(), json!(instance.tags)));
                    variables["catalog_services"] = tags.collect();
                }
            },
            Condition::CatalogServices(_) => variables["catalog_services"] = unit.value.clone(),
            Condition::ConsulKv(_) => variables["consul_kv"] = unit.value.clone(),
            Condition::Schedule(_) => {}
        }
    }
    if let Some(input) = &task.services_input {
        let mut selector_view = SelectorView::new(catalog, &input.selector);
        selector_view.refresh().await?;
        // A `module_input` has no journal, so no instance is known or held, and the time does not matter.
        let services =
            input.options.view.unfiltered_map(&selector_view.observation, &KnownInstances::default(), Vec::new(), 0);
        set_services(&mut variables, &services, input);
        let last_inputs = Folder::last_inputs(task);
        visibility::check_instances(&selector_view, &last_inputs["services"], &variables["services"]).await?;
    }
    if let Some(keys) = &task.keys_input {
        variables["consul_kv"] = read_keys(&catalog.client, keys).await?;
        let last_inputs = Folder::last_inputs(task);
        visibility::check_keys(&catalog.client, keys, &last_inputs["consul_kv"], &variables["consul_kv"]).await?;
    }
    if task.keeps_journal_cursor() {
        // A destroy has no cursor to write, but the variable must have a value.
        variables[JOURNAL_CURSOR_RESOURCE] =
            unit.cursor.as_ref().map(JournalCursor::to_json).unwrap_or_default().into();
    }
    Ok(variables)
}

fn set_services(variables: &mut Value, services: &Services, block: &config::ServicesSettings) {
    let mut objects = Map::new();
    for (key, instance) in services {
        let mut object = instance.object();
        object.cts_user_defined_meta = block.meta_by_name.get(&instance.name).unwrap_or(&block.meta);
        objects.insert(key.clone(), json!(object));
    }
    variables["services"] = objects.into();
    if block.include_ports {
        variables["service_ports"] =
            services.iter().map(|(key, instance)| (key.clone(), json!(instance.ports))).collect();
    }
}
