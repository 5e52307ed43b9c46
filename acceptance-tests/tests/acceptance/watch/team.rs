//! Two watchers give one view of a task, take every command, and record who gave it.

use std::io::Read;

use acceptance_tests::consul::Consul;
use acceptance_tests::pki::Authority;
use acceptance_tests::process::{Process, eventually, loopback_client};
use acceptance_tests::watcher::Watcher;
use acceptance_tests::workspace::Workspace;
use base64::prelude::*;
use serde_json::{Value, json};

use crate::watch::rig::*;

const ALWAYS: &str = "approval = \"always\"";
const ISOLATED: &str = "isolation = \"element\"";

/// What a watcher says of a task, without what it says of itself and what changes with each second.
fn view(watcher: &Watcher, task: &str) -> Value {
    let mut status = watcher.json(&format!("/v1/status/tasks/{task}?include=events"))[task].take();
    for own_field in ["phase", "lock_holder", "oldest_unhandled_event_age_seconds"] {
        status[own_field].take();
    }
    for failure in status["failed"].as_array_mut().unwrap() {
        failure["retry_in_seconds"].take();
    }
    let list = |name: &str| watcher.json(&format!("/v1/tasks/{task}/{name}"))[name].take();
    json!({ "status": status, "elements": list("elements"), "runs": list("runs"), "commands": list("commands") })
}

fn commands(workspace: &Workspace, task: &str) -> Vec<Value> {
    let shown: Value = serde_json::from_str(&workspace.task(&["show", task, "-json"]).succeeds().output).unwrap();
    shown["commands"].as_array().unwrap().clone()
}

#[test]
fn a_standby_shows_the_leaders_failures_and_plans_and_takes_its_commands() {
    let consul = Consul::start();
    let [(here, one), (there, two)] =
        two_watchers(&consul, &task("own", REGISTER, &format!("{ALWAYS}\n{ISOLATED}")), "own");
    here.write("sync-tasks/own/bad", "a\n");
    for id in ["a", "b", "c"] {
        consul.register("web", id);
    }
    eventually("the standby shows three plans", || {
        two.status("own")["awaiting_approval"].as_array().unwrap().len() == 3
    });
    assert_eq!(two.status("own")["status"], "waiting");
    there.task(&["show", "own"]).says("element[\"c.n1.dc1\"]").says("only on the watcher \"one\"");

    there.task(&["approve", "own", "b.n1.dc1"]).succeeds();
    await_created(&here, "own", &["b"]);
    there.task(&["approve", "own", "a.n1.dc1"]).succeeds();
    eventually("it has failed, and is planned again", || {
        one.failures("own") == 1 && one.status("own")["awaiting_approval"].as_array().unwrap().len() == 2
    });
    eventually("both give the same answer", || view(&one, "own") == view(&two, "own"));
    let shown = view(&two, "own");
    let states = Vec::from_iter(shown["elements"].as_array().unwrap().iter().map(|element| &element["state"]));
    assert_eq!(states, ["awaiting_approval", "done", "awaiting_approval"]);
    assert_eq!((&shown["status"]["status"], &shown["status"]["leader"]), (&json!("errored"), &json!("one")));
    there.task(&["list"]).says("own awaiting_approval errored");

    there.task(&["run", "own", "b.n1.dc1"]).succeeds();
    there.task(&["approve", "own", "-plan", "no-such-plan"]).fails_with("no such plan");
}

