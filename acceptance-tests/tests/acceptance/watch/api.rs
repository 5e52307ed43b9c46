//! CTS's task API, who may write to it, and the watcher as a Nomad job.

use std::os::unix::fs::PermissionsExt;

use acceptance_tests::consul::Consul;
use acceptance_tests::nomad::Nomad;
use acceptance_tests::pki::Authority;
use acceptance_tests::process::{eventually, loopback_client};
use acceptance_tests::tools::{repository, sluice, tool};
use acceptance_tests::watcher::Watcher;
use reqwest::Method;
use serde_json::{Value, json};

use crate::watch::rig::*;

const OPEN: &str = "api { allow_writes = true }\n";

fn send(watcher: &Watcher, method: Method, path: &str, body: &Value) -> (u16, Value) {
    let response =
        loopback_client().request(method, format!("{}/v1/{path}", watcher.api)).body(body.to_string()).send().unwrap();
    (response.status().as_u16(), response.json().unwrap())
}

fn definition(name: &str) -> Value {
    json!({ "task": { "name": name, "module": "./log", "condition": { "services": { "names": ["web"] } }, "module_input": {} } })
}

/// The objects of CTS's `api/openapi.yaml`, which takes no other field: each with its required fields, and its others.
const SCHEMAS: [(&str, &[&str], &[&str]); 9] = [
    ("", &["request_id"], &["task", "tasks", "run", "error"]),
    ("/run", &[], &["plan", "changes_present", "tfc_run_url"]),
    (
        "/task",
        &["name", "module", "condition"],
        &["description", "enabled", "providers", "variables", "version", "buffer_period", "module_input"],
    ),
    ("/task/buffer_period", &[], &["enabled", "min", "max"]),
    (
        "/task/condition/services",
        &[],
        &["regexp", "names", "filter", "datacenter", "namespace", "cts_user_defined_meta", "use_as_module_input"],
    ),
    ("/task/condition/catalog_services", &["regexp"], &["datacenter", "namespace", "node_meta", "use_as_module_input"]),
    ("/task/condition/consul_kv", &["path"], &["recurse", "datacenter", "namespace", "use_as_module_input"]),
    (
        "/task/module_input/services",
        &[],
        &["regexp", "names", "filter", "datacenter", "namespace", "cts_user_defined_meta"],
    ),
    ("/error", &["message"], &[]),
];

#[track_caller]
fn conforming((status, answer): (u16, Value), expected: u16) -> Value {
    assert_eq!(status, expected, "{answer}");
    for (fields, required, others) in
        SCHEMAS.iter().filter_map(|(at, required, others)| Some((answer.pointer(at)?.as_object()?, required, others)))
    {
        assert!(required.iter().all(|name| fields.contains_key(*name)), "{answer}");
        assert!(
            fields
                .iter()
                .all(|(name, field)| !field.is_null() && [*required, *others].concat().contains(&name.as_str())),
            "{answer}"
        );
    }
    answer
}

