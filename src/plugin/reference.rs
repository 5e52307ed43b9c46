//! Reference pages in the Terraform Registry's layout, made from the declarations.

use std::collections::BTreeMap;

use serde_json::Value as Json;

use super::registry::Entries;
use super::{Attribute, Check, Provider, Registry, Shape, Typed};

/// Each page by its path under `docs/`. `example` gives the HCL to show on the page at a path.
pub fn pages<P: Provider>(
    name: &str,
    registry: &Registry<P>,
    example: impl Fn(&str) -> Option<String>,
) -> BTreeMap<String, String> {
    let mut subjects = vec![("index.md".to_string(), format!("{name} Provider"), P::DOC, P::Config::shape())];
    subjects.extend(listed(name, "resources", "Resource", &registry.resources));
    subjects.extend(listed(name, "data-sources", "Data Source", &registry.data_sources));
    subjects.extend(listed(name, "list-resources", "List Resource", &registry.lists));
    subjects.extend(listed(name, "actions", "Action", &registry.actions));
    subjects.extend(listed(name, "functions", "Function", &registry.functions));
    let page = |(path, title, doc, shape): Subject| {
        let summary = Json::from(doc.split("\n\n").next().unwrap_or_default());
        let mut text = format!("---\npage_title: \"{title}\"\ndescription: {summary}\n---\n\n");
        text += "<!-- Generated from the schema by scripts/docs. Edit the declaration, not this page. -->\n\n";
        text += &format!("# {title}\n\n{doc}\n");
        if let Some(example) = example(&path) {
            text += &format!("\n## Example\n\n```terraform\n{}\n```\n", example.trim());
        }
        text += "\n## Schema\n";
        tables(&mut text, "", shape.attributes());
        (path, text)
    };
    subjects.into_iter().map(page).collect()
}

type Subject = (String, String, &'static str, Shape);

fn listed<T>(provider: &str, folder: &str, kind: &str, entries: &Entries<T>) -> Vec<Subject> {
    let prefix = format!("{provider}_");
    entries
        .iter()
        .map(|(name, entry)| {
            let path = format!("{folder}/{}.md", name.strip_prefix(&prefix).unwrap_or(name));
            (path, format!("{name} ({kind})"), entry.doc, entry.shape.clone())
        })
        .collect()
}

fn tables(text: &mut String, prefix: &str, attributes: &[Attribute]) {
    *text += "\n| Name | Type | Use | Description |\n| --- | --- | --- | --- |\n";
    for attribute in attributes {
        let kind = if attribute.block { "block".into() } else { type_name(&attribute.shape) };
        let description = description(attribute).replace('|', "\\|");
        *text += &format!("| `{}` | {kind} | {} | {description} |\n", attribute.name, usage(attribute));
    }
    for attribute in attributes.iter().filter(|attribute| !attribute.shape.attributes().is_empty()) {
        let element = if matches!(attribute.shape, Shape::Object(_)) { "" } else { "[*]" };
        let path = format!("{prefix}{}{element}", attribute.name);
        *text += &format!("\n### `{path}`\n");
        tables(text, &format!("{path}."), attribute.shape.attributes());
    }
}

fn type_name(shape: &Shape) -> String {
    match shape {
        Shape::Text => "string".into(),
        Shape::Number => "number".into(),
        Shape::Bool => "bool".into(),
        Shape::List(element) => format!("list({})", type_name(element)),
        Shape::Set(element) => format!("set({})", type_name(element)),
        Shape::Map(element) => format!("map({})", type_name(element)),
        Shape::Object(_) => "object".into(),
    }
}

fn usage(attribute: &Attribute) -> &'static str {
    match attribute {
        Attribute { write_only: true, .. } => "optional, write-only",
        Attribute { required: true, .. } => "required",
        Attribute { optional: true, sensitive: true, .. } => "optional, sensitive",
        Attribute { optional: true, .. } => "optional",
        _ => "read-only",
    }
}

fn description(attribute: &Attribute) -> String {
    let mut text = attribute.doc.clone();
    match attribute.check {
        Some(Check::OneOf(choices)) => {
            let choices: Vec<_> = choices.iter().map(|choice| format!("`{choice:?}`")).collect();
            text += &format!(" One of {}.", choices.join(", "));
        }
        Some(Check::Between(low, i64::MAX)) => text += &format!(" At least {low}."),
        Some(Check::Between(low, high)) => text += &format!(" From {low} to {high}."),
        _ => {}
    }
    if let Some(default) = &attribute.default {
        text += &format!(" Default `{}`.", default.to_json());
    }
    text
}
