//! The resource `sluice_stream_analytics_job`.

use async_trait::async_trait;
use serde_json::Value as Json;

use super::model::JobModel;
use super::private_state::PrivateState;
use super::{apply, plan, read, roles, values};
use crate::plugin::{Call, Diagnostic, Plan, PrivateStore, Resource, Result, has_import_block};
use crate::provider::config::Sluice;
use crate::stream_analytics::JobId;
use crate::stream_analytics::schema::job::{ACCOUNT_KEY, IDENTITY, STORAGE_ACCOUNT};
use crate::stream_analytics::spec::check::check;
use crate::stream_analytics::spec::{Spec, Value};
use crate::text::random_id;

pub struct Job;

#[async_trait]
impl Resource<Sluice> for Job {
    const NAME: &str = "sluice_stream_analytics_job";
    const DOC: &str = "An Azure Stream Analytics job with its query, inputs, outputs and functions. A change that Azure \
                       refuses while the job runs stops it once, writes everything, and starts it from its last output \
                       event.\n\nImport it by its ARM id, or by an identity of `subscription_id`, \
                       `resource_group_name` and `name`. The guide [Changing a job](../guides/safe-updates.md) says \
                       what happens when an apply fails.";
    type Model = JobModel;

    const IDENTITY: &[(&str, &str)] = &[
        ("subscription_id", "The subscription."),
        ("resource_group_name", "The resource group."),
        ("name", "The job's name."),
    ];

    fn identity(state: &JobModel) -> Option<Vec<String>> {
        state.id().ok().map(|id| vec![id.subscription, id.resource_group, id.name])
    }

    fn import_id(identity: &[String]) -> String {
        let [subscription, resource_group, name] = identity.to_vec().try_into().unwrap_or_default();
        JobId { subscription, resource_group, name }.to_string()
    }

    fn validate(config: &JobModel) -> Vec<Diagnostic> {
        let attributes = values::to_attributes(&config.spec);
        let has_identity = !attributes[&IDENTITY].is_unset();
        let mut problems: Vec<_> = check(&attributes).into_iter().map(values::problem_error).collect();
        problems.extend(config.first_start.validate());
        problems.extend(roles::validate(&config.role_assignments, has_identity));
        problems
    }

    async fn plan(call: &mut Call<Sluice>, plan: &mut Plan<JobModel>) -> Result<()> {
        plan::plan(call, plan).await
    }

    async fn plan_destroy(call: &mut Call<Sluice>, prior: &JobModel) -> Result<()> {
        plan::plan_destroy(call, prior)
    }

    async fn read(call: &mut Call<Sluice>, state: JobModel) -> Result<Option<JobModel>> {
        read::read(call, state).await
    }

    async fn apply(
        call: &mut Call<Sluice>,
        prior: Option<JobModel>,
        planned: JobModel,
        config: JobModel,
    ) -> Result<JobModel> {
        match prior {
            Some(prior) => apply::update(call, prior, planned, config).await,
            None => apply::create(call, planned, config).await,
        }
    }

    async fn delete(call: &mut Call<Sluice>, state: JobModel) -> Result<()> {
        apply::delete(call, state).await
    }

    fn import(id: &str, private: &mut PrivateStore) -> Result<JobModel> {
        let method = if has_import_block(Self::NAME) { ImportMethod::Block } else { ImportMethod::Command };
        import_job(id, private, method)
    }

    fn move_from(source_type: &str, state: &Json, private: &mut PrivateStore) -> Result<JobModel> {
        if source_type != "azurerm_stream_analytics_job" {
            let detail = format!(
                "Move only the azurerm_stream_analytics_job; its children come with it. Give {source_type} a `removed` block."
            );
            return Err(Diagnostic::error("Cannot move this resource", detail));
        }
        // Everything but the storage account's key can be read from Azure.
        let mut storage_account = Value::Unset;
        if let Some(key) = state[STORAGE_ACCOUNT.name][0][ACCOUNT_KEY.name].as_str()
            && !key.is_empty()
        {
            storage_account = Value::object().with(&ACCOUNT_KEY, key);
        }
        let spec = Spec { settings: Value::object().with(&STORAGE_ACCOUNT, storage_account), ..Spec::default() };
        let imported = import_job(state["id"].as_str().unwrap_or_default(), private, ImportMethod::Block)?;
        Ok(JobModel { spec: values::from_spec(&spec), ..imported })
    }
}

/// How an existing job comes into the state.
enum ImportMethod {
    /// An `import` or a `moved` block. The job is read and planned in the same run.
    Block,
    /// `terraform import`, which reads the job and stores it with no plan. The first plan reads it again.
    Command,
}

/// Returns enough state for a read to find the rest. Only the first plan assumes that the job has the configured secrets.
fn import_job(id: &str, private: &mut PrivateStore, method: ImportMethod) -> Result<JobModel> {
    let id: JobId =
        id.parse().map_err(|problem| Diagnostic::error("Cannot import the job", format!("The id {problem}.")))?;
    let reads_before_first_plan = match method {
        ImportMethod::Block => 1,
        ImportMethod::Command => 2,
    };
    private.set(&PrivateState {
        holder: random_id(),
        needs_first_read: true,
        // Each read counts down, and the first plan must still find this above 0.
        secret_trust_countdown: reads_before_first_plan + 1,
        ..PrivateState::default()
    });
    Ok(JobModel { id: id.to_string().into(), ..JobModel::default() })
}
