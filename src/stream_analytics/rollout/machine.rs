//! The rollout's phases, and the one function that leads from each to the next. Pure.
//!
//! ```text
//! AwaitTurn → Check → Queue → Claim → Stop → Mark → Write → Seal → Start → Verify → Release
//!                               └───────┴──────┴──────┴──────┴──────┴───────┴──→ Undo → Claim → … → Start, or Leave
//! ```

use super::course::{Course, Then};
use super::ledger::Fate;
use super::marker::Marker;
use super::outcome::{Failure, Left, WhyStopped};
use super::progress::{Progress, Recovery};
use crate::stream_analytics::arm::{Live, Start};
use crate::stream_analytics::error::{Error, Step};
use crate::stream_analytics::schema::field::Class;
use crate::stream_analytics::spec::change::{Change, Write};

/// A phase says what the driver is to send.
pub enum Phase {
    /// Makes the job, whole and at rest.
    Create,
    /// Waits until the job is settled and no other apply holds it.
    AwaitTurn,
    /// Asks Azure all that can be known while the job still runs.
    Check(Box<Course>),
    /// Waits until the provider may have one more job down.
    Queue(Box<Course>),
    /// Puts our marker on the job.
    Claim(Box<Course>),
    Stop(Box<Course>),
    /// Notes in the marker where to resume, and that writing begins.
    Mark(Box<Course>),
    /// Sends the writes, and reads the job.
    Write(Box<Course>),
    /// Notes in the marker that the job is whole, provided that it is still as it was read.
    Seal(Box<Course>),
    Start(Box<Course>, Start),
    /// Looks at the job's health, for as long as `verify_for` says.
    Verify(Box<Course>),
    /// Removes the marker.
    Release(Option<Failure>),
    /// Reads the job after a failure. If it is owed a start, waits until it has settled.
    Undo(Error),
    /// Stops a job that must not run as it is.
    Halt(Error),
    /// Gives the job up, and leaves the marker expired for the next apply.
    Leave(Failure),
    Done(Option<Failure>),
}

/// How a phase went.
pub struct Event {
    /// The job as the phase left it.
    pub outcome: Result<Live, Error>,
    /// The writes that Azure did not refuse.
    pub fates: Vec<(Write, Fate)>,
    /// The marker as this folder last noted it.
    pub note: Option<Marker>,
}

pub fn step(progress: &mut Progress, phase: Phase, event: Event) -> Phase {
    if let Phase::Write(course) = &phase {
        for (write, fate) in &event.fates {
            progress.ledger.record(write, *fate, &course.target);
        }
    }
    match event.outcome {
        Ok(job) => {
            progress.job = job;
            after_success(progress, phase, event.note)
        }
        Err(error) if matches!(phase, Phase::Create) => Phase::Done(Some(Failure {
            error,
            left: if event.fates.is_empty() { Left::NotCreated } else { Left::Created },
        })),
        Err(error) => after_failure(progress, phase, error),
    }
}

fn after_success(progress: &mut Progress, phase: Phase, note: Option<Marker>) -> Phase {
    match phase {
        Phase::Create | Phase::AwaitTurn => match progress.choose_course(note) {
            Err(refusal) => after_failure(progress, Phase::AwaitTurn, refusal.into()),
            Ok(None) => Phase::Done(None),
            Ok(Some(course)) => Phase::Check(course),
        },
        Phase::Check(course) if !course.needs_marker => Phase::Write(course),
        Phase::Check(course) => Phase::Queue(course),
        Phase::Queue(course) => {
            progress.prepare_claim(&course);
            Phase::Claim(course)
        }
        Phase::Claim(course) if course.keeps_running => Phase::Write(course),
        Phase::Claim(course) if progress.job.state().is_running() => {
            progress.has_sent_stop = true;
            Phase::Stop(course)
        }
        Phase::Claim(course) | Phase::Stop(course) => {
            progress.prepare_writes(&course);
            Phase::Mark(course)
        }
        Phase::Mark(course) if course.then == Then::Hold => Phase::Done(None),
        Phase::Mark(course) => Phase::Write(course),
        Phase::Write(course) if course.keeps_running || !course.alters_job() => after_writes(progress, course),
        Phase::Write(course) => match progress.lacking(&course) {
            lacking if lacking == Change::default() => after_writes(progress, course),
            // A late write of an apply that was taken over can land on one of ours.
            change if !course.is_second_try => {
                Phase::Write(Box::new(Course { change, is_second_try: true, ..*course }))
            }
            lacking => after_failure(progress, Phase::Write(course), Error::NotTaken(lacking.attributes(Class::Scale))),
        },
        Phase::Seal(course) => Phase::Start(course, progress.start_point()),
        Phase::Start(course, start) => {
            progress.note_start(&start);
            if course.undoes.is_some() { release(progress, *course) } else { Phase::Verify(course) }
        }
        Phase::Verify(course) => release(progress, *course),
        Phase::Undo(error) => match progress.choose_recovery(&error) {
            Recovery::Release(left) => Phase::Release(Some(Failure { error, left })),
            Recovery::Leave(left) => Phase::Leave(Failure { error, left }),
            Recovery::Halt if progress.may_begin_again() => Phase::Halt(error),
            Recovery::Halt => Phase::Leave(Failure { error, left: Left::Unknown(Error::Contended) }),
            Recovery::Undo(course) => Phase::Claim(course),
        },
        Phase::Halt(error) => Phase::Undo(error),
        Phase::Leave(failure) => Phase::Done(Some(failure)),
        Phase::Release(failure) | Phase::Done(failure) => Phase::Done(failure),
    }
}

