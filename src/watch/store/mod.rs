//! What the watchers of one `kv_path` keep in Consul's KV store, beside Terraform's state.
//!
//! | key | value |
//! | --- | --- |
//! | `KV_PATH/sluice-locks/TASK` | the task's lock |
//! | `KV_PATH/sluice-tasks/TASK` | its [`Control`], as JSON |
//! | `KV_PATH/sluice-ledgers/TASK` | its [`Ledger`], as JSON |
//! | `KV_PATH/sluice-runs/TASK` | its [`RunLog`], as JSON |
//! | `KV_PATH/sluice-status/TASK`, `KV_PATH/sluice-history/TASK` | what `sharing/` shows other watchers, as gzipped JSON |
//! | `KV_PATH/sluice-commands/ID` | a command on its way to a leader, as JSON |
//! | `sluice/journals/task.TASK/` | its journal |

mod consumers;
mod control;
mod control_store;
mod documents;
mod journals;
mod ledger;
mod locks;
mod packed;
mod raw_states;
mod run_log;
mod session_file;

pub use consumers::{APPLIED_CONSUMER, RELEASED_CONSUMER};
pub use control::{Control, Controls};
pub use documents::{Document, Store, decode, encode};
pub use ledger::Ledger;
pub use locks::{LockRequest, LockStatus, Locks, SESSION_TTL, default_watcher_name};
pub use packed::{MAX_PACKED_BYTES, pack};
pub use raw_states::RawState;
pub use run_log::{Rewind, RunLog, RunNote, SELECTION_AFTER_RESTORE, Step, Uncertainty, shortened};
