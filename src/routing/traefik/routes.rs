//! Merges what the instances declare into one configuration.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::tags;
use crate::services::canary::{self, Marking};
use crate::services::instance::Instance;
use crate::text::digest;

/// What a request carries to reach canaries.
pub struct Header {
    pub name: String,
    pub value: String,
}

impl Default for Header {
    fn default() -> Self {
        Self { name: "X-Canary-Flag".into(), value: "1".into() }
    }
}

/// The configuration, and a warning for each instance that is left out of it. The order of `instances` means nothing.
pub fn routing(instances: &[Arc<Instance>], marking: &Marking, header: &Header) -> (Value, Vec<String>) {
    let mut instances: Vec<_> =
        instances.iter().map(|instance| (marking.is_canary(instance), instance.key(), instance)).collect();
    instances.sort_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)));
    let (mut declared, mut warnings, mut stable) = (Vec::new(), Vec::new(), BTreeMap::new());
    for (is_canary, key, instance) in instances {
        let read = tags::parse(&instance.tags).and_then(|own| {
            // Nomad's canary_tags replace all tags, so a canary that only says that it is one has no routers.
            let opted_out = instance.tags.iter().any(|tag| tag.eq_ignore_ascii_case("traefik.enable=false"));
            let bare = is_canary && !opted_out && own.as_ref().is_none_or(|own| *own == json!({}));
            let Some(document) = stable.get(&instance.name).filter(|_| bare).cloned().or(own) else {
                return Ok(Vec::new());
            };
            let parts = ["http", "tcp"]
                .into_iter()
                .filter(|protocol| document.get(protocol).is_some() || (*protocol == "http" && document == json!({})));
            let parts = parts
                .map(|protocol| Declared::new(protocol, &document[protocol], instance, is_canary))
                .collect::<Result<Vec<_>, _>>()?;
            if !is_canary {
                stable.entry(&instance.name).or_insert(document);
            }
            Ok(parts)
        });
        match read {
            Ok(parts) => declared.extend(parts.into_iter().filter(|_| instance.is_passing())),
            Err(problem) => warnings.push(format!("{key} gets no traffic: {problem}")),
        }
    }
    let merged = ["http", "tcp"]
        .map(|protocol| (protocol, merge(&Vec::from_iter(declared.iter().filter(|d| d.protocol == protocol)), header)));
    (merged.into_iter().filter(|(_, section)| *section != json!({})).collect(), warnings)
}

/// What one instance declares for one protocol, with Traefik's defaults filled in.
struct Declared {
    protocol: &'static str,
    /// The name of the canaries' service, and of the service that they stand in for.
    canary: Option<(String, String)>,
    routers: Map<String, Value>,
    /// Each service's options, and this instance as its server.
    services: BTreeMap<String, (Value, Value)>,
    middlewares: Map<String, Value>,
}

fn plain(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-")
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default().trim_end_matches("@consulcatalog")
}

impl Declared {
    fn new(protocol: &'static str, section: &Value, instance: &Instance, is_canary: bool) -> Result<Self, String> {
        let name = plain(&instance.name);
        let part = |part: &str| section[part].as_object().cloned();
        let or_default = |own: Option<Map<_, _>>| own.unwrap_or_else(|| Map::from_iter([(name.clone(), json!({}))]));
        let mut services = BTreeMap::new();
        for (service, declared) in or_default(part("services")) {
            let mut options = declared["loadBalancer"].as_object().cloned().unwrap_or_default();
            let server = server(protocol, options.remove("server").unwrap_or_default(), instance)?;
            services.insert(service, (options.into(), server));
        }
        let mut routers = if protocol == "http" && services.len() == 1 {
            or_default(part("routers"))
        } else {
            part("routers").unwrap_or_default()
        };
        for (router_name, router) in &mut routers {
            if router["rule"].is_null() && protocol == "tcp" {
                return Err(format!("the TCP router {router_name} has no rule"));
            } else if router["rule"].is_null() {
                router["rule"] = format!("Host(`{name}`)").into();
            }
            router["service"] = match (text(&router["service"]), &Vec::from_iter(services.keys())[..]) {
                ("", [only]) => only.as_str().into(),
                ("", _) => return Err(format!("the router {router_name} must name one of the instance's services")),
                (named, _) => named.into(),
            };
        }
        let canary = is_canary.then(|| (plain(&canary::service_name(instance)), name.clone()));
        Ok(Self { protocol, canary, routers, services, middlewares: part("middlewares").unwrap_or_default() })
    }

    /// The name that a router or service of this instance asks for.
    fn wanted(&self, name: &str) -> String {
        match &self.canary {
            Some((own, stable)) if stable == name => own.clone(),
            Some(_) => format!("{name}-canary"),
            None => name.into(),
        }
    }

    /// Equal for two middlewares that do the same, the members of a chain included.
    fn middleware_signature(&self, name: &str, depth: u8) -> Value {
        let Some(own) = self.middlewares.get(name).filter(|_| depth < 4) else { return Value::Null };
        json!([own, self.signatures(&own["chain"]["middlewares"], depth + 1)])
    }

    fn signatures(&self, names: &Value, depth: u8) -> Value {
        names.as_array().into_iter().flatten().map(|name| self.middleware_signature(text(name), depth)).collect()
    }

    fn router_signature(&self, router: &Value) -> String {
        let options = self.services.get(text(&router["service"])).map(|(options, _)| options);
        json!([router, options, self.signatures(&router["middlewares"], 0), self.canary.is_some()]).to_string()
    }
}

