//! `doctor consul`.

use acceptance_tests::consul::{Consul, ROOT_TOKEN};
use acceptance_tests::pki::Authority;
use acceptance_tests::process::{Finished, Process, eventually, free_port};
use acceptance_tests::tools::{sluice, tool};
use acceptance_tests::workspace::Workspace;
use serde_json::{Value, json};

use crate::doctor::rig::*;
use crate::events::proxy::proxy;

const PROBE: [&str; 3] = ["--probe", "--auto-approve", "--json"];

fn folder_for(address: &str) -> Workspace {
    let mut workspace = Workspace::empty();
    workspace.set("CONSUL_HTTP_ADDR", address);
    workspace.set("PATH", &tool("terraform").parent().unwrap().display().to_string());
    workspace
}

fn doctor(workspace: &Workspace, arguments: &[&str]) -> Finished {
    workspace.sluice(&[&["doctor", "consul"], arguments].concat())
}

/// The keys, the sessions, the number of nodes, and the services.
fn contents(consul: &Consul) -> Value {
    let node_count = consul.get("catalog/nodes").as_array().unwrap().len();
    json!([consul.get("kv/?keys"), consul.get("session/list"), node_count, consul.get("catalog/services")])
}

#[test]
fn by_default_it_only_reads_and_the_probe_asks_first() {
    let authority = Authority::create();
    let (consul, with_tls) = Consul::counting(Some(&authority));
    consul.populate(151, 1);
    let workspace = folder_for(&consul.address);
    let requests_before = consul.requests().len();
    let run = doctor(&workspace, &["--json"]).succeeds();
    assert_eq!(not_fine(&run), ["http2 warning"]);
    assert_eq!(findings(&run)["version"]["observed"][0], consul.get("agent/self")["Config"]["Version"]);

    workspace.write("cts.hcl", &with_tls);
    doctor(&workspace, &["-config-file=cts.hcl"]).succeeds().says("fine Consul speaks HTTP/2").says("Warnings: 0");
    doctor(&workspace, &["--probe"]).fails_with("nothing was changed").says("the node sluice-doctor-");
    let is_read = |request: &String| request.starts_with("GET") || request.contains("acl/authorize");
    assert!(consul.requests()[requests_before..].iter().all(is_read));
}

#[test]
fn it_names_each_missing_rule_and_a_low_limit_on_connections() {
    let consul = Consul::with_acls();
    let (token, _) =
        consul.token("service_prefix \"\" { policy = \"read\" }\nkey_prefix \"sluice/\" { policy = \"write\" }");
    let mut workspace = folder_for(&consul.address);
    workspace.set("CONSUL_HTTP_TOKEN", &token);
    workspace.write("cts.hcl", "consul { kv_path = \"private-team\" }");
    let run = doctor(&workspace, &["--json", "-config-file=cts.hcl"]).succeeds();
    assert_eq!(
        not_fine(&run),
        ["may_create_sessions warning", "may_read_nodes warning", "may_write_states warning", "version not_checked"]
    );
    assert_report_lacks(&run, &[&token, "private-", "127.0.0.1"]);
    doctor(&workspace, &[]).says(r#"To do: Add the rule node_prefix "" { policy = "read" }"#);

    workspace.set("CONSUL_HTTP_TOKEN", "00000000-0000-0000-0000-000000000000");
    doctor(&workspace, &[]).fails_with("The token is unknown or has expired");

    let limited = Consul::with(json!({ "limits": { "http_max_conns_per_client": 50 } }));
    assert_eq!(not_fine(&doctor(&folder_for(&limited.address), &["--json"])), ["connections warning"]);
}

#[test]
fn without_consul_or_terraform_it_says_so() {
    let mut workspace = folder_for(&format!("127.0.0.1:{}", free_port()));
    workspace.set("PATH", "");
    let run = doctor(&workspace, &PROBE).fails_with("there is a problem");
    assert_eq!(not_fine(&run), ["connection problem", "terraform warning"]);
    assert_report_lacks(&run, &["127.0.0.1"]);
}

#[test]
fn real_consul_passes_the_probe_which_leaves_nothing_behind() {
    let consul = Consul::with_acls();
    let mut workspace = folder_for(&consul.address);
    workspace.set("CONSUL_HTTP_TOKEN", ROOT_TOKEN);
    let before = contents(&consul);
    let run = doctor(&workspace, &PROBE).succeeds();
    assert_eq!(not_fine(&run), [""; 0]);
    for check in ["check_and_set", "exclusive_lock", "session_expiry", "long_query", "departure_is_confirmed"] {
        assert_eq!(findings(&run)[check]["observed"], true);
    }
    assert_report_lacks(&run, &[ROOT_TOKEN, "sluice-doctor", "127.0.0.1", "server-"]);
    assert_eq!(contents(&consul), before);
}

#[test]
fn through_the_proxy_the_probe_finds_a_faulty_version_and_a_changed_behaviour() {
    let consul = Consul::start();
    let proxy = proxy(&consul, |instances| {
        for instance in instances {
            let service = &mut instance["Service"];
            service["Meta"] = json!({ "version": "1.21.5" });
            service["Ports"] = json!([{ "Name": "http", "Port": 80, "Default": true }]);
            service["CreateIndex"] = service["ModifyIndex"].clone();
        }
    });
    let mut workspace = folder_for(&proxy.address);
    workspace.set("CONSUL_NAMESPACE", "default");
    let run = doctor(&workspace, &PROBE).fails_with("there is a problem");
    assert_eq!(not_fine(&run), ["update_keeps_index problem", "version problem"]);
}

#[test]
fn ctrl_c_leaves_nothing_behind() {
    let consul = Consul::start();
    let workspace = folder_for(&consul.address);
    let before = contents(&consul);
    let probe = Process::start(workspace.command(&sluice()).args(["doctor", "consul"]).args(PROBE));
    eventually("the probe has a session", || consul.get("session/list") != json!([]));
    probe.signal("INT");
    probe.wait().fails_with("the probe was interrupted");
    assert_eq!(contents(&consul), before);
}