#[test]
fn the_task_routes_answer_as_cts_documents_them() {
    let consul = Consul::start();
    consul.register("web", "a");
    let (workspace, watcher) = started(&consul, OPEN, &[]);
    let call = |method, path: &str, body: &Value, status| conforming(send(&watcher, method, path, body), status);
    assert_eq!(call(Method::GET, "tasks", &json!({}), 200)["tasks"], json!([]));
    let inspected = call(Method::POST, "tasks?run=inspect", &definition("t"), 200);
    assert!(
        inspected["run"]["changes_present"] == true && inspected["run"]["plan"].as_str().unwrap().contains("a.n1.dc1")
    );
    call(Method::GET, "tasks/t", &json!({}), 404);

    call(Method::POST, "tasks?run=now", &definition("t"), 201);
    assert_eq!(logged(&workspace, "t", "created"), ["a"]);
    call(Method::POST, "tasks", &definition("t"), 400);
    let mut broken = definition("broken");
    broken["task"]["module"] = "./missing".into();
    call(Method::POST, "tasks?run=now", &broken, 400);
    call(Method::GET, "tasks/broken", &json!({}), 404);
    broken["task"]["modul"] = "x".into();
    assert!(
        call(Method::POST, "tasks", &broken, 400)["error"]["message"]
            .as_str()
            .unwrap()
            .contains("modul is not a setting")
    );

    for (name, condition) in
        [("k", json!({ "consul_kv": { "path": "a" } })), ("c", json!({ "catalog_services": { "regexp": "^w" } }))]
    {
        let task = json!({ "name": name, "module": "./log", "enabled": false, "condition": condition, "module_input": { "services": { "regexp": "web" } } });
        let mut shown = call(Method::POST, "tasks", &json!({ "task": task }), 201);
        // What is shown can be sent back.
        shown["task"]["name"] = format!("{name}2").into();
        assert_eq!(call(Method::POST, "tasks", &json!({ "task": shown["task"] }), 201)["task"], shown["task"]);
    }

    assert_eq!(send(&watcher, Method::PATCH, "tasks/t", &json!({ "enabled": false })), (200, json!({})));
    consul.register("web", "b");
    assert_eq!(
        send(&watcher, Method::PATCH, "tasks/t?run=inspect", &json!({ "enabled": true })).1["inspect"]["changes_present"],
        true
    );
    assert_eq!(call(Method::GET, "tasks/t", &json!({}), 200)["task"]["enabled"], false);
    assert_eq!(send(&watcher, Method::PATCH, "tasks/t?run=now", &json!({ "enabled": true })).0, 200);
    assert_eq!(logged(&workspace, "t", "created"), ["a", "b"]);
    call(Method::DELETE, "tasks/t", &json!({}), 202);
    call(Method::DELETE, "tasks/t", &json!({}), 404);
    assert_eq!(logged(&workspace, "t", "destroyed"), [""; 0]);
}

#[test]
fn a_task_that_was_created_survives_a_restart_and_a_failover() {
    let consul = Consul::start();
    let (here, first) = started(&consul, "", &[]);
    here.write("extra.tfvars", "extra = { depth = 2 }");
    here.write("log/extra.tf", "variable \"extra\" { type = object({ depth = number }) }");
    here.write("new.hcl", &task("came", REGISTER, "variable_files = [\"extra.tfvars\"]"));
    here.task(&["create", "-task-file=new.hcl"]).succeeds().says("will be created");
    first.stop();
    let first = here.watch();
    first.await_successes("came", 1);
    let (there, second) = started(&consul, "", &[]);
    there.write("log/extra.tf", &here.read("log/extra.tf"));
    second.await_phase("came", "standby");
    let runs = first.successes("came");
    there.task(&["run", "came"]).succeeds();
    first.await_successes("came", runs + 1);
    first.stop();
    consul.register("web", "a");
    await_created(&there, "came", &["a"]);
    there.task(&["delete", "came"]).succeeds();
    assert_eq!(second.json("/v1/tasks")["tasks"], json!([]));
}

