//! `doctor azure`.

use std::time::Duration;

use acceptance_tests::process::{Finished, Process, eventually};
use acceptance_tests::simulator::{
    CLIENT_ID, CLIENT_SECRET, Effect, Fault, Lock, LockLevel, SUBSCRIPTION, Switches, TENANT,
};
use acceptance_tests::tools::sluice;
use acceptance_tests::workspace::Workspace;
use serde_json::{Value, json};

use crate::doctor::rig::*;
use crate::job::rig::Rig;

const PROBE: [&str; 4] = ["--probe", "--job=private-job", "--auto-approve", "--json"];
const PRIVATE: [&str; 8] =
    ["private-", "resourceGroups", "/analytics", "127.0.0.1", SUBSCRIPTION, TENANT, CLIENT_ID, CLIENT_SECRET];

/// A job that has been running for a while, and which Sluice has started.
fn rig_with(switches: Switches) -> Rig {
    let mut rig = Rig::new();
    rig.azure().settings.switches = switches;
    rig.azure().settings.role_delay = Some(Duration::ZERO);
    rig.job["name"] = "private-job".into();
    rig.job["run_state"] = "running".into();
    rig.apply();
    rig.let_time_pass(900);
    rig
}

fn start_doctor(rig: &Rig, folder: &Workspace, arguments: &[&str]) -> Process {
    rig.azure().log.clear();
    Process::start(folder.command(&sluice()).args(["doctor", "azure"]).args(arguments))
}

fn doctor(rig: &Rig, arguments: &[&str]) -> Finished {
    start_doctor(rig, &Workspace::empty().with_azure(&rig.server), arguments).wait()
}

#[track_caller]
fn assert_all_is_as_before(rig: &Rig) {
    assert_eq!(rig.states(), "private-job Running");
    assert!(rig.azure().plain_resources.is_empty());
    assert_eq!(rig.azure().job("private-job").document["tags"], json!({ "team": "data" }));
    rig.assert_no_event_is_lost("archive");
    rig.tf().assert_settled();
}

#[test]
fn by_default_it_only_reads_and_says_what_is_lost_and_what_to_do() {
    let rig = rig_with(Switches::default());
    assert_eq!(not_fine(&doctor(&rig, &["--json"]).succeeds()), [""; 0]);
    let is_read = |line: &str| line.starts_with("GET") || line.ends_with("compileQuery");
    assert!(rig.azure().log.iter().all(|entry| is_read(&entry.line)));

    {
        let mut azure = rig.azure();
        azure.settings.may_use_deployments = false;
        azure.settings.may_read_metrics = false;
        azure.faults.push(Fault { times: 100, ..Fault::once("compileQuery", Effect::Status(403)) });
        azure.locks.push(Lock { scope: format!("/subscriptions/{SUBSCRIPTION}"), level: LockLevel::CanNotDelete });
        azure.job("private-job").add_condition("inputs", "hub", "INP-3", "Could not deserialize private-event.");
    }
    let run = doctor(&rig, &["--json", "--resource-group=analytics"]).fails_with("there is a problem");
    let expected = [
        "health problem",
        "locks warning",
        "may_keep_records warning",
        "may_read_metrics warning",
        "metrics warning",
        "query_check warning",
    ];
    assert_eq!(not_fine(&run), expected);
    assert_eq!(findings(&run)["query_check"]["cause"], "403 AuthorizationFailed");
    assert_report_lacks(&run, &PRIVATE);
    doctor(&rig, &[])
        .says("analytics/private-job is unhealthy")
        .says("only the same folder can start the job again")
        .says("To do: Give your role Microsoft.Resources/deployments/read, Microsoft.Resources/deployments/write.");
}

#[test]
fn a_sign_in_that_fails_is_a_finding() {
    let rig = Rig::new();
    let mut folder = Workspace::empty().with_azure(&rig.server);
    folder.set("ARM_CLIENT_SECRET", "private-secret");
    let run = start_doctor(&rig, &folder, &["--json"]).wait().fails_with("there is a problem");
    assert_eq!(not_fine(&run), ["sign_in problem"]);
    assert_report_lacks(&run, &PRIVATE);
}

