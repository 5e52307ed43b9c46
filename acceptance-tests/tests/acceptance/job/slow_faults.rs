//! Faults that take minutes. They run in-process, where the clock is paused, so their times are exact.

use std::time::Duration;

use acceptance_tests::simulator::{Effect, Fault, Settings, Switches, Symptom, Trouble};
use sluice::stream_analytics::rollout::{self, Context, FinalRunState, Policy, StopWindow};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::job::world::{World, apply, apply_saved, settings};

fn restoring() -> Policy {
    Policy { after_failure: Some(FinalRunState::PriorState), ..Policy::default() }
}

/// A world with the recorded times, and the contexts of one provider for that many running jobs.
async fn fleet(jobs: usize, outputs: usize) -> (World, Vec<Context>) {
    let world = World::with(settings(Switches::default()), (0..outputs).map(|number| format!("out{number}"))).await;
    let provider = world.context("us");
    let mut contexts = vec![provider; jobs];
    for (number, cx) in contexts.iter_mut().enumerate() {
        cx.client.id.name = format!("job{number}");
    }
    futures::future::join_all(contexts.iter().map(|cx| world.create(cx))).await;
    sleep(Duration::from_secs(600)).await;
    world.simulator.azure().settings = Settings::with_recorded_times();
    world.simulator.azure().log.clear();
    (world, contexts)
}

/// How much longer a job was down than Azure's own stop and start take.
fn own_downtime(world: &World, job: &str) -> Duration {
    let mut azure = world.simulator.azure();
    azure.job(job).last_downtime.unwrap() - azure.settings.stop_takes - azure.settings.start_takes
}

