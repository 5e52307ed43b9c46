//! Rewrites the references to a job, to its children and to the variables of loops.

use hcl_edit::expr::{Expression, ForExpr, FuncCall, TraversalOperator};
use hcl_edit::structure::{Attribute, Body};
use hcl_edit::visit::{self, Visit};

use super::children::{Child, Children, Repetition};
use super::edit::{Edit, apply_edits};
use super::findings::Findings;
use super::names::{JOB_TYPE, is_job_or_schedule, sluice_name};
use super::source::{File, Module, SourceBlock, SourceExpression, span};
use super::traversal::{INSTANCE_KEYS, Reference, for_each_reference, is_whole_job};
use crate::stream_analytics::schema::family::Family;
use crate::stream_analytics::schema::field::Named;

pub const WHOLE_JOB_NOTE: &str = "this passes the whole job on. Where it is used, `identity[0]` must become `identity`";

/// The context in which an expression is rewritten: where it stands now, and where it will stand.
#[derive(Clone)]
pub struct Scope<'a> {
    pub module: &'a Module,
    pub children: &'a Children<'a>,
    pub findings: &'a Findings,
    /// The file that the expression is in.
    pub file: &'a File,
    /// The job that the expression is being folded into. A resource cannot refer to itself, so each reference to this
    /// job is replaced by its value.
    pub enclosing_job: Option<SourceBlock<'a>>,
    pub substitutions: Vec<Substitution>,
    /// The names that stand for an instance of a job here, such as `each.value`.
    pub job_aliases: Vec<String>,
}

/// A reference such as `each.key`, and the code that takes its place.
#[derive(Clone)]
pub struct Substitution {
    address: String,
    replacement: String,
}

impl<'a> Scope<'a> {
    pub fn for_file(module: &'a Module, children: &'a Children<'a>, findings: &'a Findings, file: &'a File) -> Self {
        Self {
            module,
            children,
            findings,
            file,
            enclosing_job: None,
            substitutions: Vec::new(),
            job_aliases: Vec::new(),
        }
    }

    /// Returns the scope for the body of a top-level block. The enclosing job stays the same.
    pub fn for_block(&self, block: SourceBlock<'a>) -> Self {
        let mut job_aliases = Vec::new();
        if block.attribute("for_each").is_some_and(is_whole_job) {
            job_aliases.push("each.value".to_string());
        }
        Self { file: block.file, job_aliases, substitutions: Vec::new(), ..self.clone() }
    }

    /// Makes this scope write `replacement` for each reference to `address`.
    pub fn substitute(&mut self, address: &str, replacement: &str) {
        self.substitutions.push(Substitution { address: address.into(), replacement: replacement.into() });
    }

    /// Returns the new code for `expression`. Its later lines lose the indentation of its first line, so that the code
    /// can be indented anew.
    pub fn rewrite(&self, expression: &Expression) -> String {
        let range = span(expression);
        let from_line_start = &self.file.text[self.file.line_start(range.start)..];
        let code = apply_edits(&self.file.text, range, self.edits_for_expression(expression));
        // The indentation of a heredoc can be a part of its value.
        if code.contains("<<") {
            return code;
        }
        let indentation = &from_line_start[..from_line_start.len() - from_line_start.trim_start().len()];
        code.replace(&format!("\n{indentation}"), "\n")
    }

    /// Returns the new code for `expression`, in parentheses if it needs them to stand inside another expression.
    pub fn rewrite_as_operand(&self, expression: &Expression) -> String {
        let code = self.rewrite(expression);
        match expression {
            Expression::HeredocTemplate(_) => format!("({code}\n)"),
            Expression::Conditional(_) | Expression::BinaryOp(_) | Expression::UnaryOp(_) => format!("({code})"),
            _ => code,
        }
    }

    /// Returns the new items of a `depends_on`, in which each child is replaced by its job. No item is repeated.
    pub fn rewrite_dependencies(&self, list: &Expression) -> Vec<String> {
        let mut addresses = Vec::new();
        for item in list_items(list) {
            let new_items = match self.referenced_child(item) {
                Some(child) => {
                    self.children.jobs_of(&child.resource.address()).iter().map(|job| sluice_name(job)).collect()
                }
                None => vec![self.rewrite(item)],
            };
            for address in new_items {
                if !addresses.contains(&address) {
                    addresses.push(address);
                }
            }
        }
        addresses
    }

    /// Returns the edits for a body that stays where it is, including those for its nested blocks.
    pub fn edits_for_body(&self, body: &Body) -> Vec<Edit> {
        let mut edits = Vec::new();
        for attribute in body.attributes() {
            edits.extend(self.edits_for_attribute(attribute));
        }
        for block in body.blocks() {
            edits.extend(self.edits_for_body(&block.body));
        }
        edits
    }

