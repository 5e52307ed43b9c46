//! Follows a child's *link*, which is the attribute that names its job, to the jobs of the same module.

use std::collections::BTreeMap;

use hcl_edit::expr::{Conditional, Expression, FuncCall, TraversalOperator};
use hcl_edit::template::Element;

use super::names::JOB_TYPE;
use super::source::{Module, SourceBlock, SourceExpression};
use super::traversal::{Reference, for_each_reference, whole_job_name};

pub const JOB_LINK_ATTRIBUTES: [&str; 2] = ["stream_analytics_job_name", "stream_analytics_job_id"];
/// How many locals, conditionals and calls are followed for one link. The limit ends a cycle of locals.
const MAX_STEPS: usize = 64;

/// One job that a link can lead to.
#[derive(Clone)]
pub struct JobChoice<'a> {
    pub job: SourceBlock<'a>,
    /// `None` if the job is not repeated, or if the child is repeated with it.
    pub index: Option<JobIndex<'a>>,
    /// The link leads here if all of these hold.
    pub conditions: Vec<Condition<'a>>,
}

/// Which instance of a repeated job a link means.
#[derive(Clone)]
pub enum JobIndex<'a> {
    Written(SourceExpression<'a>),
    /// The index of `element`, which starts again at the end of the list.
    Wrapping(SourceExpression<'a>),
    /// A number, or a key in quotes.
    Literal(String),
    /// The child's own `count.index` or `each.key`.
    OwnKey,
}

#[derive(Clone, Copy)]
pub enum Condition<'a> {
    Holds(SourceExpression<'a>),
    Fails(SourceExpression<'a>),
    /// Another job's `count`, which must be 0.
    IsZero(SourceExpression<'a>),
}

impl<'a> JobChoice<'a> {
    pub fn always(job: SourceBlock<'a>, index: Option<JobIndex<'a>>) -> Self {
        Self { job, index, conditions: Vec::new() }
    }

    fn is_possible_for(&self, child: SourceBlock<'_>) -> bool {
        self.conditions.iter().all(|condition| condition.value_while_exists(child) != Some(false))
    }
}

impl JobIndex<'_> {
    pub fn is_first(&self) -> bool {
        match self {
            Self::Written(index) | Self::Wrapping(index) => index.text() == "0",
            Self::Literal(index) => index == "0",
            Self::OwnKey => false,
        }
    }
}

impl<'a> Condition<'a> {
    /// The condition's value while `resource` has an instance, if a `count` such as `TEST ? 1 : 0` shows that.
    fn value_while_exists(self, resource: SourceBlock<'_>) -> Option<bool> {
        let Expression::Conditional(count) = resource.attribute("count")? else { return None };
        let (test, must_hold) = match self {
            Self::Holds(test) => (test, true),
            Self::Fails(test) => (test, false),
            Self::IsZero(_) => return None,
        };
        if resource.file.text_of(&count.cond_expr) != test.text() {
            return None;
        }
        let is_zero = |branch: &Expression| resource.file.text_of(branch) == "0";
        match (is_zero(&count.true_expr), is_zero(&count.false_expr)) {
            (false, true) => Some(must_hold),
            (true, false) => Some(!must_hold),
            _ => None,
        }
    }

    pub fn expression(self) -> SourceExpression<'a> {
        match self {
            Self::Holds(expression) | Self::Fails(expression) | Self::IsZero(expression) => expression,
        }
    }
}

pub fn jobs(module: &Module) -> impl Iterator<Item = SourceBlock<'_>> {
    module.blocks("resource").filter(|resource| resource.resource_type() == JOB_TYPE)
}

pub fn link_of(child: SourceBlock<'_>) -> Option<SourceExpression<'_>> {
    let expression = JOB_LINK_ATTRIBUTES.iter().find_map(|name| child.attribute(name))?;
    Some(SourceExpression { file: child.file, expression })
}

pub struct JobFinder<'a> {
    module: &'a Module,
    /// The jobs by their `name`, as it is written.
    jobs_by_name: BTreeMap<&'a str, Vec<SourceBlock<'a>>>,
}

/// The search for one child's jobs.
struct Search<'a, 'f> {
    finder: &'f JobFinder<'a>,
    child: SourceBlock<'a>,
    steps: usize,
}

