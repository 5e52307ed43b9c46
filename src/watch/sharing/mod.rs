//! Lets every watcher give the same answer about a task, and take every command. Watchers speak only through Consul.
//!
//! | file | what it does |
//! | --- | --- |
//! | `shared_status` | the document in which a task's leader says what the task is doing |
//! | `publisher` | keeps that document up to date |
//! | `view` | a task as any watcher shows it |
//! | `shared_history` | the latest runs and commands, to which every watcher adds |
//! | `mailbox` | takes a command to the leader, and its answer back |
//!
//! What is shared has a bounded size, and holds no plan text, log, message of Terraform's or secret. No task waits for it.

pub mod mailbox;
mod publisher;
mod shared_history;
mod shared_status;
mod view;

pub use mailbox::{LeaderCommand, PlanIds};
pub use publisher::Publisher;
pub use shared_history::HistoryWriter;
pub use view::TaskView;
