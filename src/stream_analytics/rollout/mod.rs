//! Changing a job safely.

pub mod driver;
pub mod lease;
pub mod lifecycle;
pub mod marker;
pub mod notes;
pub mod policy;
pub mod window;