#[test]
fn writes_and_logs_are_shut_on_the_port_and_to_browsers() {
    let consul = Consul::start();
    let (workspace, watcher) = started(&consul, &task("now", "", ""), &["now"]);
    let run = format!("tasks/now/runs/{}", watcher.json("/v1/tasks/now/runs")["runs"][0]["id"].as_str().unwrap());
    let routes = [
        (Method::POST, "tasks"),
        (Method::POST, "tasks?run=inspect"),
        (Method::PATCH, "tasks/now"),
        (Method::DELETE, "tasks/now"),
        (Method::POST, "tasks/now/run"),
        (Method::GET, &run),
    ];
    for (method, path) in routes {
        assert_eq!(send(&watcher, method, path, &definition("t")).0, 403, "{path}");
    }
    assert_eq!(workspace.path("sync-tasks/.api/socket").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    watcher.stop();
    workspace.task(&["list"]).fails_with("no watcher answers at sync-tasks/.api/socket");

    let (_workspace, open) = started(&consul, OPEN, &[]);
    let from_a_page = loopback_client().post(format!("{}/v1/tasks", open.api)).header("origin", "http://example.test");
    assert_eq!(from_a_page.body(definition("t").to_string()).send().unwrap().status(), 403);
}

#[test]
fn over_tls_only_a_client_with_a_certificate_may_write() {
    let (consul, authority, stranger) = (Consul::start(), Authority::create(), Authority::create());
    let [ca, cert, key] = ["ca.pem", "cert.pem", "key.pem"].map(|name| authority.file(name).display().to_string());
    for verifies in [true, false] {
        let tls =
            format!("tls {{\n cert = {cert:?}\n key = {key:?}\n ca_cert = {ca:?}\n verify_incoming = {verifies}\n}}\n");
        let (workspace, watcher) = started(&consul, &(tls + &task("now", "", "")), &[]);
        eventually("the task is there", || workspace.task(&["list"]).has("now"));
        let disable = |client: &Authority| {
            let [cert, key] = ["cert.pem", "key.pem"].map(|name| client.file(name).display().to_string());
            workspace.task(&[
                "disable",
                "now",
                "-http-addr",
                &watcher.api,
                "-ca-cert",
                &ca,
                "-client-cert",
                &cert,
                "-client-key",
                &key,
            ])
        };
        if verifies {
            disable(&stranger).fails_with("no watcher answers");
            disable(&authority).succeeds();
        } else {
            disable(&authority).fails_with("verify_incoming");
        }
    }
}

#[test]
fn no_answer_and_no_record_carries_a_secret() {
    let consul = Consul::start();
    let provider = "terraform_provider \"local\" {\n task_env { \"PASSWORD\" = \"s3cret-\\\"env\" }\n}\n";
    let task = task("now", "", "providers = [\"local\"]\nvariables { key = \"s3cret-variable\" }");
    let workspace = watching(&consul, &format!("{OPEN}{provider}{task}"));
    let careless = "resource \"terraform_data\" \"careless\" {\n provisioner \"local-exec\" { command = \"echo told $PASSWORD; exit 1\" }\n}";
    workspace.write("log/careless.tf", &format!("variable \"key\" {{}}\n{careless}"));
    let watcher = workspace.watch();
    watcher.await_log("told (hidden)");
    eventually("the run is recorded", || watcher.failures("now") > 0);
    let run = format!("/v1/tasks/now/runs/{}", watcher.json("/v1/tasks/now/runs")["runs"][0]["id"].as_str().unwrap());
    let answers =
        ["/v1/tasks", "/v1/status/tasks?include=events", "/v1/tasks/now/runs", &run].map(|path| watcher.get(path).1);
    assert!(answers.iter().chain([&watcher.process.output()]).all(|text| !text.contains("s3cret")), "{answers:?}");
}

#[test]
fn the_guides_nomad_job_runs_the_watcher_and_passes_its_check() {
    let consul = Consul::start();
    let nomad = Nomad::start(&consul);
    // The job runs as an unprivileged user.
    let folder = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o755)).tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    for (program, name) in [(sluice(), "sluice"), (tool("terraform"), "terraform")] {
        std::fs::copy(program, path(name)).unwrap();
    }
    std::fs::create_dir(path("module")).unwrap();
    std::fs::write(path("module/main.tf"), "variable \"services\" {}").unwrap();
    let settings = format!(
        "consul {{ address = {:?} }}\ndriver \"terraform\" {{ path = {:?} }}\n",
        consul.address,
        path("terraform")
    );
    std::fs::write(path("cts.hcl"), settings + &task("now", "", "").replace("./log", &path("module"))).unwrap();

    let job = repository().join("examples/running-watch").join("watch.nomad.hcl").display().to_string();
    let variables = [
        format!("-var=program={}", path("sluice")),
        format!("-var=config_dir={}", path("")),
        "-var=address=127.0.0.1".into(),
        "-var=count=1".into(),
    ];
    nomad.run(&["job", "run", "-detach", &variables[0], &variables[1], &variables[2], &variables[3], &job]).succeeds();
    eventually("the watcher is ready", || consul.get("health/service/sluice-watch?passing") != json!([]));
    eventually("its task has run", || consul.get("kv/sluice/journals/task.now/acks/applied") != Value::Null);
}
