//! Takes one request through latency, faults and throttling to its route, and logs it.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;

use super::azure::{Azure, Logged};
use super::fault::Effect;
use super::http::{Outcome, Request, Response};
use super::read_limit::REMAINING_READS_HEADER;
use super::settings::Settings;

impl Azure {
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

    fn admit_and_route(&mut self, request: &Request) -> Outcome {
        self.authorize(request)?;
        let path = request.url.path();
        let is_child = ["/inputs/", "/outputs/", "/functions/"].iter().any(|family| path.contains(family));
        let escapes_locks =
            request.method == "DELETE" && is_child && !self.settings.switches.delete_lock_covers_children;
        let is_about_lock = path.contains("/locks/");
        if !escapes_locks && !is_about_lock {
            for lock in &self.locks {
                lock.admit(&request.method, path)?;
            }
        }
        let Some(remaining) = self.read_limits.admit(request)? else { return self.route(request) };
        let response = self.route(request).unwrap_or_else(|refusal| refusal);
        Ok(response.with(REMAINING_READS_HEADER, remaining.to_string()))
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
            Some(Effect::Refuse(status, message)) => Some(Response::service_error(status, "BadRequest", message)),
            Some(Effect::Ignore) => Some(Response::ok(request.json())),
            _ if !self.throttle.admits(&request.method) => Some(Response::injected(429)),
            _ => Some(self.admit_and_route(request).unwrap_or_else(|refusal| refusal)),
        };
        let response = response.map(|response| response.with("date", self.clock.http_date()));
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
        self.azure.lock()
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
