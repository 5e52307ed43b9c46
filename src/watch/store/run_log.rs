//! What all watchers know about a task's runs: which are under way, how far they have come, and what is uncertain.
//!
//! The log is in Consul, so a restore takes it back together with the task's states and its journal. A watcher that has
//! seen a later log can tell from that.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::documents::{Document, Store, encode};
use crate::clients::consul::{ChangeSignal, Operation, Scope, Subject};
use crate::events::journal::ReachedPosition;
use crate::watch::error::Error;

const MAX_RECENT_STEPS: usize = 64;
const MAX_COUNTED_COPIES: usize = 100;
/// These two keep the log below the size that Consul takes.
const MAX_UNCERTAINTIES: usize = 30;
const MAX_BYTES_OF_NAMES: usize = 4000;

/// Stands in for a task's selection from `task resume` until the next apply, because instances may still be missing.
pub const SELECTION_AFTER_RESTORE: &str = "restored";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunLog {
    pub step_count: u64,
    /// The latest steps, the oldest first.
    pub recent_steps: Vec<Step>,
    /// A note on each run that has begun and whose state is not known to be saved, by the run's id.
    pub notes: BTreeMap<String, RunNote>,
    pub uncertain: Vec<Uncertainty>,
    /// Set while the task is held because a watcher has seen a later log.
    pub rewind: Option<Rewind>,
    /// How many runs each watcher has begun, by the id of its copy. These counts can be compared however far apart two
    /// logs are. Only the first [`MAX_COUNTED_COPIES`] are counted.
    pub runs_by_copy: BTreeMap<String, u64>,
    /// How far a filtered task's journal has come.
    pub journal_end: Option<ReachedPosition>,
    /// The task's `selection_digest` at the last successful apply of its shared state, or [`SELECTION_AFTER_RESTORE`].
    pub selection: Option<String>,
}

/// Something that a restore of Consul must not undo in silence: the beginning or the end of a run, or a new event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub id: String,
    pub unix_milliseconds: u64,
    /// Set for the end of a run, after which the state of this workspace may have changed.
    pub ended_workspace: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunNote {
    /// The name of the watcher that has begun the run.
    pub watcher: String,
    pub workspace: String,
    pub element: Option<String>,
    /// The keys of the instances, services or KV entries that the run is for.
    pub keys: Vec<String>,
    /// The watcher raises this at intervals, for as long as it is alive and can reach Consul.
    pub heartbeat: u64,
}

/// A run that may have made resources which are in no state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Uncertainty {
    /// The run's id.
    pub id: String,
    pub element: Option<String>,
    pub reason: String,
    pub keys: Vec<String>,
    /// The resources' addresses, if they are known.
    pub resources: Vec<String>,
}

impl fmt::Display for Uncertainty {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Resources may be orphaned")?;
        if !self.keys.is_empty() {
            write!(f, " for {}", self.keys.join(", "))?;
        }
        if !self.resources.is_empty() {
            write!(f, " ({})", self.resources.join(", "))?;
        }
        write!(f, ", because {}", self.reason)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rewind {
    /// The name of the watcher that has seen the most.
    pub watcher: String,
    /// The `step_count` that it has seen.
    pub seen_steps: u64,
    /// When it last showed that it is alive, in Unix seconds.
    pub renewed_at: u64,
    /// When the first watcher noticed the rewind, in Unix seconds.
    pub noticed_at: u64,
}

impl RunLog {
    pub fn add_step(&mut self, step: Step) {
        self.step_count += 1;
        self.recent_steps.push(step);
        if self.recent_steps.len() > MAX_RECENT_STEPS {
            self.recent_steps.remove(0);
        }
    }

    pub fn count_run(&mut self, copy_id: &str) {
        if self.runs_by_copy.len() < MAX_COUNTED_COPIES || self.runs_by_copy.contains_key(copy_id) {
            *self.runs_by_copy.entry(copy_id.into()).or_default() += 1;
        }
    }

    /// Whether this log counts a run that `other` does not.
    pub fn counts_run_unknown_to(&self, other: &Self) -> bool {
        self.runs_by_copy.iter().any(|(copy, runs)| other.runs_by_copy.get(copy) < Some(runs))
    }

    fn has_step(&self, id: &str) -> bool {
        self.recent_steps.iter().any(|step| step.id == id)
    }

    /// The steps since the log had `step_count` of them, or `None` if some are no longer among the recent ones.
    pub fn steps_after(&self, step_count: u64) -> Option<&[Step]> {
        let later_steps = usize::try_from(self.step_count.checked_sub(step_count)?).ok()?;
        self.recent_steps.get(self.recent_steps.len().checked_sub(later_steps)?..)
    }

    /// Whether this log has all that `earlier` had. If it is too far ahead to compare steps, the runs decide.
    pub fn continues(&self, earlier: &Self) -> bool {
        let Some(last_seen) = earlier.recent_steps.last() else { return true };
        if self.step_count < earlier.step_count || earlier.counts_run_unknown_to(self) {
            return false;
        }
        match self.steps_after(earlier.step_count - 1) {
            Some(steps) => steps.first() == Some(last_seen),
            None => true,
        }
    }

    /// The steps that were added to this log after a restore had taken it back from `seen`. A step from before the
    /// oldest one that `seen` remembers is taken to be in both.
    pub fn steps_unknown_to<'a>(&'a self, seen: &'a Self) -> impl Iterator<Item = &'a Step> {
        let has_all_steps = seen.steps_after(0).is_some();
        let known_from = seen.recent_steps.first().map_or(0, |step| step.unix_milliseconds);
        let is_comparable = move |step: &Step| has_all_steps || step.unix_milliseconds > known_from;
        self.recent_steps.iter().filter(move |step| is_comparable(step) && !seen.has_step(&step.id))
    }

