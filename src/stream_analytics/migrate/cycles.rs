//! Finds what would depend on itself once a job has its children's dependencies.

use std::collections::BTreeSet;

use hcl_edit::expr::Expression;
use hcl_edit::structure::Body;

use super::children::{Children, LINKS};
use super::findings::Findings;
use super::source::{Located, Module};
use super::traversal::{Reference, each_reference};

/// The modules that lead from the root to one: each with the name of its call, and its place in the configuration.
pub type Calls = Vec<(String, usize)>;

/// Something that can be referred to, such as `var.a` or `module.b.output`, in one call of a module.
type Node = (Calls, String);

/// A configuration's references, as seen from one module.
pub struct Graph<'a> {
    pub modules: &'a [Module],
    /// Each way in which that module is called.
    pub calls: Vec<Calls>,
    pub children: &'a Children<'a>,
}

fn symbol(reference: &Reference<'_>) -> String {
    let count = if ["data", "module"].contains(&reference.root) { 2 } else { 1 };
    let names = (0..reference.steps.len()).filter_map(|step| reference.name(step)).take(count);
    Vec::from_iter([reference.root].into_iter().chain(names)).join(".")
}

fn symbols(expression: &Expression) -> Vec<String> {
    let mut found = Vec::new();
    each_reference(expression, &mut |reference| found.push(symbol(reference)));
    found
}

fn expressions(body: &Body) -> Vec<&Expression> {
    body.attributes()
        .map(|attribute| &attribute.value)
        .chain(body.blocks().flat_map(|block| expressions(&block.body)))
        .collect()
}

impl Graph<'_> {
    fn module(&self, calls: &[(String, usize)]) -> &Module {
        &self.modules[calls.last().map_or(0, |(_, place)| *place)]
    }

    /// What `node` refers to.
    fn needs(&self, (calls, name): &Node) -> Vec<Node> {
        let (module, parts) = (self.module(calls), Vec::from_iter(name.split('.')));
        let of = |calls: &[_], all: Vec<&Expression>| {
            Vec::from_iter(all.into_iter().flat_map(symbols).map(|symbol| (calls.to_vec(), symbol)))
        };
        let of_block = |calls: &[_], block: Option<Located<'_>>| {
            of(calls, block.map(|own| expressions(&own.block.body)).unwrap_or_default())
        };
        match (&parts[..], calls.split_last()) {
            (["local", name], _) => of(calls, module.local(name).map(|(_, value)| value).into_iter().collect()),
            (["var", name], Some(((call, _), outer))) => of(
                outer,
                Module::block(self.module(outer), "module", &[call])
                    .and_then(|call| call.get(name))
                    .into_iter()
                    .collect(),
            ),
            (["module", call, output], _) if module.calls.contains_key(*call) && calls.len() < self.modules.len() => {
                let inner = [calls.clone(), vec![(call.to_string(), module.calls[*call])]].concat();
                of_block(&inner, Module::block(self.module(&inner), "output", &[output]))
            }
            (["module", call, ..], _) => of_block(calls, Module::block(module, "module", &[call])),
            (["data", labels @ ..], _) => of_block(calls, Module::block(module, "data", labels)),
            (labels @ [_, _], _) => of_block(calls, Module::block(module, "resource", labels)),
            _ => Vec::new(),
        }
    }

    /// The references that lead from `start` to `job` or to a child of it, if there are any.
    pub fn path_to_job(&self, start: &str, job: Located<'_>) -> Option<Vec<String>> {
        let children = self.children.of(job).into_iter();
        let goals = BTreeSet::from_iter(children.map(|child| child.source.address()).chain([job.address()]));
        self.calls.iter().find_map(|calls| {
            let (mut open, mut seen) = (vec![((calls.clone(), start.to_string()), Vec::new())], BTreeSet::new());
            while let Some((node, mut path)) = open.pop() {
                path.push(node.1.clone());
                if node.0 == *calls && goals.contains(&node.1) {
                    return Some(path);
                } else if seen.insert(node.clone()) {
                    open.extend(self.needs(&node).into_iter().map(|next| (next, path.clone())));
                }
            }
            None
        })
    }

    /// A direct reference to the job is no cycle: it is replaced by the value.
    pub fn report(&self, findings: &Findings) {
        for child in &self.children.all {
            let body = &child.source.block.body;
            let dropped = Vec::from_iter(
                LINKS.iter().chain(&["resource_group_name", "depends_on"]).filter_map(|name| child.source.get(name)),
            );
            for value in
                expressions(body).into_iter().filter(|value| !dropped.iter().any(|own| std::ptr::eq(*own, *value)))
            {
                let paths = symbols(value).into_iter().filter_map(|symbol| self.path_to_job(&symbol, child.job));
                for path in paths.filter(|path| path.len() > 2 || (path.len() == 2 && !path[0].starts_with("local."))) {
                    let problem = format!(
                        "folding {} into its job would make a cycle: it needs {}. Break it by having the last one before the job spell \
                         out the job's id from its name and resource group, or by moving that use into a resource of its own, such as \
                         azurerm_storage_account_network_rules",
                        child.source.address(),
                        path.join(", which needs ")
                    );
                    findings.problem(child.source.file.at(value), problem);
                }
            }
        }
    }
}
