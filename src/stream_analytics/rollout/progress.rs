//! What a rollout knows so far, and the decisions that follow from it. Pure.

use super::course::{Course, Then};
use super::goal::{Goal, Purpose};
use super::health::Baseline;
use super::ledger::Ledger;
use super::marker::{Added, Marker, Stage};
use super::outcome::{Failure, Left, Warning, WhyStopped};
use super::plan::{RolloutPlan, plan};
use super::policy::Policy;
use super::rescue::Standing;
use super::status::{MarkerSeen, Status, left_children};
use crate::stream_analytics::arm::observe::observe;
use crate::stream_analytics::arm::{Live, Start};
use crate::stream_analytics::error::{Error, Refusal, Step, StopReason};
use crate::stream_analytics::id::JobId;
use crate::stream_analytics::schema::field::Class;
use crate::stream_analytics::schema::job::TAGS;
use crate::stream_analytics::spec::change::{Change, Write};
use crate::stream_analytics::spec::rebase::rebase;
use crate::stream_analytics::spec::roles::may_be_missing_role;
use crate::stream_analytics::spec::{Attribute, Spec};

/// How often to begin again when someone else gets in between.
const TURNS: usize = 5;

pub struct Progress {
    pub goal: Goal,
    pub id: JobId,
    /// The job as last read.
    pub job: Live,
    /// What our marker says, or is about to.
    pub marker: Marker,
    pub ledger: Ledger,
    pub warnings: Vec<Warning>,
    pub baseline: Baseline,
    pub granted: Vec<String>,
    /// Until this Unix time, a refusal may only mean that a new role does not work yet.
    pub roles_work_by: u64,
    pub refuses_live_changes: bool,
    /// Our stop may have met a later run than the one that we saw, so a start is owed whatever the job shows.
    pub has_sent_stop: bool,
    /// The job was at rest under this rollout's marker.
    pub has_held_at_rest: bool,
    /// The marker of an unfinished apply that this one takes over from.
    earlier: Option<Marker>,
    /// Where the slowest output stood before the writes, if Azure said.
    slowest_at_stop: Option<String>,
    turns: usize,
}

/// What to do about a failure, once the job has been read.
pub enum Recovery {
    /// The job is whole and runs, so the marker can go.
    Release(Left),
    /// The marker stays, for the next apply.
    Leave(Left),
    /// The job runs with half a change.
    Halt,
    Undo(Box<Course>),
}

impl Progress {
    /// `marker` says who we are.
    pub fn new(id: JobId, goal: Goal, marker: Marker) -> Self {
        Self {
            ledger: Ledger::new(&goal.old),
            goal,
            id,
            job: Live::default(),
            marker,
            warnings: Vec::new(),
            baseline: Baseline::default(),
            granted: Vec::new(),
            roles_work_by: 0,
            refuses_live_changes: false,
            has_sent_stop: false,
            has_held_at_rest: false,
            earlier: None,
            slowest_at_stop: None,
            turns: 1,
        }
    }

    /// Counts a new beginning, unless there have been too many.
    pub fn may_begin_again(&mut self) -> bool {
        self.turns += 1;
        self.turns <= TURNS
    }

    fn earlier_stage(&self) -> Stage {
        self.earlier.as_ref().map_or(Stage::Untouched, |earlier| earlier.stage)
    }

    /// Our marker carries on what an unfinished one says. Returns whether there is one.
    fn inherit(&mut self, note: Option<Marker>) -> Result<bool, Refusal> {
        let us = Marker { holder: self.marker.holder.clone(), apply: self.marker.apply.clone(), ..Marker::default() };
        let unfinished = Marker::unfinished(&self.job, note)?;
        match &unfinished {
            Some(found) if found.apply == us.apply => self.marker = found.clone(),
            Some(found) => {
                let added = if found.holder == us.holder { found.added.clone() } else { Added::default() };
                self.marker = Marker { holder: us.holder, apply: us.apply, added, ..found.clone() };
                self.earlier = Some(found.clone());
            }
            None if self.has_held_at_rest => {}
            None => (self.marker, self.earlier) = (us, None),
        }
        self.marker.was_running |= self.has_sent_stop;
        if self.job.state().is_running() {
            (self.marker.was_running, self.marker.resume_from, self.marker.must_replay) = (true, None, false);
        }
        Ok(unfinished.is_some())
    }

