//! Stream Analytics jobs: what one is, what a change needs, and how to roll it out.
//!
//! A [`Spec`](spec::Spec) is a job as the user writes it, and a [`Live`](arm::Live) is the job as Azure returns it.
//! Each folder imports only those before it: `schema`, `spec`, `arm`, `rollout`.

pub mod arm;
mod condition;
mod error;
mod id;
pub mod migrate;
pub mod rollout;
pub mod schema;
pub mod spec;

pub use condition::{Condition, Symptoms};
pub use error::{Error, Refusal, Step, StopReason};
pub use id::JobId;
