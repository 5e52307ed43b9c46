//! The data source `sluice_stream_analytics_job`.

use std::collections::BTreeMap;

use async_trait::async_trait;
use serde_json::Value;

use super::plan::unreadable;
use super::schema::{declare, shape};
use crate::model;
use crate::plugin::{Attribute, Call, DataSource, Declaration, Declared, Diagnostic, Result, Shape, computed};
use crate::provider::config::Sluice;
use crate::stream_analytics::schema::field::{Field, Form};
use crate::stream_analytics::schema::kinds::{FAMILIES, Family};
use crate::stream_analytics::{arm::observe::observe, schema::job};

model! {
    pub struct JobData {
        /// The job's ARM id.
        id: String = computed(),
        /// Azure's own GUID for the job.
        job_id: String = computed(),
        /// The job's state in Azure, such as `Running`.
        job_state: String = computed(),
        /// The mode of its last start.
        start_mode: String = computed(),
        /// The time that it last started from.
        start_time: String = computed(),
        /// The time of the latest event that any output wrote.
        last_output_time: String = computed(),
        /// The kind of each input, by name.
        inputs: BTreeMap<String, String> = computed(),
        /// The kind of each output, by name.
        outputs: BTreeMap<String, String> = computed(),
        /// The kind of each function, by name.
        functions: BTreeMap<String, String> = computed(),
        ..settings: Declared<Settings>,
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Settings;

impl Declaration for Settings {
    fn attributes() -> Vec<Attribute> {
        fn results(fields: &[Field]) -> Vec<Attribute> {
            let shown = fields.iter().filter(|field| !field.arm.is_empty() && !matches!(field.form, Form::Secret));
            let meaning = |field: &Field| field.doc.split_inclusive(". ").next().unwrap_or_default();
            shown
                .map(|field| {
                    computed().named(
                        field.name,
                        meaning(field),
                        shape(field.form, |nested| Shape::Object(results(nested))),
                    )
                })
                .collect()
        }
        let address = job::FIELDS.iter().filter(|field| field.arm.is_empty());
        address.flat_map(|field| declare(field, field.doc)).chain(results(job::FIELDS)).collect()
    }
}

#[async_trait]
impl DataSource<Sluice> for JobData {
    const NAME: &str = "sluice_stream_analytics_job";
    const DOC: &str = "An existing Stream Analytics job: its settings, its state and the names of its children.";
    type Model = Self;

    async fn read(call: &mut Call<Sluice>, config: Self) -> Result<Self> {
        let address = config.settings.to_json(&Value::Null);
        let text = |name: &str| address[name].as_str().unwrap_or_default();
        let client = call.provider.job(call.provider.job_id(text("resource_group_name"), text("name"))?).await?;
        let live = client.find().await.map_err(unreadable)?.ok_or_else(|| {
            Diagnostic::error(
                "No such job",
                format!("{} does not exist. Check name and resource_group_name.", client.id),
            )
            .at("name")
        })?;
        let property = |name| live.property(name).map(String::from).into();
        let kinds = |family: &Family| -> BTreeMap<_, _> {
            live.children(family.name).map(|(name, child)| (name.into(), family.recognise(child).name.into())).collect()
        };
        let [inputs, outputs, functions] = FAMILIES.each_ref().map(|family| kinds(family).into());
        Ok(Self {
            id: client.id.to_string().into(),
            job_id: property("jobId"),
            job_state: live.state().0.into(),
            start_mode: property("outputStartMode"),
            start_time: property("outputStartTime"),
            last_output_time: property("lastOutputEventTime"),
            inputs,
            outputs,
            functions,
            settings: Declared::from_json(&observe(&client.id, &address, &live)),
        })
    }
}
