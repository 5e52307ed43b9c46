//! Every fault at every request of a rollout, under every policy; and two applies at every offset.

use std::time::Duration;

use acceptance_tests::simulator::{Effect, Fault, Job, Simulator};
use serde_json::{Value, json};
use sluice::stream_analytics::arm::observe::observe;
use sluice::stream_analytics::arm::start::Start;
use sluice::stream_analytics::rollout::driver::{self as rollout, Outcome};
use sluice::stream_analytics::rollout::policy::{Ending, Policy};
use sluice::stream_analytics::spec::change::Change;
use sluice::stream_analytics::{Clock, Context, Spec, rollout::lifecycle};

use crate::in_process::context;
use crate::job_rig::{blob, job};

struct World {
    simulator: Simulator,
    clock: Clock,
    folder: tempfile::TempDir,
    old: Spec,
}

impl World {
    /// A running job with the outputs a, b, c and d.
    async fn new(live_tags: bool) -> Self {
        let mut world = Self {
            simulator: Simulator::default(),
            clock: Clock::default(),
            folder: tempfile::tempdir().unwrap(),
            old: job(),
        };
        world.simulator.azure().settings.switches.live_tags = live_tags;
        world.simulator.azure().settings.latency = Duration::from_millis(20);
        world.old["sku_name"] = "Standard".into();
        let mut output = blob();
        output["blob"]["blob_write_mode"] = "Append".into();
        world.old["outputs"] = json!({ "a": output, "b": output, "c": output, "d": output });
        let running = Policy { run_state: Some(true), ..Policy::default() };
        world.old =
            lifecycle::create(&world.context("us"), &world.old, &running, &Start::default()).await.unwrap().spec;
        world.simulator.azure().log.clear();
        world
    }

    fn context(&self, holder: &str) -> Context {
        context(&self.simulator, self.clock, self.folder.path(), holder)
    }

    fn job(&self) -> Job {
        self.simulator.azure().job("job").clone()
    }

    /// One of each kind of write.
    fn changed(&self) -> Spec {
        let mut new = self.old.clone();
        new["tags"]["team"] = "ops".into();
        new["data_locale"] = "de-DE".into();
        new["transformation_query"] = "SELECT 2 FROM hub".into();
        new["outputs"]["a"]["blob"]["storage_account_key"] = "secret-rotated".into();
        new["outputs"]["e"] = new["outputs"].as_object_mut().unwrap().remove("b").unwrap();
        new
    }

    /// Refreshes, plans and applies as Terraform would: no rollout runs unless the plan sees a reason.
    async fn next_apply(&self, holder: &str, state: &Spec, new: &Spec, policy: &Policy) {
        let cx = self.context(holder);
        let live = cx.client.find().await.unwrap().unwrap();
        let state = observe(&cx.client.id, state, &live);
        if !Change::between(&state, new).differences.is_empty()
            || live.marker_tag().is_some()
            || cx.unfinished(&live).unwrap().is_some()
        {
            assert_eq!(update(&cx, &state, new, policy).await.error, None);
        }
    }
}

async fn update(cx: &Context, old: &Spec, new: &Spec, policy: &Policy) -> Outcome {
    rollout::update(cx, old, new, policy, &Start::default()).await
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    Passing(Effect),
    Refusal,
    /// More 500s than the client retries, the renewal of the marker included.
    Outage,
    Interrupt,
    Kill,
}

async fn sweep(mishap: Mishap) {
    const ENDINGS: [Ending; 3] = [Ending::PriorState, Ending::Stopped, Ending::Run];
    let mut failures = 0;
    for (live_tags, after_apply) in
        [true, false].into_iter().flat_map(|live_tags| ENDINGS.map(|ending| (live_tags, ending)))
    {
        let clean = World::new(live_tags).await;
        let old = clean.job().definition();
        assert_eq!(
            update(&clean.context("us"), &clean.old, &clean.changed(), &Policy { after_apply, ..Policy::default() })
                .await
                .error,
            None
        );
        let (new, requests) = (clean.job().definition(), clean.simulator.azure().log.len());
        for (after_failure, request) in
            ENDINGS.into_iter().flat_map(|ending| (0..requests).map(move |request| (ending, request)))
        {
            let policy = Policy { after_apply, after_failure, ..Policy::default() };
            let case = format!(
                "{mishap:?} at {} (request {request}), live_tags {live_tags}, {policy:?}",
                clean.simulator.azure().log[request].line
            );
            failures +=
                usize::from(one_case(World::new(live_tags).await, mishap, request, &policy, [&old, &new], &case).await);
        }
    }
    assert_eq!(failures == 0, matches!(mishap, Mishap::Passing(_)), "{failures} rollouts failed");
}

