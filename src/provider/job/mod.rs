//! Stream Analytics: the job resource, its data source and the actions.

pub mod action_restore;
pub mod action_start;
pub mod action_stop;
mod apply;
pub mod data_source;
mod impact;
mod list;
mod memory;
mod notices;
mod plan;
pub mod resource;
mod roles;
pub mod schedule;
mod schema;
mod target;
mod values;