fn server(protocol: &str, declared: Value, instance: &Instance) -> Result<Value, String> {
    let mut server = declared.as_object().cloned().unwrap_or_default();
    let port = server.remove("port").and_then(|port| port.as_i64()).unwrap_or(instance.port);
    let scheme = server.remove("scheme").map_or_else(|| "http".into(), |scheme| text(&scheme).to_string());
    let host =
        if instance.address.contains(':') { format!("[{}]", instance.address) } else { instance.address.clone() };
    if !server.contains_key("url") {
        if !(1..=65535).contains(&port) || url::Host::parse(&host).is_err() {
            return Err("it has no usable address and port".into());
        }
        let (field, target) = if protocol == "tcp" {
            ("address", format!("{host}:{port}"))
        } else {
            ("url", format!("{scheme}://{host}:{port}"))
        };
        server.insert(field.into(), target.into());
    }
    Ok(server.into())
}

/// Hands out names: the one asked for while there is one definition, else one for each definition.
#[derive(Default)]
struct Versions(BTreeMap<String, BTreeSet<String>>);

impl Versions {
    fn add(&mut self, wanted: &str, signature: String) {
        self.0.entry(wanted.into()).or_default().insert(signature);
    }

    fn is_disputed(&self, wanted: &str) -> bool {
        self.0.get(wanted).is_some_and(|signatures| signatures.len() > 1)
    }

    /// A reference from an instance that has no definition of its own goes to the first.
    fn name(&self, wanted: &str, signature: &str) -> String {
        match self
            .0
            .get(wanted)
            .filter(|signatures| signatures.len() > 1)
            .and_then(|all| all.get(signature).or(all.first()))
        {
            Some(signature) => format!("{wanted}-{}", digest(signature, 8)),
            None => wanted.into(),
        }
    }
}

fn priority(router: &Value) -> i64 {
    router["priority"].as_i64().filter(|priority| *priority != 0).unwrap_or(text(&router["rule"]).len() as i64)
}

fn merge(all: &[&Declared], header: &Header) -> Value {
    let (mut routers, mut services, mut middlewares) = (Versions::default(), Versions::default(), Versions::default());
    let stable = |name| {
        all.iter().filter(|declared| declared.canary.is_none()).filter_map(move |declared| declared.routers.get(name))
    };
    let mut routed = Vec::new();
    for declared in all {
        declared
            .middlewares
            .keys()
            .for_each(|name| middlewares.add(name, declared.middleware_signature(name, 0).to_string()));
        for (name, router) in &declared.routers {
            // TCP has no header, so under the stable rule a canary would take everyone's connections.
            if !(declared.protocol == "tcp"
                && declared.canary.is_some()
                && stable(name).any(|other| other["rule"] == router["rule"]))
            {
                routers.add(&declared.wanted(name), declared.router_signature(router));
                routed.push((*declared, name, router));
            }
        }
    }

    // A disputed router has servers of its own, so that each rule reaches only the instances that declared it.
    let pool = |declared: &Declared, router: Option<(&String, &Value)>, options: &Value| {
        let disputed = router.filter(|(name, _)| routers.is_disputed(&declared.wanted(name)));
        json!([options, disputed.map(|(_, router)| declared.router_signature(router))]).to_string()
    };
    let mut members = Vec::new();
    for declared in all {
        for (service, (options, server)) in &declared.services {
            let users: Vec<_> =
                declared.routers.iter().filter(|(_, router)| text(&router["service"]) == service).map(Some).collect();
            for user in if users.is_empty() { vec![None] } else { users } {
                let (wanted, signature) = (declared.wanted(service), pool(declared, user, options));
                services.add(&wanted, signature.clone());
                members.push((wanted, signature, options, server));
            }
        }
    }

    let mut section = json!({});
    for (wanted, signature, options, server) in members {
        let balancer = &mut section["services"][services.name(&wanted, &signature)]["loadBalancer"];
        let mut servers = balancer["servers"].as_array().cloned().unwrap_or_default();
        servers.extend((!servers.contains(server)).then(|| server.clone()));
        *balancer = options.clone();
        balancer["servers"] = servers.into();
    }
    let rename = |declared: &Declared, names: Option<&mut Value>, depth| {
        for name in names.and_then(Value::as_array_mut).into_iter().flatten() {
            *name = middlewares.name(text(name), &declared.middleware_signature(text(name), depth).to_string()).into();
        }
    };
    for declared in all {
        for (name, middleware) in &declared.middlewares {
            let mut middleware = middleware.clone();
            rename(declared, middleware.pointer_mut("/chain/middlewares"), 0);
            section["middlewares"][middlewares.name(name, &declared.middleware_signature(name, 0).to_string())] =
                middleware;
        }
    }
    for (declared, name, original) in routed {
        let (mut router, service) = (original.clone(), text(&original["service"]));
        rename(declared, router.get_mut("middlewares"), 0);
        router["service"] = match declared.services.get(service) {
            Some((options, _)) => {
                services.name(&declared.wanted(service), &pool(declared, Some((name, original)), options))
            }
            None => services.name(service, ""),
        }
        .into();
        if declared.canary.is_some() && declared.protocol == "http" {
            // Just above its stable twin, so that it does not outrank the more specific routers of other services.
            router["priority"] =
                stable(name).chain([original]).map(priority).max().unwrap_or(0).saturating_add(1).into();
            let matcher = if original["ruleSyntax"] == "v2" { "Headers" } else { "Header" };
            router["rule"] =
                format!("({}) && {matcher}(`{}`, `{}`)", text(&original["rule"]), header.name, header.value).into();
        }
        section["routers"][routers.name(&declared.wanted(name), &declared.router_signature(original))] = router;
    }
    section
}
