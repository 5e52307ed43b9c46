//! A job as the user writes it.

pub mod change;
pub mod check;
