//! The data plane: events arrive by the clock, and each run of a job writes a range of them to each output.
//!
//! An event is known by its time, in milliseconds since 1970. One arrives every [`EVENT_EVERY`].

use std::collections::BTreeMap;
use std::time::Duration;

const EVENT_EVERY: u64 = 10;

/// From a start to the stop or failure that ends it.
#[derive(Clone, Debug)]
pub(super) struct Run {
    /// The first event that it writes.
    pub from: u64,
    /// When it begins to write.
    pub writes_from: u64,
    pub ended: Option<u64>,
    /// How far each output is behind the clock.
    pub lags: BTreeMap<String, u64>,
    /// It takes events, so its outputs move on, but none of them arrives.
    pub loses_events: bool,
}

impl Run {
    /// The first event that `output` has not got from this run.
    fn reached(&self, output: &str, now: u64) -> Option<u64> {
        let (end, lag) = (self.ended.unwrap_or(now), self.lags.get(output)?);
        Some(if end > self.writes_from { end.saturating_sub(*lag).max(self.from) } else { self.from })
    }

    /// Where each output stands.
    pub fn positions(&self, now: u64) -> BTreeMap<String, u64> {
        self.lags.keys().filter_map(|output| Some((output.clone(), self.reached(output, now)?))).collect()
    }

    pub fn has_written(&self, now: u64) -> bool {
        self.positions(now).values().any(|position| *position > self.from)
    }
}

/// What a job's outputs have received, summed over them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Delivery {
    pub written: u64,
    /// Events that an output never got, though it got later ones, or its job has been started from after them.
    pub skipped: u64,
    pub doubled: u64,
    /// The longest time in which no run was writing, between two that were.
    pub longest_pause: Duration,
}

pub(super) fn delivery(runs: &[Run], now: u64) -> Delivery {
    let events = |from: u64, until: u64| until.div_ceil(EVENT_EVERY).saturating_sub(from.div_ceil(EVENT_EVERY));
    let mut ranges = BTreeMap::<&str, Vec<(u64, u64)>>::new();
    for run in runs {
        for output in run.lags.keys() {
            let until = run.reached(output, now).filter(|_| !run.loses_events).unwrap_or(run.from);
            ranges.entry(output).or_default().push((run.from, until));
        }
    }
    let mut delivery = Delivery::default();
    for mut ranges in ranges.into_values() {
        ranges.sort();
        let mut covered = ranges[0].0;
        for (from, until) in ranges {
            delivery.written += events(from, until);
            delivery.skipped += events(covered, from);
            delivery.doubled += events(from, until.min(covered));
            covered = covered.max(until);
        }
    }
    let writing: Vec<_> = runs.iter().filter(|run| run.has_written(now)).collect();
    let pauses = writing.windows(2).map(|pair| pair[1].writes_from.saturating_sub(pair[0].ended.unwrap_or(now)));
    delivery.longest_pause = Duration::from_millis(pauses.max().unwrap_or(0));
    delivery
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_restart_skips_or_doubles_by_where_each_output_stood() {
        let run = |from, writes_from, ended| Run {
            from,
            writes_from,
            ended,
            lags: [("fast".into(), 100), ("slow".into(), 500)].into(),
            loses_events: false,
        };
        // At 2000 the fast output stands at 1900 and the slow one at 1500.
        let restarted_from = |from| delivery(&[run(1000, 1000, Some(2000)), run(from, 2300, None)], 4000);
        let counts = |from| (restarted_from(from).skipped, restarted_from(from).doubled);
        assert_eq!([counts(1500), counts(1900), counts(2300)], [(0, 40), (40, 0), (120, 0)]);
        assert_eq!(restarted_from(1500).longest_pause, Duration::from_millis(300));
    }
}
