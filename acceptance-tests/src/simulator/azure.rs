//! Everything that the simulated Azure holds, and what a test can ask about it.

use std::collections::BTreeMap;

use serde_json::Value;

use super::assignment::{Assignment, Grant};
use super::clock::Clock;
use super::deployment::Deployment;
use super::fault::Fault;
use super::job::Job;
use super::lock::Lock;
use super::read_limit::ReadLimits;
use super::settings::Settings;
use super::stream::{self, Delivery, Run};
use super::throttle::Throttle;

#[derive(Clone, Debug)]
pub struct Logged {
    /// The method and the path below the provider, such as `POST streamingjobs/telemetry/stop`.
    pub line: String,
    pub body: Value,
    /// The host that the client asked for.
    pub host: String,
    pub at: tokio::time::Instant,
    /// 0 if the request was dropped.
    pub status: u16,
}

#[derive(Default)]
pub struct Azure {
    pub settings: Settings,
    pub clock: Clock,
    pub faults: Vec<Fault>,
    /// Requests to this host are dropped, which is an outage for one client alone.
    pub unreachable_as: Option<String>,
    pub log: Vec<Logged>,
    /// By lower-case id, the resources that have no behaviour here.
    pub plain_resources: BTreeMap<String, Value>,
    pub assignments: Vec<Assignment>,
    /// How each token was asked for.
    pub sign_ins: Vec<String>,
    /// Called with each entry of the log.
    pub listener: Option<fn(&Logged)>,
    pub jobs: BTreeMap<String, Job>,
    /// The runs of the jobs that have been deleted.
    pub(super) past_runs: Vec<Run>,
    /// By resource group and name.
    pub deployments: BTreeMap<String, Deployment>,
    pub locks: Vec<Lock>,
    pub read_limits: ReadLimits,
    /// The results of the connection tests that need no job, by their operation.
    pub(super) test_results: BTreeMap<String, Value>,
    pub(super) throttle: Throttle,
    pub(super) tokens: BTreeMap<String, tokio::time::Instant>,
}

impl Azure {
    /// The job of this name, in whichever resource group.
    pub fn find(&mut self, name: &str) -> Option<&mut Job> {
        self.advance();
        self.jobs.values_mut().find(|job| job.document["name"] == name)
    }

    /// Brings every job up to the clock.
    pub(super) fn advance(&mut self) {
        let grants = self.grants();
        for job in self.jobs.values_mut() {
            job.advance(&self.settings, self.clock, &grants);
        }
    }

    pub fn job(&mut self, name: &str) -> &mut Job {
        self.find(name).unwrap_or_else(|| panic!("the simulator has no job {name}"))
    }

    /// Whether there was such a job. `key` is its resource group and name.
    pub(super) fn delete_job(&mut self, key: &str) -> bool {
        let Some(mut job) = self.jobs.remove(key) else { return false };
        job.end_run();
        self.past_runs.extend(job.runs);
        true
    }

    /// What has reached the container or table of this name, from whichever jobs.
    pub fn delivery_to(&mut self, sink: &str) -> Delivery {
        self.advance();
        let mut runs = self.past_runs.clone();
        runs.extend(self.jobs.values().flat_map(|job| job.runs.clone()));
        runs.sort_by_key(|run| run.started);
        stream::delivery(&runs, self.clock.now(), |_, output| (output.sink == sink).then(|| sink.into()))
    }

    /// Applies [`Settings::skip_after_start`] for the job with this key, whose conditions are being read.
    pub(super) fn skip_time_after_start(&mut self, key: &str) {
        if let Some(job) = self.jobs.get_mut(key)
            && job.runs_with_skipped_time < job.starts.len()
        {
            job.runs_with_skipped_time = job.starts.len();
            self.clock.put_forward(self.settings.skip_after_start);
        }
    }

    /// How many requests that end in `suffix` were taken.
    pub fn accepted(&self, suffix: &str) -> usize {
        self.log.iter().filter(|entry| entry.line.ends_with(suffix) && (200..300).contains(&entry.status)).count()
    }

    /// Every request that could change something, except for the deployments, which change no resource.
    pub fn writes(&self) -> Vec<String> {
        let harmless = ["compileQuery", "/test", "/testInput", "/testOutput"];
        let is_write = |line: &String| {
            !line.starts_with("GET")
                && !line.contains("/deployments/")
                && !harmless.iter().any(|end| line.ends_with(end))
        };
        self.log.iter().map(|entry| entry.line.clone()).filter(is_write).collect()
    }

    /// How often the job of this name was read. That is what the service's own limit counts.
    pub fn reads_of(&self, job: &str) -> usize {
        self.log.iter().filter(|entry| entry.line == format!("GET streamingjobs/{job}")).count()
    }

    /// Every token that has been issued so far gets 401 from now on.
    pub fn revoke_tokens(&mut self) {
        self.tokens.clear();
    }

    pub(super) fn grants(&self) -> Vec<Grant> {
        let grant = |assignment: &Assignment| Grant {
            principal: assignment.principal.clone(),
            scope: assignment.scope.clone(),
            works_from: assignment.made_at + self.settings.role_delay.unwrap_or_default(),
        };
        self.assignments.iter().map(grant).collect()
    }
}
