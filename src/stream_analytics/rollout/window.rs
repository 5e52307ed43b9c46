//! The time for which a job is down while another provider writes to it: what the actions open and close.
//!
//! Each `stop` opens the window once more and each `restore` closes it once; the job starts when the last one has
//! closed. The caller keeps one window for each job behind a lock, so a `stop` that comes during a start waits for
//! it, and then stops the job again.

use tokio_util::task::AbortOnDropHandle;

use crate::stream_analytics::arm::start::Start;
use crate::stream_analytics::rollout::lease::Lease;
use crate::stream_analytics::rollout::policy::Policy;
use crate::stream_analytics::{Context, Error};

#[derive(Default)]
pub struct Window {
    open: usize,
    lease: Lease,
    /// Keeps other applies out between our actions.
    renewal: Option<AbortOnDropHandle<std::convert::Infallible>>,
}

impl Window {
    /// When it returns, the job takes writes.
    pub async fn stop(&mut self, cx: &Context, policy: &Policy) -> Result<(), Error> {
        for _ in 0..5 {
            match self.try_stop(cx, policy).await {
                Err(Error::Contended) => {}
                outcome => return outcome.map(|()| self.open += 1),
            }
        }
        Err(Error::Contended)
    }

    async fn try_stop(&mut self, cx: &Context, policy: &Policy) -> Result<(), Error> {
        let mut live = match cx.await_turn().await {
            // Terraform runs a `before_create` action without waiting for what the resource depends on.
            Err(Error::Gone) => {
                (cx.progress)(format!("{}: does not exist yet, so there is nothing to stop", cx.client.id.name));
                return Ok(());
            }
            live => live?,
        };
        let running = live.state().is_running();
        if let Some(unfinished) = cx.unfinished(&live)?.filter(|_| !self.lease.marker.was_running) {
            self.lease.marker = unfinished;
        }
        if running {
            policy.permit_stop(&cx.client.id, "this action").map_err(Error::Refused)?;
        }
        self.lease.marker.was_running |= running;
        // A job that a person stopped gets no marker: nothing is owed, and azurerm would see a changed tag.
        if !self.lease.marker.was_running || (!running && self.renewal.is_some()) {
            return Ok(());
        }
        self.lease.claim(cx, &mut live).await?;
        let renewer = cx.clone();
        self.renewal = Some(AbortOnDropHandle::new(tokio::spawn(async move { renewer.renew().await })));
        if running {
            live = self.lease.stop(cx, &live).await?;
            self.lease.marker.dirty = true;
            self.lease.claim(cx, &mut live).await?;
        }
        Ok(())
    }

    pub async fn restore(&mut self, cx: &Context, policy: &Policy) -> Result<(), Error> {
        self.open = self.open.saturating_sub(1);
        if self.open > 0 {
            (cx.progress)(format!("{}: stays as it is, for {} more change(s)", cx.client.id.name, self.open));
            return Ok(());
        }
        let mut live = cx.await_turn().await?;
        // What we remember comes first: azurerm drops the marker when it writes the job's tags.
        if !self.lease.marker.was_running {
            self.lease.marker = cx.unfinished(&live)?.unwrap_or_default();
        }
        let mut outcome = Ok(());
        if self.lease.marker.was_running && policy.runs_after_apply(true) && !live.state().is_running() {
            self.lease.claim(cx, &mut live).await?;
            outcome = cx.renewing(self.lease.start(cx, &Start::default())).await.map(drop);
            if outcome.is_err() {
                self.lease.leave(cx, &mut cx.client.read().await?).await;
            }
        } else {
            self.lease.remove(cx, &mut live).await;
        }
        self.close();
        outcome
    }

    /// Starts the job whatever the marker says. With no mode, it starts where it left off.
    pub async fn start(&mut self, cx: &Context, start: &Start) -> Result<(), Error> {
        if self.open > 0 {
            let problem = "a stop action of this apply has not had its restore, so the job is still being changed";
            return Err(Error::Refused(format!("{problem}; list start after restore")));
        }
        let mut live = cx.await_turn().await?;
        if !live.state().is_running() {
            let start = if start.mode.is_some() { start.clone() } else { start.resuming(&live) };
            live = cx.wait("starting the job", cx.client.start(&start)).await?;
        }
        self.lease.remove(cx, &mut live).await;
        self.close();
        Ok(())
    }

    fn close(&mut self) {
        self.renewal = None;
        self.lease.marker = Default::default();
    }

    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.lease.warnings)
    }
}
