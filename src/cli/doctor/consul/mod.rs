//! `doctor consul`.
//!
//! | file | what it does |
//! | --- | --- |
//! | `checks`, `token`, `versions` | the checks, which only read |
//! | `probe` | the order of the probe's experiments, and its clean-up |
//! | `behaviour` | what an experiment is, and the steps that several share |
//! | `keys`, `sessions`, `services` | the experiments for the journal, the locks and the follower |

mod behaviour;
mod checks;
mod keys;
mod probe;
mod services;
mod sessions;
mod token;
mod versions;

use std::path::PathBuf;

use serde_json::json;
use sluice::clients::consul::{self, Client, Scope};
use sluice::clients::settings::{self, Settings};
use sluice::watch::config::{self, Config, ConfigPaths};

use super::finding::Finding;
use super::probe_mode::ProbeMode;
use super::report::Report;
use crate::cli::output::Outcome;

#[derive(clap::Args)]
pub struct Options {
    /// The Consul agent
    #[arg(long, value_name = "ADDRESS", conflicts_with_all = ["config_file", "config_dir"])]
    http_addr: Option<String>,
    /// A watcher's configuration, whose Consul, kv_path and Terraform are checked; may be repeated
    #[arg(long, value_name = "FILE")]
    config_file: Vec<PathBuf>,
    /// A folder with a watcher's configuration; may be repeated
    #[arg(long, value_name = "DIR")]
    config_dir: Vec<PathBuf>,
}

pub async fn examine(options: &Options, mode: ProbeMode, report: &mut Report) -> Outcome {
    let config =
        config::load(&ConfigPaths { folders: options.config_dir.clone(), files: options.config_file.clone() })?;
    let connection = connect(options, &config).await;
    match &connection {
        Ok((client, service_count)) => {
            let summary = format!("Consul answers and has a leader. The token sees {service_count} service(s).");
            report.add(Finding::fine("connection", summary));
            report.add(versions::check(client).await);
            report.add(checks::tls(client));
            let speaks_http2 = client.speaks_http2().await.unwrap_or(false);
            report.add(checks::http2(speaks_http2, *service_count, config.max_connections));
            let journal_client = config.journal.clone().map(Client::new).transpose()?;
            report.add_all(token::check(client, journal_client.as_ref().unwrap_or(client), &config.kv_path).await);
            report.add(checks::connections(client, speaks_http2, config.max_connections).await);
        }
        Err(error) => {
            let advice = "Set CONSUL_HTTP_ADDR, CONSUL_HTTP_TOKEN and CONSUL_CACERT as for the consul command, or give -config-file.";
            report.add(Finding::problem("connection", "The catalog cannot be read.", advice).with_consul_error(error));
        }
    }
    report.add(checks::terraform(&config.driver).await);

    match connection {
        Ok((client, _)) if mode != ProbeMode::Off => probe::run(&client, &config.kv_path, mode, report).await,
        _ => Ok(()),
    }
}

/// Returns a client that works, and how many services it sees.
async fn connect(options: &Options, config: &Config) -> Result<(Client, usize), consul::Error> {
    let settings = match &options.http_addr {
        Some(address) => Settings::resolve(consul::SETTINGS, &json!({ "address": address }), settings::from_process),
        None => config.consul.clone(),
    };
    let client = Client::with_transport(settings, config.transport)?;
    let services = client.services(&Scope::default(), &Default::default()).await?;
    Ok((client, services.value.len()))
}
