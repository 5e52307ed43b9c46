//! Rewrites a configuration's own files, so that each job stays in its file and its module. This returns the new texts,
//! and does not write them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::children::{GIVE_THE_STATE, ModuleContext, find_children};
use super::comments::leading_comments;
use super::cycles::{CallPath, DependencyGraph, ModuleCall};
use super::edit::{Edit, apply_edits};
use super::findings::Findings;
use super::links::jobs;
use super::meaning::note_changed_meanings;
use super::names::{self, JOB_TYPE, is_job_or_schedule};
use super::references::{Scope, WHOLE_JOB_NOTE};
use super::source::{self, FileFormat, Module, ModuleIndex, ROOT_MODULE, SourceBlock, span};
use super::state_links::StateLinks;
use super::traversal::{for_each_reference, is_whole_job};
use super::{fold, providers};

/// A file whose text changes. The lines of both texts end in `\n`.
pub struct RewrittenFile {
    pub path: PathBuf,
    pub old: String,
    pub new: String,
    format: FileFormat,
}

impl RewrittenFile {
    /// Returns the new text with the line ends and the byte order mark that the file had.
    pub fn contents_to_write(&self) -> String {
        self.format.encode(&self.new)
    }
}

pub struct Migration {
    pub files: Vec<RewrittenFile>,
    /// Each problem starts with a file and a line. The files must not be written if there is one.
    pub problems: Vec<String>,
    pub notes: Vec<String>,
}

/// Migrates the module in `folder` and the local modules that it calls. `state` is the output of `terraform show -json`.
pub fn in_place(folder: &Path, state: Option<&Value>) -> Migration {
    let findings = Findings::default();
    let modules = source::load(folder, &mut findings.problems.borrow_mut());
    let call_paths = call_paths_by_module(&modules);
    let affected_modules = affected_modules(&modules, &call_paths);

    let state =
        state.and_then(|state| StateLinks::read(state).map_err(|problem| findings.problem("--state", problem)).ok());
    let job_names = literal_job_names(&modules);
    let has_job = modules.iter().any(|module| jobs(module).next().is_some());
    report_children_in_other_modules(&modules, &call_paths, state.as_ref(), &findings);

    let mut files = Vec::new();
    for (index, module) in modules.iter().enumerate() {
        // Every module is searched, because a child may be in another module than its job.
        let address_prefixes = call_paths[index].iter().map(address_prefix).collect();
        let context = ModuleContext { state: state.as_ref(), address_prefixes, job_names: job_names.as_ref() };
        let children = find_children(module, &context, &findings);
        note_changed_meanings(module, &children, &findings);
        if !affected_modules.contains(&index) {
            continue;
        }
        let graph = DependencyGraph { modules: &modules, call_paths: &call_paths[index], children: &children };
        graph.report_cycles(&findings);

        let mut provider_edits = providers::edits_by_file(module, &affected_modules);
        for file in &module.files {
            let scope = Scope::for_file(module, &children, &findings, file);
            let edits = provider_edits.remove(file.path.as_path()).unwrap_or_default();
            files.extend(rewrite_file(&scope, &graph, edits));
        }
    }

    if !has_job && files.is_empty() {
        let problem = format!(
            "there is nothing to migrate: neither this folder nor a local module that it calls has an {JOB_TYPE}"
        );
        findings.problem(folder.display(), problem);
    }

    let problems = without_repeats(findings.problems.into_inner());
    Migration { files, problems, notes: without_repeats(findings.notes.into_inner()) }
}

/// An expression can be rewritten several times, which repeats its messages.
fn without_repeats(mut messages: Vec<String>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    messages.retain(|message| seen.insert(message.clone()));
    messages
}

/// Returns `None` unless every job's name is a literal.
fn literal_job_names(modules: &[Module]) -> Option<BTreeSet<String>> {
    modules.iter().flat_map(jobs).map(|job| Some(job.attribute("name")?.as_str()?.to_lowercase())).collect()
}

/// Such as `module.a.module.b.`
fn address_prefix(path: &CallPath) -> String {
    path.iter().map(|call| format!("module.{}.", call.name)).collect()
}

/// A module from a registry or from git is not read, and may have children of a job that moves.
fn report_children_in_other_modules(
    modules: &[Module],
    call_paths: &[Vec<CallPath>],
    state: Option<&StateLinks<'_>>,
    findings: &Findings,
) {
    let Some(state) = state else {
        for module in modules {
            let unread_calls =
                module.blocks("module").filter(|call| !module.called_modules.contains_key(call.label(0)));
            for call in unread_calls.filter(|call| is_given_a_job(module, *call)) {
                findings.problem(
                    call.location(),
                    format!(
                        "this module is given a job, and may add inputs or outputs to it. To find out, {GIVE_THE_STATE}"
                    ),
                );
            }
        }
        return;
    };
    let mut addresses = BTreeSet::new();
    for (module, paths) in modules.iter().zip(call_paths) {
        for prefix in paths.iter().map(address_prefix) {
            addresses.extend(module.blocks("resource").map(|resource| format!("{prefix}{}", resource.address())));
        }
    }
    for (child, job) in state.children_outside(&addresses) {
        findings.problem(
            child,
            format!(
                "it belongs to {job}, and is not in the files that can be rewritten. Have that job written anew with `terraform show -json | terraform-provider-sluice migrate`"
            ),
        );
    }
}

