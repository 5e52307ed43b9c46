//! Stream Analytics jobs: what one is, what a change needs, and how to roll it out.
//!
//! A *spec* is a job as the user writes it: a JSON object with Terraform's attribute names, declared by the tables
//! in [`job`] and [`kinds`]. A [`Live`] is the job as Azure returns it.

pub mod change;
mod client;
mod codec;
mod error;
pub mod field;
mod id;
pub mod job;
pub mod kinds;
mod lease;
pub mod lifecycle;
mod live;
pub mod marker;
pub mod migrate;
mod notes;
pub mod observe;
pub mod policy;
mod request;
pub mod rollout;
pub mod rules;
pub mod start;
pub mod window;

pub use client::Client;
pub use codec::{PENDING, same_location};
pub use error::Error;
pub use id::JobId;
pub use lease::{Clock, Context};
pub use live::{Live, State};
pub use notes::Notes;

/// A job as the user writes it.
pub type Spec = serde_json::Value;
