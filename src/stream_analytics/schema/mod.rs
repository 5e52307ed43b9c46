//! What a job can be: its settings, the tables of the kinds of its children, and the rules for single values.
//!
//! A setting that code must name is a constant here, so a misspelt one does not compile.

pub mod family;
pub mod field;
#[rustfmt::skip]
pub mod job;
pub mod kinds;
pub mod rules;
pub mod shapes;
