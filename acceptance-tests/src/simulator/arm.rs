//! Finds the route of a request to ARM, and serves those that list, make and delete jobs.

use serde_json::{Value, json};

use super::access::admit_name;
use super::azure::Azure;
use super::documents::{self, PREVIEW, complete_child};
use super::http::{Outcome, Request, Response, check_etag, not_found, page};
use super::job::{FAMILIES, Job, guid, timestamp};
use super::job_routes::JobCall;
use super::job_settings::{RUN_PROPERTIES, assigned_identity, write_settings};
use super::tenant::{SUBSCRIPTION, TENANT};
use super::{compiler, connection_test};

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
        if let [_, _, "resourcegroups", group, "providers", "microsoft.resources", "deployments", name] = lower[..] {
            return self.deployment(group, name, request);
        }
        if ["diagnosticsettings", "userassignedidentities", "virtualnetworks"].iter().any(|kind| lower.contains(kind)) {
            return self.plain_resource(lower.join("/"), request);
        } else if let ("GET", ["subscriptions", id]) = (request.method.as_str(), &lower[..]) {
            return Ok(Response::ok(json!({ "id": request.url.path(), "subscriptionId": id, "tenantId": TENANT })));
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
            (
                "POST",
                ["providers", "microsoft.streamanalytics", "locations", _, test @ ("testinput" | "testoutput")],
            ) if version == PREVIEW => self.test_without_job(test.trim_start_matches("test"), request),
            ("GET", ["providers", "microsoft.streamanalytics", "locations", _, "operationresults", operation]) => {
                self.test_results.get(*operation).cloned().map(Response::ok).ok_or_else(not_found)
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
                    ("DELETE", [_]) => Ok(Response::new(if self.delete_job(&key) { 200 } else { 204 }, Value::Null)),
                    (_, [_, below @ ..]) => {
                        if below == ["inputs"] {
                            self.skip_time_after_start(&key);
                        }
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

    /// `kind` is `input` or `output`.
    fn test_without_job(&mut self, kind: &str, request: &Request) -> Outcome {
        let result = connection_test::result_without_job(kind, &request.json(), &self.settings)?;
        let operation = guid();
        let location = request.url.join(&format!("OperationResults/{operation}?api-version={PREVIEW}")).unwrap();
        self.test_results.insert(operation, result);
        Ok(Response::new(202, Value::Null).with("location", location).with("retry-after", "10"))
    }

    /// A resource that is only kept, for configurations and probes that have one beside a job.
    fn plain_resource(&mut self, key: String, request: &Request) -> Outcome {
        if request.method == "PUT" {
            let (id, name) = (request.url.path(), key.rsplit('/').next());
            self.plain_resources
                .insert(key.clone(), json!({ "id": id, "name": name, "properties": request.json()["properties"] }));
        } else if request.method == "DELETE" {
            return Ok(Response::new(self.plain_resources.remove(&key).map_or(204, |_| 200), Value::Null));
        }
        self.plain_resources.get(&key).cloned().map(Response::ok).ok_or_else(not_found)
    }

    fn list_jobs(&self, prefix: &str, request: &Request) -> Response {
        let listed = self.jobs.iter().filter(|(key, _)| key.starts_with(prefix)).map(|(_, job)| {
            let mut shown = job.show("");
            shown["properties"]["etag"] = job.etag.as_str().into();
            shown
        });
        page(listed.collect(), request, self.settings.page_size)
    }

    /// Creates a job, or replaces one together with all its children.
    fn put_job(&mut self, key: String, group: &str, name: &str, request: &Request, version: &str) -> Outcome {
        let (existing, mut body) = (self.jobs.get(&key), request.json());
        check_etag(request, existing.map(|job| job.etag.as_str()))?;
        existing.map_or(Ok(()), |job| job.require_writable("Write"))?;
        let (Some(location), true) = (body["location"].as_str(), body["properties"]["sku"].is_object()) else {
            return Err(Response::bad_request("'location' and 'properties.sku' are required."));
        };
        let mut job = existing.cloned().unwrap_or_else(|| Job::new(&self.settings, self.clock));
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
        write_settings(&mut job, body, &old, &self.settings)?;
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
