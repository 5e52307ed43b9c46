//! A job as Azure returns it. This is data only: nothing here sends a request.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use super::json::{entries, get, items, remove, string_or_empty, without_nulls};
use super::state::JobState;
use crate::stream_analytics::schema::family::Family;
use crate::stream_analytics::schema::field::Named;
use crate::stream_analytics::schema::job::{MARKER_TAG, STREAMING_UNITS};
use crate::stream_analytics::schema::kinds::{ChildKind, RAW};
use crate::stream_analytics::spec::ChildId;
use crate::stream_analytics::time::to_unix;
use crate::text::digest;

pub type Tags = BTreeMap<String, String>;

const START_FINGERPRINT_LENGTH: usize = 8;
const DEFINITION_FINGERPRINT_LENGTH: usize = 16;

/// Properties that only Azure writes, which the job, its children and its transformation can have.
const READ_ONLY_PROPERTIES: [&str; 4] = ["/etag", "/diagnostics", "/lastOutputEventTimestamps", "/validStreamingUnits"];

/// Properties of the job that are not among its settings. A PUT with `outputStartMode` would even start the job.
const NON_SETTING_PROPERTIES: [&str; 8] = [
    "/jobId",
    "/jobState",
    "/provisioningState",
    "/createdDate",
    "/transformation",
    "/outputStartMode",
    "/outputStartTime",
    "/lastOutputEventTime",
];

#[derive(Clone, Debug, Default)]
pub struct LiveJob {
    /// The job's document, without its inputs, outputs and functions.
    pub(super) document: Json,
    /// The `properties` object of each child.
    pub(super) children: BTreeMap<ChildId, Json>,
    pub(super) etag: Option<String>,
}

impl LiveJob {
    pub fn new(mut document: Json, etag: Option<String>) -> Self {
        let mut children = BTreeMap::new();
        for family in Family::ALL {
            let path = format!("/properties/{}", family.name());
            for child in items(get(&document, &path)) {
                if let Some(name) = child["name"].as_str() {
                    children.insert(ChildId::new(family, name), child["properties"].clone());
                }
            }
            remove(&mut document, &path);
        }
        Self { document, children, etag }
    }

    /// A text property of the job. An empty text counts as missing.
    fn property(&self, name: &str) -> Option<&str> {
        self.document["properties"][name].as_str().filter(|text| !text.is_empty())
    }

    pub fn state(&self) -> JobState {
        JobState(self.property("jobState").unwrap_or("Unknown").into())
    }

    /// Azure's own GUID for the job.
    pub fn guid(&self) -> Option<&str> {
        self.property("jobId")
    }

    pub fn location(&self) -> &str {
        self.document["location"].as_str().unwrap_or_default()
    }

    /// The ARM id of the job's user-assigned identity.
    pub(super) fn user_assigned_identity(&self) -> Option<&str> {
        let (id, _) = entries(&self.document["identity"]["userAssignedIdentities"]).next()?;
        Some(id)
    }

    /// The principal id of the job's managed identity, if Azure shows it. `Client::find_principal` always finds it.
    pub fn principal(&self) -> Option<&str> {
        let identity = &self.document["identity"];
        if let Some(system_assigned) = identity["principalId"].as_str() {
            return Some(system_assigned);
        }
        entries(&identity["userAssignedIdentities"])
            .find_map(|(_, user_assigned)| user_assigned["principalId"].as_str())
    }

    pub fn start_mode(&self) -> Option<&str> {
        self.property("outputStartMode")
    }

    pub fn has_been_started(&self) -> bool {
        self.start_mode().is_some()
    }

    /// The Unix time at which the job was created.
    pub fn created_at(&self) -> Option<u64> {
        to_unix(self.property("createdDate")?)
    }

    /// The Unix time from which the job wrote output after its latest start. `None` after a start from its last output,
    /// because no source says what Azure shows then.
    pub fn known_start_point(&self) -> Option<u64> {
        if self.start_mode()? == "LastOutputEventTime" { None } else { to_unix(self.start_time()?) }
    }

    /// `outputStartTime`. For a time to resume from, use [`LiveJob::known_start_point`].
    pub fn start_time(&self) -> Option<&str> {
        self.property("outputStartTime")
    }

