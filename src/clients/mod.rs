//! The HTTP clients for Azure, Consul and Vault, and what they share.

pub mod azure;
pub mod consul;
pub mod http;
pub mod settings;
pub mod tls;
pub mod vault;
