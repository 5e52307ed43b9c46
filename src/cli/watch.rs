//! `watch`: its options, its log and its signals.

use std::path::PathBuf;

use sluice::watch::{self, Command, Signals, config};
use tokio::sync::mpsc;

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
    /// Show only this task's plan; may be repeated
    #[arg(long, value_name = "TASK", conflicts_with_all = ["once", "validate"])]
    inspect_task: Vec<String>,
    /// Only read the configuration, and list its tasks
    #[arg(long)]
    validate: bool,
    /// Log one JSON object a line
    #[arg(long)]
    log_json: bool,
}

pub async fn run(options: Options) -> Outcome {
    let files = config::Files { folders: options.config_dir, files: options.config_file };
    let config = config::load(&files)?;
    if options.validate {
        for warning in config.warnings.iter().chain(&watch::misfits(&config).await) {
            eprintln!("warning: {warning}");
        }
        return super::print(&String::from_iter(config.tasks.iter().map(|task| format!("{task}\n"))));
    }
    let _log = super::log::start(&config, options.log_json)?;
    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));

    let (signals, commands) = (Signals::default(), mpsc::channel(16));
    if options.inspect || !options.inspect_task.is_empty() {
        // A plan has nothing to finish.
        listen(Signals { shutdown: signals.interrupt.clone(), ..signals.clone() }, commands.0)?;
        return Ok(watch::inspect(&config, &options.inspect_task, &signals, |plan| _ = super::print(plan)).await?);
    }
    listen(signals.clone(), commands.0.clone())?;
    Ok(watch::run((files, config), !options.once, commands, signals).await?)
}

/// The first SIGTERM or Ctrl-C shuts down, and the second interrupts. SIGHUP reloads.
fn listen(signals: Signals, commands: mpsc::Sender<Command>) -> std::io::Result<()> {
    #[cfg(unix)]
    let (mut terminate, mut interrupt, mut hangup) = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?)
    };
    #[cfg(windows)]
    let (mut terminate, mut interrupt, mut hangup) = {
        use tokio::signal::windows::{ctrl_break, ctrl_c, ctrl_shutdown};
        (ctrl_shutdown()?, ctrl_c()?, ctrl_break()?)
    };
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
                _ = hangup.recv() => {
                    _ = commands.try_send(Command::Reload);
                    continue;
                }
            }
            if signals.shutdown.is_cancelled() { &signals.interrupt } else { &signals.shutdown }.cancel();
        }
    });
    Ok(())
}