/// Whether an argument of the call refers to a job, directly or through locals.
fn is_given_a_job(module: &Module, call: SourceBlock<'_>) -> bool {
    let arguments = call.block.body.attributes().filter(|attribute| !attribute.has_key("depends_on"));
    let mut pending: Vec<_> = arguments.map(|argument| &argument.value).collect();
    let mut visited_locals = BTreeSet::new();
    let mut is_given = false;
    while let Some(expression) = pending.pop() {
        for_each_reference(expression, |reference| {
            is_given |= reference.root == JOB_TYPE;
            if reference.root == "local"
                && let Some(name) = reference.name_at(0)
                && visited_locals.insert(name.to_string())
            {
                pending.extend(module.local(name).map(|local| local.expression));
            }
        });
    }
    is_given
}

/// Returns every path by which each module is called. The result has the same indexes as `modules`.
fn call_paths_by_module(modules: &[Module]) -> Vec<Vec<CallPath>> {
    let mut call_paths = vec![Vec::new(); modules.len()];
    let mut pending = vec![(ROOT_MODULE, CallPath::new())];
    while let Some((index, path)) = pending.pop() {
        for (name, &called) in &modules[index].called_modules {
            // A module that calls itself is left for Terraform to refuse.
            let is_recursive = called == ROOT_MODULE || path.iter().any(|call| call.module == called);
            if !is_recursive {
                let mut longer_path = path.clone();
                longer_path.push(ModuleCall { name: name.clone(), module: called });
                pending.push((called, longer_path));
            }
        }
        call_paths[index].push(path);
    }
    call_paths
}

/// Returns the modules that have a job or a schedule, and all modules through which those are called.
fn affected_modules(modules: &[Module], call_paths: &[Vec<CallPath>]) -> BTreeSet<ModuleIndex> {
    let mut affected = BTreeSet::new();
    for (module, paths) in modules.iter().zip(call_paths) {
        if !module.blocks("resource").any(|resource| is_job_or_schedule(resource.resource_type())) {
            continue;
        }
        for path in paths {
            affected.insert(ROOT_MODULE);
            affected.extend(path.iter().map(|call| call.module));
        }
    }
    affected
}

/// Rewrites the file of `scope`, and applies `edits` as well. Returns `None` if its text stays the same.
fn rewrite_file(scope: &Scope<'_>, graph: &DependencyGraph<'_>, mut edits: Vec<Edit>) -> Option<RewrittenFile> {
    let file = scope.file;
    for block in file.body.blocks() {
        edits.extend(edits_for_block(scope, SourceBlock { file, block }, graph));
    }
    let new = apply_edits(&file.text, 0..file.text.len(), edits);
    if let Err(error) = hcl_edit::parser::parse_body(&new) {
        let problem =
            format!("this file cannot be rewritten as it is laid out ({}); run `terraform fmt` first", error.message());
        scope.findings.problem(file.path.display(), problem);
    }
    if new == file.text {
        return None;
    }
    Some(RewrittenFile { path: file.path.clone(), old: file.text.clone(), new, format: file.format })
}

fn edits_for_block<'a>(scope: &Scope<'a>, source: SourceBlock<'a>, graph: &DependencyGraph<'_>) -> Vec<Edit> {
    let block = source.block;
    // A data source can have the same labels as a child, so the address alone is not enough.
    let child = scope.children.by_address(&source.address());
    if child.is_some_and(|child| std::ptr::eq(child.resource.block, block)) {
        // The comments above a child move into the job with it.
        let range = leading_comments(source).start..span(block).end;
        return vec![Edit::replace(range, names::removed_block(&source.address()).trim_end())];
    }

    match block.ident.as_str() {
        "resource" if is_job_or_schedule(source.resource_type()) => {
            vec![Edit::replace(span(block), fold::write_resource(scope, source, graph))]
        }
        // These blocks name addresses that resources had earlier, which must stay as they are.
        "moved" | "removed" => Vec::new(),
        _ => {
            for attribute in block.body.attributes() {
                if !attribute.has_key("for_each") && is_whole_job(&attribute.value) {
                    scope.findings.note(source.file.location_of(attribute), WHOLE_JOB_NOTE);
                }
            }
            scope.for_block(source).edits_for_body(&block.body)
        }
    }
}
