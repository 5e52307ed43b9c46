//! Converts between specs and ARM's documents, and sends the requests about a job. Untyped JSON stays in this folder.
//!
//! | file | what it holds |
//! | --- | --- |
//! | `live`, `state`, `start` | Data: a job as Azure returns it, its state, and where its output starts. |
//! | `check_results`, `metrics` | Data: what Azure says of a query or a connection, and what Azure Monitor counts. |
//! | `observe` | Converts a live job to a spec. |
//! | `request` | Converts a spec to the body of a request. |
//! | `codec`, `json` | The conversion of single fields, which `observe` and `request` share. |
//! | `client` | The [`Client`], and its requests that read and write a job. |
//! | `transition`, `probes`, `connection_test`, `roles`, `permissions`, `locks`, `deployment` | Its other requests, by subject. |
//!
//! Only the files of the last two rows do I/O.

mod check_results;
mod client;
mod codec;
mod connection_test;
mod deployment;
mod json;
mod live;
mod locks;
pub mod metrics;
pub mod observe;
mod permissions;
mod probes;
mod request;
mod roles;
mod start;
mod state;
mod transition;

pub use check_results::{Compilation, ConnectionTest};
pub use client::{Client, PREVIEW_API};
pub use live::{LiveJob, Tags};
pub use locks::{LOCKS_API, Lock};
pub use permissions::Permissions;
pub use roles::ScopedRole;
pub use start::Start;
pub use state::JobState;
