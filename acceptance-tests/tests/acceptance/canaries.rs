//! Canaries, with real Nomad and Traefik.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use acceptance_tests::consul::Consul;
use acceptance_tests::nomad::Nomad;
use acceptance_tests::process::eventually;
use acceptance_tests::traefik::Traefik;
use acceptance_tests::workspace::Workspace;
use serde_json::{Value, json};
use sluice::routing::traefik::options::{self, Type};

use crate::events_rig::{THREE_VIEWS, WEB, applied, views};

const OLD_HOST: &str = "web.example.test";
const NEW_HOST: &str = "www.example.test";

/// The different answers to enough requests to reach every instance.
fn answers(traefik: &Traefik, host: &str, flagged: bool) -> String {
    let all = BTreeSet::from_iter((0..12).map(|_| traefik.ask(host, flagged).unwrap_or_else(|error| error)));
    Vec::from_iter(all).join(" ")
}

/// The names in a part of Traefik's configuration that `provider` gave.
fn names(traefik: &Traefik, part: &str, provider: &str) -> Vec<String> {
    let loaded = traefik.loaded();
    let all = loaded[part].as_object().into_iter().flatten();
    all.filter_map(|(name, _)| name.strip_suffix(&format!("@{provider}")).map(String::from)).collect()
}

/// Ends the requests also when the test fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn no_request_fails_through_a_deployment_that_changes_its_rule_or_through_a_failed_one() {
    let consul = Consul::start();
    let nomad = Nomad::start(&consul);
    let workspace = Workspace::copy_of("examples/canaries").for_watching(&consul);
    let watcher = workspace.watch();
    watcher.await_successes("routes", 1);
    let traefik =
        Traefik::start(&[format!("file.directory={}", workspace.path("sync-tasks/routes/published").display())]);
    let catalog = [
        "refreshinterval=200ms".into(),
        "exposedbydefault=false".into(),
        format!("endpoint.address={}", consul.address),
    ];
    let control = Traefik::start(&catalog.map(|option| format!("consulcatalog.{option}")));

    let job = workspace.path("web.nomad.hcl").display().to_string();
    let deploy = |variables: &[&str]| {
        let variables = Vec::from_iter(variables.iter().map(|variable| format!("-var={variable}")));
        nomad
            .run(&Vec::from_iter(
                ["job", "run", "-detach"].into_iter().chain(variables.iter().map(String::as_str)).chain([&*job]),
            ))
            .succeeds();
    };
    let deployment = || nomad.get("job/web/deployment");
    let conclude =
        |verb| _ = nomad.run(&["deployment", verb, "-detach", deployment()["ID"].as_str().unwrap()]).succeeds();
    let healthy =
        |version: u8| deployment()["JobVersion"] == version && deployment()["TaskGroups"]["web"]["HealthyAllocs"] == 3;
    let instances = || consul.get("health/service/web").as_array().unwrap().clone();
    let only_three_are_left = || {
        let running = nomad.get("job/web/allocations");
        let running = running.as_array().unwrap().iter().filter(|allocation| allocation["ClientStatus"] == "running");
        running.count() == 3 && instances().len() == 3
    };
    let plain = || names(&traefik, "routers", "file") == ["web"] && names(&traefik, "services", "file") == ["web"];

    deploy(&["version=v1"]);
    eventually("v1 is served", || {
        healthy(0) && [&traefik, &control].iter().all(|t| answers(t, OLD_HOST, true) == "v1")
    });

    let stopped = AtomicBool::new(false);
    let (served, failed) = std::thread::scope(|scope| {
        let stop = Stop(&stopped);
        let steady = scope.spawn(|| {
            let requests = (0..).take_while(|_| !stopped.load(Ordering::Relaxed)).map(|n| {
                std::thread::sleep(Duration::from_millis(10));
                traefik.ask(OLD_HOST, n % 2 == 0)
            });
            requests.partition::<Vec<_>, _>(Result::is_ok)
        });

        let rule = format!("rule=Host(`{OLD_HOST}`) || Host(`{NEW_HOST}`)");
        deploy(&["version=v2", &rule]);
        eventually("the canaries are routed", || healthy(1) && traefik.ask(NEW_HOST, true).is_ok());
        let seen = [(OLD_HOST, true), (NEW_HOST, true), (OLD_HOST, false), (NEW_HOST, false)];
        assert_eq!(seen.map(|(host, flagged)| answers(&traefik, host, flagged)), ["v2", "v2", "v1", "404"]);
        eventually("Traefik's own provider has dropped the router", || answers(&control, OLD_HOST, false) == "404");
        assert!(control.process.output().contains("defined multiple times with different configurations"));

        conclude("promote");
        eventually("the promotion is over", || only_three_are_left() && plain());
        assert_eq!(seen.map(|(host, flagged)| answers(&traefik, host, flagged)), ["v2"; 4]);

        // Canaries that never pass get nothing; those that pass and are then given up lose their traffic in time.
        for (version, health_path, flagged) in [("v3", "/missing", "v2"), ("v4", "/", "v4")] {
            let runs = watcher.successes("routes");
            deploy(&[&format!("version={version}"), &rule, &format!("health_path={health_path}")]);
            eventually("the canaries have been checked", || {
                let checks = consul.get("agent/checks");
                let answered = |check: &&Value| check["Output"].as_str().unwrap().contains("HTTP GET");
                checks.as_object().unwrap().values().filter(answered).count() == 6
            });
            if flagged == version {
                watcher.await_successes("routes", runs + 1);
            }
            eventually("flagged requests go where they should", || answers(&traefik, OLD_HOST, true) == flagged);
            assert_eq!(answers(&traefik, OLD_HOST, false), "v2");
            conclude("fail");
            deploy(&["version=v2", &rule]);
            eventually("the failed canaries are gone", || only_three_are_left() && plain());
        }
        drop(stop);
        steady.join().unwrap()
    });
    assert_eq!(failed, []);
    assert_eq!(BTreeSet::from_iter(served.into_iter().flatten()), ["v1", "v2", "v4"].map(String::from).into());
    assert_eq!(answers(&traefik, NEW_HOST, true), "v2");
    assert_eq!(Vec::from_iter(consul.get("catalog/services").as_object().unwrap().keys()), ["consul", "web"]);
    assert_eq!(consul.get("health/checks/web").as_array().unwrap().len(), 3);
}

