//! Turns the azurerm resources of a job into one Sluice resource.
//!
//! There are two ways to do that. `state` prints a new configuration from a Terraform state. `in_place` rewrites a
//! configuration's own files, and most other modules serve it. Moving a child's resource into its job's is called
//! *folding*.

mod children;
mod comments;
mod cycles;
mod edit;
mod findings;
mod fold;
mod fold_children;
mod in_place;
mod lifecycle;
mod links;
mod meaning;
mod names;
mod providers;
mod references;
mod source;
mod state;
mod state_links;
mod state_resources;
mod translate;
mod traversal;

pub use in_place::{Migration, RewrittenFile, in_place};
pub use state::configuration_from_state;
