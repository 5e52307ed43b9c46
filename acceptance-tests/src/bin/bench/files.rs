//! What it costs to read users' configurations and states.

use std::time::Instant;

use acceptance_tests::simulator::{SUBSCRIPTION, Server};
use acceptance_tests::workspace::Workspace;
use serde_json::json;

use crate::measure::{Bound, row};

/// Of five, after one that does not count.
fn median(mut measure: impl FnMut() -> f64) -> f64 {
    let mut figures = Vec::from_iter((0..6).map(|_| measure()).skip(1));
    figures.sort_by(f64::total_cmp);
    figures[2]
}

/// So many jobs with an output each, as `main.tf` and as `shown.json`.
fn azurerm_jobs(count: usize) -> Workspace {
    let (workspace, mut source, mut resources) = (Workspace::empty(), String::new(), Vec::new());
    for number in 0..count {
        let (label, name) = (format!("j{number}"), format!("job-{number}"));
        let id = format!(
            "/subscriptions/{SUBSCRIPTION}/resourceGroups/group/providers/Microsoft.StreamAnalytics/streamingJobs/{name}"
        );
        let job = json!({ "name": name, "resource_group_name": "group", "location": "westeurope", "transformation_query": "SELECT 1" });
        let output = json!({ "name": "out", "stream_analytics_job_name": name, "resource_group_name": "group",
            "function_app": "app", "function_name": "run", "api_key": "key" });
        let output_id = format!("{id}/outputs/out");
        for (kind, mut values, id) in [("job", job, id), ("output_function", output, output_id)] {
            let kind = format!("azurerm_stream_analytics_{kind}");
            let lines = values.as_object().unwrap().iter().map(|(name, value)| match name.as_str() {
                "stream_analytics_job_name" => format!("  {name} = azurerm_stream_analytics_job.{label}.name\n"),
                _ => format!("  {name} = {value}\n"),
            });
            source += &format!("resource \"{kind}\" \"{label}\" {{\n{}}}\n\n", String::from_iter(lines));
            values["id"] = id.into();
            resources.push(
                json!({ "address": format!("{kind}.{label}"), "mode": "managed", "type": kind, "name": label, "values": values }),
            );
        }
    }
    workspace.write("main.tf", &source);
    let shown = json!({ "format_version": "1.0", "values": { "root_module": { "resources": resources } } });
    workspace.write("shown.json", &shown.to_string());
    workspace
}

pub fn migrate_growth() {
    let workspaces = [150, 1500].map(azurerm_jobs);
    for input in ["shown.json", "."] {
        let [few, many] = workspaces.each_ref().map(|workspace| {
            median(|| {
                let began = Instant::now();
                workspace.sluice(&["migrate", input]).succeeds().says("sluice_stream_analytics_job.j149");
                began.elapsed().as_secs_f64()
            })
        });
        row(
            &format!("times as long for `migrate {input}`; {few:.2} s and {many:.2} s"),
            many / few,
            Bound::AtMost(12.0),
        );
    }
}

/// 200 files of 100 lines, of which every tenth has a resource of Sluice's.
pub fn typos() {
    let server = Server::start(0).unwrap();
    let mut workspace = Workspace::new("").with_azure(&server);
    for file in 0..200 {
        let lines = String::from_iter((0..98).map(|line| format!("  value_{file}_{line} = upper(\"some text\")\n")));
        let ours = format!("resource \"sluice_stable_ids\" \"ids{file}\" {{ keys = [] }}\n");
        workspace.write(
            &format!("file{file}.tf"),
            &format!("locals {{\n{lines}}}\n{}", if file % 10 == 0 { &ours } else { "" }),
        );
    }
    workspace.set("TF_LOG_PROVIDER", "debug");
    let workspace = workspace.initialised();
    let took = median(|| {
        let log = workspace.plan().succeeds().output;
        let micros = log.split("looking for typos took ").nth(1).and_then(|rest| rest.split(' ').next());
        micros.unwrap().parse::<f64>().unwrap() / 1000.0
    });
    row("ms for 200 files", took, Bound::AtMost(20.0));
}
