//! Two watchers, when the one that holds a task's lock is paused, cut off or replaced.

use acceptance_tests::consul::Consul;
use acceptance_tests::process::Process;
use acceptance_tests::process::eventually;
use acceptance_tests::relay::Relay;
use acceptance_tests::tools::sluice;
use acceptance_tests::watcher::Watcher;

use crate::watch::rig::*;

#[test]
fn a_leader_that_was_paused_while_a_task_waited_for_a_slot_applies_nothing_that_it_knew() {
    let consul = Consul::start();
    let tasks = format!(
        "max_concurrent_tasks = 1\n{}{}",
        task("came", REGISTER, ""),
        task("hog", "", "").replace("^web", "^api")
    );
    let (here, leader) = started(&consul, &tasks, &["came", "hog"]);
    switch(&here, "hog", "block", true);
    consul.register("api", "x");
    await_blocked(&here, "hog");
    consul.register("web", "a");
    leader.await_phase("came", "queued");
    let (there, standby) = started(&consul, &task("came", REGISTER, ""), &[]);
    standby.await_phase("came", "standby");

    leader.process.signal("STOP");
    await_created(&there, "came", &["a"]);
    consul.register("web", "b");
    await_created(&there, "came", &["a", "b"]);
    leader.process.signal("CONT");
    leader.await_phase("came", "standby");
    assert_eq!((leader.successes("came"), logged(&here, "came", "destroyed")), (1, vec![]));
}

#[test]
fn a_leader_that_returns_applies_what_the_standby_left_undone() {
    let consul = Consul::start();
    let mut relay = Relay::to(&consul.address);
    let (here, leader) =
        started(&consul, &format!("consul {{ address = {:?} }}\n{}", relay.address, task("now", "", "")), &["now"]);
    let (there, standby) = started(&consul, &task("now", "", ""), &[]);
    relay.cut();
    consul.register("web", "a");
    await_created(&there, "now", &["a"]);
    standby.stop();
    consul.deregister("a");
    relay.mend();
    await_destroyed(&here, "now", &["a"]);
    leader.await_phase("now", "idle");
}

#[test]
fn a_standby_takes_over_after_its_binary_was_replaced() {
    let consul = Consul::start();
    let (_here, leader) = started(&consul, &task("now", "", ""), &["now"]);
    let there = watching(&consul, &(NO_BUFFER.to_string() + &task("now", "", "")));
    let [binary, newer] = ["sluice", "newer"].map(|name| there.path(name));
    // Another process makes the copies, or a test that forks meanwhile would hold them open for writing.
    for copy in [&binary, &newer] {
        Process::start(there.command("cp".as_ref()).arg(sluice()).arg(copy)).wait().succeeds();
    }
    let standby = Watcher::of(Process::start(there.command(&binary).args([
        "start",
        "-config-file=../test.hcl",
        "-config-file=cts.hcl",
    ])));
    standby.await_phase("now", "standby");
    std::fs::rename(newer, binary).unwrap();
    leader.stop();
    eventually("it has run", || standby.successes("now") + standby.failures("now") > 0);
    assert_eq!(standby.failures("now"), 0);
}

#[test]
fn a_standby_says_which_watcher_holds_the_lock() {
    let consul = Consul::start();
    let (_here, first) = started(&consul, &task("now", "", ""), &["now"]);
    let (there, second) = started(&consul, &format!("id = \"second\"\n{}", task("now", "", "")), &[]);
    second.await_phase("now", "standby");
    let host = Process::start(there.command("uname".as_ref()).arg("-n")).wait().succeeds().output;
    let holder = format!("sluice watch on {}, process {}", host.trim(), first.process.id());
    second.await_log(&holder);
    there.task(&["list"]).succeeds().says(&holder);
    there.task(&["show", "now"]).succeeds().says(&holder);

    first.stop();
    second.await_phase("now", "idle");
    assert!(second.json("/v1/status/tasks/now")["now"]["lock_holder"].is_null());
    let (_elsewhere, third) = started(&consul, &task("now", "", ""), &[]);
    third.await_phase("now", "standby");
    assert_eq!(third.json("/v1/status/tasks/now")["now"]["lock_holder"], "second");
}

/// A named pipe stands for a slow disk: reading it never ends.
#[test]
fn a_task_that_waits_for_the_disk_holds_up_no_other_task() {
    let consul = Consul::start();
    let (workspace, watcher) = started(&consul, &(task("slow", "", "") + &task("now", "", "")), &["slow", "now"]);
    watcher.stop();
    let to_pipe = "-type f -delete -exec mkfifo {} ;".split(' ');
    let plugins = workspace.path("sync-tasks/slow/terraform.d/plugins");
    Process::start(workspace.command("find".as_ref()).arg(plugins).args(to_pipe)).wait().succeeds();

    consul.register("web", "a");
    let watcher = workspace.watch();
    await_created(&workspace, "now", &["a"]);
    assert_eq!(watcher.successes("slow"), 0);
}