    fn edits_for_attribute(&self, attribute: &Attribute) -> Vec<Edit> {
        let value = &attribute.value;
        if attribute.has_key("replace_triggered_by") && list_items(value).any(is_job_without_attribute) {
            let note = "the migration updates the job, and so will each later change to a child. Name one attribute of \
                        the job, such as its id, or this resource is replaced each time";
            self.findings.note(self.file.location_of(value), note);
        }
        if attribute.has_key("depends_on") && list_items(value).any(|item| self.referenced_child(item).is_some()) {
            let list = format!("[{}]", self.rewrite_dependencies(value).join(", "));
            return vec![Edit::replace(span(value), list)];
        }
        self.edits_for_expression(value)
    }

    fn referenced_child(&self, expression: &Expression) -> Option<&'a Child<'a>> {
        let reference = Reference::of(expression)?;
        self.children.by_address(&format!("{}.{}", reference.root, reference.name_at(0)?))
    }

    fn edits_for_expression(&self, expression: &Expression) -> Vec<Edit> {
        let mut uses = WholeJobUses { job_aliases: self.job_aliases.clone(), is_passed_to_function: false };
        uses.visit_expr(expression);
        if uses.is_passed_to_function {
            self.findings.note(self.file.location_of(expression), WHOLE_JOB_NOTE);
        }

        let mut edits = Vec::new();
        for_each_reference(expression, |reference| match self.edits_for_reference(reference, &uses.job_aliases) {
            Ok(reference_edits) => edits.extend(reference_edits),
            Err(problem) => self.findings.problem(self.file.location_of(expression), problem),
        });
        edits
    }

    /// `job_aliases` has those of the scope, and the variables of the expression's own loops over jobs.
    fn edits_for_reference(&self, reference: &Reference<'_>, job_aliases: &[String]) -> Result<Vec<Edit>, String> {
        let address = reference.address();
        if let Some(child) = self.children.by_address(&address) {
            return Ok(vec![self.inline_child_attribute(reference, child)?]);
        }
        if let Some(job) = self.enclosing_job
            && (address == job.address() || self.job_aliases.contains(&address))
        {
            return Ok(vec![self.inline_job_attribute(reference, job)?]);
        }
        if let Some(substitution) = self.substitutions.iter().find(|substitution| substitution.address == address) {
            return Ok(vec![Edit::replace(reference.prefix_span(1), &substitution.replacement)]);
        }
        if let Some(local) = self.local_of_enclosing_job(reference) {
            // The local still refers to the job, so the job itself cannot use it.
            let local_scope = Scope { file: local.file, substitutions: Vec::new(), ..self.clone() };
            return Ok(vec![Edit::replace(reference.prefix_span(1), local_scope.rewrite_as_operand(local.expression))]);
        }

        let mut edits = Vec::new();
        if is_job_or_schedule(reference.root) {
            edits.push(Edit::replace(reference.prefix_span(0), sluice_name(reference.root)));
        }
        edits.extend(edit_for_nested_block(reference, job_aliases));
        Ok(edits)
    }

    /// Replaces a reference to an attribute of the enclosing job by that attribute's value.
    fn inline_job_attribute(&self, reference: &Reference<'_>, job: SourceBlock<'a>) -> Result<Edit, String> {
        let self_reference = || format!("this would make {} refer to itself; spell the value out", job.address());
        let (step, name) = reference.first_name_from(1).ok_or_else(self_reference)?;
        let value = job.attribute(name).ok_or_else(self_reference)?;
        let job_scope = Scope { enclosing_job: None, ..self.for_block(job) };
        Ok(Edit::replace(reference.prefix_span(step + 1), job_scope.rewrite_as_operand(value)))
    }

