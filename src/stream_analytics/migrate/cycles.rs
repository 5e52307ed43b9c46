//! Finds the dependency cycles that folding would create. A job takes over its children's dependencies, so a child that
//! depends on something that depends on the job makes the job depend on itself.

use std::collections::BTreeSet;

use hcl_edit::expr::Expression;
use hcl_edit::structure::Body;

use super::children::{Child, Children};
use super::findings::Findings;
use super::links::{JOB_LINK_ATTRIBUTES, JobIndex};
use super::source::{Module, ModuleIndex, ROOT_MODULE, SourceBlock, SourceExpression};
use super::traversal::{Reference, for_each_reference};

/// One `module` block.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ModuleCall {
    pub name: String,
    pub module: ModuleIndex,
}

/// The calls that lead from the root module to another. It is empty for the root module itself.
pub type CallPath = Vec<ModuleCall>;

/// A node of the dependency graph: a resource, a local, a variable or the like, in one call of a module.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Node {
    call_path: CallPath,
    /// For example `var.a` or `module.b.output`.
    address: String,
}

/// A configuration's references, as seen from one of its modules.
pub struct DependencyGraph<'a> {
    pub modules: &'a [Module],
    /// Each path by which that module is called.
    pub call_paths: &'a [CallPath],
    /// The children in that module.
    pub children: &'a Children<'a>,
}

impl DependencyGraph<'_> {
    pub fn report_cycles(&self, findings: &Findings) {
        for child in &self.children.all {
            for value in kept_values(child) {
                for address in referenced_addresses(value.expression) {
                    if let Some(chain) = self.chain_to_job(&address, child.job)
                        && !self.is_inlined(&chain)
                    {
                        findings.problem(value.file.location_of(value.expression), describe_cycle(child, &chain));
                    }
                }
            }
        }
    }

    /// Whether the chain is a reference to the job that is direct, or is all that one local holds. Such a reference makes
    /// no cycle, because it is replaced by its value.
    fn is_inlined(&self, chain: &[String]) -> bool {
        let [first, _job] = chain else { return chain.len() == 1 };
        let local = first.strip_prefix("local.").and_then(|name| self.module_at(self.call_paths.first()?).local(name));
        local.is_some_and(|local| Reference::of(local.expression).is_some())
    }

    /// Returns a chain of addresses that leads from `start` to `job` or to one of its children, including both ends.
    pub fn chain_to_job(&self, start: &str, job: SourceBlock<'_>) -> Option<Vec<String>> {
        let mut targets = BTreeSet::from([job.address()]);
        for child in self.children.of_job(job) {
            targets.insert(child.resource.address());
        }
        self.call_paths.iter().find_map(|call_path| self.search(call_path, start, &targets))
    }

    /// Searches depth first for a chain from `start` to one of `targets`. Both ends are in the module at `call_path`.
    fn search(&self, call_path: &CallPath, start: &str, targets: &BTreeSet<String>) -> Option<Vec<String>> {
        let start = Node { call_path: call_path.clone(), address: start.into() };
        let mut pending = vec![(start, Vec::new())];
        let mut visited = BTreeSet::new();
        while let Some((node, mut chain)) = pending.pop() {
            chain.push(node.address.clone());
            if node.call_path == *call_path && targets.contains(&node.address) {
                return Some(chain);
            }
            if !visited.insert(node.clone()) {
                continue;
            }
            for dependency in self.dependencies(&node) {
                pending.push((dependency, chain.clone()));
            }
        }
        None
    }

    /// Returns the nodes that `node` refers to directly.
    fn dependencies(&self, node: &Node) -> Vec<Node> {
        let call_path = &node.call_path;
        let module = self.module_at(call_path);
        let parts: Vec<&str> = node.address.split('.').collect();
        match &parts[..] {
            ["local", name] => nodes_in_values(call_path, module.local(name).map(|local| local.expression)),
            ["var", name] => self.dependencies_of_variable(call_path, name),
            ["module", call_name, rest @ ..] => {
                // A path with more calls than there are modules would go round in a circle.
                if let [output] = rest
                    && let Some(&called_module) = module.called_modules.get(*call_name)
                    && call_path.len() < self.modules.len()
                {
                    let mut inner_path = call_path.clone();
                    inner_path.push(ModuleCall { name: call_name.to_string(), module: called_module });
                    return nodes_in_block(&inner_path, self.modules[called_module].block("output", &[output]));
                }
                nodes_in_block(call_path, module.block("module", &[call_name]))
            }
            ["data", labels @ ..] => nodes_in_block(call_path, module.block("data", labels)),
            labels @ [_, _] => nodes_in_block(call_path, module.block("resource", labels)),
            _ => Vec::new(),
        }
    }

    /// A variable depends on the argument that the calling module gives for it.
    fn dependencies_of_variable(&self, call_path: &[ModuleCall], name: &str) -> Vec<Node> {
        let Some((call, caller_path)) = call_path.split_last() else {
            return Vec::new();
        };
        let call_block = self.module_at(caller_path).block("module", &[&call.name]);
        nodes_in_values(caller_path, call_block.and_then(|block| block.attribute(name)))
    }

    fn module_at(&self, call_path: &[ModuleCall]) -> &Module {
        let index = call_path.last().map_or(ROOT_MODULE, |call| call.module);
        &self.modules[index]
    }
}

