//! The machine's transitions, as tables.

use std::time::{Duration, Instant, SystemTime};

use serde_json::json;

use self::Input::*;
use super::step::Step;
use super::*;
use crate::watch::config;
use crate::watch::error::Error;
use crate::watch::report::PlanRecord;
use crate::watch::store::Control;
use crate::watch::task::planner::snapshot::ConditionSnapshot;
use crate::watch::task::summary::summarize;

const THE_PLAN: PlanSelection<'_> = PlanSelection { element: None, id: Some("p") };
const KEY_TASK: &str = r#"condition "consul-kv" { path = "k" }"#;
const GATED_TASK: &str = r#"approval = "always" condition "consul-kv" { path = "k" }"#;
const SERVICES_TASK: &str = r#"condition "services" { names = ["web"] }"#;

#[derive(Clone, Copy, Debug)]
enum Input {
    ConditionRead,
    ConditionFails,
    Disable,
    Enable,
    LockHeld(u64),
    LockElsewhere,
    LockFails,
    LockUnknown,
    Change,
    Wait(u64),
    Slot,
    /// With the value of the task's key.
    SurveyFinds(&'static str),
    SurveyFails,
    RunSucceeds,
    RunPlans,
    RunFails,
    AckSucceeds,
    AckFails,
    Retry,
    Approve,
    Reject,
    Stop,
}

/// A phase, and the inputs that lead a new machine there.
#[derive(Clone)]
struct Start {
    phase: &'static str,
    inputs: Vec<Input>,
}

impl Start {
    fn new() -> Self {
        Self { phase: "Starting", inputs: Vec::new() }
    }

    fn then(&self, inputs: &[Input], phase: &'static str) -> Self {
        Self { phase, inputs: [&self.inputs, inputs].concat() }
    }
}

/// The phase, the input, the next phase, the commands other than lines for the log, and the `phase` that the API then
/// shows.
type Row<'a> = (&'a Start, Input, &'a str, &'a [&'a str], &'a str);

struct Harness {
    machine: Machine,
    now: Instant,
}

impl Harness {
    fn new(task_body: &str, mode: RunMode) -> Self {
        let text = format!("buffer_period {{ min = \"5s\" }}\ntask {{ name = \"t\" module = \"m\" {task_body} }}");
        let task = config::tests::parse(&text).unwrap().tasks.remove(0);
        Self { machine: Machine::new(task.into(), mode), now: Instant::now() }
    }

    /// Gives the machine one input and a tick. Returns the names of the commands, and of the exit if there is one.
    fn give(&mut self, input: Input) -> Vec<&'static str> {
        self.handle(input);
        self.machine.handle_tick(self.now);
        let exit = self.machine.poll_exit(self.now);
        let mut names = Vec::new();
        while let Some(command) = self.machine.poll_command() {
            names.extend(command_name(&command));
        }
        match exit {
            Some(Exit::Success) => names.push("exit 0"),
            Some(Exit::Failure) => names.push("exit 1"),
            None => {}
        }
        names
    }

    fn handle(&mut self, input: Input) {
        let machine = &mut self.machine;
        let now = self.now;
        let error = Error::Refused("it failed".into());
        match input {
            ConditionRead => machine.handle_condition(ConditionStatus::Readable),
            ConditionFails => machine.handle_condition(ConditionStatus::Unreadable(error)),
            Disable => machine.handle_control(&Control { enabled: Some(false), ..Control::default() }),
            Enable => machine.handle_control(&Control::default()),
            LockHeld(acquisition) => machine.handle_lock(Lock::Held { acquisition }),
            LockElsewhere => machine.handle_lock(Lock::Elsewhere { holder: "other".into() }),
            LockFails => machine.handle_lock(Lock::Failed(error)),
            LockUnknown => machine.handle_lock(Lock::Unknown),
            Change => machine.handle_change(now),
            Wait(seconds) => self.now += Duration::from_secs(seconds),
            Slot => machine.handle_slot(now),
            SurveyFinds(value) => {
                let snapshot = match machine.environment.task.services_condition() {
                    Some(_) => ConditionSnapshot::Services(Box::default()),
                    None => ConditionSnapshot::Value { value: json!({ "k": value }), trigger: value.into() },
                };
                let has_states = matches!(machine.phase(), Phase::Leading(leader) if leader.planner.is_some());
                let persisted = if has_states { None } else { Some(Default::default()) };
                machine.handle_survey_success(SurveyFindings { persisted, snapshot }, now);
            }
            SurveyFails => machine.handle_survey_failure(error, now),
            RunSucceeds => machine.handle_run_end("t", &RunResult::Succeeded, now),
            RunPlans => machine.handle_run_end("t", &RunResult::Planned(plan()), now),
            RunFails => machine.handle_run_end("t", &RunResult::Failed(error), now),
            AckSucceeds => machine.handle_acknowledgement_success(),
            AckFails => machine.handle_acknowledgement_failure(error, now),
            Retry => machine.handle_retry_request(None).unwrap(),
            Approve => _ = machine.handle_approval(THE_PLAN).unwrap(),
            Reject => _ = machine.handle_rejection(THE_PLAN).unwrap(),
            Stop => machine.handle_stop(),
        }
    }

