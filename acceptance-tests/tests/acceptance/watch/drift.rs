//! Resources that someone changes by hand. They are files, and `local_file` makes a changed file anew.

use acceptance_tests::consul::Consul;
use acceptance_tests::process::eventually;
use acceptance_tests::receiver::Receiver;
use acceptance_tests::tools::tool;
use acceptance_tests::watcher::Watcher;
use acceptance_tests::workspace::Workspace;
use serde_json::json;

use crate::watch::rig::*;

const FILES: &str = r#"
variable "services" {}
resource "local_file" "element" {
  for_each = var.services
  filename = "${path.cwd}/files/${each.value.id}"
  content  = "as applied"
}
"#;
/// Every plan replaces this job, and it counts its runs.
const JOB_OF_EVERY_APPLY: &str = r#"
resource "terraform_data" "job" {
  triggers_replace = timestamp()
  provisioner "local-exec" { command = "echo job >> created.log" }
}
"#;
const REPORT: &str = "drift { every = \"1s\" }";
const CORRECT: &str = "drift {\n every = \"1s\"\n action = \"correct\"\n}";

fn watching_files(consul: &Consul, tasks: &str, more_of_module: &str) -> (Workspace, Watcher) {
    let workspace = watching(consul, &(NO_BUFFER.to_string() + tasks));
    workspace.write("log/main.tf", &format!("{FILES}{more_of_module}"));
    let watcher = workspace.watch();
    (workspace, watcher)
}

fn await_file(workspace: &Workspace, task: &str, id: &str) {
    eventually(&format!("{task} has the file {id}"), || {
        workspace.read(&format!("sync-tasks/{task}/files/{id}")) == "as applied"
    });
}

/// Waits until `count` more checks have ended, each in another second.
fn await_checks(watcher: &Watcher, task: &str, count: usize) {
    for _ in 0..count {
        let before = watcher.status(task)["last_drift_check"].take();
        eventually("another check has ended", || watcher.status(task)["last_drift_check"] != before);
    }
}

#[test]
fn report_shows_drift_on_every_watcher_and_changes_nothing() {
    let consul = Consul::start();
    let receiver = Receiver::start();
    let files = format!("notification \"all\" {{ url = {:?} }}\n{}", receiver.url, task("now", "", REPORT));
    consul.register("web", "a");
    let (here, one) = watching_files(&consul, &files, "");
    await_file(&here, "now", "a");
    let (there, two) = watching_files(&consul, &files, "");
    two.await_phase("now", "standby");
    await_checks(&one, "now", 1);
    assert_eq!(one.status("now")["drift"], json!([]));

    here.write("sync-tasks/now/files/a", "by hand");
    eventually("the standby shows it", || two.status("now")["drift"][0]["resource_count"] == 1);
    there.task(&["show", "now"]).says("Drift in the task").says("local_file.element[\"a.n1.dc1\"]");
    assert_eq!(one.metric("drifted_resources", "now", ""), 1);
    await_checks(&one, "now", 2);
    assert_eq!(here.read("sync-tasks/now/files/a"), "by hand");
    assert_eq!(one.json("/v1/tasks/now/runs")["runs"].as_array().unwrap().len(), 2, "the same drift is recorded once");

    assert!(receiver.await_types("/", &["drift"])[0].body.contains("local_file.element"));

    here.write("sync-tasks/now/files/a", "as applied");
    eventually("it is gone", || two.status("now")["drift"] == json!([]));
    assert_eq!(one.successes("now"), 1);
}

#[test]
fn correct_applies_under_the_tasks_approval() {
    let consul = Consul::start();
    consul.register("web", "a");
    let tasks = task("free", "", CORRECT) + &task("gated", "", &format!("{CORRECT}\napproval = \"always\""));
    let (workspace, watcher) = watching_files(&consul, &tasks, "");
    await_plan(&watcher, "gated", "");
    workspace.task(&["approve", "gated"]).succeeds();
    for name in ["free", "gated"] {
        watcher.await_successes(name, 1);
        workspace.write(&format!("sync-tasks/{name}/files/a"), "by hand");
    }

    await_file(&workspace, "free", "a");
    let plan = await_plan(&watcher, "gated", "");
    await_checks(&watcher, "gated", 2);
    assert_eq!(workspace.read("sync-tasks/gated/files/a"), "by hand");
    workspace.task(&["approve", "gated", "-plan", &plan]).succeeds();
    await_file(&workspace, "gated", "a");
    eventually("no drift is left", || watcher.status("gated")["drift"] == json!([]));
}

