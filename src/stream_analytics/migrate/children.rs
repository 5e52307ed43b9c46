//! Finds the job that each of azurerm's inputs, outputs, functions and storage accounts belongs to.

use std::collections::{BTreeMap, BTreeSet};

use hcl_edit::expr::Expression;

use super::findings::Findings;
use super::links::{Condition, JobChoice, JobFinder, JobIndex, link_of};
use super::names::{self, ChildType, STORAGE_ACCOUNT_TYPE};
use super::source::{Module, SourceBlock};
use super::state_links::{Placement, StateLinks};
use super::traversal::{INSTANCE_KEYS, Reference, whole_job_name};

pub const GIVE_THE_STATE: &str = "run `terraform show -json > state.json`, and give --state state.json";

const MOVE_IT: &str = "move it into its job's module with a `moved` block, and apply that first; or have the job written anew \
                       with `terraform show -json | terraform-provider-sluice migrate`";

/// A resource that becomes a part of a job. One whose link chooses between jobs is a child of each.
pub struct Child<'a> {
    pub resource: SourceBlock<'a>,
    /// This is `None` for the job's storage account.
    pub child_type: Option<ChildType>,
    pub job: SourceBlock<'a>,
    /// The index of the job's instance that the child belongs to. It is `None` if the job is not repeated, or if the
    /// child is in each of its instances.
    pub job_index: Option<JobIndex<'a>>,
    /// The child is in this job if all of these hold.
    pub conditions: Vec<Condition<'a>>,
    /// Whether the child is repeated just as the job is, so that it needs no loop of its own inside the job.
    pub shares_job_loop: bool,
}

impl Child<'_> {
    pub fn is_storage_account(&self) -> bool {
        self.child_type.is_none()
    }
}

/// A module's children, indexed by their own address and by their job's.
#[derive(Default)]
pub struct Children<'a> {
    pub all: Vec<Child<'a>>,
    indexes_by_address: BTreeMap<String, Vec<usize>>,
    indexes_by_job: BTreeMap<String, Vec<usize>>,
}

impl<'a> Children<'a> {
    fn add(&mut self, child: Child<'a>) {
        let index = self.all.len();
        self.indexes_by_address.entry(child.resource.address()).or_default().push(index);
        self.indexes_by_job.entry(child.job.address()).or_default().push(index);
        self.all.push(child);
    }

    pub fn by_address(&self, address: &str) -> Option<&Child<'a>> {
        self.indexes_by_address.get(address)?.first().map(|index| &self.all[*index])
    }

    /// The addresses of the jobs that the child with this address can be in.
    pub fn jobs_of(&self, address: &str) -> Vec<String> {
        let indexes = self.indexes_by_address.get(address).into_iter().flatten();
        indexes.map(|index| self.all[*index].job.address()).collect()
    }

    pub fn of_job(&self, job: SourceBlock<'_>) -> Vec<&Child<'a>> {
        match self.indexes_by_job.get(&job.address()) {
            Some(indexes) => indexes.iter().map(|index| &self.all[*index]).collect(),
            None => Vec::new(),
        }
    }
}

/// The argument that gives a resource several instances.
#[derive(Clone, Copy)]
pub enum Repetition<'a> {
    ForEach(&'a Expression),
    Count(&'a Expression),
}

impl<'a> Repetition<'a> {
    pub fn of(resource: SourceBlock<'a>) -> Option<Self> {
        match resource.attribute("for_each") {
            Some(collection) => Some(Self::ForEach(collection)),
            None => resource.attribute("count").map(Self::Count),
        }
    }

    fn keyword(self) -> &'static str {
        match self {
            Self::ForEach(_) => "for_each",
            Self::Count(_) => "count",
        }
    }

    fn value(self) -> &'a Expression {
        match self {
            Self::ForEach(value) | Self::Count(value) => value,
        }
    }
}

/// What is known beyond the module whose children are being found.
pub struct ModuleContext<'a> {
    pub state: Option<&'a StateLinks<'a>>,
    /// How the addresses of the module's resources begin, for each of its calls.
    pub address_prefixes: Vec<String>,
    /// The names of all jobs in the configuration, in lower case. `None` unless each is a literal.
    pub job_names: Option<&'a BTreeSet<String>>,
}

/// Finds the children whose job is in the same module. Any other child is a problem, unless its job is known to be
/// managed elsewhere: a job that moved without it could still not be changed while it runs.
pub fn find_children<'a>(module: &'a Module, context: &ModuleContext<'_>, findings: &Findings) -> Children<'a> {
    let job_finder = JobFinder::new(module);
    let mut children = Children::default();
    for resource in module.blocks("resource").filter(|resource| names::is_child(resource.resource_type())) {
        let child_type = names::child_type(resource.resource_type());
        let choices = job_finder
            .jobs_of(resource)
            .unwrap_or_else(|| Vec::from_iter(find_job_in_state(resource, &job_finder, context, findings)));
        let is_known_type = child_type.is_some() || resource.resource_type() == STORAGE_ACCOUNT_TYPE;
        if !is_known_type && !choices.is_empty() {
            findings.problem(
                resource.location(),
                "Sluice does not know this type. Take it out with a `removed` block, and describe it in the migrated job as `raw`",
            );
            continue;
        }
        if choices.len() > 1 {
            findings.note(
                resource.location(),
                format!(
                    "{} is written into each job that it can belong to. Change those copies together",
                    resource.address()
                ),
            );
        }
        for JobChoice { job, index, conditions } in choices {
            if is_in_another_group(resource, job) {
                let problem =
                    format!("its resource_group_name is not that of {}; name the job of that group", job.address());
                findings.problem(resource.location(), problem);
            }
            let shares_job_loop = index.as_ref().is_none_or(is_own_key) && is_repeated_like_job(resource, job);
            let job_index = if shares_job_loop { None } else { index };
            children.add(Child { resource, child_type, job, job_index, conditions, shares_job_loop });
        }
    }
    children
}

