//! Why an operation on a job failed. Each error names the step, in the user's words.

use crate::azure;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{step} failed: {cause}")]
    Azure { step: String, cause: azure::Error },
    #[error("{step} failed: the job is in state {state}")]
    WrongState { step: &'static str, state: String },
    #[error("{0} took too long; raise `timeouts` if Azure needs more time")]
    TimedOut(String),
    #[error("the apply was interrupted")]
    Interrupted,
    #[error("another apply is changing the job; apply again when it has finished")]
    Contended,
    #[error("the job does not exist")]
    Gone,
    /// Found before anything was touched. Says what to do about it.
    #[error("{0}")]
    Refused(String),
}

impl Error {
    pub(super) fn during(step: impl ToString) -> impl FnOnce(azure::Error) -> Self {
        move |cause| Self::Azure { step: step.to_string(), cause }
    }

    pub(super) fn status(&self) -> Option<u16> {
        if let Self::Azure { cause, .. } = self { cause.status() } else { None }
    }

    pub(super) fn is_outage(&self) -> bool {
        matches!(self, Self::Azure { cause: azure::Error::NoAnswer(_), .. })
            || self.status().is_some_and(|status| status == 429 || status >= 500)
    }

    pub(super) fn is_refusal(&self) -> bool {
        matches!(self, Self::Azure { cause, .. } if cause.is_refusal())
    }
}
