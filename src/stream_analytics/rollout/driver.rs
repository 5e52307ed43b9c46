//! Updates a job: check, mark, stop, write, start, unmark.
//!
//! It guarantees that
//! - the job is stopped only when a write needs it, and only after every check that can be made while it runs;
//! - half a change never runs: after a failure the job is started only if all that was written has been undone;
//! - while Sluice has the job down, a marker says so, for the next apply to find if this one is killed;
//! - the spec that it returns is what Azure has, whether or not it succeeded.
//!
//! The caller must let it run to its end, and cancel only through [`Context::interrupted`].

use std::time::Duration;

use futures::{StreamExt, stream};

use crate::azure::Precondition;
use crate::stream_analytics::arm::observe::observe;
use crate::stream_analytics::arm::start::Start;
use crate::stream_analytics::rollout::lease::Lease;
use crate::stream_analytics::rollout::policy::Policy;
use crate::stream_analytics::schema::field::Class;
use crate::stream_analytics::schema::kinds::FAMILIES;
use crate::stream_analytics::spec::change::{self, Change, Step, named};
use crate::stream_analytics::{Context, Error, Live, Spec, arm::request};

/// As many writes at once as Terraform would make with separate resources.
const PARALLEL_WRITES: usize = 10;
/// How often to begin again when someone else gets in between.
const TURNS: usize = 5;
/// An apply that must remove its marker before its start is given this long to send that start.
const START_GAP: Duration = Duration::from_secs(1);

pub struct Outcome {
    pub spec: Spec,
    /// The job as last seen.
    pub live: Option<Live>,
    /// What failed and how the job was left, without secrets.
    pub error: Option<String>,
    pub warnings: Vec<String>,
}

pub async fn update(cx: &Context, old: &Spec, new: &Spec, policy: &Policy, first_start: &Start) -> Outcome {
    let mut rollout = Rollout {
        cx,
        new,
        policy,
        first_start,
        written: old.clone(),
        attempted: old.clone(),
        before: None,
        lease: Lease::default(),
        inherited_dirt: false,
        complete: false,
    };
    let (live, error) = cx.renewing(rollout.run()).await;
    let spec = match (&live, &error) {
        (Some(live), None) => observe(&cx.client.id, new, live),
        (Some(live), Some(_)) => observe(&cx.client.id, &rollout.basis(), live),
        (None, _) => rollout.basis(),
    };
    let clean = |text: &String| change::redact(text, &[old, new]);
    Outcome {
        spec,
        live,
        error: error.as_ref().map(clean),
        warnings: rollout.lease.warnings.iter().map(clean).collect(),
    }
}

struct Rollout<'a> {
    cx: &'a Context,
    new: &'a Spec,
    policy: &'a Policy,
    first_start: &'a Start,
    /// The old spec plus every write that Azure confirmed.
    written: Spec,
    /// The old spec plus every write that Azure did not refuse.
    attempted: Spec,
    /// The job before our first write. Set once the rollout has something to put right if it fails.
    before: Option<(Spec, Live)>,
    lease: Lease,
    /// An earlier apply left half a change, which undoing ours would not remove.
    inherited_dirt: bool,
    /// Every write of the change is in.
    complete: bool,
}