#[test]
fn history_and_a_waiting_plan_outlast_a_failover_and_a_restart() {
    let consul = Consul::start();
    consul.register("web", "a");
    let [(here, one), (there, two)] = two_watchers(&consul, &task("now", "", ALWAYS), "now");
    let plan = await_plan(&one, "now", "");
    let since = one.status("now")["awaiting_approval"][0]["since"].take();
    assert!(since.is_string());
    let first_run = one.json("/v1/tasks/now/runs")["runs"][0]["id"].take();
    one.stop();

    two.await_phase("now", "awaiting_approval");
    let waiting = two.status("now")["awaiting_approval"][0].take();
    assert_eq!((&waiting["plan"], &waiting["since"]), (&json!(plan), &since));
    there.task(&["show", "now"]).says("will be created");
    there.task(&["approve", "now", "-plan", &plan]).succeeds();
    await_created(&there, "now", &["a"]);
    two.await_phase("now", "idle");
    there.task(&["disable", "now"]).succeeds();
    two.stop();

    let one = here.watch();
    one.await_phase("now", "paused");
    assert_eq!(one.status("now")["status"], "successful");
    let runs = one.json("/v1/tasks/now/runs")["runs"].take();
    let by_whom = Vec::from_iter(runs.as_array().unwrap().iter().map(|run| json!([run["watcher"], run["verdict"]])));
    assert_eq!(json!(by_whom), json!([["two", "succeeded"], ["two", "planned"], ["one", "planned"]]));
    assert_eq!(runs[2]["id"], first_run);
    here.task(&["show", "now", "-run", runs[0]["id"].as_str().unwrap()]).says("only on the watcher \"two\"");
}

#[test]
fn a_rejected_plan_is_never_applied_and_stays_rejected_until_it_changes() {
    let consul = Consul::start();
    consul.register("web", "a");
    let [(here, one), (there, two)] = two_watchers(&consul, &task("now", "", ALWAYS), "now");
    let first = await_plan(&two, "now", "");
    there.task(&["reject", "now", "-plan", &first[..8]]).succeeds();
    assert_eq!(two.status("now")["task_phase"], "rejected");
    here.task(&["approve", "now"]).fails_with("that plan was rejected");
    one.stop();

    two.await_phase("now", "rejected");
    assert_eq!(two.status("now")["status"], "waiting");
    there.task(&["retry", "now"]).succeeds();
    let second = await_plan(&two, "now", "");
    there.task(&["reject", "now"]).succeeds();
    consul.register("web", "b");
    await_plan(&two, "now", &second);
    assert_eq!([logged(&here, "now", "begun"), logged(&there, "now", "begun")], [[""; 0]; 2]);

    let recorded =
        Vec::from_iter(commands(&there, "now").iter().map(|given| json!([given["command"], given["plans"]])));
    assert_eq!(json!(recorded), json!([["reject", [second]], ["retry", []], ["reject", [first]]]));
}

#[test]
fn each_command_is_recorded_with_the_sockets_user_or_the_certificates_name() {
    let (consul, authority) = (Consul::start(), Authority::create());
    let [ca, cert, key] = ["ca.pem", "cert.pem", "key.pem"].map(|name| authority.file(name).display().to_string());
    let tls = format!("tls {{\n cert = {cert:?}\n key = {key:?}\n ca_cert = {ca:?}\n verify_incoming = true\n}}\n");
    consul.register("web", "a");
    let came = task("came", REGISTER, "");
    let (here, one) = started(&consul, &came, &["came"]);
    let (there, two) = started(&consul, &(tls + &came), &[]);
    eventually("the task is there", || there.task(&["list"]).has("came"));

    here.task(&["destroy", "came", "a.n1.dc1"]).succeeds();
    here.task(&["skip", "came", "no-such-key"]).fails_with("has no element");
    let connection = ["-http-addr", &two.api, "-ca-cert", &ca, "-client-cert", &cert, "-client-key", &key];
    there.task(&[&["disable", "came"], &connection[..]].concat()).succeeds();

    let user = Process::start(here.command("id".as_ref()).arg("-un")).wait().succeeds().output;
    let recorded = commands(&here, "came");
    assert!(!one.get("/v1/tasks/came/commands").1.contains("certificate"), "the open port names nobody");
    let described =
        Vec::from_iter(recorded.iter().map(|given| json!([given["command"], given["element"], given["by"]])));
    let expected = json!([
        ["disable", null, "certificate rcgen self signed cert"],
        ["destroy", "a.n1.dc1", format!("user {}", user.trim())],
    ]);
    assert_eq!(json!(described), expected);
    let age = humantime::parse_rfc3339(recorded[0]["time"].as_str().unwrap()).unwrap().elapsed().unwrap();
    assert!(age.as_secs() < 600);
    here.task(&["show", "came"]).says("disable").says("certificate rcgen self signed cert");
}

