//! To and from ARM's documents, and the requests about a job.

pub mod client;
pub mod codec;
pub mod live;
pub mod observe;
pub mod request;
pub mod start;
