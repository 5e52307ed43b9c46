//! Runs one task.

pub mod driver;
pub mod hidden;
pub mod inputs;
pub mod progress;
