//! A run that has begun is finished, and what it has made is never lost from its state in silence.

use acceptance_tests::consul::Consul;
use acceptance_tests::process::eventually;
use acceptance_tests::relay::Relay;
use acceptance_tests::watcher::Watcher;
use acceptance_tests::workspace::Workspace;

use crate::watch::rig::*;

fn through(relay: &Relay, tasks: &str) -> String {
    format!("consul {{ address = {:?} }}\n{tasks}", relay.address)
}

fn begin_blocked_apply(consul: &Consul, workspace: &Workspace) {
    switch(workspace, "came", "block", true);
    consul.register("web", "a");
    await_blocked(workspace, "came");
}

/// Registers `z`, whose run shows that the task has gone on.
#[track_caller]
fn assert_goes_on_with(consul: &Consul, workspace: &Workspace, watcher: &Watcher, created: &[&str]) {
    consul.register("web", "z");
    eventually("z is made", || logged(workspace, "came", "created").contains(&"z".into()));
    watcher.await_phase("came", "idle");
    assert_eq!(logged(workspace, "came", "created"), created);
}

#[test]
fn a_run_is_finished_although_every_session_has_ended() {
    let consul = Consul::start();
    let (workspace, watcher) = started(&consul, &task("came", REGISTER, ""), &["came"]);
    begin_blocked_apply(&consul, &workspace);
    for session in consul.get("session/list").as_array().unwrap() {
        consul.put(&format!("session/destroy/{}", session["ID"].as_str().unwrap()), ().into());
    }
    eventually("the watcher has a new session", || {
        consul.get("kv/consul-terraform-sync/sluice-locks/came")[0]["Session"].is_string()
    });
    switch(&workspace, "came", "block", false);
    assert_goes_on_with(&consul, &workspace, &watcher, &["a", "z"]);
    assert!(!watcher.process.output().contains("was stopped"));
    assert_eq!(watcher.metric("uncertain", "came", ""), 0);
}

#[test]
fn the_states_of_several_elements_are_kept_through_an_outage_and_a_restart() {
    for program in ["terraform", "tofu"] {
        let (consul, mut workspace) = (Consul::start(), Workspace::empty());
        let mut relay = Relay::to(&consul.address);
        workspace.program = program;
        let tasks = through(&relay, &task("came", REGISTER, "isolation = \"element\""));
        let workspace = with_tasks(workspace, &consul, &(NO_BUFFER.to_string() + &tasks));
        let watcher = workspace.watch();
        watcher.await_phase("came", "idle");
        workspace.write("sync-tasks/came/slow", "a\nb\n");
        ["a", "b"].iter().for_each(|id| consul.register("web", id));
        eventually("both are being made", || logged(&workspace, "came", "begun") == ["a", "b"]);

        relay.cut();
        switch(&workspace, "came", "slow", false);
        eventually("both states are kept", || {
            watcher.process.output().matches("could not save its state").count() >= 2
        });
        drop(watcher);
        relay.mend();
        let watcher = workspace.watch();
        assert_goes_on_with(&consul, &workspace, &watcher, &["a", "b", "z"]);
        assert_eq!(watcher.status("came")["status"], "successful", "{program}");
    }
}

#[test]
fn a_run_past_its_timeout_is_not_killed_while_the_backend_hangs() {
    let consul = Consul::start();
    let (workspace, watcher) = started(&consul, &task("came", REGISTER, "timeout = \"10s\""), &["came"]);
    begin_blocked_apply(&consul, &workspace);
    consul.process().signal("STOP");
    switch(&workspace, "came", "block", false);
    watcher.await_log("the state backend does not answer");
    consul.process().signal("CONT");
    assert_goes_on_with(&consul, &workspace, &watcher, &["a", "z"]);
}

