//! A real Traefik with the entry points `web`, `raw` for TCP routers, and `datagrams` for UDP.

use std::collections::BTreeMap;

use reqwest::blocking::RequestBuilder;
use serde_json::Value;

use crate::consul::Consul;
use crate::process::{Process, eventually, free_port, isolated, loopback_client};
use crate::tools::tool;

/// A Traefik and how it is set up, with the attributes of `sluice_consul_canaries` that suit it.
#[derive(Clone, Copy, Debug)]
pub struct Flavour {
    pub program: &'static str,
    options: &'static [&'static str],
    pub attributes: &'static str,
}

impl Flavour {
    pub const THREE: Self = Self { program: "traefik", options: &["--log.nocolor=true"], attributes: "" };
    pub const TWO: Self = Self { program: "traefik-2.11", options: &[], attributes: "rule_syntax = \"v2\"" };
    pub const THREE_WITH_OLD_RULES: Self = Self {
        program: "traefik",
        options: &["--log.nocolor=true", "--core.defaultrulesyntax=v2"],
        attributes: "rule_syntax = \"v2\"\ntraefik_version = 3",
    };
    pub const ALL: [Self; 3] = [Self::THREE, Self::TWO, Self::THREE_WITH_OLD_RULES];
}

pub struct Traefik {
    pub process: Process,
    web: u16,
    raw: u16,
    api: u16,
}

impl Traefik {
    /// `providers` are options without their `--providers.`, such as `file.directory=routes`.
    pub fn start(flavour: Flavour, providers: &[String]) -> Self {
        let (web, raw, api) = (free_port(), free_port(), free_port());
        let mut command = isolated(tool(flavour.program));
        command
            .args(["--global.checknewversion=false", "--global.sendanonymoususage=false", "--api.insecure=true"])
            .args(flavour.options)
            .arg("--providers.providersthrottleduration=100ms")
            .arg(format!("--entrypoints.web.address=127.0.0.1:{web}"))
            .arg(format!("--entrypoints.raw.address=127.0.0.1:{raw}"))
            .arg(format!("--entrypoints.datagrams.address=127.0.0.1:{}/udp", free_port()))
            .arg(format!("--entrypoints.traefik.address=127.0.0.1:{api}"))
            .args(providers.iter().map(|option| format!("--providers.{option}")));
        let traefik = Self { process: Process::start(&mut command), web, raw, api };
        eventually("Traefik answers", || !traefik.loaded().is_null());
        traefik
    }

    /// With its own catalog provider, which reads the catalog this often.
    pub fn on_catalog(flavour: Flavour, consul: &Consul, interval: &str) -> Self {
        let options = [
            format!("refreshinterval={interval}"),
            "exposedbydefault=false".into(),
            format!("endpoint.address={}", consul.address),
        ];
        Self::start(flavour, &options.map(|option| format!("consulcatalog.{option}")))
    }

    /// The routers, services and middlewares that Traefik has now.
    pub fn loaded(&self) -> Value {
        let response = loopback_client().get(format!("http://127.0.0.1:{}/api/rawdata", self.api)).send();
        response.and_then(|response| response.json()).unwrap_or_default()
    }

    /// What `provider` gave to a part of the configuration, such as `routers`, by name.
    pub fn part(&self, part: &str, provider: &str) -> BTreeMap<String, Value> {
        let (loaded, suffix) = (self.loaded(), format!("@{provider}"));
        let all = loaded[part].as_object().into_iter().flatten();
        all.filter_map(|(name, value)| Some((name.strip_suffix(&suffix)?.into(), value.clone()))).collect()
    }

    /// `target` is a host and perhaps a path. The host `raw` stands for that entry point.
    pub fn request(&self, target: &str, flagged: bool) -> RequestBuilder {
        let (host, path) = target.split_once('/').unwrap_or((target, ""));
        let port = if host == "raw" { self.raw } else { self.web };
        let request = loopback_client().get(format!("http://127.0.0.1:{port}/{path}")).header("host", host);
        if flagged { request.header("X-Canary-Flag", "1") } else { request }
    }

    /// The body of a 200, or else the status or the failure.
    pub fn ask(&self, target: &str, flagged: bool) -> Result<String, String> {
        let response = self.request(target, flagged).send().and_then(|response| response.error_for_status()?.text());
        response.map_err(|error| error.status().map_or(error.to_string(), |status| status.as_u16().to_string()))
    }

    /// How often each answer comes to `count` requests.
    pub fn tally(&self, target: &str, flagged: bool, count: usize) -> BTreeMap<String, usize> {
        let mut tally = BTreeMap::new();
        for _ in 0..count {
            *tally.entry(self.ask(target, flagged).unwrap_or_else(|error| error)).or_default() += 1;
        }
        tally
    }

    /// The different answers to enough requests to reach every instance.
    pub fn answers(&self, target: &str, flagged: bool) -> String {
        Vec::from_iter(self.tally(target, flagged, 12).into_keys()).join(" ")
    }
}
