//! When the next check for drift is due.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::text::digest;
use crate::watch::task::planner::unit::Unit;

/// After each check, the task rests this many times as long as the check took, unless that is longer than `every`. So
/// however many states it has, it spends about a tenth of its time on them.
const REST_FACTOR: u32 = 9;
/// A check that had to make way for a run is tried again this soon.
const DELAY_AFTER_INTERRUPTION: Duration = Duration::from_secs(10);

pub enum DriftCheck {
    /// The task has no `drift`, or no state to check yet.
    Unscheduled,
    Due(Instant),
    /// The driver makes a plan with this unit's input.
    UnderWay(Arc<Unit>),
}

/// How often a task with `state_count` states checks one, to check each of them once in `every`.
#[derive(Clone, Copy)]
pub struct DriftPace {
    pub every: Duration,
    pub state_count: usize,
}

impl DriftPace {
    pub fn interval(self) -> Duration {
        self.every.div_f64(self.state_count.max(1) as f64)
    }

    /// It depends on the task's name, so that tasks which start together do not check together.
    pub fn first_delay(self, task: &str) -> Duration {
        let byte = u8::from_str_radix(&digest(task, 2), 16).unwrap_or_default();
        self.interval().mul_f64((f64::from(byte) + 1.0) / 256.0)
    }

    pub fn delay_after(self, check_time: Duration) -> Duration {
        self.interval().max((check_time * REST_FACTOR).min(self.every))
    }

    pub fn delay_after_interruption(self) -> Duration {
        self.every.min(DELAY_AFTER_INTERRUPTION)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    proptest! {
        #![proptest_config(crate::seeded_config(256))]

        #[test]
        fn checks_take_a_tenth_of_the_time_at_most_however_many_states_there_are(
            state_count in 1..100_000usize,
            check_milliseconds in 1..300_000u64,
        ) {
            let check_time = Duration::from_millis(check_milliseconds);
            let delay = DriftPace { every: HOUR, state_count }.delay_after(check_time);
            prop_assert!(check_time * 10 <= check_time + delay && delay <= HOUR);
        }
    }

    #[test]
    fn the_first_checks_of_many_tasks_are_spread_over_the_interval() {
        let pace = DriftPace { every: HOUR, state_count: 1 };
        let mut checks_by_quarter = [0; 5];
        for number in 0..100 {
            checks_by_quarter[pace.first_delay(&format!("task-{number}")).as_secs() as usize / 900] += 1;
        }
        assert!(checks_by_quarter[..4].iter().all(|count| *count >= 15), "{checks_by_quarter:?}");
    }
}
