//! Reads and edits the tasks' controls in Consul.

use std::time::Duration;

use super::control::{Control, Controls};
use super::documents::{Store, decode_pair, encode};
use crate::clients::consul::{ChangeSignal, Operation, Scope, Subject};
use crate::watch::error::Error;

/// The delay before an edit is tried again, after another watcher wrote first.
const CONFLICT_DELAY: Duration = Duration::from_millis(50);

impl Store {
    pub async fn controls(&self) -> Result<Controls, Error> {
        let prefix = self.controls_prefix();
        let pairs = self.read_prefix(&prefix).await.map_err(Error::consul("read the tasks"))?;
        let mut controls = Controls::new();
        for pair in &pairs {
            if let Some(name) = pair.key.strip_prefix(&prefix)
                && !name.is_empty()
            {
                controls.insert(name.into(), decode_pair(pair)?);
            }
        }
        Ok(controls)
    }

    pub async fn control(&self, task: &str) -> Result<Control, Error> {
        Ok(self.read_document(&self.control_key(task), "read the task").await?.value)
    }

    /// Returns a signal that fires when any control may have changed.
    pub fn control_changes(&self) -> ChangeSignal {
        self.client.start_change_signal(&Scope::default(), Subject::Keys(self.controls_prefix()))
    }

    /// Reads a task's control, calls `edit` on it, and writes it back. This repeats if another watcher writes in
    /// between.
    pub async fn edit_control(&self, task: &str, edit: impl Fn(&mut Control)) -> Result<(), Error> {
        let key = self.control_key(task);
        loop {
            let stored = self.read_document::<Control>(&key, "read the task").await?;
            let mut control = stored.value.clone();
            edit(&mut control);
            if control == stored.value {
                return Ok(());
            }

            let operation = if control == Control::default() {
                Operation::Delete(key.clone(), stored.index)
            } else {
                Operation::CompareAndSet(key.clone(), encode(&control), stored.index)
            };
            let new_index = self.client.transact(vec![operation]).await.map_err(Error::consul("save the task"))?;
            if new_index.is_some() {
                return Ok(());
            }
            tokio::time::sleep(CONFLICT_DELAY).await;
        }
    }

    /// Makes the task `new_name` continue with the state and the journal of `old_name`.
    pub async fn rename_task(&self, old_name: &str, new_name: &str) -> Result<(), Error> {
        let mut controls = self.controls().await?;
        let mut control = controls.remove(old_name).unwrap_or_default();
        let stored_as = control.stored_as.clone().unwrap_or_else(|| old_name.into());
        if control.definition.is_none() && !self.has_run(&stored_as).await? {
            return Err(Error::Refused(format!(
                "no task {old_name:?} has run, so there is nothing to keep; check the name"
            )));
        }

        let target = controls.remove(new_name).unwrap_or_default();
        let target_stored_as = target.stored_as.as_deref().unwrap_or(new_name);
        let target_exists = old_name == new_name || target.definition.is_some();
        // A task may go back to an earlier name, because the state under that name is its own.
        let target_has_other_state = target_stored_as != stored_as;
        if target_exists || (target_has_other_state && self.has_run(target_stored_as).await?) {
            return Err(Error::Refused(format!(
                "a task {new_name:?} exists or has run, and its state would be left behind; choose another name"
            )));
        }

        control.stored_as = Some(stored_as);
        control.renamed_from = Some(old_name.into());
        control.deleted = false;
        if let Some(definition) = &mut control.definition {
            definition["name"] = new_name.into();
        }
        let mut operations = vec![Operation::Set(self.control_key(new_name), encode(&control))];
        // A task in the files keeps its old control, because it runs under its old name until they are read again.
        if control.definition.is_some() {
            operations.push(Operation::Set(self.control_key(old_name), encode(&Control::default())));
        }
        self.client.transact(operations).await.map_err(Error::consul("save the task"))?;
        Ok(())
    }

    /// Whether any watcher holds the task's lock.
    pub async fn has_leader(&self, task: &str) -> Result<bool, Error> {
        let lock = self.read_key(&self.lock_key(task)).await.map_err(Error::consul("read the task's lock"))?;
        Ok(lock.is_some_and(|lock| lock.session.is_some()))
    }

    /// Whether the task has ever run. The key of a task's lock stays in Consul after the lock is released.
    pub(super) async fn has_run(&self, task: &str) -> Result<bool, Error> {
        let lock = self.read_key(&self.lock_key(task)).await.map_err(Error::consul("read the task's lock"))?;
        Ok(lock.is_some())
    }
}