impl<'a> JobFinder<'a> {
    pub fn new(module: &'a Module) -> Self {
        let mut jobs_by_name = BTreeMap::<_, Vec<_>>::new();
        for job in jobs(module) {
            jobs_by_name.entry(job.attribute_text("name").unwrap_or_default()).or_default().push(job);
        }
        Self { module, jobs_by_name }
    }

    /// Returns `None` unless every way that the link can take ends at a job of this module.
    pub fn jobs_of(&self, child: SourceBlock<'a>) -> Option<Vec<JobChoice<'a>>> {
        let mut choices = Search { finder: self, child, steps: 0 }.follow(link_of(child)?)?;
        if choices.iter().any(|choice| choice.is_possible_for(child)) {
            choices.retain(|choice| choice.is_possible_for(child));
        }
        for choice in &mut choices {
            let job = choice.job;
            choice.conditions.retain(|condition| {
                ![job, child].iter().any(|resource| condition.value_while_exists(*resource) == Some(true))
            });
        }
        Some(choices)
    }

    pub fn has_jobs(&self) -> bool {
        !self.jobs_by_name.is_empty()
    }

    pub fn job(&self, resource_name: &str) -> Option<SourceBlock<'a>> {
        self.module.block("resource", &[JOB_TYPE, resource_name])
    }
}

