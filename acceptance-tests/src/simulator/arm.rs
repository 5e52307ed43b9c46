//! The routes of `Microsoft.StreamAnalytics`.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::access::{admit_name, uses_identity};
use super::compiler;
use super::documents::{self, PREVIEW, complete_child, merge};
use super::http::Outcome;
use super::job::{FAMILIES, guid, timestamp};
use super::{Azure, Job, Request, Response, SUBSCRIPTION, Settings, TENANT};

fn not_found() -> Response {
    Response::arm_error(404, "ResourceNotFound", "The resource was not found.")
}

fn check_etag(request: &Request, current: Option<&str>) -> Outcome<()> {
    let stale = request.header("if-match").is_some_and(|etag| Some(etag) != current);
    if stale || (request.header("if-none-match") == Some("*") && current.is_some()) {
        return Err(Response::service_error(412, "PreconditionFailed", "The ETag does not match."));
    }
    Ok(())
}

/// Every user-assigned identity exists.
fn assigned_identity(id: &str) -> Value {
    json!({ "principalId": format!("principal-of-{}", id.rsplit('/').next().unwrap_or_default()) })
}

fn page(items: Vec<Value>, request: &Request, settings: &Settings) -> Response {
    let skipped = request.query("$skipToken").and_then(|token| token.parse().ok()).unwrap_or(0);
    let mut next = request.url.clone();
    let kept = request.url.query_pairs().filter(|(name, _)| name != "$skipToken");
    next.query_pairs_mut()
        .clear()
        .extend_pairs(kept)
        .append_pair("$skipToken", &(skipped + settings.page_size).to_string());
    let next = Some(next.as_str()).filter(|_| skipped + settings.page_size < items.len());
    Response::ok(
        json!({ "value": Value::from_iter(items.into_iter().skip(skipped).take(settings.page_size)), "nextLink": next }),
    )
}

impl Azure {
    pub(super) fn route(&mut self, request: &Request) -> Outcome {
        let version = request.query("api-version").unwrap_or_default();
        let given = request.url.path().split('/').filter(|part| !part.is_empty());
        let given: Vec<_> = given.map(|part| percent_encoding::percent_decode_str(part).decode_utf8_lossy()).collect();
        let given: Vec<&str> = given.iter().map(AsRef::as_ref).collect();
        let lower: Vec<_> = given.iter().map(|part| part.to_lowercase()).collect();
        let lower: Vec<_> = lower.iter().map(String::as_str).collect();
        if lower.get(1) != Some(&SUBSCRIPTION) {
            return Err(Response::arm_error(404, "SubscriptionNotFound", "The subscription could not be found."));
        }
        self.advance();
        if let Some(at) = lower.windows(2).position(|pair| pair == ["providers", "microsoft.authorization"]) {
            return self.authorization(&format!("/{}", lower[..at].join("/")), &lower[at + 2..], request);
        }
        if let ("GET", [.., "userassignedidentities", _]) = (request.method.as_str(), &lower[..]) {
            return Ok(Response::ok(json!({ "properties": assigned_identity(request.url.path()) })));
        }
        if !lower.contains(&"microsoft.insights") && !["2020-03-01", PREVIEW].contains(&version.as_str()) {
            return Err(Response::arm_error(
                404,
                "InvalidResourceType",
                "The resource type could not be found for that api version.",
            ));
        }
        if !request.body.is_empty() && !request.json().is_object() {
            return Err(Response::arm_error(400, "InvalidRequestContent", "The body is not a JSON object."));
        }
        match (request.method.as_str(), &lower[2..]) {
            ("POST", ["providers", "microsoft.streamanalytics", "locations", _, "compilequery"])
                if version == PREVIEW =>
            {
                Ok(Response::ok(compiler::compile(&request.json())))
            }
            ("GET", ["providers", "microsoft.streamanalytics", "streamingjobs"]) => Ok(self.list_jobs("", request)),
            (
                method,
                ["resourcegroups", group, "providers", "microsoft.streamanalytics", "streamingjobs", rest @ ..],
            ) => {
                let key = format!("{group}/{}", rest.first().unwrap_or(&""));
                match (method, rest) {
                    ("GET", []) => Ok(self.list_jobs(&key, request)),
                    ("PUT", [_]) => self.put_job(key, given[3], given[7], request, &version),
                    ("DELETE", [_]) => Ok(Response::new(self.jobs.remove(&key).map_or(204, |_| 200), Value::Null)),
                    (_, [_, below @ ..]) => {
                        let job = self.jobs.get_mut(&key).ok_or_else(not_found)?;
                        let name = given.get(9).copied().unwrap_or_default();
                        JobCall { job, request, version, settings: &self.settings }.route(below, name)
                    }
                    _ => Err(not_found()),
                }
            }
            _ => Err(not_found()),
        }
    }

