//! One way through the machine's phases: what to write, and how to end.

use crate::stream_analytics::arm::Live;
use crate::stream_analytics::error::Error;
use crate::stream_analytics::schema::family::Family;
use crate::stream_analytics::spec::change::{Change, Write};
use crate::stream_analytics::spec::{Attribute, ChildId, Spec};

pub struct Course {
    /// The job before the writes, and after them.
    pub current: Spec,
    pub target: Spec,
    pub change: Change,
    /// The document that an undo's requests start from. Others start from the job as it is.
    pub template: Option<Live>,
    pub keeps_running: bool,
    /// False if a kill at any point would leave nothing to put right.
    pub needs_marker: bool,
    pub then: Then,
    /// The failure that this course undoes.
    pub undoes: Option<Error>,
    /// The writes were sent once and did not all show.
    pub is_second_try: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Then {
    Start,
    Release,
    /// The marker stays, and so does the job.
    Hold,
}

impl Course {
    pub fn new(current: Spec, target: Spec, change: Change, then: Then) -> Self {
        let (keeps_running, needs_marker, is_second_try) = (false, true, false);
        Self { current, target, change, template: None, keeps_running, needs_marker, then, undoes: None, is_second_try }
    }

    /// The inputs and outputs that are new or changed.
    pub fn connections(&self) -> Vec<ChildId> {
        let changed = self.change.differences.iter().filter_map(|difference| match &difference.attribute {
            Attribute::Child(id) if id.family != Family::Functions && self.target.children.contains_key(id) => {
                Some(id.clone())
            }
            _ => None,
        });
        changed.collect()
    }

    /// Whether it changes what the job does. Tags do not.
    pub fn alters_job(&self) -> bool {
        !self.change.writes.iter().all(Write::is_tags)
    }
}