impl Rollout<'_> {
    async fn run(&mut self) -> (Option<Live>, Option<String>) {
        let mut outcome = Err(Error::Contended);
        for _ in 0..TURNS {
            if matches!(outcome, Err(Error::Contended)) {
                outcome = self.turn().await;
            }
        }
        let error = match outcome {
            Ok(live) => return (Some(live), None),
            Err(error) => error,
        };
        let left = match self.before {
            None => "The job was not stopped.".into(),
            Some(_) => self.recover().await.unwrap_or_else(|error| {
                let error = error.to_string();
                let error = error.trim_end_matches('.');
                format!("Then {error}. The job may be stopped; the next apply finishes the change and restores it.")
            }),
        };
        let text = error.to_string();
        (self.cx.client.read().await.ok(), Some(format!("{}.\n\n{left}", text.trim_end_matches('.'))))
    }

    async fn turn(&mut self) -> Result<Live, Error> {
        let mut live = self.cx.await_turn().await?;
        let running = live.state().is_running();
        let unfinished = self.cx.unfinished(&live)?.unwrap_or_default();
        if self.before.is_none() {
            self.inherited_dirt = unfinished.dirty;
            self.lease.marker = unfinished.clone();
        }
        self.lease.marker.was_running |= running || unfinished.was_running;
        let ends_running = self.policy.runs_after_apply(self.lease.marker.was_running);

        let current = observe(&self.cx.client.id, &self.written, &live);
        let mut change = Change::between(&current, self.new);
        if self.inherited_dirt {
            change.rewrite_secrets(self.new);
        }
        if running && ends_running && change.class() < Class::Stop && self.change_live(&change, &mut live).await? {
            self.lease.remove(self.cx, &mut live).await;
            return Ok(live);
        }
        if !running && !ends_running && change.steps.iter().all(|step| *step == Step::Tags) {
            self.write(&change.steps, self.new, &mut live).await?;
            self.lease.remove(self.cx, &mut live).await;
            return Ok(live);
        }

        self.check(&change, &current, &live, ends_running).await?;
        self.unless_interrupted()?;
        let was_marked = live.marker_tag().is_some();
        self.lease.marker.dirty |= !running && !change.steps.is_empty();
        self.lease.claim(self.cx, &mut live).await?;
        if self.before.is_none() {
            self.written = current.clone();
            self.attempted = current.clone();
            self.before = Some((current, live.clone()));
        }
        if running {
            self.unless_interrupted()?;
            live = self.lease.stop(self.cx, &live).await?;
            self.lease.marker.dirty = true;
            self.lease.claim(self.cx, &mut live).await?;
        } else if !was_marked && !change.steps.is_empty() {
            tokio::time::sleep(START_GAP).await;
            if !self.cx.client.read().await?.state().is_at_rest() {
                return Err(Error::Contended);
            }
        }

        match self.write(&change.steps, self.new, &mut live).await {
            // Someone started the job under us. It must not run as it is, so go round again and stop it.
            Err(error) if error.status() == Some(409) && !self.cx.client.read().await?.state().is_at_rest() => {
                Err(Error::Contended)
            }
            outcome => outcome,
        }?;
        // From here an interrupt changes nothing: starting is the quickest way to a whole job.
        self.complete = true;
        if ends_running {
            return self.lease.start(self.cx, self.first_start).await;
        }
        live = self.cx.client.read().await?;
        self.lease.remove(self.cx, &mut live).await;
        Ok(live)
    }

    fn unless_interrupted(&self) -> Result<(), Error> {
        if self.cx.interrupted.is_cancelled() { Err(Error::Interrupted) } else { Ok(()) }
    }

    /// Makes the change while the job runs. False if Azure will not have it, and it needs a stop after all.
    async fn change_live(&mut self, change: &Change, live: &mut Live) -> Result<bool, Error> {
        let units = &self.new["streaming_units"];
        let scales = change.class() == Class::Scale;
        if scales && live.scalable_to().is_some_and(|valid| !valid.iter().any(|valid| units == valid)) {
            return Ok(false);
        }
        if change.steps.contains(&Step::Tags) {
            match self.write(&[Step::Tags], self.new, live).await {
                Err(error) if error.status() == Some(409) => return Ok(false),
                outcome => outcome?,
            }
        }
        if scales {
            match self.cx.wait("scaling the job", self.cx.client.scale(units)).await {
                Err(error) if error.is_refusal() => {
                    *live = self.cx.client.read().await?;
                    return if live.state().is_running() { Ok(false) } else { Err(error) };
                }
                outcome => *live = outcome?,
            }
        }
        Ok(true)
    }

    /// All that can be known before the job is stopped.
    async fn check(&mut self, change: &Change, current: &Spec, live: &Live, ends_running: bool) -> Result<(), Error> {
        if live.state().is_running() && self.before.is_none() {
            let reason = if ends_running {
                format!("the change to {}", change.attributes(Class::Live))
            } else {
                "this apply".into()
            };
            self.policy.permit_stop(&self.cx.client.id, &reason).map_err(Error::Refused)?;
        }
        writable(change, current, self.new, live)?;
        if ends_running && current["transformation_query"] != self.new["transformation_query"] {
            let (body, location) =
                (request::compilation(current, self.new, live), self.new["location"].as_str().unwrap_or_default());
            let unchecked =
                match tokio::time::timeout(Duration::from_secs(30), self.cx.client.compile(location, &body)).await {
                    Ok(Ok(errors)) if errors.is_empty() => return Ok(()),
                    Ok(Ok(errors)) => {
                        return Err(Error::Refused(format!(
                            "transformation_query does not compile:\n{}",
                            errors.join("\n")
                        )));
                    }
                    Ok(Err(error)) => error.to_string(),
                    Err(_) => "no answer in 30 s".into(),
                };
            self.lease
                .warnings
                .push(format!("The query could not be compiled before the stop, so it went unchecked: {unchecked}"));
        }
        Ok(())
    }

    /// Runs `steps` towards `target`: the job's own first, then children side by side, deletions last because they
    /// are the hardest to undo. No write is in flight when it returns.
    async fn write(&mut self, steps: &[Step], target: &Spec, live: &mut Live) -> Result<(), Error> {
        let undoing = !std::ptr::eq(target, self.new);
        let phase = |step: &Step| match step {
            Step::Tags => 0,
            Step::Settings(_) | Step::Whole => 1,
            Step::Transformation | Step::Put(..) => 2,
            Step::Delete(..) => 3,
        };
        for current in 0..4 {
            let batch: Vec<_> = steps.iter().filter(|step| phase(step) == current).cloned().collect();
            let outcomes = match batch[..] {
                [] => continue,
                [Step::Tags] => {
                    let tags = target["tags"].as_object().cloned().unwrap_or_default();
                    let edit = |live: &Live| (tags.clone(), live.marker_tag().map(String::from));
                    vec![(Step::Tags, self.cx.edit_tags("writing the tags", live, edit).await)]
                }
                _ => send_all(self.cx, batch, target, live, undoing).await,
            };
            let mut first_error = None;
            for (step, outcome) in outcomes {
                if outcome.is_ok() {
                    step.record(&mut self.written, target);
                }
                if !outcome.as_ref().is_err_and(|error| error.is_refusal() || matches!(error, Error::Interrupted)) {
                    step.record(&mut self.attempted, target);
                }
                first_error = first_error.or(outcome.err());
            }
            first_error.map_or(Ok(()), Err)?;
        }
        Ok(())
    }

    /// Brings the job to the failure policy's state, and says how it was left.
    async fn recover(&mut self) -> Result<String, Error> {
        // The rollout may have failed on a short timeout, which must not also cut short the repair.
        let cx = Context { timeout: self.cx.timeout.max(Duration::from_secs(600)), ..self.cx.clone() };
        let Some((mut original, before)) = self.before.clone() else { return Ok(String::new()) };
        change::lend_write_only(&mut original, self.new);
        original["tags"] = self.attempted["tags"].clone();
        let undo = Change::between(&self.attempted, &original);
        let touched = !undo.steps.is_empty();

        let owes_start = self.policy.runs_after_failure(self.lease.marker.was_running);
        let settled = async {
            loop {
                match cx.client.settled().await {
                    // Giving up in an outage would leave the job down long after Azure is back.
                    Err(error) if owes_start && error.is_outage() && !cx.interrupted.is_cancelled() => {
                        tokio::time::sleep(Duration::from_secs(1)).await;
                    }
                    outcome => return outcome,
                }
            }
        };
        let mut live = cx.wait("waiting for the job to settle", settled).await?;
        if live.state().is_running() {
            if self.complete || !touched {
                self.lease.remove(&cx, &mut live).await;
                return Ok(format!(
                    "The job is running, {}.",
                    if touched { "with the whole change" } else { "unchanged" }
                ));
            }
            live = self.lease.stop(&cx, &live).await?;
        }
        self.lease.marker.dirty = touched || self.inherited_dirt;
        let obstacle = if !owes_start {
            "as run_state_after_apply_failure says".to_string()
        } else if self.inherited_dirt {
            "because an earlier apply left part of a change that this one cannot undo".into()
        } else if let Err(error) = self.undo(&undo, &original, &before, &live).await {
            format!("because the change cannot be undone: {error}")
        } else {
            self.lease.marker.dirty = false;
            match self.lease.start(&cx, self.first_start).await {
                Ok(_) => return Ok("What had been written was undone, and the job is running as before.".into()),
                Err(error) => format!("with the change undone, because {error}"),
            }
        };
        live = cx.client.read().await?;
        self.lease.leave(&cx, &mut live).await;
        let next = if self.lease.marker.was_running { " The next apply that succeeds starts it again." } else { "" };
        Ok(format!("The job is left stopped, {}.{next}", obstacle.trim_end_matches('.')))
    }

    async fn undo(&mut self, undo: &Change, original: &Spec, before: &Live, live: &Live) -> Result<(), Error> {
        for step in &undo.steps {
            if let Step::Delete(family, name) = step
                && before.child(family, name).is_some()
            {
                return Err(Error::Refused(format!("{family}[{name:?}] replaced a child that Sluice did not manage")));
            }
        }
        writable(undo, &self.attempted, original, live)?;
        let mut before = before.clone();
        before.document["tags"] = live.document["tags"].clone();
        self.write(&undo.steps, original, &mut before).await
    }

    /// What to read the job against after a failure. It keeps a secret old unless its write was confirmed, so the
    /// next apply sends it again; and it names each child that may have been created.
    fn basis(&self) -> Spec {
        let mut basis = self.written.clone();
        for family in &FAMILIES {
            for (name, _) in crate::stream_analytics::arm::codec::entries(&self.attempted[family.name]) {
                if named(&basis[family.name], name).is_none() {
                    Step::Put(family.name, name.clone()).record(&mut basis, &self.attempted);
                }
            }
        }
        basis
    }
}

