//! Turns the resources of a job's children into attributes of the job: `inputs`, `outputs`, `functions` and the storage
//! account.

use std::collections::BTreeMap;

use hcl_edit::expr::Expression;

use super::children::{Child, Repetition};
use super::comments::{
    Attributes, CommentedBody, comment_lines, has_attribute, indent_lines, leading_comments, push_attribute,
};
use super::lifecycle::{self, ChildPath};
use super::links::{Condition, JOB_LINK_ATTRIBUTES, JobIndex};
use super::names::ChildType;
use super::references::Scope;
use super::source::{SourceBlock, SourceExpression};
use super::translate::{function_call, item_name};
use crate::hcl::writer::{Annotations, Hcl, is_identifier};
use crate::stream_analytics::schema::family::Family;
use crate::stream_analytics::schema::field::Named;
use crate::stream_analytics::schema::job::{CONTENT_STORAGE_POLICY, STORAGE_ACCOUNT};

/// The attributes that a child no longer needs inside its job, or that folding expresses in another way.
const DROPPED_ATTRIBUTES: [&str; 6] = ["name", "resource_group_name", "provider", "for_each", "count", "depends_on"];

/// A loop variable with one of these names would hide Terraform's own.
const RESERVED_VARIABLES: [&str; 7] = ["each", "count", "var", "local", "data", "module", "path"];

/// The children of one job that have been translated so far.
#[derive(Default)]
pub struct FoldedChildren {
    storage_attributes: Attributes,
    families: BTreeMap<Family, FamilyEntries>,
    /// What the children add to the job's `ignore_changes`.
    pub ignored_paths: Vec<String>,
}

/// The parts of one map, such as `inputs`.
#[derive(Default)]
struct FamilyEntries {
    /// One entry for each child that needs no loop.
    single: Attributes,
    /// One `for` expression for each child that needs a loop.
    loops: Vec<Hcl>,
}

/// The `for` expression that a child needs inside its job: `{ HEADER : KEY => VALUE CONDITION }`.
struct ChildLoop {
    /// For example `for a_key, a in var.b`.
    header: String,
    /// This is empty, or an ` if …` that keeps the child to the job, or to the instance of it, that its link chose.
    condition: String,
}

impl FoldedChildren {
    pub fn add<'a>(&mut self, job_scope: &Scope<'a>, child: &Child<'a>) {
        let mut scope = Scope { enclosing_job: Some(child.job), ..job_scope.for_block(child.resource) };
        let child_loop = enter_loop(&mut scope, child);
        let Some(child_type) = child.child_type else {
            if child_loop.is_some() {
                let problem = "make this the job_storage_account block of its job first";
                scope.findings.problem(child.resource.location(), problem);
            }
            self.storage_attributes.extend(translate_storage_account(&scope, child.resource));
            return;
        };

        let name = child.resource.attribute("name");
        // Only a child with one instance and a literal name has a key that is known before the plan.
        let literal_name = if child_loop.is_none() { name.and_then(Expression::as_str) } else { None };
        let value = self.translate_child(&scope, child.resource, child_type, literal_name);
        let key = name.map(|name| scope.rewrite_as_operand(name)).unwrap_or_default();
        let comments = leading_comments(child.resource).lines;

