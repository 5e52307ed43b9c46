//! Checks on a spec that one field's declaration cannot express. A value that is not known yet passes.
//!
//! Each problem continues a sentence that starts with the attribute's path.

use serde_json::Value;

use crate::stream_analytics::arm::codec::{self, PENDING, entries};
use crate::stream_analytics::id::check_name;
use crate::stream_analytics::schema::field::{Field, Form, Need};
use crate::stream_analytics::schema::kinds::{FAMILIES, Family};
use crate::stream_analytics::{Spec, rollout::marker, schema::job};

pub struct Problem {
    /// Attribute names, but the second is a map key under `inputs`, `outputs`, `functions` and `tags`.
    pub path: Vec<String>,
    pub text: String,
}

#[derive(Default)]
struct Problems(Vec<Problem>);

pub fn check(spec: &Spec) -> Vec<Problem> {
    let mut problems = Problems::default();
    problems.job(spec);
    for family in &FAMILIES {
        for (name, child) in entries(&spec[family.name]) {
            let path = [family.name, name];
            if let Err(problem) = check_name(name) {
                problems.add(&path, &format!("has a bad name, which {problem}"));
            } else if entries(&spec[family.name]).any(|(other, _)| other < name && other.eq_ignore_ascii_case(name)) {
                problems.add(&path, "differs from another name only in case, which Azure ignores; rename one");
            } else if child.is_object() {
                problems.child(family, &path, child);
            }
        }
    }
    problems.0
}

fn is_set(value: &Value) -> bool {
    !value.is_null() && value != PENDING
}

impl Problems {
    fn add(&mut self, path: &[&str], text: &str) {
        self.0.push(Problem { path: path.iter().map(|step| step.to_string()).collect(), text: text.into() });
    }

    fn add_if(&mut self, wrong: bool, path: &[&str], text: &str) {
        if wrong {
            self.add(path, text);
        }
    }

    fn job(&mut self, spec: &Spec) {
        let in_cloud = spec["type"].is_null() || spec["type"] == "Cloud";
        self.add_if(in_cloud && spec["streaming_units"].is_null(), &["streaming_units"], "is required for a Cloud job");
        for name in ["streaming_units", "stream_analytics_cluster_id"] {
            self.add_if(
                spec["type"] == "Edge" && is_set(&spec[name]),
                &[name],
                "does not apply to an Edge job; remove it",
            );
        }
        let lacks_account =
            spec["content_storage_policy"] == "JobStorageAccount" && spec["job_storage_account"].is_null();
        self.add_if(
            lacks_account,
            &["job_storage_account"],
            "is required when content_storage_policy is JobStorageAccount",
        );
        let (kind, ids) = (&spec["identity"]["type"], &spec["identity"]["identity_ids"]);
        let path = ["identity", "identity_ids"];
        self.add_if(kind == "UserAssigned" && codec::is_empty(ids), &path, "is required when type is UserAssigned");
        self.add_if(kind == "SystemAssigned" && !codec::items(ids).is_empty(), &path, "needs type UserAssigned");
        for (name, _) in entries(&spec["tags"]) {
            self.add_if(
                name.eq_ignore_ascii_case(marker::TAG),
                &["tags", name],
                "is Sluice's own tag; choose another name",
            );
        }
        for field in job::FIELDS {
            if let Form::Object(nested) = field.form {
                self.credentials(nested, &[field.name], &spec[field.name]);
            }
        }
    }

