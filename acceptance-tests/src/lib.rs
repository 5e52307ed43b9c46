//! What the acceptance tests, the demo and the benchmarks run on: the ARM simulator, and real Terraform and Consul.
//!
//! Everything listens on loopback, runs in a temporary folder with an empty environment, and stops when dropped.
//! A failure here panics, because every caller is a test.

pub mod consul;
pub mod pki;
pub mod process;
pub mod simulator;
pub mod tools;
pub mod watcher;
pub mod workspace;
