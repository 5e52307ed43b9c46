//! Changing, pausing and renaming tasks while the watcher runs.

use acceptance_tests::consul::Consul;
use acceptance_tests::process::eventually;
use serde_json::json;

use crate::watch::rig::*;

#[test]
fn sighup_takes_in_new_changed_and_removed_tasks_and_the_others_notice_nothing() {
    let consul = Consul::start();
    consul.register("api", "x");
    let tasks = ["same", "changed", "removed"];
    let (workspace, watcher) = started(&consul, &tasks.map(|name| task(name, "", "")).concat(), &tasks);
    let good = format!(
        "{NO_BUFFER}\n\n{}{}{}",
        task("added", "", ""),
        task("same", "", ""),
        task("changed", "", "").replace("^web", "^api")
    );

    workspace.write("cts.hcl", &format!("{good}\ntask {{ oops"));
    watcher.reload();
    watcher.await_log("nothing has changed: cts.hcl:");
    workspace.task(&["list"]).succeeds().says("removed").says("The last reload changed nothing").lacks("added");

    workspace.write("cts.hcl", &good);
    watcher.reload();
    await_created(&workspace, "changed", &["x"]);
    watcher.await_successes("added", 1);
    assert_eq!((watcher.successes("same"), watcher.get("/v1/tasks/removed").0), (1, 404));
    assert_eq!(watcher.json("/v1/status")["states_without_task"], json!(["removed"]));
    watcher.await_log("the state \"removed\" belongs to no task");
}

#[test]
fn a_paused_task_goes_on_journaling() {
    let consul = Consul::start();
    let tasks = task("filed", REGISTER, "enabled = false") + &task("told", REGISTER, "");
    let (workspace, watcher) = started(&consul, &tasks, &["told"]);
    workspace.task(&["disable", "told"]).succeeds();
    watcher.stop();
    let watcher = workspace.watch();
    let journaled = |kind: &str| {
        ["filed", "told"].iter().all(|task| watcher.metric("events_total", task, &format!(",type=\"{kind}\"")) == 1)
    };
    consul.register("web", "brief");
    eventually("it has come", || journaled("register"));
    consul.deregister("brief");
    eventually("it has gone", || journaled("deregister"));
    assert_eq!((watcher.status("told")["phase"].clone(), watcher.successes("told")), (json!("paused"), 0));

    workspace.task(&["enable", "told"]).succeeds().says("element[\"brief.n1.dc1\"] will be created");
    workspace.edit("cts.hcl", "enabled = false\n condition", "condition");
    watcher.reload();
    ["filed", "told"].iter().for_each(|task| await_created(&workspace, task, &["brief"]));
}

#[test]
fn a_renamed_task_keeps_its_state_and_its_journal() {
    for backend in ["consul", "local"] {
        let consul = Consul::start();
        consul.register("web", "a");
        let driver = format!("driver \"terraform\" {{\n backend {backend:?} {{}}\n}}\n");
        let (workspace, watcher) =
            started(&consul, &(driver + &task("one", REGISTER, "") + &task("taken", "", "")), &["one", "taken"]);
        consul.deregister("a");
        workspace.task(&["rename", "one", "taken"]).fails_with("exists or has run");
        workspace.task(&["rename", "typo", "two"]).fails_with("no task \"typo\" has run");
        workspace.task(&["rename", "one", "two"]).succeeds();
        workspace.edit("cts.hcl", "\"one\"", "\"two\"");
        watcher.reload();
        consul.register("web", "b");
        await_created(&workspace, "two", &["a", "b"]);
        watcher.stop();

        workspace.edit("cts.hcl", "\"two\"", "\"three\"");
        workspace.task(&["rename", "two", "three", "-config-file=../test.hcl", "-config-file=cts.hcl"]).succeeds();
        workspace.start_watch(&["-once"]).wait().succeeds().lacks("belongs to no task");
        assert_eq!(
            (logged(&workspace, "three", "created").join(" "), logged(&workspace, "three", "destroyed")),
            ("a b".into(), vec![])
        );

        workspace.write("cts.hcl", &(workspace.read("cts.hcl") + &task("one", "", "")));
        workspace.start_watch(&["-once"]).wait().fails_with("still keeps its state there");
    }
}

#[test]
fn each_run_leaves_a_record_of_why_it_ran_and_what_it_did() {
    let consul = Consul::start();
    consul.register("web", "a");
    let (workspace, watcher) = started(&consul, &task("now", "", ""), &["now"]);
    consul.deregister("a");
    watcher.await_successes("now", 2);
    watcher.stop();
    let watcher = workspace.watch();
    watcher.await_successes("now", 1);
    let run = &watcher.json("/v1/tasks/now/runs")["runs"][1];
    let time = run["causes"][0]["time"].as_u64().unwrap();
    assert_eq!(run["causes"], json!([{ "type": "deregister", "key": "a.n1.dc1", "time": time }]));
    assert!(
        run["changes"]["destroyed"]
            .as_array()
            .unwrap()
            .contains(&json!("module.now.terraform_data.element[\"a.n1.dc1\"]"))
    );
    assert!(run["duration_seconds"].as_f64() > Some(0.0));
    workspace.task(&["show", "now"]).succeeds().says("deregister a.n1.dc1");
    workspace.task(&["show", "now", "-run", &run["id"].as_str().unwrap()[..8]]).succeeds().says("Destruction complete");
}
