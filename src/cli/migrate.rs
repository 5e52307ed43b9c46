//! The `migrate` subcommand, which translates azurerm's Stream Analytics resources into Sluice's.

use std::path::{Path, PathBuf};

use sluice::files::Draft;
use sluice::stream_analytics::migrate::{self, Migration, RewrittenFile};

use super::output::{Outcome, print, read_input};

#[derive(clap::Args)]
pub struct Options {
    /// A configuration's folder, whose files are rewritten; or the output of `terraform show -json`
    #[arg(default_value = "-")]
    file: PathBuf,
    /// With a folder: write the changes. Without this they are only shown
    #[arg(long)]
    write: bool,
    /// With a folder: the output of `terraform show -json`, for children whose job the files do not show
    #[arg(long, value_name = "FILE")]
    state: Option<PathBuf>,
    /// With a state: only the job with this name or address
    #[arg(long)]
    job: Option<String>,
}

pub fn run(options: &Options) -> Outcome {
    if options.file.is_dir() { migrate_folder(options) } else { migrate_state(options) }
}

/// Prints a configuration for the jobs in the output of `terraform show -json`.
fn migrate_state(options: &Options) -> Outcome {
    if options.write || options.state.is_some() {
        return Err("--write and --state need a configuration's folder, as in `migrate . --write`".into());
    }
    print(&migrate::configuration_from_state(&read_state(&options.file)?, options.job.as_deref())?)
}

fn read_state(path: &Path) -> Outcome<serde_json::Value> {
    let text = sluice::text::decode_text_file(&read_input(path)?)?;
    let advise = |error| {
        format!("{} is not JSON ({error}); a state must be the output of `terraform show -json`", path.display())
    };
    Ok(serde_json::from_str(&text).map_err(advise)?)
}

/// Shows how the files of a configuration change, and with `--write` changes them.
fn migrate_folder(options: &Options) -> Outcome {
    if options.job.is_some() {
        return Err("--job works only with a state; in a folder, all jobs are migrated together".into());
    }
    let state = options.state.as_deref().map(read_state).transpose()?;
    let Migration { files, problems, notes } = migrate::in_place(&options.file, state.as_ref());
    if !problems.is_empty() {
        let problems = sluice::text::indented_lines(&problems);
        return Err(format!("nothing was written, as these cannot be translated:\n{problems}").into());
    }

    for file in &files {
        let name = file.path.display().to_string();
        let diff = similar::TextDiff::from_lines(&file.old, &file.new);
        print(&diff.unified_diff().header(&name, &name).to_string())?;
    }
    if options.write {
        write_all(&files)?;
    }
    for note in &notes {
        eprintln!("Note: {note}");
    }
    if options.write && !notes.is_empty() {
        eprintln!("The notes give the names and lines from before the rewrite.");
    }
    let next_step = if options.write {
        "Run `terraform init` and `terraform plan`, with version 1.8 or later"
    } else {
        "Add --write to write them"
    };
    eprintln!("Files with changes: {}. {next_step}.", files.len());
    Ok(())
}

fn write_all(files: &[RewrittenFile]) -> Outcome {
    let cannot_write = |file: &RewrittenFile, error| format!("cannot write {}: {error}", file.path.display());
    // Every draft is written first, so that a full disk or a read-only file does not leave the configuration half migrated.
    let mut drafts = Vec::new();
    for file in files {
        std::fs::File::options().append(true).open(&file.path).map_err(|error| cannot_write(file, error))?;
        let draft = Draft::of_existing_file(&file.path, file.contents_to_write());
        drafts.push(draft.map_err(|error| cannot_write(file, error))?);
    }
    for (file, draft) in files.iter().zip(drafts) {
        draft.put_in_place().map_err(|error| cannot_write(file, error))?;
    }
    Ok(())
}
