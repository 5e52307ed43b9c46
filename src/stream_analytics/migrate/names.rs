//! The names of azurerm's resource types, what each becomes in Sluice, and the blocks that tell Terraform so.

use crate::stream_analytics::schema::family::Family;
use crate::stream_analytics::schema::kinds::ChildKind;

pub const TYPE_PREFIX: &str = "azurerm_stream_analytics_";
pub const JOB_TYPE: &str = "azurerm_stream_analytics_job";
pub const SCHEDULE_TYPE: &str = "azurerm_stream_analytics_job_schedule";
pub const STORAGE_ACCOUNT_TYPE: &str = "azurerm_stream_analytics_job_storage_account";

/// What an input, an output or a function is in Sluice's schema.
#[derive(Clone, Copy)]
pub struct ChildType {
    pub family: Family,
    pub kind: &'static ChildKind,
}

/// Whether Sluice has a resource type of its own for this one. The other types become parts of a job.
pub fn is_job_or_schedule(azurerm_type: &str) -> bool {
    azurerm_type == JOB_TYPE || azurerm_type == SCHEDULE_TYPE
}

/// Whether Azure refuses to change this type while its job runs. Sluice need not know its kind.
pub fn is_child(azurerm_type: &str) -> bool {
    let Some(name) = azurerm_type.strip_prefix(TYPE_PREFIX) else { return false };
    let has_family =
        ["stream_input_", "reference_input_", "output_", "function_"].iter().any(|prefix| name.starts_with(prefix));
    has_family || azurerm_type == STORAGE_ACCOUNT_TYPE
}

/// Returns Sluice's name for a provider, or for the type or the address of a job or a schedule.
pub fn sluice_name(azurerm_name: &str) -> String {
    azurerm_name.replacen("azurerm", "sluice", 1)
}

/// Returns `None` unless `azurerm_type` is an input, an output or a function that Sluice knows.
pub fn child_type(azurerm_type: &str) -> Option<ChildType> {
    let name = azurerm_type.strip_prefix(TYPE_PREFIX)?;
    let (family, kind_prefix, rest) = if let Some(rest) = name.strip_prefix("stream_input_") {
        (Family::Inputs, "", rest)
    } else if let Some(rest) = name.strip_prefix("reference_input_") {
        (Family::Inputs, "reference_", rest)
    } else if let Some(rest) = name.strip_prefix("output_") {
        (Family::Outputs, "", rest)
    } else {
        (Family::Functions, "", name.strip_prefix("function_")?)
    };
    let kind_name = format!("{kind_prefix}{}", rest.trim_end_matches("_v2"));
    let kind = family.kinds().iter().find(|kind| kind.name == kind_name)?;
    Some(ChildType { family, kind })
}

pub fn moved_block(from: &str, to: &str) -> String {
    format!("moved {{\n  from = {from}\n  to   = {to}\n}}\n")
}

/// Writes a block that takes a resource out of the state, and leaves it in Azure.
pub fn removed_block(from: &str) -> String {
    format!("removed {{\n  from = {from}\n  lifecycle {{ destroy = false }}\n}}\n")
}
