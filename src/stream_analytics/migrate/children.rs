//! Finds the job that each of azurerm's other resources belongs to.

use std::collections::BTreeMap;

use hcl_edit::expr::Expression;

use super::findings::Findings;
use super::names::{JOB, STORAGE_ACCOUNT, kind_of};
use super::source::{File, Located, Module};
use super::traversal::{Reference, whole_job};
use crate::stream_analytics::schema::family::Family;
use crate::stream_analytics::schema::kinds::ChildKind;

/// The attributes by which a child names its job.
pub const LINKS: [&str; 2] = ["stream_analytics_job_name", "stream_analytics_job_id"];

pub struct Child<'a> {
    pub source: Located<'a>,
    /// `None` for the job's storage account.
    pub kind: Option<(Family, &'static ChildKind)>,
    pub job: Located<'a>,
    /// Which instance of the job it is in, unless the job has one, or the child has one in each.
    pub instance: Option<(&'a File, &'a Expression)>,
    /// Whether the job's loop is its own too.
    pub shares_loop: bool,
}

impl Child<'_> {
    pub fn job_is_repeated(&self) -> bool {
        repetition(self.job).is_some()
    }
}

/// A module's children, to be found by their own address or by their job's.
pub struct Children<'a> {
    pub all: Vec<Child<'a>>,
    by_address: BTreeMap<String, usize>,
    by_job: BTreeMap<String, Vec<usize>>,
}

impl<'a> Children<'a> {
    fn new(all: Vec<Child<'a>>) -> Self {
        let (mut by_address, mut by_job) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for (place, child) in all.iter().enumerate() {
            by_address.insert(child.source.address(), place);
            by_job.entry(child.job.address()).or_default().push(place);
        }
        Self { all, by_address, by_job }
    }

    pub fn at(&self, address: &str) -> Option<&Child<'a>> {
        self.by_address.get(address).map(|place| &self.all[*place])
    }

    pub fn of(&self, job: Located<'_>) -> Vec<&Child<'a>> {
        self.by_job.get(&job.address()).into_iter().flatten().map(|place| &self.all[*place]).collect()
    }
}

/// `for_each` or `count`, with its value.
pub fn repetition<'a>(resource: Located<'a>) -> Option<(&'static str, &'a Expression)> {
    ["for_each", "count"].into_iter().find_map(|name| Some((name, resource.get(name)?)))
}

pub fn jobs(module: &Module) -> Vec<Located<'_>> {
    module.blocks("resource").filter(|resource| resource.label(0) == JOB).collect()
}

pub fn children<'a>(module: &'a Module, findings: &Findings) -> Children<'a> {
    let mut namesakes = Namesakes::new();
    for job in jobs(module) {
        namesakes.entry(job.get("name").map_or("", |name| job.file.source(name))).or_default().push(job);
    }
    let child = |source: Located<'a>| {
        let found = LINKS
            .iter()
            .find_map(|link| source.get(link))
            .and_then(|link| linked(module, &namesakes, source, (source.file, link), 0));
        let Some((job, instance)) = found else {
            let advice = "To move it, name the job's resource in it, in one module. While it stays, azurerm cannot change it as long as the job runs";
            findings.note(
                source.at(),
                format!("{} stays with azurerm, as its job is not found beside it. {advice}", source.address()),
            );
            return None;
        };
        if is_in_another_group(source, job) {
            let problem =
                format!("its resource_group_name is not that of {}; name the job of that group", job.address());
            findings.problem(source.at(), problem);
        }
        let is_same = |(own, theirs): ((_, &Expression), (_, &Expression))| {
            (own.0 == theirs.0 && source.file.source(own.1) == job.file.source(theirs.1))
                || whole_job(own.1) == Some(job.label(1))
        };
        let is_own_key = instance.is_none_or(|(file, index)| ["each.key", "count.index"].contains(&file.source(index)));
        let shares_loop = is_own_key && repetition(source).zip(repetition(job)).is_some_and(is_same);
        Some(Child {
            source,
            kind: kind_of(source.label(0)),
            job,
            instance: instance.filter(|_| !shares_loop),
            shares_loop,
        })
    };
    let is_child =
        |resource: &Located<'_>| kind_of(resource.label(0)).is_some() || resource.label(0) == STORAGE_ACCOUNT;
    Children::new(module.blocks("resource").filter(is_child).filter_map(child).collect())
}

/// Jobs of two groups can share a name. True only where the source shows it.
fn is_in_another_group(child: Located<'_>, job: Located<'_>) -> bool {
    let Some((own, theirs)) = child.get("resource_group_name").zip(job.get("resource_group_name")) else {
        return false;
    };
    let job_of = |group| Reference::of(group).filter(|reference| reference.root == JOB)?.name(0);
    match (own.as_str(), theirs.as_str()) {
        (Some(own), Some(theirs)) => !own.eq_ignore_ascii_case(theirs),
        _ => job_of(own).is_some_and(|other| other != job.label(1) && Some(other) != job_of(theirs)),
    }
}

/// Jobs by the source of their `name`.
type Namesakes<'a> = BTreeMap<&'a str, Vec<Located<'a>>>;
type Link<'a> = (Located<'a>, Option<(&'a File, &'a Expression)>);

/// The job that `link` names, and the index of its instance.
fn linked<'a>(
    module: &'a Module,
    namesakes: &Namesakes<'a>,
    child: Located<'a>,
    (file, link): (&'a File, &'a Expression),
    depth: usize,
) -> Option<Link<'a>> {
    let named = |name: &str| module.block("resource", &[JOB, name]);
    let by_reference = Reference::of(link).and_then(|reference| match (reference.root, reference.name(0)?) {
        (JOB, name) => named(name)
            .filter(|job| repetition(*job).is_some() == reference.index(1).is_some())
            .map(|job| (job, reference.index(1).map(|index| (file, index)))),
        ("each", "value") => Some((named(whole_job(child.get("for_each")?)?)?, None)),
        ("local", name) if reference.steps.len() == 1 && depth < 16 => {
            linked(module, namesakes, child, module.local(name)?, depth + 1)
        }
        _ => None,
    });
    // The same name is the same job only in the same group, and in the same loop.
    let says = |resource: Located<'a>, name| resource.get(name).map(|value| resource.file.source(value));
    let is_namesake = |job: &Located<'a>| {
        says(*job, "resource_group_name") == says(child, "resource_group_name")
            && (repetition(*job).is_none()
                || ["for_each", "count"].iter().all(|name| says(*job, name) == says(child, name)))
    };
    by_reference.or_else(|| namesakes.get(file.source(link))?.iter().copied().find(is_namesake).map(|job| (job, None)))
}
