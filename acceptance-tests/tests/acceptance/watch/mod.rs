//! `watch`, against real Consul and Vault.

pub mod alerts;
pub mod api;
pub mod approval;
pub mod chaos;
pub mod cts_behaviour;
pub mod cts_files;
pub mod drain;
pub mod drift;
pub mod elements;
pub mod events;
pub mod fail_closed;
pub mod failures;
pub mod kept_state;
pub mod key_events;
pub mod leaks;
pub mod locks;
pub mod notifications;
pub mod page;
pub mod reload;
pub mod restores;
pub mod rig;
pub mod tasks;
pub mod team;
pub mod vault;
pub mod waiting_destroys;