    /// For a leader, this is the name of its step.
    fn phase_name(&self) -> &'static str {
        match self.machine.phase() {
            Phase::Starting => "Starting",
            Phase::Paused => "Paused",
            Phase::Contending { .. } => "Contending",
            Phase::Standby { .. } => "Standby",
            Phase::Draining { .. } => "Draining",
            Phase::Leading(leader) => match leader.step {
                Step::NeedsSurvey => "NeedsSurvey",
                Step::Surveying { .. } => "Surveying",
                Step::Working => "Working",
                Step::BackingOff { .. } => "BackingOff",
            },
        }
    }
}

fn plan() -> PlanRecord {
    PlanRecord { id: "p".into(), digest: "the same each time".into(), since: 0, is_rejected: false }
}

fn command_name(command: &Command) -> Option<&'static str> {
    Some(match command {
        Command::RequestLock => "RequestLock",
        Command::ReleaseLock => "ReleaseLock",
        Command::Survey { .. } => "Survey",
        Command::Run { request, .. } => match request.procedure {
            Procedure::Apply => "Apply",
            Procedure::PlanFirst(_) => "PlanFirst",
            Procedure::ApplyApprovedPlan => "ApplyApprovedPlan",
        },
        Command::Acknowledge(_) => "Acknowledge",
        Command::DropPlans { .. } => "DropPlans",
        Command::Record { .. } => "Record",
        Command::Log { .. } => return None,
    })
}

