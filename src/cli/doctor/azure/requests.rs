//! Plain requests to ARM. A probe must see Azure's own answer, so it does not go through a rollout's safeguards.

use std::time::Duration;

use serde_json::{Value, json};
use sluice::clients::azure::{self, Arm, Method, Request};
use sluice::stream_analytics::arm::{Client, PREVIEW_API};
use url::Url;

const READ_TIMEOUT: Duration = Duration::from_secs(30);
const OPERATION_TIMEOUT: Duration = Duration::from_secs(600);

/// For a check, which should not wait through the minutes for which a request is retried.
pub async fn with_timeout<T>(request: impl Future<Output = Result<T, azure::Error>>) -> Result<T, azure::Error> {
    within(READ_TIMEOUT, request).await
}

async fn within<T>(limit: Duration, request: impl Future<Output = Result<T, azure::Error>>) -> Result<T, azure::Error> {
    let no_answer = |_| azure::Error::NoAnswer(format!("Azure gave no answer in {} s", limit.as_secs()));
    tokio::time::timeout(limit, request).await.map_err(no_answer)?
}

/// Sends a request, and returns the result of its operation.
pub async fn send(arm: &Arm, method: Method, url: Url, body: Option<Value>) -> Result<Value, azure::Error> {
    let request = Request { body, ..Request::new(method, url) };
    within(OPERATION_TIMEOUT, async { arm.wait_for_result(arm.send(request).await?).await }).await
}

/// Sends a request, and does not wait for its operation.
pub async fn begin(arm: &Arm, method: Method, url: Url, body: Option<Value>) -> Result<(), azure::Error> {
    arm.send(Request { body, ..Request::new(method, url) }).await?;
    Ok(())
}

/// The URL of the job, or of what `path` names below it.
pub fn job_url(job: &Client, path: &[&str]) -> Url {
    job.arm.url(job.id.segments().iter().chain(path).copied(), PREVIEW_API)
}

/// The job's document, with its outputs.
pub async fn read_document(job: &Client) -> Result<Value, azure::Error> {
    let mut url = job_url(job, &[]);
    url.query_pairs_mut().append_pair("$expand", "outputs");
    send(&job.arm, Method::Get, url, None).await
}

/// Compiles a query that has one input, called `source`.
pub async fn compile(job: &Client, location: &str, query: &str) -> Result<Value, azure::Error> {
    let inputs = json!([{ "name": "source", "type": "Stream" }]);
    let body =
        json!({ "query": query, "jobType": "Cloud", "compatibilityLevel": "1.2", "inputs": inputs, "functions": [] });
    with_timeout(send(&job.arm, Method::Post, job.regional_url(location, "compileQuery"), Some(body))).await
}