    /// The latest event time over all outputs. A stop sets it even if nothing was written.
    pub fn last_output_time(&self) -> Option<&str> {
        self.property("lastOutputEventTime")
    }

    /// [`LiveJob::last_output_time`], unless that is only the start time, which a stop has copied there.
    pub fn last_real_output_time(&self) -> Option<&str> {
        self.last_output_time().filter(|time| Some(*time) != self.start_time())
    }

    /// The event time that the slowest output has reached. `None` unless Azure gives a time for every output.
    pub fn slowest_output_time(&self) -> Option<&str> {
        let mut times = Vec::new();
        for (id, properties) in &self.children {
            if id.family != Family::Outputs {
                continue;
            }
            let partitions = items(&properties["lastOutputEventTimestamps"]);
            if partitions.is_empty() {
                return None;
            }
            for partition in partitions {
                let text = partition["lastOutputEventTime"].as_str()?;
                let time = chrono::DateTime::parse_from_rfc3339(text).ok()?;
                times.push((time, text));
            }
        }
        let (_, earliest) = times.into_iter().min()?;
        Some(earliest)
    }

    /// Identifies the job's latest start. Every start records its mode and time, and a stop leaves them alone, so a
    /// different fingerprint means that the job was started again.
    pub fn start_fingerprint(&self) -> Option<String> {
        let mode = self.start_mode()?;
        let time = self.start_time()?;
        Some(digest(format!("{mode} {time}"), START_FINGERPRINT_LENGTH))
    }

    /// The job's tags, without the marker.
    pub fn tags(&self) -> Tags {
        entries(&self.document["tags"])
            .filter(|(name, _)| !is_marker_tag(name))
            .map(|(name, value)| (name.clone(), string_or_empty(value)))
            .collect()
    }

    /// The text of the marker, if the job has one.
    pub fn marker_tag(&self) -> Option<&str> {
        let (_, value) = entries(&self.document["tags"]).find(|(name, _)| is_marker_tag(name))?;
        value.as_str()
    }

    /// A copy to make another job from. It has no marker, since that is about this job alone.
    pub fn as_template_for_new_job(&self) -> Self {
        let mut template = self.clone();
        template.document["tags"] = json!(self.tags());
        template
    }

    /// Turns this earlier read of the job into the document that an undo's requests start from. `current` is the job as
    /// it is now, and keeps its tags.
    pub fn as_undo_template(&self, current: &Self) -> Self {
        let mut template = self.with_tags_of(current);
        // A child that can hold a person's token is written with a PATCH if the template has it. A PATCH cannot
        // recreate a child that has been deleted, so such a child is left out.
        template.children.retain(|id, _| {
            self.kind_of(id).is_some_and(|kind| kind.initial_properties.is_empty() || current.kind_of(id) == Some(kind))
        });
        template
    }

    pub fn children(&self) -> impl Iterator<Item = ChildId> {
        self.children.keys().cloned()
    }

    pub fn has_child(&self, id: &ChildId) -> bool {
        self.children.contains_key(id)
    }