    fn list_jobs(&self, prefix: &str, request: &Request) -> Response {
        let listed = self.jobs.iter().filter(|(key, _)| key.starts_with(prefix)).map(|(_, job)| {
            let mut shown = job.show("");
            shown["properties"]["etag"] = job.etag.as_str().into();
            shown
        });
        page(listed.collect(), request, &self.settings)
    }

    /// Creates a job, or replaces one together with all its children.
    fn put_job(&mut self, key: String, group: &str, name: &str, request: &Request, version: &str) -> Outcome {
        let (existing, mut body) = (self.jobs.get(&key), request.json());
        check_etag(request, existing.map(|job| job.etag.as_str()))?;
        existing.map_or(Ok(()), |job| job.require_writable("Write"))?;
        let (Some(location), true) = (body["location"].as_str(), body["properties"]["sku"].is_object()) else {
            return Err(Response::bad_request("'location' and 'properties.sku' are required."));
        };
        let mut job = existing.cloned().unwrap_or_else(|| Job::new(&self.settings));
        job.grants = self.grants();
        let starts = existing.is_none() || self.settings.switches.put_starts_job;
        let old = std::mem::take(&mut job.document);
        job.document = json!({
            "id": format!("/subscriptions/{SUBSCRIPTION}/resourceGroups/{group}/providers/Microsoft.StreamAnalytics/streamingjobs/{name}"),
            "name": name,
            "type": "Microsoft.StreamAnalytics/streamingjobs",
            "location": documents::display_location(location),
            "properties": { "jobId": guid(), "jobState": "Created", "createdDate": timestamp(job.now()), "provisioningState": "Succeeded" },
        });
        for kept in RUN_PROPERTIES.into_iter().filter(|kept| !old["properties"][kept].is_null()) {
            job.document["properties"][kept] = old["properties"][kept].clone();
        }
        if self.settings.switches.put_clears_last_output {
            job.forget_output();
        }
        job.children.clear();
        for family in FAMILIES.into_iter().chain(["transformations"]) {
            let given = match family {
                "transformations" => vec![body["properties"]["transformation"].take()],
                _ => body["properties"][family].as_array().cloned().unwrap_or_default(),
            };
            for mut child in given.into_iter().filter(Value::is_object) {
                complete_child(family, &mut child["properties"], version)?;
                let properties = child["properties"].take();
                job.add_child(family, child["name"].as_str().unwrap_or("Transformation"), properties);
            }
        }
        let start = json!({
            "outputStartMode": body["properties"]["outputStartMode"],
            "outputStartTime": body["properties"]["outputStartTime"],
        });
        write_settings(&mut job, body, &old["identity"], &self.settings)?;
        for (key, child) in &job.children {
            if existing.is_none_or(|existing| !existing.children.contains_key(key)) {
                admit_name(&child.name)?;
            }
            job.admit(&key.0, &child.properties)?;
        }
        // The specification has `outputStartMode` in a PUT for starting the job at once.
        if starts && start["outputStartMode"].is_string() {
            job.start(start)?;
        }
        let response = Response::ok(job.show("inputs,outputs,functions,transformation")).with("etag", &job.etag);
        self.jobs.insert(key, job);
        Ok(response)
    }
}

/// What says which job this is and how it last ran. It is no setting, so a write does not store it.
const RUN_PROPERTIES: [&str; 7] = [
    "jobId",
    "jobState",
    "createdDate",
    "provisioningState",
    "outputStartMode",
    "outputStartTime",
    "lastOutputEventTime",
];

const CHOICES: [(&str, &[&str]); 5] = [
    ("compatibilityLevel", &["1.0", "1.1", "1.2"]),
    ("contentStoragePolicy", &["SystemAccount", "JobStorageAccount"]),
    ("eventsOutOfOrderPolicy", &["Adjust", "Drop"]),
    ("jobType", &["Cloud", "Edge"]),
    ("outputErrorPolicy", &["Stop", "Drop"]),
];

