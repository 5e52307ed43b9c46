//! The decisions of safekeeping. There is no I/O here.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::local_run::LocalRun;
use crate::watch::report::{Hold, HoldKind};
use crate::watch::store::{Rewind, RunLog, RunNote, Step, Uncertainty};

/// A watcher that holds a task for a rewind says so again after this many seconds.
const REWIND_RENEWAL_SECONDS: u64 = 20;
/// After this many seconds without that, it counts as gone.
const REWIND_LIFETIME_SECONDS: u64 = 90;
/// An agent registers its services again at each full sync. That comes within two minutes in a cluster of 128 nodes, and
/// within ten in one of 2,048.
const AGENT_SYNC_SECONDS: u64 = 600;

pub fn step(id: String, ended_workspace: Option<&str>, unix_milliseconds: u64) -> Step {
    Step { id, unix_milliseconds, ended_workspace: ended_workspace.map(String::from) }
}

/// Doing this twice changes nothing, so a write whose answer was lost can be repeated.
pub fn add_note(log: &mut RunLog, run: &LocalRun, copy_id: &str, unix_milliseconds: u64) {
    if !log.notes.contains_key(&run.id) {
        log.notes.insert(run.id.clone(), run.note.clone());
        log.count_run(copy_id);
        log.add_step(step(format!("{}-begun", run.id), None, unix_milliseconds));
    }
}

pub fn clear_note(log: &mut RunLog, id: &str, unix_milliseconds: u64) {
    if let Some(note) = log.notes.remove(id) {
        log.add_step(step(format!("{id}-ended"), Some(&note.workspace), unix_milliseconds));
    }
}

pub fn uncertainty_of(id: &str, note: &RunNote, reason: String) -> Uncertainty {
    Uncertainty { id: id.into(), element: note.element.clone(), reason, keys: note.keys.clone(), resources: Vec::new() }
}

pub fn hold_for_rewind(task: &str, watcher: &str) -> Hold {
    let reason = format!(
        "every run, because Consul has less than the watcher {watcher:?} has seen, as after a restore. When the \
         services have registered again, run `task resume {task}` there"
    );
    Hold { reason, kind: HoldKind::Safekeeping }
}

pub fn hold_for_unsaved_state(path: &str) -> Hold {
    let reason = format!("every run, until the state in {path} is pushed. The log says why that fails");
    Hold { reason, kind: HoldKind::Safekeeping }
}

pub fn hold_for_note(note: &RunNote, takeover_wait: Duration) -> Hold {
    let wait = humantime::format_duration(takeover_wait);
    let reason =
        format!("every run, until the watcher {:?} has finished its run, or has been silent for {wait}", note.watcher);
    Hold { reason, kind: HoldKind::OtherWatcher }
}

/// The mark that a watcher which has seen `seen_steps` must put on the log, unless the one that is there will do.
pub fn new_rewind(current: Option<&Rewind>, watcher: &str, seen_steps: u64, unix_now: u64) -> Option<Rewind> {
    let is_needed = current.is_none_or(|current| {
        let is_own = current.watcher == watcher;
        let is_due = unix_now >= current.renewed_at + REWIND_RENEWAL_SECONDS;
        current.seen_steps < seen_steps || (current.seen_steps == seen_steps && (is_own && is_due))
    });
    let noticed_at = current.map_or(unix_now, |current| current.noticed_at);
    is_needed.then(|| Rewind { watcher: watcher.into(), seen_steps, renewed_at: unix_now, noticed_at })
}

/// For how many more seconds an instance that is missing after a restore may still be registered again by its agent.
pub fn seconds_left_for_agents(rewind: Option<&Rewind>, unix_now: u64) -> u64 {
    let noticed_at = rewind.map_or(unix_now, |rewind| rewind.noticed_at);
    (noticed_at + AGENT_SYNC_SECONDS).saturating_sub(unix_now)
}

pub fn is_alive(rewind: &Rewind, unix_now: u64) -> bool {
    unix_now < rewind.renewed_at + REWIND_LIFETIME_SECONDS
}

/// Times how long the owners of other watchers' notes have been silent. Only this machine's clock is used.
#[derive(Default)]
pub struct Silences {
    /// By run, the last heartbeat and when it was first seen.
    heartbeats: BTreeMap<String, (u64, Instant)>,
}

impl Silences {
    /// Takes in the notes as they are `now`, and returns the ids of those that have been silent for `wait`.
    pub fn update(&mut self, notes: &BTreeMap<String, RunNote>, wait: Duration, now: Instant) -> Vec<String> {
        self.heartbeats.retain(|id, (heartbeat, _)| notes.get(id).is_some_and(|note| note.heartbeat == *heartbeat));
        let mut silent = Vec::new();
        for (id, note) in notes {
            let (_, since) = self.heartbeats.entry(id.clone()).or_insert((note.heartbeat, now));
            if now >= *since + wait {
                silent.push(id.clone());
            }
        }
        silent
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_begins_anew_with_each_heartbeat() {
        let start = Instant::now();
        let mut silences = Silences::default();
        let mut is_silent = |heartbeat, seconds| {
            let note =
                RunNote { watcher: "w".into(), workspace: "t".into(), element: None, keys: Vec::new(), heartbeat };
            let notes = BTreeMap::from([("run".to_string(), note)]);
            !silences.update(&notes, Duration::from_secs(300), start + Duration::from_secs(seconds)).is_empty()
        };
        assert_eq!([is_silent(0, 0), is_silent(0, 299), is_silent(1, 300), is_silent(1, 599)], [false; 4]);
        assert!(is_silent(1, 600));
    }

    #[test]
    fn the_watcher_that_has_seen_the_most_marks_the_rewind() {
        let mark = Rewind { watcher: "one".into(), seen_steps: 5, renewed_at: 100, noticed_at: 100 };
        let marks = |watcher, seen_steps, now| new_rewind(Some(&mark), watcher, seen_steps, now).is_some();
        assert!(marks("two", 6, 100) && marks("one", 5, 120));
        assert!(!marks("two", 4, 1000) && !marks("two", 5, 120) && !marks("one", 5, 119));
    }
}