/// Whether the first rollout failed.
async fn one_case(
    world: World,
    mishap: Mishap,
    request: usize,
    policy: &Policy,
    whole: [&Value; 2],
    case: &str,
) -> bool {
    let (cx, new, simulator) = (world.context("us"), world.changed(), &world.simulator);
    let (effect, times) = match mishap {
        Mishap::Passing(effect) => (effect, 1),
        Mishap::Refusal => (Effect::Status(403), 1),
        Mishap::Outage => (Effect::Status(500), 20),
        Mishap::Interrupt | Mishap::Kill => (Effect::Hold, 1),
    };
    simulator.azure().faults.push(Fault { matching: String::new(), skip: request, times, effect });
    let disturb = async {
        simulator.held().await;
        cx.interrupted.cancel();
        simulator.release();
        if mishap == Mishap::Interrupt {
            std::future::pending::<()>().await;
        }
    };
    let outcome = tokio::select! {
        biased;
        () = disturb => None,
        outcome = update(&cx, &world.old, &new, policy) => Some(outcome),
    };
    simulator.azure().faults.clear();
    tokio::time::sleep(Duration::from_secs(1)).await;

    let mut job = world.job();
    assert!(job.state() != "Running" || whole.contains(&&job.definition()), "half a change runs: {case}");
    if let Some(Outcome { spec, error, .. }) = &outcome {
        assert_eq!(
            *spec,
            observe(&cx.client.id, spec, &cx.client.find().await.unwrap().unwrap()),
            "state is untrue: {case}"
        );
        let key = &spec["outputs"]["a"]["blob"]["storage_account_key"];
        assert_eq!(
            *key,
            job.child("outputs", "a").unwrap()["datasource"]["properties"]["storageAccounts"][0]["accountKey"],
            "{case}"
        );
        let runs = match error {
            None => policy.after_apply != Ending::Stopped,
            Some(error) if error.contains("with the whole change") => true,
            Some(_) => simulator.azure().accepted("/stop") == 0 || policy.after_failure != Ending::Stopped,
        };
        assert_eq!(job.state(), if runs { "Running" } else { "Stopped" }, "{error:?}: {case}");
        assert!(simulator.azure().accepted("/stop") <= 1, "{case}");
    }

    let failed = outcome.as_ref().is_none_or(|outcome| outcome.error.is_some());
    world.next_apply("us", &outcome.map_or(world.old.clone(), |outcome| outcome.spec), &new, policy).await;
    let job = world.job();
    assert_eq!(
        (&job.definition(), &job.document["tags"]),
        (whole[1], &json!({ "team": "ops" })),
        "no convergence: {case}"
    );
    assert_eq!(job.state(), if policy.after_apply == Ending::Stopped { "Stopped" } else { "Running" }, "{case}");
    for (request, definition) in &job.starts[1..] {
        assert!(
            whole.contains(&definition) && request["outputStartMode"] == "LastOutputEventTime",
            "a bad start: {case}"
        );
    }
    failed
}

macro_rules! sweeps {
    ($($name:ident: $mishap:expr,)*) => {
        $(#[tokio::test(start_paused = true)]
        async fn $name() {
            sweep($mishap).await;
        })*
    };
}

sweeps! {
    a_500_anywhere_is_survived: Mishap::Passing(Effect::Status(500)),
    throttling_anywhere_is_survived: Mishap::Passing(Effect::Status(429)),
    a_lost_response_anywhere_is_survived: Mishap::Passing(Effect::LoseResponse),
    a_refusal_anywhere_converges: Mishap::Refusal,
    an_outage_anywhere_converges: Mishap::Outage,
    an_interrupt_anywhere_converges: Mishap::Interrupt,
    a_kill_anywhere_converges: Mishap::Kill,
}

