//! `doctor`, against the simulator and real Consul.

mod azure;
mod consul;
mod rig;
