//! What Azure and the services behind it are documented to take, and values that were plainly meant for another
//! attribute. Each error continues a sentence that starts with the attribute's path.
//!
//! A job may have a value that these would refuse, so they are asked only of new ones.

use std::ops::RangeInclusive;

type Verdict = Result<(), String>;

/// Does not quote a connection string, which holds a key.
fn refuse(text: &str, wanted: &str) -> Verdict {
    let given = if is_connection_string(text) { "a connection string".into() } else { format!("{text:?}") };
    Err(format!("is {given}; it must be {wanted}"))
}

fn require(holds: bool, text: &str, wanted: &str) -> Verdict {
    if holds { Ok(()) } else { refuse(text, wanted) }
}

fn is_connection_string(text: &str) -> bool {
    let text = text.to_lowercase();
    ["endpoint=", "accountkey=", "sharedaccesskey=", "password=", "hostname=", "server="]
        .iter()
        .any(|part| text.contains(part))
}

fn is_made_of(text: &str, length: RangeInclusive<usize>, others: &str) -> bool {
    length.contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}

/// Of a job, an input, an output or a function.
pub fn name(text: &str) -> Verdict {
    require(is_made_of(text, 3..=63, "-_"), text, "3 to 63 letters, digits, `-` and `_`")
}

pub fn resource_group(text: &str) -> Verdict {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "-_.()".contains(c)) && !text.ends_with('.');
    require(
        is_plain && text.chars().count() <= 90,
        text,
        "at most 90 letters, digits and `-_.()`, and not end in a dot",
    )
}

pub fn region(text: &str) -> Verdict {
    require(is_made_of(text, 1..=63, " "), text, "an Azure region, such as \"westeurope\"")
}

pub fn culture(text: &str) -> Verdict {
    let language = text.split('-').next().unwrap_or_default();
    require(
        is_made_of(text, 2..=20, "-") && (2..=3).contains(&language.len()),
        text,
        "a .NET culture, such as \"en-US\"",
    )
}

fn id_of(text: &str, resource_type: &str) -> Verdict {
    let fits = match text.split('/').collect::<Vec<_>>()[..] {
        ["", _, _, _, _, _, provider, kind, name] => {
            format!("{provider}/{kind}").eq_ignore_ascii_case(resource_type) && !name.is_empty()
        }
        _ => false,
    };
    require(fits, text, &format!("an ARM id that ends in /providers/{resource_type}/NAME"))
}

pub fn cluster_id(text: &str) -> Verdict {
    id_of(text, "Microsoft.StreamAnalytics/clusters")
}

pub fn identity_id(text: &str) -> Verdict {
    id_of(text, "Microsoft.ManagedIdentity/userAssignedIdentities")
}

pub fn subnet_id(text: &str) -> Verdict {
    let lower = text.to_lowercase();
    let fits = lower.starts_with("/subscriptions/") && lower.rsplit('/').nth(1) == Some("subnets");
    require(fits, text, "an ARM id that ends in /virtualNetworks/NETWORK/subnets/NAME")
}

pub fn storage_account(text: &str) -> Verdict {
    require(is_made_of(text, 3..=24, ""), text, "the account's name alone: 3 to 24 letters and digits")
}

pub fn container(text: &str) -> Verdict {
    let is_plain =
        is_made_of(text, 3..=63, "-") && text == text.to_lowercase() && text.split('-').all(|part| !part.is_empty());
    let wanted = "3 to 63 lower-case letters, digits and single hyphens; a folder belongs in path_pattern";
    require(is_plain || text.starts_with('$'), text, wanted)
}

pub fn storage_table(text: &str) -> Verdict {
    let starts_with_letter = text.starts_with(|c: char| c.is_ascii_alphabetic());
    require(is_made_of(text, 3..=63, "") && starts_with_letter, text, "3 to 63 letters and digits, with a letter first")
}

/// Of a namespace, a hub, a consumer group, a policy, an app.
pub fn bare_name(text: &str) -> Verdict {
    require(is_made_of(text, 1..=260, "-_.$"), text, "the name alone, not an id, a URL or a connection string")
}

/// A name that may have more in it, such as a queue's with a slash or a server's with a port.
pub fn no_id(text: &str) -> Verdict {
    let is_mistaken = text.starts_with("/subscriptions/") || text.contains("://") || is_connection_string(text);
    require(
        !is_mistaken && text.trim() == text,
        text,
        "the name, not an id, a URL or a connection string, and with no space around it",
    )
}

pub fn https_url(text: &str) -> Verdict {
    require(url::Url::parse(text).is_ok_and(|url| url.scheme() == "https"), text, "a URL that starts with https://")
}

pub fn path_pattern(text: &str) -> Verdict {
    let is_balanced = text.matches('{').count() == text.matches('}').count();
    require(is_balanced && !text.contains("://"), text, "a path within the container, with every `{` closed")
}

pub fn date_or_time_format(text: &str) -> Verdict {
    require(!text.contains(['%', '{']), text, "a .NET format, such as \"yyyy-MM-dd\" or \"HH\"")
}

/// The form `hh:mm:ss` has been checked.
pub fn time_of_day(text: &str) -> Verdict {
    require(text.split(':').skip(1).all(|part| part < "60"), text, "hh:mm:ss with fewer than 60 minutes and seconds")
}

pub fn count(text: &str) -> Verdict {
    if text.parse::<u64>().is_ok_and(|count| count > 0) {
        Ok(())
    } else {
        Err(format!("is {text}; it must be at least 1"))
    }
}

/// Never quotes `text`.
pub fn key(text: &str) -> Verdict {
    if is_connection_string(text) {
        Err("is a connection string; it must be the key alone".into())
    } else if text.trim() != text {
        Err("has white space around it, as a file's last line has; use trimspace(…)".into())
    } else {
        Ok(())
    }
}

pub fn streaming_units(units: i64, sku: &str) -> Verdict {
    let (valid, list) = match sku {
        "StandardV2" => (
            [3, 7].contains(&units) || ((10..=660).contains(&units) && units % 10 == 0),
            "3, 7, 10, 20, 30 and so on up to 660",
        ),
        _ => ([1, 3].contains(&units) || (units > 0 && units % 6 == 0), "1, 3, 6, 12, 18 and so on"),
    };
    if valid { Ok(()) } else { Err(format!("is {units}; the SKU {sku} has {list}")) }
}

pub fn tag(name: &str, value: &str) -> Verdict {
    if name.chars().count() > 512 || name.contains(['<', '>', '%', '&', '\\', '?', '/']) {
        Err("has a name that Azure refuses; it must be at most 512 characters, with none of `<>%&\\?/`".into())
    } else if value.chars().count() > 256 {
        Err("is longer than the 256 characters that Azure allows".into())
    } else {
        Ok(())
    }
}
