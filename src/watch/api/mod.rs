//! The HTTP API: the status and task routes of Consul-Terraform-Sync (CTS), and Sluice's own.
//!
//! # The path of a `task` command
//!
//! `cli/task/` turns the command into an HTTP request, which it sends to the watcher's socket unless it is given an
//! address. [`listen`] accepts the connection, and [`routes`] picks a handler in [`status`], [`lists`], [`tasks`] or
//! [`operations`]. From there the command takes one of three paths.
//!
//! **A query** (`list`, `show`) is answered by the handler, from the task's `TaskView`, its history and its
//! journal. A standby reads what the leader has shared, so any watcher gives the same answer.
//!
//! **A lasting change** (`create`, `delete`, `enable`, `disable`, `rename`, `skip`, `destroy`) goes through Consul, so
//! any watcher can take it. For `task skip web KEY`:
//!
//! 1. [`operations::operate`] receives `POST /v1/tasks/web/skip`, and sends a `Change::Skip` to the supervisor.
//! 2. `supervisor/changes.rs` checks the change, and writes it to the task's `Control` in Consul.
//! 3. The supervisor reads all controls again, and `supervisor/running.rs` puts the new one into the task's
//!    `TaskHandle`. Then the request is answered. Other watchers do the same when their blocking query returns.
//! 4. The task's driver (`task/driver.rs`, not the `driver` block of the configuration) sees that the control has
//!    changed, and passes it to the task's state machine.
//!
//! **A command for the leader** (`run`, `retry`, `approve`, `reject`) is not stored. The handler sends a `LeaderCommand`
//! to the task's driver: straight if this watcher leads, and otherwise through `sharing/mailbox.rs`. If `run` or `retry`
//! names an element, a lasting change comes first, which undoes a skip or a destroy of that element.
//!
//! Each command that has changed something is then added to the task's shared history, with its [`Caller`].
//!
//! # Adding a command
//!
//! Add a variant to `Command` in `cli/task/mod.rs`, and an arm to [`operations::operate`] or a route to [`routes`]. A
//! lasting change also needs a `Change` in `supervisor/command.rs` and a field of `Control`; an older watcher drops a
//! field that it does not know. A command for the leader needs a `LeaderCommand` in `sharing/mailbox.rs` and a `handle_*`
//! method of the task's machine. `docs/guides/on-call.md` lists the commands.
//!
//! # Trust
//!
//! Creating a task runs code. So a write, and any response with Terraform's output in it, needs a *trusted* connection:
//! the socket, TLS with a client certificate, or any connection with `allow_writes`. A request from a web page is never
//! trusted.

mod caller;
mod listen;
mod lists;
mod operations;
mod port;
mod response;
mod routes;
mod state;
mod status;
mod tasks;
mod tls;

pub use caller::Caller;
pub use listen::serve;
