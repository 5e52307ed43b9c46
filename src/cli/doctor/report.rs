//! Prints the findings: each as it comes, or all at the end as JSON.

use serde_json::json;
use sluice::text::escape_controls;

use super::finding::{Finding, Status};
use crate::cli::output::{Outcome, print};

const FORMAT: u32 = 1;
const MAX_DETAILS: usize = 20;
const LABEL_WIDTH: usize = 13;

pub struct Report {
    as_json: bool,
    findings: Vec<Finding>,
}

impl Report {
    pub fn new(as_json: bool) -> Self {
        Self { as_json, findings: Vec::new() }
    }

    pub fn add(&mut self, finding: Finding) {
        if !self.as_json {
            // A closed pipe must not keep a probe from cleaning up.
            _ = print(&to_text(&finding));
        }
        self.findings.push(finding);
    }

    pub fn add_all(&mut self, findings: Vec<Finding>) {
        for finding in findings {
            self.add(finding);
        }
    }

    /// Fails if a finding is a problem.
    pub fn finish(self, subject: &str) -> Outcome {
        if self.findings.is_empty() {
            return Ok(());
        }
        let count = |status| self.findings.iter().filter(|finding| finding.status == status).count();
        let problems = count(Status::Problem);
        if self.as_json {
            let report = json!({
                "format": FORMAT,
                "sluice": env!("CARGO_PKG_VERSION"),
                "platform": format!("{}_{}", std::env::consts::OS, std::env::consts::ARCH),
                "subject": subject,
                "findings": self.findings,
            });
            print(&format!("{report:#}\n"))?;
        } else {
            let fine = count(Status::Fine);
            let warnings = count(Status::Warning);
            let not_checked = count(Status::NotChecked);
            print(&format!(
                "\nFine: {fine}. Warnings: {warnings}. Problems: {problems}. Not checked: {not_checked}.\n"
            ))?;
        }
        if problems > 0 {
            return Err("there is a problem; the report says what to do".into());
        }
        Ok(())
    }
}

fn to_text(finding: &Finding) -> String {
    let label = match finding.status {
        Status::Fine => "fine",
        Status::Warning => "warning",
        Status::Problem => "PROBLEM",
        Status::NotChecked => "not checked",
    };
    let mut further_lines: Vec<_> =
        finding.details.iter().take(MAX_DETAILS).map(|detail| escape_controls(detail)).collect();
    if finding.details.len() > MAX_DETAILS {
        further_lines.push(format!("and {} more", finding.details.len() - MAX_DETAILS));
    }
    further_lines.extend(finding.advice.iter().map(|advice| format!("To do: {advice}")));

    let mut text = format!("{label:LABEL_WIDTH$}{}\n", finding.summary);
    for line in further_lines {
        text += &format!("{:LABEL_WIDTH$}  {line}\n", "");
    }
    text
}
