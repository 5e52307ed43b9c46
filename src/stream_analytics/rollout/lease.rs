//! Holding a job through its marker, so that two applies never work on it at once.
//!
//! Every write of the marker is conditional on the job's ETag. A holder calls [`Context::await_turn`], then
//! [`Lease::claim`], works inside [`Context::renewing`], and ends with [`Lease::start`] or [`Lease::leave`].

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Map, Value};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::azure::{self, poll_interval};
use crate::stream_analytics::arm::start::Start;
use crate::stream_analytics::rollout::marker::{Marker, TAG};
use crate::stream_analytics::{Client, Error, Live, Notes};

/// How long a killed apply keeps other holders out. Long enough to outlast throttling and clocks that differ.
const TERM: Duration = Duration::from_secs(300);
const RENEWAL: Duration = Duration::from_secs(60);

/// Wall time that moves with tokio's clock, which a test can pause.
#[derive(Clone, Copy)]
pub struct Clock(SystemTime, Instant);

impl Default for Clock {
    fn default() -> Self {
        Self(SystemTime::now(), Instant::now())
    }
}

impl Clock {
    pub fn unix(&self) -> u64 {
        (self.0 + self.1.elapsed()).duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
    }
}

/// What one operation on one job runs with.
#[derive(Clone)]
pub struct Context {
    pub client: Client,
    pub holder: String,
    pub notes: Notes,
    pub clock: Clock,
    /// Bounds each wait: for another apply, for a stop, for a start.
    pub timeout: Duration,
    pub interrupted: CancellationToken,
    pub progress: Arc<dyn Fn(String) + Send + Sync>,
}

impl Context {
    /// Waits for `work`, saying so now and then.
    pub(crate) async fn wait<T>(&self, doing: &str, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let report = async {
            let began = Instant::now();
            while began.elapsed() < self.timeout {
                (self.progress)(format!("{}: {doing} ({}s)", self.client.id.name, began.elapsed().as_secs()));
                tokio::time::sleep(Duration::from_secs(10).min(self.timeout.saturating_sub(began.elapsed()))).await;
            }
        };
        tokio::select! {
            biased;
            outcome = work => outcome,
            () = report => Err(Error::TimedOut(doing.into())),
        }
    }

    /// The job, once it is settled and no other apply holds it.
    pub(crate) async fn await_turn(&self) -> Result<Live, Error> {
        let turn = async {
            let began = Instant::now();
            loop {
                let live = self.client.settled().await?;
                if !self.is_held_by_another(&live)? {
                    return Ok(live);
                }
                tokio::time::sleep(poll_interval(began.elapsed())).await;
            }
        };
        let turn = self.wait("waiting for the job to be settled and free of other applies", turn);
        self.interrupted.run_until_cancelled(turn).await.unwrap_or(Err(Error::Interrupted))
    }

    fn is_held_by_another(&self, live: &Live) -> Result<bool, Error> {
        Ok(tagged(live)?.is_some_and(|marker| marker.keeps_out(&self.holder, self.clock.unix())))
    }

    /// The marker of an unfinished apply, if that is why the job is down.
    pub fn unfinished(&self, live: &Live) -> Result<Option<Marker>, Error> {
        let found = [tagged(live)?, self.notes.marker(&self.client.id)];
        let merged = |a: Marker, b: Marker| Marker {
            was_running: a.was_running || b.was_running,
            dirty: a.dirty || b.dirty,
            ..a
        };
        Ok(found.into_iter().flatten().filter(|marker| marker.explains(live)).reduce(merged))
    }

    /// Writes the tags that `edit` makes of the job's own and its marker, and keeps `live` in step.
    async fn write_tags(
        &self,
        live: &mut Live,
        edit: &impl Fn(&Live) -> (Map<String, Value>, Option<String>),
    ) -> Result<(), azure::Error> {
        let (mut tags, marker) = edit(live);
        tags.extend(marker.map(|marker| (TAG.into(), marker.into())));
        let tags = Value::Object(tags);
        live.etag = self.client.set_tags(live, &tags).await?;
        live.document["tags"] = tags;
        Ok(())
    }

    /// Like `write_tags`, reading the job again whenever it has changed in between.
    pub(crate) async fn edit_tags(
        &self,
        step: &str,
        live: &mut Live,
        edit: impl Fn(&Live) -> (Map<String, Value>, Option<String>),
    ) -> Result<(), Error> {
        for _ in 0..8 {
            if self.is_held_by_another(live)? {
                break;
            }
            match self.write_tags(live, &edit).await {
                Err(error) if error.status() == Some(412) => *live = self.client.read().await?,
                outcome => return outcome.map_err(Error::during(step)),
            }
        }
        Err(Error::Contended)
    }

    fn expiry(&self) -> u64 {
        self.clock.unix() + TERM.as_secs()
    }

