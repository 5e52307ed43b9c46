//! The example `stream-analytics`, seen only through Terraform.

use acceptance_tests::simulator::Server;
use acceptance_tests::workspace::Workspace;

const OBSERVER: &str = r#"
data "sluice_stream_analytics_job" "seen" {
  name                = sluice_stream_analytics_job.telemetry.name
  resource_group_name = var.azure.resource_group
  depends_on          = [sluice_stream_analytics_job.telemetry]
}
output "seen" { value = data.sluice_stream_analytics_job.seen }
"#;

#[test]
fn a_job_is_updated_scaled_guarded_and_imported() {
    let server = Server::start(0).unwrap();
    let mut workspace = Workspace::copy_of("examples/stream-analytics").with_azure(&server);
    workspace.write("observer.tf", OBSERVER);
    workspace.run(&["init"]).succeeds();

    let last_start =
        |workspace: &Workspace| ["start_mode", "start_time"].map(|name| workspace.output("seen")[name].clone());
    workspace.apply();
    let first = last_start(&workspace);

    workspace.set("TF_VAR_min_level", "3");
    workspace.set("TF_VAR_may_stop", "false");
    workspace.plan().fails_with("may not be stopped");
    workspace.set("TF_VAR_may_stop", "true");
    workspace.apply().says("will be stopped");
    assert!(last_start(&workspace) != first && last_start(&workspace)[0] != "JobStartTime");

    workspace.set("TF_VAR_team", "ops");
    workspace.set("TF_VAR_streaming_units", "6");
    workspace.apply();
    let seen = workspace.output("seen");
    assert_eq!(
        (&seen["streaming_units"], &seen["tags"], &seen["outputs"]["archive"]),
        (&6.into(), &serde_json::json!({ "team": "ops" }), &"blob".into())
    );
    assert!(["Running", "Idle", "Processing"].contains(&seen["job_state"].as_str().unwrap()));

    let started = last_start(&workspace);
    workspace.run(&["state", "rm", "sluice_stream_analytics_job.telemetry"]).succeeds();
    workspace.run(&["import", "sluice_stream_analytics_job.telemetry", seen["id"].as_str().unwrap()]).succeeds();
    workspace.apply().says("Secrets are taken as they are").lacks("be stopped");
    assert_eq!(last_start(&workspace), started);
    std::fs::remove_file(workspace.path("observer.tf")).unwrap();
    workspace.apply();
    workspace.assert_settled();
    workspace.run(&["destroy", "-auto-approve", "-var=may_stop=true"]).succeeds();
}