#[test]
fn a_new_leader_waits_for_the_run_of_one_that_was_cut_off() {
    let consul = Consul::start();
    let mut relay = Relay::to(&consul.address);
    let (here, leader) = started(&consul, &through(&relay, &task("came", REGISTER, "")), &["came"]);
    let (there, standby) = started(&consul, &format!("id = \"second\"\n{}", task("came", REGISTER, "")), &[]);
    begin_blocked_apply(&consul, &here);
    relay.cut();
    switch(&here, "came", "block", false);
    standby.await_phase("came", "holding");
    there.task(&["show", "came"]).succeeds().says("has finished its run");

    relay.mend();
    assert_goes_on_with(&consul, &there, &standby, &["z"]);
    assert_eq!(logged(&here, "came", "created"), ["a"]);
    assert_eq!(leader.metric("uncertain", "came", "") + standby.metric("uncertain", "came", ""), 0);
}

#[test]
fn after_takeover_wait_the_task_is_uncertain_until_it_is_resumed() {
    let consul = Consul::start();
    let mut relay = Relay::to(&consul.address);
    let tasks = task("came", REGISTER, "takeover_wait = \"3s\"");
    let (here, leader) = started(&consul, &through(&relay, &tasks), &["came"]);
    let (there, standby) = started(&consul, &tasks, &[]);
    begin_blocked_apply(&consul, &here);
    relay.cut();
    switch(&here, "came", "block", false);
    assert_goes_on_with(&consul, &there, &standby, &["a", "z"]);
    assert_eq!(standby.status("came")["status"], "errored");
    assert_eq!(standby.metric("uncertain", "came", ""), 1);
    there.task(&["show", "came"]).succeeds().says("may be orphaned").says("a.n1.dc1");

    // The kept state no longer fits, and only its owner knows what is in it.
    relay.mend();
    eventually("the resources are named", || {
        standby.status("came")["uncertain"].to_string().contains("terraform_data.element")
    });
    standby.stop();
    leader.await_phase("came", "idle");
    assert_eq!(leader.status("came")["status"], "errored");
    here.task(&["resume", "came", "other"]).fails_with("nothing to resume");
    here.task(&["resume", "came"]).succeeds();
    assert_eq!(
        (leader.status("came")["status"].as_str(), leader.metric("uncertain", "came", "")),
        (Some("successful"), 0)
    );
}

#[test]
fn a_terraform_that_is_killed_leaves_its_resources_uncertain() {
    let consul = Consul::start();
    let workspace = watching(&consul, &task("came", REGISTER, ""));
    // The provisioner's parent is Terraform.
    let fatal = "resource \"terraform_data\" \"fatal\" {\n provisioner \"local-exec\" {\n \
                 command = \"[ -e killed ] || { touch killed; kill -9 $PPID; }\"\n }\n}";
    workspace.write("log/fatal.tf", fatal);
    workspace.write(
        "cts.hcl",
        &format!("driver \"terraform\" {{\n backend \"local\" {{}}\n}}\n{}", task("came", REGISTER, "")),
    );
    let once = || workspace.start_watch(&["-once"]).wait();
    once().fails_with("terraform apply failed");
    once().fails_with("may be orphaned").says("module.came.terraform_data.fatal");
    workspace.task(&["resume", "came", "-config-file=../test.hcl", "-config-file=cts.hcl"]).succeeds();
    once().succeeds();
}

#[test]
fn inspect_works_beside_a_running_apply_and_writes_nothing() {
    let (consul, _) = Consul::counting(None);
    let (workspace, _watcher) = started(&consul, &task("came", REGISTER, ""), &["came"]);
    begin_blocked_apply(&consul, &workspace);
    let writes =
        || consul.requests().iter().filter(|line| line.starts_with("PUT") && !line.contains("/renew/")).count();
    // The watcher itself writes its status shortly after a run has begun.
    let mut writes_before = 0;
    eventually("the watcher has stopped writing", || {
        writes_before = writes();
        std::thread::sleep(std::time::Duration::from_secs(2));
        writes() == writes_before
    });
    workspace.start_watch(&["-inspect"]).wait().succeeds().says("will be created");
    assert_eq!(writes(), writes_before);
    switch(&workspace, "came", "block", false);
}