async fn send_all(
    cx: &Context,
    steps: Vec<Step>,
    target: &Spec,
    live: &Live,
    undoing: bool,
) -> Vec<(Step, Result<(), Error>)> {
    let send = |step: Step| async move {
        if cx.interrupted.is_cancelled() && !undoing {
            return (step, Err(Error::Interrupted));
        }
        let request = request::for_step(&step, target, live);
        let sent = async { cx.client.send(&request, Precondition::None).await.map_err(Error::during(&step)) };
        let outcome = cx.wait(&step.to_string(), sent).await;
        (step, outcome)
    };
    stream::iter(steps).map(send).buffer_unordered(PARALLEL_WRITES).collect().await
}

/// Whether the steps can be written without losing anything.
pub(crate) fn writable(change: &Change, old: &Spec, new: &Spec, live: &Live) -> Result<(), Error> {
    if let Some(attribute) = change.missing_secret(new) {
        return Err(Error::Refused(format!("{attribute} has no value, and Azure does not return the one that it has")));
    }
    for family in FAMILIES.iter().filter(|_| change.steps.contains(&Step::Whole)) {
        let foreign = |name: &&str| [old, new].iter().all(|spec| named(&spec[family.name], name).is_none());
        if let Some(name) = live.children(family.name).map(|(name, _)| name).find(foreign) {
            return Err(Error::Refused(format!(
                "this change to the job's identity or storage account rewrites the whole job, which would delete {}[{name:?}]. \
                 Add that child to this resource, or remove it first",
                family.name
            )));
        }
    }
    Ok(())
}
