//! A stand-in for Azure Resource Manager's Stream Analytics API and for Entra's token endpoint.
//!
//! It follows recordings of real traffic where there are any (`tests/acceptance/recordings.rs` compares the two), and
//! the REST specification elsewhere. What neither settles is one of the [`Switches`]. An error's status and shape are
//! Azure's; its text is only where a comment says so. It shares no code with the provider.

mod access;
mod arm;
mod compiler;
mod control;
mod documents;
mod health;
mod http;
mod job;
mod job_routes;
mod job_settings;
mod roles;
mod server;
mod settings;
mod sign_in;
mod stream;
mod throttle;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use health::{Symptom, Trouble};
pub use http::{Request, Response};
pub use job::Job;
pub use roles::Assignment;
use serde_json::Value;
pub use server::Server;
pub use settings::{Settings, Switches};
pub use sign_in::{CLIENT_ID, CLIENT_SECRET, FEDERATED_TOKEN, PIPELINE_TOKEN, SUBSCRIPTION, TENANT};
pub use stream::Delivery;
use tokio::sync::watch;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// Answers with this status and does nothing. 429 comes with `Retry-After: 1`.
    Status(u16),
    /// Answers 404 with this code of ARM's, and does nothing.
    NotFound(&'static str),
    /// Answers 200 and does nothing.
    Ignore,
    /// Closes the connection before doing anything.
    Drop,
    /// Does the work, then closes the connection.
    LoseResponse,
    /// Does the work, and keeps the answer back until [`Simulator::release`].
    Hold,
}

/// Applies `effect` to `times` ARM requests whose `METHOD path` contains `matching`, after letting `skip` through.
#[derive(Clone, Debug)]
pub struct Fault {
    pub matching: String,
    pub skip: usize,
    pub times: usize,
    pub effect: Effect,
}

impl Fault {
    pub fn once(matching: &str, effect: Effect) -> Self {
        Self { matching: matching.into(), skip: 0, times: 1, effect }
    }

    pub fn always(matching: &str, effect: Effect) -> Self {
        Self { times: usize::MAX, ..Self::once(matching, effect) }
    }
}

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
    pub faults: Vec<Fault>,
    /// Requests to this host are dropped, which is an outage for one client alone.
    pub unreachable_as: Option<String>,
    pub log: Vec<Logged>,
    diagnostic_settings: BTreeMap<String, Value>,
    pub assignments: Vec<Assignment>,
    /// How each token was asked for.
    pub sign_ins: Vec<String>,
    /// Called with each entry of the log.
    pub listener: Option<fn(&Logged)>,
    pub jobs: BTreeMap<String, Job>,
    throttle: throttle::Throttle,
    tokens: BTreeMap<String, tokio::time::Instant>,
}

impl Azure {
    /// The job of this name, in whichever resource group.
    pub fn find(&mut self, name: &str) -> Option<&mut Job> {
        self.advance();
        self.jobs.values_mut().find(|job| job.document["name"] == name)
    }

    /// Brings every job up to the clock.
    fn advance(&mut self) {
        let grants = self.grants();
        for job in self.jobs.values_mut() {
            job.advance(&self.settings, &grants);
        }
    }

    pub fn job(&mut self, name: &str) -> &mut Job {
        self.find(name).unwrap_or_else(|| panic!("the simulator has no job {name}"))
    }

    /// How many requests that end in `suffix` were taken.
    pub fn accepted(&self, suffix: &str) -> usize {
        self.log.iter().filter(|entry| entry.line.ends_with(suffix) && (200..300).contains(&entry.status)).count()
    }

    /// Every request that could change something.
    pub fn writes(&self) -> Vec<String> {
        let changes =
            |line: &String| !line.starts_with("GET") && !line.ends_with("compileQuery") && !line.ends_with("/test");
        self.log.iter().map(|entry| entry.line.clone()).filter(changes).collect()
    }

    fn effect_on(&mut self, line: &str) -> Option<Effect> {
        self.faults.iter_mut().filter(|fault| fault.times > 0 && line.contains(&fault.matching)).find_map(|fault| {
            if fault.skip > 0 {
                fault.skip -= 1;
                return None;
            }
            fault.times -= 1;
            Some(fault.effect)
        })
    }

    fn serve(&mut self, request: &Request) -> (Option<Response>, bool) {
        if let Some(response) = self.sign_in(request).or_else(|| self.control(request)) {
            return (Some(response), false);
        }
        let path = request.url.path();
        let short = path.split_once("/providers/Microsoft.StreamAnalytics/").map_or(path, |(_, rest)| rest);
        let line = format!("{} {}", request.method, short.replace("streamingJobs", "streamingjobs"));
        let cut_off = self.unreachable_as.as_deref() == request.url.host_str();
        let effect = if cut_off { Some(Effect::Drop) } else { self.effect_on(&line) };
        let response = match effect {
            Some(Effect::Drop) => None,
            Some(Effect::Status(status)) => Some(Response::injected(status)),
            Some(Effect::NotFound(code)) => Some(Response::arm_error(404, code, "It could not be found.")),
            Some(Effect::Ignore) => Some(Response::ok(request.json())),
            _ if !self.throttle.admits(&request.method) => Some(Response::injected(429)),
            _ => Some(self.authorize(request).and_then(|()| self.route(request)).unwrap_or_else(|refusal| refusal)),
        };
        let logged = Logged {
            line,
            body: request.json(),
            host: request.url.host_str().unwrap_or_default().into(),
            at: tokio::time::Instant::now(),
            status: response.as_ref().map_or(0, |r| r.status),
        };
        if let Some(listener) = self.listener {
            listener(&logged);
        }
        self.log.push(logged);
        (response.filter(|_| effect != Some(Effect::LoseResponse)), effect == Some(Effect::Hold))
    }
}

/// A shared handle on one simulated Azure. Time is tokio's, so a test can pause it.
#[derive(Clone, Default)]
pub struct Simulator {
    azure: Arc<Mutex<Azure>>,
    holding: watch::Sender<bool>,
}

impl Simulator {
    pub fn azure(&self) -> MutexGuard<'_, Azure> {
        self.azure.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` stands for a closed connection.
    pub async fn handle(&self, request: Request) -> Option<Response> {
        let Settings { latency, sign_in_latency, .. } = self.azure().settings;
        let latency = if request.url.path().starts_with("/subscriptions") { latency } else { sign_in_latency };
        if !latency.is_zero() {
            tokio::time::sleep(latency).await;
        }
        let (response, hold) = self.azure().serve(&request);
        if hold {
            self.holding.send_replace(true);
            _ = self.holding.subscribe().wait_for(|holding| !holding).await;
        }
        response
    }

    pub fn is_holding(&self) -> bool {
        *self.holding.borrow()
    }

    /// Returns once an [`Effect::Hold`] has caught a request.
    pub async fn held(&self) {
        _ = self.holding.subscribe().wait_for(|holding| *holding).await;
    }

    pub fn release(&self) {
        self.holding.send_replace(false);
    }
}

impl std::fmt::Debug for Simulator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Simulator")
    }
}
