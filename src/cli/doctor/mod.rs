//! The `doctor` subcommand, which finds out whether Sluice will work with the user's Azure or Consul.
//!
//! Each check adds one *finding* to the report. The checks only read. A *probe* writes too: it asks first, works on
//! scratch objects, and removes those whatever happens.

mod azure;
mod consul;
mod finding;
mod probe_mode;
mod report;

use self::probe_mode::ProbeMode;
use self::report::Report;
use super::output::Outcome;

#[derive(clap::Args)]
pub struct Options {
    /// Print a report with no secret, id or name in it, to attach to a bug report
    #[arg(long, global = true)]
    json: bool,
    /// Also try out what cannot be read. This says what it will touch, asks first, and cleans up
    #[arg(long, global = true)]
    probe: bool,
    /// With --probe: do not ask first
    #[arg(long, global = true)]
    auto_approve: bool,
    #[command(subcommand)]
    subject: Subject,
}

#[derive(clap::Subcommand)]
enum Subject {
    /// Check the sign-in, permissions, locks, the query check, metrics and the health of jobs. It signs in from the ARM_* variables, or as `az login` has
    Azure(azure::Options),
    /// Check the version, TLS, the token, the limit on connections, and Terraform. It reaches Consul through the CONSUL_* variables
    Consul(consul::Options),
}

pub async fn run(options: Options) -> Outcome {
    let mode = match (options.probe, options.auto_approve) {
        (false, _) => ProbeMode::Off,
        (true, false) => ProbeMode::AskFirst,
        (true, true) => ProbeMode::Approved,
    };
    let mut report = Report::new(options.json);
    let (subject, result) = match &options.subject {
        Subject::Azure(azure_options) => ("azure", azure::examine(azure_options, mode, &mut report).await),
        Subject::Consul(consul_options) => ("consul", consul::examine(consul_options, mode, &mut report).await),
    };
    // What was found before an error is still worth having.
    let verdict = report.finish(subject);
    result.and(verdict)
}
