//! Writes a Sluice configuration for the azurerm jobs in a state, given as the output of `terraform show -json`. This
//! module does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, json};

use super::comments::Attributes;
use super::names::{self, ChildType, JOB_TYPE, SCHEDULE_TYPE, STORAGE_ACCOUNT_TYPE};
use super::state_resources::{Resource, array_items, read_resources, without_instance_keys};
use crate::hcl::writer::{self, Hcl};
use crate::stream_analytics::id::JobId;
use crate::stream_analytics::schema::field::{Field, Form, Named, Presence, Spelling};
use crate::stream_analytics::schema::job::{self, ACCOUNT_NAME, CONTENT_STORAGE_POLICY, MARKER_TAG};
use crate::stream_analytics::schema::job::{STORAGE_ACCOUNT, STREAMING_UNITS, TAGS};
use crate::stream_analytics::schema::kinds::AUTHENTICATION;
use crate::stream_analytics::spec::{self, compare::same_value};

/// Returns the configuration for every job in `state`, or only for those whose name or address is `only_job`.
pub fn configuration_from_state(state: &Value, only_job: Option<&str>) -> Result<String, String> {
    let resources = read_resources(state)?;
    let jobs = select_jobs(&resources, only_job)?;

    let mut children_by_job = BTreeMap::<String, Vec<&Resource>>::new();
    for resource in resources.iter().filter(|resource| resource.resource_type != JOB_TYPE) {
        children_by_job.entry(resource.job_key()).or_default().push(resource);
    }
    let mut jobs_per_name = BTreeMap::<&str, usize>::new();
    for job in &jobs {
        *jobs_per_name.entry(job.name).or_default() += 1;
    }

    let mut text = String::new();
    let mut labels = UniqueIdentifiers::default();
    let mut variable_names = UniqueIdentifiers::default();
    let mut folded_addresses = BTreeSet::new();
    for job in &jobs {
        let id: JobId = job.id().parse().map_err(|problem| format!("the id of {} {problem}", job.address))?;
        let children = children_by_job.remove(&id.key()).unwrap_or_default();
        for child in children.iter().filter(|child| child.resource_type != SCHEDULE_TYPE) {
            folded_addresses.insert(child.address);
        }
        // Where several resources have the same name, their names in Azure tell them apart.
        let label = labels.allocate(if jobs_per_name[job.name] > 1 { &id.name } else { job.name });
        let job_writer = JobWriter { label, secret_variables: BTreeMap::new(), variable_names: &mut variable_names };
        text += &job_writer.write(job, &children)?;
    }

    // The children that are still in the map belong to jobs that stay with azurerm.
    let staying_resources = children_by_job.values().flatten().map(|child| without_instance_keys(child.address));
    text += &write_removals(&folded_addresses, &staying_resources.collect());
    Ok(format!("{}\n", text.trim_end()))
}

fn select_jobs<'a>(resources: &'a [Resource<'a>], only_job: Option<&str>) -> Result<Vec<&'a Resource<'a>>, String> {
    let mut jobs: Vec<_> = resources.iter().filter(|resource| resource.resource_type == JOB_TYPE).collect();
    if let Some(name) = only_job {
        jobs.retain(|job| job.values["name"] == name || job.address == name);
    }
    if !jobs.is_empty() {
        return Ok(jobs);
    }
    Err(match only_job {
        Some(name) => format!("the state has no {JOB_TYPE} called {name:?}"),
        None => format!("the state has no {JOB_TYPE}"),
    })
}

/// Writes what takes the folded children out of the state.
///
/// A `removed` block covers all instances of a resource. So it cannot be used for one of `staying_resources`, which
/// also have an instance in a job that stays with azurerm.
fn write_removals(folded_addresses: &BTreeSet<&str>, staying_resources: &BTreeSet<String>) -> String {
    let mut whole_resources = BTreeSet::new();
    let mut single_instances = Vec::new();
    for address in folded_addresses {
        let resource = without_instance_keys(address);
        if staying_resources.contains(&resource) {
            single_instances.push(address);
        } else {
            whole_resources.insert(resource);
        }
    }

    let mut text = String::new();
    for resource in whole_resources {
        text += &names::removed_block(&resource);
        text += "\n";
    }
    if !single_instances.is_empty() {
        text += "# These share their resource with jobs that stay, and a `removed` block cannot name one instance.\n";
        text += "# Run this before you plan, or the apply deletes them:\n";
    }
    for address in single_instances {
        // A quote would end the shell's argument, and a line break would end the comment.
        let escaped = address.replace('\'', "'\\''").replace(['\n', '\r'], " ");
        text += &format!("#   terraform state rm '{escaped}'\n");
    }
    text
}

/// Hands out HCL identifiers, and never the same one twice.
#[derive(Default)]
struct UniqueIdentifiers {
    /// How often each identifier has been asked for.
    request_counts: BTreeMap<String, usize>,
}

