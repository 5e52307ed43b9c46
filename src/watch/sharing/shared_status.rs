//! The document in which a task's leader says what the task is doing.

use serde::{Deserialize, Serialize};

use crate::watch::error::{Error, without_terraforms_words};
use crate::watch::notify::{Announced, Delivery};
use crate::watch::report::{Run, Summary};
use crate::watch::store::{Document, MAX_PACKED_BYTES, Store, pack};

/// An item of a list takes about this much at least, when it is packed.
const MIN_BYTES_PER_ITEM: usize = 32;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SharedStatus {
    pub summary: Summary,
    /// The runs that the task's `status` goes by, the latest first.
    pub runs: Vec<Run>,
    /// What the receivers of notifications have been told, so that the next leader does not tell them again.
    pub announced: Announced,
    /// The messages that the next leader must deliver if this one does not.
    pub undelivered: Vec<Delivery>,
}

impl SharedStatus {
    /// Takes over what `summary` says, without Terraform's error output, which can hold secrets.
    pub fn set_summary(&mut self, mut summary: Summary) {
        for failure in &mut summary.failed {
            failure.reason = failure.reason.as_deref().map(without_terraforms_words);
        }
        for drift in summary.handover.iter_mut().flat_map(|handover| handover.drift.values_mut()) {
            drift.error = drift.error.as_deref().map(without_terraforms_words);
        }
        summary.unfinished = None;
        summary.has_untried_work = false;
        // A new leader must not erase the handover before it has read it.
        if summary.handover.is_none() {
            summary.handover = self.summary.handover.take();
        }
        self.summary = summary;
    }

    /// The bytes to store. If there would be too many, the lists are cut short. The counts stay true.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = pack(self);
        let mut list_limit = MAX_PACKED_BYTES / MIN_BYTES_PER_ITEM;
        while bytes.len() > MAX_PACKED_BYTES && list_limit > 0 {
            list_limit /= 2;
            bytes = pack(&self.shortened(list_limit));
        }
        bytes
    }

    fn shortened(&self, limit: usize) -> Self {
        let mut status = self.clone();
        status.undelivered.truncate(limit);
        for subjects in status.announced.values_mut() {
            keep_first(subjects, limit);
        }
        let summary = &mut status.summary;
        summary.is_shortened = true;
        for activities in [&mut summary.failed, &mut summary.awaiting_approval, &mut summary.rejected] {
            activities.truncate(limit);
            for activity in activities {
                keep_first(&mut activity.blamed_keys, limit);
            }
        }
        summary.holding.truncate(limit);
        summary.forgotten.truncate(limit);
        keep_first(&mut summary.next_shared_sequences, limit);
        keep_first(&mut summary.keys_to_drop, limit);
        if let Some(handover) = &mut summary.handover {
            // A rejection must outlast a failover, so it is the last to go.
            let mut plans: Vec<_> = std::mem::take(&mut handover.plans).into_iter().collect();
            plans.sort_by_key(|(_, plan)| !plan.is_rejected);
            handover.plans = plans.into_iter().take(limit).collect();
            keep_first(&mut handover.drift, limit);
        }
        status
    }
}

fn keep_first<C: Default + IntoIterator + FromIterator<C::Item>>(collection: &mut C, limit: usize) {
    *collection = std::mem::take(collection).into_iter().take(limit).collect();
}

impl Store {
    pub(super) fn status_key(&self, task: &str) -> String {
        format!("{}/sluice-status/{task}", self.kv_path)
    }

    pub async fn shared_status(&self, task: &str) -> Result<Document<Option<SharedStatus>>, Error> {
        self.read_packed(&self.status_key(task)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::digest;
    use crate::watch::report::Activity;

    #[test]
    fn the_status_fits_into_consul_however_many_elements_have_failed() {
        let failure = |number: u32| Activity { element: Some(digest(number.to_string(), 64)), ..Activity::default() };
        let mut status = SharedStatus::default();
        status.set_summary(Summary { failed: (0..20_000).map(failure).collect(), ..Summary::default() });
        assert!(pack(&status).len() > 512 * 1024);
        assert!(status.to_bytes().len() * 4 / 3 < 512 * 1024);
    }
}