        let entries = self.families.entry(child_type.family).or_default();
        if let Some(ChildLoop { header, condition }) = child_loop {
            let opening = format!("{{\n{}  {header} : {key} => ", indent_lines(&comments));
            let closing = format!("{condition}\n}}");
            entries.loops.push(Hcl::wrapped(opening, Hcl::Indented(value.into()), closing));
        } else {
            let computed_key = if literal_name.is_some() { None } else { Some(as_object_key(key)) };
            let annotations = Annotations { above: comments, key: computed_key, ..Annotations::default() };
            entries.single.push((literal_name.unwrap_or_default().into(), Hcl::Annotated(value.into(), annotations)));
        }
    }

    pub fn into_attributes(self) -> Attributes {
        let mut attributes = self.storage_attributes;
        for (family, entries) in self.families {
            let mut maps = Vec::new();
            if !entries.single.is_empty() {
                maps.push(Hcl::Object(entries.single));
            }
            maps.extend(entries.loops);
            let value = if maps.len() == 1 { maps.remove(0) } else { function_call("merge", maps) };
            attributes.push((family.name().into(), value));
        }
        attributes
    }

    /// Translates a child's body into `{ KIND = { … }, serialization = { … } }`.
    fn translate_child<'a>(
        &mut self,
        scope: &Scope<'a>,
        resource: SourceBlock<'a>,
        child_type: ChildType,
        literal_name: Option<&str>,
    ) -> Hcl {
        let ChildType { family, kind } = child_type;
        let CommentedBody { items, trailing_lines } = CommentedBody::of(&resource.file.text, resource.block);
        let mut pending_comments = trailing_lines;
        pending_comments.retain(|line| !line.is_empty());
        let mut kind_attributes = Attributes::new();
        let mut outer_attributes = Attributes::new();

        for (item, mut annotations) in items {
            let name = item_name(item);
            let location = resource.file.location_of(item);
            let field = kind.fields.iter().chain(family.serialization()).find(|field| field.name == name);
            match field {
                // All blocks of one name are translated together with the first.
                Some(_) if has_attribute(&kind_attributes, name) || has_attribute(&outer_attributes, name) => {
                    pending_comments.extend(comment_lines(annotations))
                }
                Some(field) => {
                    annotations.above.retain(|line| !line.is_empty());
                    let value = scope.translate_item(&resource.block.body, name, Some(field.form));
                    let attributes = if name == "serialization" { &mut outer_attributes } else { &mut kind_attributes };
                    push_attribute(attributes, name, value, annotations, &mut pending_comments);
                }
                None if DROPPED_ATTRIBUTES.contains(&name) || JOB_LINK_ATTRIBUTES.contains(&name) => {
                    pending_comments.extend(comment_lines(annotations));
                }
                None if name == "timeouts" => {
                    scope.findings.note(location, "these timeouts are dropped; the job's own cover its children");
                }
                None if name == "lifecycle" => {
                    let path = literal_name.map(|name| ChildPath { child_type, name });
                    self.ignored_paths.extend(lifecycle::ignored_by_child(scope, item, path));
                }
                None => {
                    let problem = format!("Sluice has no {name} for {}; remove it", resource.resource_type());
                    scope.findings.problem(location, problem);
                }
            }
        }
        if let Some((_, Hcl::Annotated(_, last_annotations))) = kind_attributes.last_mut() {
            last_annotations.above.extend(pending_comments);
        }
        outer_attributes.insert(0, (kind.name.into(), Hcl::Object(kind_attributes)));
        Hcl::Object(outer_attributes)
    }
}

/// Puts a computed key in parentheses, because HCL takes a bare name as a literal key.
fn as_object_key(code: String) -> String {
    if code.starts_with(['"', '(']) { code } else { format!("({code})") }
}

/// Returns the loop that `child` needs inside its job, if any. `scope` is changed so that the child's `each` and
/// `count` refer to the variables of that loop.
fn enter_loop<'a>(scope: &mut Scope<'a>, child: &Child<'a>) -> Option<ChildLoop> {
    let variable = loop_variable(child.resource);
    let repetition = if child.shares_job_loop { None } else { Repetition::of(child.resource) };
    let header = match repetition {
        Some(Repetition::Count(count)) => {
            let count = scope.rewrite(count);
            scope.substitute("count.index", &format!("{variable}_index"));
            format!("for {variable}_index in range({count})")
        }
        Some(Repetition::ForEach(collection)) => {
            let collection = scope.rewrite_as_operand(collection);
            scope.substitute("each.key", &format!("{variable}_key"));
            scope.substitute("each.value", &variable);
            format!("for {variable}_key, {variable} in {collection}")
        }
        None => String::new(),
    };
    let mut tests = Vec::from_iter(instance_test(scope, child));
    tests.extend(child.conditions.iter().map(|condition| condition_test(scope, *condition)));
    if tests.is_empty() {
        return repetition.map(|_| ChildLoop { header, condition: String::new() });
    }
    // A child that is not repeated gets a loop that runs once. It exists only to carry the condition.
    let header = if repetition.is_some() { header } else { "for _ in [true]".into() };
    Some(ChildLoop { header, condition: format!(" if {}", tests.join(" && ")) })
}