impl UniqueIdentifiers {
    /// Returns an identifier that resembles `name`. It ends in a number if the plain one is taken.
    fn allocate(&mut self, name: &str) -> String {
        let mut identifier = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        if !identifier.starts_with(|c: char| c.is_ascii_alphabetic()) {
            identifier.insert(0, '_');
        }
        let count = self.request_counts.entry(identifier.clone()).or_default();
        *count += 1;
        match *count {
            1 => identifier,
            count => self.allocate(&format!("{identifier}_{count}")),
        }
    }
}

/// Writes the blocks for one job.
struct JobWriter<'a> {
    /// The name of the new resource.
    label: String,
    /// Each secret becomes a variable. This maps the variable's name to the attribute that had the secret.
    secret_variables: BTreeMap<String, String>,
    variable_names: &'a mut UniqueIdentifiers,
}

/// Says where a group of attributes comes from, for naming and describing the variables for its secrets.
#[derive(Clone, Copy)]
struct Origin<'a> {
    variable_prefix: &'a str,
    address: &'a str,
}

impl JobWriter<'_> {
    /// Writes the variables for the job's secrets, the job and its schedule. Each resource gets a `moved` block.
    fn write(mut self, job: &Resource, children: &[&Resource]) -> Result<String, String> {
        let child_of_type = |resource_type| children.iter().copied().find(|child| child.resource_type == resource_type);
        let label = self.label.clone();
        let values = job_values(job, child_of_type(STORAGE_ACCOUNT_TYPE));
        let origin = Origin { variable_prefix: &label, address: job.address };
        let mut body = self.attributes(job::FIELDS, &values, origin);
        body.extend(self.family_attributes(children)?);

        let mut text = String::new();
        for (variable, old_attribute) in &self.secret_variables {
            text += &write_secret_variable(variable, old_attribute);
        }
        text += &write_moved_resource(job, &label, &body);
        // The schedule stays a resource of its own. As `run_state`, it would start a job that a person has stopped.
        if let Some(schedule) = child_of_type(SCHEDULE_TYPE) {
            text += &write_moved_resource(schedule, &label, &schedule_attributes(schedule, &label));
        }
        Ok(text)
    }

    /// Returns the attributes `inputs`, `outputs` and `functions`, leaving out any that would be empty.
    fn family_attributes(&mut self, children: &[&Resource]) -> Result<Attributes, String> {
        let mut families = BTreeMap::<_, Attributes>::new();
        for child in children {
            // This skips the schedule and the storage account, whose type names start with the job's.
            if child.resource_type.strip_prefix(JOB_TYPE).is_some_and(|suffix| suffix.starts_with('_')) {
                continue;
            }
            let Some(ChildType { family, kind }) = names::child_type(child.resource_type) else {
                return Err(format!("{} is of a type that this version of Sluice does not know", child.address));
            };
            let name = child.values["name"].as_str().unwrap_or_default();
            let variable_prefix = format!("{}_{name}", self.label);
            let origin = Origin { variable_prefix: &variable_prefix, address: child.address };

            let kind_attributes = self.attributes(kind.fields, child.values, origin);
            let mut attributes = vec![(kind.name.to_string(), Hcl::Object(kind_attributes))];
            if let Some(serialization) = family.serialization() {
                attributes.extend(self.attributes(&[*serialization], child.values, origin));
            }
            families.entry(family).or_default().push((name.to_string(), Hcl::Object(attributes)));
        }
        Ok(families.into_iter().map(|(family, entries)| (family.name().into(), Hcl::Object(entries))).collect())
    }

    /// Returns the attributes for those of `fields` that the configuration must set.
    fn attributes(&mut self, fields: &[Field], values: &Value, origin: Origin<'_>) -> Attributes {
        let mut attributes = Attributes::new();
        for field in fields {
            if let Some(value) = self.attribute_value(field, values, origin) {
                attributes.push((field.name.into(), value));
            }
        }
        attributes
    }

    /// Returns `None` if the field can be left out. `values` is the object that holds the field.
    fn attribute_value(&mut self, field: &Field, values: &Value, origin: Origin<'_>) -> Option<Hcl> {
        if matches!(field.form, Form::Secret) {
            // A managed identity needs no secret.
            if values[AUTHENTICATION.name] == "Msi" {
                return None;
            }
            let variable = self.variable_names.allocate(&format!("{}_{}", origin.variable_prefix, field.name));
            self.secret_variables.insert(variable.clone(), format!("{}.{}", origin.address, field.name));
            return Some(Hcl::Code(format!("var.{variable}")));
        }

        let value = &values[field.name];
        // An empty string otherwise counts as unset, but a required field cannot be left out.
        if field.need == Presence::Required && value == "" {
            return Some(value.into());
        }
        if can_be_left_out(field, value) {
            return None;
        }
        let hcl = match field.form {
            Form::Object(nested_fields) => {
                let address = format!("{}.{}", origin.address, field.name);
                // azurerm stores a block as a list of one.
                Hcl::Object(self.attributes(nested_fields, &value[0], Origin { address: &address, ..origin }))
            }
            Form::Objects(nested_fields) => {
                let items = array_items(value).iter();
                Hcl::List(items.map(|item| Hcl::Object(self.attributes(nested_fields, item, origin))).collect())
            }
            _ if field.spelling == Spelling::Code => Hcl::multiline_text(value.as_str().unwrap_or_default()),
            _ => value.into(),
        };
        Some(hcl)
    }
}

