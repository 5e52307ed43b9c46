//! What makes a task run, and what its module is given.

use std::collections::BTreeMap;
use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};
use regex_lite::Regex;
use serde_json::Value;

use super::block::{Block, Read};
use super::syntax::Place;
use crate::consul::{Scope, is_addressable};
use crate::services::canary::Marking;
use crate::services::options::{OPTIONS, Options, at_least};
use crate::services::selector::{self, Health, Names, Selector};
use crate::services::view::View;

/// Long enough for a client agent to restart.
const NODE_GRACE: Duration = Duration::from_secs(60);

type Meta = BTreeMap<String, String>;

#[derive(Clone, Debug)]
pub enum Condition {
    Services(Box<Services>),
    CatalogServices(ServiceList),
    ConsulKv(Keys),
    Schedule(Box<Cron>),
}

#[derive(Clone, Debug)]
pub struct Services {
    pub selector: Selector,
    pub options: Options,
    /// Whether the module also gets `service_ports`.
    pub include_ports: bool,
    pub min_instances: usize,
    /// The settings that CTS lacks, as they were given.
    pub extras: BTreeMap<String, Value>,
    /// `cts_user_defined_meta` for every service, and for some by name.
    pub meta: Meta,
    pub meta_by_name: BTreeMap<String, Meta>,
}

#[derive(Clone, Debug)]
pub struct ServiceList {
    pub regexp: Regex,
    pub scope: Scope,
    pub node_meta: Meta,
}

#[derive(Clone, Debug)]
pub struct Keys {
    pub path: String,
    pub recurse: bool,
    pub scope: Scope,
}

/// The older `service { … }`, which refines a name in a task's `services`.
#[derive(Clone, Default)]
pub struct ServiceBlock {
    id: String,
    name: String,
    scope: Scope,
    filter: Option<String>,
    meta: Meta,
}

pub fn key_path(text: &str) -> Read<String> {
    let path = text.trim_start_matches('/');
    is_addressable(path)
        .then(|| path.into())
        .ok_or_else(|| format!("is {text:?}, which is not a path in Consul's KV store"))
}

fn scope(block: &mut Block) -> Read<Scope> {
    Ok(Scope {
        datacenter: block.text("datacenter")?,
        namespace: block.text("namespace")?,
        partition: block.text("partition")?,
    })
}

fn read_regexp(block: &mut Block) -> Read<Option<Regex>> {
    block.take("regexp", |node| selector::regexp(node.to_json().as_str().ok_or("must be text")?))
}

/// The condition, and whether its data is also the module's input.
pub fn read(mut block: Block, named: Option<&Services>) -> Read<(Condition, bool)> {
    block.rename("source_includes_var", "use_as_module_input");
    let mut is_input = block.name != "schedule" && block.flag("use_as_module_input")?.unwrap_or(true);
    let condition = match block.name.as_str() {
        "services" => {
            // The older form names the services in the task.
            let inherited = named.filter(|_| !block.has("names") && !block.has("regexp"));
            is_input |= inherited.is_some();
            let mut services = inherited.cloned().map_or_else(|| read_services(&mut block), Ok)?;
            read_events(&mut block, &mut services)?;
            Condition::Services(services.into())
        }
        "catalog-services" => {
            let listed = named.and_then(|named| match &named.selector.names {
                Names::Listed(names) => Regex::new(
                    &Vec::from_iter(names.iter().map(|name| format!("^{}$", regex_lite::escape(name)))).join("|"),
                )
                .ok(),
                Names::Matching(_) => None,
            });
            let regexp =
                read_regexp(&mut block)?.or(listed).ok_or_else(|| block.at.error("catalog-services needs regexp"))?;
            Condition::CatalogServices(ServiceList {
                regexp,
                scope: scope(&mut block)?,
                node_meta: block.map("node_meta")?,
            })
        }
        "consul-kv" => Condition::ConsulKv(read_keys(&mut block)?),
        "schedule" => Condition::Schedule(
            block.parsed("cron", cron)?.ok_or_else(|| block.at.error("schedule needs cron"))?.into(),
        ),
        other => {
            return Err(block.at.error(format!(
                "there is no condition {other:?}; use services, catalog-services, consul-kv or schedule"
            )));
        }
    };
    block.finish().map(|()| (condition, is_input))
}

pub fn read_keys(block: &mut Block) -> Read<Keys> {
    let path = block.parsed("path", key_path)?.ok_or_else(|| block.at.error("consul-kv needs path"))?;
    Ok(Keys { path, recurse: block.flag("recurse")?.unwrap_or(false), scope: scope(block)? })
}

