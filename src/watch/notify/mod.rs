//! Tells people through webhooks when a task needs them.
//!
//! | file | what it does |
//! | --- | --- |
//! | `announcer` | decides when a task's condition has changed enough for a message, with no I/O |
//! | `message` | what a message says |
//! | `request` | its body in each format, and its signature |
//! | `courier` | delivers messages, and tries again |
//! | `reload` | lets only one watcher tell of a refused reload |
//!
//! Only the watcher that publishes a task's status tells of that task, so `sharing/publisher.rs` calls the announcer. What
//! it has announced and has yet to deliver is part of that status, and so passes to the next leader.

mod announcer;
mod courier;
mod message;
mod reload;
mod request;

pub use announcer::{Announced, Announcer};
pub use courier::{Courier, Delivery};
pub use message::Message;
pub use reload::{announce_refused_reload, forget_refused_reload};
