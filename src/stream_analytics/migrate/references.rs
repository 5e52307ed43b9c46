//! Rewrites what refers to a job, to its children or to a loop's variable.

use hcl_edit::expr::{Expression, ForExpr, FuncCall, TraversalOperator};
use hcl_edit::structure::{Attribute, Body};
use hcl_edit::visit::{self, Visit};

use super::children::{Child, Children, repetition};
use super::findings::Findings;
use super::names::{JOB, SCHEDULE, successor};
use super::source::{Edit, File, Located, Module, edited, span};
use super::traversal::{Reference, each_reference, whole_job};
use crate::stream_analytics::schema::field::Named;

pub const PASSED_ON: &str = "this passes the whole job on. Where it is used, `identity[0]` must become `identity`";

/// How an expression uses all of a job's instances.
struct WholeJobs {
    /// Those of loops over them.
    variables: Vec<String>,
    /// To a function, from where they cannot be followed.
    is_passed_on: bool,
}

impl Visit for WholeJobs {
    fn visit_for_expr(&mut self, each: &ForExpr) {
        let collection = match &each.intro.collection_expr {
            Expression::FuncCall(call) if call.name.name.as_str() == "values" => call.args.get(0),
            other => Some(other),
        };
        if collection.and_then(whole_job).is_none() {
            return visit::visit_for_expr(self, each);
        }
        self.variables.push(each.intro.value_var.as_str().into());
        let condition = each.cond.as_ref().map(|condition| &condition.expr);
        each.key_expr.iter().chain([&each.value_expr]).chain(condition).for_each(|part| self.visit_expr(part));
    }

    fn visit_func_call(&mut self, call: &FuncCall) {
        self.is_passed_on |= !["keys", "length"].contains(&call.name.name.as_str())
            && call.args.iter().any(|argument| whole_job(argument).is_some());
        visit::visit_func_call(self, call);
    }
}

/// Where an expression stands, or is to stand.
#[derive(Clone)]
pub struct Scope<'a> {
    pub module: &'a Module,
    pub children: &'a Children<'a>,
    pub findings: &'a Findings,
    pub file: &'a File,
    /// The job that it is being folded into. A resource cannot refer to itself.
    pub inside: Option<Located<'a>>,
    /// Such as `each.key` with the variable that takes its place.
    pub renamed: Vec<(String, String)>,
    /// What stands for an instance of a job, such as `each.value`.
    pub jobs: Vec<String>,
}

impl<'a> Scope<'a> {
    /// For the body of `block`.
    pub fn within(&self, block: Located<'a>) -> Self {
        let jobs = block.get("for_each").and_then(whole_job).map(|_| "each.value".to_string());
        Self { file: block.file, jobs: jobs.into_iter().collect(), renamed: Vec::new(), ..self.clone() }
    }

    /// Its new source. Lines after the first lose the indentation that the first had.
    pub fn code(&self, expression: &Expression) -> String {
        let (text, range) = (&self.file.text, span(expression));
        let code = edited(text, range.clone(), self.edits(expression));
        let line = &text[text[..range.start].rfind('\n').map_or(0, |end| end + 1)..];
        if code.contains("<<") {
            code
        } else {
            code.replace(&format!("\n{}", &line[..line.len() - line.trim_start().len()]), "\n")
        }
    }

    /// Its new source, fit to stand inside another expression.
    pub fn operand(&self, expression: &Expression) -> String {
        match expression {
            Expression::HeredocTemplate(_) => format!("({}\n)", self.code(expression)),
            Expression::Conditional(_) | Expression::BinaryOp(_) | Expression::UnaryOp(_) => {
                format!("({})", self.code(expression))
            }
            _ => self.code(expression),
        }
    }

    fn child_named_by(&self, item: &Expression) -> Option<&'a Child<'a>> {
        let reference = Reference::of(item)?;
        self.children.at(&format!("{}.{}", reference.root, reference.name(0)?))
    }

    /// The items of a `depends_on`, with the job in place of each of its children.
    pub fn dependencies(&self, list: &Expression) -> Vec<String> {
        let mut all = Vec::new();
        for item in list.as_array().into_iter().flatten() {
            let child = self.child_named_by(item);
            let code = child.map_or_else(|| self.code(item), |child| successor(&child.job.address()));
            all.extend((!all.contains(&code)).then_some(code));
        }
        all
    }

    /// For a body that stays where it is.
    pub fn edits_in(&self, body: &Body) -> Vec<Edit> {
        let of_attribute = |attribute: &Attribute| {
            let value = &attribute.value;
            let is_job = |item| Reference::of(item).is_some_and(|own| own.root == JOB && own.next_name(1).is_none());
            if attribute.has_key("replace_triggered_by") && value.as_array().into_iter().flatten().any(is_job) {
                let text = "the move updates the job, as each change to a child will; name one attribute, such as its id, \
                            or this is replaced then";
                self.findings.note(self.file.at(value), text);
            }
            if attribute.has_key("depends_on")
                && value.as_array().into_iter().flatten().any(|item| self.child_named_by(item).is_some())
            {
                vec![(span(value), format!("[{}]", self.dependencies(value).join(", ")))]
            } else {
                self.edits(value)
            }
        };
        body.attributes()
            .flat_map(of_attribute)
            .chain(body.blocks().flat_map(|block| self.edits_in(&block.body)))
            .collect()
    }

