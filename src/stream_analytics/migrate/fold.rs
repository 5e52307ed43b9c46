//! Writes the Sluice resource that replaces a job or a schedule. A job's children are folded into it.

use hcl_edit::structure::Block;

use super::children::Child;
use super::comments::{
    Attributes, CommentedBody, comment_lines, has_attribute, indent_lines, push_attribute, push_separated_attribute,
};
use super::cycles::DependencyGraph;
use super::fold_children::FoldedChildren;
use super::lifecycle;
use super::names::{self, JOB_TYPE, SCHEDULE_TYPE, sluice_name};
use super::references::Scope;
use super::source::SourceBlock;
use super::translate::item_name;
use crate::hcl::writer::{self, Hcl};
use crate::stream_analytics::schema::job::{self, CONTENT_STORAGE_POLICY, STORAGE_ACCOUNT};

/// Returns the block that replaces a job or a schedule, followed by its `moved` block.
pub fn write_resource<'a>(file_scope: &Scope<'a>, resource: SourceBlock<'a>, graph: &DependencyGraph<'_>) -> String {
    let scope = file_scope.for_block(resource);
    let children = scope.children.of_job(resource);
    let TranslatedBody { mut attributes, trailing_comments, lifecycle } = translate_body(&scope, resource, &children);
    if let Some(lifecycle) = lifecycle
        && !children.is_empty()
    {
        lifecycle::refuse_ignore_all(&scope, lifecycle);
    }

    let mut depends_on = DependsOn { resource, graph, addresses: Vec::new() };
    depends_on.add_from(&scope, resource);
    let mut folded_children = FoldedChildren::default();
    for child in children {
        depends_on.add_from(&scope, child.resource);
        folded_children.add(&scope, child);
    }
    let lifecycle_text = lifecycle::write_block(&scope, lifecycle, &folded_children.ignored_paths);

    for (name, value) in folded_children.into_attributes() {
        push_separated_attribute(&mut attributes, &name, value);
    }
    if !depends_on.addresses.is_empty() {
        let list = Hcl::List(depends_on.addresses.into_iter().map(Hcl::Code).collect());
        push_separated_attribute(&mut attributes, "depends_on", list);
    }

    let header = format!("resource \"{}\" \"{}\"", sluice_name(resource.resource_type()), resource.resource_name());
    let body = writer::body(&attributes, 1);
    let comments = indent_lines(&trailing_comments);
    let moved = names::moved_block(&resource.address(), &sluice_name(&resource.address()));
    format!("{header} {{\n{body}{comments}{lifecycle_text}}}\n\n{}", moved.trim_end())
}

/// What the block of a job or a schedule itself contributes to the new resource.
struct TranslatedBody<'a> {
    attributes: Attributes,
    /// The comments that no attribute follows.
    trailing_comments: Vec<String>,
    lifecycle: Option<&'a Block>,
}

/// Translates all items but `depends_on` and `lifecycle`, to which the children can add.
fn translate_body<'a>(scope: &Scope<'a>, resource: SourceBlock<'a>, children: &[&Child<'a>]) -> TranslatedBody<'a> {
    let has_storage_account_child = children.iter().any(|child| child.is_storage_account());
    let CommentedBody { items, trailing_lines } = CommentedBody::of(&resource.file.text, resource.block);
    let mut attributes = Attributes::new();
    let mut pending_comments = Vec::new();
    let mut lifecycle = None;
    for (item, annotations) in items {
        let name = item_name(item);
        let field = job::FIELDS.iter().find(|field| field.name == name);
        let is_storage_field = field.is_some_and(|field| [&STORAGE_ACCOUNT, &CONTENT_STORAGE_POLICY].contains(&field));
        let is_set_by_child = has_storage_account_child && is_storage_field;
        match name {
            "provider" => {
                let provider = resource.attribute(name).map(|value| scope.rewrite(value)).unwrap_or_default();
                let value = Hcl::Code(sluice_name(&provider));
                push_attribute(&mut attributes, name, value, annotations, &mut pending_comments);
            }
            "lifecycle" => {
                lifecycle = item.as_block();
                pending_comments.extend(comment_lines(annotations));
            }
            "provisioner" | "connection" => {
                let location = resource.file.location_of(item);
                scope.findings.problem(location, "move this to a terraform_data resource first");
            }
            "depends_on" => pending_comments.extend(comment_lines(annotations)),
            // A child's value replaces this item, or it was already translated with the first block of its name.
            _ if is_set_by_child || has_attribute(&attributes, name) => {
                pending_comments.extend(comment_lines(annotations));
            }
            _ => {
                let value = scope.translate_item(&resource.block.body, name, field.map(|field| field.form));
                push_attribute(&mut attributes, name, value, annotations, &mut pending_comments);
            }
        }
    }
    pending_comments.extend(trailing_lines.into_iter().filter(|line| !line.is_empty()));
    TranslatedBody { attributes, trailing_comments: pending_comments, lifecycle }
}

/// The `depends_on` of the new resource, which joins the old resource's list and those of its children.
struct DependsOn<'a> {
    resource: SourceBlock<'a>,
    graph: &'a DependencyGraph<'a>,
    addresses: Vec<String>,
}

impl DependsOn<'_> {
    /// Adds the `depends_on` of `source`, except for what is redundant or would make a cycle.
    fn add_from<'s>(&mut self, scope: &Scope<'s>, source: SourceBlock<'s>) {
        let Some(list) = source.attribute("depends_on") else { return };
        // If a child is in one of two jobs and depends on both, the two must not come to depend on each other.
        let own_jobs = scope.children.jobs_of(&source.address());
        for address in scope.for_block(source).rewrite_dependencies(list) {
            let resource_address = address.split('[').next().unwrap_or_default();
            if self.is_redundant(&address) || own_jobs.iter().any(|job| sluice_name(job) == resource_address) {
                continue;
            }
            let is_job = self.resource.resource_type() == JOB_TYPE;
            if is_job && self.graph.chain_to_job(&address, self.resource).is_some() {
                let note = format!(
                    "{address} is dropped from depends_on, because it depends on the job. To make a new job wait for a \
                     role, put the role in role_assignments, or in the depends_on of the schedule"
                );
                scope.findings.note(source.file.location_of(list), note);
                continue;
            }
            self.addresses.push(address);
        }
    }

    fn is_redundant(&self, address: &String) -> bool {
        let is_resource_itself = *address == sluice_name(&self.resource.address());
        // A schedule already depends on its job through the job's id.
        let is_job_of_schedule = self.resource.resource_type() == SCHEDULE_TYPE
            && address.starts_with(&format!("{}.", sluice_name(JOB_TYPE)));
        is_resource_itself || is_job_of_schedule || self.addresses.contains(address)
    }
}
