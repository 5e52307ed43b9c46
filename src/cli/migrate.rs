//! `migrate`: shows or makes the move from azurerm.

use std::path::PathBuf;

use sluice::stream_analytics::migrate::{self, Migration};

use super::output::{Outcome, print, read};

#[derive(clap::Args)]
pub struct Options {
    /// A configuration's folder, whose files are rewritten; or the output of `terraform show -json`
    #[arg(default_value = "-")]
    file: PathBuf,
    /// With a folder: write the changes, and do not only show them
    #[arg(long)]
    write: bool,
    /// With a state: only the job with this name or address
    #[arg(long)]
    job: Option<String>,
}

pub fn run(options: &Options) -> Outcome {
    match (options.file.is_dir(), options.write, &options.job) {
        (true, _, None) => in_place(migrate::in_place(&options.file), options.write),
        (true, _, Some(_)) => Err("--job works on a state; in a folder, all jobs move together".into()),
        (false, true, _) => Err("--write needs a configuration's folder, as in `migrate . --write`".into()),
        (false, false, job) => {
            let shown = serde_json::from_str(&sluice::text::decode(&read(&options.file)?)?);
            let shown = shown.map_err(|error| {
                format!("the input is not JSON ({error}); give it a folder, or the output of `terraform show -json`")
            })?;
            print(&migrate::configuration(&shown, job.as_deref())?)
        }
    }
}

fn in_place(Migration { files, problems, notes }: Migration, writes: bool) -> Outcome {
    if !problems.is_empty() {
        return Err(
            format!("nothing was written, as these cannot be translated:\n{}", sluice::text::lines(&problems)).into()
        );
    }
    for file in &files {
        let (name, diff) = (file.path.display().to_string(), similar::TextDiff::from_lines(&file.old, &file.new));
        print(&diff.unified_diff().header(&name, &name).to_string())?;
    }
    // Either all files are written or none, as far as can be known beforehand.
    let unwritable = |file: &migrate::Rewritten, error| format!("cannot write {}: {error}", file.path.display());
    for file in files.iter().filter(|_| writes) {
        std::fs::File::options().append(true).open(&file.path).map_err(|error| unwritable(file, error))?;
    }
    for file in files.iter().filter(|_| writes) {
        std::fs::write(&file.path, file.bytes()).map_err(|error| unwritable(file, error))?;
    }
    notes.iter().for_each(|note| eprintln!("Note: {note}"));
    let next = if writes { "Run `terraform init` and `terraform plan`" } else { "Add --write to write them" };
    eprintln!("Files with changes: {}. {next}.", files.len());
    Ok(())
}
