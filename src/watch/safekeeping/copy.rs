//! The watcher's copy of what a task has in Consul. It is in `work/copy/`, which only the watcher's user can open.
//!
//! | file | holds |
//! | --- | --- |
//! | `seen.json` | [`Seen`]. It is written last, so the other files are never older than it says |
//! | `states/WORKSPACE.json` | a [`CopiedState`], if the backend is `consul` |
//! | `journal.json`, `entries/` | the journal of a filtered task |

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::disk;
use super::journal_copy::{self, CopiedJournal, Extent, JournalUpdate};
use crate::events::journal::{self, ReachedPosition};
use crate::text::{digest, random_id};
use crate::watch::config::Task;
use crate::watch::error::Error;
use crate::watch::store::{Ledger, RawState, RunLog, Store};

const STATE_DIGEST_LENGTH: usize = 32;

/// How far the task had come when this watcher last looked.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Seen {
    /// Tells this copy, and so this watcher's folder, from any other.
    pub copy_id: String,
    pub kv_path: String,
    pub task_name: String,
    pub storage_name: String,
    pub log: RunLog,
    pub journal: Option<CopiedJournal>,
    pub ledger: Ledger,
    pub skipped: BTreeSet<String>,
    pub destroyed: BTreeSet<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct CopiedState {
    pub workspace: String,
    /// The log's `step_count` when it was copied.
    pub step_count: u64,
    pub state: RawState,
}

/// What was read from Consul to bring the copy up to date. It is written only once it is known that Consul was not
/// rewound in the meantime.
pub struct Update {
    pub seen: Seen,
    states: Vec<CopiedState>,
    journal: Option<JournalUpdate>,
}

impl Update {
    /// Where the journal ends in Consul, if it could be read.
    pub fn journal_end(&self) -> Option<ReachedPosition> {
        self.journal.as_ref().map(|update| update.copied.end.clone())
    }
}

pub struct TaskCopy<'a> {
    pub task: &'a Task,
    pub store: &'a Store,
}

pub fn digest_of_state(state: &RawState) -> String {
    digest(format!("{:?}", state.values), STATE_DIGEST_LENGTH)
}

impl TaskCopy<'_> {
    pub fn folder(&self) -> PathBuf {
        disk::work_folder(self.task, "copy")
    }

    /// A copy of another task's, in a folder that was given to this one, counts as none.
    pub fn read_seen(&self) -> Result<Seen, Error> {
        let task = self.task;
        let is_own = |seen: &Seen| {
            seen.kv_path == self.store.kv_path
                && (seen.storage_name == task.storage_name || seen.task_name == task.name)
        };
        let nothing = || Seen { copy_id: random_id(), storage_name: task.storage_name.clone(), ..Seen::default() };
        Ok(disk::read(&self.folder().join("seen.json"))?.filter(is_own).unwrap_or_else(nothing))
    }

    pub fn write_seen(&self, seen: &Seen) -> Result<(), Error> {
        disk::write(&self.folder().join("seen.json"), seen)
    }

    pub fn read_state(&self, workspace: &str) -> Result<CopiedState, Error> {
        Ok(disk::read(&self.state_path(workspace))?.unwrap_or_default())
    }

    pub fn state_paths(&self) -> Vec<PathBuf> {
        disk::list(&self.folder().join("states"))
    }

    fn state_path(&self, workspace: &str) -> PathBuf {
        self.folder().join("states").join(format!("{workspace}.json"))
    }

    /// The `path` settings below which the task's states may be. There are none unless the backend is `consul`.
    pub fn backend_paths(&self) -> Vec<&str> {
        let driver = &self.task.driver;
        let backends = [&driver.backend].into_iter().chain(&driver.former_backend);
        let in_consul = backends.filter(|(backend_type, _)| backend_type == "consul");
        in_consul.filter_map(|(_, settings)| settings["path"].as_str()).collect()
    }

    pub async fn state_in_consul(&self, workspace: &str) -> Result<RawState, Error> {
        self.store.raw_state(&self.backend_paths(), workspace).await
    }

    /// Reads all that has changed between `seen` and `log`.
    pub async fn read_update(&self, seen: &Seen, log: &RunLog, extent: Extent) -> Result<Update, Error> {
        let task = self.task;
        // The states are read first, because the journal must have all that they were made from.
        let mut states = Vec::new();
        for workspace in self.changed_workspaces(seen, log).await? {
            let state = self.state_in_consul(&workspace).await?;
            states.push(CopiedState { workspace, step_count: log.step_count, state });
        }
        let mut new = Seen {
            copy_id: seen.copy_id.clone(),
            kv_path: self.store.kv_path.clone(),
            task_name: task.name.clone(),
            storage_name: task.storage_name.clone(),
            log: log.clone(),
            ..Seen::default()
        };
        // Only a filtered task depends on its journal.
        if task.event().is_none() {
            return Ok(Update { seen: new, states, journal: None });
        }

        new.ledger = match extent {
            Extent::WithoutProgress if seen.journal.is_some() => seen.ledger.clone(),
            _ => self.store.ledger(&task.storage_name).await?,
        };
        let control = self.store.control(&task.name).await?;
        new.skipped = control.skipped;
        new.destroyed = control.destroyed;
        let journal = match self.read_journal_update(seen, extent).await {
            // A journal that is damaged must not keep a state from being saved. The copy stays as it is.
            Err(Error::Journal { cause: journal::Error::Damaged(_), .. }) => None,
            result => result?,
        };
        new.journal = journal.as_ref().map(|update| update.copied.clone()).or_else(|| seen.journal.clone());
        Ok(Update { seen: new, states, journal })
    }

    async fn read_journal_update(&self, seen: &Seen, extent: Extent) -> Result<Option<JournalUpdate>, Error> {
        // Choosing the journal takes four reads. A journal that these watchers own stays their choice.
        if let Some(copied) = &seen.journal
            && seen.storage_name == self.task.storage_name
        {
            let journal = self.store.open_journal(&copied.name);
            if let Ok(Some(update)) = journal_copy::read_update(&journal, Some(copied), extent).await
                && update.owner == self.store.kv_path
                && update.copied.end.id == copied.end.id
            {
                return Ok(Some(update));
            }
        }
        let may_write = false;
        let journal = self.store.journal_of(&self.task.storage_name, may_write).await?;
        journal_copy::read_update(&journal, seen.journal.as_ref(), Extent::All)
            .await
            .map_err(Error::journal(&journal.name))
    }

    async fn changed_workspaces(&self, seen: &Seen, log: &RunLog) -> Result<BTreeSet<String>, Error> {
        let paths = self.backend_paths();
        if paths.is_empty() {
            return Ok(BTreeSet::new());
        }
        let has_copy = !seen.kv_path.is_empty();
        if has_copy && let Some(steps) = log.steps_after(seen.log.step_count) {
            return Ok(steps.iter().filter_map(|step| step.ended_workspace.clone()).collect());
        }
        let mut workspaces =
            BTreeSet::from_iter(self.store.workspaces_in_consul(&paths, &self.task.storage_name).await?);
        // A workspace that was copied before may have been deleted since.
        for path in self.state_paths() {
            workspaces.extend(path.file_stem().map(|name| name.to_string_lossy().into_owned()));
        }
        Ok(workspaces)
    }

    pub fn write(&self, update: &Update) -> Result<(), Error> {
        for copied in &update.states {
            disk::write(&self.state_path(&copied.workspace), copied)?;
        }
        if let Some(journal) = &update.journal {
            journal.write(&self.folder())?;
        }
        self.write_seen(&update.seen)
    }
}
