//! Consent to a probe, and its interruption.

use tokio_util::sync::CancellationToken;

use super::finding::Finding;
use super::report::Report;
use crate::cli::output::{Outcome, confirm};
use crate::cli::signals;

/// Whether to probe, and whether to ask first.
#[derive(Clone, Copy, PartialEq)]
pub enum ProbeMode {
    Off,
    AskFirst,
    Approved,
}

impl ProbeMode {
    /// Asks for consent. The token that it returns is cancelled by Ctrl-C, which from now on does not end the program.
    pub fn begin(self, consequence: &str) -> Outcome<CancellationToken> {
        match self {
            Self::Approved => eprintln!("\n{consequence}\n"),
            Self::Off | Self::AskFirst => confirm(consequence, "--auto-approve")?,
        }
        let mut interrupt = signals::interrupt()?;
        let mut terminate = signals::terminate()?;
        let mut hangup = signals::hangup()?;
        let interrupted = CancellationToken::new();
        let to_cancel = interrupted.clone();
        tokio::spawn(async move {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
                _ = hangup.recv() => {}
            }
            to_cancel.cancel();
            eprintln!("\nInterrupted. Wait while the probe finishes its step and cleans up.");
        });
        Ok(interrupted)
    }
}

/// Ends a probe that has cleaned up.
pub fn fail_if_interrupted(interrupted: &CancellationToken, report: &mut Report) -> Outcome {
    if !interrupted.is_cancelled() {
        return Ok(());
    }
    let summary = "The probe has left out its other experiments.";
    report.add(Finding::not_checked("probe", summary, "Run it again to its end."));
    Err("the probe was interrupted".into())
}
