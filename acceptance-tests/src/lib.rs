//! What the acceptance tests, the demo and the benchmarks run on: the ARM simulator, and real Terraform, Consul,
//! Nomad, Traefik and Vault.
//!
//! Everything listens on loopback, runs in a temporary folder with an empty environment, and stops when dropped.
//! A failure here panics, because every caller is a test.

pub mod backend;
pub mod browser;
pub mod consul;
pub mod history;
pub mod nomad;
pub mod pki;
pub mod playground;
pub mod process;
pub mod receiver;
pub mod relay;
pub mod simulator;
pub mod tools;
pub mod traefik;
pub mod traefik_options;
pub mod vault;
pub mod watcher;
pub mod workspace;
