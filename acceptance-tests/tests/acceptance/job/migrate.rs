//! `migrate` on a configuration's folder, with real azurerm.

use acceptance_tests::process::Finished;
use acceptance_tests::simulator::{Job, Server};
use acceptance_tests::workspace::Workspace;
use serde_json::Value;

use crate::job::azurerm::{PROVIDERS, with_azurerm};

fn applied(fixture: &str, server: &Server, providers: &str) -> Workspace {
    let workspace = with_azurerm(&format!("acceptance-tests/fixtures/{fixture}"), server);
    workspace.write(
        "providers.tf",
        &providers.replace("    sluice  = { source = \"terraform.local/sluice/sluice\" }\n", ""),
    );
    workspace.run(&["init"]).succeeds();
    workspace.run(&["apply", "-auto-approve", "-parallelism=100"]).succeeds();
    workspace
}

/// Rewrites the folder, and applies that with no write to Azure and no change to any output.
fn moved(workspace: &Workspace, server: &Server) -> Finished {
    moved_with(workspace, server, &[])
}

fn moved_with(workspace: &Workspace, server: &Server, options: &[&str]) -> Finished {
    let outputs =
        || serde_json::from_str::<Value>(&workspace.run(&["output", "-json"]).output).unwrap()["facts"]["value"].take();
    let (before, source) = (outputs(), workspace.read("main.tf"));
    workspace
        .sluice(&[&["migrate", "."], options].concat())
        .succeeds()
        .says("+resource \"sluice_stream_analytics_job\"")
        .says("Add --write");
    assert_eq!(workspace.read("main.tf"), source);
    let report = workspace.sluice(&[&["migrate", ".", "--write"], options].concat()).succeeds();
    server.simulator.azure().log.clear();
    workspace.run(&["init"]).succeeds();
    workspace
        .run(&["apply", "-auto-approve", "-parallelism=100"])
        .succeeds()
        .says("0 added")
        .says("0 destroyed")
        .lacks("be stopped")
        .lacks("stay in Azure");
    assert_eq!((server.simulator.azure().writes(), outputs()), (vec![], before));
    workspace.assert_settled();
    report
}

#[test]
fn thirty_jobs_of_one_module_move_with_no_write_and_about_as_many_lines() {
    let server = Server::start(0).unwrap();
    let workspace = applied("azurerm-fleet", &server, "");
    server.simulator.azure().job("job-7").set_state("Stopped");
    let before = workspace.read("job/main.tf");
    moved(&workspace, &server).says("azurerm_role_assignment.archive is dropped from depends_on");
    let after = workspace.read("job/main.tf");
    assert!(after.lines().count() <= before.lines().count() * 5 / 4, "{after}");
    assert!(
        before.lines().filter_map(|line| line.split_once("# ")).all(|(_, comment)| after.contains(comment)),
        "{after}"
    );
    assert!(
        after.contains("ignore_changes = [tags]") && workspace.read("main.tf").contains("= sluice.prod"),
        "{after}"
    );
    workspace.run(&["fmt", "-check", "-diff", "-recursive"]).succeeds();
    assert_eq!(server.simulator.azure().job("job-7").state(), "Stopped");
}

