//! The record of each run, in the task's folder: `runs/ID.json` and `runs/ID.log`.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::run::{FORMAT, Run};
use crate::files::{create_private_folder, write_private};
use crate::watch::error::Error;

pub const KEPT_RUNS: usize = 100;
/// Of a longer log, the end is kept.
const MAX_LOG_BYTES: usize = 1 << 20;

pub struct History {
    folder: PathBuf,
}

impl History {
    pub fn in_task_folder(task_folder: &Path) -> Self {
        Self { folder: task_folder.join("runs") }
    }

    /// Adds a run and deletes the oldest ones, except those whose ids are in `keep`.
    pub fn add(&self, run: &Run, log: &str, keep: &[String]) -> Result<(), Error> {
        create_private_folder(&self.folder).map_err(Error::file(&self.folder))?;
        let end_of_log = &log.as_bytes()[log.len().saturating_sub(MAX_LOG_BYTES)..];
        write_private(&self.log_path(&run.id), end_of_log).map_err(Error::file(&self.folder))?;
        let record = serde_json::to_vec_pretty(run).unwrap_or_default();
        write_private(&self.record_path(&run.id), record).map_err(Error::file(&self.folder))?;
        for id in self.ids().iter().skip(KEPT_RUNS) {
            if !keep.contains(id) {
                _ = fs::remove_file(self.record_path(id));
                _ = fs::remove_file(self.log_path(id));
            }
        }
        Ok(())
    }

    /// The latest first. Records that cannot be read are left out.
    pub fn runs(&self) -> Vec<Run> {
        let runs = self.ids().into_iter().filter_map(|id| self.read_run(&id));
        runs.filter(|run| run.format == FORMAT).collect()
    }

    /// `None` if this folder does not have the run.
    pub fn log(&self, run: &Run) -> Option<String> {
        // The id may come from Consul, and must not lead out of the folder.
        uuid::Uuid::try_parse(&run.id).ok()?;
        let bytes = fs::read(self.log_path(&run.id)).ok()?;
        Some(String::from_utf8_lossy(&bytes).into())
    }

    fn read_run(&self, id: &str) -> Option<Run> {
        let bytes = fs::read(self.record_path(id)).ok()?;
        serde_json::from_slice(&bytes).ok()
    }

    /// The latest first.
    fn ids(&self) -> Vec<String> {
        let Ok(files) = fs::read_dir(&self.folder) else { return Vec::new() };
        let mut records: Vec<_> = files.flatten().filter_map(|file| time_and_id(&file)).collect();
        records.sort();
        records.into_iter().rev().map(|(_, id)| id).collect()
    }

    fn record_path(&self, id: &str) -> PathBuf {
        self.folder.join(format!("{id}.json"))
    }

    fn log_path(&self, id: &str) -> PathBuf {
        self.folder.join(format!("{id}.log"))
    }
}

/// When a run's record was written, and the run's id. `None` for any other file.
fn time_and_id(file: &fs::DirEntry) -> Option<(SystemTime, String)> {
    let id = file.file_name().to_str()?.strip_suffix(".json")?.to_string();
    let modified = file.metadata().ok()?.modified().ok()?;
    Some((modified, id))
}