#[tokio::test(start_paused = true)]
async fn two_applies_never_start_the_job_under_each_other() {
    for (live_tags, offset) in
        [true, false].into_iter().flat_map(|live_tags| (0..900).step_by(7).map(move |offset| (live_tags, offset)))
    {
        let world = World::new(live_tags).await;
        let apply = async |holder: &str, outputs: [&str; 2], delay| {
            let mut old = world.old.clone();
            old["outputs"].as_object_mut().unwrap().retain(|name, _| outputs.contains(&name.as_str()));
            let mut new = old.clone();
            outputs.iter().for_each(|name| new["outputs"][name]["blob"]["path_pattern"] = "new".into());
            tokio::time::sleep(Duration::from_millis(delay)).await;
            update(&world.context(holder), &old, &new, &Policy::default()).await.error
        };
        let case = format!("offset {offset} ms, live_tags {live_tags}");
        assert_eq!(tokio::join!(apply("one", ["a", "b"], 0), apply("two", ["c", "d"], offset)), (None, None), "{case}");
        let job = world.job();
        let patterns = |definition: &Value| {
            ["a", "b", "c", "d"]
                .map(|name| definition[format!("outputs/{name}")]["datasource"]["properties"]["pathPattern"] == "new")
        };
        assert!(
            job.starts.iter().map(|(_, definition)| patterns(definition)).all(|[a, b, c, d]| a == b && c == d),
            "{case}"
        );
        assert!(
            !world.simulator.azure().log.iter().any(|entry| entry.line.starts_with("PUT") && entry.status == 409),
            "{case}"
        );
        assert_eq!(
            (job.state().as_str(), patterns(&job.definition()), &job.document["tags"]),
            ("Running", [true; 4], &json!({ "team": "data" })),
            "{case}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn another_holder_waits_for_the_expiry_and_a_live_holder_renews_it() {
    let world = World::new(true).await;
    let (new, policy, began) = (world.changed(), Policy::default(), tokio::time::Instant::now());
    world.simulator.azure().faults.push(Fault::once("outputs/e", Effect::Hold));
    let (us, killed_after) = (world.context("us"), Duration::from_secs(1000));
    let ours = tokio::time::timeout(killed_after, update(&us, &world.old, &new, &policy));
    let theirs = async {
        world.simulator.held().await;
        world.next_apply("them", &world.old, &new, &policy).await;
    };
    assert!(tokio::join!(ours, theirs).0.is_err());
    assert!(
        (killed_after + Duration::from_secs(240)..killed_after + Duration::from_secs(310)).contains(&began.elapsed()),
        "{:?}",
        began.elapsed()
    );
    assert_eq!(world.job().state(), "Running");
}

#[tokio::test(start_paused = true)]
async fn half_a_change_from_a_killed_apply_is_neither_started_nor_kept() {
    let world = World::new(true).await;
    let (old, new, cx) = (world.job().definition(), world.changed(), world.context("us"));
    let policy = Policy { after_failure: Ending::Run, ..Policy::default() };
    world.simulator.azure().faults =
        vec![Fault::once("outputs/a", Effect::Hold), Fault::always("outputs/e", Effect::Status(400))];
    assert!(tokio::time::timeout(Duration::from_secs(10), update(&cx, &world.old, &new, &policy)).await.is_err());

    let error = update(&cx, &world.old, &new, &policy).await.error.unwrap();
    assert!(error.contains("an earlier apply left part of a change") && world.job().state() == "Stopped", "{error}");
    // State still has the old key, and Azure the new one.
    world.next_apply("us", &world.old, &world.old, &policy).await;
    assert_eq!((world.job().state().as_str(), world.job().definition()), ("Running", old));
}

#[tokio::test(start_paused = true)]
async fn a_long_outage_is_waited_out_for_a_job_that_must_run_and_an_endless_one_is_reported() {
    for (minutes, left, state) in [(8, "the job is running as before", "Running"), (600, "may be stopped", "Stopped")] {
        let world = World::new(true).await;
        let (new, cx, simulator) = (world.changed(), world.context("us"), &world.simulator);
        let policy = Policy { after_failure: Ending::PriorState, ..Policy::default() };
        simulator.azure().faults.push(Fault::once("PUT streamingjobs/job/transformations", Effect::Hold));
        let outage = async {
            simulator.held().await;
            simulator.azure().faults.push(Fault::always("", Effect::Status(503)));
            simulator.release();
            tokio::time::sleep(Duration::from_secs(minutes * 60)).await;
            simulator.azure().faults.clear();
        };
        let (outcome, ()) = tokio::join!(update(&cx, &world.old, &new, &policy), outage);
        let error = outcome.error.unwrap();
        assert!(error.contains(left) && world.job().state() == state, "{error}");

        world.next_apply("us", &outcome.spec, &new, &policy).await;
        assert_eq!((world.job().state().as_str(), world.job().query().as_str()), ("Running", "SELECT 2 FROM hub"));
    }
}
