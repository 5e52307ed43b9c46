//! The resource `sluice_stream_analytics_job`.

use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};

use super::plan::{self, id_of, policy_of, target, unreadable};
use super::schema::{JobModel, MarkerSeen, Memory};
use super::target::context;
use crate::plugin::{Attr, Call, Declared, Diagnostic, Path, Plan, Private, Resource, Result};
use crate::provider::config::Sluice;
use crate::provider::duration::duration;
use crate::stream_analytics::arm::observe::{adopt, observe};
use crate::stream_analytics::rollout::marker::Marker;
use crate::stream_analytics::schema::kinds::FAMILIES;
use crate::stream_analytics::{
    Error, JobId, Live, Spec, rollout::driver as rollout, rollout::lifecycle, spec::check as rules,
};
use crate::text::random_id;

pub struct Job;

#[async_trait]
impl Resource<Sluice> for Job {
    const NAME: &str = "sluice_stream_analytics_job";
    const DOC: &str = "An Azure Stream Analytics job with its query, inputs, outputs and functions. A change that Azure \
                       refuses while the job runs stops it once, writes everything, and starts it from its last output \
                       event.\n\nImport it by its ARM id. The guide to [safe updates](../guides/safe-updates.md) says \
                       what happens when an apply fails.";
    type Model = JobModel;

    fn validate(config: &JobModel) -> Vec<Diagnostic> {
        let diagnostic = |problem: rules::Problem| {
            let is_map = ["inputs", "outputs", "functions", "tags"].contains(&problem.path[0].as_str());
            let step = |path: Path, (i, name): (usize, &String)| {
                if i == 1 && is_map { path.key(name) } else { path.attribute(name) }
            };
            Diagnostic::invalid(problem.path.iter().enumerate().fold(Path::default(), step), problem.text)
        };
        rules::check(&config.spec()).into_iter().map(diagnostic).chain(config.first_start.validate()).collect()
    }

    async fn plan(call: &mut Call<Sluice>, plan: &mut Plan<JobModel>) -> Result<()> {
        plan::plan(call, plan)
    }

    async fn plan_destroy(call: &mut Call<Sluice>, prior: &JobModel) -> Result<()> {
        plan::plan_removal(call, prior, "destroying it")
    }

