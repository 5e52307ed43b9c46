//! One job: its documents, its state, and the long operations that move it.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use tokio::time::Instant;

use super::documents::hide_secrets;
use super::http::Outcome;
use super::{Response, Settings};

pub(super) const FAMILIES: [&str; 3] = ["inputs", "functions", "outputs"];
const WRITABLE: [&str; 3] = ["Created", "Stopped", "Failed"];

pub(super) fn guid() -> String {
    uuid::Uuid::new_v4().to_string()
}

pub(super) fn timestamp() -> Value {
    humantime::format_rfc3339_micros(SystemTime::now()).to_string().into()
}

#[derive(Clone, Debug)]
pub(super) struct Child {
    pub name: String,
    pub properties: Value,
    pub etag: String,
}

#[derive(Clone, Debug)]
pub(super) struct Operation {
    pub done_at: Instant,
    pub outcome: Response,
}

#[derive(Clone, Debug, Default)]
pub struct Job {
    /// The job without its children, secrets included.
    pub document: Value,
    /// For each start that was taken: its request, and the job's [`Job::definition`] at that moment.
    pub starts: Vec<(Value, Value)>,
    /// From the last stop request to running again.
    pub last_downtime: Option<Duration>,
    pub(super) etag: String,
    /// By family and lower-case name.
    pub(super) children: BTreeMap<(String, String), Child>,
    pub(super) operations: BTreeMap<String, Operation>,
    next_state: Option<(Instant, &'static str)>,
    stopped_at: Option<Instant>,
}

impl Job {
    pub fn state(&self) -> String {
        self.document["properties"]["jobState"].as_str().unwrap_or_default().into()
    }

    /// Puts the job in any state, as a person or a failure in Azure would.
    pub fn set_state(&mut self, state: &str) {
        self.document["properties"]["jobState"] = state.into();
        self.next_state = None;
        self.etag = guid();
    }

    /// As if a person had started it from now, and that had finished.
    pub fn start_by_hand(&mut self) {
        self.document["properties"]["outputStartMode"] = "JobStartTime".into();
        self.document["properties"]["outputStartTime"] = timestamp();
        self.set_state("Running");
    }

    /// A state that turns into `then` after a while.
    pub fn pass_through(&mut self, state: &str, takes: Duration, then: &'static str) {
        self.set_state(state);
        self.next_state = Some((Instant::now() + takes, then));
    }

    /// A child's `properties`, secrets included.
    pub fn child(&mut self, family: &str, name: &str) -> Option<&mut Value> {
        self.children.get_mut(&(family.into(), name.to_lowercase())).map(|child| &mut child.properties)
    }

    /// Adds a child as another tool would.
    pub fn add_child(&mut self, family: &str, name: &str, properties: Value) {
        self.children
            .insert((family.into(), name.to_lowercase()), Child { name: name.into(), properties, etag: guid() });
    }

    pub fn remove_child(&mut self, family: &str, name: &str) {
        self.children.remove(&(family.into(), name.to_lowercase()));
    }

    pub fn query(&self) -> String {
        self.transformation().and_then(|child| child.properties["query"].as_str()).unwrap_or_default().into()
    }

