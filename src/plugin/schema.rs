//! What an attribute is: its type, who sets it, and what it accepts.

use serde_json::{Value as Json, json};

use super::value::Value;

#[derive(Clone, Debug)]
pub enum Shape {
    Text,
    /// A whole number.
    Number,
    Bool,
    List(Box<Shape>),
    Set(Box<Shape>),
    Map(Box<Shape>),
    Object(Vec<Attribute>),
}

impl Shape {
    /// The type constraint in Terraform's JSON notation.
    pub(super) fn constraint(&self) -> Json {
        match self {
            Self::Text => "string".into(),
            Self::Number => "number".into(),
            Self::Bool => "bool".into(),
            Self::List(element) => json!(["list", element.constraint()]),
            Self::Set(element) => json!(["set", element.constraint()]),
            Self::Map(element) => json!(["map", element.constraint()]),
            Self::Object(attributes) => {
                let types: Json = attributes.iter().map(|a| (a.name.clone(), a.shape.constraint())).collect();
                json!(["object", types])
            }
        }
    }

    /// The attributes of this object, or of the objects in this collection.
    pub(super) fn attributes(&self) -> &[Attribute] {
        match self {
            Self::Object(attributes) => attributes,
            Self::List(element) | Self::Set(element) | Self::Map(element) => element.attributes(),
            _ => &[],
        }
    }

    /// Makes `value` fit for state: objects get exactly their attributes, and write-only ones are null.
    pub(super) fn conform(&self, value: Value) -> Value {
        match (self, value) {
            (Self::Object(attributes), Value::Map(mut fields)) => Value::Map(
                attributes
                    .iter()
                    .map(|a| {
                        let field = fields.remove(&a.name).filter(|_| !a.write_only).unwrap_or_default();
                        (a.name.clone(), a.shape.conform(field))
                    })
                    .collect(),
            ),
            (Self::List(element) | Self::Set(element), Value::List(items)) => {
                Value::List(items.into_iter().map(|item| element.conform(item)).collect())
            }
            (Self::Map(element), Value::Map(fields)) => {
                Value::Map(fields.into_iter().map(|(key, field)| (key, element.conform(field))).collect())
            }
            (_, value) => value,
        }
    }
}

/// What a string or number must be. On a collection it applies to each element.
#[derive(Clone, Copy, Debug)]
pub enum Check {
    NotEmpty,
    OneOf(&'static [&'static str]),
    Between(i64, i64),
    /// The error continues a sentence that starts with the attribute's path.
    Text(fn(&str) -> Result<(), String>),
}

#[derive(Clone, Debug)]
pub struct Attribute {
    pub(super) name: String,
    pub(super) doc: String,
    pub(super) shape: Shape,
    pub(super) required: bool,
    pub(super) optional: bool,
    pub(super) computed: bool,
    /// A computed value that is null in a new object, until that is read.
    pub(super) is_read_later: bool,
    pub(super) sensitive: bool,
    pub(super) write_only: bool,
    pub(super) block: bool,
    pub(super) default: Option<Value>,
    pub(super) check: Option<Check>,
    pub(super) same: Option<fn(&str, &str) -> bool>,
}

/// The user may set it.
pub fn optional() -> Attribute {
    Attribute {
        name: String::new(),
        doc: String::new(),
        shape: Shape::Text,
        required: false,
        optional: true,
        computed: false,
        is_read_later: false,
        sensitive: false,
        write_only: false,
        block: false,
        default: None,
        check: None,
        same: None,
    }
}

/// The user must set it.
pub fn required() -> Attribute {
    Attribute { required: true, optional: false, ..optional() }
}

/// The provider sets it. A plan keeps its prior value, and has it unknown where there is none.
pub fn computed() -> Attribute {
    Attribute { computed: true, optional: false, ..optional() }
}

/// An optional object written in block syntax.
pub fn block() -> Attribute {
    Attribute { block: true, ..optional() }
}

impl Attribute {
    pub fn named(self, name: &str, doc: &str, shape: Shape) -> Self {
        Self { name: name.trim_start_matches("r#").into(), doc: doc.trim().into(), shape, ..self }
    }

    /// The provider sets it when the user does not.
    pub fn or_computed(self) -> Self {
        Self { computed: true, ..self }
    }

    /// What a resource's plan holds when the user sets nothing.
    /// Like [`Self::or_computed`], and never unknown in a plan.
    pub fn or_read_later(self) -> Self {
        Self { is_read_later: true, ..self.or_computed() }
    }

    pub fn default_to(self, default: impl Into<Json>) -> Self {
        Self { default: Some(Value::from(&default.into())), computed: true, ..self }
    }

    pub fn sensitive(self) -> Self {
        Self { sensitive: true, ..self }
    }

    /// Seen in the configuration only; never in a plan or in state.
    pub fn write_only(self) -> Self {
        Self { write_only: true, sensitive: true, ..self }
    }

    pub fn check(self, check: Check) -> Self {
        Self { check: Some(check), ..self }
    }

    pub fn one_of(self, choices: &'static [&'static str]) -> Self {
        self.check(Check::OneOf(choices))
    }

    /// A plan keeps the prior string when `same` says that the configured one means no change.
    pub fn same_when(self, same: fn(&str, &str) -> bool) -> Self {
        Self { same: Some(same), ..self }
    }
}
