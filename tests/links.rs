//! Every link in the manual leads to a file, and to a heading that it has.

use std::path::{Path, PathBuf};

use regex_lite::Regex;

fn pages_below(folder: &Path) -> Vec<PathBuf> {
    let mut pages = Vec::new();
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            pages.extend(pages_below(&path));
        } else if path.extension().is_some_and(|extension| extension == "md") {
            pages.push(path);
        }
    }
    pages
}

/// The anchor that GitHub gives a heading.
fn anchor_of(heading: &str) -> String {
    let mut anchor = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    anchor.retain(|character| character.is_alphanumeric() || "-_".contains(character));
    anchor
}

fn leads_somewhere(page: &Path, link: &str) -> bool {
    let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_path_buf() } else { page.with_file_name(file) };
    if anchor.is_empty() {
        return target.exists();
    }
    let text = std::fs::read_to_string(target).unwrap_or_default();
    text.lines().any(|line| line.starts_with('#') && anchor_of(line) == anchor)
}

#[test]
fn no_link_is_broken() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let link = Regex::new(r"\]\(([^):]+)\)").unwrap();
    let mut broken = Vec::new();
    for page in
        pages_below(&root.join("docs")).into_iter().chain(["README.md", "CHANGELOG.md"].map(|name| root.join(name)))
    {
        let text = std::fs::read_to_string(&page).unwrap();
        for captures in link.captures_iter(&text).filter(|captures| !leads_somewhere(&page, &captures[1])) {
            broken.push(format!("{}: {}", page.display(), &captures[1]));
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
