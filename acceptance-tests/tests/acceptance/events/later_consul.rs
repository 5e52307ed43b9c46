//! What later and Enterprise versions of Consul do, through a proxy that edits real Consul's traffic as their source says.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use acceptance_tests::consul::Consul;
use acceptance_tests::workspace::Workspace;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::events::proxy::{Proxy, proxy, refusing_proxy};
use crate::events::rig::{THREE_VIEWS, WEB, applied, configuration, entries};

fn through(proxy: &Proxy, configuration: &str) -> Workspace {
    let mut workspace = Workspace::new(configuration);
    workspace.set("CONSUL_HTTP_ADDR", &proxy.address);
    workspace.initialised()
}

#[test]
fn an_answer_that_is_marked_as_filtered_gives_no_departure() {
    let (consul, hides) = (Consul::start(), Arc::new(AtomicBool::new(false)));
    let switch = hides.clone();
    let proxy =
        proxy(&consul, move |all| all.retain(|one| !switch.load(Ordering::Relaxed) || one["Service"]["ID"] != "a"));
    let workspace = through(&proxy, &configuration(WEB, THREE_VIEWS));
    ["a", "b"].iter().for_each(|id| consul.register("web", id));
    workspace.apply();
    hides.store(true, Ordering::Relaxed);
    workspace.try_apply().fails_with("the token may not read the node \"n1\"");
    hides.store(false, Ordering::Relaxed);
    assert_eq!(applied(&workspace), ["a b", "a b", ""]);
}

const HASHES: &str = r#"
output "hash" { value = one(values(data.sluice_consul_service_events.now.services)).network_hash }
output "ports" { value = data.sluice_consul_service_events.now.ports }"#;

#[test]
fn named_ports_are_carried_and_their_arrival_changes_no_hash() {
    let (consul, ports) = (Consul::start(), Arc::new(Mutex::new(Value::Null)));
    let shown = ports.clone();
    let proxy =
        proxy(&consul, move |all| all.iter_mut().for_each(|one| one["Service"]["Ports"] = shown.lock().clone()));
    let workspace = through(&proxy, &(configuration(WEB, &[("now", "consumer = \"c\"")]) + HASHES));
    consul.register("web", "a");
    workspace.apply();
    let hash = workspace.output("hash");
    for (admin, events) in [(9000, "register a"), (9001, "register a, update a")] {
        *ports.lock() = json!([{ "Name": "http", "Port": 80, "Default": true }, { "Name": "admin", "Port": admin }]);
        workspace.apply();
        assert_eq!(workspace.output("ports"), json!({ "a.n1.dc1": { "http": 80, "admin": admin } }));
        assert_eq!((workspace.output("hash"), workspace.output("now_events")), (hash.clone(), json!(events)));
    }
}

#[test]
fn a_terminating_gateways_virtual_addresses_are_no_change() {
    let (consul, linked) = (Consul::start(), Arc::new(Mutex::new(Value::Null)));
    let shown = linked.clone();
    let proxy = proxy(&consul, move |all| {
        for one in all {
            one["Service"]["Kind"] = "terminating-gateway".into();
            one["Service"]["TaggedAddresses"] = shown.lock().clone();
        }
    });
    let workspace =
        through(&proxy, &(configuration(WEB, &[("now", "")]) + HASHES.split("output \"ports").next().unwrap()));
    consul.register("web", "a");
    workspace.apply();
    *linked.lock() = json!({ "consul-virtual:billing": { "Address": "240.0.0.1", "Port": 0 } });
    workspace.assert_settled();
    *linked.lock() = json!({ "wan": { "Address": "192.0.2.1", "Port": 443 } });
    workspace.apply();
    assert_eq!(entries(&workspace, "test"), ["register a", "update a"]);
}

#[test]
fn each_operation_of_a_transaction_names_its_namespace() {
    let consul = Consul::start();
    let proxy = proxy(&consul, |_| ());
    let mut workspace = through(&proxy, &configuration(WEB, THREE_VIEWS));
    workspace.set("CONSUL_NAMESPACE", "default");
    consul.register("web", "a");
    workspace.apply();
    consul.deregister("a");
    assert_eq!(applied(&workspace), ["", "a", "a"]);
    let operations = Vec::from_iter(proxy.transactions.lock().iter().flat_map(|all| all.as_array().unwrap().clone()));
    for named in ["/KV/Namespace", "/Service/Service/Namespace"] {
        let of_this_kind =
            Vec::from_iter(operations.iter().filter(|one| one.get(named.split('/').nth(1).unwrap()).is_some()));
        assert!(
            !of_this_kind.is_empty() && of_this_kind.iter().all(|one| one.pointer(named) == Some(&json!("default")))
        );
    }
}

#[test]
fn a_service_with_only_named_ports_has_its_default_port() {
    let consul = Consul::start();
    let ports = json!([{ "Name": "admin", "Port": 9000 }, { "Name": "http", "Port": 8080, "Default": true }]);
    let proxy = proxy(&consul, move |all| all.iter_mut().for_each(|one| one["Service"]["Ports"] = ports.clone()));
    let output = "output \"port\" { value = one(values(data.sluice_consul_service_events.now.services)).port }";
    let workspace = through(&proxy, &(configuration(WEB, &[("now", "")]) + output));
    consul.register_on("n1", json!({ "Service": "web", "ID": "a" }));
    workspace.apply();
    assert_eq!(workspace.output("port"), 8080);
}

/// Consul 1.16 refuses `health/connect` unless a rule allows the name exactly as it was asked for.
#[test]
fn a_refused_lookup_of_sidecars_holds_up_no_other_service_and_is_repeated_with_the_real_name() {
    let consul = Consul::start();
    let is_denied = |path: &str| path.strip_prefix("/v1/health/connect/").is_some_and(|name| name != "Web");
    let proxy = refusing_proxy(&consul, |_| (), is_denied);
    let output =
        "output \"port\" { value = data.sluice_consul_service_events.now.services[\"a.n1.dc1\"].connect.sidecar.port }";
    let workspace = through(&proxy, &(configuration("names = [\"web\", \"secret\"]", &[("now", "")]) + output));
    consul.register("Web", "a");
    let served = json!({ "DestinationServiceName": "Web", "DestinationServiceID": "a" });
    consul.register_on("n1", json!({ "Service": "side", "Kind": "connect-proxy", "Port": 21000, "Proxy": served }));
    workspace.apply();
    assert_eq!(workspace.output("port"), 21000);
}
