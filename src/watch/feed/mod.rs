//! Follows Consul for the tasks: journals each change as soon as it is seen, and tells a task when one concerns it.
//!
//! A feed never waits for a task. That is why a service that comes and goes during a long apply is not missed.

pub mod tracking;

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout_at};

use crate::consul::Pulse;
use crate::journal::{Error, Outlook};
use crate::watch::config::{Condition, Task};
use crate::watch::feed::tracking::Tracking;
use crate::watch::link::Link;
use crate::watch::{Mode, Watcher, task::inputs};

/// A safety net under the blocking queries on keys and on the list of services.
const REREAD: Duration = Duration::from_secs(300);
/// How often the journal is read for what other writers have added, when nothing happens.
const JOURNAL_POLL: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(1);
/// Another writer was first, so there is news to read at once; but never in a tight loop.
const AFTER_A_RACE: Duration = Duration::from_millis(20);

/// One round of the journal's sequence. It is repeated if another writer gets in between.
async fn catch_up(watcher: &Watcher, task: &Task, tracking: &mut Tracking, mut loads: bool) -> Result<(), String> {
    for pause in (0..6).map(|round| AFTER_A_RACE * (1 << round)) {
        let round = async {
            if loads {
                tracking.load().await?;
            }
            tracking.round().await
        };
        match round.await {
            Ok(changes) => {
                for change in changes {
                    tracing::debug!(task = task.name, "{} {:?}", change.kind.name(), change.instance.key());
                    watcher
                        .status
                        .update(&task.name, |record| *record.journaled.entry(change.kind.name()).or_default() += 1);
                }
                return Ok(());
            }
            Err(Error::Busy) if loads => sleep(pause).await,
            Err(Error::Busy) => loads = true,
            Err(error) => return Err(tracking.explain(&error)),
        }
    }
    Err(Error::Busy.to_string())
}

/// The task's journal and services as they are now. Changes from here on belong to the next run.
pub async fn outlook(
    watcher: &Watcher,
    task: &Task,
    link: &Link,
    tracking: &Mutex<Tracking>,
) -> Result<Outlook, String> {
    let mut tracking = tracking.lock().await;
    catch_up(watcher, task, &mut tracking, true).await?;
    tracking.take_news();
    link.burst.send_replace(None);
    tracking.outlook().await.map_err(|error| tracking.explain(&error))
}

/// Follows a `services` condition.
pub async fn follow_services(watcher: &Watcher, task: &Task, link: &Link, tracking: &Mutex<Tracking>) {
    if watcher.mode != Mode::Follow {
        return link.publish(watcher, task, catch_up(watcher, task, &mut *tracking.lock().await, true).await);
    }
    let mut hints = tracking.lock().await.lookout.follow();
    let mut load_at = Instant::now();
    loop {
        let hinted = timeout_at(load_at, hints.next()).await.ok();
        let (mut tracking, at) = (tracking.lock().await, Instant::now());
        let (is_hinted, loads) = (hinted.is_some_and(|hints| tracking.lookout.note(hints)), at >= load_at);
        let is_failing = matches!(*link.looked.borrow(), None | Some(Err(_)));
        if !loads && (!is_hinted || is_failing) {
            continue;
        }
        let is_away = loads && tracking.end_grace();
        let outcome = catch_up(watcher, task, &mut tracking, loads).await;
        // Soon after a change the journal is read too, as another watcher may have seen a short life that this one missed.
        let soon = outcome.is_err() || is_failing || is_hinted || is_away;
        let next = Instant::now() + if soon { RETRY } else { JOURNAL_POLL };
        load_at = if loads { next } else { load_at.min(next) };
        link.publish(watcher, task, outcome);
        if tracking.take_news() && !is_failing {
            link.note_change(at);
        }
    }
}

/// Follows a `catalog-services` or `consul-kv` condition.
pub async fn follow_value(watcher: &Watcher, task: &Task, link: &Link, mut pulse: Pulse) {
    let (mut at, mut last) = (Instant::now(), None);
    loop {
        let trigger = inputs::condition_value(watcher, task).await.map(|(_, trigger)| trigger);
        link.publish(watcher, task, trigger.clone().map(drop));
        if let Ok(trigger) = &trigger
            && last.replace(trigger.clone()).is_some_and(|last| last != *trigger)
        {
            link.note_change(at);
        }
        at = tokio::time::timeout(if trigger.is_err() { RETRY } else { REREAD }, pulse.next())
            .await
            .unwrap_or_else(|_| Instant::now());
    }
}

pub async fn follow_schedule(watcher: &Watcher, task: &Task, link: &Link) {
    link.publish(watcher, task, Ok(()));
    let Condition::Schedule(cron) = &task.condition else { return };
    while let Ok(next) = cron.find_next_occurrence(&chrono::Local::now(), false) {
        // In short sleeps, so that a change of the clock or a suspend does not delay it.
        while let Ok(left) = (next - chrono::Local::now()).to_std() {
            tokio::time::sleep(left.min(Duration::from_secs(60))).await;
        }
        link.note_change(Instant::now());
    }
}
