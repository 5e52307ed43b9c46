//! azurerm's resource types, and what each becomes.

use crate::stream_analytics::schema::family::Family;
use crate::stream_analytics::schema::kinds::ChildKind;

pub const PREFIX: &str = "azurerm_stream_analytics_";
pub const JOB: &str = "azurerm_stream_analytics_job";
pub const SCHEDULE: &str = "azurerm_stream_analytics_job_schedule";
pub const STORAGE_ACCOUNT: &str = "azurerm_stream_analytics_job_storage_account";

/// Sluice's type for a job or a schedule.
pub fn successor(azurerm_type: &str) -> String {
    azurerm_type.replacen("azurerm", "sluice", 1)
}

/// The family and the kind of an input, an output or a function.
pub fn kind_of(azurerm_type: &str) -> Option<(Family, &'static ChildKind)> {
    let [inputs, outputs, functions] = Family::ALL;
    let spellings = [
        ("stream_input_", inputs, ""),
        ("reference_input_", inputs, "reference_"),
        ("output_", outputs, ""),
        ("function_", functions, ""),
    ];
    spellings.into_iter().find_map(|(start, family, own)| {
        let name = format!("{own}{}", azurerm_type.strip_prefix(PREFIX)?.strip_prefix(start)?.trim_end_matches("_v2"));
        Some((family, family.kinds().iter().find(|kind| kind.name == name)?))
    })
}

pub fn moved(from: &str, to: &str) -> String {
    format!("moved {{\n  from = {from}\n  to   = {to}\n}}\n")
}

/// Takes a resource out of the state, and leaves it in Azure.
pub fn removed(from: &str) -> String {
    format!("removed {{\n  from = {from}\n  lifecycle {{ destroy = false }}\n}}\n")
}
