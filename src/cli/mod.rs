//! Parses the command line, and runs the subcommand that it names.

mod command_reference;
mod docs;
mod doctor;
mod jobs;
mod journal;
mod log;
mod migrate;
mod output;
mod publish;
mod signals;
mod task;
mod watch;

use std::ffi::OsString;

use clap::{CommandFactory, Parser, Subcommand};

use self::output::Outcome;

/// Sluice is a Terraform provider for safe Stream Analytics updates and Consul service events.
///
/// Terraform starts this program itself. Run `install`, then name the provider in a configuration:
///
///   terraform {
///     required_providers {
///       sluice = { source = "terraform.local/sluice/sluice" }
///     }
///   }
#[derive(Parser)]
#[command(name = "terraform-provider-sluice", version, verbatim_doc_comment)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Find out whether Sluice will work with your Azure or your Consul
    Doctor(doctor::Options),
    /// Run the tasks of a Consul-Terraform-Sync configuration as services come and go
    #[command(visible_alias = "start")]
    Watch(watch::Options),
    /// Inspect and control the tasks of a running watcher
    Task(task::Options),
    /// Inspect, export, import and trim event journals
    Journal(journal::Options),
    /// List Stream Analytics jobs, and start those that a killed apply left stopped
    Jobs(jobs::Options),
    /// Move azurerm's Stream Analytics jobs to Sluice: in a configuration's folder, or from `terraform show -json`
    Migrate(migrate::Options),
    /// Install this program where Terraform and OpenTofu find it for this user
    Install(publish::InstallOptions),
    /// Build a release, and add it to a provider mirror
    Package(publish::PackageOptions),
    #[command(hide = true)]
    Docs(docs::Options),
}

pub async fn run() -> Outcome {
    let mut arguments: Vec<OsString> = std::env::args_os().map(with_two_dashes).collect();
    let has_only_program_name = arguments.len() == 1;
    if has_only_program_name {
        arguments.push("--help".into());
    }
    match Arguments::parse_from(arguments).command {
        Command::Doctor(options) => doctor::run(options).await,
        Command::Watch(options) => watch::run(options).await,
        Command::Task(options) => task::run(options).await,
        Command::Journal(options) => journal::run(options).await,
        Command::Jobs(options) => jobs::run(options).await,
        Command::Migrate(options) => migrate::run(&options),
        Command::Install(options) => publish::install(options),
        Command::Package(options) => publish::package(options),
        Command::Docs(options) => docs::run(options, &Arguments::command()),
    }
}

/// Turns `-name` into `--name`, because CTS and Terraform spell long options with one dash.
fn with_two_dashes(argument: OsString) -> OsString {
    if let Some(text) = argument.to_str()
        && let Some(name) = text.strip_prefix('-')
        && name.len() > 1
        && name.starts_with(|c: char| c.is_ascii_lowercase())
    {
        return format!("--{name}").into();
    }
    argument
}
