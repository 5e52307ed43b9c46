//! The experiments on a scratch job. Its input and output name a storage account that does not exist, so it can neither
//! read nor write an event.

use std::time::Duration;

use serde_json::{Value, json};
use sluice::clients::azure::{self, FailureKind, Method};
use sluice::stream_analytics::arm::{JobState, LiveJob};
use sluice::stream_analytics::time::{DAY, to_rfc3339};
use sluice::text::random_id;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::facts::{Answer, INTERRUPTED, Unanswered, is_refused};
use super::requests::{begin, job_url, read_document, send};
use super::scratch::{Kind, Scratch};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How long a job's state, or a new lock, may lag behind its request.
const MAX_LAG: Duration = Duration::from_secs(10);
const STOP_TIMEOUT: Duration = Duration::from_secs(300);
const NO_LAST_OUTPUT: Unanswered = Unanswered::Because("The scratch job got no last output from a start and a stop.");

pub struct ScratchJob<'a> {
    pub scratch: &'a mut Scratch,
    pub interrupted: &'a CancellationToken,
    /// The body of a PUT of the job.
    pub definition: Value,
}

/// The scratch job has the region and the tags of the user's, because Azure Policy may ask for those.
pub fn definition_beside(users_job: &LiveJob) -> Value {
    let mut input = blob_properties();
    input["type"] = "Stream".into();
    json!({
        "location": users_job.location(),
        "tags": users_job.tags(),
        "identity": { "type": "SystemAssigned" },
        "properties": {
            "sku": { "name": "Standard" },
            "compatibilityLevel": "1.2",
            "inputs": [{ "name": "source", "properties": input }],
            "outputs": [{ "name": "sink", "properties": blob_properties() }],
            "transformation": { "name": "main", "properties": { "query": "SELECT * INTO sink FROM source", "streamingUnits": 1 } },
        },
    })
}

fn blob_properties() -> Value {
    let account = json!({ "accountName": format!("sluice{}", &random_id()[..18]), "accountKey": "bm8ga2V5" });
    json!({
        "datasource": {
            "type": "Microsoft.Storage/Blob",
            "properties": { "storageAccounts": [account], "container": "none", "pathPattern": "" },
        },
        "serialization": { "type": "Json", "properties": { "encoding": "UTF8" } },
    })
}

/// One of the user's outputs, changed to sign in with the job's identity. It names a sink that exists, on which the
/// scratch job has no role.
pub fn output_with_identity(users_document: &Value) -> Value {
    let mut outputs =
        users_document["properties"]["outputs"].as_array().into_iter().flatten().map(|output| &output["properties"]);
    let can_use_identity = |output: &&Value| {
        let mode = output["datasource"]["properties"]["authenticationMode"].as_str();
        matches!(mode, Some("Msi" | "ConnectionString")) && output["datasource"]["type"] != "PowerBI"
    };
    let model = outputs.find(can_use_identity).cloned().unwrap_or_else(blob_properties);
    let mut output =
        json!({ "properties": { "datasource": model["datasource"], "serialization": model["serialization"] } });
    output["properties"]["datasource"]["properties"]["authenticationMode"] = "Msi".into();
    output
}