#[test]
fn the_probe_asks_first_and_needs_a_running_job() {
    let rig = rig_with(Switches::default());
    doctor(&rig, &["--probe"]).fails_with("--probe needs --job");
    doctor(&rig, &PROBE[..2]).fails_with("nothing was changed").says("STOP THE JOB private-job").says("cents");
    assert!(rig.azure().writes().is_empty());
    rig.azure().job("private-job").set_state("Stopped");
    doctor(&rig, &PROBE).fails_with("private-job is Stopped");
    assert!(rig.azure().writes().is_empty());
}

const SWITCHES: [&str; 12] = [
    "live_tags",
    "put_starts_job",
    "put_clears_last_output",
    "resumes_without_output",
    "shows_output_times",
    "tests_while_running",
    "tests_with_identity",
    "write_needs_role",
    "tests_validate",
    "shows_subnet",
    "shows_assigned_principal",
    "delete_lock_covers_children",
];

/// `is_on` gets the position of each switch.
fn each_switch_is_found(is_on: fn(usize) -> bool, start_time_after_resume: &str) {
    let mut expected: Value = SWITCHES.iter().enumerate().map(|(position, name)| (*name, is_on(position))).collect();
    expected["start_time_after_resume"] = start_time_after_resume.into();
    let rig = rig_with(serde_json::from_value(expected.clone()).unwrap());
    let definition = rig.azure().job("private-job").definition();

    let run = doctor(&rig, &PROBE).succeeds();
    let findings = findings(&run);
    let observed: Value =
        expected.as_object().unwrap().keys().map(|name| (name, findings[name]["observed"].clone())).collect();
    assert_eq!(observed, expected, "{}", run.output);
    assert_eq!(findings["lists_default_output"]["observed"], true);
    assert_report_lacks(&run, &PRIVATE);
    assert!(rig.azure().locks.is_empty());
    assert_eq!(rig.azure().job("private-job").definition(), definition);
    assert_all_is_as_before(&rig);
}

#[test]
fn the_probe_finds_every_switch_on() {
    each_switch_is_found(|_| true, "resume_point");
}

#[test]
fn the_probe_finds_every_switch_off() {
    each_switch_is_found(|_| false, "unchanged");
}

#[test]
fn the_probe_tells_neighbouring_switches_apart() {
    each_switch_is_found(|position| position % 2 == 0, "time_of_start");
}

#[test]
fn ctrl_c_leaves_the_job_running_and_nothing_behind() {
    let rig = rig_with(Switches::default());
    let folder = Workspace::empty().with_azure(&rig.server);
    for request in ["private-job/stop", "PUT streamingjobs/sluice-doctor", "/locks/sluice-doctor"] {
        rig.azure().faults.push(Fault::once(request, Effect::Hold));
        let probe = start_doctor(&rig, &folder, &PROBE);
        eventually("the request arrives", || rig.server.simulator.is_holding());
        probe.signal("INT");
        eventually("the probe has the signal", || probe.output().contains("Interrupted."));
        rig.server.simulator.release();
        probe.wait().fails_with("the probe was interrupted");
        assert!(rig.azure().locks.is_empty(), "{request}");
        assert_all_is_as_before(&rig);
    }
}

#[test]
fn a_probe_deletes_what_a_killed_one_has_left() {
    let rig = rig_with(Switches::default());
    rig.azure().faults.push(Fault::once("virtualNetworks/sluice-doctor", Effect::Hold));
    let folder = Workspace::empty().with_azure(&rig.server);
    let killed = start_doctor(&rig, &folder, &PROBE);
    eventually("the request arrives", || rig.server.simulator.is_holding());
    drop(killed);
    rig.server.simulator.release();
    doctor(&rig, &[]).says("has left a scratch job");

    doctor(&rig, &PROBE).succeeds();
    assert!(rig.azure().locks.is_empty());
    assert_all_is_as_before(&rig);
}

#[test]
fn the_probe_makes_nothing_that_it_could_not_delete() {
    let rig = rig_with(Switches::default());
    let scope = format!("/subscriptions/{SUBSCRIPTION}/resourceGroups/analytics");
    rig.azure().locks.push(Lock { scope, level: LockLevel::CanNotDelete });
    assert_eq!(not_fine(&doctor(&rig, &PROBE).succeeds()), ["locks warning", "scratch_job not_checked"]);
    assert_all_is_as_before(&rig);
}
