//! The vocabulary in which a job's attributes are declared. One [`Field`] gives the schema, the docs, the checks,
//! the ARM property and the way values compare.

use serde_json::Value;

/// Something that has a name among a job's attributes.
pub trait Named {
    fn name(&self) -> &'static str;
}

#[derive(Clone, Copy)]
pub struct Field {
    pub name: &'static str,
    pub doc: &'static str,
    /// The property's path in ARM's JSON: from the document's root if it starts with `/`, else from the owner's
    /// usual place. Empty if it is not a property.
    pub arm: &'static str,
    pub form: Form,
    pub need: Need,
    /// Holds for every value, and is checked at validation.
    pub rule: Option<Rule>,
    /// Holds for a value that the job does not have yet, and is checked at plan.
    pub shape: Option<Shape>,
    pub spelling: Spelling,
    pub class: Class,
}

impl Named for Field {
    fn name(&self) -> &'static str {
        self.name
    }
}

/// Names are unique within one object.
impl PartialEq for Field {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl std::fmt::Debug for Field {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name)
    }
}

#[derive(Clone, Copy)]
pub enum Form {
    Text,
    /// Never returned by Azure. Comes with `NAME_wo` and `NAME_wo_version`.
    Secret,
    Number,
    Flag,
    List,
    Map,
    /// A set of ARM ids, which Azure keeps as the keys of an object.
    Ids,
    /// One id that Azure keeps as `accountId` and `database`.
    CosmosDatabase,
    Object(&'static [Field]),
    Objects(&'static [Field]),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Required,
    /// Required unless `authentication_mode` is `Msi`.
    UnlessMsi,
    Optional,
    /// Azure decides when the user does not.
    OrComputed,
    /// Left as Azure has it when unset.
    Kept,
    Computed,
    Text(&'static str),
    Number(i64),
    Flag(bool),
}

#[derive(Clone, Copy)]
pub enum Rule {
    NotEmpty,
    OneOf(&'static [&'static str]),
    /// Azure takes more than azurerm's ranges in places, so this one is checked like a [`Field::shape`].
    Between(i64, i64),
    Text(fn(&str) -> Result<(), String>),
}

/// One of [`shapes`](super::shapes).
pub type Shape = fn(&str) -> Result<(), String>;

/// Which different values mean the same.
#[derive(Clone, Copy, PartialEq)]
pub enum Spelling {
    Exact,
    AnyCase,
    Location,
    Json,
    /// A query or a script, whose line ends and last white space mean nothing.
    Code,
    /// The API version that reads the job leaves it out, so only a change from one value to another counts.
    Unreturned,
    /// Unset means this value, and Azure may say so.
    UnsetIs(&'static str),
}

/// What changing an attribute does to a running job, mildest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    None,
    Live,
    Scale,
    Stop,
    Replace,
}

/// An optional attribute whose change stops the job.
pub const fn field(name: &'static str, form: Form, arm: &'static str, doc: &'static str) -> Field {
    Field {
        name,
        doc,
        arm,
        form,
        need: Need::Optional,
        rule: None,
        shape: None,
        spelling: Spelling::Exact,
        class: Class::Stop,
    }
}

/// Optional text.
pub const fn text(name: &'static str, arm: &'static str, doc: &'static str) -> Field {
    field(name, Form::Text, arm, doc)
}

/// Text that must be there and not be empty.
pub const fn required(name: &'static str, arm: &'static str, doc: &'static str) -> Field {
    text(name, arm, doc).need(Need::Required).rule(Rule::NotEmpty)
}

/// The name of something in Azure, which ignores case.
pub const fn resource(name: &'static str, arm: &'static str, doc: &'static str) -> Field {
    required(name, arm, doc).spelling(Spelling::AnyCase)
}

pub const fn secret(name: &'static str, arm: &'static str, doc: &'static str) -> Field {
    field(name, Form::Secret, arm, doc).need(Need::UnlessMsi).rule(Rule::NotEmpty)
}

pub const fn number(name: &'static str, arm: &'static str, low: i64, high: i64, doc: &'static str) -> Field {
    field(name, Form::Number, arm, doc).rule(Rule::Between(low, high))
}

pub const fn choice(
    name: &'static str,
    arm: &'static str,
    choices: &'static [&'static str],
    doc: &'static str,
) -> Field {
    text(name, arm, doc).rule(Rule::OneOf(choices)).spelling(Spelling::AnyCase)
}

pub const fn code(name: &'static str, arm: &'static str, doc: &'static str) -> Field {
    required(name, arm, doc).spelling(Spelling::Code)
}

impl Field {
    pub const fn optional(self) -> Self {
        self.need(Need::Optional)
    }

    /// The same attribute at another place in ARM's JSON.
    pub const fn at(self, arm: &'static str) -> Self {
        Self { arm, ..self }
    }

    /// Whether it is neither written nor compared while it is unset.
    pub fn is_left_to_azure(&self) -> bool {
        matches!(self.need, Need::OrComputed | Need::Kept)
    }

    pub const fn need(self, need: Need) -> Self {
        Self { need, ..self }
    }

    pub const fn rule(self, rule: Rule) -> Self {
        Self { rule: Some(rule), ..self }
    }

    pub const fn shape(self, shape: Shape) -> Self {
        Self { shape: Some(shape), ..self }
    }

    pub const fn spelling(self, spelling: Spelling) -> Self {
        Self { spelling, ..self }
    }

    pub const fn class(self, class: Class) -> Self {
        Self { class, ..self }
    }

    /// Null if there is no default.
    pub fn default(&self) -> Value {
        match self.need {
            Need::Text(text) => text.into(),
            Need::Number(number) => number.into(),
            Need::Flag(flag) => flag.into(),
            _ => Value::Null,
        }
    }

    pub fn is_secret(&self) -> bool {
        matches!(self.form, Form::Secret)
    }

    pub fn write_only_name(&self) -> String {
        format!("{}_wo", self.name)
    }

    pub fn version_name(&self) -> String {
        format!("{}_wo_version", self.name)
    }
}
