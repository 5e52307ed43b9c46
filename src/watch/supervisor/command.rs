//! What the supervisor can be asked.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use crate::watch::config::Task;
use crate::watch::error::Error;

type Reply<T> = oneshot::Sender<Result<T, Error>>;

pub enum Command {
    /// Reads the files again.
    Reload,
    Change(Change, Reply<()>),
    /// The task that a definition would give, if it could be created.
    Resolve(Value, Reply<Arc<Task>>),
}

/// A change that is kept in Consul, for all watchers.
pub enum Change {
    Create(Value),
    Delete {
        task: String,
    },
    Enable {
        task: String,
        enabled: bool,
    },
    Rename {
        task: String,
        name: String,
    },
    Skip {
        task: String,
        element: String,
    },
    Destroy {
        task: String,
        element: String,
    },
    /// Undoes a skip or a destroy.
    Restore {
        task: String,
        element: String,
    },
}

#[derive(Clone)]
pub struct Commands(pub mpsc::Sender<Command>);

impl Commands {
    async fn ask<T>(&self, command: impl FnOnce(Reply<T>) -> Command) -> Result<T, Error> {
        let (reply, answer) = oneshot::channel();
        _ = self.0.send(command(reply)).await;
        answer.await.unwrap_or_else(|_| Err(Error::Refused("the watcher is shutting down".into())))
    }

    /// Returns when it has taken effect here.
    pub async fn change(&self, change: Change) -> Result<(), Error> {
        self.ask(|reply| Command::Change(change, reply)).await
    }

    pub async fn resolve(&self, definition: Value) -> Result<Arc<Task>, Error> {
        self.ask(|reply| Command::Resolve(definition, reply)).await
    }
}
