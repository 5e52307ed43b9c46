//! The `watch` subcommand. It loads the configuration, sets up the log and the signal handlers, and starts the watcher.

use std::path::PathBuf;

use sluice::watch::{self, Command, Signals, config};
use tokio::sync::mpsc;

use super::output::{Outcome, print};
use super::{log, signals};

const MAX_QUEUED_COMMANDS: usize = 16;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("files").required(true).multiple(true))]
pub struct Options {
    /// A configuration file in HCL or JSON; may be repeated, and later files override earlier ones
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
    /// Log each line as a JSON object
    #[arg(long)]
    log_json: bool,
}

pub async fn run(options: Options) -> Outcome {
    let files = config::ConfigPaths { folders: options.config_dir, files: options.config_file };
    let config = config::load(&files)?;
    if options.validate {
        return validate(&config).await;
    }
    require_supported_system(std::env::consts::OS)?;

    let log_format = if options.log_json { log::Format::Json } else { log::Format::Text };
    let _log_guard = log::start(&config, log_format)?;
    for warning in &config.warnings {
        tracing::warn!("{warning}");
    }

    let signals = Signals::default();
    let (command_sender, command_receiver) = mpsc::channel(MAX_QUEUED_COMMANDS);
    if options.inspect || !options.inspect_task.is_empty() {
        // A plan changes nothing, so the first signal can already interrupt it.
        let interrupt_at_once = Signals { shutdown: signals.interrupt.clone(), ..signals.clone() };
        handle_os_signals(interrupt_at_once, command_sender)?;
        let print_plan = |plan: &str| _ = print(plan);
        watch::inspect(&config, &options.inspect_task, &signals, print_plan).await?;
        return Ok(());
    }
    handle_os_signals(signals.clone(), command_sender.clone())?;
    let keeps_running = !options.once;
    watch::run((files, config), keeps_running, (command_sender, command_receiver), signals).await?;
    Ok(())
}

/// On Windows a watcher has no socket for the `task` commands, and cannot interrupt Terraform without killing it.
fn require_supported_system(system: &str) -> Outcome {
    if system == "windows" {
        return Err("watch does not run on Windows, because Terraform could not save its state there when a run is \
 interrupted. Run it under WSL or in a Linux container. -validate works here, and so do the `task` commands with -http-addr".into());
    }
    Ok(())
}

/// Prints the configuration's warnings and its tasks.
async fn validate(config: &config::Config) -> Outcome {
    let machine_warnings = watch::missing_prerequisites(config).await;
    for warning in config.warnings.iter().chain(&machine_warnings) {
        eprintln!("warning: {warning}");
    }
    let tasks: String = config.tasks.iter().map(|task| format!("{task}\n")).collect();
    print(&tasks)
}

/// The first SIGTERM or Ctrl-C begins a shutdown, and the second interrupts Terraform.
/// SIGHUP reloads the configuration.
fn handle_os_signals(signals: Signals, commands: mpsc::Sender<Command>) -> std::io::Result<()> {
    let mut terminate = signals::terminate()?;
    let mut interrupt = signals::interrupt()?;
    let mut hangup = signals::hangup()?;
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
            if signals.shutdown.is_cancelled() {
                signals.interrupt.cancel();
            } else {
                signals.shutdown.cancel();
            }
        }
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_is_refused_with_a_way_out() {
        assert!(require_supported_system("windows").unwrap_err().to_string().contains("WSL"));
        assert!(require_supported_system("linux").is_ok() && require_supported_system("macos").is_ok());
    }
}