/// CTS shows only passing instances, unless the filter itself is about health.
fn services(selector: Selector, meta: Meta) -> Services {
    let filters_health = selector.filter.as_ref().is_some_and(|filter| filter.contains("Checks.Status"));
    let view = View { health: if filters_health { Health::Any } else { Health::Passing }, ..View::default() };
    Services {
        selector,
        options: Options { view, node_grace: at_least(NODE_GRACE), max_deregistrations: None },
        include_ports: false,
        min_instances: 0,
        extras: BTreeMap::new(),
        meta,
        meta_by_name: BTreeMap::new(),
    }
}

pub fn read_services(block: &mut Block) -> Read<Services> {
    let extras = extras(block);
    let listed = block.list("names", selector::check_service_name)?;
    let names = match read_regexp(block)? {
        Some(pattern) if listed.is_empty() => Names::Matching(pattern),
        None if !listed.is_empty() => Names::Listed(listed),
        _ => return Err(block.at.error("services needs either names or regexp")),
    };
    let selector = Selector {
        names,
        scope: scope(block)?,
        filter: block.text("filter")?,
        canaries: block.choice("deployment", &[("canary", true), ("stable", false)])?,
        marking: Marking { tag: block.text("canary_tag")?, meta_key: block.text("canary_meta_key")? },
    };
    let mut services = services(selector, block.map("cts_user_defined_meta")?);
    let healths = Vec::from_iter(Health::NAMES.iter().map(|name| (*name, Health::named(name))));
    services.options.view.health = block.choice("health", &healths)?.unwrap_or(services.options.view.health);
    services.include_ports = block.flag("include_ports")?.unwrap_or(false);
    Ok(Services { extras, ..services })
}

fn extras(block: &Block) -> BTreeMap<String, Value> {
    const OTHERS: [&str; 7] =
        ["partition", "deployment", "canary_tag", "canary_meta_key", "health", "include_ports", "min_instances"];
    let is_extra = |key: &str| OTHERS.contains(&key) || OPTIONS.iter().any(|option| option.name == key);
    block.items.iter().filter(|item| is_extra(&item.key)).map(|item| (item.key.clone(), item.value.to_json())).collect()
}

fn read_events(block: &mut Block, services: &mut Services) -> Read<()> {
    services.extras.extend(extras(block));
    services.min_instances = block.number("min_instances")?.unwrap_or(0);
    for option in OPTIONS {
        block.parsed(option.name, |text| option.set(&mut services.options, text))?;
    }
    let View { event, once, skip_initial, retain, .. } = services.options.view;
    if event.is_none() && (once || skip_initial || retain.is_some()) {
        return Err(block.at.error("once, initial and retain need event; set it, or remove them"));
    }
    Ok(())
}

pub fn read_service_block(mut block: Block) -> Read<ServiceBlock> {
    let name = block.required("name")?;
    block.text("description")?;
    let tag = block.text("tag")?.map(|tag| format!("{} in Service.Tags", Value::from(tag)));
    let filter = [block.text("filter")?, tag].into_iter().flatten().reduce(|a, b| format!("({a}) and {b}"));
    let service = ServiceBlock {
        id: block.text("id")?.unwrap_or(name.clone()),
        name,
        scope: scope(&mut block)?,
        filter,
        meta: block.map("cts_user_defined_meta")?,
    };
    block.finish().map(|()| service)
}

/// A task's older `services = [ … ]`.
pub fn named_services(ids: &[String], blocks: &[ServiceBlock], at: &Place) -> Read<Option<Services>> {
    let refined = |id: &String| {
        blocks
            .iter()
            .rfind(|block| block.id == *id)
            .cloned()
            .unwrap_or(ServiceBlock { name: id.clone(), ..ServiceBlock::default() })
    };
    let all: Vec<_> = ids.iter().map(refined).collect();
    let Some(first) = all.first() else { return Ok(None) };
    if all.iter().any(|other| other.scope != first.scope || other.filter != first.filter) {
        return Err(at.error("the service blocks of this task differ in datacenter, namespace or filter, which is not supported; split the task"));
    }
    let names = Names::Listed(all.iter().map(|service| service.name.clone()).collect());
    let selector = Selector { scope: first.scope.clone(), filter: first.filter.clone(), ..Selector::of(names) };
    Ok(Some(Services {
        meta_by_name: all.into_iter().map(|service| (service.name, service.meta)).collect(),
        ..services(selector, Meta::new())
    }))
}

/// CTS reads five fields as usual, six as those plus a year, and seven as seconds first and a year last.
fn cron(text: &str) -> Read<Cron> {
    let full = match text.split_whitespace().count() {
        5 => format!("0 {text} *"),
        6 => format!("0 {text}"),
        _ => text.into(),
    };
    let parser = CronParser::builder().seconds(Seconds::Optional).year(Year::Optional).build();
    parser.parse(&full).map_err(|error| format!("is {text:?}, which is not a cron expression: {error}"))
}
