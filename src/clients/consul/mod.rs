//! Consul's HTTP API: the catalog, blocking queries, the KV store and sessions.

mod agent;
mod blocking;
mod blocking_query_pool;
mod catalog;
mod change_signal;
mod client;
mod connection;
mod diagnostics;
mod kv;
mod lookup;
mod session;

pub use blocking::{Answer, Subject};
pub use blocking_query_pool::{BlockingQueryPool, DEFAULT_MAX_CONNECTIONS, POLLS_PER_SECOND, RESERVED_CONNECTIONS};
pub use catalog::{Indexed, Node, Service, ServiceEntry, UNREADABLE, is_addressable};
pub use change_signal::{ChangeSignal, ChangeSignals};
pub use client::{Client, Error, Scope};
pub use connection::SETTINGS;
pub use diagnostics::Access;
pub use kv::{MAX_TRANSACTION_OPERATIONS, Operation, Pair};
pub use lookup::{LookupResult, LookupTarget};