    /// Adds the uncertainty in the place of an earlier one about the same run.
    pub fn add_uncertainty(&mut self, mut uncertainty: Uncertainty) {
        uncertainty.keys = shortened(uncertainty.keys);
        uncertainty.resources = shortened(uncertainty.resources);
        self.uncertain.retain(|earlier| earlier.id != uncertainty.id);
        if self.uncertain.len() >= MAX_UNCERTAINTIES {
            let reason = "more runs are uncertain than can be listed. The watchers' logs name them".into();
            self.uncertain.truncate(MAX_UNCERTAINTIES);
            uncertainty = Uncertainty { reason, ..Uncertainty::default() };
        }
        self.uncertain.push(uncertainty);
    }
}

/// As many of `names` as the log has room for, and then the number of the others.
pub fn shortened(mut names: Vec<String>) -> Vec<String> {
    let mut bytes = 0;
    let fits = |name: &&String| {
        bytes += name.len();
        bytes <= MAX_BYTES_OF_NAMES
    };
    let kept = names.iter().take_while(fits).count();
    // One name over the limit stays, because it may be the "and N more" of a list that was shortened before.
    let left_out = names.len() - kept;
    if left_out > 1 || names.last().is_some_and(|last| last.len() > MAX_BYTES_OF_NAMES) {
        names.truncate(kept);
        names.push(format!("and {left_out} more"));
    }
    names
}

impl Store {
    pub async fn run_log(&self, task: &str) -> Result<Document<RunLog>, Error> {
        self.read_document(&self.run_log_key(task), "read the task's run log").await
    }

    /// Writes the log unless its key has changed since it was read at `index`. Returns whether it did.
    pub async fn swap_run_log(&self, task: &str, log: &RunLog, index: u64) -> Result<bool, Error> {
        let swap = Operation::CompareAndSet(self.run_log_key(task), encode(log), index);
        let new_index = self.client.transact(vec![swap]).await.map_err(Error::consul("save the task's run log"))?;
        Ok(new_index.is_some())
    }

    /// The index at which each task's log was last changed, by the task's storage name.
    pub async fn run_log_indexes(&self) -> Result<BTreeMap<String, u64>, Error> {
        let prefix = self.run_log_key("");
        let pairs = self.read_prefix(&prefix).await.map_err(Error::consul("read the run logs"))?;
        Ok(pairs.into_iter().filter_map(|pair| Some((pair.key.strip_prefix(&prefix)?.into(), pair.index))).collect())
    }

    /// Returns a signal that fires when any task's log may have changed.
    pub fn run_log_changes(&self, interval: Duration) -> ChangeSignal {
        self.client.start_slow_change_signal(&Scope::default(), Subject::Keys(self.run_log_key("")), interval)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Adds steps whose ids start with `branch`, each a millisecond after `time`.
    fn extended(mut log: RunLog, branch: &str, steps: u64, time: u64) -> RunLog {
        for number in 1..=steps {
            log.add_step(Step {
                id: format!("{branch}{number}"),
                unix_milliseconds: time + number,
                ended_workspace: None,
            });
        }
        log
    }

    proptest! {
        #![proptest_config(crate::seeded_config(256))]

        #[test]
        fn a_restore_is_told_from_progress(before in 0..200u64, lost in 1..200u64, added in 0..60u64) {
            let snapshot = extended(RunLog::default(), "before", before, 0);
            let seen = extended(snapshot.clone(), "lost", lost, 1000);
            let restored = extended(snapshot.clone(), "added", added, 2000);

            prop_assert!(seen.continues(&snapshot) && seen.continues(&seen));
            prop_assert!(!restored.continues(&seen));
            prop_assert_eq!(restored.steps_unknown_to(&seen).count() as u64, added);
        }
    }

    #[test]
    fn a_restore_is_noticed_however_far_another_watcher_has_gone_since() {
        let mut seen = extended(RunLog::default(), "lost", 2, 0);
        seen.count_run("one");
        let mut restored = extended(RunLog::default(), "added", 500, 1000);
        restored.count_run("two");
        assert!(!restored.continues(&seen) && restored.counts_run_unknown_to(&seen));
    }

    #[test]
    fn a_log_in_format_1_opens() {
        let text = r#"{"format":1,"step_count":7,"runs_by_copy":{"c":3},"selection":"abc",
            "recent_steps":[{"id":"r-begun","unix_milliseconds":5,"ended_workspace":null}],
            "notes":{"r":{"watcher":"one","workspace":"t","element":null,"keys":["a.n1.dc1"],"heartbeat":2}},
            "uncertain":[{"id":"q","element":"b","reason":"killed","keys":[],"resources":["x.y"]}],
            "rewind":{"watcher":"two","seen_steps":9,"renewed_at":3,"noticed_at":1},
            "journal_end":{"id":"j","at":{"sequence":4,"hash":"h"}}}"#;
        let mut written: serde_json::Value = serde_json::from_str(text).unwrap();
        written.as_object_mut().unwrap().remove("format");
        assert_eq!(serde_json::json!(serde_json::from_str::<RunLog>(text).unwrap()), written);
    }

    #[test]
    fn the_log_stays_small_however_much_is_uncertain() {
        let mut log = RunLog::default();
        for number in 0..100 {
            let names = vec!["a-name-of-usual-length.node.dc1".to_string(); 1000];
            let id = number.to_string();
            log.add_uncertainty(Uncertainty { id, keys: names.clone(), resources: names, ..Uncertainty::default() });
        }
        assert!(encode(&log).len() < 300_000);
    }
}