/// Applies the data source for every service, and loads its two forms into a Traefik each.
fn routed(consul: &Consul, attributes: &str) -> (Workspace, String, [(Traefik, &'static str); 2]) {
    let source = format!("data \"sluice_consul_canaries\" \"all\" {{\n regexp = \".\"\n {attributes}\n}}");
    let workspace = Workspace::new(&format!("{source}\noutput \"all\" {{ value = data.sluice_consul_canaries.all }}"))
        .with_consul(consul)
        .initialised();
    let said = workspace.apply().output;
    let routes = workspace.output("all")["traefik"].take();
    workspace.write("routes/sluice.yml", routes["file"].as_str().unwrap());
    routes["kv"].as_object().unwrap().iter().for_each(|(key, value)| consul.set_key(key, value.as_str().unwrap()));
    let file = Traefik::start(&[format!("file.directory={}", workspace.path("routes").display())]);
    let both = [(file, "file"), (Traefik::start(&[format!("consul.endpoints={}", consul.address)]), "consul")];
    for (traefik, provider) in &both {
        eventually(&format!("Traefik has loaded the {provider} form"), || {
            assert!(!traefik.process.output().contains("field not found"));
            !names(traefik, "routers", provider).is_empty()
        });
    }
    (workspace, said, both)
}

#[test]
fn both_forms_give_traefik_the_same_routes_and_a_malformed_tag_costs_one_instance() {
    let consul = Consul::start();
    let register = |name, id, port, tags: &[&str]| {
        consul.register_on("n1", json!({ "Service": name, "ID": id, "Port": port, "Tags": tags }))
    };
    let (old, new) = ("traefik.http.routers.web.rule=Host(`old`)", "traefik.http.routers.web.rule=Host(`new`)");
    register("web", "old", 1, &[old]);
    register("web", "promoted", 2, &[new]);
    register("web", "next", 3, &[new, "traefik.consulcatalog.canary=true", "sluice.canary.suffix=-next"]);
    register("web", "typo", 4, &[old, "traefik.http.routers.web.priority=high"]);
    register("web", "sick", 5, &[old]);
    register(
        "db",
        "db",
        6,
        &["traefik.tcp.routers.db.rule=HostSNI(`db`)", "traefik.tcp.routers.db.tls.passthrough=true"],
    );
    consul.set_health("sick", "critical", "");

    let (workspace, said, both) = routed(&consul, "header_name = \"X-Try\"\nheader_value = \"yes\"");
    assert!(said.contains("typo.n1.dc1 gets no traffic"), "{said}");
    let canaries = workspace.output("all")["canary"].take();
    assert_eq!((canaries.as_object().unwrap().len(), &canaries["next.n1.dc1"]["name"]), (1, &json!("web-next")));
    for (traefik, provider) in &both {
        let loaded = traefik.loaded();
        let route = |name: String| {
            let router = &loaded["routers"][format!("{name}@{provider}")];
            let servers = &loaded["services"][format!("{}@{provider}", router["service"].as_str().unwrap())]["loadBalancer"]
                ["servers"];
            let urls = Vec::from_iter(servers.as_array().unwrap().iter().map(|server| server["url"].as_str().unwrap()));
            format!("{} {} {}", router["status"].as_str().unwrap(), router["rule"].as_str().unwrap(), urls.join(" "))
        };
        let expected = [
            "enabled (Host(`new`)) && Header(`X-Try`, `yes`) http://127.0.0.1:3",
            "enabled Host(`new`) http://127.0.0.1:2",
            "enabled Host(`old`) http://127.0.0.1:1",
        ];
        assert_eq!(
            BTreeSet::from_iter(names(traefik, "routers", provider).into_iter().map(route)),
            expected.map(String::from).into()
        );
        assert_eq!(loaded["tcpRouters"][format!("db@{provider}")]["status"], "enabled");
    }
    workspace.assert_settled();
}

/// Traefik refuses a whole document for one option that it does not know.
#[test]
fn traefik_takes_every_option_that_sluice_passes_on() {
    let consul = Consul::start();
    for (number, (path, kind)) in options::all().enumerate() {
        let value = match (kind, *path.last().unwrap()) {
            (_, "rule") if path[0] == "tcp" => "HostSNI(`a`)",
            (_, "rule") => "Host(`a`)",
            (_, "url" | "address") => "http://127.0.0.1:1",
            (_, "hostname") => "localhost",
            (Type::Text, _) => "text",
            (Type::Number, _) => "1",
            (Type::Flag | Type::Section, _) => "true",
            (Type::Duration, _) => "90s",
            (Type::List, _) => "a,b",
        };
        let name = format!("o{number}");
        let mut tags = vec![format!("traefik.{}={value}", path.join(".").replace('*', &name).replace(".#", "[0]"))];
        tags.extend((path[0] == "tcp").then(|| format!("traefik.tcp.routers.{name}.rule=HostSNI(`a`)")));
        consul.register_on("n1", json!({ "Service": name, "Port": 1, "Tags": tags }));
    }
    let (_workspace, said, both) = routed(&consul, "");
    assert!(!said.contains("Warning"), "{said}");
    for (traefik, provider) in &both {
        let routers = names(traefik, "routers", provider).len() + names(traefik, "tcpRouters", provider).len();
        assert_eq!(routers, options::all().count());
    }
}

#[test]
fn a_promotion_is_a_deregistration_a_registration_or_an_update_as_the_selector_says() {
    for (deployment, before, after, events) in [
        ("\"canary\"", ["a", "a", ""], ["", "a", "a"], "register a, deregister a"),
        ("\"stable\"", ["", "", ""], ["a", "a", ""], "register a"),
        ("null", ["a", "a", ""], ["a", "a", ""], "register a, update a"),
    ] {
        let consul = Consul::start();
        let with_log = [THREE_VIEWS, &[("log", "consumer = \"log\"")]].concat();
        let workspace = views(&consul, &format!("{WEB}\ndeployment = {deployment}"), &with_log);
        consul.register_on("n1", json!({ "Service": "web", "ID": "a", "Tags": ["canary"] }));
        assert_eq!(applied(&workspace), before);
        consul.register_on("n1", json!({ "Service": "web", "ID": "a", "Tags": ["live"] }));
        assert_eq!(applied(&workspace), after);
        assert_eq!(workspace.output("log_events"), events);
    }
}