/// Takes a body's tags, identity and settings. It cannot change children.
fn write_settings(job: &mut Job, mut body: Value, old_identity: &Value, settings: &Settings) -> Outcome<()> {
    let tags = body["tags"].as_object().into_iter().flatten();
    for (name, value) in tags {
        if settings.allowed_tags.as_ref().is_some_and(|allowed| !allowed.contains(name)) {
            return Err(Response::arm_error(
                403,
                "RequestDisallowedByPolicy",
                "The resource was disallowed by policy.",
            ));
        }
        if value.as_str().is_none_or(|text| text.len() > 256) {
            return Err(Response::arm_error(
                400,
                "InvalidTagValueLength",
                "A tag value must be at most 256 characters.",
            ));
        }
    }
    for (name, choices) in CHOICES {
        if body["properties"][name].as_str().is_some_and(|given| !choices.contains(&given)) {
            return Err(Response::bad_request(&format!("The value of '{name}' is invalid.")));
        }
    }
    if body["identity"]["type"] == "None" {
        return Err(Response::bad_request("The identity type 'None' is invalid."));
    }
    if body["tags"].is_object() {
        job.document["tags"] = body["tags"].take();
    }
    if body["identity"].is_object() {
        let mut identity = body["identity"].take();
        if identity["type"] == "SystemAssigned" {
            identity["principalId"] = old_identity["principalId"].as_str().map_or_else(guid, String::from).into();
            identity["tenantId"] = TENANT.into();
        }
        let assigned = identity.get_mut("userAssignedIdentities").and_then(Value::as_object_mut);
        for (id, assigned) in assigned.into_iter().flatten() {
            *assigned = assigned_identity(id);
        }
        job.document["identity"] = identity;
    }
    if let Some(properties) = body["properties"].as_object_mut() {
        properties.retain(|name, _| {
            let name = name.as_str();
            !RUN_PROPERTIES.contains(&name) && !FAMILIES.contains(&name) && !["transformation", "etag"].contains(&name)
        });
    }
    merge(&mut job.document["properties"], &body["properties"]);
    documents::fill_job(&mut job.document["properties"]);
    job.etag = guid();
    if body["properties"]["jobStorageAccount"].is_object() {
        job.admit_identity_user(&job.document["properties"]["jobStorageAccount"])?;
    }
    Ok(())
}

struct JobCall<'a> {
    job: &'a mut Job,
    request: &'a Request,
    version: String,
    settings: &'a Settings,
}

