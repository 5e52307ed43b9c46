//! Describes a task's machine for the API and the metrics. The machine is its only source.

use std::time::{Instant, SystemTime};

use super::machine::{Attempt, Failure, Leader, Machine, Phase};
use super::planner::unit::DROPPED;
use crate::watch::report::{self, Activity, Summary};

/// One moment on both clocks. Other watchers can read only the wall clock.
#[derive(Clone, Copy)]
struct Moment {
    instant: Instant,
    wall_time: SystemTime,
}

impl Moment {
    fn unix_seconds_of(self, time: Instant) -> u64 {
        let wall_time = self.wall_time + time.saturating_duration_since(self.instant)
            - self.instant.saturating_duration_since(time);
        wall_time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
    }
}

/// `wall_time` is `now` on the wall clock.
pub fn summarize(machine: &Machine, now: Instant, wall_time: SystemTime) -> Summary {
    let moment = Moment { instant: now, wall_time };
    let environment = machine.environment();
    let mut summary = Summary {
        lock_holder: machine.lock_holder().cloned(),
        is_condition_readable: environment.is_condition_readable(),
        needs_resume: environment.safety.needs_person(),
        problem: machine.problem().map(ToString::to_string),
        ..Summary::default()
    };
    if let Phase::Leading(leader) = machine.phase() {
        let is_filtered = environment.task.event().is_some();
        describe_agenda(&mut summary, leader);
        describe_attempts(&mut summary, leader, is_filtered, moment);
    }
    summary.holding.extend(machine.hold().cloned());
    // A standby leaves the changes to the leader, so they do not count as waiting here.
    let counts_changes = summary.holds_lock || !environment.is_enabled();
    if counts_changes
        && summary.oldest_unhandled.is_none()
        && let Some(change) = machine.first_unsurveyed_change()
    {
        summary.oldest_unhandled = Some(moment.unix_seconds_of(change));
    }
    summary.phase = shown_phase(machine, now);
    summary
}

fn shown_phase(machine: &Machine, now: Instant) -> report::Phase {
    match machine.phase() {
        Phase::Leading(leader) if is_running(leader) => report::Phase::Running,
        // A disabled task is shown as paused while its last operations end, too.
        _ if !machine.environment().is_enabled() => report::Phase::Paused,
        _ if machine.problem().is_some() => report::Phase::Blocked,
        _ if machine.hold().is_some() => report::Phase::Holding,
        Phase::Paused => report::Phase::Paused,
        Phase::Standby { .. } => report::Phase::Standby,
        Phase::Draining { .. } if machine.lock_holder().is_some() => report::Phase::Standby,
        Phase::Starting | Phase::Contending { .. } | Phase::Draining { .. } => report::Phase::Starting,
        Phase::Leading(_) if machine.poll_wants_slot(now) => report::Phase::Queued,
        Phase::Leading(leader) => most_urgent_wait(leader),
    }
}

fn is_running(leader: &Leader) -> bool {
    leader.step.is_surveying() || leader.attempts.values().any(Attempt::is_running)
}

/// Each of a task's states can wait for something else, but the API shows only one phase.
fn most_urgent_wait(leader: &Leader) -> report::Phase {
    if !leader.pending_approvals().is_empty() {
        report::Phase::AwaitingApproval
    } else if leader.failures().next().is_some() {
        report::Phase::BackingOff
    } else if leader.burst.is_some() {
        report::Phase::Buffering
    } else if !leader.agenda.holds.is_empty() {
        report::Phase::Holding
    } else if !leader.rejected_plans().is_empty() {
        report::Phase::Rejected
    } else {
        report::Phase::Idle
    }
}

fn describe_agenda(summary: &mut Summary, leader: &Leader) {
    let agenda = &leader.agenda;
    summary.holds_lock = true;
    summary.has_untried_work = leader.has_untried_work();
    summary.handover = leader.handover().cloned();
    summary.has_destroyed_all = agenda.is_destroying_all && agenda.units.is_empty() && !is_running(leader);
    summary.holding.clone_from(&agenda.holds);
    summary.forgotten.clone_from(&agenda.forgotten);
    summary.oldest_unhandled = times_of_unhandled_entries(leader).into_iter().min();
    if let Some(planner) = &leader.planner {
        summary.view_start = planner.view_start();
        // That hold hides the units.
        if agenda.hold_for_min_instances().is_none() {
            summary.unfinished =
                Some(agenda.units.iter().map(|unit| unit.element.clone().unwrap_or_default()).collect());
        }
    }
    if let Some(unit) = agenda.units.first()
        && unit.is_shared()
    {
        summary.next_shared_sequences = unit.sequences.iter().copied().collect();
        let dropped = unit.causes.iter().filter(|cause| cause.r#type == DROPPED);
        summary.keys_to_drop = dropped.map(|cause| cause.key.clone()).collect();
    }
}

fn describe_attempts(summary: &mut Summary, leader: &Leader, is_filtered: bool, moment: Moment) {
    if let Some(failure) = leader.step.failure() {
        summary.failed.push(failed_activity(None, failure, moment));
    }
    let units = leader.attempted_units();
    let mut running_entries = 0;
    let mut failed_entries = 0;
    for (workspace, attempt) in &leader.attempts {
        match attempt {
            Attempt::Running { unit, since, .. } => {
                let time = Some(moment.unix_seconds_of(*since));
                summary.running.push(Activity { element: unit.element.clone(), time, ..Activity::default() });
                running_entries += unit.sequences.len();
            }
            Attempt::Failed(failure) => {
                let unit = units.get(workspace);
                let mut activity = failed_activity(unit.and_then(|unit| unit.element.clone()), failure, moment);
                if let Some(unit) = unit {
                    activity.blamed_keys = unit.keys_named_in(&failure.error.to_string());
                    failed_entries += match activity.blamed_keys.len() {
                        0 => unit.sequences.len(),
                        blamed => blamed,
                    };
                }
                summary.failed.push(activity);
            }
            Attempt::Planned(_) => {}
        }
    }
    summary.awaiting_approval = leader.pending_approvals();
    summary.rejected = leader.rejected_plans();
    if is_filtered {
        let unhandled_entries = times_of_unhandled_entries(leader).len();
        summary.failed_elements = failed_entries;
        summary.waiting_elements = unhandled_entries.saturating_sub(running_entries + failed_entries);
    }
}

fn failed_activity(element: Option<String>, failure: &Failure, moment: Moment) -> Activity {
    let reason = Some(failure.error.to_string());
    Activity { element, reason, time: Some(moment.unix_seconds_of(failure.retry_at)), ..Activity::default() }
}

/// Leaves out the entries that a run has handled since the agenda was made.
fn times_of_unhandled_entries(leader: &Leader) -> Vec<u64> {
    let Some(planner) = &leader.planner else { return Vec::new() };
    let entries = leader.agenda.unhandled.iter().filter(|entry| !planner.ledger().is_handled(entry.sequence));
    entries.map(|entry| entry.time).collect()
}