    async fn read(call: &mut Call<Sluice>, state: JobModel) -> Result<Option<JobModel>> {
        if !call.provider.knows_azure() {
            return Ok(Some(state));
        }
        let mut memory = call.private.get::<Memory>()?;
        let cx = context(call, id_of(&state)?, memory.holder.clone(), &Attr::Null).await?;
        let limit =
            state.timeouts.known().and_then(|timeouts| duration(&timeouts.read)).unwrap_or(Duration::from_secs(300));
        let found = tokio::time::timeout(limit, cx.client.find())
            .await
            .unwrap_or(Err(Error::TimedOut("reading the job".into())));
        let Some(live) = found.map_err(unreadable)? else { return Ok(None) };

        let spec = if memory.adopting { adopt } else { observe }(&cx.client.id, &state.spec(), &live);
        if std::mem::take(&mut memory.adopting) {
            let names = |family: &'static str| {
                live.children(family).map(move |(name, _)| (family.to_string(), name.to_string()))
            };
            memory.unclaimed = FAMILIES.iter().flat_map(|family| names(family.name)).collect();
        }
        let unfinished = cx.unfinished(&live).map_err(unreadable)?;
        let tag =
            live.marker_tag().filter(|tag| !live.state().is_running() || memory.stuck_marker.as_deref() != Some(tag));
        memory.marker = (unfinished.is_some() || tag.is_some()).then(|| MarkerSeen {
            owes_start: unfinished.is_some_and(|marker| marker.was_running),
            held_by_another: tag
                .and_then(|tag| Marker::parse(tag).ok())
                .is_some_and(|marker| marker.keeps_out(&cx.holder, cx.clock.unix())),
        });
        memory.scalable_to = live.scalable_to();
        call.private.set(&memory);
        Ok(Some(as_found(state, &spec, &live)))
    }

    async fn apply(
        call: &mut Call<Sluice>,
        prior: Option<JobModel>,
        mut planned: JobModel,
        config: JobModel,
    ) -> Result<JobModel> {
        let mut memory =
            if prior.is_some() { call.private.get()? } else { Memory { holder: random_id(), ..Memory::default() } };
        // What is still unknown now is for Azure to fill in.
        let mut wanted = planned.clone();
        wanted.spec.resolve(&Value::Null);
        let (new, policy) = (target(&wanted, &config), policy_of(call, &planned).unwrap_or_default());
        let (timeouts, first_start) = (planned.timeouts.get().unwrap_or_default(), planned.first_start.start());
        let outcome = match &prior {
            Some(_) if !planned.job_state.is_unknown() => {
                call.private.set(&Memory { unclaimed: Vec::new(), ..memory });
                return Ok(planned);
            }
            Some(prior) => {
                let cx = context(call, id_of(prior)?, memory.holder.clone(), &timeouts.update).await?;
                rollout::update(&cx, &memory.without_unclaimed(prior.spec(), &new).0, &new, &policy, &first_start).await
            }
            None => {
                let text = |name: &str| new[name].as_str().unwrap_or_default();
                let id = call.provider.job_id(text("resource_group_name"), text("name"))?;
                planned.id = id.to_string().into();
                let cx = context(call, id, memory.holder.clone(), &timeouts.create).await?;
                lifecycle::create(&cx, &new, &policy, &first_start)
                    .await
                    .map_err(|error| Diagnostic::error("Cannot create the job", error))?
            }
        };
        outcome
            .warnings
            .iter()
            .for_each(|warning| call.report(Diagnostic::warning("The rollout went on despite a problem", warning)));

        let live = outcome.live.as_ref();
        let state = match (&outcome.error, live) {
            (None, Some(live)) => {
                memory = Memory {
                    holder: memory.holder,
                    stuck_marker: live.marker_tag().map(String::from),
                    ..Memory::default()
                };
                planned.spec.resolve(&outcome.spec);
                JobModel {
                    spec: planned.spec.clone(),
                    run_state: planned.run_state.clone(),
                    ..as_found(planned, &outcome.spec, live)
                }
            }
            (error, _) => {
                let summary =
                    if prior.is_some() { "Cannot update the job" } else { "The job was created, but did not start" };
                call.report(Diagnostic::error(summary, error.clone().unwrap_or_default()));
                // Even a plan that does not refresh must see that there is something to put right.
                memory.marker = live
                    .is_none_or(|live| live.marker_tag().is_some())
                    .then_some(MarkerSeen { owes_start: false, held_by_another: false });
                let kept = JobModel { spec: Declared::from_json(&outcome.spec), ..prior.unwrap_or(planned) };
                live.into_iter().fold(kept, |kept, live| as_found(kept, &outcome.spec, live))
            }
        };
        call.private.set(&Memory { scalable_to: live.and_then(Live::scalable_to), ..memory });
        Ok(state)
    }

    async fn delete(call: &mut Call<Sluice>, state: JobModel) -> Result<()> {
        let timeout = state.timeouts.get().unwrap_or_default().delete;
        let cx = context(call, id_of(&state)?, call.private.get::<Memory>()?.holder, &timeout).await?;
        let policy = call.provider.policy(&state.update_policy).unwrap_or_default();
        lifecycle::delete(&cx, &policy).await.map_err(|error| Diagnostic::error("Cannot delete the job", error))
    }

    fn import(id: &str, private: &mut Private) -> Result<JobModel> {
        let id: JobId =
            id.parse().map_err(|problem| Diagnostic::error("Cannot import the job", format!("The id {problem}.")))?;
        private.set(&Memory { holder: random_id(), adopting: true, ..Memory::default() });
        Ok(JobModel { id: id.to_string().into(), ..JobModel::default() })
    }

    fn move_from(source_type: &str, state: &Value, private: &mut Private) -> Result<JobModel> {
        if source_type != "azurerm_stream_analytics_job" {
            let detail = format!(
                "Move only the azurerm_stream_analytics_job; its children come with it. Give {source_type} a `removed` block."
            );
            return Err(Diagnostic::error("Cannot move this resource", detail));
        }
        // All else can be read from Azure.
        let key = state["job_storage_account"][0]["account_key"].as_str().filter(|key| !key.is_empty());
        let spec = Declared::from_json(&json!({ "job_storage_account": key.map(|key| json!({ "account_key": key })) }));
        Ok(JobModel { spec, ..Self::import(state["id"].as_str().unwrap_or_default(), private)? })
    }
}

/// `model` with what Azure has. A `run_state` that is set follows the job, so that the next plan sees the drift.
fn as_found(model: JobModel, spec: &Spec, live: &Live) -> JobModel {
    let run_state = if live.state().is_running() { "running" } else { "stopped" };
    JobModel {
        spec: Declared::from_json(spec),
        run_state: model.run_state.known().map(|_| run_state.to_string()).into(),
        job_id: live.property("jobId").map(String::from).into(),
        job_state: live.state().0.into(),
        ..model
    }
}
