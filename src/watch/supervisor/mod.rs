//! Owns the configuration and the tasks. The API, the command line and signals only send it commands.

mod changes;
mod command;
mod roster;
mod running;

pub use command::{Change, Command, Commands};
pub use roster::Roster;
pub use running::Supervisor;