    /// The way to the goal from the job as it is, at our turn. `None` if it is there.
    pub fn choose_course(&mut self, note: Option<Marker>, now: u64) -> Result<Option<Box<Course>>, Refusal> {
        let is_ours = note.as_ref().is_some_and(|note| note.apply == self.marker.apply);
        if matches!(self.goal.purpose, Purpose::Restore)
            && !is_ours
            && Standing::of(&self.job, note.clone(), now)? != Standing::OwedStart
        {
            return Ok(None);
        }
        let is_marked = self.inherit(note)? || self.job.marker_tag().is_some() || self.has_sent_stop;
        let (current, target) = self.current_and_target()?;
        let Some(plan) = self.plan(&current, &target, is_marked)? else { return Ok(None) };
        let starting = |then_start| if then_start { Then::Start } else { Then::Release };
        let opens_window = matches!(self.goal.purpose, Purpose::OpenWindow);
        let course = match plan {
            RolloutPlan::Nothing if self.goal.roles.is_empty() => return Ok(None),
            RolloutPlan::Nothing => {
                Course { needs_marker: false, ..Course::new(current, target, Change::default(), Then::Release) }
            }
            RolloutPlan::WhileRunning(change) => {
                let course = Course::new(current, target, change, Then::Release);
                Course { keeps_running: true, needs_marker: course.alters_job(), ..course }
            }
            RolloutPlan::WhileStopped { change, .. } | RolloutPlan::Restart { change, .. } if opens_window => {
                Course::new(current, target, change, Then::Hold)
            }
            RolloutPlan::WhileStopped { change, then_start } => {
                let course = Course::new(current, target, change, starting(then_start));
                Course { needs_marker: is_marked || course.alters_job(), ..course }
            }
            RolloutPlan::Restart { change, then_start, .. } => {
                Course::new(current, target, change, starting(then_start))
            }
        };
        let awaits_roles = !self.goal.roles.is_empty()
            || (matches!(self.goal.purpose, Purpose::Schedule(_)) && course.then == Then::Start);
        Ok(Some(Box::new(if awaits_roles { course.with_granting() } else { course })))
    }

    /// The target is the planned change and no more, unless the plan has promised to finish another apply's.
    fn current_and_target(&self) -> Result<(Spec, Spec), Refusal> {
        let Goal { old, new, purpose, .. } = &self.goal;
        let current = observe(&self.id, &self.ledger.basis(), &self.job);
        let planned = rebase(old, new, &current);
        let Some(earlier) = self.earlier.as_ref().filter(|earlier| earlier.stage == Stage::Writing) else {
            return Ok((current, planned));
        };
        let is_anothers = earlier.holder != self.marker.holder;
        let shown = match purpose {
            Purpose::Update(shown) => shown,
            // Release 0.1.0 wrote the same marker for a window as for a change.
            Purpose::OpenWindow | Purpose::CloseWindow if is_anothers && !earlier.apply.is_empty() => {
                return Err(Refusal::HalfChangedByAnother);
            }
            Purpose::Schedule(_) => return Err(Refusal::HalfChangedByAnother),
            _ => return Ok((current, planned)),
        };
        if is_anothers
            && self.job.children().any(|id| !old.children.contains_key(&id) && !new.children.contains_key(&id))
        {
            return Err(Refusal::HalfChangedByAnother);
        }
        let (left, are_ours) = left_children(earlier, &self.marker.holder, &current, &self.job);
        let current = observe(&self.id, &current.naming(left.into_iter().filter(|_| are_ours)), &self.job);
        let mut whole = new.clone();
        whole.settings.set(&TAGS, planned[&TAGS].clone());
        let plan_saw_it = shown.marker.as_ref().is_some_and(|seen| seen.apply == earlier.apply);
        let has_unplanned_child =
            current.children.keys().any(|id| !old.children.contains_key(id) && !new.children.contains_key(id));
        if !plan_saw_it && (has_unplanned_child || Change::between(&planned, &whole).class() > Class::None) {
            return Err(Refusal::HalfChangedSincePlan);
        }
        Ok((current, whole))
    }

