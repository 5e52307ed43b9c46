//! `docs`: writes the reference pages, or checks that they are current.

use std::fs;
use std::path::PathBuf;

use sluice::{plugin::reference, provider};

use super::output::Outcome;

#[derive(clap::Args)]
pub struct Options {
    /// The root of the repository
    root: PathBuf,
    #[arg(long)]
    check: bool,
}

pub fn run(Options { root, check }: Options) -> Outcome {
    // Each page shows a file from a root module that the tests apply: `resources/x.md` has `resources-x.tf`.
    let example = |page: &str| {
        let ending = if page.starts_with("list-resources/") { ".tfquery.hcl" } else { ".tf" };
        fs::read_to_string(root.join("examples/reference").join(page.replace('/', "-").replace(".md", ending))).ok()
    };
    let (docs, pages) = (root.join("docs"), reference::pages("sluice", &provider::registry(), example));
    for folder in ["resources", "data-sources", "list-resources", "actions", "functions"] {
        for file in fs::read_dir(docs.join(folder)).into_iter().flatten() {
            let page = format!("{folder}/{}", file?.file_name().display());
            if !pages.contains_key(&page) {
                return Err(format!("docs/{page} describes nothing that the provider has; delete it").into());
            }
        }
    }
    for (page, text) in
        pages.iter().filter(|(page, text)| fs::read_to_string(docs.join(page)).ok().as_ref() != Some(text))
    {
        if check {
            return Err(format!("docs/{page} is stale; run scripts/docs").into());
        }
        fs::create_dir_all(docs.join(page).parent().unwrap_or(&docs))?;
        fs::write(docs.join(page), text)?;
    }
    Ok(())
}
