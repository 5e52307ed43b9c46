//! A managed identity and its roles in one apply, and the schedule for grants that are made elsewhere.

use std::time::Duration;

use acceptance_tests::process::eventually;
use acceptance_tests::simulator::{Assignment, SUBSCRIPTION, Switches};
use serde_json::{Value, json};

use crate::job::rig::{Rig, job_id};

const BLOB_CONTRIBUTOR: &str = "ba92f5b4-2d11-453d-a403-e96b0029c9fe";

pub fn scope(name: &str) -> String {
    format!("/subscriptions/{SUBSCRIPTION}/resourcegroups/data/providers/microsoft.example/things/{name}")
}

/// A new role takes three seconds to work.
fn rig(program: &'static str, write_needs_role: bool) -> Rig {
    let mut rig = Rig::new();
    rig.workspace.program = program;
    rig.workspace.run(&["init"]).succeeds();
    rig.azure().settings.role_delay = Some(Duration::from_secs(3));
    rig.azure().settings.switches =
        Switches { write_needs_role, tests_while_running: true, tests_with_identity: true, ..Switches::default() };
    rig
}

fn use_identity(job: &mut Value) {
    job["identity"] = json!({ "type": "SystemAssigned" });
    job["outputs"]["archive"]["blob"]["authentication_mode"] = "Msi".into();
    job["outputs"]["archive"]["blob"]["storage_account_key"] = Value::Null;
    job["role_assignments"] =
        json!({ "archive": { "scope": scope("acct"), "role_definition_name": "Storage Blob Data Contributor" } });
}

fn grant_elsewhere(rig: &Rig, role: &str) {
    let principal = rig.live().principal().unwrap().into();
    let made_at = tokio::time::Instant::now();
    rig.azure().assignments.push(Assignment {
        name: "theirs".into(),
        scope: scope("acct"),
        principal,
        role: role.into(),
        description: String::new(),
        made_at,
    });
}

#[test]
fn a_new_job_gets_its_roles_and_starts_in_one_apply() {
    for (program, write_needs_role) in [("terraform", true), ("terraform", false), ("tofu", true), ("tofu", false)] {
        let mut rig = rig(program, write_needs_role);
        use_identity(&mut rig.job);
        rig.job["job_storage_account"] = json!({ "account_name": "acct", "authentication_mode": "Msi" });
        rig.job["content_storage_policy"] = "JobStorageAccount".into();
        rig.job["run_state"] = "running".into();
        rig.apply().lacks("Warning");
        assert_eq!(rig.outcome(), "0 stop, 1 start, Running");
        rig.tf().assert_settled();
        rig.tf().run(&["destroy", "-auto-approve"]).succeeds();
        assert!(rig.azure().assignments.is_empty());
    }
}

#[test]
fn a_running_job_goes_from_keys_to_a_new_identity_with_one_stop() {
    for (program, write_needs_role, can_test) in
        [("terraform", true, true), ("tofu", false, true), ("tofu", true, false), ("terraform", false, false)]
    {
        let mut rig = rig(program, write_needs_role).started();
        rig.azure().settings.switches.tests_with_identity = can_test;
        use_identity(&mut rig.job);
        rig.apply().says("stays down until its roles work");
        let (job, stops) = (rig.live(), rig.azure().accepted("/stop"));
        assert_eq!((stops, job.state().as_str(), job.delivery().skipped, rig.marker()), (1, "Running", 0, None));
        rig.tf().assert_settled();
    }
}

#[test]
fn a_new_identity_is_planned_as_a_certain_stop() {
    let mut rig = Rig::running();
    rig.job["identity"] = json!({ "type": "SystemAssigned" });
    assert_eq!(crate::job::health::checked_plan(&rig, &[]).0, json!({ "impact": "stop", "causes": ["identity"] }));
    rig.workspace.run(&["apply", "plan"]).succeeds();
}

