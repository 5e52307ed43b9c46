//! Conversions between our types and the protocol's messages.

use serde_json::Value as Json;

use super::proto::{self, attribute_path::step::Selector, schema};
use crate::plugin::diagnostic::Step;
use crate::plugin::registry::{Entry, FunctionCalls};
use crate::plugin::{Attribute, Diagnostic, Path, Result, Shape, Value, msgpack};

const MARKDOWN: i32 = proto::StringKind::Markdown as i32;

pub fn decode(value: Option<proto::DynamicValue>) -> Result<Value> {
    let value = value.unwrap_or_default();
    // What was received is in one piece.
    match &value.msgpack[..] {
        [packed] if !packed.is_empty() => msgpack::decode(packed).map_err(unreadable),
        _ if !value.json.is_empty() => json(&value.json).map(|json| Value::from(&json)),
        _ => Ok(Value::Null),
    }
}

pub fn json(bytes: &[u8]) -> Result<Json> {
    serde_json::from_slice(bytes).map_err(unreadable)
}

fn unreadable(cause: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::error("Terraform sent a value that cannot be read", cause)
}

pub fn encode(shape: &Shape, value: Value) -> proto::DynamicValue {
    proto::DynamicValue { msgpack: msgpack::encode(shape.conform(value)), json: Vec::new() }
}

pub fn path(path: Path) -> proto::AttributePath {
    let steps = path.0.into_iter().map(|step| proto::attribute_path::Step {
        selector: Some(match step {
            Step::Attribute(name) => Selector::AttributeName(name),
            Step::Key(key) => Selector::ElementKeyString(key),
            Step::Index(index) => Selector::ElementKeyInt(index as i64),
        }),
    });
    proto::AttributePath { steps: steps.collect() }
}

pub fn diagnostics(diagnostics: impl IntoIterator<Item = Diagnostic>) -> Vec<proto::Diagnostic> {
    use proto::diagnostic::Severity;
    let convert = |diagnostic: Diagnostic| proto::Diagnostic {
        severity: if diagnostic.is_error { Severity::Error } else { Severity::Warning }.into(),
        summary: diagnostic.summary,
        detail: diagnostic.detail,
        attribute: (!diagnostic.path.0.is_empty()).then(|| path(diagnostic.path)),
    };
    diagnostics.into_iter().map(convert).collect()
}

pub fn schema(version: i64, doc: &str, shape: &Shape) -> proto::Schema {
    proto::Schema { version, block: Some(schema::Block { version, ..block(doc, shape) }) }
}

fn block(doc: &str, shape: &Shape) -> schema::Block {
    let nested = |block_attribute: &Attribute| schema::NestedBlock {
        type_name: block_attribute.name.clone(),
        block: Some(block(&block_attribute.doc, &block_attribute.shape)),
        nesting: schema::nested_block::NestingMode::Single.into(),
    };
    schema::Block {
        version: 0,
        attributes: shape.attributes().iter().filter(|a| !a.block).map(attribute).collect(),
        block_types: shape.attributes().iter().filter(|a| a.block).map(nested).collect(),
        description: doc.into(),
        description_kind: MARKDOWN,
    }
}

fn attribute(declared: &Attribute) -> schema::Attribute {
    use schema::object::NestingMode;
    // Results go as plain types: Terraform walks nested attributes one by one, which is slow on a large catalog.
    let nested = (declared.required || declared.optional) && !declared.shape.attributes().is_empty();
    let nested_type = nested.then(|| schema::Object {
        attributes: declared.shape.attributes().iter().map(attribute).collect(),
        nesting: match declared.shape {
            Shape::List(_) => NestingMode::List,
            Shape::Set(_) => NestingMode::Set,
            Shape::Map(_) => NestingMode::Map,
            _ => NestingMode::Single,
        }
        .into(),
    });
    schema::Attribute {
        name: declared.name.clone(),
        r#type: if nested { Vec::new() } else { constraint(&declared.shape) },
        nested_type,
        description: declared.doc.clone(),
        description_kind: MARKDOWN,
        required: declared.required,
        optional: declared.optional,
        computed: declared.computed,
        sensitive: declared.sensitive,
        write_only: declared.write_only,
    }
}

fn constraint(shape: &Shape) -> Vec<u8> {
    shape.constraint().to_string().into_bytes()
}

pub fn function(entry: &Entry<FunctionCalls>) -> proto::Function {
    let parameter = |a: &Attribute| proto::function::Parameter {
        name: a.name.clone(),
        r#type: constraint(&a.shape),
        description: a.doc.clone(),
    };
    proto::Function {
        parameters: entry.shape.attributes().iter().map(parameter).collect(),
        r#return: Some(proto::function::Return { r#type: constraint(&entry.calls.output) }),
        description: entry.doc.into(),
    }
}