    /// Pushes out the expiry of our marker for as long as it is polled.
    pub(crate) async fn renew(&self) -> std::convert::Infallible {
        loop {
            tokio::time::sleep(RENEWAL).await;
            if let Ok(mut live) = self.client.read().await
                && let Ok(Some(marker)) = tagged(&live)
                && marker.holder == self.holder
                && marker.expires != 0
            {
                let renewed = Marker { expires: self.expiry(), ..marker }.to_string();
                if let Err(error) = self.write_tags(&mut live, &|live| (live.tags(), Some(renewed.clone()))).await {
                    tracing::warn!("renewing the marker failed: {error}");
                }
            }
        }
    }

    pub(crate) async fn renewing<T>(&self, work: impl Future<Output = T>) -> T {
        tokio::select! {
            outcome = work => outcome,
            never = self.renew() => match never {},
        }
    }
}

fn tagged(live: &Live) -> Result<Option<Marker>, Error> {
    live.marker_tag().map(Marker::parse).transpose().map_err(Error::Refused)
}

fn is_tag_forbidden(error: &azure::Error) -> bool {
    matches!(error, azure::Error::Answered { code, .. } if code.contains("Policy") || code.contains("Tag"))
}

/// Our marker on a job.
#[derive(Default)]
pub(crate) struct Lease {
    pub marker: Marker,
    pub warnings: Vec<String>,
    /// Azure Policy, or the limit on tags, keeps the marker off the job.
    forbidden: bool,
}

impl Lease {
    /// Writes the marker, provided that the job is still as in `live`. [`Error::Contended`] asks for a new turn.
    pub async fn claim(&mut self, cx: &Context, live: &mut Live) -> Result<(), Error> {
        if cx.is_held_by_another(live)? {
            return Err(Error::Contended);
        }
        let running = live.state().is_running();
        let marker = Marker {
            holder: cx.holder.clone(),
            expires: cx.expiry(),
            live: self.marker.live || running,
            run: live.run(),
            ..self.marker.clone()
        };
        let tag = marker.to_string();
        let outcome =
            if self.forbidden { Ok(()) } else { cx.write_tags(live, &|live| (live.tags(), Some(tag.clone()))).await };
        let mut taken = !self.forbidden;
        match outcome {
            Ok(()) => {}
            Err(error) if error.status() == Some(412) => {
                // Our own write, whose answer was lost, also moves the ETag.
                *live = cx.client.read().await?;
                if live.marker_tag() != Some(&tag) {
                    return Err(Error::Contended);
                }
            }
            Err(error) if error.status() == Some(409) && running => taken = false,
            Err(error) if error.status() == Some(409) => return Err(Error::Contended),
            Err(error) if is_tag_forbidden(&error) => {
                (taken, self.forbidden) = (false, true);
                self.warnings.push(format!(
                    "Azure refused the tag {TAG} ({error}). Without it, other applies are not kept out, and only an \
                     apply in this folder can tell that an interrupted one left the job stopped. Allow the tag."
                ));
            }
            Err(error) => return Err(Error::during("writing the marker")(error)),
        }
        self.marker = Marker { live: marker.live && taken, ..marker };
        if !self.marker.live {
            cx.notes.set_marker(&cx.client.id, Some(&self.marker));
        }
        Ok(())
    }

    pub async fn stop(&mut self, cx: &Context, running: &Live) -> Result<Live, Error> {
        cx.wait("stopping the job", cx.client.stop(running)).await
    }

    /// Starts the job where it left off, and removes the marker.
    pub async fn start(&mut self, cx: &Context, first: &Start) -> Result<Live, Error> {
        let mut live = cx.client.read().await?;
        if cx.is_held_by_another(&live)? {
            return Err(Error::Contended);
        }
        // If tags may be frozen once it runs, this is the last chance to remove the marker. The note covers the gap.
        if !self.marker.live && live.marker_tag().is_some() && live.state().is_at_rest() {
            cx.notes.set_marker(&cx.client.id, Some(&Marker { dirty: false, run: live.run(), ..self.marker.clone() }));
            cx.edit_tags("removing the marker", &mut live, |live| (live.tags(), None)).await?;
        }
        let mut live = cx.wait("starting the job", cx.client.start(&first.resuming(&live))).await?;
        self.remove(cx, &mut live).await;
        Ok(live)
    }

    /// The work is done, so a marker that will not come off is only worth a warning.
    pub async fn remove(&mut self, cx: &Context, live: &mut Live) {
        cx.notes.set_marker(&cx.client.id, None);
        if live.marker_tag().is_some() {
            match cx.edit_tags("removing the marker", live, |live| (live.tags(), None)).await {
                Ok(()) | Err(Error::Contended) => {}
                Err(error) => self.warnings.push(format!("The tag {TAG} is still on the job: {error}")),
            }
        }
    }

    /// Leaves the job stopped, with an expired marker that tells the next apply what is owed.
    pub async fn leave(&mut self, cx: &Context, live: &mut Live) {
        if !self.marker.was_running && !self.marker.dirty {
            return self.remove(cx, live).await;
        }
        let marker = Marker { holder: cx.holder.clone(), expires: 0, run: live.run(), ..self.marker.clone() };
        let left = !self.forbidden
            && cx.edit_tags("writing the marker", live, |live| (live.tags(), Some(marker.to_string()))).await.is_ok();
        cx.notes.set_marker(&cx.client.id, Some(&marker).filter(|_| !left));
    }
}
