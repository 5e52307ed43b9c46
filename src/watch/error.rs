//! The errors of `watch`, with their messages.

use std::path::Path;
use std::time::Duration;

use humantime::format_duration;

use crate::clients::{consul, vault};
use crate::events::{catalog, journal};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The message includes the file and the line, if they are known.
    #[error("{0}")]
    Config(String),

    #[error("cannot listen on {address}: {cause}")]
    Listen { address: String, cause: String },

    #[error("cannot {step}: {cause}")]
    Consul { step: &'static str, cause: consul::Error },

    #[error(transparent)]
    Catalog(#[from] catalog::Error),

    #[error("{}{}", .cause.message_for(.name), acl_advice(.cause))]
    Journal { name: String, cause: journal::Error },

    /// The journal lacks entries that the task's state has already applied.
    #[error(
        "{cause}; or, to continue with the journal as it is now, run \
         `terraform state rm terraform_data.sluice_journal` in {folder}"
    )]
    JournalBehindState { cause: journal::Error, folder: String },

    #[error("{0} cannot be read. A newer Sluice wrote it, or it was edited")]
    Unreadable(String),

    #[error("{path}: {cause}")]
    File { path: String, cause: String },

    #[error("neither terraform nor tofu is on PATH; install one")]
    NoProgram,

    #[error("neither terraform nor tofu is at the driver's path, {0}; put one there, or remove path to use PATH")]
    NoProgramAt(String),

    #[error(
        "the driver's version is {wanted}, but {program} is {found}. Sluice does not download Terraform, so install \
         that version or remove `version` from the driver block"
    )]
    WrongVersion { wanted: String, program: String, found: String },

    #[error("module {0:?} is not a folder; a relative path starts at the folder in which the watcher was started")]
    NoModule(String),

    #[error("in terraform_provider {provider:?}, {setting} {problem}")]
    Template { provider: String, setting: String, problem: String },

    #[error(transparent)]
    Vault(#[from] vault::Error),

    #[error("terraform {command} failed ({status}): {message}")]
    Terraform { command: String, status: String, message: String },

    #[error(
        "{cause}\nThe state backend uses the CONSUL_HTTP_TOKEN in the task_env of terraform_provider {provider:?}, not \
         the watcher's token. Allow that token to write the state's keys and sessions, or move it from task_env to the \
         provider's `token` setting"
    )]
    BackendToken { provider: String, cause: Box<Error> },

    #[error("the saved plan cannot be read, so it was not applied; check that the disk has room")]
    UnreadablePlan,

    #[error("terraform {command} was stopped: {reason}")]
    Interrupted { command: String, reason: Interruption },

    /// A run was interrupted before it could start Terraform.
    #[error("the run was still waiting for {waiting_for} when it was stopped: {reason}")]
    InterruptedWhileWaiting { waiting_for: &'static str, reason: Interruption },

    #[error("the task's lock was lost, so nothing was run")]
    LockLost,

    /// Safekeeping lets no run begin.
    #[error("the task is holding {0}")]
    Held(String),

    #[error("there is no task {0:?}; `task list` shows those that exist")]
    NoSuchTask(String),

    /// A command cannot be carried out at present. The message says why.
    #[error("{0}")]
    Refused(String),

    #[error("these tasks did not succeed: {}", .0.join(", "))]
    TasksFailed(Vec<String>),
}

/// Why a run was stopped before its end.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Interruption {
    #[error(
        "it ran longer than the task's timeout of {}. Find what it waits for, or raise `timeout`",
        format_duration(*.0)
    )]
    Timeout(Duration),

    #[error("this watcher lost the task's lock")]
    LockLost,

    #[error("the watcher got a second signal")]
    Signal,
}

/// Names the missing ACL rule if Consul denied access to a journal. A token that was made for CTS lacks that rule.
fn acl_advice(cause: &journal::Error) -> &'static str {
    match cause {
        journal::Error::Consul(consul::Error::Answered { status: 403, message, .. })
            if !message.contains("ACL not found") =>
        {
            r#". For a task's journal, add the rule `key_prefix "sluice/journals/task." { policy = "write" }`"#
        }
        _ => "",
    }
}

impl Error {
    /// Returns a function for `map_err` that adds the path to an I/O error.
    pub fn file(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |cause| Self::File { path: path.display().to_string(), cause: cause.to_string() }
    }

    /// Returns a function for `map_err`. `step` completes the sentence "cannot ...".
    pub fn consul(step: &'static str) -> impl FnOnce(consul::Error) -> Self {
        move |cause| Self::Consul { step, cause }
    }

    /// Returns a function for `map_err` that adds the journal's name to its error.
    pub fn journal(name: &str) -> impl Fn(journal::Error) -> Self {
        move |cause| Self::Journal { name: name.into(), cause }
    }

    /// Whether the task's folder must be initialised again. Terraform and OpenTofu both suggest `init` in that case.
    pub fn needs_init(&self) -> bool {
        match self {
            Self::File { .. } => true,
            Self::Terraform { message, .. } => message.contains("terraform init") || message.contains("tofu init"),
            _ => false,
        }
    }
}

/// The text of an [`Error`] for a connection that is not trusted. Terraform's own words can hold any value, so they are
/// left out. This works on the text, because that is all that the record of a run has.
pub fn without_terraforms_words(message: &str) -> String {
    match message.split_once("): ") {
        Some((command_and_status, _)) if message.starts_with("terraform ") => {
            format!("{command_and_status}). `task show` on the watcher that ran it has Terraform's message")
        }
        _ => message.into(),
    }
}
