//! Notes on what stays as it is written, and means something else once the job is Sluice's.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use hcl_edit::structure::Block;
use regex_lite::Regex;

use super::children::Children;
use super::cycles::all_values;
use super::findings::Findings;
use super::links::jobs;
use super::source::{Module, SourceBlock};
use super::traversal::for_each_reference;

/// The Azure CLI's and PowerShell's commands, and the REST API's paths.
static START_OR_STOP: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?i)stream-analytics\s+job\s+(start|stop)|(start|stop)-Az(ureRm)?StreamAnalyticsJob|(streamingjobs|stream_analytics_job)\S*/(start|stop)\b";
    Regex::new(pattern).expect("the pattern is valid")
});

/// The beginnings of the types that a child may refer to, and that hold no events.
const NOT_SINKS: [&str; 4] =
    ["azurerm_role_assignment", "azurerm_resource_group", "azurerm_stream_analytics_", "azurerm_key_vault"];

pub fn note_changed_meanings(module: &Module, children: &Children<'_>, findings: &Findings) {
    for resource in module.blocks("resource") {
        if starts_or_stops_job(resource) {
            let note = format!(
                "{} starts or stops a job, which can skip events or keep the job down. To have Sluice do that instead, set \
                 run_state = \"running\" on each such job. Then replace this resource with a `removed` block that has \
                 `lifecycle {{ destroy = false }}`, so that no provisioner runs",
                resource.address()
            );
            findings.note(resource.location(), note);
        }
        if resource.resource_type() == "azurerm_monitor_autoscale_setting" {
            note_autoscale(module, resource, findings);
        }
    }
    for job in jobs(module) {
        note_sinks(module, job, children, findings);
    }
}

fn starts_or_stops_job(resource: SourceBlock<'_>) -> bool {
    if resource.resource_type() == "azapi_resource_action" {
        let is_about_job =
            resource.attribute_text("type").is_some_and(|text| text.to_lowercase().contains("streamingjobs"));
        return is_about_job && matches!(resource.attribute_text("action"), Some("\"start\"" | "\"stop\""));
    }
    resource
        .block
        .body
        .get_blocks("provisioner")
        .any(|provisioner| START_OR_STOP.is_match(resource.file.text_of(provisioner)))
}

fn note_autoscale(module: &Module, setting: SourceBlock<'_>, findings: &Findings) {
    let target = setting.attribute_text("target_resource_id").unwrap_or_default();
    let is_target = |job: &SourceBlock<'_>| [".", "["].iter().any(|next| target.contains(&(job.address() + next)));
    for job in jobs(module).filter(is_target) {
        let ignored = lifecycle_setting(job, "ignore_changes").unwrap_or_default();
        if job.attribute("streaming_units").is_some() && !ignored.contains("streaming_units") && ignored != "all" {
            let note = format!(
                "this scales {}. azurerm failed to undo that while the job ran, and Sluice undoes it at each apply. Add \
                 streaming_units to the job's ignore_changes",
                job.address()
            );
            findings.note(setting.location(), note);
        }
    }
}

/// Terraform deletes a resource after the child that used it, but before it updates a job that used it.
fn note_sinks(module: &Module, job: SourceBlock<'_>, children: &Children<'_>, findings: &Findings) {
    let mut sinks = BTreeSet::new();
    for value in children.of_job(job).iter().flat_map(|child| all_values(&child.resource.block.body)) {
        for_each_reference(value, |reference| {
            let may_be_sink = reference.root.starts_with("azurerm_")
                && !NOT_SINKS.iter().any(|prefix| reference.root.starts_with(prefix));
            let resource = reference.name_at(0).and_then(|name| module.block("resource", &[reference.root, name]));
            if may_be_sink
                && resource.is_some_and(|resource| lifecycle_setting(resource, "create_before_destroy") != Some("true"))
            {
                sinks.insert(reference.address());
            }
        });
    }

    if !sinks.is_empty() {
        let note = format!(
            "the children of {} use {}. If one apply removes a child and such a resource, Terraform now deletes the resource \
             first, while the job still uses it. Remove the resource in a later apply",
            job.address(),
            Vec::from_iter(sinks).join(", ")
        );
        findings.note(job.location(), note);
    }
}

/// A setting of the resource's `lifecycle` block, as it is written.
fn lifecycle_setting<'a>(resource: SourceBlock<'a>, name: &str) -> Option<&'a str> {
    let lifecycle: &Block = resource.block.body.get_blocks("lifecycle").next()?;
    Some(resource.file.text_of(&lifecycle.body.get_attribute(name)?.value))
}