#[test]
fn children_follow_their_jobs_loops() {
    let server = Server::start(0).unwrap();
    let workspace = applied("azurerm-loops", &server, PROVIDERS);
    moved(&workspace, &server);
    assert!(workspace.read("main.tf").contains(r#"ignore_changes = [functions["times"].javascript_udf.script]"#));
}

#[test]
fn every_kind_moves_in_place_and_a_file_keeps_its_line_ends() {
    let server = Server::start(0).unwrap();
    let workspace = applied("azurerm-every-kind", &server, PROVIDERS);
    workspace.write("main.tf", workspace.read("main.tf").replace('\n', "\r\n").trim_end());
    moved(&workspace, &server);
    assert!(workspace.read("main.tf").split_inclusive('\n').all(|line| line.ends_with("\r\n")));
}

#[test]
fn what_cannot_be_translated_is_named_and_nothing_is_written() {
    let workspace = Workspace::copy_of("acceptance-tests/fixtures/azurerm-fleet");
    let firewall = r#"
resource "azurerm_storage_account" "archive" {
  network_rules {
    private_link_access { endpoint_resource_id = module.jobs["job-0"].id }
  }
}
"#;
    workspace.write("storage.tf", firewall);
    workspace.edit("main.tf", "\"secret-${each.key}\"", "azurerm_storage_account.archive.primary_access_key");
    workspace.edit(
        "job/main.tf",
        "depends_on = [azurerm_role_assignment.archive]",
        "lifecycle { prevent_destroy = true }",
    );
    let more = "output \"id\" { value = azurerm_stream_analytics_job.this.id }\noutput \"all\" { value = azurerm_stream_analytics_output_blob.archive }\n";
    workspace.write("job/outputs.tf", more);
    let before = workspace.read("job/main.tf");
    let line =
        |text: &str| format!("job/main.tf:{}: ", 1 + before.lines().position(|line| line.contains(text)).unwrap());
    workspace
        .sluice(&["migrate", ".", "--write"])
        .fails_with(
            &(line("= var.key")
                + "folding azurerm_stream_analytics_stream_input_eventhub.hub into its job would make a cycle"),
        )
        .says("azurerm_storage_account.archive, which needs module.jobs.id")
        .says(&(line("prevent_destroy") + "a child's prevent_destroy cannot be kept"))
        .says("job/outputs.tf:2: azurerm_stream_analytics_output_blob.archive becomes a part of its job");
    assert_eq!(workspace.read("job/main.tf"), before);
}

const IDIOMS: &str = "acceptance-tests/fixtures/azurerm-idioms";

#[test]
fn optional_children_indexes_of_another_type_and_references_through_values_keep_their_meaning() {
    let server = Server::start(0).unwrap();
    let workspace = applied("azurerm-idioms", &server, PROVIDERS);
    moved(&workspace, &server).lacks("Note:");
}

#[test]
fn what_would_change_its_meaning_is_refused_or_pointed_out() {
    for (old, new, expected) in [
        ("postcondition {", "ignore_changes = all\npostcondition {", "would now cover the job's inputs"),
        ("\"analytics\" # of the child", "\"other\"", "its resource_group_name is not that of"),
    ] {
        let workspace = Workspace::copy_of(IDIOMS);
        workspace.edit("main.tf", old, new);
        workspace.sluice(&["migrate", "."]).fails_with(expected);
    }
    let workspace = Workspace::copy_of(IDIOMS);
    workspace
        .write("more.tf", "locals { ids = values(azurerm_stream_analytics_job.named)[*].identity[0].principal_id }");
    workspace.edit("main.tf", "counted[0].id", "counted[0]");
    workspace
        .sluice(&["migrate", "."])
        .succeeds()
        .says("more.tf:1: this passes the whole job on")
        .says("or this resource is replaced each time");
}

const CHOICES: &str = "acceptance-tests/fixtures/azurerm-choices";

/// Each job, with the names of its outputs.
fn outputs_by_job(server: &Server) -> Vec<String> {
    let describe = |job: &Job| {
        let definition = job.definition();
        let outputs = definition.as_object().unwrap().keys().filter_map(|key| key.strip_prefix("outputs/"));
        format!("{}: {}", job.document["name"].as_str().unwrap(), Vec::from_iter(outputs).join(" "))
    };
    server.simulator.azure().jobs.values().map(describe).collect()
}

#[test]
fn children_that_choose_their_job_move_with_it_and_still_choose() {
    let server = Server::start(0).unwrap();
    let mut workspace = applied("azurerm-choices", &server, PROVIDERS);
    moved(&workspace, &server).says("by_local is written into each job that it can belong to");
    workspace.run(&["fmt", "-check", "-diff"]).succeeds();
    assert!(workspace.read("main.tf").contains("by_local = {"), "a job's own count makes the condition needless");
    workspace.run(&["state", "list"]).lacks("azurerm_stream_analytics");

    workspace.set("TF_VAR_premium", "false");
    workspace.apply();
    let expected =
        ["basic: by_flag by_local by_try", "many-0: by_element_0 by_element_2", "many-1: by_element_1 by_flag"];
    assert_eq!(outputs_by_job(&server), expected);
}

#[test]
fn the_state_settles_what_cannot_be_followed_and_otherwise_nothing_is_written() {
    let server = Server::start(0).unwrap();
    let workspace = applied("azurerm-choices", &server, PROVIDERS);
    let save_state = || workspace.write("state.json", &workspace.run(&["show", "-json"]).succeeds().output);
    let with_state = ["migrate", ".", "--write", "--state=state.json"];
    workspace.edit("main.tf", "= local.active\n", "= lower(local.active)\n");
    workspace.edit("main.tf", "try(element(", "lower(element(");
    save_state();
    let before = workspace.read("main.tf");
    workspace
        .sluice(&with_state[..3])
        .fails_with("which job azurerm_stream_analytics_output_function.by_local belongs to");
    workspace
        .sluice(&with_state)
        .fails_with("show one job for azurerm_stream_analytics_output_function.by_element")
        .lacks("by_local");
    assert_eq!(workspace.read("main.tf"), before);

    workspace.edit("main.tf", "count = 3", "count = 2");
    workspace.apply();
    save_state();
    moved_with(&workspace, &server, &with_state[3..]).says("by_local goes into azurerm_stream_analytics_job.premium");
    workspace.run(&["state", "list"]).lacks("azurerm_stream_analytics");
}

#[test]
fn a_child_in_another_module_keeps_its_job_from_moving() {
    let server = Server::start(0).unwrap();
    let workspace = applied("azurerm-choices", &server, PROVIDERS);
    let sink = r#"
variable "job" {}
resource "azurerm_stream_analytics_output_function" "apart" {
  name                      = "apart"
  stream_analytics_job_name = var.job
  resource_group_name       = "analytics"
  function_app              = "app"
  function_name             = "run"
  api_key                   = "secret"
}"#;
    workspace.write("sink/main.tf", sink);
    workspace.write("more.tf", "module \"sink\" {\n source = \"./sink\"\n job = local.active\n}");
    workspace.run(&["init"]).succeeds();
    workspace.apply();
    workspace.write("state.json", &workspace.run(&["show", "-json"]).succeeds().output);
    let migrate = |options: &[&str]| workspace.sluice(&[&["migrate", ".", "--write"], options].concat());
    migrate(&[])
        .fails_with("sink/main.tf:3: azurerm_stream_analytics_output_function.apart is in a module that has no job");
    migrate(&["--state=state.json"])
        .fails_with("belongs to azurerm_stream_analytics_job.premium, which is in another module");

    workspace.edit("more.tf", "./sink", "registry.example.test/team/sink/azurerm");
    migrate(&[]).fails_with("more.tf:1: this module is given a job");
    migrate(&["--state=state.json"])
        .fails_with("module.sink.azurerm_stream_analytics_output_function.apart: it belongs to");
}

#[test]
fn a_provisioner_an_autoscale_setting_and_a_sink_get_notes() {
    let workspace = Workspace::copy_of(CHOICES);
    let more = r#"
resource "terraform_data" "starter" {
  provisioner "local-exec" {
    command = "az stream-analytics job start --name premium"
  }
}
resource "azurerm_monitor_autoscale_setting" "scale" {
  target_resource_id = azurerm_stream_analytics_job.premium[0].id
}
resource "azurerm_linux_function_app" "app" {}
"#;
    workspace.write("more.tf", more);
    workspace.edit("main.tf", "\"app\"", "azurerm_linux_function_app.app.name");
    workspace
        .sluice(&["migrate", "."])
        .succeeds()
        .says("more.tf:2: terraform_data.starter starts or stops a job")
        .says("more.tf:7: this scales azurerm_stream_analytics_job.premium")
        .says("use azurerm_linux_function_app.app. If one apply removes");
}

#[test]
fn blocks_that_share_a_name_become_one_attribute() {
    let workspace = Workspace::copy_of("acceptance-tests/fixtures/azurerm-fleet");
    let unused = "dynamic \"serialization\" {\n for_each = []\n content { type = \"Avro\" }\n}\nserialization {";
    let blocks = workspace.read("job/main.tf").matches("serialization {").count();
    workspace.edit("job/main.tf", "serialization {", unused);
    workspace.sluice(&["migrate", ".", "--write"]).succeeds();
    assert_eq!(workspace.read("job/main.tf").matches("serialization = ").count(), blocks);
}
