//! Sorts the elements of a filtered task by what is to become of them.
//!
//! `isolation` decides only where *new* elements go. One that has run stays in the state that has it, so the setting
//! can change either way with nothing run again or destroyed.

use std::collections::BTreeSet;

use super::after::Holds;
use super::journal_cursor::IsolatedElements;
use crate::events::services::history::Event;
use crate::events::services::view::Age;
use crate::text::digest;
use crate::watch::config::{Task, kubernetes};
use crate::watch::store::{Control, Ledger};

/// How many characters of an element's key appear in the name of its workspace.
const WORKSPACE_KEY_LENGTH: usize = 40;
const WORKSPACE_DIGEST_LENGTH: usize = 10;

/// The workspace of an isolated element. Its digest includes the registration's index, so an instance that registers
/// again gets a new workspace.
pub fn workspace_of(task: &Task, journal_id: &str, event: &Event) -> String {
    let suffix = digest(format!("{journal_id}/{}/{}", event.instance.created, event.key), WORKSPACE_DIGEST_LENGTH);
    let name = workspace_name(&task.storage_name, &event.key, &suffix);
    if kubernetes::is_backend(&task.driver) { fit_for_kubernetes(name, &task.storage_name, &suffix) } else { name }
}

fn workspace_name(shared_workspace: &str, key: &str, suffix: &str) -> String {
    let make_safe = |character: char| if character.is_ascii_alphanumeric() { character } else { '-' };
    let readable_key: String = key.chars().take(WORKSPACE_KEY_LENGTH).map(make_safe).collect();
    format!("{shared_workspace}.{readable_key}-{suffix}")
}

/// A name that is valid stays, because its state may exist. Any other loses its readable key.
fn fit_for_kubernetes(name: String, shared_workspace: &str, suffix: &str) -> String {
    if kubernetes::is_valid_workspace(&name) { name } else { format!("{shared_workspace}.{suffix}") }
}

pub struct ElementSorter<'a> {
    pub task: &'a Task,
    pub journal_id: &'a str,
    pub isolated: &'a IsolatedElements,
    /// Those of the task's workspaces that exist.
    pub workspaces: &'a BTreeSet<String>,
    pub ledger: &'a Ledger,
    pub control: &'a Control,
    pub rerun_keys: &'a BTreeSet<String>,
    pub holds: &'a Holds,
}

#[derive(Default)]
pub struct SortedElements<'a> {
    /// All elements that the shared state is to have.
    pub shared: Vec<&'a Event>,
    /// Those among `shared` that have yet to run.
    pub shared_to_apply: Vec<&'a Event>,
    pub isolated_to_apply: Vec<IsolatedElement<'a>>,
    pub isolated_done: Vec<IsolatedElement<'a>>,
    pub isolated_to_destroy: Vec<IsolatedElement<'a>>,
    /// Held by `after` or `min_age`.
    pub waiting: Vec<&'a Event>,
    /// The sequences of elements that an operator has skipped or destroyed.
    pub skipped_or_destroyed: BTreeSet<u64>,
    /// The highest sequence of an element that has run.
    pub last_done: u64,
    /// Whether an element is older than `retain`, and stays only because its run has not succeeded yet.
    pub has_overdue: bool,
    /// Workspaces that belong to no element.
    pub forgotten: BTreeSet<&'a String>,
}

pub struct IsolatedElement<'a> {
    pub event: &'a Event,
    pub workspace: String,
}

impl<'a> ElementSorter<'a> {
    pub fn sort(&self, elements: impl Iterator<Item = (&'a Event, Age)>) -> SortedElements<'a> {
        // Each workspace counts as forgotten until its element turns up.
        let forgotten = self.workspaces.iter().filter(|name| **name != self.task.storage_name).collect();
        let mut sorted = SortedElements { forgotten, ..SortedElements::default() };
        // A workspace's name costs a digest, so it is not computed for a task that has never isolated an element.
        let needs_workspaces = !self.isolated.spans.is_empty() || !sorted.forgotten.is_empty();
        for (event, age) in elements {
            let workspace =
                if needs_workspaces { workspace_of(self.task, self.journal_id, event) } else { String::new() };
            self.place(event, age, workspace, &mut sorted);
        }
        sorted
    }

    fn place(&self, event: &'a Event, age: Age, workspace: String, sorted: &mut SortedElements<'a>) {
        let has_state = sorted.forgotten.remove(&workspace);
        let is_isolated = has_state || self.isolated.contains(event);
        let has_run = self.ledger.is_done(event.sequence) && (has_state || !is_isolated);
        let must_run = !has_run || self.rerun_keys.contains(&event.key);
        let is_destroyed = self.control.destroyed.contains(&event.key);
        // `retain` does not drop an element before it has succeeded.
        let is_dropped = age == Age::Expired && self.ledger.is_handled(event.sequence);

        if age == Age::Expired && !is_dropped {
            sorted.has_overdue = true;
        }
        if has_run {
            sorted.last_done = sorted.last_done.max(event.sequence);
        }

        if is_destroyed || is_dropped {
            if is_destroyed {
                sorted.skipped_or_destroyed.insert(event.sequence);
            }
            if has_state {
                sorted.isolated_to_destroy.push(IsolatedElement { event, workspace });
            }
        } else if !has_run && self.control.skipped.contains(&event.key) {
            sorted.skipped_or_destroyed.insert(event.sequence);
        } else if !has_run && (age == Age::TooYoung || self.holds.contains_key(&event.sequence)) {
            sorted.waiting.push(event);
        } else if !is_isolated {
            sorted.shared.push(event);
            if must_run {
                sorted.shared_to_apply.push(event);
            }
        } else if must_run {
            sorted.isolated_to_apply.push(IsolatedElement { event, workspace });
        } else {
            sorted.isolated_done.push(IsolatedElement { event, workspace });
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use regex_lite::Regex;

    use super::*;

    const SUFFIX: &str = "0123456789";

    #[test]
    fn a_workspace_that_kubernetes_takes_keeps_its_name() {
        let name = workspace_name("drain", "web-1.n1.dc1", SUFFIX);
        assert_eq!(fit_for_kubernetes(name, "drain", SUFFIX), "drain.web-1-n1-dc1-0123456789");
    }

    proptest! {
        #![proptest_config(crate::seeded_config(256))]

        /// The patterns are those of Kubernetes' validation of a DNS subdomain and of a label's value.
        #[test]
        fn any_key_gives_a_name_that_kubernetes_takes(task in "[a-z][a-z0-9]{0,51}", key in "[_.A-Ca-c0-2é-]{1,60}") {
            let name = fit_for_kubernetes(workspace_name(&task, &key, SUFFIX), &task, SUFFIX);
            let subdomain = Regex::new(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$").unwrap();
            let label = Regex::new("^[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$").unwrap();
            let secret = format!("tfstate-{name}-suffix");
            prop_assert!(subdomain.is_match(&secret) && label.is_match(&name), "{}", name);
        }
    }
}