#[tokio::test(start_paused = true)]
async fn a_job_is_down_at_most_a_second_longer_than_azure_needs() {
    for stop in [2_000, 23_100, 301_700] {
        let (world, contexts) = fleet(1, 4).await;
        world.simulator.azure().settings.stop_takes = Duration::from_millis(stop);
        assert_eq!(apply(&contexts[0], &world.old, &world.with_paths("new"), &Policy::default()).await.error, None);
        let added = own_downtime(&world, "job0");
        assert!(added <= Duration::from_secs(1), "{added:?} after a stop of {stop} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn ten_jobs_are_each_read_at_most_twenty_times_and_keep_room_for_their_starts() {
    for (verify_for, reads_left) in [(0, 400), (300, 400), (0, 45)] {
        let (world, contexts) = fleet(10, 4).await;
        world.simulator.azure().read_limits.leave_job_reads(reads_left);
        let policy = Policy { verify_for: Some(Duration::from_secs(verify_for)), ..Policy::default() };
        let new = world.with_paths("new");
        let applied =
            futures::future::join_all(contexts.iter().map(|cx| apply_saved(cx, &world.old, &new, &policy))).await;
        for (cx, applied) in contexts.iter().zip(applied) {
            let name = &cx.client.id.name;
            let reads = world.simulator.azure().reads_of(name);
            let added = own_downtime(&world, name);
            println!("{name}, verified for {verify_for} s, with {reads_left} reads left: {reads} reads, {added:?}");
            assert_eq!((applied.error, applied.warnings.as_str()), (None, ""));
            assert!(reads <= 20 && added <= Duration::from_secs(1));
        }
        assert_eq!(world.simulator.azure().log.iter().filter(|entry| entry.status == 429).count(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_revoked_token_or_minutes_of_throttling_never_leave_a_job_down() {
    for request in ["/stop", "PATCH", "outputs/out-a"] {
        for throttled_for in [0, 120] {
            let world = World::new(Switches::default()).await;
            let simulator = &world.simulator;
            simulator.azure().faults.push(Fault::once(request, Effect::Hold));
            let trouble = async {
                simulator.held().await;
                simulator.azure().revoke_tokens();
                simulator.azure().faults.push(Fault::always("", Effect::Status(429)));
                simulator.release();
                sleep(Duration::from_secs(throttled_for)).await;
                simulator.azure().faults.clear();
            };
            let (cx, new, policy) = (world.context("us"), world.with_paths("new"), Policy::default());
            let (applied, ()) = tokio::join!(apply(&cx, &world.old, &new, &policy), trouble);
            assert_eq!((applied.error, world.job().state().as_str()), (None, "Running"), "{request}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_owed_start_is_tried_until_the_timeout() {
    for (minutes, state) in [(20, "Running"), (60, "Stopped")] {
        let world = World::new(Switches::default()).await;
        world.simulator.azure().faults.push(Fault::always("/start", Effect::Status(503)));
        let outage = async {
            sleep(Duration::from_secs(minutes * 60)).await;
            world.simulator.azure().faults.clear();
        };
        let (cx, new, policy) = (world.context("us"), world.with_paths("new"), Policy::default());
        let (applied, ()) = tokio::join!(apply(&cx, &world.old, &new, &policy), outage);
        assert_eq!((world.job().state().as_str(), applied.error.is_none()), (state, state == "Running"));
    }
}

#[tokio::test(start_paused = true)]
async fn an_apply_whose_marker_ran_out_in_an_outage_leaves_the_job_to_the_one_that_took_it() {
    let world = World::new(Switches::default()).await;
    let (ours, theirs) = (world.context("us"), world.context("them"));
    world.simulator.azure().faults.push(Fault::once("PATCH", Effect::Hold));
    let other = async {
        world.simulator.held().await;
        world.simulator.azure().unreachable_as = Some("us.invalid".into());
        world.simulator.release();
        let error = apply(&theirs, &world.old, &world.with_paths("theirs"), &Policy::default()).await.error;
        world.simulator.azure().unreachable_as = None;
        (error, world.job().definition())
    };
    let (new, policy) = (world.with_paths("ours"), restoring());
    let (first, (error, definition)) = tokio::join!(apply(&ours, &world.old, &new, &policy), other);
    assert!(first.error.is_some() && error.is_none(), "{error:?}");
    assert_eq!((world.job().definition(), world.simulator.azure().accepted("/stop")), (definition, 1));
    assert_eq!(world.job().state(), "Running");
}

#[tokio::test(start_paused = true)]
async fn a_write_whose_answer_was_lost_is_undone_though_its_retries_were_refused() {
    for status in [403, 400] {
        let world = World::new(Switches::default()).await;
        let (before, mut new) = (world.job().definition(), world.old.clone());
        new["outputs"]["out-a"]["blob"]["storage_account_key"] = "secret-rotated".into();
        let refusals = Fault::once("outputs/out-a", Effect::Status(status));
        world.simulator.azure().faults = vec![Fault::once("outputs/out-a", Effect::LoseResponse), refusals];
        assert!(apply(&world.context("us"), &world.old, &new, &restoring()).await.error.is_some());
        assert_eq!((world.job().state().as_str(), world.job().definition()), ("Running", before));
    }
}

#[tokio::test(start_paused = true)]
async fn restore_goes_on_when_it_meets_the_renewal_of_its_own_marker() {
    for offset in (0..2000).step_by(50) {
        let world = World::new(Switches::default()).await;
        let (cx, mut window, policy) = (world.context("us"), StopWindow::default(), Policy::default());
        world.simulator.azure().settings.latency = Duration::from_millis(600);
        window.stop(&cx, &policy).await.unwrap();
        let opened_at = world.simulator.azure().log[0].at;
        sleep_until(opened_at + Duration::from_millis(56_000 + 3 * offset)).await;
        window.restore(&cx, &policy).await.unwrap();
        assert_eq!(world.job().state(), "Running");
    }
}

#[tokio::test(start_paused = true)]
async fn no_write_is_begun_after_one_was_refused() {
    let world = World::with(settings(Switches::default()), (100..160).map(|number| format!("out{number}"))).await;
    world.simulator.azure().faults.push(Fault::once("outputs/out101", Effect::Status(400)));
    assert!(
        apply(&world.context("us"), &world.old, &world.with_paths("new"), &Policy::default()).await.error.is_some()
    );
    let azure = world.simulator.azure();
    let refused_at = azure.log.iter().find(|entry| entry.status == 400).unwrap().at;
    let later = azure
        .log
        .iter()
        .filter(|entry| entry.line.starts_with("PUT streamingjobs") && entry.at > refused_at + azure.settings.latency);
    assert_eq!(later.count(), 0);
}

#[tokio::test(start_paused = true)]
async fn many_jobs_at_once_stay_within_azures_limits_and_each_starts_as_soon_as_it_is_written() {
    for jobs in [10, 30] {
        let (world, contexts) = fleet(jobs, 20).await;
        let (new, policy) = (world.with_paths("new"), Policy::default());
        let applied = futures::future::join_all(contexts.iter().map(|cx| apply(cx, &world.old, &new, &policy))).await;
        assert!(applied.iter().all(|applied| applied.error.is_none()));

        let azure = world.simulator.azure();
        assert_eq!(azure.log.iter().filter(|entry| entry.status == 429).count(), 0);
        for number in 0..jobs {
            let last = |part: String| azure.log.iter().rfind(|entry| entry.line.contains(&part)).unwrap().at;
            let waited = last(format!("job{number}/start")) - last(format!("job{number}/outputs/"));
            assert!(waited < Duration::from_secs(2), "job {number} of {jobs} waited {waited:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn another_holder_waits_for_the_expiry_and_a_live_holder_renews_it() {
    let world = World::new(Switches::default()).await;
    let policy = Policy { verify_for: Some(Duration::ZERO), ..Policy::default() };
    let (new, began) = (world.with_paths("new"), Instant::now());
    world.simulator.azure().faults.push(Fault::once("outputs/out-a", Effect::Hold));
    let (us, killed_after) = (world.context("us"), Duration::from_secs(1000));
    let ours = timeout(killed_after, apply(&us, &world.old, &new, &policy));
    let theirs = async {
        world.simulator.held().await;
        apply(&world.context("them"), &world.old, &new, &policy).await.error
    };
    let (ours, error) = tokio::join!(ours, theirs);
    let waited = began.elapsed() - killed_after;
    assert!(ours.is_err() && (240..310).contains(&waited.as_secs()), "{waited:?}");
    assert_eq!((error, world.job().state().as_str()), (None, "Running"));
}

#[tokio::test(start_paused = true)]
async fn half_a_change_from_a_killed_apply_is_neither_started_nor_kept() {
    let world = World::new(Switches::default()).await;
    let (old, mut new, cx) = (world.job().definition(), world.with_paths("new"), world.context("us"));
    new["outputs"]["out-a"]["blob"]["storage_account_key"] = "secret-rotated".into();
    world.simulator.azure().faults =
        vec![Fault::once("outputs/out-a", Effect::Hold), Fault::always("outputs/out-d", Effect::Status(400))];
    assert!(timeout(Duration::from_secs(10), apply(&cx, &world.old, &new, &restoring())).await.is_err());

    let error = apply(&cx, &world.old, &new, &restoring()).await.error.unwrap();
    assert!(error.contains("an earlier apply left part of a change") && world.job().state() == "Stopped", "{error}");

    world.simulator.azure().faults.clear();
    let mut unrelated = world.old.clone();
    unrelated["data_locale"] = "de-DE".into();
    let error = apply_saved(&cx, &world.old, &unrelated, &restoring()).await.error.unwrap();
    assert!(error.contains("after the plan was made") && world.job().state() == "Stopped", "{error}");

    // State still has the old key, and Azure the new one.
    assert_eq!(apply(&cx, &world.old, &world.old, &restoring()).await.error, None);
    assert_eq!((world.job().state().as_str(), world.job().definition()), ("Running", old));
}

#[tokio::test(start_paused = true)]
async fn a_long_outage_is_waited_out_for_a_job_that_must_run_and_an_endless_one_is_reported() {
    for (minutes, left, state) in [(8, "is running as before", "Running"), (600, "may be stopped", "Stopped")] {
        let world = World::new(Switches::default()).await;
        let (new, cx, simulator, policy) =
            (world.with_paths("new"), world.context("us"), &world.simulator, restoring());
        simulator.azure().faults.push(Fault::once("outputs/out-a", Effect::Hold));
        let outage = async {
            simulator.held().await;
            simulator.azure().faults.push(Fault::always("", Effect::Status(503)));
            simulator.release();
            sleep_until(Instant::now() + Duration::from_secs(minutes * 60)).await;
            simulator.azure().faults.clear();
        };
        let (applied, ()) = tokio::join!(apply(&cx, &world.old, &new, &policy), outage);
        let error = applied.error.unwrap();
        assert!(error.contains(left) && world.job().state() == state, "{error}");

        assert_eq!(apply(&world.context("us"), &applied.state, &new, &policy).await.error, None);
        assert_eq!((world.job().state().as_str(), world.job().delivery().skipped), ("Running", 0));
    }
}

#[tokio::test(start_paused = true)]
async fn the_events_of_a_failed_version_are_replayed_after_a_kill_in_the_undo_or_a_stop_on_purpose() {
    for is_killed in [true, false] {
        let world = World::new(Switches::default()).await;
        let symptom = Symptom::Failed;
        world.simulator.azure().settings.trouble = Some(Trouble { query: "bad".into(), after_seconds: 20, symptom });
        let mut new = world.old.clone();
        new["transformation_query"] = "SELECT bad INTO [out-a] FROM hub".into();
        let cx = world.context("us");
        let verifying = Policy { verify_for: Some(Duration::from_secs(60)), ..Policy::default() };
        if is_killed {
            // The fourth write of the tags removes the marker of the undo.
            world.simulator.azure().faults.push(Fault { skip: 3, ..Fault::once("PATCH", Effect::Hold) });
            let policy = Policy { after_failure: Some(FinalRunState::PriorState), ..verifying };
            assert!(timeout(Duration::from_secs(100), apply(&cx, &world.old, &new, &policy)).await.is_err());
        } else {
            let failed = apply(&cx, &world.old, &new, &verifying).await;
            let staying_stopped = Policy { run_state: Some(false), ..Policy::default() };
            assert_eq!(apply(&cx, &failed.state, &world.old, &staying_stopped).await.error, None);
            world.simulator.azure().log.clear();
            apply(&cx, &world.old, &world.old, &staying_stopped).await;
            assert!(world.simulator.azure().writes().is_empty());
        }
        let running = Policy { run_state: Some(true), ..Policy::default() };
        assert_eq!(apply(&world.context_in_new_folder("us"), &world.old, &world.old, &running).await.error, None);
        assert_eq!((world.job().state().as_str(), world.job().delivery().skipped), ("Running", 0), "{is_killed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_schedule_starts_no_job_that_a_killed_apply_or_an_abandoned_window_may_have_half_changed() {
    for is_window in [false, true] {
        let world = World::new(Switches::default()).await;
        let (cx, policy) = (world.context("us"), Policy::default());
        if is_window {
            StopWindow::default().stop(&cx, &policy).await.unwrap();
        } else {
            world.simulator.azure().faults.push(Fault::once("outputs/out-a", Effect::Hold));
            let new = world.with_paths("new");
            assert!(timeout(Duration::from_secs(10), apply(&cx, &world.old, &new, &policy)).await.is_err());
        }
        let schedule = world.context("schedule");
        assert!(rollout::unschedule(&schedule, &policy).await.failure.is_none());
        let failure = rollout::schedule(&schedule, None, &policy).await.failure.unwrap().to_string();
        assert!(failure.contains("partly changed") && world.job().state() == "Stopped", "{failure}");
    }
}

#[tokio::test(start_paused = true)]
async fn whatever_shows_while_a_job_is_verified_fails_the_change_and_no_event_is_lost() {
    let symptoms = [Symptom::Failed, Symptom::Degraded, Symptom::Condition, Symptom::Errors];
    for (symptom, switches) in
        symptoms.into_iter().flat_map(|symptom| Switches::all().take(32).map(move |switches| (symptom, switches)))
    {
        for after_failure in [FinalRunState::PriorState, FinalRunState::Stopped] {
            let (world, case) = (World::new(switches).await, format!("{symptom:?}, {after_failure:?}, {switches:?}"));
            world.simulator.azure().settings.trouble =
                Some(Trouble { query: "bad".into(), after_seconds: 20, symptom });
            let (before, mut new) = (world.job().definition(), world.old.clone());
            new["transformation_query"] = "SELECT bad INTO [out-a] FROM hub".into();
            let policy = Policy {
                after_failure: Some(after_failure),
                verify_for: Some(Duration::from_secs(300)),
                ..Policy::default()
            };
            let applied = apply(&world.context("us"), &world.old, &new, &policy).await;
            assert!(applied.error.is_some_and(|error| error.contains("after its start")), "{case}");
            assert_eq!(world.job().state() == "Running", after_failure == FinalRunState::PriorState, "{case}");

            assert_eq!(
                apply(&world.context_in_new_folder("us"), &applied.state, &world.old, &policy).await.error,
                None,
                "{case}"
            );
            let job = world.job();
            assert_eq!(
                (job.state().as_str(), job.definition(), job.delivery().skipped),
                ("Running", before, 0),
                "{case}"
            );
        }
    }
}
