//! Text that several layers make or read: fingerprints, durations, flags, error chains and files.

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

/// A boolean as Go programs such as Consul and Traefik read it.
pub fn flag(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "1" | "t" | "true" => Some(true),
        "0" | "f" | "false" => Some(false),
        _ => None,
    }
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

/// A text file as editors and shells save it: UTF-8 or, as PowerShell redirects, UTF-16. Line ends become `\n`.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        return Err("the text is not UTF-8; save it as UTF-8".into());
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// The items, with commas between them.
pub fn list<T: ToString>(items: &[T]) -> String {
    items.iter().map(T::to_string).collect::<Vec<_>>().join(", ")
}

/// The items, each on an indented line. Terraform does not wrap those.
pub fn lines<T: ToString>(items: &[T]) -> String {
    items.iter().map(|item| format!("  {}", item.to_string())).collect::<Vec<_>>().join("\n")
}