    /// The child's kind, which is `raw` if no other fits. `None` if the job has no such child.
    pub fn kind_of(&self, id: &ChildId) -> Option<&'static ChildKind> {
        let properties = self.children.get(id)?;
        Some(detect_kind(id.family, properties))
    }

    /// The child's `properties`, if the job has the child and it is of this kind.
    pub(super) fn child_of_kind(&self, id: &ChildId, kind: &ChildKind) -> Option<&Json> {
        let properties = self.children.get(id)?;
        if detect_kind(id.family, properties) == kind { Some(properties) } else { None }
    }

    fn children_with_authentication(&self, mode: &str) -> Vec<ChildId> {
        self.children
            .iter()
            .filter(|(_, properties)| properties["datasource"]["properties"]["authenticationMode"] == mode)
            .map(|(id, _)| id.clone())
            .collect()
    }

    /// The children that sign in with a token that a person gave in the portal. Azure does not return that token.
    pub fn authorised_by_person(&self) -> Vec<ChildId> {
        self.children_with_authentication("UserToken")
    }

    /// The children that sign in with the job's identity.
    pub fn identity_users(&self) -> Vec<ChildId> {
        let mut users = self.children_with_authentication("Msi");
        // A Power BI output says `Msi` even while it waits for a person to authorise it.
        users.retain(|id| self.kind_of(id).is_some_and(|kind| kind.initial_properties.is_empty()));
        users
    }

    pub(super) fn transformation(&self) -> &Json {
        &self.document["properties"]["transformation"]
    }

    pub fn streaming_units(&self) -> Option<i64> {
        get(&self.document, STREAMING_UNITS.arm_path).as_i64()
    }

    /// The streaming units that the job can be scaled to while it runs, if Azure lists them.
    pub fn scalable_to(&self) -> Option<Vec<i64>> {
        let valid = self.transformation()["properties"]["validStreamingUnits"].as_array()?;
        Some(valid.iter().filter_map(Json::as_i64).collect())
    }

    /// Those of the job's `properties` that a PUT may carry.
    pub(super) fn writable_settings(&self) -> Json {
        let mut properties = writable(&self.document["properties"]);
        for path in NON_SETTING_PROPERTIES {
            remove(&mut properties, path);
        }
        properties
    }

    /// A copy of this read of the job, with the tags of a later one.
    pub fn with_tags_of(&self, later: &Self) -> Self {
        let mut job = self.clone();
        job.document["tags"] = later.document["tags"].clone();
        job
    }

    /// Differs between two reads of the job if anything but its tags and its state does.
    pub fn definition_fingerprint(&self) -> String {
        let mut parts = vec![self.writable_settings(), self.document["identity"].clone()];
        let transformation = &self.transformation()["properties"];
        parts.push(json!([writable(transformation), transformation["etag"]]));
        // Only an ETag reveals a changed secret. Where a secret has no ETag of its own, the job's stands in.
        let job_etag = json!(self.etag);
        if self.document["properties"]["jobStorageAccount"].is_object() {
            parts.push(job_etag.clone());
        }
        for (id, properties) in &self.children {
            let etag = if properties["etag"].is_string() { &properties["etag"] } else { &job_etag };
            parts.push(json!([id.to_string(), writable(properties), etag]));
        }
        digest(Json::from(parts).to_string(), DEFINITION_FINGERPRINT_LENGTH)
    }

    /// Whether two reads of the job differ in nothing but its tags and its state.
    pub fn has_same_definition(&self, other: &Self) -> bool {
        self.writable_settings() == other.writable_settings()
            && self.document["identity"] == other.document["identity"]
            && is_same_version(&self.transformation()["properties"], &other.transformation()["properties"])
            && self.children.keys().eq(other.children.keys())
            && self.children.values().zip(other.children.values()).all(|(ours, theirs)| is_same_version(ours, theirs))
    }
}

fn is_marker_tag(name: &str) -> bool {
    name.eq_ignore_ascii_case(MARKER_TAG)
}

/// Compares two reads of a child or a transformation. The ETag reveals a changed secret, which Azure does not return.
fn is_same_version(first: &Json, second: &Json) -> bool {
    writable(first) == writable(second) && first["etag"] == second["etag"]
}

/// The kind of a child with these `properties`, which is `raw` if no other fits.
pub(super) fn detect_kind(family: Family, properties: &Json) -> &'static ChildKind {
    let is_one_of = |path: &str, names: &[&str]| {
        let value = get(properties, path).as_str().unwrap_or_default();
        names.iter().any(|name| name.eq_ignore_ascii_case(value))
    };
    let type_path = format!("{}/type", family.source_path());
    for kind in family.kinds() {
        let type_fits = is_one_of(&type_path, kind.arm_types);
        let role_fits = kind.role.is_none_or(|role| is_one_of("/type", &[role]));
        let serialization_fits = !kind.serialized || is_one_of("/serialization/type", family.formats());
        if type_fits && role_fits && serialization_fits {
            return kind;
        }
    }
    &RAW
}

/// A copy of `properties` without nulls and without what only Azure writes.
pub(super) fn writable(properties: &Json) -> Json {
    let mut properties = if properties.is_object() { without_nulls(properties) } else { json!({}) };
    for path in READ_ONLY_PROPERTIES {
        remove(&mut properties, path);
    }
    properties
}