fn check(task_body: &str, mode: RunMode, table: &[Row<'_>]) {
    for &(start, input, next_phase, commands, shown_phase) in table {
        let row = format!("{input:?} after {:?}", start.inputs);
        let mut harness = Harness::new(task_body, mode);
        for earlier in &start.inputs {
            harness.give(*earlier);
        }
        assert_eq!(harness.phase_name(), start.phase, "the phase before {row}");
        assert_eq!(harness.give(input), commands, "the commands for {row}");
        assert_eq!(harness.phase_name(), next_phase, "the phase that follows {row}");
        let summary = summarize(&harness.machine, harness.now, SystemTime::now());
        assert_eq!(json!(summary.phase), shown_phase, "what the API shows for {row}");
    }
}

fn contending() -> Start {
    Start::new().then(&[ConditionRead], "Contending")
}

fn needs_survey() -> Start {
    contending().then(&[LockHeld(1)], "NeedsSurvey")
}

fn surveying() -> Start {
    needs_survey().then(&[Slot], "Surveying")
}

fn running() -> Start {
    surveying().then(&[SurveyFinds("a")], "Working")
}

#[test]
fn getting_and_losing_the_lock() {
    let starting = Start::new();
    let paused = starting.then(&[Disable], "Paused");
    let paused_and_read = paused.then(&[ConditionRead], "Paused");
    let contending = contending();
    let standby = contending.then(&[LockElsewhere], "Standby");
    let running = running();
    let idle = running.then(&[RunSucceeds], "Working");
    let disabled_in_run = running.then(&[Disable], "Working");
    let draining = running.then(&[LockElsewhere], "Draining");
    let draining_with_lock = draining.then(&[LockHeld(2)], "Draining");
    let draining_survey = surveying().then(&[LockUnknown], "Draining");
    #[rustfmt::skip]
    let table: &[Row<'_>] = &[
        (&starting,           ConditionRead,    "Contending",  &["RequestLock"],                        "starting"),
        (&starting,           ConditionFails,   "Starting",    &[],                                     "blocked"),
        (&starting,           LockHeld(1),      "Starting",    &[],                                     "starting"),
        (&starting,           Disable,          "Paused",      &[],                                     "paused"),
        (&paused,             ConditionFails,   "Paused",      &[],                                     "paused"),
        (&paused,             Enable,           "Starting",    &[],                                     "starting"),
        (&paused_and_read,    Enable,           "Contending",  &["RequestLock"],                        "starting"),
        (&contending,         LockHeld(1),      "NeedsSurvey", &[],                                     "queued"),
        (&contending,         LockElsewhere,    "Standby",     &[],                                     "standby"),
        (&contending,         LockFails,        "Contending",  &[],                                     "blocked"),
        (&contending,         Disable,          "Paused",      &["ReleaseLock"],                        "paused"),
        (&standby,            Slot,             "Standby",     &[],                                     "standby"),
        (&standby,            LockHeld(1),      "NeedsSurvey", &[],                                     "queued"),
        (&standby,            LockUnknown,      "Contending",  &[],                                     "starting"),
        (&standby,            Disable,          "Paused",      &["ReleaseLock"],                        "paused"),
        (&idle,               LockHeld(1),      "Working",     &[],                                     "idle"),
        (&idle,               LockHeld(2),      "NeedsSurvey", &["DropPlans"],                          "queued"),
        (&idle,               LockElsewhere,    "Standby",     &["DropPlans"],                          "standby"),
        (&idle,               Disable,          "Paused",      &["ReleaseLock", "DropPlans"],           "paused"),
        (&running,            Disable,          "Working",     &[],                                     "running"),
        (&disabled_in_run,    RunSucceeds,      "Paused",      &["Record", "ReleaseLock", "DropPlans"], "paused"),
        (&running,            LockElsewhere,    "Draining",    &["DropPlans"],                          "standby"),
        (&draining,           LockHeld(2),      "Draining",    &[],                                     "starting"),
        (&draining,           RunFails,         "Standby",     &["Record"],                             "standby"),
        (&draining_with_lock, Slot,             "Draining",    &[],                                     "starting"),
        (&draining_with_lock, RunFails,         "NeedsSurvey", &["Record"],                             "queued"),
        (&draining_survey,    SurveyFinds("a"), "Contending",  &[],                                     "starting"),
    ];
    check(KEY_TASK, RunMode::Follow, table);
}

#[test]
fn surveying_running_and_stopping() {
    let needs_survey = needs_survey();
    let surveying = surveying();
    let backing_off = surveying.then(&[SurveyFails], "BackingOff");
    let backed_off = backing_off.then(&[Wait(1)], "BackingOff");
    let running = running();
    let failed = running.then(&[RunFails], "Working");
    let retry_due = failed.then(&[Wait(1)], "Working");
    let idle = running.then(&[RunSucceeds], "Working");
    let buffering = idle.then(&[Change], "Working");
    let resurveying = buffering.then(&[Wait(5), Slot], "Surveying");
    let changed_in_run = running.then(&[Change, Wait(5)], "NeedsSurvey");
    let stopped_in_survey = surveying.then(&[Stop], "Surveying");
    let stopped_in_run = running.then(&[Stop], "Working");
    #[rustfmt::skip]
    let table: &[Row<'_>] = &[
        (&needs_survey,      Slot,             "Surveying",   &["Survey"],                           "running"),
        (&needs_survey,      ConditionFails,   "NeedsSurvey", &[],                                   "blocked"),
        (&surveying,         Slot,             "Surveying",   &[],                                   "running"),
        (&surveying,         SurveyFinds("a"), "Working",     &["DropPlans", "Apply"],               "running"),
        (&surveying,         SurveyFails,      "BackingOff",  &["Record"],                           "backing_off"),
        (&backing_off,       Slot,             "BackingOff",  &[],                                   "backing_off"),
        (&backing_off,       Retry,            "NeedsSurvey", &[],                                   "queued"),
        (&backed_off,        Slot,             "Surveying",   &["Survey"],                           "running"),
        (&running,           RunSucceeds,      "Working",     &["Record"],                           "idle"),
        (&running,           RunFails,         "Working",     &["Record"],                           "backing_off"),
        (&failed,            Slot,             "Working",     &[],                                   "backing_off"),
        (&failed,            Retry,            "NeedsSurvey", &[],                                   "queued"),
        (&retry_due,         Slot,             "Surveying",   &["Survey"],                           "running"),
        (&idle,              Change,           "Working",     &[],                                   "buffering"),
        (&buffering,         Wait(4),          "Working",     &[],                                   "buffering"),
        (&buffering,         Wait(5),          "NeedsSurvey", &[],                                   "queued"),
        (&resurveying,       SurveyFinds("a"), "Working",     &["DropPlans"],                        "idle"),
        (&resurveying,       SurveyFinds("b"), "Working",     &["DropPlans", "Apply"],               "running"),
        (&changed_in_run,    Slot,             "NeedsSurvey", &[],                                   "running"),
        (&changed_in_run,    RunSucceeds,      "NeedsSurvey", &["Record"],                           "queued"),
        (&idle,              Stop,             "Working",     &["DropPlans", "exit 0"],              "idle"),
        (&stopped_in_survey, SurveyFinds("a"), "Working",     &["DropPlans", "DropPlans", "exit 0"], "idle"),
        (&running,           Stop,             "Working",     &[],                                   "running"),
        (&stopped_in_run,    RunSucceeds,      "Working",     &["Record", "DropPlans", "exit 0"],    "idle"),
    ];
    check(KEY_TASK, RunMode::Follow, table);
}

#[test]
fn waiting_for_approval() {
    let surveying = surveying();
    let planning = running();
    let planned = planning.then(&[RunPlans], "Working");
    let resurveying = planned.then(&[Change, Wait(5), Slot], "Surveying");
    let approved = planned.then(&[Approve, Slot], "Surveying");
    let rejected = planned.then(&[Reject], "Working");
    let planning_again = rejected.then(&[Change, Wait(5), Slot, SurveyFinds("b")], "Working");
    let retried = rejected.then(&[Retry, Slot, SurveyFinds("a")], "Working");
    #[rustfmt::skip]
    let table: &[Row<'_>] = &[
        (&surveying,   SurveyFinds("a"), "Working",     &["DropPlans", "PlanFirst"],         "running"),
        (&planning,    RunPlans,         "Working",     &["Record"],                         "awaiting_approval"),
        (&planned,     Slot,             "Working",     &[],                                 "awaiting_approval"),
        (&planned,     Approve,          "NeedsSurvey", &[],                                 "queued"),
        (&resurveying, SurveyFinds("a"), "Working",     &["DropPlans"],                      "awaiting_approval"),
        (&resurveying, SurveyFinds("b"), "Working",     &["DropPlans", "PlanFirst"],         "running"),
        (&approved,    SurveyFinds("a"), "Working",     &["DropPlans", "ApplyApprovedPlan"], "running"),
        (&approved,    SurveyFinds("b"), "Working",     &["DropPlans", "PlanFirst"],         "running"),
        (&planned,     Reject,           "Working",     &[],                                 "rejected"),
        (&rejected,    Slot,             "Working",     &[],                                 "rejected"),
        (&planning_again, RunPlans,      "Working",     &["Record"],                         "rejected"),
        (&retried,     RunPlans,         "Working",     &["Record"],                         "awaiting_approval"),
    ];
    check(GATED_TASK, RunMode::Follow, table);
}

#[test]
fn acknowledging() {
    let surveying = surveying();
    let acknowledging = running().then(&[RunSucceeds], "Working");
    let disabled = acknowledging.then(&[Disable], "Working");
    let draining = acknowledging.then(&[LockElsewhere], "Draining");
    #[rustfmt::skip]
    let table: &[Row<'_>] = &[
        (&surveying,     SurveyFinds(""), "Working",    &["DropPlans", "Apply", "Acknowledge"], "running"),
        (&acknowledging, AckSucceeds,     "Working",    &[],                                    "idle"),
        (&acknowledging, AckFails,        "BackingOff", &["Record"],                            "backing_off"),
        (&acknowledging, Disable,         "Working",    &[],                                    "paused"),
        (&disabled,      AckSucceeds,     "Paused",     &["ReleaseLock", "DropPlans"],          "paused"),
        (&draining,      AckSucceeds,     "Standby",    &[],                                    "standby"),
    ];
    check(SERVICES_TASK, RunMode::Follow, table);
}

#[test]
fn ending_with_once() {
    let starting = Start::new();
    let paused = starting.then(&[Disable], "Paused");
    let contending = contending();
    let surveying = surveying();
    let running = running();
    #[rustfmt::skip]
    let table: &[Row<'_>] = &[
        (&starting,   ConditionFails, "Starting",   &["exit 1"],                        "blocked"),
        (&paused,     ConditionRead,  "Paused",     &["exit 0"],                        "paused"),
        (&contending, LockElsewhere,  "Standby",    &[],                                "standby"),
        (&contending, LockFails,      "Contending", &["exit 1"],                        "blocked"),
        (&contending, Stop,           "Contending", &["exit 1"],                        "starting"),
        (&surveying,  SurveyFails,    "BackingOff", &["Record", "exit 1"],              "backing_off"),
        (&running,    RunSucceeds,    "Working",    &["Record", "DropPlans", "exit 0"], "idle"),
        (&running,    RunFails,       "Working",    &["Record", "DropPlans", "exit 1"], "backing_off"),
        (&running,    RunPlans,       "Working",    &["Record", "DropPlans", "exit 1"], "awaiting_approval"),
    ];
    check(GATED_TASK, RunMode::Once, table);
}
