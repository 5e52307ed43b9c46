//! Checks an operator's change, and writes it to the task's control in Consul.

use std::sync::Arc;

use serde_json::Value;

use super::command::Change;
use super::task_set::TaskSet;
use crate::watch::config::{Config, Task, check_task_name, refuse_hidden_values};
use crate::watch::context::Context;
use crate::watch::error::Error;
use crate::watch::store::Control;
use crate::watch::task::{Element, list_elements};

/// A task's control must fit into one of Consul's transactions.
const MAX_BYTES_OF_DESTROYED_KEYS: usize = 300_000;

/// Returns the task that `definition` describes, if it could be created beside the existing tasks.
pub async fn check_definition(context: &Context, config: &Config, definition: &Value) -> Result<Arc<Task>, Error> {
    let task = config.task_from_definition(definition).map_err(Error::Refused)?;
    refuse_hidden_values(&task).map_err(Error::Refused)?;
    let name = task.name;
    let mut controls = context.store.controls().await?;
    if TaskSet::new(config, &controls).contains(&name) {
        return Err(Error::Refused(format!("a task with the name {name:?} already exists; delete it first")));
    }

    controls.entry(name.clone()).or_default().definition = Some(definition.clone());
    let TaskSet { tasks, mut rejected } = TaskSet::new(config, &controls);
    match tasks.into_iter().find(|task| task.name == name) {
        Some(task) => Ok(Arc::new(task)),
        None => Err(Error::Refused(rejected.remove(&name).unwrap_or_default())),
    }
}

pub async fn check_and_save(context: &Context, config: &Config, change: Change) -> Result<(), Error> {
    match change {
        Change::Create { definition } => create(context, config, &definition).await,
        Change::Delete { task } => delete(context, config, &task).await,
        Change::SetEnabled { task, enabled } => set_enabled(context, config, &task, enabled).await,
        Change::Rename { task, new_name } => rename(context, config, &task, &new_name).await,
        Change::Skip { task, element } => skip(context, &task, &element).await,
        Change::Destroy { task, element } => destroy(context, &task, &element).await,
        Change::DestroyAll { task } => destroy_all(context, &task).await,
        Change::Restore { task, element } => restore(context, &task, &element).await,
    }
}

async fn create(context: &Context, config: &Config, definition: &Value) -> Result<(), Error> {
    let task = check_definition(context, config, definition).await?;
    let edit = |control: &mut Control| {
        control.definition = Some(definition.clone());
        control.enabled = None;
    };
    context.store.edit_control(&task.name, edit).await
}

async fn delete(context: &Context, config: &Config, task: &str) -> Result<(), Error> {
    let controls = context.store.controls().await?;
    let has_definition = controls.get(task).is_some_and(|control| control.definition.is_some());
    // A definition can be deleted even if it was rejected. Any other task must have been started.
    if !has_definition {
        context.task_handle(task)?;
    }
    refuse_if_depended_on(context, task)?;

    let is_in_files = task_in_files(config, task).is_some();
    let edit = |control: &mut Control| {
        control.definition = None;
        control.deleted = is_in_files;
        control.is_destroying_all = false;
        control.enabled = None;
    };
    context.store.edit_control(task, edit).await
}

async fn set_enabled(context: &Context, config: &Config, task: &str, enabled: bool) -> Result<(), Error> {
    let handle = context.task_handle(task)?;
    // The files come first, because a reload that changes only `enabled` leaves the handle's task as it was.
    let configured = task_in_files(config, task).unwrap_or(&handle.task).enabled;
    let overridden = if enabled == configured { None } else { Some(enabled) };
    let edit = |control: &mut Control| {
        control.enabled = overridden;
        control.is_destroying_all = false;
    };
    context.store.edit_control(task, edit).await
}

async fn rename(context: &Context, config: &Config, task: &str, new_name: &str) -> Result<(), Error> {
    check_task_name(new_name).map_err(|problem| Error::Refused(format!("the new name {problem}")))?;
    // A task in the files needs no such check: the operator changes its name and each `after` that names it in one
    // edit.
    if task_in_files(config, task).is_none() {
        refuse_if_depended_on(context, task)?;
    }
    context.store.rename_task(task, new_name).await
}

async fn skip(context: &Context, task: &str, key: &str) -> Result<(), Error> {
    let element = find_element(context, task, key).await?;
    if matches!(element.state, "done" | "forgotten") {
        return Err(Error::Refused(format!(
            "{key} has run, so there is nothing to skip; `task destroy` removes what was made for it"
        )));
    }
    let edit = |control: &mut Control| {
        control.skipped.insert(key.into());
    };
    context.store.edit_control(task, edit).await
}

async fn destroy(context: &Context, task: &str, key: &str) -> Result<(), Error> {
    find_element(context, task, key).await?;
    let edit = |control: &mut Control| {
        control.destroyed.insert(key.into());
    };
    context.store.edit_control(task, edit).await
}

async fn destroy_all(context: &Context, task: &str) -> Result<(), Error> {
    let handle = context.task_handle(task)?;
    let elements = list_elements(context, &handle).await?;
    if elements.iter().map(|element| element.key.len()).sum::<usize>() > MAX_BYTES_OF_DESTROYED_KEYS {
        return Err(Error::Refused(format!(
            "{task} has {} elements, which are more than Consul can mark as destroyed; shorten its `retain` first",
            elements.len()
        )));
    }
    let edit = |control: &mut Control| {
        // Otherwise `task enable` would run every past event again.
        control.destroyed.extend(elements.iter().map(|element| element.key.clone()));
        control.enabled = Some(false);
        control.is_destroying_all = true;
    };
    context.store.edit_control(task, edit).await
}

async fn restore(context: &Context, task: &str, key: &str) -> Result<(), Error> {
    find_element(context, task, key).await?;
    let edit = |control: &mut Control| {
        control.skipped.remove(key);
        control.destroyed.remove(key);
    };
    context.store.edit_control(task, edit).await
}

fn task_in_files<'a>(config: &'a Config, name: &str) -> Option<&'a Task> {
    config.tasks.iter().find(|task| task.name == name)
}

/// Fails if another task has `task` in its `after`.
fn refuse_if_depended_on(context: &Context, task: &str) -> Result<(), Error> {
    for other in context.all_handles() {
        if other.task.after.iter().any(|name| name == task) {
            let dependent = &other.task.name;
            return Err(Error::Refused(format!(
                "the task {dependent:?} has {task:?} in its `after`; change or delete {dependent:?} first"
            )));
        }
    }
    Ok(())
}

async fn find_element(context: &Context, task: &str, key: &str) -> Result<Element, Error> {
    let handle = context.task_handle(task)?;
    if handle.task.event().is_none() {
        return Err(Error::Refused(format!(
            "{task} has no elements that can be named, because its condition does not set `event`"
        )));
    }
    let elements = list_elements(context, &handle).await?;
    match elements.into_iter().find(|element| element.key == key) {
        Some(element) => Ok(element),
        None => Err(Error::Refused(format!("{task} has no element {key:?}; `task show {task} -all` lists them"))),
    }
}