fn is_own_key(index: &JobIndex<'_>) -> bool {
    match index {
        JobIndex::Written(index) | JobIndex::Wrapping(index) => INSTANCE_KEYS.contains(&index.text()),
        JobIndex::OwnKey => true,
        JobIndex::Literal(_) => false,
    }
}

/// Finds the job of a child whose link cannot be followed, or reports why there is none.
fn find_job_in_state<'a>(
    child: SourceBlock<'a>,
    job_finder: &JobFinder<'a>,
    context: &ModuleContext<'_>,
    findings: &Findings,
) -> Option<JobChoice<'a>> {
    let address = child.address();
    let location = child.location();
    let addresses: Vec<_> = context.address_prefixes.iter().map(|prefix| format!("{prefix}{address}")).collect();
    let placement = match context.state {
        _ if names_foreign_job(child, context) => Placement::InForeignJobs,
        Some(state) => state.place(&addresses),
        None if !job_finder.has_jobs() => {
            findings.problem(location, format!("{address} is in a module that has no job. If its job is in this configuration, {MOVE_IT}. If not, {GIVE_THE_STATE}"));
            return None;
        }
        None => {
            findings.problem(location, format!("the files do not show which job {address} belongs to. Make it refer to the job's resource; or {GIVE_THE_STATE}"));
            return None;
        }
    };
    match placement {
        Placement::InJob { resource_name, index } => {
            let Some(job) = job_finder.job(&resource_name).filter(|job| job.is_repeated() == index.is_some()) else {
                findings.problem(location, "the state does not fit the files; apply them first");
                return None;
            };
            let note = format!(
                "{address} goes into {}, where the state has it. Its link no longer chooses the job, so check that for each other workspace",
                job.address()
            );
            findings.note(location, note);
            return Some(JobChoice::always(job, index));
        }
        Placement::InForeignJobs => {
            findings.note(location, format!("{address} stays with azurerm, because its job is not managed here. azurerm cannot change it while that job runs"));
        }
        Placement::InOtherModule(job) => {
            findings.problem(location, format!("{address} belongs to {job}, which is in another module. So {MOVE_IT}"));
        }
        Placement::NoSingleJob => {
            findings.problem(location, format!("neither the files nor the state show one job for {address}. Make it refer to the job's resource, or remove it if it has no instance"));
        }
    }
    None
}

/// Whether the configuration has no job, or the child names its own by a literal that is the name of none of them.
fn names_foreign_job(child: SourceBlock<'_>, context: &ModuleContext<'_>) -> bool {
    let Some(job_names) = context.job_names else { return false };
    if job_names.is_empty() {
        return true;
    }
    let Some(link) = link_of(child).and_then(|link| link.expression.as_str()) else { return false };
    // The link may be an id, which ends in the name.
    let name = link.rsplit('/').next().unwrap_or_default();
    !job_names.contains(&name.to_lowercase())
}

/// Whether the child has the same `for_each` or `count` as the job, or loops over the job itself.
fn is_repeated_like_job(child: SourceBlock<'_>, job: SourceBlock<'_>) -> bool {
    let Some(child_loop) = Repetition::of(child) else { return false };
    let Some(job_loop) = Repetition::of(job) else { return false };
    let is_same_loop = child_loop.keyword() == job_loop.keyword()
        && child.file.text_of(child_loop.value()) == job.file.text_of(job_loop.value());
    is_same_loop || whole_job_name(child_loop.value()) == Some(job.resource_name())
}

/// Whether the configuration shows that the child is in another resource group than the job. Jobs of two groups can
/// have the same name, so the child would then belong to a different job.
fn is_in_another_group(child: SourceBlock<'_>, job: SourceBlock<'_>) -> bool {
    let Some(child_group) = child.attribute("resource_group_name") else { return false };
    let Some(job_group) = job.attribute("resource_group_name") else { return false };
    if let Some(child_group_name) = child_group.as_str()
        && let Some(job_group_name) = job_group.as_str()
    {
        return !child_group_name.eq_ignore_ascii_case(job_group_name);
    }
    // A child that takes its group from some other job counts as being in another group, unless `job` takes its group
    // from that other job too.
    let referenced_job = |group| Reference::of(group)?.job_name();
    match referenced_job(child_group) {
        Some(name) => name != job.resource_name() && Some(name) != referenced_job(job_group),
        None => false,
    }
}
