//! Mirrors and packages.

pub mod mirror;
