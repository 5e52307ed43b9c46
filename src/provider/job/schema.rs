//! The job resource's attributes, from the tables in `stream_analytics`.

use serde::{Deserialize, Serialize};

use crate::model;
use crate::plugin::{Attr, Attribute, Check, Declaration, Declared, Diagnostic, Shape, computed, optional, required};
use crate::provider::config::UpdatePolicy;
use crate::provider::duration::DURATION;
use crate::stream_analytics::schema::field::{Class, Field, Form, Need, Rule, Spelling};
use crate::stream_analytics::schema::kinds::{FAMILIES, Family};
use crate::stream_analytics::{PENDING, Spec, arm::start, same_location, schema::job};

model! {
    pub struct JobModel {
        /// Sluice starts or stops the job to match, and it wins over `run_state_after_apply`. Unset: a new job is not
        /// started, and whoever starts or stops it is not overruled.
        run_state: String = optional().one_of(&["running", "stopped"]),
        /// The provider's `stream_analytics` settings, for this job alone. **No stop.**
        update_policy: UpdatePolicy = optional(),
        /// How long each wait may take. **No stop.**
        timeouts: Timeouts = optional(),
        /// The job's ARM id.
        id: String = computed(),
        /// Azure's own GUID for the job.
        job_id: String = computed(),
        /// The job's state in Azure, such as `Running`.
        job_state: String = computed(),
        ..spec: Declared<Tables>,
        ..first_start: StartAt,
    }
}

model! {
    pub struct StartAt {
        /// Where output starts. On the job resource this is for its first start only, and a change is no stop.
        start_mode: String = optional().one_of(start::MODES),
        /// The time for `CustomTime`, in RFC 3339.
        start_time: String = optional().check(Check::Text(start::check_time)),
    }
}

impl StartAt {
    pub fn validate(&self) -> Option<Diagnostic> {
        let custom = self.start_mode.text() == Some("CustomTime");
        match &self.start_time {
            Attr::Null if custom => Some("is required when start_mode is CustomTime"),
            Attr::Known(_) if !custom && !self.start_mode.is_unknown() => Some("needs start_mode = \"CustomTime\""),
            _ => None,
        }
        .map(|problem| Diagnostic::invalid("start_time", problem))
    }

    pub fn start(&self) -> start::Start {
        start::Start { mode: self.start_mode.get(), time: self.start_time.get() }
    }
}

model! {
    pub struct Timeouts {
        /// Default `30m`.
        create: String = optional().check(DURATION),
        /// Default `5m`.
        read: String = optional().check(DURATION),
        /// Default `30m`.
        update: String = optional().check(DURATION),
        /// Default `30m`.
        delete: String = optional().check(DURATION),
    }
}

impl JobModel {
    pub fn spec(&self) -> Spec {
        self.spec.to_json(&PENDING.into())
    }

    /// True for `running`.
    pub fn wants_running(&self) -> Option<bool> {
        self.run_state.text().map(|state| state == "running")
    }
}

/// The job resource's private state.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// This resource's name in the marker.
    pub holder: String,
    /// Just imported or moved: the next read takes in every child.
    pub adopting: bool,
    /// Children (family, name) that came with an import. Until an apply has named them they are not ours to delete.
    pub unclaimed: Vec<(String, String)>,
    /// What the last read found, so that a plan needs no request of its own.
    pub marker: Option<MarkerSeen>,
    pub scalable_to: Option<Vec<i64>>,
    /// A marker that Azure would not let us remove from the running job. Planning to try again would never end.
    pub stuck_marker: Option<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct MarkerSeen {
    /// An unfinished apply is why the job is down.
    pub owes_start: bool,
    pub held_by_another: bool,
}

