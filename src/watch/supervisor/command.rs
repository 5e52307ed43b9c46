//! The commands that the supervisor takes, and the handle through which the API sends them.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use crate::watch::config::Task;
use crate::watch::error::Error;

type Reply<T> = oneshot::Sender<Result<T, Error>>;

pub enum Command {
    /// Reads the configuration files again.
    Reload,
    /// Writes a change to Consul, and applies it to this watcher's tasks.
    Change(Change, Reply<()>),
    /// Checks that a task could be created from a definition, and replies with that task.
    CheckDefinition(Value, Reply<Arc<Task>>),
}

/// An operator's change to a task. It is kept in Consul, so it holds for all watchers.
pub enum Change {
    Create {
        definition: Value,
    },
    Delete {
        task: String,
    },
    SetEnabled {
        task: String,
        enabled: bool,
    },
    Rename {
        task: String,
        new_name: String,
    },
    Skip {
        task: String,
        element: String,
    },
    Destroy {
        task: String,
        element: String,
    },
    /// Destroys all that the task has made, and disables it.
    DestroyAll {
        task: String,
    },
    /// Undoes a skip or a destroy.
    Restore {
        task: String,
        element: String,
    },
}

/// Sends commands to the supervisor, and waits for its replies.
#[derive(Clone)]
pub struct SupervisorHandle {
    commands: mpsc::Sender<Command>,
}

impl SupervisorHandle {
    pub fn new(commands: mpsc::Sender<Command>) -> Self {
        Self { commands }
    }

    /// Returns when the change has taken effect in this watcher.
    pub async fn change(&self, change: Change) -> Result<(), Error> {
        self.request(|reply| Command::Change(change, reply)).await
    }

    /// Returns the task that `definition` describes, if it could be created. Nothing is changed.
    pub async fn check_definition(&self, definition: Value) -> Result<Arc<Task>, Error> {
        self.request(|reply| Command::CheckDefinition(definition, reply)).await
    }

    async fn request<T>(&self, make_command: impl FnOnce(Reply<T>) -> Command) -> Result<T, Error> {
        let (reply_sender, reply) = oneshot::channel();
        // If the supervisor takes no more commands, this drops `reply_sender`, so the wait below fails at once.
        _ = self.commands.send(make_command(reply_sender)).await;
        reply.await.unwrap_or_else(|_| Err(Error::Refused("the watcher is shutting down".into())))
    }
}