#[test]
fn an_identity_that_exists_is_waited_for_while_the_job_runs_and_only_own_assignments_are_removed() {
    let mut rig = rig("terraform", true);
    rig.job["identity"] = json!({ "type": "SystemAssigned" });
    let mut rig = rig.started();
    let with_keys = rig.job.clone();
    use_identity(&mut rig.job);
    rig.apply();
    let (granted_at, stopped_at) = {
        let azure = rig.azure();
        (azure.assignments[0].made_at, azure.log.iter().find(|entry| entry.line.ends_with("/stop")).unwrap().at)
    };
    assert!(stopped_at > granted_at + Duration::from_secs(3));

    rig.azure().settings.role_delay = Some(Duration::ZERO);
    rig.azure().assignments.clear();
    rig.apply().says("1 changed");
    assert_eq!(
        (rig.outcome().as_str(), rig.azure().assignments.len()),
        ("0 stop, 0 start, Running", 1),
        "drift is put right"
    );

    rig.job["role_assignments"]["archive"] = json!({ "scope": scope("acct"), "role_definition_id": BLOB_CONTRIBUTOR });
    rig.apply();
    assert_eq!(rig.azure().writes(), [""; 0], "it is the same role");

    rig.job["role_assignments"]["archive"]["scope"] = scope("acctt").into();
    rig.tf().plan().succeeds().says(r#"takes away role_assignments["archive"]"#).says(r#"outputs["archive"]"#);
    rig.job["role_assignments"]["archive"]["scope"] = scope("acct").into();

    let owner = "b7e6dc6d-f1e8-4753-8033-0f276bb0955b";
    grant_elsewhere(&rig, owner);
    rig.job["role_assignments"]["theirs"] = json!({ "scope": scope("acct"), "role_definition_id": owner });
    rig.apply();
    rig.job = with_keys;
    rig.apply();
    let azure = rig.azure();
    assert_eq!(Vec::from_iter(azure.assignments.iter().map(|left| left.name.as_str())), ["theirs"]);
    let position = |part: &str| azure.log.iter().position(|entry| entry.line.contains(part)).unwrap();
    assert!(position("DELETE /subscriptions") > position("/start"), "roles go last");
}

#[test]
fn a_role_that_a_failed_apply_granted_goes_when_the_change_is_withdrawn() {
    let mut rig = rig("terraform", true);
    rig.job["identity"] = json!({ "type": "SystemAssigned" });
    let mut rig = rig.started();
    let with_keys = rig.job.clone();
    use_identity(&mut rig.job);
    rig.job["role_assignments"]["archive"]["scope"] = scope("another").into();
    rig.job["timeouts"] = json!({ "update": "2s" });
    rig.tf()
        .try_apply()
        .fails_with("not authorized")
        .says("The job was not stopped")
        .says(r#"role_assignments["archive"]"#)
        .says("things/another")
        .lacks("check_connections");
    assert_eq!(rig.azure().assignments.len(), 1);
    rig.job = with_keys;
    rig.apply();
    assert!(rig.azure().assignments.is_empty());
    rig.tf().assert_settled();
}

#[test]
fn a_role_that_a_killed_apply_granted_goes_at_the_next_change_or_with_the_job() {
    for is_destroyed in [false, true] {
        let mut rig = rig("terraform", true);
        rig.job["identity"] = json!({ "type": "SystemAssigned" });
        let mut rig = rig.started();
        grant_elsewhere(&rig, "b7e6dc6d-f1e8-4753-8033-0f276bb0955b");
        let with_keys = rig.job.clone();
        use_identity(&mut rig.job);
        rig.kill_at(&format!("PUT {}", scope("acct")));
        assert_eq!(rig.azure().assignments.len(), 2);

        rig.job = with_keys;
        rig.change_query();
        rig.tf().run(&[if is_destroyed { "destroy" } else { "apply" }, "-auto-approve"]).succeeds();
        assert_eq!(Vec::from_iter(rig.azure().assignments.iter().map(|left| left.name.clone())), ["theirs"]);
    }
}

#[test]
fn a_plan_warns_of_a_new_role_that_does_not_exist_but_not_of_a_scope_that_the_apply_may_make() {
    for mut rig in [rig("terraform", true), rig("terraform", true).started()] {
        use_identity(&mut rig.job);
        rig.tf().plan().succeeds().lacks("does not exist");
        rig.job["role_assignments"]["archive"]["role_definition_name"] = "Storage Blob Contributor".into();
        rig.tf().plan().succeeds().says("does not exist").says(r#"role_assignments["archive"]"#);
        rig.job["role_assignments"]["archive"]["scope"] = format!("/subscriptions/{SUBSCRIPTION}/wrong").into();
        rig.tf().plan().succeeds().lacks("does not exist");
    }
}

fn write_schedule(rig: &Rig, attributes: Value) {
    let mut schedule =
        json!({ "stream_analytics_job_id": "${sluice_stream_analytics_job.job.id}", "start_mode": "JobStartTime" });
    schedule.as_object_mut().unwrap().extend(attributes.as_object().unwrap().clone());
    rig.workspace.write(
        "schedule.tf.json",
        &json!({ "resource": { "sluice_stream_analytics_job_schedule": { "schedule": schedule } } }).to_string(),
    );
}

#[test]
fn a_schedule_waits_out_a_grant_that_is_made_elsewhere() {
    for (program, can_test) in [("terraform", true), ("tofu", false)] {
        let mut rig = rig(program, false);
        rig.azure().settings.switches.tests_with_identity = can_test;
        use_identity(&mut rig.job);
        rig.job["role_assignments"] = Value::Null;
        write_schedule(&rig, json!({}));
        let apply = rig.tf().start(&["apply", "-auto-approve"]);
        eventually("the job exists", || rig.azure().find("job").is_some());
        grant_elsewhere(&rig, BLOB_CONTRIBUTOR);
        apply.wait().succeeds();
        assert_eq!(rig.live().state(), "Running");

        rig.job["data_locale"] = "de-DE".into();
        rig.apply().says("1 changed");
        assert_eq!(rig.outcome(), "1 stop, 1 start, Running");
        rig.tf().assert_settled();
    }
}

#[test]
fn a_new_start_time_replays_under_the_stop_policy() {
    let mut rig = Rig::new();
    write_schedule(&rig, json!({}));
    rig.apply();
    let replay = |time: &str| json!({ "outputStartMode": "CustomTime", "outputStartTime": time });
    write_schedule(&rig, json!({ "start_mode": "CustomTime", "start_time": "2026-01-01T00:00:00Z" }));
    rig.provider = json!({ "stream_analytics": { "stop_prior_to_apply": false } });
    rig.tf().plan().fails_with("the new start_time would stop it");
    rig.provider = json!({});
    assert!(crate::job::health::checked_plan(&rig, &[]).1.contains("schedule gets a new start_time"));
    rig.apply().says("will be stopped for the new start_time");
    assert_eq!(
        (rig.outcome().as_str(), &rig.live().starts[1].0, rig.marker()),
        ("1 stop, 1 start, Running", &replay("2026-01-01T00:00:00Z"), None)
    );

    rig.workspace.run(&["state", "rm", "sluice_stream_analytics_job_schedule.schedule"]).succeeds();
    rig.workspace
        .run(&[
            "import",
            "sluice_stream_analytics_job_schedule.schedule",
            &format!("{}/schedule/default", job_id("job")),
        ])
        .succeeds();
    rig.tf().assert_settled();

    write_schedule(&rig, json!({ "start_mode": "CustomTime", "start_time": "2126-01-01T00:00:00Z" }));
    rig.tf().plan().fails_with("is in the future");
    write_schedule(&rig, json!({}));
    rig.apply().says("is not started again");
    assert!(rig.azure().writes().is_empty());

    let config =
        format!("job_id = {:?}\n start_mode = \"CustomTime\"\n start_time = \"2026-02-01T00:00:00Z\"", job_id("job"));
    rig.workspace.write(
        "action.tf",
        &format!("action \"sluice_stream_analytics_start\" \"replay\" {{\n config {{\n {config}\n }}\n}}"),
    );
    let invoke = ["apply", "-auto-approve", "-invoke=action.sluice_stream_analytics_start.replay"];
    rig.tf().run(&invoke).succeeds();
    assert_eq!(
        (rig.outcome().as_str(), &rig.live().starts[2].0),
        ("1 stop, 1 start, Running", &replay("2026-02-01T00:00:00Z"))
    );
    rig.provider = json!({ "stream_analytics": { "limit_to_jobs": ["other"] } });
    rig.tf().run(&invoke).fails_with("limit_to_jobs");

    rig.provider = json!({});
    rig.workspace.write("schedule.tf.json", "{}");
    assert!(crate::job::health::checked_plan(&rig, &[]).1.contains("schedule is deleted or replaced"));
    rig.apply().says("the removal of its schedule");
    assert_eq!((rig.outcome().as_str(), rig.marker()), ("1 stop, 0 start, Stopped", None));
}
