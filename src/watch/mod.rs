//! Runs the tasks of a Consul-Terraform-Sync configuration.
//!
//! A supervisor starts a feed and a driver for each task. The feed follows Consul and journals what it sees; the driver
//! applies it. A task that is slow or failing holds up nothing else.

mod api;
pub mod config;
mod context;
mod error;
mod feed;
mod registration;
mod report;
mod start;
mod store;
mod supervisor;
mod task;
mod template;
mod terraform;

pub use error::Error;
pub use start::{Signals, inspect, misfits, rename, run};
pub use supervisor::Command;
