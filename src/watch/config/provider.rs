//! `terraform_provider` blocks, whose values can come from the environment or from Consul.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use regex_lite::{Captures, Regex};
use serde_json::Value;

use super::block::{Block, Read};
use super::loose;
use super::syntax::{Item, Node, Place};
use crate::hcl_text::is_identifier;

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

/// By name and alias. Of two blocks with the same, the later one counts.
pub type Providers = BTreeMap<(String, Option<String>), Arc<Provider>>;

pub fn read_all(blocks: Vec<Block>) -> Providers {
    blocks
        .into_iter()
        .map(read)
        .map(|provider| ((provider.name.clone(), provider.alias.clone()), provider.into()))
        .collect()
}

fn read(mut block: Block) -> Provider {
    for item in block.all("auto_commit") {
        if loose::flag(&item.value) == Ok(Some(true)) {
            let advice = "auto_commit is not supported. Commit in the module, with a `terraform_data` whose provisioner \
                          runs after the changes, and remove it";
            block.problem_at(&item.at, advice);
        }
    }
    let mut sources = Vec::new();
    for Item { value, at, .. } in &block.items {
        if let Err(problem) = templates(value, at, &mut sources) {
            block.problem_at(&Place::default(), problem);
        }
    }
    let (alias, environment) = (block.text("alias"), block.map("task_env"));
    Provider { name: block.name, alias, settings: Node::Object(block.items).to_json(), environment, sources }
}

/// The providers that a task's block names, each as `NAME` or `NAME.ALIAS`.
pub fn named_in(task: &mut Block, providers: &Providers) -> Vec<Arc<Provider>> {
    let (mut found, mut names) = (Vec::new(), BTreeSet::new());
    for reference in task.list("providers", |_| Ok(())) {
        let (name, alias) = reference.split_once('.').map_or((&*reference, None), |(name, alias)| (name, Some(alias)));
        if !is_identifier(name) {
            task.problem(format!("providers names {name:?}, which cannot be the name of a provider"));
        } else if !names.insert(name.to_string()) {
            task.problem(format!("providers names {name} twice; a task takes one configuration of each provider"));
        }
        let block = providers.get(&(name.into(), alias.map(String::from))).cloned();
        if block.is_none() && alias.is_some() {
            let advice = format!("no terraform_provider block has the alias of {reference}, so it gets no settings");
            task.warn_at(&task.at, advice);
        }
        found.push(block.unwrap_or_else(|| Provider { name: name.into(), ..Provider::default() }.into()));
    }
    found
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
