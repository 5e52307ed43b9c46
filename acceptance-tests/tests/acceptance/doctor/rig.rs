//! Reading `doctor`'s JSON report.

use acceptance_tests::process::Finished;
use serde_json::Value;

/// The findings by their check. The report is between the question and any error, which go to standard error.
pub fn findings(run: &Finished) -> Value {
    serde_json::Map::from_iter(
        report(run)["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(|finding| (finding["check"].as_str().unwrap().into(), finding.clone())),
    )
    .into()
}

pub fn report(run: &Finished) -> Value {
    let start = run.output.find("{\n").unwrap_or_else(|| panic!("there is no report in {}", run.output));
    serde_json::Deserializer::from_str(&run.output[start..]).into_iter().next().unwrap().unwrap()
}

/// Each check that is not fine, with its status, in the order of the checks' names.
pub fn not_fine(run: &Finished) -> Vec<String> {
    let findings = findings(run);
    let others = findings.as_object().unwrap().iter().filter(|(_, finding)| finding["status"] != "fine");
    let mut lines =
        Vec::from_iter(others.map(|(check, finding)| format!("{check} {}", finding["status"].as_str().unwrap())));
    lines.sort();
    lines
}

#[track_caller]
pub fn assert_report_lacks(run: &Finished, texts: &[&str]) {
    let report = report(run).to_string().to_lowercase();
    for text in texts {
        assert!(!report.contains(&text.to_lowercase()), "{text} is in {report}");
    }
}
