//! Traefik's dynamic configuration, made from the instances' own tags.
//!
//! Traefik's catalog provider drops a router on which two instances disagree, as they do while a deployment that
//! changes it is promoted. Here each definition gets its own name and its own instances.

pub mod options;
mod routes;
mod tags;

use std::collections::BTreeMap;

pub use routes::{Header, routing};
use serde_json::Value;

/// The configuration as a file for the file provider. JSON is YAML, so it is to be saved as `.yml`.
pub fn file(document: &Value) -> String {
    // Traefik runs its files through Go's templates. In indented JSON, `{{` can only be inside a string.
    format!("{document:#}\n").replace("{{", "{\\u007b").replace("\\u007b{", "\\u007b\\u007b")
}

/// The configuration as keys below `root`, for the Consul KV provider.
pub fn keys(root: &str, document: &Value) -> BTreeMap<String, String> {
    fn flatten(path: String, value: &Value, keys: &mut BTreeMap<String, String>) {
        match value {
            Value::Object(fields) if fields.is_empty() => _ = keys.insert(path, "true".into()),
            Value::Object(fields) => {
                fields.iter().for_each(|(name, field)| flatten(format!("{path}/{name}"), field, keys))
            }
            Value::Array(items) => {
                items.iter().enumerate().for_each(|(i, item)| flatten(format!("{path}/{i}"), item, keys))
            }
            other => _ = keys.insert(path, other.as_str().map_or_else(|| other.to_string(), String::from)),
        }
    }
    let mut keys = BTreeMap::new();
    flatten(root.into(), document, &mut keys);
    keys.remove(root);
    keys
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::services::canary::Marking;
    use crate::services::instance::{Instance, sample};

    const OLD: &str = "traefik.http.routers.web.rule=Host(`old`)";
    const NEW: &str = "traefik.http.routers.web.rule=Host(`n`)";

    fn at(port: i64, tags: &[&str]) -> Arc<Instance> {
        Instance {
            port,
            tags: tags.iter().map(|tag| tag.to_string()).collect(),
            ..sample("web", &format!("web-{port}"), 1)
        }
        .into()
    }

    fn route(instances: &[Arc<Instance>]) -> (Value, Vec<String>) {
        routing(instances, &Marking::default(), &Header::default())
    }

    /// Each router's rule, with the ports that it leads to.
    fn table(document: &Value) -> BTreeMap<String, String> {
        let routers = document["http"]["routers"].as_object().into_iter().flatten();
        let row = |(_, router): (_, &Value)| {
            let servers = document["http"]["services"][router["service"].as_str().unwrap()]["loadBalancer"]["servers"]
                .as_array()
                .unwrap();
            let ports: Vec<_> =
                servers.iter().map(|server| server["url"].as_str().unwrap().rsplit(':').next().unwrap()).collect();
            (router["rule"].as_str().unwrap().to_string(), ports.join(" "))
        };
        routers.map(row).collect()
    }

    #[test]
    fn a_canary_gets_its_rule_and_the_header_above_the_stable_router() {
        let (document, warnings) = route(&[at(1, &[OLD]), at(2, &["canary", NEW])]);
        let expected =
            json!({ "rule": "(Host(`n`)) && Header(`X-Canary-Flag`, `1`)", "priority": 12, "service": "web-canary" });
        assert_eq!((&document["http"]["routers"]["web-canary"], warnings), (&expected, vec![]));
        assert_eq!(document["http"]["routers"]["web"], json!({ "rule": "Host(`old`)", "service": "web" }));
        assert_eq!(table(&document).into_values().collect::<Vec<_>>(), ["2", "1"]);
    }

    #[test]
    fn a_canary_without_routers_follows_the_stable_ones() {
        let rules = table(&route(&[at(1, &[OLD]), at(2, &["canary"])]).0);
        assert_eq!(rules["(Host(`old`)) && Header(`X-Canary-Flag`, `1`)"], "2");
    }

    #[test]
    fn a_failing_canary_has_no_router() {
        let failing = Instance { status: "critical".into(), ..(*at(2, &["canary", OLD])).clone() };
        assert_eq!(route(&[at(1, &[OLD]), failing.into()]), route(&[at(1, &[OLD])]));
    }

    #[test]
    fn each_version_keeps_its_own_middleware() {
        let version = |port, prefix: &str| {
            at(
                port,
                &[
                    OLD,
                    "traefik.http.routers.web.middlewares=m",
                    &format!("traefik.http.middlewares.m.addprefix.prefix={prefix}"),
                ],
            )
        };
        let http = &route(&[version(1, "/1"), version(2, "/2")]).0["http"];
        assert_eq!(http["routers"].as_object().unwrap().len(), 2);
        for router in http["routers"].as_object().unwrap().values() {
            let prefix = http["middlewares"][router["middlewares"][0].as_str().unwrap()]["addPrefix"]["prefix"]
                .as_str()
                .unwrap();
            let servers = &http["services"][router["service"].as_str().unwrap()]["loadBalancer"]["servers"];
            assert_eq!(*servers, json!([{ "url": format!("http://10.0.0.1:{}", &prefix[1..]) }]));
        }
    }

    #[test]
    fn a_tcp_canary_is_routed_only_under_a_rule_of_its_own() {
        let (main, next) = ("traefik.tcp.routers.db.rule=HostSNI(`a`)", "traefik.tcp.routers.db.rule=HostSNI(`b`)");
        let tcp = |canary| route(&[at(1, &[main]), at(2, &["canary", canary])]).0["tcp"].clone();
        assert_eq!(tcp(main)["routers"], json!({ "db": { "rule": "HostSNI(`a`)", "service": "web" } }));
        assert_eq!(tcp(main)["services"]["web"]["loadBalancer"]["servers"], json!([{ "address": "10.0.0.1:1" }]));
        assert_eq!(tcp(next)["routers"]["db-canary"]["rule"], "HostSNI(`b`)");
    }

    #[test]
    fn a_malformed_tag_costs_only_its_instance() {
        for bad in [
            "routers.web.priority=high",
            "routers.web.rulez=x",
            "routers.web.rule",
            "routers.x.rule=A()) || (B()",
            "services.s.loadbalancer.healthcheck.interval=soon",
        ] {
            let (document, warnings) = route(&[at(1, &[OLD]), at(2, &[OLD, &format!("traefik.http.{bad}")])]);
            assert_eq!(document, route(&[at(1, &[OLD])]).0);
            assert!(warnings[0].starts_with("web-2.n1.dc1"), "{warnings:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(128))]

        #[test]
        fn both_rules_work_through_a_promotion_in_any_order(
            instances in Just(vec![at(1, &[OLD]), at(2, &[OLD]), at(3, &[NEW]), at(4, &[NEW])]).prop_shuffle(),
        ) {
            let document = route(&instances).0;
            prop_assert_eq!(table(&document), BTreeMap::from([("Host(`old`)".into(), "1 2".into()), ("Host(`n`)".into(), "3 4".into())]));
            prop_assert_eq!(document, route(&[at(1, &[OLD]), at(2, &[OLD]), at(3, &[NEW]), at(4, &[NEW])]).0);
        }

        #[test]
        fn a_value_never_becomes_a_template(value in "[{}a\"]{1,8}") {
            let document = route(&[at(1, &[OLD, &format!("traefik.http.middlewares.m.addprefix.prefix={value}")])]).0;
            let text = file(&document);
            prop_assert!(!text.contains(concat!("{", "{")), "a template opens");
            prop_assert_eq!(serde_json::from_str::<Value>(&text).unwrap(), document);
        }
    }
}
