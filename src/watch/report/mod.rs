//! What tasks are doing and have done, for people and for Prometheus.

mod history;
mod metrics;
mod record;
mod summary;

pub use history::{Cause, History, Run, Verdict};
pub use metrics::{METRICS_TYPE, metrics};
pub use record::{Record, STATUSES};
pub use summary::{Activity, Phase, Summary};
