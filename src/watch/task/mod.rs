//! Runs one task. It guarantees that
//! - no apply begins without the task's lock, and one that has begun is finished;
//! - it forgets all that it knows about the task's states when it loses the lock;
//! - inputs are read after it has both the lock and a slot;
//! - every failure is tried again with back-off.
//!
//! [`machine`] decides when to do something, and [`planner`] what is to be done. Neither does I/O: [`driver`] does it
//! for them.

mod destroy_all;
mod drift_check;
mod driver;
mod inputs;
mod inspect;
mod listing;
mod log;
mod machine;
mod planner;
mod run;
#[cfg(test)]
mod simulation;
mod summary;
mod survey;
mod visibility;

pub use destroy_all::disable_when_all_is_destroyed;
pub use driver::drive;
pub use inspect::inspect;
pub use listing::{Element, list_elements};
