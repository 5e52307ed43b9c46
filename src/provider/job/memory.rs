//! The job resource's private state.

use serde::{Deserialize, Serialize};

use crate::stream_analytics::rollout::Status;
use crate::stream_analytics::spec::{ChildId, Spec};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// This resource's name in the marker.
    pub holder: String,
    /// Just imported or moved: the next read takes in every child.
    pub adopting: bool,
    /// Children that came with an import. Until an apply has named them they are not ours to delete.
    pub unclaimed: Vec<ChildId>,
    /// A marker that Azure would not let us remove from the running job. Planning to try again would never end.
    pub stuck_marker: Option<String>,
    /// The ids of role assignments that Sluice made and the state does not name, because an apply failed.
    pub spare_grants: Vec<String>,
    /// Whether the job ran when it was last planned for. The plan of its replacement has no other way to know.
    pub was_running: bool,
    /// Why the policy would not let that replacement stop it.
    pub refuses_replacement: Option<String>,
    #[serde(flatten)]
    pub status: Status,
}

impl Memory {
    /// `prior` without the unclaimed children that `new` does not name, and those children.
    pub fn without_unclaimed(&self, mut prior: Spec, new: &Spec) -> (Spec, Vec<ChildId>) {
        let unnamed = self.unclaimed.iter().filter(|id| !new.children.contains_key(id));
        let let_go = unnamed.filter(|id| prior.children.remove(id).is_some()).cloned().collect();
        (prior, let_go)
    }
}
