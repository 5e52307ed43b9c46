//! Consul's HTTP API: the catalog, blocking queries, the KV store and sessions.

mod acl;
mod catalog;
mod client;
mod kv;
mod pulse;
mod session;

pub use acl::Resource;
pub use catalog::{Node, Service, ServiceEntry, UNREADABLE, is_addressable};
pub use client::{Client, Error, SETTINGS, Scope};
pub use kv::{Operation, Pair};
pub use pulse::{Pulse, Signal};
