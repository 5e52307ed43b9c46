//! The probe's scratch resources: making them, and making sure that they go.

use std::time::Duration;

use serde_json::Value;
use sluice::clients::azure::{self, Method};
use sluice::stream_analytics::JobId;
use sluice::stream_analytics::arm::{Client, LOCKS_API, PREVIEW_API};
use sluice::text::digest;
use tokio::time::{Instant, sleep};

use super::requests::send;
use crate::cli::doctor::finding::Finding;

/// Azure takes a while to notice that a lock is gone, or that a subnet is free.
const DELETE_RETRY_TIMEOUT: Duration = Duration::from_secs(120);
const DELETE_RETRY_DELAY: Duration = Duration::from_secs(5);
pub const NAME_PREFIX: &str = "sluice-doctor-";
const NAME_HASH_LENGTH: usize = 8;

/// In the order in which they must be deleted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Lock,
    Job,
    Identity,
    Network,
}

pub struct Scratch {
    /// The scratch job. The other resources have the same name and resource group.
    pub job: Client,
    /// The resources that may exist.
    made: Vec<Kind>,
}

impl Scratch {
    /// The name depends only on the user's job, so the next probe finds what a killed one has left.
    pub fn beside(users_job: &Client) -> Self {
        let name = format!("{NAME_PREFIX}{}", digest(users_job.id.key(), NAME_HASH_LENGTH));
        Self { job: users_job.for_job(JobId { name, ..users_job.id.clone() }), made: Vec::new() }
    }

    pub fn id_of(&self, kind: Kind) -> String {
        let job = &self.job.id;
        let (scope, resource_type) = match kind {
            Kind::Job => return job.to_string(),
            Kind::Lock => (job.to_string(), "Microsoft.Authorization/locks"),
            Kind::Identity => (job.resource_group_id(), "Microsoft.ManagedIdentity/userAssignedIdentities"),
            Kind::Network => (job.resource_group_id(), "Microsoft.Network/virtualNetworks"),
        };
        format!("{scope}/providers/{resource_type}/{}", job.name)
    }

    async fn send(&self, method: Method, kind: Kind, body: Option<Value>) -> Result<Value, azure::Error> {
        let api_version = match kind {
            Kind::Lock => LOCKS_API,
            Kind::Job => PREVIEW_API,
            Kind::Identity => "2023-01-31",
            Kind::Network => "2023-09-01",
        };
        send(&self.job.arm, method, self.job.arm.url_of(&self.id_of(kind), api_version), body).await
    }

    pub async fn put(&mut self, kind: Kind, body: Value) -> Result<(), azure::Error> {
        let result = self.send(Method::Put, kind, Some(body)).await;
        let is_refused = result.as_ref().is_err_and(azure::Error::is_refusal);
        if !is_refused && !self.made.contains(&kind) {
            self.made.push(kind);
        }
        result.map(drop)
    }

    async fn delete(&self, kind: Kind) -> Result<(), azure::Error> {
        match self.send(Method::Delete, kind, None).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }

    /// Deletes what an earlier probe has left. This fails if a job cannot be deleted here, as under a lock on the group. The
    /// probe must then make no job, because it could not delete that one either.
    pub async fn delete_leftovers(&mut self) -> Result<(), azure::Error> {
        if self.send(Method::Get, Kind::Job, None).await.is_err() {
            return self.delete(Kind::Job).await;
        }
        // The role may not cover the other kinds, and then it has not made any.
        self.made.push(Kind::Job);
        _ = self.delete(Kind::Lock).await;
        self.delete_with_retries(Kind::Job).await?;
        _ = self.delete(Kind::Identity).await;
        _ = self.delete(Kind::Network).await;
        Ok(())
    }

    pub async fn remove_all(mut self) -> Finding {
        self.made.sort();
        let mut left = Vec::new();
        for &kind in &self.made {
            if let Err(error) = self.delete_with_retries(kind).await {
                left.push(format!("{}: {error}", self.id_of(kind)));
            }
        }
        if left.is_empty() {
            return Finding::fine("clean_up", "No scratch resource is left.");
        }
        let advice = "Delete them, or run the probe again. Their names begin with sluice-doctor.";
        Finding::problem("clean_up", "Some scratch resources could not be deleted.", advice).with_details(left)
    }

    async fn delete_with_retries(&self, kind: Kind) -> Result<(), azure::Error> {
        let deadline = Instant::now() + DELETE_RETRY_TIMEOUT;
        loop {
            let result = self.delete(kind).await;
            if result.is_ok() || Instant::now() >= deadline {
                return result;
            }
            sleep(DELETE_RETRY_DELAY).await;
        }
    }
}
