//! Azure Resource Manager: signing in, requests with retries, and long operations.

mod arm;
mod assertion;
mod cloud;
mod credentials;
mod error;
mod http;
mod settings;

pub use arm::{Arm, Precondition, Reply, poll_interval};
pub use azure_core::http::Method;
pub use error::Error;
pub use settings::SETTINGS;
