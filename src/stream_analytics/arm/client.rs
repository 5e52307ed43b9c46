//! The client for one job, and its requests that read and write the job.

use std::sync::Arc;

use serde_json::{Value as Json, json};
use url::Url;

use super::live::{LiveJob, Tags};
use super::request::{self, ChildWrite, TransformationWrite};
use crate::clients::azure::{self, Arm, Method, Precondition, Priority, ReadReservation, Request, RequestGuard};
use crate::stream_analytics::error::{Error, Step};
use crate::stream_analytics::id::JobId;
use crate::stream_analytics::schema::family::Family;
use crate::stream_analytics::schema::field::{Field, Named};
use crate::stream_analytics::schema::kinds::{AUTHENTICATION, REFERENCE_TABLE};
use crate::stream_analytics::spec::compare::normalize_location;
use crate::stream_analytics::spec::{ChildId, Definition, Spec};

pub(super) const STABLE_API: &str = "2020-03-01";
/// Documents are read and written in this version because it has every kind. azurerm uses it for jobs and outputs too.
pub const PREVIEW_API: &str = "2021-10-01-preview";

/// The version in which a child is written, and so also tested.
///
/// Only the stable version has a SQL reference input's `table`, but it refuses `Msi` there. The input works without a
/// table, because its queries name theirs.
pub(super) fn api_version_for(id: &ChildId, definition: &Definition) -> &'static str {
    let has_reference_table = id.family == Family::Inputs && definition.values[&REFERENCE_TABLE].is_set();
    let uses_identity = definition.values[&AUTHENTICATION].is("Msi");
    if has_reference_table && !uses_identity { STABLE_API } else { PREVIEW_API }
}

type AzureResult<T> = Result<T, azure::Error>;

/// Sends the requests about one job.
///
/// The methods that change an existing job's definition or state take a guard. It is asked before each attempt of the
/// request, and can withhold it.
#[derive(Clone)]
pub struct Client {
    pub arm: Arm,
    pub id: JobId,
}

impl Client {
    /// A client for another job, on the same connection.
    pub fn for_job(&self, id: JobId) -> Self {
        Self { arm: self.arm.clone(), id }
    }

    /// A request to the job's URL, with `subpath` appended to it.
    pub(super) fn request(&self, method: Method, subpath: &[&str], api_version: &str) -> Request {
        let job_path = self.id.segments();
        let path = job_path.iter().chain(subpath).copied();
        Request::new(method, self.arm.url(path, api_version))
    }

    /// The URL of an action that needs no job, in the job's region.
    pub fn regional_url(&self, location: &str, action: &str) -> Url {
        let location = normalize_location(location);
        let service = ["subscriptions", &self.id.subscription, "providers", "Microsoft.StreamAnalytics"];
        self.arm.url(service.into_iter().chain(["locations", &location, action]), PREVIEW_API)
    }

    /// Keeps this many reads of jobs for urgent requests.
    pub fn reserve_reads(&self, reads: u32) -> ReadReservation {
        self.arm.reserve_reads(&self.request(Method::Get, &[], PREVIEW_API).url, reads)
    }

    /// The jobs of a subscription or of one resource group, each with a client for it. Their children are not read.
    pub async fn list(
        arm: &Arm,
        subscription: &str,
        resource_group: Option<&str>,
    ) -> AzureResult<Vec<(Self, LiveJob)>> {
        let mut path = vec!["subscriptions", subscription];
        if let Some(name) = resource_group {
            path.extend(["resourceGroups", name]);
        }
        path.extend(["providers", "Microsoft.StreamAnalytics", "streamingjobs"]);

        let mut jobs = Vec::new();
        for document in arm.list(arm.url(path, PREVIEW_API)).await? {
            if let Some(id) = document["id"].as_str().and_then(|id| id.parse().ok()) {
                jobs.push((Self { arm: arm.clone(), id }, LiveJob::new(document, None)));
            }
        }
        Ok(jobs)
    }

