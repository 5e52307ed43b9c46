//! What a plan warns of or refuses, although its diff looks harmless.

use acceptance_tests::simulator::{Effect, Fault};
use serde_json::json;

use crate::job::rig::{Rig, blob};

#[test]
fn a_child_that_someone_else_has_made_is_shown_and_never_overwritten() {
    let mut rig = Rig::running();
    let theirs = rig.azure().job("job").child("outputs", "archive").unwrap().clone();
    rig.azure().job("job").add_child("outputs", "audit", theirs);
    rig.tf().assert_settled();
    rig.apply();
    assert_eq!(rig.stored()["unmanaged_children"], json!([r#"outputs["audit"]"#]));

    rig.job["outputs"]["audit"] = blob();
    rig.job["outputs"]["audit"]["blob"]["storage_container_name"] = "ours".into();
    rig.tf().plan().fails_with("would overwrite its blob.storage_container_name").says("to adopt it");
    rig.job["outputs"]["audit"] = blob();
    rig.apply();
    assert_eq!(rig.stored()["unmanaged_children"], json!([]));
}

#[test]
fn the_plan_warns_of_undoing_what_others_did() {
    let mut rig = Rig::new();
    rig.job["run_state"] = "running".into();
    rig.apply();
    rig.azure().job("job").child("transformations", "main").unwrap()["streamingUnits"] = 6.into();
    rig.tf().plan().says("was scaled elsewhere").says("ignore_changes = [streaming_units]");
    rig.azure().job("job").set_state("Stopped");
    rig.tf().plan().says("was stopped elsewhere").lacks("may no longer have");
    rig.let_time_pass(2 * 86_400);
    rig.tf().plan().says("may no longer have its events");
}

#[test]
fn the_plan_warns_of_a_sink_that_is_left_and_of_an_undo_that_is_impossible() {
    let mut rig = Rig::new();
    let output = rig.job["outputs"]["archive"]["blob"].as_object_mut().unwrap();
    output.remove("storage_account_key");
    output.insert("storage_account_key_wo".into(), "secret-first".into());
    output.insert("storage_account_key_wo_version".into(), 1.into());
    let mut rig = rig.started();
    rig.job["update_policy"] = json!({ "run_state_after_apply_failure": "prior_state" });
    rig.job["outputs"]["archive"]["blob"]["path_pattern"] = "new".into();
    rig.tf().plan().succeeds().lacks("cannot be undone").lacks("create_before_destroy");
    rig.job["outputs"]["archive"]["blob"]["storage_account_key_wo_version"] = 2.into();
    rig.job["outputs"]["archive"]["blob"]["storage_container_name"] = "elsewhere".into();
    rig.tf().plan().says("cannot be undone").says("create_before_destroy");
}

#[test]
fn a_job_to_which_nothing_was_written_runs_again_after_a_refusal_or_an_interrupt() {
    let mut rig = Rig::new().warmed_up();
    rig.set_query("new");
    rig.azure().faults.push(Fault::once("PUT streamingjobs/job/transformations", Effect::Status(400)));
    rig.tf().try_apply().fails_with("nothing had been written");
    assert_eq!(rig.outcome(), "1 stop, 1 start, Running");
    rig.end_apply_at(Fault::once("/stop", Effect::Hold), "INT");
    assert_eq!(rig.outcome(), "1 stop, 1 start, Running");
    rig.assert_no_event_is_lost("archive");
}
