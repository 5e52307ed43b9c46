//! Sluice: a Terraform provider for changes that create, update and destroy cannot express safely.
//!
//! `docs/architecture.md` has the map. The crate is a library so that the acceptance tests can drive it in-process;
//! its Rust interface is not stable.

pub mod azure;
pub mod catalog;
pub mod consul;
#[cfg(test)]
mod fuzz;
mod hcl_text;
pub mod http;
pub mod journal;
mod locked;
pub mod plugin;
pub mod provider;
pub mod release;
pub mod routing;
pub mod services;
pub mod settings;
pub mod stream_analytics;
mod terraform_files;
pub mod text;
pub mod vault;
pub mod watch;

#[cfg(test)]
use fuzz::seeded;