    /// Like [`Client::read`], but a job that does not exist is `None`.
    pub async fn find(&self) -> Result<Option<LiveJob>, Error> {
        match self.read().await {
            Ok(job) => Ok(Some(job)),
            Err(Error::Gone) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Reads the job with its query and all its children, in one request.
    pub async fn read(&self) -> Result<LiveJob, Error> {
        self.read_with_priority(Priority::Normal).await
    }

    pub async fn read_with_priority(&self, priority: Priority) -> Result<LiveJob, Error> {
        let mut request = Request { priority, ..self.request(Method::Get, &[], PREVIEW_API) };
        request.url.query_pairs_mut().append_pair("$expand", "inputs,outputs,functions,transformation");
        match self.arm.send(request).await {
            Ok(reply) if reply.body["properties"].is_object() => Ok(LiveJob::new(reply.body, reply.etag)),
            Ok(_) => Err(Error::Azure(Step::Read, azure::Error::NoAnswer("the answer is not a job".into()))),
            Err(error) if error.is_not_found() => Err(Error::Gone),
            Err(error) => Err(Error::Azure(Step::Read, error)),
        }
    }

    /// Sends the request and waits for its operation to end. Deleting what does not exist counts as a success.
    async fn send_and_wait(&self, request: Request) -> AzureResult<()> {
        let is_deletion = request.method == Method::Delete;
        let reply = match self.arm.send(request).await {
            Ok(reply) => reply,
            Err(error) if is_deletion && error.is_not_found() => return Ok(()),
            Err(error) => return Err(error),
        };
        self.arm.wait_for_result(reply).await?;
        Ok(())
    }

    async fn write(
        &self,
        method: Method,
        subpath: &[&str],
        body: Option<Json>,
        guard: Arc<dyn RequestGuard>,
    ) -> AzureResult<()> {
        let request = Request { body, guard: Some(guard), ..self.request(method, subpath, PREVIEW_API) };
        self.send_and_wait(request).await
    }

    /// Creates the job with all its children. If the job exists, the failure is `Changed`.
    ///
    /// The tags and properties that `spec` does not describe are taken from `template`.
    pub async fn create(&self, spec: &Spec, template: &LiveJob) -> AzureResult<()> {
        let request = Request {
            body: Some(request::whole_job(spec, template)),
            precondition: Precondition::Absent,
            ..self.request(Method::Put, &[], PREVIEW_API)
        };
        self.send_and_wait(request).await
    }

    pub async fn delete(&self, guard: Arc<dyn RequestGuard>) -> AzureResult<()> {
        self.write(Method::Delete, &[], None, guard).await
    }

    /// Replaces the job and all its children. A child that `spec` does not have is deleted.
    pub async fn write_whole_job(&self, spec: &Spec, live: &LiveJob, guard: Arc<dyn RequestGuard>) -> AzureResult<()> {
        self.write(Method::Put, &[], Some(request::whole_job(spec, live)), guard).await
    }

    pub async fn write_settings(
        &self,
        fields: &[&Field],
        spec: &Spec,
        guard: Arc<dyn RequestGuard>,
    ) -> AzureResult<()> {
        self.write(Method::Patch, &[], Some(request::settings(fields, spec)), guard).await
    }

    pub async fn write_transformation(
        &self,
        spec: &Spec,
        live: &LiveJob,
        guard: Arc<dyn RequestGuard>,
    ) -> AzureResult<()> {
        let TransformationWrite { name, body } = request::transformation(spec, live);
        self.write(Method::Put, &["transformations", &name], Some(body), guard).await
    }

    pub async fn write_child(
        &self,
        id: &ChildId,
        definition: &Definition,
        live: &LiveJob,
        guard: Arc<dyn RequestGuard>,
    ) -> AzureResult<()> {
        let ChildWrite { method, body } = request::child(id, definition, live);
        let request = Request {
            body: Some(body),
            guard: Some(guard),
            ..self.request(method, &[id.family.name(), &id.name], api_version_for(id, definition))
        };
        self.send_and_wait(request).await
    }

    pub async fn delete_child(&self, id: &ChildId, guard: Arc<dyn RequestGuard>) -> AzureResult<()> {
        self.write(Method::Delete, &[id.family.name(), &id.name], None, guard).await
    }

    /// Replaces all tags, and returns a copy of `live` that has the new ones. If the job has changed since `live` was read,
    /// the failure is `Changed`.
    pub async fn set_tags(&self, live: &LiveJob, user_tags: &Tags, marker: Option<&str>) -> AzureResult<LiveJob> {
        let tags = request::tags(user_tags, marker);
        let request = Request {
            body: Some(json!({ "tags": tags })),
            precondition: live.etag.clone().map_or(Precondition::None, Precondition::Unchanged),
            priority: Priority::Urgent,
            ..self.request(Method::Patch, &[], PREVIEW_API)
        };
        let reply = self.arm.send(request).await?;

        let mut updated = live.clone();
        updated.etag = reply.etag;
        // Azure Policy may have added tags, or changed their values.
        updated.document["tags"] = if reply.body["tags"].is_object() { reply.body["tags"].clone() } else { tags };
        Ok(updated)
    }
}
