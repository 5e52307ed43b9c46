//! Decides when a task's condition has changed enough for a message. It does no I/O.
//!
//! Each topic has *subjects*, such as the elements that have failed. A subject is announced once, and then not again
//! until it has really ended: a failure that is being retried, or a plan that is being made again, has not.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::watch::config::Topic;
use crate::watch::report::{Activity, HoldKind, Summary};

/// A burst is over when no subject has joined it for this long, and the task has tried all its work.
const QUIET_TIME: Duration = Duration::from_secs(2);
/// A longer burst is announced after this time, and the rest of it counts as announced.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// Consul is briefly unreadable at each of its elections.
const BLOCKED_DELAY: Duration = Duration::from_secs(15);
/// Every departure is held for `after`, and every failover may wait for a run. Only a long wait is news.
const ROUTINE_HOLD_DELAY: Duration = Duration::from_secs(30);

/// The subject of a task that cannot read Consul. No element's key has a space at its start.
const BLOCKED: &str = " blocked";
/// Begins the subject of a check for drift that has failed.
const UNCHECKED: &str = " unchecked";
const NEEDS_RESUME: &str = "resume";

/// The subjects that were announced and have not ended.
pub type Announced = BTreeMap<Topic, BTreeSet<String>>;

#[derive(Default)]
pub struct Announcer {
    pub announced: Announced,
    /// For each subject that is not announced yet, the time from which it counts.
    unannounced: BTreeMap<Topic, BTreeMap<String, Instant>>,
    /// For each burst that was announced before its end, when a subject last joined it.
    open_bursts: BTreeMap<Topic, Instant>,
}

impl Announcer {
    pub fn new(announced: Announced) -> Self {
        Self { announced, ..Self::default() }
    }

    /// Returns the topics on which a message is due.
    pub fn update(&mut self, summary: &Summary, now: Instant) -> Vec<Topic> {
        let had_failure = self.announced.contains_key(&Topic::Failure);
        let mut due = Vec::new();
        for topic in [Topic::Failure, Topic::Approval, Topic::Hold, Topic::Drift] {
            let present = subjects(topic, summary);
            self.drop_ended_subjects(topic, &present, summary);
            if self.announce_if_due(topic, &present, summary.has_untried_work, now) {
                due.push(topic);
            }
        }
        if had_failure && !self.announced.contains_key(&Topic::Failure) {
            due.push(Topic::Recovery);
        }
        due
    }

    /// Whether a message may become due through time alone.
    pub fn is_waiting(&self) -> bool {
        self.unannounced.values().any(|subjects| !subjects.is_empty()) || !self.open_bursts.is_empty()
    }

    /// Whether this announcer has said that Consul cannot be read, and `stored` does not tell the next leader so.
    pub fn owes_recovery(&self, stored: &Announced) -> bool {
        let has_blocked =
            |announced: &Announced| announced.get(&Topic::Failure).is_some_and(|subjects| subjects.contains(BLOCKED));
        has_blocked(&self.announced) && !stored.contains_key(&Topic::Failure)
    }

    fn drop_ended_subjects(&mut self, topic: Topic, present: &BTreeMap<String, Duration>, summary: &Summary) {
        let rejected: BTreeSet<_> = summary.rejected.iter().map(subject_of).collect();
        let has_not_ended = |subject: &String| {
            // A task that does not know what there is to do cannot tell what has ended.
            let Some(unfinished) = &summary.unfinished else { return true };
            let may_return = match topic {
                Topic::Failure => unfinished.contains(subject),
                Topic::Approval => unfinished.contains(subject) && !rejected.contains(subject),
                _ => false,
            };
            present.contains_key(subject) || may_return
        };
        let is_readable_again = |subject: &String| subject == BLOCKED && !present.contains_key(subject);
        self.unannounced
            .entry(topic)
            .or_default()
            .retain(|subject, _| has_not_ended(subject) && !is_readable_again(subject));
        self.announced.entry(topic).or_default().retain(has_not_ended);
        self.announced.retain(|_, subjects| !subjects.is_empty());
    }

    fn note_new_subjects(&mut self, topic: Topic, present: &BTreeMap<String, Duration>, now: Instant) {
        for (subject, delay) in present {
            if !self.announced.get(&topic).is_some_and(|announced| announced.contains(subject)) {
                self.unannounced.entry(topic).or_default().entry(subject.clone()).or_insert(now + *delay);
            }
        }
    }

    /// Returns whether a message is due. New subjects are marked as announced when their burst is over, or at once if
    /// they join a burst that has had its message already.
    fn announce_if_due(
        &mut self,
        topic: Topic,
        present: &BTreeMap<String, Duration>,
        has_untried_work: bool,
        now: Instant,
    ) -> bool {
        self.note_new_subjects(topic, present, now);
        let unannounced = self.unannounced.entry(topic).or_default();

        let is_over =
            |last_joined: Instant| now >= last_joined + if has_untried_work { LONGEST_WAIT } else { QUIET_TIME };
        let is_rest_of_burst = self.open_bursts.contains_key(&topic);
        self.open_bursts.retain(|open_topic, last_joined| *open_topic != topic || !is_over(*last_joined));

        let times = || unannounced.values().copied().filter(|time| *time <= now);
        let (Some(first), Some(last)) = (times().min(), times().max()) else { return false };
        // While a failure is being retried, there is no error to tell of.
        let can_be_described = unannounced.iter().any(|(subject, time)| *time <= now && present.contains_key(subject));
        let is_due = can_be_described && (is_over(last) || now >= first + LONGEST_WAIT);
        if !is_due && !is_rest_of_burst {
            return false;
        }

        let counted = unannounced.iter().filter(|(_, time)| **time <= now).map(|(subject, _)| subject.clone());
        self.announced.entry(topic).or_default().extend(counted);
        unannounced.retain(|_, time| *time > now);
        if !is_over(last) {
            self.open_bursts.insert(topic, last);
        }
        !is_rest_of_burst
    }
}