fn describe_cycle(child: &Child<'_>, chain: &[String]) -> String {
    format!(
        "folding {} into its job would make a cycle: it needs {}. To break the cycle, change the last one before the \
         job: build the job's id there from its name and resource group, or move its use of the job into a separate \
         resource, such as azurerm_storage_account_network_rules",
        child.resource.address(),
        chain.join(", which needs ")
    )
}

/// Returns the values of a child's attributes, except those that folding drops or handles separately.
fn kept_values<'a>(child: &Child<'a>) -> Vec<SourceExpression<'a>> {
    let mut values = all_values(&child.resource.block.body);
    for name in JOB_LINK_ATTRIBUTES.into_iter().chain(["resource_group_name", "depends_on"]) {
        if let Some(dropped) = child.resource.attribute(name) {
            values.retain(|value| !std::ptr::eq(*value, dropped));
        }
    }
    let mut values: Vec<_> =
        values.into_iter().map(|expression| SourceExpression { file: child.resource.file, expression }).collect();
    // These parts of the link move into the job too.
    values.extend(child.conditions.iter().map(|condition| condition.expression()));
    if let Some(JobIndex::Written(index) | JobIndex::Wrapping(index)) = child.job_index {
        values.push(index);
    }
    values
}

/// Returns the value of each attribute in `body` and in its nested blocks.
pub fn all_values(body: &Body) -> Vec<&Expression> {
    let mut values: Vec<&Expression> = body.attributes().map(|attribute| &attribute.value).collect();
    for block in body.blocks() {
        values.extend(all_values(&block.body));
    }
    values
}

fn nodes_in_block(call_path: &[ModuleCall], block: Option<SourceBlock<'_>>) -> Vec<Node> {
    match block {
        Some(block) => nodes_in_values(call_path, all_values(&block.block.body)),
        None => Vec::new(),
    }
}

fn nodes_in_values<'e>(call_path: &[ModuleCall], values: impl IntoIterator<Item = &'e Expression>) -> Vec<Node> {
    let addresses = values.into_iter().flat_map(referenced_addresses);
    addresses.map(|address| Node { call_path: call_path.to_vec(), address }).collect()
}

fn referenced_addresses(expression: &Expression) -> Vec<String> {
    let mut addresses = Vec::new();
    for_each_reference(expression, |reference| addresses.push(node_address(reference)));
    addresses
}

/// Returns the address of the node that `reference` points into. It has no indexes and none of the node's attributes.
fn node_address(reference: &Reference<'_>) -> String {
    let name_count = if ["data", "module"].contains(&reference.root) { 2 } else { 1 };
    let names = (0..reference.steps.len()).filter_map(|step| reference.name_at(step));
    let mut parts = vec![reference.root];
    parts.extend(names.take(name_count));
    parts.join(".")
}
