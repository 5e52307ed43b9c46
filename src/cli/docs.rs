//! The hidden `docs` subcommand, which writes the reference pages or checks that they are current.

use std::fs;
use std::path::{Path, PathBuf};

use sluice::files::write_atomically;
use sluice::{plugin::reference, provider};

use super::command_reference;
use super::output::Outcome;

/// The folders in `docs/` that hold only generated pages.
const GENERATED_FOLDERS: [&str; 5] = ["resources", "data-sources", "list-resources", "actions", "functions"];

#[derive(clap::Args)]
pub struct Options {
    /// The root of the repository
    root: PathBuf,
    /// Fail if a page is stale, and write nothing
    #[arg(long)]
    check: bool,
}

pub fn run(Options { root, check }: Options, program: &clap::Command) -> Outcome {
    let docs = root.join("docs");
    let mut pages = reference::pages("sluice", &provider::registry(), |page: &str| read_example(&root, page));
    pages.insert("reference/commands.md".into(), command_reference::page(program));

    for folder in GENERATED_FOLDERS {
        let Ok(files) = fs::read_dir(docs.join(folder)) else { continue };
        for file in files {
            let page = format!("{folder}/{}", file?.file_name().display());
            if !pages.contains_key(&page) {
                return Err(format!("docs/{page} describes nothing that the provider has; delete it").into());
            }
        }
    }

    for (page, text) in &pages {
        let path = docs.join(page);
        let is_current = fs::read_to_string(&path).is_ok_and(|on_disk| on_disk == *text);
        if is_current {
            continue;
        }
        if check {
            return Err(format!("docs/{page} is stale; run scripts/docs").into());
        }
        write_atomically(&path, text)?;
    }
    Ok(())
}

/// Each page shows a file from a root module that the tests apply. The file for `resources/x.md` is `resources-x.tf`.
fn read_example(root: &Path, page: &str) -> Option<String> {
    let extension = if page.starts_with("list-resources/") { ".tfquery.hcl" } else { ".tf" };
    let file_name = page.replace('/', "-").replace(".md", extension);
    fs::read_to_string(root.join("examples/reference").join(file_name)).ok()
}
