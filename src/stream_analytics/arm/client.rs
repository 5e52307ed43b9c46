//! The requests that Sluice makes about one job.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use crate::azure::{self, Arm, Method, Precondition, Reply, poll_interval};
use crate::stream_analytics::arm::request::Request;
use crate::stream_analytics::arm::start::Start;
use crate::stream_analytics::{Error, JobId, Live, State, arm::codec};

const STABLE: &str = "2020-03-01";
/// Documents are read and written in the version that has every kind, as azurerm does for jobs and outputs.
const PREVIEW: &str = "2021-10-01-preview";

#[derive(Clone)]
pub struct Client {
    pub arm: Arm,
    pub id: JobId,
}

impl Client {
    /// The whole job, in one request.
    pub async fn find(&self) -> Result<Option<Live>, Error> {
        let mut url = self.arm.url(self.id.segments(), PREVIEW);
        url.query_pairs_mut().append_pair("$expand", "inputs,outputs,functions,transformation");
        let outcome = match self.arm.send(Method::Get, url, None, Precondition::None).await {
            Ok(reply) if reply.body["properties"].is_object() => {
                Ok(Some(Live { document: reply.body, etag: reply.etag }))
            }
            Ok(_) => Err(azure::Error::NoAnswer("the answer is not a job".into())),
            Err(error) if error.is_gone() => Ok(None),
            Err(error) => Err(error),
        };
        outcome.map_err(Error::during("reading the job"))
    }

    pub(crate) async fn read(&self) -> Result<Live, Error> {
        self.find().await?.ok_or(Error::Gone)
    }

    /// The job, once it is not between two states.
    pub(crate) async fn settled(&self) -> Result<Live, Error> {
        let began = Instant::now();
        loop {
            let live = self.read().await?;
            if !live.state().is_passing() {
                return Ok(live);
            }
            tokio::time::sleep(poll_interval(began.elapsed())).await;
        }
    }

    pub(crate) async fn send(&self, request: &Request, precondition: Precondition<'_>) -> Result<(), azure::Error> {
        let url = self.arm.url(self.id.segments().into_iter().chain(request.path.iter().map(String::as_str)), PREVIEW);
        match self.arm.send(request.method, url, request.body.as_ref(), precondition).await {
            Err(error) if request.method == Method::Delete && error.is_gone() => Ok(()),
            reply => self.arm.finish(reply?).await,
        }
    }

    /// Replaces all tags, unless the job has changed since `live`. Returns the new ETag.
    pub(crate) async fn set_tags(&self, live: &Live, tags: &Value) -> Result<Option<String>, azure::Error> {
        let precondition = live.etag.as_deref().map_or(Precondition::None, Precondition::Unchanged);
        let url = self.arm.url(self.id.segments(), PREVIEW);
        Ok(self.arm.send(Method::Patch, url, Some(&json!({ "tags": tags })), precondition).await?.etag)
    }

    /// [`Error::Contended`] if someone started the job again before we saw it at rest.
    pub(crate) async fn stop(&self, running: &Live) -> Result<Live, Error> {
        let stopped = |live: &Live| live.state().is_at_rest() || live.run() != running.run();
        let live = self.transition("stopping the job", "stop", None, stopped).await?;
        if live.state().is_at_rest() { Ok(live) } else { Err(Error::Contended) }
    }

    pub(crate) async fn start(&self, start: &Start) -> Result<Live, Error> {
        self.transition("starting the job", "start", Some(start.body()), |live| live.state().is_running()).await
    }

    pub(crate) async fn scale(&self, units: &Value) -> Result<Live, Error> {
        let path = format!("{}streamingUnits", crate::stream_analytics::schema::job::TRANSFORMATION);
        let scaled = |live: &Live| live.state().is_running() && codec::get(&live.document, &path) == units;
        self.transition("scaling the job", "scale", Some(json!({ "streamingUnits": units })), scaled).await
    }

    /// The job's own state decides the outcome. The operation only explains a failure: a retry after a lost answer
    /// gets 409 though all is well, and a poll can fail while the job starts.
    async fn transition(
        &self,
        step: &'static str,
        verb: &str,
        body: Option<Value>,
        arrived: impl Fn(&Live) -> bool,
    ) -> Result<Live, Error> {
        let url = self.arm.url(self.id.segments().into_iter().chain([verb]), STABLE);
        let operation =
            async { self.arm.finish(self.arm.send(Method::Post, url, body.as_ref(), Precondition::None).await?).await };
        let outcome = operation.await;
        // Without a verdict from Azure, the state may simply not have moved yet.
        let mut patience = if outcome.as_ref().is_err_and(|error| error.status().is_some()) { 0 } else { 10 };
        loop {
            let live = self.settled().await?;
            let state: State = live.state();
            if arrived(&live) {
                return Ok(live);
            } else if patience == 0 || state.is_failed() {
                return Err(outcome.map_or_else(Error::during(step), |()| Error::WrongState { step, state: state.0 }));
            }
            patience -= 1;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// The compiler's complaints about a query.
    pub(crate) async fn compile(&self, location: &str, body: &Value) -> Result<Vec<String>, azure::Error> {
        let location = codec::location(location);
        let path = [
            "subscriptions",
            &self.id.subscription,
            "providers",
            "Microsoft.StreamAnalytics",
            "locations",
            &location,
            "compileQuery",
        ];
        let Reply { body, .. } =
            self.arm.send(Method::Post, self.arm.url(path, PREVIEW), Some(body), Precondition::None).await?;
        let describe = |error: &Value| {
            let message = error["message"].as_str().unwrap_or("no reason given");
            error["startLine"].as_u64().map_or_else(|| message.into(), |line| format!("line {line}: {message}"))
        };
        Ok(codec::items(&body["errors"]).iter().map(describe).collect())
    }
}
