//! Turns the azurerm resources of a job into one Sluice resource: in the configuration's own files, or from its state.

mod children;
mod cycles;
mod findings;
mod fold;
mod in_place;
mod names;
mod providers;
mod references;
mod source;
mod state;
mod translate;
mod traversal;

pub use in_place::{Migration, Rewritten, in_place};
pub use state::configuration;
