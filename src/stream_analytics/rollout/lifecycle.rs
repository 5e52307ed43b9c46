//! Creating and deleting a job.

use serde_json::json;

use crate::azure::{Method, Precondition};
use crate::stream_analytics::arm::observe::{adopt, observe};
use crate::stream_analytics::arm::request::{self, Request};
use crate::stream_analytics::arm::start::Start;
use crate::stream_analytics::rollout::driver::{Outcome, writable};
use crate::stream_analytics::rollout::policy::Policy;
use crate::stream_analytics::schema::field::Class;
use crate::stream_analytics::spec::change::{self, Change, Step};
use crate::stream_analytics::{Context, Error, Live, Spec};

/// `Err` means that no job was made. A job that was made and would not start is an [`Outcome`] with an error.
pub async fn create(cx: &Context, spec: &Spec, policy: &Policy, first_start: &Start) -> Result<Outcome, String> {
    let clean = |error: Error| change::redact(&error.to_string(), &[spec]);
    let mut live = put(cx, spec).await.map_err(clean)?;
    let mut error = None;
    if policy.runs_after_apply(false) {
        match cx.wait("starting the job", cx.client.start(&first_start.resuming(&live))).await {
            Ok(started) => live = started,
            Err(failure) => {
                error = Some(clean(failure));
                live = cx.client.read().await.unwrap_or(live);
            }
        }
    }
    Ok(Outcome { spec: observe(&cx.client.id, spec, &live), live: Some(live), error, warnings: Vec::new() })
}

async fn put(cx: &Context, spec: &Spec) -> Result<Live, Error> {
    let id = &cx.client.id;
    let exists = || {
        Error::Refused(format!(
            "The job {} already exists. To manage it with this resource, import it:\n\n  terraform import ADDRESS '{id}'",
            id.name
        ))
    };
    if cx.client.find().await?.is_some() {
        return Err(exists());
    }
    let nothing = Live { document: json!({}), etag: None };
    writable(&Change { steps: vec![Step::Whole], ..Change::default() }, spec, spec, &nothing)?;
    let request = request::for_step(&Step::Whole, spec, &nothing);
    let sent =
        async { cx.client.send(&request, Precondition::Absent).await.map_err(Error::during("creating the job")) };
    let Err(error) = cx.wait("creating the job", sent).await else { return cx.client.read().await };
    // The job may be ours after all: a retry after a lost answer gets 412.
    match cx.client.find().await {
        Ok(Some(live)) if Change::between(&adopt(id, spec, &live), spec).class() == Class::None => Ok(live),
        Ok(Some(_)) => Err(exists()),
        _ => Err(error),
    }
}

pub async fn delete(cx: &Context, policy: &Policy) -> Result<(), Error> {
    let live = match cx.await_turn().await {
        Err(Error::Gone) => return Ok(()),
        live => live?,
    };
    if live.state().is_running() {
        policy.permit_stop(&cx.client.id, "destroying it").map_err(Error::Refused)?;
    }
    let request = Request { method: Method::Delete, path: Vec::new(), body: None };
    let sent = async { cx.client.send(&request, Precondition::None).await.map_err(Error::during("deleting the job")) };
    cx.wait("deleting the job", sent).await?;
    cx.notes.set_marker(&cx.client.id, None);
    Ok(())
}