impl<'a> Search<'a, '_> {
    fn follow(&mut self, link: SourceExpression<'a>) -> Option<Vec<JobChoice<'a>>> {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            return None;
        }
        let followed = match link.expression {
            Expression::Parenthesis(parenthesis) => self.follow(link.part(parenthesis.inner())),
            Expression::StringTemplate(template) => match template.as_single_element() {
                Some(Element::Interpolation(interpolation)) => self.follow(link.part(&interpolation.expr)),
                _ => None,
            },
            Expression::Conditional(conditional) => self.follow_conditional(link, conditional),
            Expression::FuncCall(call) => self.follow_call(link, call),
            _ => self.follow_reference(link),
        };
        followed.or_else(|| Some(vec![self.find_by_name(link)?]))
    }

    fn follow_conditional(
        &mut self,
        link: SourceExpression<'a>,
        conditional: &'a Conditional,
    ) -> Option<Vec<JobChoice<'a>>> {
        let Conditional { cond_expr, true_expr, false_expr, .. } = conditional;
        if is_placeholder(false_expr) {
            return self.follow(link.part(true_expr));
        }
        if is_placeholder(true_expr) {
            return self.follow(link.part(false_expr));
        }
        // The condition moves into the jobs, and a job cannot refer to itself.
        if refers_to_job(cond_expr) {
            return None;
        }
        let test = link.part(cond_expr);
        let mut choices = Vec::new();
        for (branch, condition) in [(true_expr, Condition::Holds(test)), (false_expr, Condition::Fails(test))] {
            for mut choice in self.follow(link.part(branch))? {
                choice.conditions.insert(0, condition);
                choices.push(choice);
            }
        }
        Some(choices)
    }

    fn follow_call(&mut self, link: SourceExpression<'a>, call: &'a FuncCall) -> Option<Vec<JobChoice<'a>>> {
        let arguments: Vec<&Expression> = call.args.iter().collect();
        let (list, index) = match (call.name.name.as_str(), &arguments[..]) {
            ("try", _) => return self.follow_try(link, &arguments),
            ("one", [list]) => (list, JobIndex::Literal("0".into())),
            ("join", [separator, list]) if is_placeholder(separator) => (list, JobIndex::Literal("0".into())),
            ("element", [list, index]) if !refers_to_job(index) => (list, JobIndex::Wrapping(link.part(index))),
            _ => return None,
        };
        let list = if index.is_first() { without_padding(list) } else { list };
        Some(vec![JobChoice::always(self.splatted_job(list)?, Some(index))])
    }

    /// `try` goes on to its next argument if the job in the one before has no instance.
    fn follow_try(&mut self, link: SourceExpression<'a>, arguments: &[&'a Expression]) -> Option<Vec<JobChoice<'a>>> {
        let mut choices: Vec<JobChoice<'a>> = Vec::new();
        for argument in arguments.iter().filter(|argument| !is_placeholder(argument)) {
            let mut earlier_jobs_are_absent = Vec::new();
            for earlier in &choices {
                // Only `JOB[0]` fails exactly when the job's count is 0, so no other argument can become a condition.
                let is_first_instance = earlier.index.as_ref().is_some_and(JobIndex::is_first);
                let depends_only_on_counts =
                    earlier.conditions.iter().all(|condition| matches!(condition, Condition::IsZero(_)));
                if !is_first_instance || !depends_only_on_counts {
                    return None;
                }
                let count = SourceExpression { file: earlier.job.file, expression: earlier.job.attribute("count")? };
                earlier_jobs_are_absent.push(Condition::IsZero(count));
            }
            for mut choice in self.follow(link.part(argument))? {
                choice.conditions.extend(&earlier_jobs_are_absent);
                choices.push(choice);
            }
        }
        if choices.is_empty() { None } else { Some(choices) }
    }

    /// The job in `JOB[*].name` or `JOB.*.id`.
    fn splatted_job(&self, list: &Expression) -> Option<SourceBlock<'a>> {
        let reference = Reference::of(list)?;
        let [_, TraversalOperator::AttrSplat(_) | TraversalOperator::FullSplat(_), TraversalOperator::GetAttr(_)] =
            reference.steps[..]
        else {
            return None;
        };
        self.finder.job(reference.job_name()?).filter(|job| job.attribute("count").is_some())
    }

    /// Follows a reference to the job. It may go through `each.value` or through locals.
    fn follow_reference(&mut self, link: SourceExpression<'a>) -> Option<Vec<JobChoice<'a>>> {
        let reference = Reference::of(link.expression)?;
        let name = reference.name_at(0)?;
        match reference.root {
            JOB_TYPE => {
                let job = self.finder.job(name)?;
                let index = match reference.steps[1..] {
                    [TraversalOperator::Index(index), ..]
                    | [TraversalOperator::AttrSplat(_), _, TraversalOperator::Index(index)] => {
                        Some(JobIndex::Written(link.part(index)))
                    }
                    [TraversalOperator::LegacyIndex(index), ..] => Some(JobIndex::Literal(index.value().to_string())),
                    _ => None,
                };
                (job.is_repeated() == index.is_some()).then(|| vec![JobChoice::always(job, index)])
            }
            "each" if name == "value" => {
                let job_name = whole_job_name(self.child.attribute("for_each")?)?;
                Some(vec![JobChoice::always(self.finder.job(job_name)?, None)])
            }
            "local" if reference.steps.len() == 1 => self.follow(self.finder.module.local(name)?),
            _ => None,
        }
    }

    /// Finds the one job whose `name` is written just as the link is. It must also be in the same resource group and, if
    /// it is repeated, in the same loop.
    fn find_by_name(&self, link: SourceExpression<'a>) -> Option<JobChoice<'a>> {
        let fits = |job: &&SourceBlock<'a>| {
            let has_same = |attribute: &str| job.attribute_text(attribute) == self.child.attribute_text(attribute);
            let loop_matches = !job.is_repeated() || (has_same("for_each") && has_same("count"));
            has_same("resource_group_name") && has_same("provider") && loop_matches
        };
        let fitting: Vec<_> = self.finder.jobs_by_name.get(link.text())?.iter().filter(fits).collect();
        let [job] = fitting[..] else { return None };
        Some(JobChoice::always(*job, None))
    }
}

/// Azure takes no child without a job, so a link with this value belongs to a child that has no instance.
fn is_placeholder(expression: &Expression) -> bool {
    expression.is_null() || expression.as_str() == Some("")
}

/// Returns the list in `concat(LIST, [""])`, and any other expression as it is.
fn without_padding(expression: &Expression) -> &Expression {
    if let Expression::FuncCall(call) = expression
        && call.name.name.as_str() == "concat"
        && let [list, Expression::Array(padding)] = call.args.iter().collect::<Vec<_>>()[..]
        && padding.iter().all(is_placeholder)
    {
        return list;
    }
    expression
}

fn refers_to_job(expression: &Expression) -> bool {
    let mut is_found = false;
    for_each_reference(expression, |reference| is_found |= reference.root == JOB_TYPE);
    is_found
}