    /// Asks the planner, with the policy that the purpose amounts to.
    fn plan(&self, current: &Spec, target: &Spec, is_marked: bool) -> Result<Option<RolloutPlan>, Refusal> {
        let (running, was_running, own) = (self.job.state().is_running(), self.marker.was_running, &self.goal.policy);
        let seen = MarkerSeen {
            owes_start: was_running,
            earlier_apply_left_writes: self.earlier_stage() != Stage::Untouched,
            ..MarkerSeen::default()
        };
        let status = Status {
            marker: Some(seen).filter(|_| is_marked),
            refuses_live_changes: self.refuses_live_changes,
            ..Status::of(&self.job)
        };
        let ending = |run_state| Policy { run_state: Some(run_state), ..Policy::default() };
        let policy = match &self.goal.purpose {
            Purpose::Create => ending(own.runs_after_apply(false)),
            // We have stopped it once, so whoever started it again must not keep half a change running.
            Purpose::Update(_) if self.has_held_at_rest => ending(own.runs_after_apply(was_running)),
            Purpose::Update(shown) if !was_running && !self.plan_showed_start(shown) => ending(false),
            Purpose::Update(_) => own.clone(),
            // A job that a person stopped gets no marker: nothing is owed, and azurerm would see a changed tag.
            Purpose::OpenWindow if !was_running => return Ok(None),
            Purpose::OpenWindow if running => own.permit_stop(&self.id, &StopReason::Action).map(|()| ending(false))?,
            Purpose::OpenWindow => ending(false),
            Purpose::CloseWindow => ending(running || (was_running && own.runs_after_apply(true))),
            Purpose::Unschedule if running => {
                own.permit_stop(&self.id, &StopReason::Unschedule).map(|()| ending(false))?
            }
            Purpose::Unschedule => return Ok(None),
            Purpose::Start(Some(Start::At(_))) | Purpose::Schedule(Some(_)) if running => {
                own.permit_stop(&self.id, &StopReason::Replay)?;
                let (change, reason) = (Change::default(), StopReason::Replay);
                return Ok(Some(RolloutPlan::Restart { change, reason, certain: true, then_start: true }));
            }
            Purpose::Start(_) | Purpose::Schedule(_) | Purpose::Restore => ending(true),
        };
        let plan = plan(&self.id, current, target, &status, &policy)?;
        if let (RolloutPlan::Restart { .. }, Purpose::Update(shown)) = (&plan, &self.goal.purpose)
            && !(shown.running || shown.uncertain || shown.owes_start() || self.has_held_at_rest)
        {
            return Err(Refusal::StartedSincePlan);
        }
        Ok(Some(plan))
    }

    /// A change that was to be made while the job ran does not start it if a person has stopped it since.
    fn plan_showed_start(&self, shown: &Status) -> bool {
        let Goal { old, new, policy, .. } = &self.goal;
        !matches!(plan(&self.id, old, new, shown, policy), Ok(RolloutPlan::WhileRunning(_) | RolloutPlan::Nothing))
    }

    pub fn prepare_claim(&mut self, course: Box<Course>) -> Box<Course> {
        self.ledger.begin(&course.current, &self.job);
        self.marker.run = self.job.run();
        self.marker.ends_stopped = course.then == Then::Release && !course.keeps_running;
        course
    }

    pub fn prepare_stop(&mut self, course: Box<Course>) -> Box<Course> {
        self.has_sent_stop = true;
        course
    }

