//! Turns the azurerm resources of a job, from `terraform show -json`, into one Sluice resource. Pure.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use serde::Deserialize;
use serde_json::Value;

use crate::hcl_text::Hcl;
use crate::stream_analytics::id::JobId;
use crate::stream_analytics::schema::family::Family;
use crate::stream_analytics::schema::field::{Field, Form, Named, Need};
use crate::stream_analytics::schema::job::{self, ACCOUNT_NAME, CONTENT_STORAGE_POLICY, MARKER_TAG};
use crate::stream_analytics::schema::job::{STORAGE_ACCOUNT, STREAMING_UNITS, TAGS};
use crate::stream_analytics::schema::kinds::AUTHENTICATION;
use crate::stream_analytics::spec::{self, compare::same_value};

const PREFIX: &str = "azurerm_stream_analytics_";

struct Resource<'a> {
    address: &'a str,
    /// Its type without [`PREFIX`].
    kind: &'a str,
    name: &'a str,
    values: &'a Value,
}

/// The configuration for every job in the state, or for the one called `only`.
pub fn configuration(shown: &Value, only: Option<&str>) -> Result<String, String> {
    let root =
        [&shown["values"], &shown["prior_state"]["values"]].into_iter().find_map(|values| values.get("root_module"));
    let mut resources = Vec::new();
    collect(
        root.ok_or("this is not the output of `terraform show -json` for a state that has resources")?,
        &mut resources,
    );
    let chosen = |job: &&Resource| {
        job.kind == "job" && only.is_none_or(|name| job.values["name"] == name || job.address == name)
    };
    let jobs: Vec<_> = resources.iter().filter(chosen).collect();
    if jobs.is_empty() {
        return Err(format!(
            "the state has no {PREFIX}job{}",
            only.map(|name| format!(" called {name:?}")).unwrap_or_default()
        ));
    }

    let (mut text, mut labels, mut taken) = (String::new(), BTreeSet::new(), BTreeSet::new());
    for job in &jobs {
        let id: JobId = job.values["id"]
            .as_str()
            .unwrap_or_default()
            .parse()
            .map_err(|problem| format!("the id of {} {problem}", job.address))?;
        let below = format!("{}/", id.key());
        let belongs = |child: &&Resource| {
            let own = child.values["id"].as_str().unwrap_or_default().to_lowercase();
            child.kind != "job" && (own.starts_with(&below) || own == id.key())
        };
        let children: Vec<_> = resources.iter().filter(belongs).collect();
        taken.extend(children.iter().map(|child| child.address));
        let shares_name = jobs.iter().filter(|other| other.name == job.name).count() > 1;
        let label = unique(if shares_name { &id.name } else { job.name }, &mut labels);
        text += &Migration { label, variables: BTreeMap::new(), names: BTreeSet::new() }.job(job, &children)?;
    }

    // A `removed` block takes all instances of a resource, so none of them may belong to a job that stays.
    let blocks: BTreeSet<_> = taken.iter().map(|address| without_keys(address)).collect();
    if let Some(other) =
        resources.iter().find(|other| !taken.contains(other.address) && blocks.contains(&without_keys(other.address)))
    {
        return Err(format!(
            "{} shares its resource block with a child of this job; move all jobs together, without --job",
            other.address
        ));
    }
    for block in blocks {
        _ = write!(text, "removed {{\n  from = {block}\n\n  lifecycle {{\n    destroy = false\n  }}\n}}\n\n");
    }
    Ok(format!("{}\n", text.trim_end()))
}

fn collect<'a>(module: &'a Value, found: &mut Vec<Resource<'a>>) {
    found.extend(items(&module["resources"]).iter().filter(|resource| resource["mode"] == "managed").filter_map(
        |resource| {
            let kind = resource["type"].as_str()?.strip_prefix(PREFIX)?;
            Some(Resource {
                address: resource["address"].as_str()?,
                kind,
                name: resource["name"].as_str()?,
                values: &resource["values"],
            })
        },
    ));
    for child in items(&module["child_modules"]) {
        collect(child, found);
    }
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Whether `value` means the same as leaving `field` out.
fn is_unset(field: &Field, value: &Value) -> bool {
    spec::Value::deserialize(value).is_ok_and(|value| same_value(field, &value, &spec::Value::Unset))
}

