//! The tasks' summaries and statistics as Prometheus metrics.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

use super::summary::{Phase, Summary};
use super::task_stats::{TaskStats, Totals};

pub const METRICS_CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;

struct GaugeDefinition {
    name: &'static str,
    help: &'static str,
    read: fn(&Summary, &Totals) -> u64,
}

const GAUGES: &[GaugeDefinition] = &[
    GaugeDefinition {
        name: "running",
        help: "1 while Terraform runs",
        read: |summary, _| (!summary.running.is_empty()).into(),
    },
    GaugeDefinition {
        name: "running_seconds",
        help: "How long the oldest run has been going",
        read: |summary, _| summary.running_seconds(),
    },
    GaugeDefinition {
        name: "lock_held",
        help: "1 if this watcher holds the task's lock",
        read: |summary, _| summary.holds_lock.into(),
    },
    GaugeDefinition {
        name: "consul_up",
        help: "1 if the task's condition was last read without an error",
        read: |summary, _| summary.is_condition_readable.into(),
    },
    GaugeDefinition {
        name: "last_success_timestamp_seconds",
        help: "When a run last succeeded",
        read: |_, totals| totals.last_success,
    },
    GaugeDefinition {
        name: "oldest_unhandled_event_age_seconds",
        help: "How long the oldest event has waited",
        read: |summary, _| summary.oldest_unhandled_seconds(),
    },
    GaugeDefinition {
        name: "failed_elements",
        help: "Elements whose last run failed",
        read: |summary, _| summary.failed_elements as u64,
    },
    GaugeDefinition {
        name: "waiting_elements",
        help: "Elements that have not run yet",
        read: |summary, _| summary.waiting_elements as u64,
    },
    GaugeDefinition {
        name: "awaiting_approval",
        help: "Plans that wait for approval",
        read: |summary, _| summary.awaiting_approval.len() as u64,
    },
    GaugeDefinition {
        name: "rejected",
        help: "Plans that an operator has rejected",
        read: |summary, _| summary.rejected.len() as u64,
    },
    GaugeDefinition {
        name: "holding",
        help: "The number of holds on the task: for after, min_instances, an unfinished run or a restore",
        read: |summary, _| summary.holding.len() as u64,
    },
    GaugeDefinition {
        name: "drifted_resources",
        help: "Resources that were changed outside Terraform, by the last checks",
        read: |summary, _| summary.drift().map(|drift| drift.resource_count as u64).sum(),
    },
    GaugeDefinition {
        name: "failed_drift_checks",
        help: "States whose last check for drift has failed",
        read: |summary, _| summary.drift().filter(|drift| drift.error.is_some()).count() as u64,
    },
    GaugeDefinition {
        name: "paused",
        help: "1 if the task is disabled",
        read: |summary, _| (summary.phase == Phase::Paused).into(),
    },
];

/// What concerns a watcher as a whole.
pub struct WatcherMetrics {
    pub has_refused_reload: bool,
    /// How many messages wait for each notification.
    pub undelivered_messages: Vec<(String, usize)>,
}

/// `tasks` holds each task's name and statistics.
pub fn encode_metrics(tasks: &[(String, Arc<TaskStats>)], watcher: &WatcherMetrics) -> String {
    let runs = Family::<Labels, Counter>::default();
    let events = Family::<Labels, Counter>::default();
    let last_duration = Family::<Labels, Gauge<f64, AtomicU64>>::default();
    let mut root = Registry::with_prefix("sluice");
    register_watcher_metrics(root.sub_registry_with_prefix("watcher"), watcher);
    let registry = root.sub_registry_with_prefix("task");
    registry.register("runs", "Runs, by result", runs.clone());
    registry.register("events", "Changes journaled by this watcher", events.clone());
    registry.register("last_duration_seconds", "How long the last run took", last_duration.clone());
    let uncertain = Family::<Labels, Gauge>::default();
    registry.register("uncertain", "Runs whose resources may be orphaned, until task resume", uncertain.clone());
    let mut gauges = Vec::new();
    for definition in GAUGES {
        let family = Family::<Labels, Gauge>::default();
        registry.register(definition.name, definition.help, family.clone());
        gauges.push((definition, family));
    }

    for (task, stats) in tasks {
        let summary = stats.summary.borrow();
        let totals = stats.totals.lock();
        let task_label = vec![("task", task.clone())];
        let task_label_and = |label, value: &str| vec![("task", task.clone()), (label, value.to_string())];
        runs.get_or_create(&task_label_and("result", "success")).inc_by(totals.successes);
        runs.get_or_create(&task_label_and("result", "failure")).inc_by(totals.failures);
        for (kind, count) in &totals.journaled {
            events.get_or_create(&task_label_and("type", kind)).inc_by(*count);
        }
        let seconds = totals.runs.front().map_or(0.0, |run| run.duration_seconds);
        last_duration.get_or_create(&task_label).set(seconds);
        uncertain.get_or_create(&task_label).set(stats.safety.borrow().uncertain.len() as i64);
        for (definition, family) in &gauges {
            let value = (definition.read)(&summary, &totals);
            family.get_or_create(&task_label).set(value as i64);
        }
    }

    let mut text = String::new();
    // Writing to a string cannot fail.
    _ = prometheus_client::encoding::text::encode(&mut text, &root);
    text
}

fn register_watcher_metrics(registry: &mut Registry, watcher: &WatcherMetrics) {
    let refused = ConstGauge::new(i64::from(watcher.has_refused_reload));
    registry.register("reload_failed", "1 if the last reload was refused", refused);
    let undelivered = Family::<Labels, Gauge>::default();
    for (name, count) in &watcher.undelivered_messages {
        // The library writes a label as it is.
        let label = name.replace(['"', '\\', '\n'], "_");
        undelivered.get_or_create(&vec![("notification", label)]).set(*count as i64);
    }
    registry.register("undelivered_messages", "Messages that wait for a notification's receiver", undelivered);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::services::entry::Kind;

    #[test]
    fn the_reference_page_has_every_metric_with_its_help_text() {
        let stats = Arc::new(TaskStats::default());
        stats.count_journaled(Kind::Register);
        let watcher = WatcherMetrics { has_refused_reload: false, undelivered_messages: vec![("oncall".into(), 0)] };
        let text = encode_metrics(&[("pool".into(), stats)], &watcher);

        let mut rows = Vec::new();
        for (name, help) in text.lines().filter_map(|line| line.strip_prefix("# HELP ")?.split_once(' ')) {
            let suffix = if text.contains(&format!("# TYPE {name} counter")) { "_total" } else { "" };
            rows.push(format!("| `{name}{suffix}` | {help} |"));
        }
        let page = include_str!("../../../docs/reference/watch-api.md");
        let documented: Vec<_> = page.lines().filter(|line| line.starts_with("| `sluice_")).collect();
        assert_eq!(documented.join("\n"), rows.join("\n"));
    }
}
