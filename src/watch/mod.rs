//! Runs the tasks of a Consul-Terraform-Sync (CTS) configuration.
//!
//! The supervisor starts a feed and a driver for each task. The feed follows Consul and writes the events that it sees
//! to the task's journal. The driver runs Terraform for them. A task that is slow or failing delays no other task.
//!
//! | module | what it does |
//! | --- | --- |
//! | `start` | the entry points, which the command line calls |
//! | `context` | what the supervisor, the tasks and the API share |
//! | `config` | reads the configuration files |
//! | `supervisor` | starts, replaces and stops tasks |
//! | `feed` | follows a task's condition in Consul |
//! | `task` | decides when a task runs, and what it applies |
//! | `safekeeping` | keeps what a run has made from being lost from its state, or made twice |
//! | `terraform` | runs Terraform |
//! | `template` | renders the Go templates in a provider's settings |
//! | `registration` | registers the watcher as a service in Consul |
//! | `store` | keeps locks, controls, ledgers and run logs in Consul |
//! | `report` | keeps status, metrics and the history of runs |
//! | `sharing` | lets every watcher show what a task's leader knows, and pass it commands |
//! | `notify` | sends webhooks |
//! | `api` | serves HTTP; its header describes the path of a `task` command |

mod api;
pub mod config;
mod context;
mod error;
mod feed;
mod notify;
mod registration;
mod report;
mod safekeeping;
mod sharing;
mod start;
mod store;
mod supervisor;
mod task;
mod template;
mod terraform;

pub use error::Error;
pub use start::{Signals, inspect, missing_prerequisites, rename_task, resume_task, run};
pub use store::SESSION_TTL;
pub use supervisor::Command;
pub use terraform::terraform_version;
