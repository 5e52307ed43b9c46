//! The Consul data sources and their journals, against real Consul.

pub mod certificates;
mod clusters;
pub mod cost;
pub mod data_source;
pub mod false_events;
pub mod journals;
pub mod keys;
pub mod later_consul;
pub mod proxy;
pub mod rig;
pub mod scale;
pub mod waiting;
pub mod zookeeper;