/// `module.a["x"].b.c[0]` becomes `module.a.b.c`.
fn without_keys(address: &str) -> String {
    let keys = regex_lite::Regex::new(r#"\[(\d+|"(\\.|[^"\\])*")\]"#);
    keys.map_or_else(|_| address.into(), |keys| keys.replace_all(address, "").into())
}

/// An identifier like `name` that is not in `taken` yet.
fn unique(name: &str, taken: &mut BTreeSet<String>) -> String {
    let mut label = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if !label.starts_with(|c: char| c.is_ascii_alphabetic()) {
        label.insert(0, '_');
    }
    while !taken.insert(label.clone()) {
        label.push('_');
    }
    label
}

struct Migration {
    label: String,
    /// Each secret's variable, and the attribute that had its value.
    variables: BTreeMap<String, String>,
    names: BTreeSet<String>,
}

impl Migration {
    fn job(mut self, job: &Resource, children: &[&Resource]) -> Result<String, String> {
        let find = |kind| children.iter().find(|child| child.kind == kind);
        let mut values = job.values.clone();
        if let Some(Value::Object(tags)) = values.get_mut(TAGS.name) {
            tags.remove(MARKER_TAG);
        }
        if let Some(account) = find("job_storage_account").map(|account| account.values) {
            values[CONTENT_STORAGE_POLICY.name] = "JobStorageAccount".into();
            values[STORAGE_ACCOUNT.name] = serde_json::json!([{
                ACCOUNT_NAME.name: account["storage_account_name"],
                AUTHENTICATION.name: account[AUTHENTICATION.name],
            }]);
        }
        let mut body = self.attributes(job::FIELDS, &values, &self.label.clone(), job.address);
        if let Some(schedule) = find("job_schedule").map(|schedule| schedule.values) {
            body.push(("run_state".into(), Hcl::text("running")));
            body.push(("start_mode".into(), (&schedule["start_mode"]).into()));
            if schedule["start_mode"] == "CustomTime" {
                body.push(("start_time".into(), (&schedule["start_time"]).into()));
            }
        }

        let mut families = BTreeMap::<_, Vec<_>>::new();
        for child in children.iter().filter(|child| !child.kind.starts_with("job_")) {
            let unknown = || format!("{} is of a type that this version of Sluice does not know", child.address);
            let [inputs, outputs, functions] = Family::ALL;
            let spellings = [
                ("stream_input_", inputs, ""),
                ("reference_input_", inputs, "reference_"),
                ("output_", outputs, ""),
                ("function_", functions, ""),
            ];
            let (family, kind) = (spellings.into_iter())
                .find_map(|(prefix, family, own)| {
                    Some((family, format!("{own}{}", child.kind.strip_prefix(prefix)?.trim_end_matches("_v2"))))
                })
                .ok_or_else(unknown)?;
            let kind = family.kinds().iter().find(|known| known.name == kind).ok_or_else(unknown)?;
            let name = child.values["name"].as_str().unwrap_or_default();
            let stem = format!("{}_{name}", self.label);
            let mut parts = vec![(
                kind.name.to_string(),
                Hcl::Object(self.attributes(kind.fields, child.values, &stem, child.address)),
            )];
            parts.extend(self.attributes(
                family.serialization().copied().as_slice(),
                child.values,
                &stem,
                child.address,
            ));
            families.entry(family).or_default().push((name.to_string(), Hcl::Object(parts)));
        }
        body.extend(families.into_iter().map(|(family, children)| (family.name().into(), Hcl::Object(children))));

        let mut text = String::new();
        for (variable, source) in &self.variables {
            let description = Hcl::text(&format!("The value of {source}"));
            let attributes = [
                ("description", description),
                ("type", Hcl::Code("string".into())),
                ("sensitive", Hcl::Code("true".into())),
            ];
            text += &crate::hcl_text::block(
                &format!("variable \"{variable}\""),
                &attributes.map(|(name, value)| (name.into(), value)),
            );
        }
        text += &crate::hcl_text::block(&format!("resource \"sluice_stream_analytics_job\" \"{}\"", self.label), &body);
        _ = write!(
            text,
            "moved {{\n  from = {}\n  to   = sluice_stream_analytics_job.{}\n}}\n\n",
            job.address, self.label
        );
        Ok(text)
    }

    /// The attributes that are not at their default. azurerm stores a block as a list of one.
    fn attributes(&mut self, fields: &[Field], values: &Value, stem: &str, address: &str) -> Vec<(String, Hcl)> {
        let mut attribute = |field: &Field| {
            let value = &values[field.name];
            Some(match field.form {
                Form::Secret if values[AUTHENTICATION.name] == "Msi" => return None,
                Form::Secret => {
                    let variable = unique(&format!("{stem}_{}", field.name), &mut self.names);
                    self.variables.insert(variable.clone(), format!("{address}.{}", field.name));
                    Hcl::Code(format!("var.{variable}"))
                }
                _ if field.need == Need::Required && value == "" => value.into(),
                _ if field.need == Need::Computed || is_unset(field, value) || *value == field.default() => {
                    return None;
                }
                // azurerm stores the units that an Edge job does not have as 0.
                _ if *field == STREAMING_UNITS && value == 0 => return None,
                Form::Object(nested) => {
                    Hcl::Object(self.attributes(nested, &value[0], stem, &format!("{address}.{}", field.name)))
                }
                Form::Objects(nested) => Hcl::List(
                    items(value).iter().map(|item| Hcl::Object(self.attributes(nested, item, stem, address))).collect(),
                ),
                _ => value.into(),
            })
        };
        fields.iter().filter_map(|field| Some((field.name.into(), attribute(field)?))).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn state() -> Value {
        let id = |job: &str| {
            format!("/subscriptions/s/resourceGroups/g/providers/Microsoft.StreamAnalytics/streamingJobs/{job}")
        };
        let resources = |job: &str| {
            let resource = |kind, values| {
                let address = format!("module.m[\"{job}]\"].{PREFIX}{kind}.this");
                json!({ "address": address, "mode": "managed", "type": format!("{PREFIX}{kind}"), "name": "this", "values": values })
            };
            let output = json!({ "id": format!("{}/outputs/1 out", id(job)), "name": "1 out", "api_key": "hunter2" });
            json!({ "resources": [resource("job", json!({ "id": id(job), "name": job })), resource("output_function", output)] })
        };
        json!({ "values": { "root_module": { "child_modules": [resources("a"), resources("b")] } } })
    }

    #[test]
    fn jobs_in_module_instances_get_a_resource_each_and_one_removed_block() {
        let text = configuration(&state(), None).unwrap();
        assert!(
            text.contains("to   = sluice_stream_analytics_job.a\n") && text.contains("api_key = var.b_1_out_api_key"),
            "{text}"
        );
        assert_eq!(text.matches("from = module.m.azurerm_stream_analytics_output_function.this\n").count(), 1);
        assert!(!text.contains("hunter2") && hcl::parse(&text).is_ok());
    }

    #[test]
    fn one_job_cannot_take_the_children_of_another_out_of_the_state() {
        assert!(configuration(&state(), Some("a")).unwrap_err().contains("move all jobs together"));
    }
}
