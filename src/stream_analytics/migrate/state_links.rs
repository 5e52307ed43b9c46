//! What the state says of which child belongs to which job. It settles the links that cannot be followed.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::links::JobIndex;
use super::names::{JOB_TYPE, is_child};
use super::state_resources::{Resource, read_resources, without_instance_keys};
use crate::hcl::writer::Hcl;

pub struct StateLinks<'s> {
    /// By their address without instance keys.
    children: BTreeMap<String, Vec<Resource<'s>>>,
    /// By their id in lower case.
    jobs: BTreeMap<String, Resource<'s>>,
}

/// Where the instances of one child's resource are.
pub enum Placement {
    /// All are in the job that has this resource name in the child's own module.
    InJob { resource_name: String, index: Option<JobIndex<'static>> },
    /// No job of theirs is in this state.
    InForeignJobs,
    /// One is in the job with this address, which is in another module.
    InOtherModule(String),
    /// There are none, or they are spread over jobs in a way that no index describes.
    NoSingleJob,
}

impl<'s> StateLinks<'s> {
    pub fn read(state: &'s Value) -> Result<Self, &'static str> {
        let mut links = Self { children: BTreeMap::new(), jobs: BTreeMap::new() };
        for resource in read_resources(state)? {
            if resource.resource_type == JOB_TYPE {
                links.jobs.insert(resource.job_key(), resource);
            } else if is_child(resource.resource_type) {
                links.children.entry(without_instance_keys(resource.address)).or_default().push(resource);
            }
        }
        Ok(links)
    }

    /// `addresses` are those of one resource, in each call of its module.
    pub fn place(&self, addresses: &[String]) -> Placement {
        let instances: Vec<_> = addresses.iter().filter_map(|address| self.children.get(address)).flatten().collect();
        let pairs: Vec<_> =
            instances.iter().filter_map(|child| Some((*child, self.jobs.get(&child.job_key())?))).collect();
        let Some((_, first_job)) = pairs.first() else {
            return if instances.is_empty() { Placement::NoSingleJob } else { Placement::InForeignJobs };
        };
        if let Some((_, job)) = pairs.iter().find(|(child, job)| module_of(child) != module_of(job)) {
            return Placement::InOtherModule(without_instance_keys(job.address));
        }
        if pairs.len() < instances.len() || pairs.iter().any(|(_, job)| job.name != first_job.name) {
            return Placement::NoSingleJob;
        }
        let index = if first_job.index.is_null() {
            None
        } else if pairs.iter().all(|(child, job)| child.index == job.index) {
            Some(JobIndex::OwnKey)
        } else if pairs.iter().all(|(_, job)| job.index == first_job.index) {
            Some(JobIndex::Literal(Hcl::from(first_job.index).write(0)))
        } else {
            return Placement::NoSingleJob;
        };
        Placement::InJob { resource_name: first_job.name.into(), index }
    }

    /// Each child that is not among `known_addresses` although its job is, with that job.
    pub fn children_outside(&self, known_addresses: &BTreeSet<String>) -> BTreeMap<&String, String> {
        let mut outside = BTreeMap::new();
        for (address, instances) in self.children.iter().filter(|(address, _)| !known_addresses.contains(*address)) {
            let jobs = instances.iter().filter_map(|child| self.jobs.get(&child.job_key()));
            let mut job_addresses = jobs.map(|job| without_instance_keys(job.address));
            if let Some(job) = job_addresses.find(|job| known_addresses.contains(job)) {
                outside.insert(address, job);
            }
        }
        outside
    }
}

/// The part of the address that names the module's instance.
fn module_of<'s>(resource: &Resource<'s>) -> &'s str {
    let own_address = format!("{}.{}", resource.resource_type, resource.name);
    resource.address.split(&own_address).next().unwrap_or_default()
}
