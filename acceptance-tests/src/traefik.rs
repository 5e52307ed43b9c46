//! A real Traefik with one entry point.

use serde_json::Value;

use crate::process::{Process, eventually, free_port, isolated, loopback_client};
use crate::tools::tool;

pub struct Traefik {
    pub process: Process,
    web: u16,
    api: u16,
}

impl Traefik {
    /// `providers` are options without their `--providers.`, such as `file.directory=routes`.
    pub fn start(providers: &[String]) -> Self {
        let (web, api) = (free_port(), free_port());
        let mut command = isolated(tool("traefik"));
        command
            .args(["--global.checknewversion=false", "--global.sendanonymoususage=false", "--api.insecure=true"])
            .args(["--log.nocolor=true", "--providers.providersthrottleduration=100ms"])
            .arg(format!("--entrypoints.web.address=127.0.0.1:{web}"))
            .arg(format!("--entrypoints.traefik.address=127.0.0.1:{api}"))
            .args(providers.iter().map(|option| format!("--providers.{option}")));
        let traefik = Self { process: Process::start(&mut command), web, api };
        eventually("Traefik answers", || !traefik.loaded().is_null());
        traefik
    }

    /// The routers, services and middlewares that Traefik has now.
    pub fn loaded(&self) -> Value {
        let response = loopback_client().get(format!("http://127.0.0.1:{}/api/rawdata", self.api)).send();
        response.and_then(|response| response.json()).unwrap_or_default()
    }

    /// The body of a 200, or else the status or the failure.
    pub fn ask(&self, host: &str, flagged: bool) -> Result<String, String> {
        let request = loopback_client().get(format!("http://127.0.0.1:{}/", self.web)).header("host", host);
        let request = if flagged { request.header("X-Canary-Flag", "1") } else { request };
        let response = request.send().and_then(|response| response.error_for_status()?.text());
        response.map_err(|error| error.status().map_or(error.to_string(), |status| status.as_u16().to_string()))
    }
}
