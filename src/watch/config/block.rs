//! Takes typed values out of a block. Whatever is left at the end is refused, so nothing is ever ignored.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use super::syntax::{Item, Node, Place};

pub type Read<T> = Result<T, String>;

/// What CTS has and Sluice lacks, and what to do instead.
const UNSUPPORTED: &[(&str, &str)] = &[
    ("vault", "Vault templates are not supported; pass secrets in the environment, with {{ env \"NAME\" }}"),
    ("terraform-cloud", "Terraform Cloud is not supported; use driver \"terraform\""),
    ("terraform_cloud_workspace", "Terraform Cloud is not supported; remove it"),
    ("terraform_version", "it is for Terraform Cloud, which is not supported; remove it"),
    (
        "high_availability",
        "CTS's high availability is not supported; remove it, and run a second watcher, which waits on a lock",
    ),
    ("license", "Sluice needs no licence; remove it"),
    ("license_path", "Sluice needs no licence; remove it"),
    ("syslog", "logs go to standard error; remove it"),
    ("kv_namespace", "it is not supported; set CONSUL_NAMESPACE in the watcher's environment"),
    ("transport", "connections are not tunable; remove it"),
    ("service_registration", "Sluice does not register itself; remove it, or set enabled = false"),
];

pub struct Block {
    pub name: String,
    pub at: Place,
    pub items: Vec<Item>,
}

impl Block {
    fn all(&mut self, key: &str) -> Vec<Item> {
        let (taken, rest) = std::mem::take(&mut self.items).into_iter().partition::<Vec<_>, _>(|item| item.key == key);
        self.items = rest;
        taken.into_iter().filter(|item| !matches!(item.value, Node::Scalar(Value::Null))).collect()
    }

    pub fn has(&self, key: &str) -> bool {
        self.items.iter().any(|item| item.key == key)
    }

    /// Takes an older spelling as the current one.
    pub fn rename(&mut self, old: &str, new: &str) {
        self.items.iter_mut().filter(|item| item.key == old).for_each(|item| item.key = new.into());
    }

    /// The last value of `key`. The error of `convert` continues a sentence that starts with the key.
    pub fn take<T>(&mut self, key: &str, convert: impl FnOnce(&Node) -> Read<T>) -> Read<Option<T>> {
        self.all(key)
            .pop()
            .map(|item| convert(&item.value).map_err(|problem| item.at.error(format!("{key} {problem}"))))
            .transpose()
    }

    /// As in CTS, an empty string is the same as none.
    pub fn parsed<T>(&mut self, key: &str, parse: impl FnOnce(&str) -> Read<T>) -> Read<Option<T>> {
        let convert = |node: &Node| text(node).and_then(|text| (!text.is_empty()).then(|| parse(&text)).transpose());
        Ok(self.take(key, convert)?.flatten())
    }

    pub fn text(&mut self, key: &str) -> Read<Option<String>> {
        self.parsed(key, |text| Ok(text.into()))
    }

    pub fn required(&mut self, key: &str) -> Read<String> {
        self.text(key)?.ok_or_else(|| self.at.error(format!("{} needs {key}", self.name)))
    }

    pub fn flag(&mut self, key: &str) -> Read<Option<bool>> {
        self.parsed(key, |text| text.parse().map_err(|_| "must be true or false".into()))
    }

    pub fn number<T: std::str::FromStr>(&mut self, key: &str) -> Read<Option<T>> {
        self.parsed(key, |text| text.parse().map_err(|_| format!("is {text}; it must be a whole number in its range")))
    }

    pub fn duration(&mut self, key: &str) -> Read<Option<Duration>> {
        self.parsed(key, crate::text::duration)
    }

    pub fn choice<T: Copy>(&mut self, key: &str, choices: &[(&str, T)]) -> Read<Option<T>> {
        let names = Vec::from_iter(choices.iter().map(|(name, _)| name));
        self.parsed(key, |text| {
            choices
                .iter()
                .find(|(name, _)| *name == text)
                .map(|(_, value)| *value)
                .ok_or_else(|| format!("is {text:?}; it must be one of {names:?}"))
        })
    }

    pub fn list(&mut self, key: &str, check: fn(&str) -> Read<()>) -> Read<Vec<String>> {
        let convert = |node: &Node| match node {
            Node::List(nodes) => {
                nodes.iter().map(|node| text(node).and_then(|text| check(&text).map(|()| text))).collect()
            }
            _ => Err("must be a list, such as [\"a\", \"b\"]".into()),
        };
        Ok(self.take(key, convert)?.unwrap_or_default())
    }

    pub fn map(&mut self, key: &str) -> Read<BTreeMap<String, String>> {
        let entry = |item: Item| {
            Ok((
                item.key.clone(),
                text(&item.value).map_err(|problem| item.at.error(format!("{key}.{} {problem}", item.key)))?,
            ))
        };
        self.merged(key)?.items.into_iter().map(entry).collect()
    }

    /// Each block called `key`. JSON writes several as a list.
    pub fn blocks(&mut self, key: &str) -> Read<Vec<Block>> {
        self.all(key)
            .into_iter()
            .map(blocks_of)
            .collect::<Read<Vec<_>>>()
            .map(|blocks| blocks.into_iter().flatten().collect())
    }

    /// All blocks called `key` as one, in which later values win. Empty if there is none.
    pub fn merged(&mut self, key: &str) -> Read<Block> {
        let blocks = self.blocks(key)?;
        let at = blocks.first().map_or(&self.at, |block| &block.at).clone();
        Ok(Block { name: key.into(), at, items: blocks.into_iter().flat_map(|block| block.items).collect() })
    }

    /// Each `key "LABEL" { … }`, named by its label.
    pub fn labelled(&mut self, key: &str) -> Read<Vec<Block>> {
        let mut found = Vec::new();
        for block in self.blocks(key)? {
            let unlabelled = || block.at.error(format!("{key} needs a label, as in {key} \"NAME\" {{ … }}"));
            if block.items.is_empty() {
                return Err(unlabelled());
            }
            for item in &block.items {
                found.extend(blocks_of(item.clone()).map_err(|_| unlabelled())?);
            }
        }
        Ok(found)
    }

    pub fn refuse(&self, key: &str, at: &Place) -> String {
        match UNSUPPORTED.iter().find(|(name, _)| *name == key) {
            Some((_, advice)) => at.error(format!("{key}: {advice}")),
            None => {
                at.error(format!("{key} is not a setting that {} takes; check its spelling, or remove it", self.name))
            }
        }
    }

    pub fn finish(self) -> Read<()> {
        self.items.first().map_or(Ok(()), |item| Err(self.refuse(&item.key, &item.at)))
    }
}

fn blocks_of(Item { key, value, at }: Item) -> Read<Vec<Block>> {
    let block = |node, listed: bool| match node {
        Node::Object(items) => Ok(Block {
            name: key.clone(),
            at: items.first().filter(|_| listed).map_or(&at, |item: &Item| &item.at).clone(),
            items,
        }),
        _ => Err(at.error(format!("{key} must be a block, as in {key} {{ … }}"))),
    };
    match value {
        Node::List(nodes) => nodes.into_iter().map(|node| block(node, true)).collect(),
        node => Ok(vec![block(node, false)?]),
    }
}

/// CTS takes a number or a flag where it wants text, and the reverse.
fn text(node: &Node) -> Read<String> {
    match node {
        Node::Scalar(Value::String(text)) => Ok(text.clone()),
        Node::Scalar(other) if !other.is_null() => Ok(other.to_string()),
        _ => Err("must be a single value".into()),
    }
}
