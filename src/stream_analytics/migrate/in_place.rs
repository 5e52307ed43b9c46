//! Rewrites a configuration's own files, so that each job stays where it is. Writes nothing itself.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::children::{children, jobs};
use super::cycles::{Calls, Graph};
use super::findings::Findings;
use super::names::{self, JOB, SCHEDULE};
use super::references::{PASSED_ON, Scope};
use super::source::{self, Edit, Located, Module, span};
use super::traversal::whole_job;
use super::{fold, providers};

pub struct Rewritten {
    pub path: PathBuf,
    /// Both with `\n` as their line end.
    pub old: String,
    pub new: String,
    manner: (&'static str, &'static str),
}

impl Rewritten {
    /// The new text, saved as the old one was.
    pub fn bytes(&self) -> String {
        format!("{}{}", self.manner.0, self.new.replace('\n', self.manner.1))
    }
}

pub struct Migration {
    pub files: Vec<Rewritten>,
    /// Each starts with a file and a line. While there is a problem, the files are not fit to be written.
    pub problems: Vec<String>,
    pub notes: Vec<String>,
}

pub fn in_place(folder: &Path) -> Migration {
    let findings = Findings::default();
    let modules = source::load(folder, &mut findings.problems.borrow_mut());
    let calls = all_calls(&modules);
    let has_work =
        |module: &Module| module.blocks("resource").any(|resource| [JOB, SCHEDULE].contains(&resource.label(0)));
    let leads_to_job = |place| {
        let mut ways = calls.iter().filter(|(own, _)| has_work(&modules[**own])).flat_map(|(_, ways)| ways);
        ways.any(|way| place == 0 || way.iter().any(|(_, own)| *own == place))
    };
    let mut files = Vec::new();
    for (place, module) in modules.iter().enumerate() {
        let (children, mut edits) = (children(module, &findings), BTreeMap::<&Path, Vec<Edit>>::new());
        if !leads_to_job(place) {
            continue;
        }
        let graph =
            Graph { modules: &modules, calls: calls.get(&place).cloned().unwrap_or_default(), children: &children };
        graph.report(&findings);
        for (file, edit) in providers::edits(module, leads_to_job) {
            edits.entry(&file.path).or_default().push(edit);
        }
        for file in &module.files {
            let scope = Scope {
                module,
                children: &children,
                findings: &findings,
                file,
                inside: None,
                renamed: Vec::new(),
                jobs: Vec::new(),
            };
            let mut edits = edits.remove(&*file.path).unwrap_or_default();
            edits.extend(file.body.blocks().flat_map(|block| rewrite(&scope, Located { file, block }, &graph)));
            let new = source::edited(&file.text, 0..file.text.len(), edits);
            if let Err(error) = hcl_edit::parser::parse_body(&new) {
                let problem = format!(
                    "this file cannot be rewritten as it is laid out ({}); run `terraform fmt` first",
                    error.message()
                );
                findings.problem(file.path.display().to_string(), problem);
            }
            files.extend((new != file.text).then(|| Rewritten {
                path: file.path.clone(),
                old: file.text.clone(),
                new,
                manner: file.manner,
            }));
        }
    }
    if modules.iter().all(|module| jobs(module).is_empty()) && files.is_empty() {
        findings.problem(
            folder.display().to_string(),
            format!("neither this folder nor a local module that it calls has an {JOB}"),
        );
    }
    let [problems, notes] = [findings.problems, findings.notes].map(|lines| {
        let mut lines = lines.into_inner();
        lines.dedup();
        lines
    });
    Migration { files, problems, notes }
}

/// For each module, each way in which it is called.
fn all_calls(modules: &[Module]) -> BTreeMap<usize, Vec<Calls>> {
    let (mut all, mut open) = (BTreeMap::<_, Vec<_>>::new(), vec![(0, Calls::new())]);
    while let Some((place, calls)) = open.pop() {
        // A module that calls itself is for Terraform to refuse.
        let further =
            modules[place].calls.iter().filter(|(_, next)| **next != 0 && calls.iter().all(|(_, own)| own != *next));
        open.extend(further.map(|(name, next)| (*next, [calls.clone(), vec![(name.clone(), *next)]].concat())));
        all.entry(place).or_default().push(calls);
    }
    all
}

fn rewrite<'a>(scope: &Scope<'a>, own: Located<'a>, graph: &Graph<'_>) -> Vec<Edit> {
    let block = own.block;
    if scope.children.at(&own.address()).is_some_and(|child| std::ptr::eq(child.source.block, block)) {
        return vec![(fold::comments_above(own).0..span(block).end, names::removed(&own.address()).trim_end().into())];
    }
    match block.ident.as_str() {
        "resource" if [JOB, SCHEDULE].contains(&own.label(0)) => vec![(span(block), fold::resource(scope, own, graph))],
        // These name the past.
        "moved" | "removed" => Vec::new(),
        _ => {
            let values = block.body.attributes().filter(|attribute| !attribute.has_key("for_each"));
            for whole in values.filter(|attribute| whole_job(&attribute.value).is_some()) {
                scope.findings.note(own.file.at(whole), PASSED_ON);
            }
            scope.within(own).edits_in(&block.body)
        }
    }
}
