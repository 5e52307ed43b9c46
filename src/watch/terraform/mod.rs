//! Runs `terraform` or `tofu` for a task. No shell is involved.
//!
//! A [`Folder`] is a task's working folder. It gives out a [`StateRunner`], which runs commands on one of the task's
//! states, within some [`RunLimits`].

mod apply_end;
mod changes;
mod environment;
mod folder;
mod init;
mod log_file;
mod output;
mod privacy;
mod process;
mod program;
mod root_module;
mod scratch;
mod secrets;
mod state;
mod state_runner;

pub use apply_end::{ApplyEnd, Fit, StateFate};
pub use changes::Changes;
pub use environment::TemplateSources;
pub use folder::{Folder, local_module};
pub use output::Output;
pub use process::RunLimits;
pub use program::{find_program, terraform_version};
pub use root_module::{JOURNAL_CURSOR_RESOURCE, LOCAL_STATES_FOLDER};
pub use state::{State, objects_in, storage_name_of};
pub use state_runner::StateRunner;