impl JobCall<'_> {
    fn route(mut self, path: &[&str], child_name: &str) -> Outcome {
        let body = self.request.json();
        let operation = match (self.request.method.as_str(), path) {
            ("GET", []) => return Ok(self.get()),
            ("PATCH", []) => return self.patch(body),
            ("GET", [.., "operationresults", id]) => return self.poll(id),
            ("GET", [family]) if FAMILIES.contains(family) => {
                return Ok(self.list(family));
            }
            ("GET", ["providers", "microsoft.insights", "metrics"]) => {
                let metric = self.job.errors_metric(&self.request.query("timespan").unwrap_or_default());
                return metric
                    .map(Response::ok)
                    .ok_or_else(|| Response::arm_error(400, "BadRequest", "The timespan is invalid."));
            }
            (_, [family, _]) if FAMILIES.contains(family) || *family == "transformations" => {
                return self.child(family, child_name, body);
            }
            ("POST", ["start"]) => self.job.start(body)?,
            ("POST", ["stop"]) => self.job.stop()?,
            ("POST", ["scale"]) => self.job.scale(&body["streamingUnits"])?,
            ("POST", ["functions", _, "test"]) => {
                let error = json!({ "code": "BadRequest", "message": "JavaScript functions cannot be tested.", "details": null });
                self.job.begin(Duration::ZERO, Response::ok(json!({ "status": "TestFailed", "error": error })))
            }
            ("POST", [family @ ("inputs" | "outputs"), name, "test"]) => self.test(family, name, &body)?,
            _ => return Err(not_found()),
        };
        Ok(self.pending(&operation))
    }

    fn shown(&self, expand: &str) -> Response {
        Response::ok(self.job.show(expand)).with("etag", &self.job.etag)
    }

    /// `$select=*` adds each child's conditions.
    fn list(&self, family: &str) -> Response {
        let mut children = self.job.list(family).as_array().cloned().unwrap_or_default();
        for child in children.iter_mut().filter(|_| self.request.query("$select").as_deref() == Some("*")) {
            let name = child["name"].as_str().unwrap_or_default().to_lowercase();
            if let Some(conditions) = self.job.conditions.get(&(family.into(), name)) {
                child["properties"]["diagnostics"] = json!({ "conditions": conditions });
            }
        }
        page(children, self.request, self.settings)
    }

    /// The body is merged over the saved child, and nothing is saved. A failure ends in 200 too.
    fn test(&mut self, family: &str, name: &str, body: &Value) -> Outcome<String> {
        if !self.settings.switches.tests_while_running {
            self.job.require_writable("Test")?;
        }
        let mut properties = self.job.child(family, name).cloned().unwrap_or_default();
        merge(&mut properties, &body["properties"]);
        complete_child(family, &mut properties, &self.version)?;
        let source = &properties["datasource"]["properties"];
        if uses_identity(source) && !self.settings.switches.tests_with_identity {
            return Err(Response::bad_request("A connection with a managed identity cannot be tested."));
        }
        let firewall = Some("The connection timed out.".to_string()).filter(|_| self.settings.is_behind_firewall);
        let result = match firewall.or(self.job.cannot_reach(source)) {
            None => json!({ "status": "TestSucceeded", "error": null, "diagnostics": null }),
            Some(reason) => {
                json!({ "status": "TestFailed", "error": { "code": "BadArgument", "message": reason, "details": null } })
            }
        };
        Ok(self.job.begin(self.settings.test_takes, Response::ok(result)))
    }

    /// A job that has run points at the operation that started it.
    fn get(&self) -> Response {
        let shown = self.shown(&self.request.query("$expand").unwrap_or_default());
        match &self.job.last_start {
            Some(operation) => shown.with("azure-asyncoperation", self.operation_url(operation)),
            None => shown,
        }
    }

    fn patch(&mut self, body: Value) -> Outcome {
        check_etag(self.request, Some(&self.job.etag))?;
        let tags_alone = body.as_object().is_some_and(|fields| fields.keys().all(|name| name == "tags"));
        if !(tags_alone && self.settings.switches.live_tags) {
            self.job.require_writable("Write")?;
        }
        let mut changed = self.job.clone();
        write_settings(&mut changed, body, &self.job.document["identity"], self.settings)?;
        *self.job = changed;
        Ok(self.shown(""))
    }

    /// Its signature is new each time.
    fn operation_url(&self, operation: &str) -> String {
        format!(
            "{}{}/OperationResults/{operation}?api-version={}&s={}",
            self.settings.poll_origin.clone().unwrap_or_else(|| self.request.origin()),
            self.job.document["id"].as_str().unwrap_or_default(),
            self.version,
            guid()
        )
    }

    fn pending(&self, operation: &str) -> Response {
        let header = if self.settings.async_operations { "azure-asyncoperation" } else { "location" };
        Response::new(202, Value::Null).with(header, self.operation_url(operation)).with("retry-after", "10")
    }

    fn poll(&self, id: &str) -> Outcome {
        let operation =
            self.job.operations.get(id).filter(|_| self.request.query("s").is_some()).ok_or_else(not_found)?;
        let done = operation.done_at <= Instant::now();
        Ok(match (self.settings.async_operations, done, operation.outcome.status) {
            (false, false, _) => self.pending(id),
            (false, true, _) => operation.outcome.clone(),
            (true, false, _) => Response::ok(json!({ "status": "InProgress" })),
            (true, true, 200) if operation.outcome.body.is_null() => Response::ok(json!({ "status": "Succeeded" })),
            (true, true, 200) => operation.outcome.clone(),
            (true, true, _) => Response::ok(json!({ "status": "Failed", "error": operation.outcome.body })),
        })
    }

    fn child(&mut self, family: &str, name: &str, mut body: Value) -> Outcome {
        let key = (family.to_string(), name.to_lowercase());
        let existing = self.job.children.get(&key).cloned();
        let method = self.request.method.as_str();
        if method != "GET" {
            check_etag(self.request, existing.as_ref().map(|child| child.etag.as_str()))?;
            self.job.require_writable("Write")?;
        }
        let mut properties = match (method, &existing) {
            ("GET", Some(_)) => return Ok(self.shown_child(&key)),
            ("DELETE", _) => {
                return Ok(Response::new(if self.job.remove_child(family, name) { 200 } else { 204 }, Value::Null));
            }
            ("PUT", None) if family == "transformations" && self.job.transformation().is_some() => {
                return Err(Response::bad_request("A job can have only one transformation."));
            }
            ("PUT", _) => body["properties"].take(),
            ("PATCH", Some(child)) => {
                let mut properties = child.properties.clone();
                merge(&mut properties, &body["properties"]);
                properties
            }
            _ => return Err(Response::service_error(404, "NotFound", &format!("'{name}' does not exist in the job."))),
        };
        complete_child(family, &mut properties, &self.version)?;
        if existing.is_none() {
            admit_name(name)?;
        }
        self.job.admit(family, &properties)?;
        self.job.add_child(family, existing.as_ref().map_or(name, |child| &child.name), properties);
        Ok(self.shown_child(&key))
    }

    fn shown_child(&self, key: &(String, String)) -> Response {
        let child = &self.job.children[key];
        Response::ok(self.job.show_child(&key.0, child, false)).with("etag", &child.etag)
    }
}
