//! Reads an instance's `traefik.*` tags into the shape of Traefik's dynamic configuration.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex_lite::Regex;
use serde_json::{Value, json};

use super::options::{self, Setting, Type, Version};

/// Only a plugin's options come near it.
const MOST_STEPS: usize = 32;

pub enum Tags {
    /// None is for Traefik.
    Absent,
    Disabled,
    Given(Value),
}

/// The error, and what is added to `notes`, name a tag's key and never its value, which can be a password hash.
pub fn parse(tags: &[String], version: Version, notes: &mut Vec<String>) -> Result<Tags, String> {
    let (mut builder, mut enabled, mut problem) = (Builder::default(), None, None);
    for tag in tags {
        let (key, value) =
            tag.split_once('=').map_or((tag.trim(), None), |(key, value)| (key.trim(), Some(value.trim())));
        let outcome = match (&Vec::from_iter(key.to_lowercase().split('.'))[..], value) {
            (["traefik", "enable" | "http" | "tcp" | "udp", ..], None) => {
                let shown = key.split([' ', ':']).next().unwrap_or_default();
                notes.push(format!("the tag {shown:?} has no `=`, so it has no effect"));
                Ok(())
            }
            (["traefik", "enable"], Some(value)) => flag(value).map(|on| enabled = Some(on)),
            (["traefik", "consulcatalog", "connect"], Some(value)) if flag(value) == Ok(true) => {
                Err("asks for Connect, which only Traefik's catalog provider has".into())
            }
            (
                ["traefik", "http" | "tcp", "serverstransports", ..] | ["traefik", "http", "routers", _, "parentrefs"],
                _,
            ) => {
                notes.push(format!("the tag {key:?} has no effect, as Traefik takes that only from a file"));
                Ok(())
            }
            // Traefik reads these, and uses only its own.
            (["traefik", "http", "models", ..], _) => Ok(()),
            (["traefik", "http" | "tcp" | "udp", ..] | ["traefik", "tls", "stores", "default", ..], Some(value)) => {
                builder.add(key, value, version)
            }
            _ => Ok(()),
        };
        problem = problem.or(outcome.err().map(|cause: String| format!("the tag {key:?} {cause}")));
    }
    match (enabled, problem) {
        (Some(false), _) => Ok(Tags::Disabled),
        (_, Some(problem)) => Err(problem),
        (None, None) if builder.values.is_empty() => Ok(Tags::Absent),
        _ => builder.finish().map(Tags::Given),
    }
}

fn flag(text: &str) -> Result<bool, String> {
    crate::text::flag(text).ok_or_else(|| "must be true or false".into())
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Name(String),
    Index(u32),
}

/// The values by their paths, which are in lower case because Traefik ignores the case of a key.
#[derive(Default)]
struct Builder {
    values: BTreeMap<Vec<Step>, Value>,
    /// How each path's last step is written in the result.
    spellings: BTreeMap<Vec<Step>, String>,
    /// Sections that are turned off, with all below them.
    off: BTreeSet<Vec<Step>>,
}

impl Builder {
    fn add(&mut self, key: &str, text: &str, version: Version) -> Result<(), String> {
        let key = key.replace('[', ".[");
        let given = Vec::from_iter(key.split('.').skip(1));
        let setting = options::all().iter().find(|setting| fits(setting, &given));
        let setting = setting.ok_or("is not an option that Sluice knows; check its spelling")?;
        if setting.since > version {
            return Err("is not an option of Traefik 2; on Traefik 3, set traefik_version = 3".into());
        }
        let mut path = Vec::new();
        for (at, step) in given.iter().enumerate() {
            let pattern = setting.path.get(at).copied().unwrap_or("**");
            let index = index(step).filter(|_| pattern == "#" || step.starts_with('['));
            path.push(index.map_or_else(|| Step::Name(step.to_lowercase()), Step::Index));
            let spelling = if pattern.starts_with('*') { step } else { pattern };
            self.spellings.entry(path.clone()).or_insert_with(|| spelling.into());
        }
        // A router or a service exists as soon as a tag names it.
        if ["routers", "services"].contains(&setting.path[1]) {
            self.values.insert(path[..3].to_vec(), json!({}));
        }
        match convert(setting.kind, text)? {
            None => _ = self.off.insert(path),
            Some(value) if *self.values.entry(path).or_insert_with(|| value.clone()) != value => {
                return Err("contradicts another tag; keep one".into());
            }
            Some(_) => {}
        }
        Ok(())
    }

