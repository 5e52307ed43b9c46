//! Stream Analytics jobs: what one is, what a change needs, and how to roll it out.
//!
//! A *spec* is a job as the user writes it: a JSON object with Terraform's attribute names, declared by the tables
//! in [`job`] and [`kinds`]. A [`Live`] is the job as Azure returns it.

pub mod arm;
mod error;
mod id;
pub mod migrate;
pub mod rollout;
pub mod schema;
pub mod spec;

pub use arm::client::Client;
pub use arm::codec::{PENDING, same_location};
pub use arm::live::{Live, State};
pub use error::Error;
pub use id::JobId;
pub use rollout::lease::{Clock, Context};
pub use rollout::notes::Notes;

/// A job as the user writes it.
pub type Spec = serde_json::Value;
