//! The list resource `sluice_stream_analytics_job`.

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};

use super::plan::unreadable;
use super::resource::Job;
use super::schema::JobModel;
use super::values;
use crate::model;
use crate::plugin::{Call, Check, Diagnostic, List, Result, optional};
use crate::provider::config::Sluice;
use crate::stream_analytics::arm::Client;
use crate::stream_analytics::arm::observe::adopt;
use crate::stream_analytics::schema::rules;
use crate::stream_analytics::spec::Spec;

model! {
    pub struct Filter {
        /// Only the jobs of this resource group.
        resource_group_name: String = optional().check(Check::Text(rules::name)),
    }
}

#[async_trait]
impl List<Sluice> for Job {
    const LIST_DOC: &str = "The jobs of the provider's subscription, for `terraform query` (Terraform 1.14 and later). With \
                            `-generate-config-out` it writes a resource and an import for each. Terraform stops at 100 \
                            unless the block has a higher `limit`.";
    type Filter = Filter;

    async fn list(
        call: &mut Call<Sluice>,
        filter: Filter,
        limit: usize,
        in_full: bool,
    ) -> Result<Vec<(String, JobModel)>> {
        let Client { arm, id } = call.provider.job(call.provider.job_id("", "")?).await?;
        let jobs = Client::list(&arm, &id.subscription, filter.resource_group_name.text()).await;
        let jobs = jobs.map_err(|error| Diagnostic::error("Cannot list the jobs", error))?;
        // A list has no children, so each job is read. One that is gone by then is left out.
        let read = async |client: Client| {
            let (id, mut state) = (&client.id, JobModel { id: client.id.to_string().into(), ..JobModel::default() });
            if in_full {
                let Some(job) = client.find().await.map_err(unreadable)? else { return Ok(None) };
                state = JobModel { spec: values::declared(&adopt(id, &Spec::default(), &job)), ..state }
                    .with_state_of(&job);
            }
            Ok::<_, Diagnostic>(Some((format!("{}/{}", id.resource_group, id.name), state)))
        };
        let reads = Vec::from_iter(jobs.into_iter().take(limit).map(|(client, _)| read(client)));
        Ok(stream::iter(reads).buffered(8).try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }
}