    fn edits(&self, expression: &Expression) -> Vec<Edit> {
        let (mut uses, mut edits) = (WholeJobs { variables: self.jobs.clone(), is_passed_on: false }, Vec::new());
        uses.visit_expr(expression);
        if uses.is_passed_on {
            self.findings.note(self.file.at(expression), PASSED_ON);
        }
        each_reference(expression, &mut |reference| {
            let at = || self.file.at(expression);
            match self.rewrite(reference, &uses.variables) {
                Ok(own) => edits.extend(own),
                Err(problem) => self.findings.problem(at(), problem),
            }
        });
        edits
    }

    fn rewrite(&self, reference: &Reference<'_>, jobs: &[String]) -> Result<Vec<Edit>, String> {
        let (root, pair) = (reference.root, format!("{}.{}", reference.root, reference.name(0).unwrap_or_default()));
        if let Some(child) = self.children.at(&pair) {
            return self.of_child(reference, child).map(|edit| vec![edit]);
        }
        let job_steps =
            if root == JOB || jobs.contains(&pair) { Some(1) } else { jobs.iter().any(|job| job == root).then_some(0) };
        let is_own = self
            .inside
            .filter(|job| job.address() == pair || (root != JOB && job_steps.is_some() && self.jobs.contains(&pair)));
        if let Some(job) = is_own {
            let (step, name) = reference.next_name(1).unwrap_or((0, ""));
            let value = job
                .get(name)
                .ok_or(format!("this would make {} refer to itself; spell the value out", job.address()))?;
            return Ok(vec![(reference.through(step + 1), Scope { inside: None, ..self.within(job) }.operand(value))]);
        } else if let Some((_, variable)) = self.renamed.iter().find(|(old, _)| *old == pair) {
            return Ok(vec![(reference.through(1), variable.clone())]);
        } else if let Some((file, value)) = self.local_of_job(reference) {
            // The local goes on naming the job, which cannot use it.
            return Ok(vec![(
                reference.through(1),
                Scope { file, renamed: Vec::new(), ..self.clone() }.operand(value),
            )]);
        }
        let renamed = [JOB, SCHEDULE].contains(&root).then(|| (reference.through(0), successor(root)));
        let block = job_steps
            .and_then(|from| reference.next_name(from))
            .filter(|(_, name)| ["identity", "job_storage_account"].contains(name));
        // azurerm has these as lists of one.
        let unlisted = block.and_then(|(step, _)| match reference.steps.get(step + 1) {
            Some(TraversalOperator::Index(_) | TraversalOperator::LegacyIndex(_)) => {
                Some((reference.ends[step + 1]..reference.ends[step + 2], String::new()))
            }
            None => Some((reference.ends[step + 1]..reference.ends[step + 1], "[*]".into())),
            Some(_) => None,
        });
        Ok(renamed.into_iter().chain(unlisted).collect())
    }

    /// A local that is an attribute of the job that is being folded.
    fn local_of_job(&self, reference: &Reference<'_>) -> Option<(&'a File, &'a Expression)> {
        let (job, (file, value)) =
            (self.inside.filter(|_| reference.root == "local")?, self.module.local(reference.name(0)?)?);
        Reference::of(value).filter(|own| own.root == JOB && own.name(0) == Some(job.label(1))).map(|_| (file, value))
    }

    /// A child is no resource any more, but what the configuration says of it is still known.
    fn of_child(&self, reference: &Reference<'_>, child: &Child<'a>) -> Result<Edit, String> {
        let address = child.source.address();
        let lost = || {
            format!("{address} becomes a part of its job, so this cannot refer to it. Use the value itself, or the job")
        };
        let (step, name) = reference.next_name(1).ok_or_else(lost)?;
        let mut scope = self.within(child.source);
        let index = reference.index(1).filter(|_| step == 2).map(|index| self.operand(index));
        scope
            .renamed
            .extend(index.iter().flat_map(|index| ["each.key", "count.index"].map(|old| (old.into(), index.clone()))));
        let code = scope.operand(child.source.get(if name == "id" { "name" } else { name }).ok_or_else(lost)?);
        if (step > 1 && index.is_none()) || code.contains("each.value") {
            return Err(lost());
        }
        // An instance that does not exist must still be an error, for `try` to catch.
        let is_own_key =
            reference.index(1).is_some_and(|index| ["each.key", "count.index"].contains(&self.file.source(index)));
        let edit = |code: String| {
            let code = match (repetition(child.source), index.as_ref().filter(|_| !is_own_key)) {
                (Some(("count", count)), Some(index)) => {
                    format!("[for _ in range({}) : {code}][{index}]", scope.code(count))
                }
                (Some((_, all)), Some(index)) => {
                    format!("{{ for child_key, _ in {} : child_key => {code} }}[{index}]", scope.operand(all))
                }
                _ => code,
            };
            Ok((reference.through(step + 1), code))
        };
        let Some((family, _)) = child.kind.filter(|_| name == "id") else { return edit(code) };
        let instance = match (&child.instance, &index) {
            _ if !child.job_is_repeated() => String::new(),
            (None, Some(index)) => format!("[{index}]"),
            _ => return Err(lost()),
        };
        let name = code
            .strip_prefix('"')
            .and_then(|text| text.strip_suffix('"'))
            .map_or_else(|| format!("${{{code}}}"), String::from);
        edit(format!("\"${{{}{instance}.id}}/{}/{name}\"", successor(&child.job.address()), family.name()))
    }
}
