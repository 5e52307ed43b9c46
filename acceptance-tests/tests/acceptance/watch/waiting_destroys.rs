//! A destroy that waits for a person keeps no new instance out, and is never carried out along with one.

use acceptance_tests::consul::Consul;
use acceptance_tests::process::eventually;
use serde_json::json;

use crate::watch::rig::*;

const ON_DESTROY: &str = "approval = \"destroy\"";
const NOTHING: [&str; 0] = [];

#[test]
fn a_new_instance_comes_in_while_a_departure_waits_also_after_a_failover() {
    let consul = Consul::start();
    consul.register("web", "a");
    let (here, first) = started_without_gate(&consul, &task("now", "", ON_DESTROY));
    await_created(&here, "now", &["a"]);
    consul.deregister("a");
    await_plan(&first, "now", "");

    consul.register("web", "b");
    await_created(&here, "now", &["a", "b"]);
    first.await_phase("now", "awaiting_approval");
    first.stop();

    consul.register("web", "c");
    let (there, second) = started_without_gate(&consul, &task("now", "", ON_DESTROY));
    await_created(&there, "now", &["c"]);
    second.await_phase("now", "awaiting_approval");
    assert_eq!([logged(&here, "now", "destroyed"), logged(&there, "now", "destroyed")], [NOTHING; 2]);

    there.task(&["approve", "now"]).succeeds();
    await_destroyed(&there, "now", &["a"]);
    second.await_phase("now", "idle");
}

#[test]
fn an_addition_that_would_itself_destroy_something_waits_too() {
    let consul = Consul::start();
    consul.register("web", "a");
    // Here each change of the keys replaces a resource.
    let (workspace, watcher) = started(&consul, &task("now", "", ON_DESTROY), &["now"]);
    consul.deregister("a");
    let first = await_plan(&watcher, "now", "");
    consul.register("web", "b");
    let second = await_plan(&watcher, "now", &first);
    assert_eq!(logged(&workspace, "now", "created"), ["a"]);

    workspace.task(&["approve", "now", "-plan", &second]).succeeds();
    await_created(&workspace, "now", &["a", "b"]);
    await_destroyed(&workspace, "now", &["a"]);
}

#[test]
fn a_new_instance_comes_in_while_too_many_departures_wait() {
    let consul = Consul::start();
    consul.register("web", "a");
    consul.register("web", "b");
    let limited =
        |name, event, others| task(name, &format!("{event}\nmax_deregistrations = 1\nnode_grace = \"0s\""), others);
    let tasks =
        limited("now", "", "") + &limited("came", REGISTER, "") + &limited("own", REGISTER, "isolation = \"element\"");
    let (workspace, watcher) = started_without_gate(&consul, &tasks);
    let names = ["now", "came", "own"];
    for name in names {
        await_created(&workspace, name, &["a", "b"]);
    }
    consul.put("catalog/deregister", json!({ "Node": "n1" }));
    for name in names {
        watcher.await_phase(name, "awaiting_approval");
    }

    consul.register("web", "c");
    for name in names {
        await_created(&workspace, name, &["a", "b", "c"]);
        watcher.await_phase(name, "awaiting_approval");
        assert_eq!(logged(&workspace, name, "destroyed"), NOTHING);
        assert_eq!(watcher.metric("events_total", name, ",type=\"deregister\""), 0);
    }
    workspace.task(&["approve", "now"]).succeeds();
    await_destroyed(&workspace, "now", &["a", "b"]);
}

#[test]
fn a_new_event_runs_while_the_destroy_of_an_older_one_waits() {
    let consul = Consul::start();
    consul.register("web", "a");
    let isolated = format!("{ON_DESTROY}\nisolation = \"element\"");
    let tasks = task("shared", REGISTER, ON_DESTROY) + &task("own", REGISTER, &isolated);
    let (workspace, watcher) = started_without_gate(&consul, &tasks);
    for name in ["shared", "own"] {
        await_created(&workspace, name, &["a"]);
        watcher.await_phase(name, "idle");
        workspace.task(&["destroy", name, "a.n1.dc1"]).succeeds();
        await_plan(&watcher, name, "");
    }

    consul.deregister("a");
    eventually("it has left", || watcher.metric("events_total", "own", ",type=\"deregister\"") == 1);
    consul.register("web", "a");
    for name in ["shared", "own"] {
        await_created(&workspace, name, &["a", "a#2"]);
        watcher.await_phase(name, "awaiting_approval");
        assert_eq!(logged(&workspace, name, "destroyed"), NOTHING);
    }
}