fn after_writes(progress: &mut Progress, course: Box<Course>) -> Phase {
    match course.then {
        Then::Start if course.needs_marker => {
            progress.marker.stage = progress.stage_after(&course);
            Phase::Seal(course)
        }
        Then::Start => Phase::Start(course, progress.start_point()),
        Then::Release | Then::Hold => release(progress, *course),
    }
}

fn release(progress: &mut Progress, course: Course) -> Phase {
    progress.warn_of_surprises(&course);
    let tags_missing = progress.require_tags(&course).err().map(|error| Failure { error, left: Left::Applied });
    Phase::Release(course.undoes.map(|error| Failure { error, left: Left::Restored }).or(tags_missing))
}

fn after_failure(progress: &mut Progress, phase: Phase, error: Error) -> Phase {
    let leave = |error, left| Phase::Leave(Failure { error, left });
    match (phase, error) {
        (Phase::Leave(failure), _) => Phase::Done(Some(failure)),
        (Phase::Release(failure), _) => Phase::Done(failure),
        (Phase::Undo(first) | Phase::Halt(first), Error::TakenOver) => leave(first, Left::ToAnother),
        (Phase::Undo(first) | Phase::Halt(first), error) => leave(first, Left::Unknown(error)),
        (_, Error::TakenOver) => leave(Error::TakenOver, Left::ToAnother),

        // The job has a last output time even if it has never written, and Azure may then refuse to start from it.
        (Phase::Start(course, Start::LastOutput), error) if error.status() == Some(422) => {
            match progress.fallback_start() {
                Some(start) => Phase::Start(course, start),
                None => after_failure(progress, Phase::Start(course, Start::Now), error),
            }
        }
        (phase, error) if phase.undoes().is_some() => {
            let first = phase.undoes().cloned().unwrap_or(Error::Contended);
            match (phase, error) {
                (_, Error::Contended) if progress.may_begin_again() => Phase::Undo(first),
                (Phase::Start(..), error) => leave(first, progress.left_stopped(WhyStopped::RestartFailed(error))),
                (_, error) => leave(first, progress.left_stopped(WhyStopped::UndoFailed(error))),
            }
        }
        (Phase::Write(course), error) if course.keeps_running && refuses_while_running(&error) => {
            progress.refuses_live_changes = true;
            Phase::AwaitTurn
        }
        // A write gets 409 if someone has started the job under us.
        (Phase::Write(_), error) if error.status() == Some(409) && progress.may_begin_again() => Phase::AwaitTurn,
        (_, Error::Contended) if progress.may_begin_again() => Phase::AwaitTurn,

        (Phase::Start(..) | Phase::Verify(_), error) if !progress.ledger.has_begun() => leave(error, Left::AsStarted),
        (Phase::Verify(_), error) => {
            progress.owe_replay();
            Phase::Undo(error)
        }
        (_, error) if !progress.ledger.has_begun() => Phase::Done(Some(Failure { error, left: progress.left_alone() })),
        (_, error) => Phase::Undo(error),
    }
}

/// Whether a change that was tried while the job ran needs a stop after all.
fn refuses_while_running(error: &Error) -> bool {
    let is_scale = matches!(error, Error::Azure(Step::Write(Write::Scale), _));
    error.status() == Some(409) || (is_scale && error.changed_nothing())
}

impl Phase {
    /// The failure that this phase works to undo.
    pub fn undoes(&self) -> Option<&Error> {
        match self {
            Self::Claim(course) | Self::Stop(course) | Self::Mark(course) | Self::Write(course) => {
                course.undoes.as_ref()
            }
            Self::Seal(course) | Self::Start(course, _) => course.undoes.as_ref(),
            _ => None,
        }
    }
}