// The experiments. Those that start the job must come before `write_needs_role`, which may give it a real output.
impl ScratchJob<'_> {
    pub async fn tests_validate(&mut self) -> Answer {
        let mut invalid = json!({ "properties": blob_properties() });
        invalid["properties"]["sizeWindow"] = 100.into();
        let write = self.send(Method::Put, &["outputs", "invalid"], Some(invalid.clone())).await;
        if !is_refused(write, &[FailureKind::Invalid])? {
            return Err(Unanswered::Because("Azure took the definition that it was expected to refuse."));
        }
        match self.send(Method::Post, &["outputs", "invalid", "test"], Some(invalid)).await {
            Ok(result) => Ok(azure::Error::reason(&result).to_lowercase().contains("window")),
            refused => is_refused(refused, &[FailureKind::Invalid]),
        }
    }

    pub async fn resumes_without_output(&mut self) -> Answer {
        // A run that begins tomorrow writes nothing. Its stop sets the time of the last output all the same.
        let tomorrow = to_rfc3339(self.scratch.job.arm.unix_now() + DAY);
        self.begin_start(json!({ "outputStartMode": "CustomTime", "outputStartTime": tomorrow })).await?;
        self.stop_once_started().await?;
        self.read().await?.last_output_time().ok_or(NO_LAST_OUTPUT)?;

        let start = self.begin_start(json!({ "outputStartMode": "LastOutputEventTime" })).await;
        if is_refused(start, &[FailureKind::NoOutputYet])? {
            return Ok(false);
        }
        if !self.stop_once_started().await? {
            return Err(Unanswered::Because("Azure took the start, and the scratch job did not start."));
        }
        Ok(true)
    }

    pub async fn put_clears_last_output(&mut self) -> Answer {
        self.read().await?.last_output_time().ok_or(NO_LAST_OUTPUT)?;
        self.scratch.put(Kind::Job, self.definition.clone()).await?;
        Ok(self.read().await?.last_output_time().is_none())
    }

    pub async fn put_starts_job(&mut self) -> Answer {
        let mut definition = self.definition.clone();
        definition["properties"]["outputStartMode"] = "JobStartTime".into();
        let job = &self.scratch.job;
        begin(&job.arm, Method::Put, job_url(job, &[]), Some(definition)).await?;
        self.stop_once_started().await
    }

    pub async fn tests_with_identity(&mut self, output: &Value) -> Answer {
        match self.send(Method::Post, &["outputs", "identity", "test"], Some(output.clone())).await {
            // The test was made, and the identity has no role.
            Err(error) if error.kind() == FailureKind::JobDenied => Ok(true),
            result => Ok(!is_refused(result, &[FailureKind::Invalid])?),
        }
    }

    pub async fn write_needs_role(&mut self, output: &Value) -> Answer {
        let write = self.send(Method::Put, &["outputs", "identity"], Some(output.clone())).await;
        is_refused(write, &[FailureKind::JobDenied])
    }

    pub async fn delete_lock_covers_children(&mut self) -> Answer {
        self.scratch.put(Kind::Lock, json!({ "properties": { "level": "CanNotDelete" } })).await?;
        self.pause(MAX_LAG).await?;
        is_refused(self.send(Method::Delete, &["outputs", "sink"], None).await, &[FailureKind::Locked])
    }

    pub async fn shows_assigned_principal(&mut self) -> Answer {
        self.scratch.put(Kind::Identity, self.resource_with(json!({}))).await?;
        let mut definition = self.definition.clone();
        definition["identity"] =
            json!({ "type": "UserAssigned", "userAssignedIdentities": { self.scratch.id_of(Kind::Identity): {} } });
        self.scratch.put(Kind::Job, definition).await?;
        Ok(self.read().await?.principal().is_some())
    }

    pub async fn shows_subnet(&mut self) -> Answer {
        let addresses = "10.255.255.0/24";
        let delegation =
            json!({ "name": "job", "properties": { "serviceName": "Microsoft.StreamAnalytics/streamingJobs" } });
        let subnet =
            json!({ "name": "job", "properties": { "addressPrefix": addresses, "delegations": [delegation] } });
        let network = json!({ "addressSpace": { "addressPrefixes": [addresses] }, "subnets": [subnet] });
        self.scratch.put(Kind::Network, self.resource_with(network)).await?;

        let mut definition = self.definition.clone();
        definition["properties"]["subnetResourceId"] =
            format!("{}/subnets/job", self.scratch.id_of(Kind::Network)).into();
        self.scratch.put(Kind::Job, definition).await?;
        Ok(read_document(&self.scratch.job).await?["properties"]["subnetResourceId"].is_string())
    }
}

// The steps that they share.
impl ScratchJob<'_> {
    fn resource_with(&self, properties: Value) -> Value {
        json!({ "location": self.definition["location"], "tags": self.definition["tags"], "properties": properties })
    }

    async fn send(&self, method: Method, path: &[&str], body: Option<Value>) -> Result<Value, azure::Error> {
        send(&self.scratch.job.arm, method, job_url(&self.scratch.job, path), body).await
    }

    async fn read(&self) -> Answer<LiveJob> {
        Ok(LiveJob::new(read_document(&self.scratch.job).await?, None))
    }

    async fn state(&self) -> Answer<JobState> {
        Ok(self.read().await?.state())
    }

    async fn pause(&self, duration: Duration) -> Answer<()> {
        self.interrupted.run_until_cancelled(sleep(duration)).await.ok_or(INTERRUPTED)
    }

    /// The start cannot succeed without a storage account, so this does not wait for it.
    async fn begin_start(&self, request: Value) -> Result<(), azure::Error> {
        begin(&self.scratch.job.arm, Method::Post, job_url(&self.scratch.job, &["start"]), Some(request)).await
    }

    /// Waits for a start to show, and then stops the job. Returns false if none shows.
    async fn stop_once_started(&self) -> Answer {
        let began = Instant::now();
        while self.state().await?.is_at_rest() {
            if began.elapsed() > MAX_LAG {
                return Ok(false);
            }
            self.pause(POLL_INTERVAL).await?;
        }
        // The start may have failed by now, and the stop is then refused.
        is_refused(self.send(Method::Post, &["stop"], None).await, &[FailureKind::WrongJobState])?;
        while !self.state().await?.is_at_rest() {
            if began.elapsed() > STOP_TIMEOUT {
                return Err(Unanswered::Because("The scratch job did not stop."));
            }
            self.pause(POLL_INTERVAL).await?;
        }
        Ok(true)
    }
}