    /// Notes in the marker what must be known before the first write to a job at rest.
    pub fn prepare_writes(&mut self, course: Box<Course>) -> Box<Course> {
        self.has_held_at_rest = true;
        self.slowest_at_stop = self.job.slowest_output_time().map(String::from);
        if self.marker.resume_from.is_none() {
            self.marker.resume_from = self.job.slowest_output_time().or(self.job.start_time()).map(String::from);
        }
        if course.then == Then::Hold {
            self.marker.stage = Stage::Open;
        } else if course.alters_job() {
            self.marker.stage = Stage::Writing;
        }
        for id in course.target.children.keys().filter(|id| !self.job.has(id)) {
            self.marker.added.insert(id);
        }
        course
    }

    /// What the job still lacks of `course`'s target, tags aside, if anything.
    pub fn lacking(&self, course: &Course) -> Option<Change> {
        if course.keeps_running || !course.alters_job() {
            return None;
        }
        let basis = course.target.naming(course.current.children.keys().cloned());
        let mut found = observe(&self.id, &basis, &self.job);
        found.settings.set(&TAGS, course.target[&TAGS].clone());
        Some(Change::between(&found, &course.target)).filter(|lacking| !lacking.writes.is_empty())
    }

    /// Tags are no reason to keep a job down, so they are looked at last.
    fn require_tags(&self, course: &Course) -> Result<(), Error> {
        let tags = self.job.tags();
        let is_missing = |write: &Write| match write {
            Write::Tags(changes) => changes.iter().any(|(name, value)| tags.get(name) != value.as_ref()),
            _ => false,
        };
        if course.change.writes.iter().any(is_missing) {
            Err(Error::NotTaken(vec![Attribute::Setting(&TAGS)]))
        } else {
            Ok(())
        }
    }

    /// Where the job left off, unless the goal says otherwise.
    pub fn start_point(&mut self) -> Start {
        if let Some(start) = self.goal.purpose.given_start() {
            return start.clone();
        }
        match &self.marker.resume_from {
            Some(from) if self.marker.must_replay => Start::At(from.clone()),
            _ if self.job.last_output_time().is_some() => Start::LastOutput,
            _ => self.fallback_start().unwrap_or(match &self.goal.first_start {
                Start::LastOutput => Start::Now,
                first => first.clone(),
            }),
        }
    }

    /// For a job of whose last output Azure has no record. `None` if it has never run.
    pub fn fallback_start(&mut self) -> Option<Start> {
        if self.goal.purpose.given_start().is_some() {
            return None;
        }
        let from = self.marker.resume_from.clone().or(self.job.start_time().map(String::from))?;
        self.warnings.push(Warning::Replays(from.clone()));
        Some(Start::At(from))
    }

    /// The version that has failed took events from `start` on, so its successor must go over them again.
    pub fn owe_replay(&mut self, start: &Start, error: Error) -> Error {
        let from = match start {
            Start::At(time) => Some(time.clone()),
            Start::Now | Start::LastOutput => self.slowest_at_stop.clone().or(self.job.start_time().map(String::from)),
        };
        if from.is_some() {
            (self.marker.resume_from, self.marker.must_replay) = (from, true);
        }
        error
    }

    pub fn owes_start_after_failure(&self) -> bool {
        matches!(self.goal.purpose, Purpose::Update(_) | Purpose::OpenWindow)
            && self.goal.policy.runs_after_failure(self.marker.was_running)
    }

    /// The failure, if any, of a course that has come to its end.
    pub fn conclude(&mut self, course: Course) -> Option<Failure> {
        self.warn_of_surprises(&course);
        let tags_missing = self.require_tags(&course).err().map(|error| Failure { error, left: Left::Applied });
        course.undoes.map(|error| Failure { error, left: Left::Restored }).or(tags_missing)
    }

    /// Whether a change that was tried while the job ran was refused for that reason.
    pub fn needs_stop_after_all(&mut self, error: &Error) -> bool {
        let is_scale = matches!(error, Error::Azure(Step::Write(Write::Scale), _));
        self.refuses_live_changes = error.status() == Some(409) || (is_scale && error.changed_nothing());
        self.refuses_live_changes
    }