    /// Returns the value of the local that `reference` names, if that value is a reference to the enclosing job.
    fn local_of_enclosing_job(&self, reference: &Reference<'_>) -> Option<SourceExpression<'a>> {
        let job = self.enclosing_job?;
        if reference.root != "local" {
            return None;
        }
        let local = self.module.local(reference.name_at(0)?)?;
        let referenced_job = Reference::of(local.expression)?.job_name()?;
        (referenced_job == job.resource_name()).then_some(local)
    }

    /// Replaces a reference to a child's attribute by the value that the configuration gives that attribute, because
    /// the child is no longer a resource. Its `id` is built from the job's id and the child's name.
    fn inline_child_attribute(&self, reference: &Reference<'_>, child: &Child<'a>) -> Result<Edit, String> {
        let cannot_inline = || {
            format!(
                "{} becomes a part of its job, so this cannot refer to it. Use the value itself, or the job",
                child.resource.address()
            )
        };
        // The reference is `TYPE.NAME.ATTRIBUTE`, or `TYPE.NAME[INDEX].ATTRIBUTE` for one instance of a repeated child.
        let (attribute_step, attribute) = reference.first_name_from(1).ok_or_else(cannot_inline)?;
        let index_expression = if attribute_step == 2 { reference.index_at(1) } else { None };
        let index = index_expression.map(|index| self.rewrite_as_operand(index));

        let mut child_scope = self.for_block(child.resource);
        if let Some(index) = &index {
            for key in INSTANCE_KEYS {
                child_scope.substitute(key, index);
            }
        }
        let source_attribute = if attribute == "id" { "name" } else { attribute };
        let value = child.resource.attribute(source_attribute).ok_or_else(cannot_inline)?;
        let mut code = child_scope.rewrite_as_operand(value);
        let has_unsupported_steps = attribute_step > 1 && index.is_none();
        if has_unsupported_steps || code.contains("each.value") {
            return Err(cannot_inline());
        }

        if attribute == "id"
            && let Some(child_type) = child.child_type
        {
            if self.children.jobs_of(&child.resource.address()).len() > 1 {
                return Err(cannot_inline());
            }
            code = child_id(child, child_type.family, index.as_deref(), &code).ok_or_else(cannot_inline)?;
        }
        let is_own_key = index_expression.is_some_and(|index| INSTANCE_KEYS.contains(&self.file.text_of(index)));
        if !is_own_key
            && let Some(index) = &index
            && let Some(repetition) = Repetition::of(child.resource)
        {
            code = child_scope.require_instance(repetition, index, &code);
        }
        Ok(Edit::replace(reference.prefix_span(attribute_step + 1), code))
    }

    /// Wraps `code` so that it still fails if the instance `index` does not exist, which a `try` may rely on.
    fn require_instance(&self, repetition: Repetition<'_>, index: &str, code: &str) -> String {
        match repetition {
            Repetition::Count(count) => format!("[for _ in range({}) : {code}][{index}]", self.rewrite(count)),
            Repetition::ForEach(collection) => {
                let collection = self.rewrite_as_operand(collection);
                format!("{{ for child_key, _ in {collection} : child_key => {code} }}[{index}]")
            }
        }
    }
}

/// Writes a child's id as a template, given the code for its name and for the index of its instance. Returns `None` if
/// that index does not also identify the job's instance.
fn child_id(child: &Child<'_>, family: Family, index: Option<&str>, name_code: &str) -> Option<String> {
    let mut job = sluice_name(&child.job.address());
    if child.job.is_repeated() {
        if child.job_index.is_some() {
            return None;
        }
        job += &format!("[{}]", index?);
    }
    let unquoted_name = name_code.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let name = match unquoted_name {
        Some(text) => text.to_string(),
        None => format!("${{{name_code}}}"),
    };
    Some(format!("\"${{{job}.id}}/{}/{name}\"", family.name()))
}

/// Adapts a reference to a job's `identity` or `job_storage_account`. Those are lists of one in azurerm, and objects in
/// Sluice.
fn edit_for_nested_block(reference: &Reference<'_>, job_aliases: &[String]) -> Option<Edit> {
    let first_step_within_job = if reference.root == JOB_TYPE || job_aliases.contains(&reference.address()) {
        1
    } else if job_aliases.iter().any(|alias| alias == reference.root) {
        0
    } else {
        return None;
    };
    let (step, name) = reference.first_name_from(first_step_within_job)?;
    if !["identity", "job_storage_account"].contains(&name) {
        return None;
    }
    match reference.steps.get(step + 1) {
        Some(TraversalOperator::Index(_) | TraversalOperator::LegacyIndex(_)) => {
            Some(Edit::replace(reference.step_span(step + 1), ""))
        }
        // The whole list is used, and a splat turns the object into a list again.
        None => Some(Edit::insert(reference.step_span(step).end, "[*]")),
        Some(_) => None,
    }
}

/// Returns the items of a list that is written out, and none for any other expression.
fn list_items(list: &Expression) -> impl Iterator<Item = &Expression> {
    list.as_array().into_iter().flatten()
}

/// Whether `expression` refers to a job or to one of its instances, and not to an attribute of it.
fn is_job_without_attribute(expression: &Expression) -> bool {
    Reference::of(expression)
        .is_some_and(|reference| reference.root == JOB_TYPE && reference.first_name_from(1).is_none())
}

/// Finds where an expression uses a job's resource as a whole.
struct WholeJobUses {
    /// The variable of each loop over a job's instances is added to these.
    job_aliases: Vec<String>,
    /// Whether the job is an argument of a function, where its uses cannot be followed any further.
    is_passed_to_function: bool,
}

impl Visit for WholeJobUses {
    fn visit_for_expr(&mut self, for_expr: &ForExpr) {
        let collection = match &for_expr.intro.collection_expr {
            Expression::FuncCall(call) if call.name.name.as_str() == "values" => call.args.get(0),
            other => Some(other),
        };
        if !collection.is_some_and(is_whole_job) {
            visit::visit_for_expr(self, for_expr);
            return;
        }
        self.job_aliases.push(for_expr.intro.value_var.as_str().into());
        // The collection is skipped, so that `values(JOB)` does not count as passing the job to a function.
        if let Some(key) = &for_expr.key_expr {
            self.visit_expr(key);
        }
        self.visit_expr(&for_expr.value_expr);
        if let Some(condition) = &for_expr.cond {
            self.visit_expr(&condition.expr);
        }
    }

    fn visit_func_call(&mut self, call: &FuncCall) {
        let ignores_attributes = ["keys", "length"].contains(&call.name.name.as_str());
        if !ignores_attributes && call.args.iter().any(is_whole_job) {
            self.is_passed_to_function = true;
        }
        visit::visit_func_call(self, call);
    }
}