    fn finish(self) -> Result<Value, String> {
        let is_on = |path: &[Step]| !(1..=path.len()).any(|length| self.off.contains(&path[..length]));
        let all = Vec::from_iter(self.values.iter().filter(|(path, _)| is_on(path)));
        self.tree(&all, 0).ok_or_else(|| "a plugin's option is given both a value and options below it".into())
    }

    /// `all` are in order, and share their first `depth` steps.
    fn tree(&self, all: &[(&Vec<Step>, &Value)], depth: usize) -> Option<Value> {
        let below = match all {
            [(path, value)] if path.len() == depth => return Some((*value).clone()),
            [(path, value), below @ ..] if path.len() == depth => value.is_object().then_some(below)?,
            below => below,
        };
        let (mut fields, mut items) = (serde_json::Map::new(), Vec::new());
        for branch in below.chunk_by(|(one, _), (other, _)| one[depth] == other[depth]) {
            let (path, value) = (&branch[0].0[..=depth], self.tree(branch, depth + 1)?);
            match path[depth] {
                Step::Name(_) => _ = fields.insert(self.spellings[path].clone(), value),
                Step::Index(_) => items.push(value),
            }
        }
        if items.is_empty() { Some(fields.into()) } else { fields.is_empty().then(|| items.into()) }
    }
}

fn index(step: &str) -> Option<u32> {
    step.strip_prefix('[').map_or(Some(step), |rest| rest.strip_suffix(']'))?.parse().ok()
}

fn fits(setting: &Setting, given: &[&str]) -> bool {
    let is_name = |step: &str| !step.is_empty() && !step.contains(|c| "/@[]".contains(c) || is_unreadable(c));
    let step_fits = |(at, step): (usize, &&str)| match setting.path.get(at).copied().unwrap_or("**") {
        "*" => is_name(step),
        "#" => index(step).is_some(),
        "**" => is_name(step) || (at >= setting.path.len() && index(step).is_some()),
        name => name.eq_ignore_ascii_case(step),
    };
    let longest = if setting.path.ends_with(&["**"]) { MOST_STEPS } else { setting.path.len() };
    (setting.path.len()..=longest).contains(&given.len()) && given.iter().enumerate().all(step_fits)
}

/// YAML refuses most of these, and Traefik splits lists at `║`.
fn is_unreadable(c: char) -> bool {
    c.is_control() || "║\u{fffe}\u{ffff}".contains(c)
}

/// `None` if the tag turns its option off.
fn convert(kind: Type, text: &str) -> Result<Option<Value>, String> {
    // Short enough never to overflow.
    static GO_DURATION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^-?(\d{1,9}|((\d{1,5}(\.\d*)?|\.\d+)h|(\d{1,7}(\.\d*)?|\.\d+)(ns|us|µs|ms|s|m)){1,6})$")
            .expect("the pattern is valid")
    });
    if text.contains(|c: char| is_unreadable(c) && !"\t\r\n".contains(c)) {
        return Err("holds a character that Traefik cannot read".into());
    }
    Ok(Some(match kind {
        Type::Text => text.into(),
        Type::Number if text.is_empty() => return Ok(None),
        Type::Number => text.parse::<i64>().map_err(|_| "must be a whole number")?.into(),
        Type::Flag => flag(text)?.into(),
        Type::Duration if GO_DURATION.is_match(text) => text.into(),
        Type::Duration => return Err("must be a duration such as 10s".into()),
        Type::List if text.trim_matches([',', ' ']).is_empty() => return Ok(None),
        Type::List => text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect(),
        Type::Section => return Ok((text.is_empty() || flag(text)?).then(|| json!({}))),
    }))
}
