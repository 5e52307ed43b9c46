//! Finding the references in an expression.

use std::ops::Range;

use hcl_edit::expr::{Expression, TraversalOperator};
use hcl_edit::visit::{self, Visit};

use super::names::JOB;
use super::source::span;

/// A variable and what follows it, such as `a.b[0].c`.
pub struct Reference<'a> {
    pub root: &'a str,
    pub start: usize,
    /// Where the root ends, and then where each step does.
    pub ends: Vec<usize>,
    pub steps: Vec<&'a TraversalOperator>,
}

impl<'a> Reference<'a> {
    pub fn of(expression: &'a Expression) -> Option<Self> {
        let (root, operators) = match expression {
            Expression::Traversal(traversal) => (&traversal.expr, &traversal.operators[..]),
            other => (other, &[][..]),
        };
        let (root, start) = (root.as_variable()?.as_str(), span(expression).start);
        let ends = [start + root.len()].into_iter().chain(operators.iter().map(|step| span(step).end)).collect();
        Some(Self { root, start, ends, steps: operators.iter().map(|step| step.value()).collect() })
    }

    pub fn name(&self, step: usize) -> Option<&'a str> {
        if let TraversalOperator::GetAttr(name) = self.steps.get(step)? { Some(name.as_str()) } else { None }
    }

    pub fn index(&self, step: usize) -> Option<&'a Expression> {
        if let TraversalOperator::Index(index) = self.steps.get(step)? { Some(index) } else { None }
    }

    /// The root and its first `steps` steps.
    pub fn through(&self, steps: usize) -> Range<usize> {
        self.start..self.ends[steps]
    }

    /// The first step from `from` on that names an attribute.
    pub fn next_name(&self, from: usize) -> Option<(usize, &'a str)> {
        (from..self.steps.len()).find_map(|step| Some((step, self.name(step)?)))
    }
}

/// Calls `found` with each reference in `expression`, outer ones first.
pub fn each_reference(expression: &Expression, found: &mut dyn FnMut(&Reference<'_>)) {
    struct Finder<'f>(&'f mut dyn FnMut(&Reference<'_>));
    impl Visit for Finder<'_> {
        fn visit_expr(&mut self, expression: &Expression) {
            match Reference::of(expression) {
                Some(reference) => {
                    self.0(&reference);
                    (0..reference.steps.len())
                        .filter_map(|step| reference.index(step))
                        .for_each(|index| self.visit_expr(index));
                }
                None => visit::visit_expr(self, expression),
            }
        }
    }
    Finder(found).visit_expr(expression);
}

/// The job that `expression` is, whole.
pub fn whole_job(expression: &Expression) -> Option<&str> {
    Reference::of(expression).filter(|reference| reference.root == JOB && reference.steps.len() == 1)?.name(0)
}
