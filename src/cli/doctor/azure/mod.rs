//! `doctor azure`.
//!
//! | file | what it does |
//! | --- | --- |
//! | `permissions`, `checks` | the checks, which only read |
//! | `probe` | the order of the probe's experiments, and its clean-up |
//! | `facts` | what the probe finds out, in words |
//! | `running_job`, `scratch_job` | the experiments on the user's job, and on a scratch job |
//! | `scratch`, `requests` | the scratch resources, and the requests that all experiments send |

mod checks;
mod facts;
mod permissions;
mod probe;
mod requests;
mod running_job;
mod scratch;
mod scratch_job;

use std::collections::BTreeSet;

use serde_json::Value;
use sluice::clients::azure::{self, Arm};
use sluice::clients::settings::{self, Settings};
use sluice::stream_analytics::arm::{Client, LiveJob};

use self::permissions::Scopes;
use self::requests::with_timeout;
use super::finding::Finding;
use super::probe_mode::ProbeMode;
use super::report::Report;
use crate::cli::jobs::{only_job_called, parse_name};
use crate::cli::output::Outcome;

#[derive(clap::Args)]
pub struct Options {
    /// Only this resource group
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    resource_group: Option<String>,
    /// Only this job. With --probe it must be running, and be one that may be down
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    job: Option<String>,
}

struct SignedIn {
    arm: Arm,
    subscription: String,
    jobs: Vec<(Client, LiveJob)>,
}

pub async fn examine(options: &Options, mode: ProbeMode, report: &mut Report) -> Outcome {
    if mode != ProbeMode::Off && options.job.is_none() {
        return Err("--probe needs --job, with the name of a running job that may be down for some minutes".into());
    }
    let SignedIn { arm, subscription, mut jobs } = match sign_in(options).await {
        Ok(signed_in) => signed_in,
        Err(error) => {
            let advice = "Run `az login`, or set the ARM_* variables as for azurerm. Check the subscription and the resource group.";
            report.add(
                Finding::problem("sign_in", "Sluice cannot sign in and list the jobs.", advice)
                    .with_azure_error(&error),
            );
            return Ok(());
        }
    };
    report.add(if jobs.is_empty() {
        Finding::warning(
            "sign_in",
            "Sluice can sign in, and sees no job.",
            "If there should be one, check the subscription and the resource group.",
        )
    } else {
        Finding::fine("sign_in", format!("Sluice can sign in, and sees {} job(s).", jobs.len()))
    });

    let named_job = options.job.as_ref().map(|name| only_job_called(name, jobs.clone())).transpose()?;
    if let Some(context) = &named_job {
        jobs.retain(|(client, _)| client.id == context.client.id);
    }
    let subscription = format!("/subscriptions/{subscription}");
    let mut groups: BTreeSet<_> = jobs.iter().map(|(client, _)| client.id.resource_group_id().to_lowercase()).collect();
    groups.extend(
        options.resource_group.iter().map(|name| format!("{subscription}/resourceGroups/{name}").to_lowercase()),
    );
    let scopes = Scopes { subscription, groups, job: named_job.as_ref().map(|context| context.client.id.to_string()) };

    report.add_all(permissions::check(&arm, &scopes).await);
    report.add(checks::locks(&arm, &scopes, &jobs).await);
    report.add(checks::query_check(&jobs).await);
    report.add(checks::metrics(&jobs).await);
    report.add_all(checks::health(jobs).await);

    match named_job {
        Some(context) if mode != ProbeMode::Off => probe::run(&context, mode, report).await,
        _ => Ok(()),
    }
}

async fn sign_in(options: &Options) -> Result<SignedIn, azure::Error> {
    let settings = Settings::resolve(azure::SETTINGS, &Value::Null, settings::from_process);
    let subscription = azure::subscription_id(&settings).map_err(|error| azure::Error::Settings(error.to_string()))?;
    let arm = with_timeout(Arm::connect(&settings)).await?;
    let jobs = with_timeout(Client::list(&arm, &subscription, options.resource_group.as_deref())).await?;
    Ok(SignedIn { arm, subscription, jobs })
}