    fn child(&mut self, family: &Family, path: &[&str], child: &Value) {
        let given = family.kinds.iter().filter(|kind| is_set(&child[kind.name])).count();
        let Some(kind) = family.kind_of(child).filter(|_| given <= 1) else {
            let names: Vec<_> = family.kinds.iter().map(|kind| kind.name).collect();
            return self.add(path, &format!("must set exactly one of {}", names.join(", ")));
        };
        let (values, serialization) = (&child[kind.name], &child["serialization"]);
        if !values.is_object() {
            return;
        }
        let at = |steps: &[&'static str]| [path, steps].concat();
        self.credentials(kind.fields, &at(&[kind.name]), values);
        let place = at(&["serialization"]);
        self.add_if(kind.serialized && serialization.is_null(), &place, &format!("is required for {}", kind.name));
        self.add_if(
            !kind.serialized && is_set(serialization),
            &place,
            &format!("does not apply to {}; remove it", kind.name),
        );
        self.serialization(&place, serialization);
        let in_files = serialization["type"] == "Parquet" || serialization["type"] == "Delta";
        self.add_if(in_files && kind.name != "blob", &place, "is a format that only a blob output can write");
        for name in ["batch_max_wait_time", "batch_min_rows"] {
            let missing = kind.name == "blob" && serialization["type"] == "Parquet" && values[name].is_null();
            self.add_if(missing, &at(&[kind.name, name]), "is required for Parquet");
        }
        let periodic =
            values["refresh_type"].as_str().is_some_and(|refresh| refresh.starts_with("RefreshPeriodically"));
        let missing = periodic && values["refresh_interval_duration"].is_null();
        self.add_if(
            missing,
            &at(&[kind.name, "refresh_interval_duration"]),
            "is required unless refresh_type is Static",
        );
        let useless = values["refresh_type"] == "Static" && is_set(&values["delta_snapshot_query"]);
        self.add_if(useless, &at(&[kind.name, "delta_snapshot_query"]), "does not apply when refresh_type is Static");
    }

    fn serialization(&mut self, path: &[&str], serialization: &Value) {
        let Some(format) = serialization["type"].as_str().filter(|format| *format != PENDING) else { return };
        let (needed, allowed): (&[&str], &[&str]) = match format {
            "Csv" => (&["encoding", "field_delimiter"], &["type"]),
            "Json" => (&["encoding", "format"], &["type"]),
            "Delta" => (&["delta_table_path"], &["type", "partition_columns"]),
            _ => (&[], &["type"]),
        };
        for (name, value) in entries(serialization).map(|(name, value)| (name.as_str(), value)) {
            let path = [path, &[name]].concat();
            self.add_if(needed.contains(&name) && value.is_null(), &path, &format!("is required for {format}"));
            let stray = is_set(value) && !needed.contains(&name) && !allowed.contains(&name);
            self.add_if(stray, &path, &format!("does not apply to {format}; remove it"));
        }
    }

    /// A missing secret is not a problem here: after an import it is needed only when its child is written.
    fn credentials(&mut self, fields: &[Field], path: &[&str], values: &Value) {
        for field in fields.iter().filter(|_| values.is_object()) {
            let (value, twin, version) = (&values[field.name], field.write_only_name(), field.version_name());
            if matches!(field.form, Form::Secret) {
                let twin_path = [path, &[twin.as_str()]].concat();
                self.add_if(
                    is_set(value) && is_set(&values[&twin]),
                    &twin_path,
                    &format!("and {} are both set; keep one", field.name),
                );
                let unversioned = is_set(&values[&twin]) && values[&version].is_null();
                self.add_if(
                    unversioned,
                    &twin_path,
                    &format!("needs {version}, because a change to it cannot be seen"),
                );
                self.add_if(
                    is_set(&values[&version]) && values[&twin].is_null(),
                    &twin_path,
                    &format!("is required with {version}"),
                );
            } else if field.need == Need::UnlessMsi {
                let by_key =
                    values["authentication_mode"].is_null() || values["authentication_mode"] == "ConnectionString";
                self.add_if(
                    by_key && value.is_null(),
                    &[path, &[field.name]].concat(),
                    "is required unless authentication_mode is Msi",
                );
            }
        }
    }
}

pub fn timespan(text: &str) -> Result<(), String> {
    let parts: Vec<_> = text.split(':').collect();
    let valid =
        parts.len() == 3 && parts.iter().all(|part| part.len() == 2 && part.bytes().all(|b| b.is_ascii_digit()));
    if valid { Ok(()) } else { Err(format!("is {text:?}; it must have the form hh:mm:ss")) }
}

pub fn uuid(text: &str) -> Result<(), String> {
    uuid::Uuid::parse_str(text).map(drop).map_err(|_| format!("is {text:?}; it must be a UUID"))
}

pub fn cosmos_database(text: &str) -> Result<(), String> {
    let problem = || format!("is {text:?}; it must be an id that ends in /databaseAccounts/ACCOUNT/sqlDatabases/NAME");
    codec::cosmos_database(text).map(drop).ok_or_else(problem)
}

/// Does not quote `text`, which may be a secret.
pub fn json_object(text: &str) -> Result<(), String> {
    match serde_json::from_str::<Value>(text) {
        Ok(Value::Object(_)) => Ok(()),
        _ => Err("must be a JSON object; use jsonencode({ … })".into()),
    }
}