    fn warn_of_surprises(&mut self, course: &Course) {
        let (state, earlier_principal) = (self.job.state(), course.template.as_ref().and_then(Live::principal));
        if earlier_principal.is_some_and(|principal| Some(principal) != self.job.principal()) {
            self.warnings.push(Warning::NewPrincipal);
        }
        if let Purpose::Update(shown) = &self.goal.purpose
            && (shown.running || state.is_failed())
            && state.is_at_rest()
            && self.goal.policy.runs_after_apply(true)
        {
            self.warnings.push(Warning::NotStarted(state.0));
        }
    }

    pub fn may_lack_role(&self, error: &Error, now: u64) -> bool {
        let is_ours = error.cause().is_some_and(|cause| cause.code() == "AuthorizationFailed");
        now < self.roles_work_by && !is_ours && may_be_missing_role(&error.to_string())
    }

    pub fn has_taken_job_down(&self, error: &Error) -> bool {
        self.has_held_at_rest
            || matches!(error, Error::Azure(Step::Write(Write::Scale), _) | Error::WrongState(..) | Error::TimedOut(_))
    }

    pub fn left_alone(&self) -> Left {
        if self.job.guid().is_some() && self.job.state().is_running() { Left::NotStopped } else { Left::Untouched }
    }

    pub fn left_stopped(&self, why: WhyStopped) -> Left {
        Left::Stopped { why, was_running: self.marker.was_running }
    }

    pub fn choose_recovery(&mut self, error: &Error) -> Recovery {
        let (state, (original, undo)) = (self.job.state(), self.ledger.undo(&self.goal.new));
        let touched = !undo.writes.is_empty();
        let stop_may_follow =
            matches!(error, Error::TimedOut(Step::Stop) | Error::Interrupted) && self.marker.run == self.job.run();
        if state.is_passing() {
            return Recovery::Leave(Left::Passing(state.0));
        } else if state.is_running() {
            return match self.marker.stage {
                stage if matches!(error, Error::Unhealthy(_)) || (stage == Stage::Writing && touched) => {
                    if self.may_begin_again() {
                        Recovery::Halt
                    } else {
                        Recovery::Leave(Left::Unknown(Error::Contended))
                    }
                }
                _ if touched => Recovery::Release(Left::RunningChanged),
                _ if stop_may_follow => Recovery::Leave(Left::Passing(state.0)),
                _ => Recovery::Release(Left::RunningUnchanged),
            };
        }
        let is_known = |found: &Marker| {
            found.apply == self.marker.apply
                || self.earlier.as_ref().is_some_and(|earlier| earlier.apply == found.apply)
        };
        if Marker::on(&self.job).is_ok_and(|found| found.is_some_and(|found| !is_known(&found))) {
            return Recovery::Leave(Left::ToAnother);
        }
        if !touched && self.marker.stage == Stage::Writing {
            self.marker.stage = self.earlier_stage();
        }
        let why = if !self.owes_start_after_failure() {
            if matches!(self.goal.purpose, Purpose::Update(_)) { WhyStopped::Policy } else { WhyStopped::StartFailed }
        } else if self.earlier_stage() > Stage::Whole || (self.earlier_stage() == Stage::Whole && touched) {
            WhyStopped::EarlierApplyLeftWrites
        } else {
            match self.ledger.require_undoable(&original, &undo, &self.job) {
                Err(refusal) => WhyStopped::UndoFailed(refusal.into()),
                Ok(template) => {
                    self.marker.ends_stopped = false;
                    let course = Course::new(self.ledger.basis(), original, undo, Then::Start);
                    return Recovery::Undo(Box::new(Course {
                        template: Some(template),
                        undoes: Some(error.clone()),
                        ..course
                    }));
                }
            }
        };
        Recovery::Leave(self.left_stopped(why))
    }

    /// The job has all of `course`'s target.
    pub fn prepare_seal(&mut self, course: Box<Course>) -> Box<Course> {
        self.marker.stage =
            if course.undoes.is_some() { self.earlier_stage() } else { self.marker.stage.min(Stage::Whole) };
        course
    }
}
