//! `terraform_provider` blocks, whose values can come from the environment or from Consul.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex_lite::{Captures, Regex};
use serde_json::Value;

use super::block::{Block, Read};
use super::syntax::{Item, Node, Place};

/// `{{ env "NAME" }}` or `{{ key "PATH" }}`.
pub static TEMPLATE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"\{\{-?\s*(env|key)\s+(?:"([^"]+)"|`([^`]+)`)\s*-?\}\}"#).expect("the pattern is valid")
});

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Variable(String),
    Key(String),
}

impl From<&Captures<'_>> for Source {
    fn from(template: &Captures<'_>) -> Self {
        let name = template.get(2).or(template.get(3)).map_or("", |name| name.as_str()).into();
        if &template[1] == "env" { Self::Variable(name) } else { Self::Key(name) }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Provider {
    pub name: String,
    pub alias: Option<String>,
    pub settings: Value,
    /// Added to Terraform's environment.
    pub environment: BTreeMap<String, String>,
    /// What the templates in both refer to.
    pub sources: Vec<Source>,
}

pub fn read(mut block: Block) -> Read<Provider> {
    if let Some(item) = block.items.iter().find(|item| item.key == "auto_commit") {
        return Err(item.at.error("auto_commit is not supported; remove it"));
    }
    let mut sources = Vec::new();
    block.items.iter().try_for_each(|Item { value, at, .. }| templates(value, at, &mut sources))?;
    let (alias, environment) = (block.text("alias")?, block.map("task_env")?);
    Ok(Provider { name: block.name, alias, settings: Node::Object(block.items).to_json(), environment, sources })
}

fn templates(node: &Node, at: &Place, sources: &mut Vec<Source>) -> Read<()> {
    match node {
        Node::Scalar(Value::String(text)) if TEMPLATE.replace_all(text, "").contains("{{") => {
            let what = if text.contains("secret") { "Vault templates are" } else { "this template is" };
            Err(at.error(format!("{what} not supported; use {{{{ env \"NAME\" }}}} or {{{{ key \"PATH\" }}}}")))
        }
        Node::Scalar(value) => {
            sources.extend(
                TEMPLATE.captures_iter(value.as_str().unwrap_or_default()).map(|template| Source::from(&template)),
            );
            Ok(())
        }
        Node::List(nodes) => nodes.iter().try_for_each(|node| templates(node, at, sources)),
        Node::Object(items) => items.iter().try_for_each(|item| templates(&item.value, &item.at, sources)),
    }
}
