//! Sluice as Terraform sees it: one file for each resource, data source, action and function.

mod action_restore;
mod action_start;
mod action_stop;
mod config;
mod consul_canaries;
mod consul_event_ack;
mod consul_event_record;
mod consul_selection;
mod consul_service_events;
mod consul_service_object;
mod consul_services;
mod job;
mod job_data;
mod job_plan;
mod job_schema;
mod job_target;
mod members;
mod stable_ids;

pub use config::Sluice;

use crate::plugin::{Check, Registry};

pub fn registry() -> Registry<Sluice> {
    Registry::default()
        .resource::<job::Job>()
        .resource::<consul_event_record::EventRecord>()
        .resource::<consul_event_ack::EventAck>()
        .resource::<stable_ids::StableIds>()
        .data_source::<job_data::JobData>()
        .data_source::<consul_services::ConsulServices>()
        .data_source::<consul_service_events::ServiceEvents>()
        .data_source::<consul_canaries::Canaries>()
        .action::<action_stop::Stop>()
        .action::<action_restore::Restore>()
        .action::<action_start::Start>()
        .function::<members::Members>()
}

const DURATION: Check = Check::Text(|text| crate::text::duration(text).map(drop));

/// The value of an attribute that has passed [`DURATION`].
fn duration(attribute: &crate::plugin::Attr<String>) -> Option<std::time::Duration> {
    crate::text::duration(attribute.text()?).ok()
}
