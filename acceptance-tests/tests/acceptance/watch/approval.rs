//! Runs that stop at a saved plan.

use acceptance_tests::consul::Consul;
use acceptance_tests::process::eventually;

use crate::watch::rig::*;

#[test]
fn exactly_the_plan_that_was_shown_is_applied_and_a_newer_change_replaces_it() {
    let consul = Consul::start();
    let (workspace, watcher) = started(&consul, &task("now", "", "approval = \"always\""), &[]);
    consul.register("web", "a");
    eventually("its plan is shown", || workspace.task(&["show", "now"]).has("element[\"a.n1.dc1\"] will be created"));
    let first = await_plan(&watcher, "now", "");
    consul.register("web", "b");
    let second = await_plan(&watcher, "now", &first);
    workspace.task(&["approve", "now", "-plan", &first]).fails_with("a newer change has replaced it");
    assert_eq!(logged(&workspace, "now", "created"), [""; 0]);

    // A plan made now would have this too.
    workspace.write("log/later.tf", "resource \"terraform_data\" \"later\" {}");
    workspace.task(&["approve", "now", "-plan", &second]).succeeds();
    watcher.await_successes("now", 1);
    assert_eq!(logged(&workspace, "now", "created"), ["a", "b"]);
    assert!(!watcher.get("/v1/tasks/now/runs").1.contains("later"));
    let mut files = std::fs::read_dir(workspace.path("sync-tasks/now/work")).unwrap();
    assert!(files.all(|file| !file.unwrap().path().to_string_lossy().ends_with(".tfplan")), "no plan is left on disk");
}

#[test]
fn with_destroy_only_a_plan_that_destroys_waits() {
    let consul = Consul::start();
    let workspace = watching(&consul, &(NO_BUFFER.to_string() + &task("now", "", "approval = \"destroy\"")));
    workspace.edit("log/main.tf", "triggers_replace = keys(var.services)", "");
    let watcher = workspace.watch();
    consul.register("web", "a");
    await_created(&workspace, "now", &["a"]);
    consul.deregister("a");
    await_plan(&watcher, "now", "");
    assert_eq!((watcher.metric("awaiting_approval", "now", ""), logged(&workspace, "now", "destroyed")), (1, vec![]));
    workspace.task(&["approve", "now"]).succeeds();
    await_destroyed(&workspace, "now", &["a"]);
    workspace.task(&["approve", "now"]).fails_with("no such plan");
}

#[test]
fn more_departures_than_the_limit_can_be_approved() {
    let consul = Consul::start();
    let ids = ["a", "b", "c"];
    ids.iter().for_each(|id| consul.register("web", id));
    let limited =
        |name, event, others| task(name, &format!("{event}\nmax_deregistrations = 1\nnode_grace = \"0s\""), others);
    let tasks = limited("now", "", "")
        + &limited("went", DEREGISTER, "")
        + &limited("own", DEREGISTER, "isolation = \"element\"")
        + &limited("came", REGISTER, "");
    let (workspace, watcher) = started(&consul, &tasks, &["now", "went", "own", "came"]);
    consul.put("catalog/deregister", serde_json::json!({ "Node": "n1" }));
    for (task, log) in [("now", "destroyed"), ("went", "created"), ("own", "created"), ("came", "destroyed")] {
        watcher.await_phase(task, "awaiting_approval");
        workspace.task(&["show", task]).says("3 instances have left");
        assert_eq!(
            (logged(&workspace, task, log), watcher.metric("events_total", task, ",type=\"deregister\"")),
            (vec![], 0)
        );
        workspace.task(&["approve", task]).succeeds();
        watcher.await_phase(task, "idle");
        assert_eq!(logged(&workspace, task, log), if task == "came" { &[][..] } else { &ids });
        assert_eq!(watcher.metric("events_total", task, ",type=\"deregister\""), 3);
    }
}

#[test]
fn a_change_that_would_destroy_what_a_filtered_task_made_waits_for_approval() {
    let consul = Consul::start();
    consul.register("web", "a");
    let (workspace, watcher) = started(&consul, &task("archive", REGISTER, ""), &["archive"]);
    consul.deregister("a");
    watcher.stop();
    let catalog = task("archive", "", "").replace("\"services\"", "\"catalog-services\"");
    for changed in [
        task("archive", DEREGISTER, "").replace(DEREGISTER, "event = \"register\"\ninitial = \"skip\""),
        catalog,
        task("archive", "", ""),
    ] {
        workspace.write("log/more.tf", "variable \"catalog_services\" { default = {} }");
        workspace.write("cts.hcl", &changed);
        workspace.start_watch(&["-once"]).wait().fails_with("this would destroy resources of earlier events");
    }
    assert_eq!(logged(&workspace, "archive", "destroyed"), [""; 0]);
    let watcher = workspace.watch();
    await_plan(&watcher, "archive", "");
    workspace.task(&["approve", "archive"]).succeeds();
    await_destroyed(&workspace, "archive", &["a"]);
}

#[test]
fn approving_one_of_too_many_departures_approves_no_other() {
    let consul = Consul::start();
    ["a", "b"].iter().for_each(|id| consul.register("web", id));
    let condition = format!("{DEREGISTER}\nmax_deregistrations = 1\nnode_grace = \"0s\"");
    let (workspace, watcher) = started(&consul, &task("own", &condition, "isolation = \"element\""), &["own"]);
    consul.put("catalog/deregister", serde_json::json!({ "Node": "n1" }));
    watcher.await_phase("own", "awaiting_approval");
    workspace.task(&["approve", "own", "a.n1.dc1"]).succeeds();
    eventually("the approved one runs", || !logged(&workspace, "own", "created").is_empty());
    watcher.await_phase("own", "awaiting_approval");
    assert_eq!(logged(&workspace, "own", "created"), ["a"]);
    workspace.task(&["approve", "own", "b.n1.dc1"]).succeeds();
    watcher.await_phase("own", "idle");
    assert_eq!(logged(&workspace, "own", "created"), ["a", "b"]);
}
