//! What tasks are doing and have done, for people and for Prometheus.

mod activity;
mod cause;
mod command_record;
mod drift;
mod handover;
mod history;
mod metrics;
mod run;
mod safety;
mod status;
mod summary;
mod task_stats;

pub use activity::Activity;
pub use cause::{Cause, truncate_causes};
pub use command_record::CommandRecord;
pub use drift::Drift;
pub use handover::{Handover, PlanRecord};
pub use history::{History, KEPT_RUNS};
pub use metrics::{METRICS_CONTENT_TYPE, WatcherMetrics, encode_metrics};
pub use run::{Run, RunOutcome, merge_runs};
pub use safety::{Hold, HoldKind, Safety};
pub use status::{STATUSES, status_of};
pub use summary::{Phase, Summary};
pub use task_stats::{LATEST_RUNS, TaskStats};
