//! `watch`: its options, its log and its signals.

use std::path::PathBuf;

use sluice::watch::{self, Mode, config};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::prelude::*;

use super::output::Outcome;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("files").required(true).multiple(true))]
pub struct Options {
    /// A configuration file in HCL or JSON; may be repeated, and later ones win
    #[arg(long, value_name = "FILE", group = "files")]
    config_file: Vec<PathBuf>,
    /// A folder whose .hcl and .json files are read in order, before any -config-file; may be repeated
    #[arg(long, value_name = "DIR", group = "files")]
    config_dir: Vec<PathBuf>,
    /// Run each task once, and exit non-zero if one failed
    #[arg(long, conflicts_with_all = ["inspect", "validate"])]
    once: bool,
    /// Show each task's plan, and write nothing
    #[arg(long, conflicts_with = "validate")]
    inspect: bool,
    /// Only read the configuration, and list its tasks
    #[arg(long)]
    validate: bool,
    /// Log one JSON object a line
    #[arg(long)]
    log_json: bool,
}

pub async fn run(options: Options) -> Outcome {
    let config = config::load(&options.config_dir, &options.config_file)?;
    if options.validate {
        return super::print(&String::from_iter(config.tasks.iter().map(|task| format!("{task}\n"))));
    }
    let filter = tracing_subscriber::filter::Targets::new().with_target("sluice", config.log_level);
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = if options.log_json { lines.json().flatten_event(true).boxed() } else { lines.boxed() };
    tracing_subscriber::registry().with(lines).with(filter).init();

    let shutdown = CancellationToken::new();
    let (signal, trigger) = (termination()?, shutdown.clone());
    tokio::spawn(async move {
        signal.await;
        trigger.cancel();
    });
    let mode = match (options.once, options.inspect) {
        (true, _) => Mode::Once,
        (_, true) => Mode::Inspect,
        _ => Mode::Follow,
    };
    Ok(watch::run(config, mode, shutdown).await?)
}

fn termination() -> std::io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut terminate = tokio::signal::windows::ctrl_shutdown()?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
    })
}
