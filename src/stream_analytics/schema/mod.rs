//! What a job can be: its settings, and the tables of the kinds of its children.

pub mod field;
pub mod job;
pub mod kinds;