/// Chooses a name for a child's loop variable that hides nothing that the child refers to.
fn loop_variable(resource: SourceBlock<'_>) -> String {
    let name = resource.resource_name();
    let variable = if is_identifier(name) && !RESERVED_VARIABLES.contains(&name) { name } else { "child" };
    let could_be_resource_type = variable.starts_with("azurerm");
    let is_used_by_inner_loop = resource.file.text_of(resource.block).contains(&format!("for {variable}"));
    if could_be_resource_type || is_used_by_inner_loop { format!("{variable}_item") } else { variable.into() }
}

fn rewrite_operand<'a>(scope: &Scope<'a>, operand: SourceExpression<'a>) -> String {
    Scope { file: operand.file, ..scope.clone() }.rewrite_as_operand(operand.expression)
}

fn condition_test<'a>(scope: &Scope<'a>, condition: Condition<'a>) -> String {
    let operand = rewrite_operand(scope, condition.expression());
    match condition {
        Condition::Holds(_) => operand,
        Condition::Fails(_) => format!("!{operand}"),
        Condition::IsZero(_) => format!("tonumber({operand}) == 0"),
    }
}

/// The test that keeps a child to its instance of the job, if it needs one.
fn instance_test<'a>(scope: &Scope<'a>, child: &Child<'a>) -> Option<String> {
    let job_index = child.job_index.as_ref()?;
    let count = child.job.attribute("count").map(|expression| SourceExpression { file: child.job.file, expression });
    if job_index.is_first() && count.is_some_and(|count| is_at_most_one(count.expression)) {
        return None;
    }
    let index = match job_index {
        JobIndex::Written(index) | JobIndex::Wrapping(index) => rewrite_operand(scope, *index),
        JobIndex::Literal(index) => index.clone(),
        JobIndex::OwnKey => {
            let suffix = if child.resource.attribute("count").is_some() { "index" } else { "key" };
            format!("{}_{suffix}", loop_variable(child.resource))
        }
    };
    // Terraform converts the type of an index by itself, but not that of an operand of `==`.
    Some(match (job_index, count) {
        (JobIndex::Wrapping(_), Some(count)) => format!("{index} % {} == count.index", rewrite_operand(scope, count)),
        (_, Some(_)) => format!("tonumber({index}) == count.index"),
        (_, None) => format!("tostring({index}) == each.key"),
    })
}

/// Whether a `count` is written as 0, 1, or a choice between those.
fn is_at_most_one(count: &Expression) -> bool {
    match count {
        Expression::Conditional(choice) => is_at_most_one(&choice.true_expr) && is_at_most_one(&choice.false_expr),
        _ => count.as_number().and_then(|number| number.as_u64()).is_some_and(|number| number <= 1),
    }
}

fn translate_storage_account<'a>(scope: &Scope<'a>, resource: SourceBlock<'a>) -> Attributes {
    let mut account = Attributes::new();
    for (azurerm_name, name) in [
        ("storage_account_name", "account_name"),
        ("storage_account_key", "account_key"),
        ("authentication_mode", "authentication_mode"),
    ] {
        if let Some(value) = resource.attribute(azurerm_name) {
            account.push((name.into(), Hcl::Code(scope.rewrite(value))));
        }
    }
    vec![
        (CONTENT_STORAGE_POLICY.name.into(), Hcl::text("JobStorageAccount")),
        (STORAGE_ACCOUNT.name.into(), Hcl::Object(account)),
    ]
}
