//! What Azure does not document, and the probe finds out. Sluice is built to be right either way, so each answer is fine.
//!
//! The names are those of the simulator's switches, so that a report can be replayed there.

use sluice::clients::azure::{self, FailureKind};

use crate::cli::doctor::finding::Finding;

pub struct Fact {
    name: &'static str,
    /// It continues "whether".
    question: &'static str,
    if_true: &'static str,
    if_false: &'static str,
}

/// Why an experiment has no answer.
pub enum Unanswered {
    Azure(azure::Error),
    /// The reason is a whole sentence.
    Because(&'static str),
}

pub const INTERRUPTED: Unanswered = Unanswered::Because("The probe was interrupted.");

pub type Answer<T = bool> = Result<T, Unanswered>;

/// Turns a request's result into whether Azure has refused it with one of `kinds`. Any other failure is no answer.
pub fn is_refused<T>(result: Result<T, azure::Error>, kinds: &[FailureKind]) -> Answer {
    match result {
        Ok(_) => Ok(false),
        Err(error) if kinds.contains(&error.kind()) => Ok(true),
        Err(error) => Err(error.into()),
    }
}

impl From<azure::Error> for Unanswered {
    fn from(error: azure::Error) -> Self {
        Self::Azure(error)
    }
}

impl Unanswered {
    pub fn into_finding(self, check: &'static str, question: &str) -> Finding {
        let summary = format!("It is not known whether {question}.");
        let advice = "Nothing. Sluice is built to be right either way.";
        match self {
            Self::Azure(error) => Finding::not_checked(check, summary, advice).with_azure_error(&error),
            Self::Because(reason) => Finding::not_checked(check, format!("{summary} {reason}"), advice),
        }
    }
}

impl Fact {
    pub fn finding(&self, answer: Answer) -> Finding {
        match answer {
            Ok(is_true) => {
                Finding::fine(self.name, if is_true { self.if_true } else { self.if_false }).with_observation(is_true)
            }
            Err(unanswered) => unanswered.into_finding(self.name, self.question),
        }
    }
}

pub const LIVE_TAGS: Fact = Fact {
    name: "live_tags",
    question: "a running job takes new tags",
    if_true: "A running job takes new tags, so an apply changes them without the stop that its plan warns of.",
    if_false: "A running job takes no tags, so a change of tags stops it.",
};

pub const TESTS_WHILE_RUNNING: Fact = Fact {
    name: "tests_while_running",
    question: "a running job can test a connection",
    if_true: "A running job can test its connections.",
    if_false: "A running job cannot test its connections, so Sluice tests them in the job's region.",
};

pub const SHOWS_OUTPUT_TIMES: Fact = Fact {
    name: "shows_output_times",
    question: "each output shows how far it has come",
    if_true: "Each output shows how far it has come.",
    if_false: "An output does not show how far it has come, so Sluice goes by Azure Monitor.",
};

pub const LISTS_DEFAULT_OUTPUT: Fact = Fact {
    name: "lists_default_output",
    question: "the compiler lists an output for a query with no INTO",
    if_true: "For a query with no INTO, the compiler lists an output called \"output\".",
    if_false: "For a query with no INTO, the compiler lists no output called \"output\".",
};

pub const TESTS_VALIDATE: Fact = Fact {
    name: "tests_validate",
    question: "a connection test refuses what a write refuses",
    if_true: "A connection test refuses a definition that a write would refuse.",
    if_false: "A connection test does not refuse a definition that a write would refuse.",
};

pub const RESUMES_WITHOUT_OUTPUT: Fact = Fact {
    name: "resumes_without_output",
    question: "a job that has written nothing can go on from its last output",
    if_true: "A job that has written nothing can be started from its last output.",
    if_false: "A job that has written nothing cannot be started from its last output, so Sluice gives it a time.",
};

pub const PUT_CLEARS_LAST_OUTPUT: Fact = Fact {
    name: "put_clears_last_output",
    question: "writing the whole job makes it forget its last output",
    if_true: "Writing the whole job makes it forget its last output, so Sluice notes that first.",
    if_false: "Writing the whole job keeps its last output.",
};

pub const PUT_STARTS_JOB: Fact = Fact {
    name: "put_starts_job",
    question: "writing the whole job with a start mode starts it",
    if_true: "Writing the whole job with a start mode starts it, so Sluice leaves that out.",
    if_false: "Writing the whole job with a start mode does not start it.",
};

pub const TESTS_WITH_IDENTITY: Fact = Fact {
    name: "tests_with_identity",
    question: "a connection test can use the job's identity",
    if_true: "A connection test can use the job's identity.",
    if_false: "A connection test cannot use the job's identity, so Sluice waits for a new role by trying.",
};

pub const WRITE_NEEDS_ROLE: Fact = Fact {
    name: "write_needs_role",
    question: "an output that uses the job's identity needs its role to be written",
    if_true: "An output that uses the job's identity cannot be written before that has its role.",
    if_false: "An output that uses the job's identity can be written before that has its role.",
};

pub const DELETE_LOCK_COVERS_CHILDREN: Fact = Fact {
    name: "delete_lock_covers_children",
    question: "a CanNotDelete lock covers a job's outputs",
    if_true: "A CanNotDelete lock on a job covers its outputs too.",
    if_false: "A CanNotDelete lock on a job does not cover its outputs.",
};

pub const SHOWS_ASSIGNED_PRINCIPAL: Fact = Fact {
    name: "shows_assigned_principal",
    question: "a job shows the principal of its user-assigned identity",
    if_true: "A job shows the principal of its user-assigned identity.",
    if_false: "A job does not show the principal of its user-assigned identity, so Sluice looks it up.",
};

pub const SHOWS_SUBNET: Fact = Fact {
    name: "shows_subnet",
    question: "a job shows its subnet",
    if_true: "A job shows its subnet.",
    if_false: "A job does not show its subnet, so Sluice goes by subnet_id.",
};
