//! Holds the reference page of the settings to what the code reads.

use std::collections::BTreeSet;

use super::block::ASKED_KEYS;
use super::tests::parse;

const PAGE: &str = include_str!("../../../docs/reference/watch-settings.md");

/// A block that is absent is still asked for its keys, unless it is repeated or has a label. Those are here.
const EVERY_BLOCK: &str = r#"
service { name = "web" }
terraform_provider "terraform_provider" { alias = "a" }
notification "notification" { url = "https://hooks.example.test" }
task { name = "a" module = "m" drift { every = "1h" } condition "services" { names = ["web"] } }
task { name = "b" module = "m" condition "catalog-services" { regexp = "web" } }
task { name = "c" module = "m" condition "consul-kv" { path = "key" } }
task { name = "d" module = "m" condition "schedule" { cron = "0 * * * *" } }
"#;

fn in_backticks(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

/// A heading names blocks, and the first column of each table below it names their keys.
fn documented_keys() -> BTreeSet<(String, String)> {
    let mut keys = BTreeSet::new();
    let mut blocks = Vec::new();
    for line in PAGE.lines() {
        if line == "## The top level" {
            blocks = vec!["the configuration"];
        } else if line.starts_with('#') {
            blocks = in_backticks(line).map(name_in_code).collect();
        } else if let Some(first_column) = line.strip_prefix("| ").and_then(|row| row.split('|').next()) {
            for block in &blocks {
                keys.extend(in_backticks(first_column).map(|key| (block.to_string(), key.to_string())));
            }
        }
    }
    keys
}

/// The code knows `consul.tls` as `tls`, and `condition "services"` as `services`.
fn name_in_code(block: &str) -> &str {
    match block.split_once(' ') {
        Some(("condition" | "module_input", label)) => label.trim_matches('"'),
        Some(("driver", _)) => block,
        Some((name, _label)) => name,
        None => block.rsplit('.').next().unwrap(),
    }
}

#[test]
fn the_page_has_every_setting_that_is_read_and_no_other() {
    parse(EVERY_BLOCK).unwrap();
    let asked = ASKED_KEYS.take();
    let documented = documented_keys();
    assert_eq!(
        Vec::from_iter(asked.difference(&documented)),
        Vec::<&(String, String)>::new(),
        "these are not on the page"
    );
    assert_eq!(Vec::from_iter(documented.difference(&asked)), Vec::<&(String, String)>::new(), "these are not read");
}