impl Memory {
    /// `prior` without the unclaimed children that `new` does not name, and their attributes.
    pub fn without_unclaimed(&self, mut prior: Spec, new: &Spec) -> (Spec, Vec<String>) {
        let unnamed = |(family, name): &&(String, String)| {
            crate::stream_analytics::spec::change::named(&new[family], name).is_none()
        };
        let mut let_go = Vec::new();
        for (family, name) in self.unclaimed.iter().filter(unnamed) {
            let removed = prior[family].as_object_mut().and_then(|children| children.remove(name));
            let_go.extend(removed.map(|_| format!("{family}[{name:?}]")));
        }
        (prior, let_go)
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Tables;

impl Declaration for Tables {
    fn attributes() -> Vec<Attribute> {
        let own =
            job::FIELDS.iter().flat_map(|field| declare(field, &format!("{} {}", field.doc, effect(field.class))));
        own.chain(FAMILIES.iter().map(children)).collect()
    }
}

fn effect(class: Class) -> &'static str {
    match class {
        Class::None | Class::Live => "**No stop**, unless Azure refuses the change while the job runs.",
        Class::Scale => "**No stop** when nothing else needs one and Azure can scale the running job to it.",
        Class::Stop => "**A change stops the job.**",
        Class::Replace => "**A change replaces the job.**",
    }
}

fn children(family: &Family) -> Attribute {
    let kinds = family.kinds.iter().map(|kind| optional().named(kind.name, kind.doc, object(kind.fields)));
    let child = kinds.chain(family.serialization.iter().flat_map(|field| declare(field, field.doc))).collect();
    let doc = format!(
        "{} Each sets one kind. Those that are not named here are left alone. {}",
        family.doc,
        effect(Class::Stop)
    );
    optional().named(family.name, &doc, Shape::Map(Box::new(Shape::Object(child))))
}

fn object(fields: &[Field]) -> Shape {
    Shape::Object(fields.iter().flat_map(|field| declare(field, field.doc)).collect())
}

pub fn shape(form: Form, object: fn(&[Field]) -> Shape) -> Shape {
    match form {
        Form::Text | Form::Secret | Form::CosmosDatabase => Shape::Text,
        Form::Number => Shape::Number,
        Form::Flag => Shape::Bool,
        Form::List => Shape::List(Box::new(Shape::Text)),
        Form::Ids => Shape::Set(Box::new(Shape::Text)),
        Form::Map => Shape::Map(Box::new(Shape::Text)),
        Form::Object(fields) => object(fields),
        Form::Objects(fields) => Shape::List(Box::new(object(fields))),
    }
}

pub fn declare(field: &Field, doc: &str) -> Vec<Attribute> {
    let checked = |attribute: Attribute| match field.rule {
        Some(Rule::NotEmpty) => attribute.check(Check::NotEmpty),
        Some(Rule::OneOf(choices)) => attribute.one_of(choices),
        Some(Rule::Between(low, high)) => attribute.check(Check::Between(low, high)),
        Some(Rule::Text(check)) => attribute.check(Check::Text(check)),
        None => attribute,
    };
    let attribute = checked(match field.need {
        Need::Required => required(),
        Need::Optional | Need::UnlessMsi => optional(),
        Need::OrComputed => optional().or_computed(),
        Need::Computed => computed(),
        Need::Text(_) | Need::Number(_) | Need::Flag(_) => optional().default_to(field.default()),
    });
    let attribute = match field.spelling {
        Spelling::AnyCase => attribute.same_when(|a, b| a.to_lowercase() == b.to_lowercase()),
        Spelling::Location => attribute.same_when(same_location),
        _ => attribute,
    };
    let doc = if field.need == Need::UnlessMsi {
        format!("{doc} Needed unless the job's identity signs in.")
    } else {
        doc.into()
    };
    let attribute = attribute.named(field.name, &doc, shape(field.form, object));
    if !matches!(field.form, Form::Secret) {
        return vec![attribute];
    }
    let (twin, version) = (field.write_only_name(), field.version_name());
    vec![
        attribute.sensitive(),
        checked(optional().write_only()).named(
            &twin,
            &format!("`{}`, kept out of plans and state.", field.name),
            Shape::Text,
        ),
        optional().named(&version, &format!("Change it to have `{twin}` written."), Shape::Number),
    ]
}
