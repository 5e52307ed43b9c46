//! The copy of a filtered task's journal: an export, and files with the entries that have come since.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::disk;
use crate::events::journal::admin::Export;
use crate::events::journal::{self, Journal, ReachedPosition};
use crate::events::services::entry::{Entry, Position};
use crate::watch::error::Error;

const EXPORT_FILE: &str = "journal.json";
const ADDITIONS_FOLDER: &str = "entries";
/// After this many additions, the journal is exported anew.
const MAX_ADDITIONS: usize = 500;

/// How much of the copy to bring up to date.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    All,
    /// All but the ledger and the acknowledgements. If those are behind after a restore, elements are only applied again
    /// to the states that they have.
    WithoutProgress,
}

/// What the files have.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct CopiedJournal {
    pub name: String,
    start: Position,
    pub end: ReachedPosition,
    additions: usize,
    acknowledged: BTreeMap<String, u64>,
}

#[derive(Serialize, Deserialize)]
struct Addition {
    entries: Vec<Entry>,
}

/// What must be written to bring the files up to date.
pub struct JournalUpdate {
    pub copied: CopiedJournal,
    /// The `kv_path` of the watchers that have claimed the journal.
    pub owner: String,
    export: Option<Export>,
    addition: Addition,
}

/// `None` if the journal does not exist yet.
pub async fn read_update(
    journal: &Journal,
    old: Option<&CopiedJournal>,
    extent: Extent,
) -> Result<Option<JournalUpdate>, journal::Error> {
    let acknowledged = match old {
        Some(old) if extent == Extent::WithoutProgress => old.acknowledged.clone(),
        _ => journal.consumers().await?,
    };
    let stored = journal.head().await?;
    if !stored.exists() {
        return Ok(None);
    }
    let head = &stored.head;
    if let Some(old) = old
        && (&old.name, &old.end.id, &old.start) == (&journal.name, &head.id, &head.start())
        && old.additions < MAX_ADDITIONS
    {
        let entries = journal.entries(head, old.end.at.sequence).await?;
        if old.end.at.is_continued_by(&entries, &head.end) {
            let additions = old.additions + usize::from(!entries.is_empty());
            let copied = CopiedJournal { end: stored.reached_position(), additions, acknowledged, ..old.clone() };
            return Ok(Some(JournalUpdate {
                copied,
                owner: head.owner.clone(),
                export: None,
                addition: Addition { entries },
            }));
        }
    }
    let export = journal.export().await?;
    let end = ReachedPosition { id: export.id.clone(), at: export.end.clone() };
    let copied =
        CopiedJournal { name: journal.name.clone(), start: export.start.clone(), end, additions: 0, acknowledged };
    Ok(Some(JournalUpdate {
        copied,
        owner: head.owner.clone(),
        export: Some(export),
        addition: Addition { entries: Vec::new() },
    }))
}

impl JournalUpdate {
    pub fn write(&self, folder: &Path) -> Result<(), Error> {
        let additions_folder = folder.join(ADDITIONS_FOLDER);
        if let Some(export) = &self.export {
            disk::write(&folder.join(EXPORT_FILE), export)?;
            _ = fs::remove_dir_all(&additions_folder);
        }
        match self.addition.entries.first() {
            Some(first) => {
                disk::write(&additions_folder.join(format!("{:012}.json", first.at.sequence)), &self.addition)
            }
            None => Ok(()),
        }
    }
}

impl CopiedJournal {
    /// Joins the files in `folder` into one export.
    pub fn read_export(&self, folder: &Path) -> Result<Export, Error> {
        let path = folder.join(EXPORT_FILE);
        let unreadable = || Error::Unreadable(path.display().to_string());
        let mut export: Export = disk::read(&path)?.ok_or_else(unreadable)?;
        for path in disk::list(&folder.join(ADDITIONS_FOLDER)) {
            let Some(addition) = disk::read::<Addition>(&path)? else { continue };
            for entry in addition.entries {
                // A kill between two writes can leave entries here that the export has already.
                if export.end.advanced_by(&entry.change) == entry.at {
                    export.known.apply(&entry);
                    export.end = entry.at.clone();
                    export.entries.push(entry);
                }
            }
        }
        if export.end.sequence < self.end.at.sequence {
            return Err(unreadable());
        }
        export.acknowledged = self.acknowledged.clone();
        Ok(export)
    }
}
