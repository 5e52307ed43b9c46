//! What watchers keep in Consul.

pub mod journals;
pub mod locks;
