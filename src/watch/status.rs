//! What each task has done, in the shapes of CTS's status API and of Prometheus.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use serde_json::{Value, json};

use super::config::Task;

/// As many as CTS keeps.
const KEPT_RUNS: usize = 5;
pub const STATUSES: [&str; 4] = ["successful", "errored", "critical", "unknown"];

#[derive(Default)]
pub struct Record {
    config: Value,
    enabled: bool,
    /// The latest first.
    runs: VecDeque<Value>,
    successes: u64,
    failures: u64,
    last_success: u64,
    last_seconds: f64,
    pub running: bool,
    pub holds_lock: bool,
    pub catalog_readable: bool,
    /// How many changes of each kind this watcher has journaled.
    pub journaled: BTreeMap<String, u64>,
}

pub struct Status(Mutex<BTreeMap<String, Record>>);

impl Record {
    pub fn finished(&mut self, name: &str, began: SystemTime, error: Option<&str>) {
        let time = |time| humantime::format_rfc3339_millis(time).to_string();
        self.runs.push_front(json!({
            "id": uuid::Uuid::new_v4().to_string(),
            "task_name": name,
            "success": error.is_none(),
            "start_time": time(began),
            "end_time": time(SystemTime::now()),
            "error": error.map(|message| json!({ "message": message })),
            "config": self.config,
        }));
        self.runs.truncate(KEPT_RUNS);
        self.last_seconds = began.elapsed().unwrap_or_default().as_secs_f64();
        match error {
            Some(_) => self.failures += 1,
            None => (self.successes, self.last_success) = (self.successes + 1, crate::journal::now()),
        }
    }

    fn status(&self) -> &'static str {
        match [0, 1].map(|age| self.runs.get(age).map(|run| run["success"] == true)) {
            [None, _] => "unknown",
            [Some(true), _] => "successful",
            [Some(false), Some(false)] => "critical",
            [Some(false), _] => "errored",
        }
    }
}

impl Status {
    pub fn new(tasks: &[Task]) -> Self {
        let record = |task: &Task| {
            let providers = Vec::from_iter(task.providers.iter().map(|provider| &provider.name));
            let config = json!({ "providers": providers, "services": task.service_names(), "source": task.module });
            (task.name.clone(), Record { config, enabled: task.enabled, ..Record::default() })
        };
        Self(Mutex::new(tasks.iter().map(record).collect()))
    }

    fn records(&self) -> MutexGuard<'_, BTreeMap<String, Record>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn update(&self, task: &str, change: impl FnOnce(&mut Record)) {
        self.records().get_mut(task).map(change);
    }

    pub fn overall(&self) -> Value {
        let records = self.records();
        let count = |wanted: &dyn Fn(&Record) -> bool| records.values().filter(|record| wanted(record)).count();
        let status: Value =
            STATUSES.into_iter().map(|status| (status, count(&|record| record.status() == status))).collect();
        json!({ "task_summary": { "status": status, "enabled": { "true": count(&|r| r.enabled), "false": count(&|r| !r.enabled) } } })
    }

    pub fn tasks(&self, with_events: bool) -> BTreeMap<String, Value> {
        let shown = |(name, record): (&String, &Record)| {
            let mut shown = json!({
                "task_name": name,
                "status": record.status(),
                "enabled": record.enabled,
                "providers": record.config["providers"],
                "services": record.config["services"],
                "events_url": if record.runs.is_empty() { String::new() } else { format!("/v1/status/tasks/{name}?include=events") },
            });
            if with_events {
                shown["events"] = json!(record.runs);
            }
            (name.clone(), shown)
        };
        self.records().iter().map(shown).collect()
    }

    /// Task names are identifiers, so they need no escaping.
    pub fn metrics(&self) -> String {
        type Samples = fn(&Record) -> Vec<(String, f64)>;
        fn one(value: f64) -> Vec<(String, f64)> {
            vec![(String::new(), value)]
        }
        let metrics: [(&str, &str, Samples); 7] = [
            ("runs_total", "Runs, by result.", |r| {
                vec![
                    (",result=\"success\"".into(), r.successes as f64),
                    (",result=\"failure\"".into(), r.failures as f64),
                ]
            }),
            ("events_total", "Changes journaled by this watcher.", |r| {
                r.journaled.iter().map(|(kind, n)| (format!(",type=\"{kind}\""), *n as f64)).collect()
            }),
            ("running", "1 while Terraform runs.", |r| one(r.running.into())),
            ("lock_held", "1 if this watcher held the task's lock when it last asked.", |r| one(r.holds_lock.into())),
            ("consul_up", "1 if the task's condition was last read without an error.", |r| {
                one(r.catalog_readable.into())
            }),
            ("last_success_timestamp_seconds", "When a run last succeeded.", |r| one(r.last_success as f64)),
            ("last_duration_seconds", "How long the last run took.", |r| one(r.last_seconds)),
        ];
        let (records, mut text) = (self.records(), String::new());
        for (name, help, samples) in metrics {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            _ = writeln!(text, "# HELP sluice_task_{name} {help}\n# TYPE sluice_task_{name} {kind}");
            for (task, record) in records.iter() {
                samples(record).iter().for_each(|(labels, value)| {
                    _ = writeln!(text, "sluice_task_{name}{{task=\"{task}\"{labels}}} {value}")
                });
            }
        }
        text
    }
}
