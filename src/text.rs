//! Text that several layers make or read: digests, durations, flags, error chains and files.

use std::time::Duration;

use sha2::{Digest, Sha256};

/// Returns the first `digits` hex digits of the SHA-256 of `bytes`.
pub fn digest(bytes: impl AsRef<[u8]>, digits: usize) -> String {
    let mut hex = format!("{:x}", Sha256::digest(bytes));
    hex.truncate(digits);
    hex
}

pub fn random_id() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// Parses a duration such as `5s` or `1h30m`. The error continues a sentence that starts with the setting's name.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    // The bound keeps every sum of a time and a duration from overflowing.
    const CENTURY: Duration = Duration::from_secs(100 * 366 * 86_400);
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= CENTURY => Ok(duration),
        _ => Err(format!("is {text:?}; it must be a duration such as \"500ms\", \"30s\" or \"1h30m\"")),
    }
}

/// Parses a boolean as Go programs such as Consul and Traefik do.
pub fn parse_flag(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "1" | "t" | "true" => Some(true),
        "0" | "f" | "false" => Some(false),
        _ => None,
    }
}

/// Formats an error with its causes, which HTTP clients leave out of the error's own message.
pub fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    let mut next_cause = error.source();
    while let Some(cause) = next_cause {
        let cause_text = cause.to_string();
        if !text.contains(&cause_text) {
            text = format!("{text}: {cause_text}");
        }
        next_cause = cause.source();
    }
    text
}

/// Decodes a text file, and turns its line ends into `\n`.
///
/// The file is UTF-8 or, if it starts with a byte order mark, UTF-16, which is what PowerShell's redirects write.
pub fn decode_text_file(bytes: &[u8]) -> Result<String, String> {
    let (text, _encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        return Err("the text is not UTF-8; save it as UTF-8".into());
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// Joins the items with commas.
pub fn comma_separated<T: ToString>(items: &[T]) -> String {
    items.iter().map(T::to_string).collect::<Vec<_>>().join(", ")
}

/// Puts each item on an indented line. Terraform does not wrap indented lines in a message.
pub fn indented_lines<T: ToString>(items: &[T]) -> String {
    items.iter().map(|item| format!("  {}", item.to_string())).collect::<Vec<_>>().join("\n")
}

/// Escapes line ends and other control characters, so that a stranger's text cannot forge a line or control a terminal.
pub fn escape_controls(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if character.is_control() {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Like [`escape_controls`] for a text that may have several lines. Each line after the first is marked as such.
pub fn mark_later_lines(text: &str) -> String {
    let lines: Vec<_> = text.trim_end().split('\n').map(escape_controls).collect();
    lines.join("\n  | ")
}

/// The text as Terraform sees it, in Unicode's normal form C. Two keys of a map must differ in this form.
pub fn normalized(text: &str) -> String {
    icu_normalizer::ComposingNormalizerBorrowed::new_nfc().normalize(text).into_owned()
}

/// Returns the major, minor and patch numbers. A suffix such as `-rc1` is ignored.
pub fn version_numbers(version: &str) -> Option<[u32; 3]> {
    let release = version.split(['-', '+']).next()?;
    let mut numbers = Vec::new();
    for part in release.split('.') {
        numbers.push(part.parse().ok()?);
    }
    numbers.try_into().ok()
}