#[test]
fn correct_repeats_no_job() {
    let consul = Consul::start();
    consul.register("web", "a");
    let (workspace, watcher) = watching_files(&consul, &task("now", "", CORRECT), JOB_OF_EVERY_APPLY);
    watcher.await_successes("now", 1);
    await_checks(&watcher, "now", 2);
    assert_eq!(watcher.status("now")["drift"], json!([]));

    workspace.write("sync-tasks/now/files/a", "by hand");
    eventually("it is reported", || workspace.task(&["show", "now"]).has("It is not corrected"));
    await_checks(&watcher, "now", 2);
    assert_eq!(logged(&workspace, "now", "created"), ["job"]);
}

#[test]
fn in_a_task_on_events_correct_updates_in_place_and_makes_nothing_again() {
    let consul = Consul::start();
    for id in ["changed", "deleted", "destroyed"] {
        consul.register("web", id);
    }
    let workspace = watching(
        &consul,
        &(NO_BUFFER.to_string() + &task("own", REGISTER, &format!("{CORRECT}\nisolation = \"element\""))),
    );
    let mirrors = [tool("provider-local"), tool("provider-consul")]
        .map(|path| format!("filesystem_mirror {{ path = {path:?} }}"));
    std::fs::write(
        workspace.home().join(".terraformrc"),
        format!("provider_installation {{\n{}\n}}", mirrors.join("\n")),
    )
    .unwrap();
    let key = "resource \"consul_keys\" \"element\" {\n for_each = var.services\n key {\n path = \"made/${each.value.id}\"\n value = \"as applied\"\n }\n}";
    workspace.write("log/main.tf", &format!("{FILES}{key}"));
    let watcher = workspace.watch();
    watcher.await_successes("own", 4);
    workspace.task(&["destroy", "own", "destroyed.n1.dc1"]).succeeds();
    watcher.await_successes("own", 5);

    consul.set_key("made/changed", "by hand");
    std::fs::remove_file(workspace.path("sync-tasks/own/files/deleted")).unwrap();
    let value = || consul.send(reqwest::Method::GET, "kv/made/changed?raw", Vec::new()).unwrap().1;
    eventually("the key is corrected", || value() == b"as applied");
    eventually("the file is reported", || watcher.status("own")["drift"][0]["element"] == "deleted.n1.dc1");
    await_checks(&watcher, "own", 3);
    assert!(
        !workspace.path("sync-tasks/own/files/deleted").exists()
            && !workspace.path("sync-tasks/own/files/destroyed").exists()
    );

    workspace.task(&["run", "own", "deleted.n1.dc1"]).succeeds();
    await_file(&workspace, "own", "deleted");
    eventually("no drift is left", || watcher.status("own")["drift"] == json!([]));
}

#[test]
fn a_run_that_makes_a_deleted_resource_again_is_not_taken_for_a_restore_of_consul() {
    let consul = Consul::start();
    consul.register("web", "a");
    let (workspace, watcher) = watching_files(&consul, &task("now", "", ""), "");
    watcher.await_successes("now", 1);
    std::fs::remove_file(workspace.path("sync-tasks/now/files/a")).unwrap();
    // The third run begins only when the second is closed.
    for count in [2, 3] {
        workspace.task(&["run", "now"]).succeeds();
        watcher.await_successes("now", count);
    }
    await_file(&workspace, "now", "a");
    assert_eq!(watcher.status("now")["uncertain"], json!([]));
}

/// The check never ends by itself, so an event that waited for it would never run.
#[test]
fn a_check_that_hangs_delays_no_event() {
    let consul = Consul::start();
    let tasks = format!("max_concurrent_tasks = 1\n{}{}", task("now", "", REPORT), task("other", "", ""));
    let workspace = watching(&consul, &(NO_BUFFER.to_string() + &tasks));
    let wrapper = format!(
        "#!/bin/sh\ncase \"$*\" in *-lock=false*) touch checking; trap 'touch abandoned; exit 1' INT; while :; do sleep 0.1; done;; esac\nexec {:?} \"$@\"\n",
        tool("terraform")
    );
    workspace.write("bin/draft", &wrapper);
    // Another process writes the program, or a test that forks meanwhile would hold it open for writing.
    let mut install = workspace.command("install".as_ref());
    acceptance_tests::process::Process::start(install.args(["bin/draft", "bin/terraform"])).wait().succeeds();
    workspace.write(
        "cts.hcl",
        &format!(
            "{}driver \"terraform\" {{ path = {:?} }}",
            workspace.read("cts.hcl"),
            workspace.path("bin/terraform")
        ),
    );
    let watcher = workspace.watch();
    eventually("a check is under way", || workspace.path("sync-tasks/now/checking").exists());

    consul.register("web", "a");
    await_created(&workspace, "now", &["a"]);
    await_created(&workspace, "other", &["a"]);
    eventually("the check is abandoned", || workspace.path("sync-tasks/now/abandoned").exists());
    watcher.stop();
}
