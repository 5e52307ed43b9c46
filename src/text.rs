//! Small pieces of text that several layers make: fingerprints, durations and error chains.

use std::time::Duration;

use sha2::{Digest, Sha256};

/// The first `digits` hex digits of the SHA-256 of `bytes`.
pub fn digest(bytes: impl AsRef<[u8]>, digits: usize) -> String {
    let mut hex = format!("{:x}", Sha256::digest(bytes));
    hex.truncate(digits);
    hex
}

pub fn random_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// A duration such as `5s` or `1h30m`. The error continues a sentence that starts with the setting's name.
pub fn duration(text: &str) -> Result<Duration, String> {
    // The bound keeps every sum of a time and a duration from overflowing.
    const CENTURY: Duration = Duration::from_secs(100 * 366 * 86_400);
    let parsed = humantime::parse_duration(text).ok().filter(|duration| *duration <= CENTURY);
    parsed.ok_or_else(|| format!("is {text:?}; it must be a duration such as \"500ms\", \"30s\" or \"1h30m\""))
}

/// An error with its causes, which HTTP clients keep out of the first line.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
