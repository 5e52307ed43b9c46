//! `watch` when a task, Consul or the watcher itself fails.

use std::time::Duration;

use acceptance_tests::consul::Consul;
use acceptance_tests::process::eventually;
use serde_json::json;

use crate::watch_rig::*;

#[test]
fn a_failing_task_is_logged_and_tried_again_and_harms_no_other() {
    let consul = Consul::start();
    let guarded = task("guarded", "", "").replace("./log", "./guarded");
    let workspace = watching(&consul, &format!("{NO_BUFFER}{guarded}{}", task("now", "", "")));
    let module = "variable \"services\" {}\nresource \"terraform_data\" \"kept\" {\n for_each = var.services\n lifecycle { prevent_destroy = true }\n}";
    workspace.write("guarded/main.tf", module);
    consul.register("web", "a");
    let watcher = workspace.watch();
    ["guarded", "now"].iter().for_each(|task| watcher.await_successes(task, 1));

    consul.deregister("a");
    watcher.await_log("Instance cannot be destroyed");
    watcher.await_log("Trying again in 2s");
    assert_eq!(watcher.json("/v1/status/tasks/guarded")["guarded"]["status"], "critical");
    consul.register("web", "b");
    await_created(&workspace, "now", &["a", "b"]);

    watcher.process.signal("TERM");
    watcher.process.wait().succeeds();
    workspace.start_watch(&["-once"]).wait().fails_with("these tasks did not succeed: guarded");
}

#[test]
fn consul_going_away_is_waited_out_and_the_first_change_after_it_is_not_missed() {
    let mut consul = Consul::with(json!({ "bootstrap_expect": 1 }));
    let workspace = watching(&consul, &(NO_BUFFER.to_string() + &three_tasks()));
    consul.register("web", "a");
    let watcher = workspace.watch();
    ["now", "came", "went"].iter().for_each(|task| watcher.await_successes(task, 1));
    consul.kill();
    eventually("the watcher has noticed", || watcher.metric("consul_up", "now", "") == 0);
    consul.resume();
    consul.await_leader();
    consul.register("web", "b");
    ["now", "came"].iter().for_each(|task| await_created(&workspace, task, &["a", "b"]));
    assert!(logged(&workspace, "went", "created").is_empty() && logged(&workspace, "now", "destroyed").is_empty());
}

#[test]
fn a_running_apply_finishes_whether_the_watcher_is_told_to_stop_or_killed() {
    let consul = Consul::start();
    let workspace = watching(&consul, &(NO_BUFFER.to_string() + &task("came", "event = \"register\"", "")));
    let in_the_middle_of = |id| {
        let watcher = workspace.watch();
        watcher.await_successes("came", 1);
        switch(&workspace, "came", "block", true);
        consul.register("web", id);
        await_blocked(&workspace, "came");
        watcher
    };

    let mut watcher = in_the_middle_of("a");
    watcher.process.signal("TERM");
    watcher.await_log("shutting down");
    assert!(watcher.process.is_running());
    switch(&workspace, "came", "block", false);
    watcher.process.wait().succeeds();
    assert_eq!(logged(&workspace, "came", "created"), ["a"]);

    in_the_middle_of("b").process.signal("KILL");
    let next = workspace.watch();
    next.await_log("waiting for an earlier Terraform run");
    switch(&workspace, "came", "block", false);
    next.await_successes("came", 1);
    assert_eq!(logged(&workspace, "came", "created"), ["a", "b"]);
}

#[test]
fn two_hundred_brief_services_reach_both_tasks_once_across_kills() {
    let consul = Consul::start();
    let tasks = task("came", "event = \"register\"", "") + &task("went", "event = \"deregister\"", "");
    let workspace = watching(&consul, &format!("buffer_period {{ min = \"500ms\" }}\n{tasks}"));
    let mut all = Vec::new();
    for burst in 0..4 {
        let watcher = workspace.watch();
        eventually("the watcher has looked", || watcher.metric("consul_up", "came", "") == 1);
        let ids = Vec::from_iter((0..50).map(|number| format!("i{burst}-{number:02}")));
        ids.iter().for_each(|id| consul.register(&format!("web-{id}"), id));
        std::thread::sleep(Duration::from_millis(1500));
        // On a machine that is too busy for the watcher to run at all, they live until it has.
        eventually("they are journaled", || {
            ["came", "went"].iter().all(|task| watcher.metric("events_total", task, ",type=\"register\"") == 50)
        });
        ids.iter().for_each(|id| consul.deregister(id));
        std::thread::sleep(Duration::from_millis(400 * burst));
        watcher.process.signal("KILL");
        all.extend(ids);
    }
    let watcher = workspace.watch();
    for task in ["came", "went"] {
        watcher.await_successes(task, 1);
        assert_eq!(logged(&workspace, task, "created"), all);
    }
}

#[test]
fn a_second_watcher_stands_by_and_takes_over() {
    let consul = Consul::start();
    let configuration = NO_BUFFER.to_string() + &task("came", "event = \"register\"", "");
    let (here, there) = (watching(&consul, &configuration), watching(&consul, &configuration));
    let first = here.watch();
    first.await_successes("came", 1);
    let second = there.watch();
    second.await_log("standing by");
    consul.register("web", "a");
    first.await_successes("came", 2);
    assert_eq!(second.successes("came"), 0);

    first.process.signal("KILL");
    consul.register("web", "brief");
    eventually("the standby has journaled it", || {
        consul.get("kv/sluice/journals/task.came/head?raw")["end"]["sequence"] == 2
    });
    consul.deregister("brief");
    await_created(&there, "came", &["brief"]);
    assert_eq!(logged(&here, "came", "created"), ["a"]);
}

#[test]
fn a_lost_journal_stops_a_filtered_task_instead_of_destroying_what_it_made() {
    let consul = Consul::start();
    let workspace = watching(&consul, &task("came", "event = \"register\"", ""));
    let once = || workspace.start_watch(&["-once"]).wait();
    consul.register("web", "a");
    once().succeeds();
    consul.deregister("a");
    workspace.write(
        "backup.json",
        &workspace.sluice(&["journal", "export", "task.came", "--http-addr", &consul.address]).succeeds().output,
    );
    consul.delete_keys("sluice/");
    once().fails_with("was deleted and begun again");
    workspace
        .sluice(&["journal", "import", "task.came", "backup.json", "--force", "--http-addr", &consul.address])
        .succeeds();
    once().succeeds();
    assert_eq!(
        (logged(&workspace, "came", "created"), logged(&workspace, "came", "destroyed")),
        (vec!["a".into()], vec![])
    );
}
