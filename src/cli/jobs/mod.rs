//! The `jobs` subcommand. It works on a subscription's Stream Analytics jobs, and needs no Terraform state.

mod history;
pub mod list;
mod restore;
mod start;
mod table;

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use sluice::clients::azure::{self, Arm, Priority};
use sluice::clients::settings::{self, Settings};
use sluice::stream_analytics::Error;
use sluice::stream_analytics::arm::{Client, LiveJob};
use sluice::stream_analytics::rollout::record::observation::Observation;
use sluice::stream_analytics::rollout::record::store::RecordStore;
use sluice::stream_analytics::rollout::{self, Context, LocalNotes};
use sluice::stream_analytics::schema::rules;
use sluice::text::{comma_separated, random_id};

use self::restore::RestoreOptions;
use super::output::Outcome;

const PARALLEL_JOBS: usize = 10;
const TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// Signs in as the provider does with an empty block: from ARM_SUBSCRIPTION_ID and the other ARM_* variables.
#[derive(clap::Args)]
pub struct Options {
    /// Only the jobs in this resource group
    #[arg(long, global = true, value_name = "NAME", value_parser = parse_name)]
    resource_group: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show each job's state, health and marker
    List {
        /// Print a JSON array
        #[arg(long)]
        json: bool,
        /// Fail if a job is unhealthy, or down through Sluice
        #[arg(long)]
        check: bool,
    },
    /// Show a job's last 20 rollouts, oldest first
    History {
        /// The job's name
        #[arg(long, value_name = "NAME")]
        job: String,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Start a job so that no event is skipped, and verify it
    Start {
        /// The job's name
        #[arg(long, value_name = "NAME")]
        job: String,
        /// Start from this time, such as 2026-01-31T12:00:00Z. A running job is stopped first
        #[arg(long, value_name = "TIME", value_parser = parse_time)]
        from: Option<String>,
        /// Do not ask first
        #[arg(long)]
        auto_approve: bool,
    },
    /// Start each job that a killed apply left stopped, and undo a killed move by deleting its new job. Fails while a job that Sluice stopped is down
    Restore {
        /// Only the job with this name
        #[arg(long, value_name = "NAME")]
        job: Option<String>,
        /// Only say what would be done
        #[arg(long)]
        dry_run: bool,
        /// First wait for leases to expire, which takes up to five minutes after an apply is killed
        #[arg(long, conflicts_with = "dry_run")]
        wait: bool,
    },
}

pub fn parse_name(text: &str) -> Result<String, String> {
    rules::name(text).map_err(|problem| format!("the name {problem}"))?;
    Ok(text.into())
}

fn parse_time(text: &str) -> Result<String, String> {
    rules::time(text).map_err(|problem| format!("the time {problem}"))?;
    Ok(text.into())
}

pub async fn run(options: Options) -> Outcome {
    let settings = Settings::resolve(azure::SETTINGS, &Value::Null, settings::from_process);
    let subscription = azure::subscription_id(&settings)?;
    let arm = Arm::connect(&settings).await?;
    let jobs = Client::list(&arm, &subscription, options.resource_group.as_deref())
        .await
        .map_err(|error| format!("listing the jobs failed: {error}"))?;

    match options.command {
        Command::List { json, check } => list::run(jobs, json, check).await,
        Command::Restore { job, dry_run, wait } => {
            let jobs = match job {
                Some(name) => jobs_called(&name, jobs)?,
                None => jobs,
            };
            restore::run(jobs, RestoreOptions { dry_run, wait_for_lease: wait }).await
        }
        Command::History { job, json } => history::run(&only_job_called(&job, jobs)?, json).await,
        Command::Start { job, from, auto_approve } => {
            start::run(&only_job_called(&job, jobs)?, from, auto_approve).await
        }
    }
}

fn jobs_called(name: &str, mut jobs: Vec<(Client, LiveJob)>) -> Outcome<Vec<(Client, LiveJob)>> {
    jobs.retain(|(client, _)| name.eq_ignore_ascii_case(&client.id.name));
    if jobs.is_empty() {
        return Err(format!("there is no job called {name:?}; `jobs list` shows the names").into());
    }
    Ok(jobs)
}

pub fn only_job_called(name: &str, jobs: Vec<(Client, LiveJob)>) -> Outcome<Context> {
    let jobs = jobs_called(name, jobs)?;
    if let [(client, _)] = &jobs[..] {
        return Ok(context_for(client.clone()));
    }
    let groups: Vec<&str> = jobs.iter().map(|(client, _)| client.id.resource_group.as_str()).collect();
    Err(format!("there is a job called {name:?} in each of {}; give --resource-group", comma_separated(&groups)).into())
}

fn context_for(client: Client) -> Context {
    Context {
        client,
        holder: random_id(),
        notes: LocalNotes::in_working_folder(),
        stop_limiter: Default::default(),
        timeout: TIMEOUT,
        interrupted: Default::default(),
        show_progress: Arc::new(|line| eprintln!("{line}")),
    }
}

/// Prints the warnings of a rollout, and turns its failure into an error.
fn report(context: &Context, outcome: rollout::Outcome) -> Outcome<rollout::Outcome> {
    for warning in &outcome.warnings {
        eprintln!("{}: {warning}", warning.summary(&context.client.id.name));
    }
    match &outcome.failure {
        Some(failure) => Err(failure.to_string().into()),
        None => Ok(outcome),
    }
}

/// Adds the job's record to `listed_job`. A list leaves out the children, which are read too if an apply is unfinished.
async fn observe(client: &Client, listed_job: LiveJob) -> Result<Observation, Error> {
    let records = RecordStore { client, notes: &LocalNotes::in_working_folder() };
    let seen = records.observe_record_of(listed_job).await?;
    if seen.unfinished()?.is_some() { records.observe(Priority::Normal).await } else { Ok(seen) }
}

/// The time at which the last lease on the job expires, unless it was given up.
fn lease_expiry(seen: &Observation) -> Option<u64> {
    let leases = seen.leases().ok()?;
    leases.iter().filter(|lease| !lease.is_given_up()).map(|lease| lease.expires).max()
}
