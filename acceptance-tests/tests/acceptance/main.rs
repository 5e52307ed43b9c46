//! The acceptance tests, in one program so that they are linked once.

mod azurerm;
mod canaries;
mod clusters;
mod events;
mod events_rig;
mod examples;
mod false_events;
mod in_process;
mod job;
mod job_kinds;
mod job_rig;
mod journals;
mod live;
mod recordings;
mod recovery;
mod release;
mod released;
mod scale;
mod sign_in;
mod sweep;
mod waiting;
mod watch;
mod watch_failures;
mod watch_rig;
