//! The fixture for `terraform test`.

use acceptance_tests::consul::Consul;
use acceptance_tests::workspace::Workspace;
use serde_json::{Value, json};

#[test]
fn the_example_passes_in_terraform_and_tofu_and_fails_when_its_module_is_wrong() {
    for program in ["terraform", "tofu"] {
        let mut workspace = Workspace::copy_of("examples/module-test");
        workspace.program = program;
        let workspace = workspace.initialised();
        workspace.run(&["test", "-no-color"]).succeeds().says("2 passed");
        workspace.edit("main.tf", " at ", " near ");
        workspace.run(&["test", "-no-color"]).fails_with("The first manifest must not change");
    }
}

const REAL_MAPS: &str = r#"
module "events" {
  source   = "../modules/service-events"
  for_each = { present = null, registrations = "register", deregistrations = "deregister", updates = "update" }
  journal  = "test"
  names    = ["web"]
  event    = each.value
}
output "maps" { value = { for name, events in module.events : name => events.services } }
"#;

fn without_hashes(mut services: Value) -> Value {
    for service in services.as_object_mut().unwrap().values_mut() {
        assert!(service["network_hash"].take().is_string());
    }
    services
}

#[test]
fn the_fixture_gives_what_real_consul_gives_for_the_same_history() {
    let consul = Consul::start();
    let real = Workspace::new(REAL_MAPS).with_consul(&consul).initialised();
    let mut history = Vec::new();
    for (event, id, port) in [
        ("register", "a", 1),
        ("register", "b", 1),
        ("update", "a", 2),
        ("deregister", "a", 2),
        ("register", "a", 3),
        ("update", "a", 4),
        ("update", "a", 5),
        ("deregister", "a", 5),
        ("update", "b", 2),
    ] {
        if event == "deregister" {
            consul.deregister(id);
        } else {
            consul.register_on("n1", json!({ "Service": "web", "ID": id, "Port": port, "Tags": ["z", "y"] }));
        }
        real.apply();
        history.push(json!({ "event": event, "name": "web", "id": id, "port": port, "tags": ["z", "y"], "node": "n1", "address": "127.0.0.1" }));
    }

    let mut fixture = Workspace::copy_of("examples/module-test/tests/events");
    fixture.set("TF_VAR_history", &json!(history).to_string());
    fixture.apply();
    for name in ["present", "registrations", "deregistrations", "updates"] {
        assert_eq!(without_hashes(fixture.output(name)), without_hashes(real.output("maps")[name].take()), "{name}");
    }
}