fn can_be_left_out(field: &Field, value: &Value) -> bool {
    let is_unset = spec::Value::deserialize(value).is_ok_and(|value| same_value(field, &value, &spec::Value::Unset));
    // An Edge job has no streaming units, which azurerm stores as 0.
    let is_zero_units = *field == STREAMING_UNITS && value == 0;
    field.need == Presence::Computed || is_unset || *value == field.default() || is_zero_units
}

/// Returns a job's values without Sluice's marker, and with those of its separate storage account, if it has one.
fn job_values(job: &Resource, storage_account: Option<&Resource>) -> Value {
    let mut values = job.values.clone();
    if let Some(Value::Object(tags)) = values.get_mut(TAGS.name) {
        tags.remove(MARKER_TAG);
    }
    if let Some(account) = storage_account {
        values[CONTENT_STORAGE_POLICY.name] = "JobStorageAccount".into();
        values[STORAGE_ACCOUNT.name] = json!([{
            ACCOUNT_NAME.name: account.values["storage_account_name"],
            AUTHENTICATION.name: account.values[AUTHENTICATION.name],
        }]);
    }
    values
}

fn schedule_attributes(schedule: &Resource, job_label: &str) -> Attributes {
    let job_id = format!("{}.{job_label}.id", names::sluice_name(JOB_TYPE));
    let start_mode = &schedule.values["start_mode"];
    let mut attributes =
        vec![("stream_analytics_job_id".into(), Hcl::Code(job_id)), ("start_mode".into(), Hcl::from(start_mode))];
    if start_mode == "CustomTime" {
        attributes.push(("start_time".into(), Hcl::from(&schedule.values["start_time"])));
    }
    attributes
}

fn write_secret_variable(name: &str, old_attribute: &str) -> String {
    let attributes = [
        ("description".into(), Hcl::text(&format!("The value of {old_attribute}"))),
        ("type".into(), Hcl::Code("string".into())),
        ("sensitive".into(), Hcl::Code("true".into())),
    ];
    writer::block(&format!("variable \"{name}\""), &attributes)
}

/// Writes the Sluice resource that replaces `old`, and the `moved` block between the two.
fn write_moved_resource(old: &Resource, label: &str, body: &Attributes) -> String {
    let resource_type = names::sluice_name(old.resource_type);
    let resource = writer::block(&format!("resource \"{resource_type}\" \"{label}\""), body);
    let moved = names::moved_block(old.address, &format!("{resource_type}.{label}"));
    format!("{resource}{moved}\n")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stream_analytics::migrate::names::TYPE_PREFIX;

    /// Returns one instance of a module with a job and an output. Its key holds a `]`, which must not end the index.
    fn module_instance(job_name: &str) -> Value {
        let resource = |type_suffix: &str, values: Value| {
            let resource_type = format!("{TYPE_PREFIX}{type_suffix}");
            json!({
                "address": format!("module.m[\"{job_name}]\"].{resource_type}.this"),
                "mode": "managed",
                "type": resource_type,
                "name": "this",
                "values": values,
            })
        };
        let job_id =
            format!("/subscriptions/s/resourceGroups/g/providers/Microsoft.StreamAnalytics/streamingJobs/{job_name}");
        let job = json!({ "id": job_id, "name": job_name });
        let output = json!({ "id": format!("{job_id}/outputs/1 out"), "name": "1 out", "api_key": "hunter2" });
        json!({ "resources": [resource("job", job), resource("output_function", output)] })
    }

    fn state_with_two_jobs() -> Value {
        json!({ "values": { "root_module": { "child_modules": [module_instance("a"), module_instance("b")] } } })
    }

    #[test]
    fn jobs_in_module_instances_get_a_resource_each_and_one_removed_block() {
        let text = configuration_from_state(&state_with_two_jobs(), None).unwrap();
        assert!(text.contains("to   = sluice_stream_analytics_job.a\n"), "{text}");
        assert!(text.contains("api_key = var.b_1_out_api_key"), "{text}");
        assert_eq!(text.matches("from = module.m.azurerm_stream_analytics_output_function.this\n").count(), 1);
        assert!(!text.contains("hunter2"));
        assert!(hcl::parse(&text).is_ok());
    }

    #[test]
    fn one_job_cannot_take_the_children_of_another_out_of_the_state() {
        let text = configuration_from_state(&state_with_two_jobs(), Some("a")).unwrap();
        assert!(!text.contains("removed {"), "{text}");
        assert_eq!(text.matches("state rm").count(), 1, "{text}");
        let command = r#"terraform state rm 'module.m["a]"].azurerm_stream_analytics_output_function.this'"#;
        assert!(text.contains(command), "{text}");
    }
}