/// The topic's subjects that `summary` shows, each with how long it must last before it counts.
fn subjects(topic: Topic, summary: &Summary) -> BTreeMap<String, Duration> {
    let mut subjects = BTreeMap::new();
    let at_once = |subject: String| (subject, Duration::ZERO);
    match topic {
        Topic::Failure => {
            subjects.extend(summary.failed.iter().map(subject_of).map(at_once));
            if summary.problem.is_some() {
                subjects.insert(BLOCKED.into(), BLOCKED_DELAY);
            }
        }
        Topic::Approval => subjects.extend(summary.awaiting_approval.iter().map(subject_of).map(at_once)),
        Topic::Hold => {
            for hold in &summary.holding {
                let (subject, delay) = match hold.kind {
                    HoldKind::After => ("after", ROUTINE_HOLD_DELAY),
                    HoldKind::OtherWatcher => ("other watcher", ROUTINE_HOLD_DELAY),
                    HoldKind::MinInstances => ("min_instances", Duration::ZERO),
                    HoldKind::Safekeeping => (NEEDS_RESUME, Duration::ZERO),
                };
                subjects.insert(subject.into(), delay);
            }
            if summary.needs_resume {
                subjects.insert(NEEDS_RESUME.into(), Duration::ZERO);
            }
        }
        Topic::Drift => {
            for drift in summary.drift() {
                let element = drift.element.clone().unwrap_or_default();
                if drift.error.is_some() {
                    subjects.insert(format!("{UNCHECKED} {element}"), Duration::ZERO);
                }
                if drift.resource_count > 0 {
                    subjects.insert(element, Duration::ZERO);
                }
            }
        }
        Topic::Recovery | Topic::ReloadFailure => {}
    }
    subjects
}

fn subject_of(activity: &Activity) -> String {
    activity.element.clone().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::watch::report::{Drift, Handover};

    /// `failed` and `retrying` are the numbers of elements.
    fn summary(
        failed: impl Iterator<Item = u64>,
        retrying: impl Iterator<Item = u64>,
        has_untried_work: bool,
    ) -> Summary {
        let failed: Vec<_> =
            failed.map(|number| Activity { element: Some(number.to_string()), ..Activity::default() }).collect();
        let unfinished = failed.iter().map(subject_of).chain(retrying.map(|number| number.to_string())).collect();
        Summary { failed, unfinished: Some(unfinished), has_untried_work, ..Summary::default() }
    }

    /// Gives the announcer one summary each second.
    struct Clocked {
        announcer: Announcer,
        now: Instant,
    }

    impl Clocked {
        fn new() -> Self {
            Self { announcer: Announcer::default(), now: Instant::now() }
        }

        fn show(&mut self, summary: &Summary, seconds: u64) -> Vec<Topic> {
            let mut topics = Vec::new();
            for _ in 0..seconds {
                self.now += Duration::from_secs(1);
                topics.extend(self.announcer.update(summary, self.now));
            }
            topics
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_config(64))]

        #[test]
        fn a_burst_is_one_message_whatever_its_length_its_retries_and_its_failovers(
            count in 1..100u64,
            seconds_each in 1..20u64,
            failovers in prop::collection::vec(any::<bool>(), 0..5),
        ) {
            let mut clocked = Clocked::new();
            let mut topics = Vec::new();
            for failed in 1..=count {
                topics.extend(clocked.show(&summary(0..failed, failed..count, failed < count), seconds_each));
            }
            topics.extend(clocked.show(&summary(0..count, 0..0, false), 5));
            for fails_over in failovers {
                if fails_over {
                    clocked.announcer = Announcer::new(clocked.announcer.announced.clone());
                    topics.extend(clocked.show(&Summary::default(), 5));
                }
                topics.extend(clocked.show(&summary(0..0, 0..count, fails_over), 40));
                topics.extend(clocked.show(&summary(0..count, 0..0, false), 40));
            }
            prop_assert_eq!(topics, [Topic::Failure]);

            prop_assert_eq!(clocked.show(&summary(0..count + 1, 0..0, false), 5), [Topic::Failure]);
            prop_assert_eq!(clocked.show(&summary(0..0, 0..0, false), 5), [Topic::Recovery]);
        }
    }

    #[test]
    fn drift_that_is_found_after_a_failed_check_is_announced() {
        let with = |drift: Drift| {
            let handover = Handover { drift: [("task".to_string(), drift)].into(), ..Handover::default() };
            Summary { handover: Some(handover), unfinished: Some(BTreeSet::new()), ..Summary::default() }
        };
        let mut clocked = Clocked::new();
        assert_eq!(clocked.show(&with(Drift { error: Some("no".into()), ..Drift::default() }), 10), [Topic::Drift]);
        assert_eq!(clocked.show(&with(Drift { resource_count: 1, ..Drift::default() }), 10), [Topic::Drift]);
    }

    #[test]
    fn consul_must_be_unreadable_for_a_while_without_a_break() {
        let mut clocked = Clocked::new();
        let blocked = Summary { problem: Some("no leader".into()), ..Summary::default() };
        for _ in 0..5 {
            assert_eq!(clocked.show(&blocked, 10), []);
            assert_eq!(clocked.show(&Summary::default(), 1), []);
        }
        assert_eq!(clocked.show(&blocked, 60), [Topic::Failure]);
        assert_eq!(clocked.show(&summary(0..0, 0..0, false), 1), [Topic::Recovery]);
    }
}
