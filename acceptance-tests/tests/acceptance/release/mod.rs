//! Releases, the examples, and what earlier releases offered and stored.

pub mod examples;
mod image;
pub mod mirrors;
mod module_tests;
pub mod released;
mod tutorials;