    /// Everything that decides what the job does when it runs, secrets included.
    pub fn definition(&self) -> Value {
        let mut settings = self.document["properties"].clone();
        let volatile =
            ["jobId", "jobState", "createdDate", "outputStartMode", "outputStartTime", "lastOutputEventTime"];
        settings
            .as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|name, _| !volatile.contains(&name.as_str())));
        let children =
            self.children.iter().map(|((family, name), child)| (format!("{family}/{name}"), child.properties.clone()));
        children
            .chain([("job".into(), settings), ("identity".into(), self.document["identity"]["type"].clone())])
            .collect()
    }

    pub(super) fn transformation(&self) -> Option<&Child> {
        self.family("transformations").next()
    }

    pub(super) fn family<'a>(&'a self, family: &'a str) -> impl Iterator<Item = &'a Child> {
        self.children.iter().filter(move |((own, _), _)| own == family).map(|(_, child)| child)
    }

    /// Catches up with the clock.
    pub(super) fn advance(&mut self, settings: &Settings) {
        if let Some((at, state)) = self.next_state.filter(|(at, _)| *at <= Instant::now()) {
            self.set_state(state);
            if state == "Running" {
                self.last_downtime = self.stopped_at.take().map(|stopped| at - stopped).or(self.last_downtime);
            }
        }
        if self.state() == "Running" && settings.produces_output {
            self.document["properties"]["lastOutputEventTime"] = timestamp();
        }
    }

    pub(super) fn is_writable(&self) -> bool {
        WRITABLE.contains(&self.state().as_str())
    }

    fn conflict(&self, operation: &str, valid: &str) -> Response {
        let message = format!(
            "The Stream Analytics job is in a '{}' state. In order to perform a '{operation}' operation on the Stream \
             Analytics Job, the streaming job must be in any of these valid states: '{valid}'.",
            self.state()
        );
        Response::service_error(409, "Conflict", &message)
    }

    pub(super) fn require_writable(&self, operation: &str) -> Outcome<()> {
        if self.is_writable() { Ok(()) } else { Err(self.conflict(operation, &WRITABLE.join(", "))) }
    }

    pub(super) fn begin(&mut self, takes: Duration, outcome: Response) -> String {
        let id = guid();
        self.operations.insert(id.clone(), Operation { done_at: Instant::now() + takes, outcome });
        id
    }

    pub(super) fn start(&mut self, request: Value, settings: &Settings) -> Outcome<String> {
        self.require_writable("Start")?;
        if self.family("inputs").next().is_none() {
            return Err(Response::service_error(422, "UnprocessableEntity", "The job has no input."));
        }
        let mode = request["outputStartMode"].as_str().unwrap_or("JobStartTime");
        let from = match mode {
            "JobStartTime" => timestamp(),
            "CustomTime" => request["outputStartTime"].clone(),
            "LastOutputEventTime" => self.document["properties"]["lastOutputEventTime"].clone(),
            _ => Value::Null,
        };
        if !from.is_string() {
            return Err(Response::bad_request(&format!("The job has no time to start from with '{mode}'.")));
        }
        self.document["properties"]["outputStartMode"] = mode.into();
        self.document["properties"]["outputStartTime"] = from;
        self.starts.push((request, self.definition()));
        let fails = settings.start_fails_on.as_ref().is_some_and(|text| self.query().contains(text));
        self.pass_through("Starting", settings.start_takes, if fails { "Failed" } else { "Running" });
        let failure = Response::bad_request("The streaming job failed: the output cannot be reached.");
        Ok(self.begin(settings.start_takes, if fails { failure } else { Response::ok(Value::Null) }))
    }

    pub(super) fn stop(&mut self, settings: &Settings) -> Outcome<String> {
        if self.is_writable() || ["Stopping", "Deleting"].contains(&self.state().as_str()) {
            return Err(self.conflict("Stop", "Idle, Processing, Degraded, Starting, Restarting, Scaling"));
        }
        self.stopped_at = Some(Instant::now());
        self.pass_through("Stopping", settings.stop_takes, "Stopped");
        Ok(self.begin(settings.stop_takes, Response::ok(Value::Null)))
    }

    fn scalable_to(&self) -> Value {
        if self.document["properties"]["sku"]["name"] == "StandardV2" {
            json!([3, 7, 10, 20])
        } else {
            json!([1, 3, 6, 12])
        }
    }

    pub(super) fn scale(&mut self, units: &Value, settings: &Settings) -> Outcome<String> {
        if !["Running", "Idle", "Processing"].contains(&self.state().as_str()) {
            return Err(self.conflict("Scale", "Idle, Processing"));
        }
        if !self.scalable_to().as_array().is_some_and(|valid| valid.contains(units)) {
            return Err(Response::bad_request("The job cannot be scaled to that number of streaming units."));
        }
        let transformations = self.children.iter_mut().filter(|((family, _), _)| family == "transformations");
        transformations.for_each(|(_, child)| child.properties["streamingUnits"] = units.clone());
        self.pass_through("Scaling", settings.start_takes, "Running");
        Ok(self.begin(settings.start_takes, Response::ok(Value::Null)))
    }

    /// The job as ARM shows it, with the children that `expand` names.
    pub(super) fn show(&self, expand: &str) -> Value {
        let mut shown = hide_secrets(&self.document);
        for family in FAMILIES.into_iter().filter(|family| expand.contains(family)) {
            shown["properties"][family] = self.list(family);
        }
        if let Some(child) = self.transformation().filter(|_| expand.contains("transformation")) {
            shown["properties"]["transformation"] = self.show_child("transformations", child, true);
        }
        shown
    }

    pub(super) fn list(&self, family: &str) -> Value {
        self.family(family).map(|child| self.show_child(family, child, true)).collect()
    }

    pub(super) fn show_child(&self, family: &str, child: &Child, listed: bool) -> Value {
        let mut properties = hide_secrets(&child.properties);
        if listed {
            properties["etag"] = child.etag.as_str().into();
        }
        if family == "transformations" && !self.is_writable() {
            properties["validStreamingUnits"] = self.scalable_to();
        }
        json!({
            "id": format!("{}/{family}/{}", self.document["id"].as_str().unwrap_or_default(), child.name),
            "name": child.name,
            "type": format!("Microsoft.StreamAnalytics/streamingjobs/{family}"),
            "properties": properties,
        })
    }
}