#[test]
fn a_command_that_the_leader_does_not_answer_is_withdrawn() {
    let consul = Consul::start();
    consul.register("web", "a");
    let [(here, one), (there, two)] = two_watchers(&consul, &task("now", "", ALWAYS), "now");
    await_plan(&two, "now", "");
    one.process.signal("STOP");
    there.task(&["approve", "now"]).fails_with("nothing was done");
    one.process.signal("CONT");

    assert_eq!(consul.get("kv/consul-terraform-sync/sluice-commands/?keys"), Value::Null);
    eventually("the plan still waits", || two.status("now")["task_phase"] == "awaiting_approval");
    assert_eq!([logged(&here, "now", "begun"), logged(&there, "now", "begun")], [[""; 0]; 2]);
}

#[test]
fn what_is_shared_holds_no_plan_no_log_and_none_of_terraforms_words() {
    let consul = Consul::start();
    let workspace = watching(&consul, &(NO_BUFFER.to_string() + &task("now", "", ALWAYS)));
    let careless = "provisioner \"local-exec\" { command = \"echo private-words; exit 1\" }";
    workspace.write(
        "log/careless.tf",
        &format!("resource \"terraform_data\" \"careless\" {{\n input = \"private-value\"\n {careless}\n}}"),
    );
    let watcher = workspace.watch();
    await_plan(&watcher, "now", "");
    workspace.task(&["show", "now"]).says("private-value");
    workspace.task(&["approve", "now"]).succeeds();
    watcher.await_log("private-words");
    watcher.stop();

    let mut shared = String::new();
    for folder in ["sluice-status", "sluice-history"] {
        let stored = consul.get(&format!("kv/consul-terraform-sync/{folder}/now"));
        let packed = BASE64_STANDARD.decode(stored[0]["Value"].as_str().unwrap()).unwrap();
        flate2::read::GzDecoder::new(&packed[..]).read_to_string(&mut shared).unwrap();
    }
    assert!(shared.contains("terraform apply failed") && !shared.contains("private-"), "{shared}");
}

#[test]
fn destroying_all_shows_the_plan_asks_and_leaves_the_task_disabled() {
    let consul = Consul::start();
    consul.register("web", "a");
    consul.register("web", "b");
    let tasks = task("now", "", "") + &task("came", REGISTER, "") + &task("own", REGISTER, ISOLATED);
    let names = ["now", "came", "own"];
    let (here, one) = started(&consul, &tasks, &names);
    let (there, two) = started(&consul, &tasks, &[]);
    two.await_phase("own", "standby");

    for name in names {
        let unconfirmed = there.sluice(&["task", "destroy", name, "-all"]);
        unconfirmed
            .fails_with("nothing was changed")
            .says("element[\"b.n1.dc1\"] will be destroyed")
            .lacks("targeting");
        assert_eq!(one.status(name)["enabled"], true);

        there.task(&["destroy", name, "-all"]).succeeds();
        await_destroyed(&here, name, &["a", "b"]);
        one.await_phase(name, "paused");
    }
    two.stop();

    // The events that were destroyed stay so. A task without `event` makes all that is registered.
    consul.register("web", "c");
    for name in names {
        assert_eq!(one.status(name)["enabled"], false);
        here.task(&["enable", name]).succeeds();
    }
    await_created(&here, "now", &["a", "a", "b", "b", "c"]);
    await_created(&here, "came", &["a", "b", "c"]);
    await_created(&here, "own", &["a", "b", "c"]);
}

#[test]
fn a_dry_run_renames_nothing() {
    let consul = Consul::start();
    consul.register("web", "a");
    let workspace = watching(&consul, &format!("{NO_BUFFER}api {{ allow_writes = true }}\n{}", task("now", "", "")));
    let watcher = workspace.watch();
    watcher.await_successes("now", 1);

    let rename = loopback_client().post(format!("{}/v1/tasks/now/rename?run=inspect", watcher.api));
    assert_eq!(rename.json(&json!({ "name": "later" })).send().unwrap().status(), 400);
}
