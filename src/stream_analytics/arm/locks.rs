//! Finds the management locks that cover a job and its children.

use super::client::Client;
use super::json::string_or_empty;
use crate::clients::azure::{self, Arm};
use crate::stream_analytics::schema::field::Named;
use crate::stream_analytics::spec::ChildId;

pub const LOCKS_API: &str = "2016-09-01";
const LOCKS_PATH: &str = "/providers/microsoft.authorization/locks/";

pub struct Lock {
    pub id: String,
    /// Otherwise its level is `CanNotDelete`.
    pub is_read_only: bool,
}

impl Lock {
    pub async fn list(arm: &Arm, scope: &str) -> Result<Vec<Self>, azure::Error> {
        let url = arm.url_of(&format!("{scope}/providers/Microsoft.Authorization/locks"), LOCKS_API);
        let read = |lock: &serde_json::Value| Self {
            id: string_or_empty(&lock["id"]),
            is_read_only: lock["properties"]["level"] == "ReadOnly",
        };
        Ok(arm.list(url).await?.iter().map(read).collect())
    }
}

impl Client {
    /// The ids of the locks in the job's subscription, as far as they can be read.
    ///
    /// A list is not documented to include the locks above its scope, and a role may cover only the resource group. So
    /// both lists are asked for.
    pub async fn lock_ids(&self) -> Vec<String> {
        let subscription = format!("/subscriptions/{}", self.id.subscription);
        let group = self.id.resource_group_id();
        let (in_subscription, in_group) = tokio::join!(self.lock_ids_at(&subscription), self.lock_ids_at(&group));
        [in_subscription, in_group].concat()
    }

    async fn lock_ids_at(&self, scope: &str) -> Vec<String> {
        let locks = Lock::list(&self.arm, scope).await.unwrap_or_default();
        locks.into_iter().map(|lock| lock.id).collect()
    }

    /// Whether the lock with this id is on the job, above it or on one of its children.
    pub fn keeps_job_from_deletion(&self, lock_id: &str) -> bool {
        let job = format!("{}/", self.id.key());
        let lock_id = lock_id.to_lowercase();
        let Some((scope, _)) = lock_id.rsplit_once(LOCKS_PATH) else { return false };
        job.starts_with(&format!("{scope}/")) || scope.starts_with(&job)
    }

    /// Whether the lock with this id covers the child. A lock of either level forbids a deletion.
    pub fn is_covered_by(&self, child: &ChildId, lock_id: &str) -> bool {
        let child_id = format!("{}/{}/{}/", self.id, child.family.name(), child.name).to_lowercase();
        let lock_id = lock_id.to_lowercase();
        lock_id.rsplit_once(LOCKS_PATH).is_some_and(|(scope, _)| child_id.starts_with(&format!("{scope}/")))
    }
}
