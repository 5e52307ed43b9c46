//! What has become of an apply's state, and whether a state that was kept may still be pushed. It does no I/O.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::changes::Changes;
use super::output::Output;

/// Terraform's summary of a state that the backend has not taken.
const SAVE_FAILURE: &str = "Failed to save state";
/// Its summaries of a provider that has ended without saying whether it made a resource.
const PROVIDER_FAILURES: [&str; 2] = ["Plugin did not respond", "Request cancelled"];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StateFate {
    /// The backend has all that the apply did. That includes an apply which did nothing.
    Saved,
    /// The backend has not taken the state, and Terraform has printed it.
    Unsaved,
    /// Terraform ended without saying what it had made.
    Lost,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApplyEnd {
    pub fate: StateFate,
    /// The changes that the apply has begun, whether or not it has finished them.
    pub begun: Changes,
    /// Whether it has finished adding a resource.
    pub has_added: bool,
    /// A digest of the type and the id of each such resource.
    #[serde(default)]
    pub added_objects: BTreeSet<String>,
    /// The state, if it is unsaved.
    #[serde(skip)]
    pub unsaved_state: Option<String>,
}

impl ApplyEnd {
    pub fn nothing_applied() -> Self {
        Self::with_fate(StateFate::Saved, &Output::default())
    }

    pub(super) fn with_fate(fate: StateFate, output: &Output) -> Self {
        let has_added = !output.applied.added.is_empty();
        Self {
            fate,
            begun: output.begun.clone(),
            has_added,
            added_objects: output.added_objects.clone(),
            unsaved_state: output.unsaved_state.clone(),
        }
    }

    /// For an apply that has not exited with success.
    pub(super) fn from_output(output: &Output) -> Self {
        let has_error = |summary: &str| output.errors.iter().any(|error| error.contains(summary));
        let may_have_changed_something = !output.begun.is_empty() || output.is_cut_short;
        let has_unfinished_addition = output.begun.added.len() > output.applied.added.len();
        let has_lost_provider = has_unfinished_addition && PROVIDER_FAILURES.into_iter().any(has_error);
        let is_unaccounted_for = has_error(SAVE_FAILURE) || has_lost_provider || !output.has_reported_end();
        let fate = if output.unsaved_state.is_some() {
            StateFate::Unsaved
        } else if may_have_changed_something && is_unaccounted_for {
            StateFate::Lost
        } else {
            StateFate::Saved
        };
        Self::with_fate(fate, output)
    }

    /// For an apply whose watcher was killed. If the machine lost its power, the end of the output never reached the disk.
    pub(super) fn from_leftover_output(output: &Output) -> Self {
        // A watcher turns the output into text once it knows that the state is saved.
        let was_turned_into_text = !output.has_json && !output.log.is_empty();
        if was_turned_into_text || output.has_reported_end() || output.unsaved_state.is_some() {
            Self::from_output(output)
        } else {
            Self::with_fate(StateFate::Lost, output)
        }
    }
}

/// How a state that was kept relates to the one that the backend has.
#[derive(Debug, PartialEq)]
pub enum Fit {
    /// The backend has it after all. Only its answer was lost.
    AlreadySaved,
    /// It is a later version of the backend's state.
    Later,
    /// The backend's state has no resources, so nothing is lost by replacing it.
    ReplacesEmpty,
    /// Someone else has changed the backend's state.
    Conflict,
}

/// `destroyed_count` is the number of resources that the run has begun to destroy.
pub(super) fn fit(kept: &str, current: &str, destroyed_count: usize) -> Fit {
    let kept: Value = serde_json::from_str(kept).unwrap_or_default();
    let current: Value = serde_json::from_str(current).unwrap_or_default();
    let current_instances = instances(&current);
    if !kept["resources"].is_array() {
        return Fit::Conflict;
    }
    if kept["lineage"] == current["lineage"] && kept["resources"] == current["resources"] {
        return Fit::AlreadySaved;
    }
    if current_instances.is_empty() {
        return Fit::ReplacesEmpty;
    }
    let is_later = kept["lineage"] == current["lineage"] && kept["serial"].as_u64() > current["serial"].as_u64();
    let would_forget = current_instances.difference(&instances(&kept)).count();
    if is_later && would_forget <= destroyed_count { Fit::Later } else { Fit::Conflict }
}

/// Each managed object, told from the others by its id, or else by its address. One that is only moved keeps its id.
fn instances(state: &Value) -> BTreeSet<String> {
    let mut instances = BTreeSet::new();
    for resource in state["resources"].as_array().into_iter().flatten().filter(|resource| resource["mode"] != "data") {
        for instance in resource["instances"].as_array().into_iter().flatten() {
            instances.insert(match instance["attributes"]["id"].as_str() {
                Some(id) => format!("{} {id}", resource["type"]),
                None => format!(
                    "{} {} {} {}",
                    resource["module"], resource["type"], resource["name"], instance["index_key"]
                ),
            });
        }
    }
    instances
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn state(lineage: &str, serial: u64, ids: &[&str]) -> String {
        let instances: Vec<_> = ids.iter().map(|id| json!({ "attributes": { "id": id } })).collect();
        json!({ "lineage": lineage, "serial": serial, "resources": [{ "type": "t", "instances": instances }] })
            .to_string()
    }

    #[test]
    fn a_kept_state_is_pushed_only_if_that_forgets_nothing() {
        let kept = state("one", 5, &["a", "b"]);
        for (current, destroyed_count, expected) in [
            (state("one", 4, &["a"]), 0, Fit::Later),
            (state("one", 4, &["a", "gone"]), 1, Fit::Later),
            (state("one", 4, &["a", "anothers"]), 0, Fit::Conflict),
            (state("one", 6, &["a"]), 0, Fit::Conflict),
            (state("two", 1, &["a"]), 0, Fit::Conflict),
            (state("one", 4, &["a", "b"]), 0, Fit::AlreadySaved),
            (state("two", 1, &[]), 0, Fit::ReplacesEmpty),
            (String::new(), 0, Fit::ReplacesEmpty),
        ] {
            assert_eq!(fit(&kept, &current, destroyed_count), expected, "{current}");
        }
    }

    #[test]
    fn an_apply_whose_output_breaks_off_has_lost_its_state() {
        let begun = r#"{"type":"apply_start","hook":{"resource":{"addr":"a.b"},"action":"create"}}"#;
        let summary = |operation| format!(r#"{{"type":"change_summary","changes":{{"operation":"{operation}"}}}}"#);
        let error = r#"{"@message":"Error: no","type":"diagnostic","diagnostic":{"severity":"error"}}"#;
        for (text, expected) in [
            (String::new(), StateFate::Saved),
            (format!("{}\n", summary("plan")), StateFate::Saved),
            (format!("{}\n{begun}\n", summary("plan")), StateFate::Lost),
            (r#"{"type":"planned_ch"#.to_string(), StateFate::Lost),
            (format!("{begun}\n{}\n", summary("apply")), StateFate::Saved),
            (format!("{begun}\n{error}\n"), StateFate::Saved),
            (format!("{begun}\n{}\n", error.replace("no\"", "Plugin did not respond\"")), StateFate::Lost),
            (format!("{begun}\n{}\n", error.replace("no\"", "Failed to save state\"")), StateFate::Lost),
        ] {
            assert_eq!(ApplyEnd::from_output(&Output::parse(&text, str::to_string)).fate, expected, "{text}");
        }
    }
}
