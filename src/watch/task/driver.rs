//! Tells a task's machine what happens, and carries out its commands. It decides nothing.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use tokio::sync::{AcquireError, OwnedSemaphorePermit, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until};
use tokio_util::sync::DropGuard;

use super::log::{self, OperationRecord};
use super::machine::{
    Acknowledgement, Command, ConditionStatus, DriftCheckResult, Exit, Lock, Machine, PlanSelection, RunMode,
    RunRequest, RunResult, SurveyRequest,
};
use super::planner::unit::Unit;
use super::summary::summarize;
use super::survey::Survey;
use super::{drift_check, run, survey};
use crate::events::journal::Journal;
use crate::watch::config::{Isolation, Task};
use crate::watch::context::{Context, LeaderRequest, TaskHandle};
use crate::watch::error::Error;
use crate::watch::report::Run;
use crate::watch::sharing::{LeaderCommand, PlanIds};
use crate::watch::store::{LockRequest, LockStatus, Store};
use crate::watch::terraform::{Folder, RunLimits};

/// In a burst of isolated elements, the next acknowledgement then covers several runs.
const PAUSE_AFTER_ACKNOWLEDGEMENT: Duration = Duration::from_millis(250);

type Slot = OwnedSemaphorePermit;
type SlotRequest = BoxFuture<'static, Result<Slot, AcquireError>>;

struct Driver {
    context: Arc<Context>,
    handle: Arc<TaskHandle>,
    machine: Machine,
    lock: Option<RequestedLock>,
    /// The folder that the last survey prepared or used.
    folder: Option<Arc<Folder>>,
    /// The journal that the last survey read.
    journal: Option<Journal>,
    operations: JoinSet<EndedOperation>,
    drift_check: Option<StartedDriftCheck>,
}

/// Dropping it abandons the check.
struct StartedDriftCheck {
    unit: Arc<Unit>,
    _abandon: DropGuard,
}

/// Dropping it releases the lock.
struct RequestedLock {
    request: Arc<LockRequest>,
    status: watch::Receiver<LockStatus>,
}

enum EndedOperation {
    Survey {
        began: SystemTime,
        result: Result<Survey, Error>,
        slot: Slot,
    },
    Run {
        workspace: String,
        result: RunResult,
        record: OperationRecord,
    },
    Acknowledgement(Result<(), Error>),
    /// The result is `None` if the check was abandoned.
    DriftCheck {
        unit: Arc<Unit>,
        result: Option<(DriftCheckResult, OperationRecord)>,
    },
}

/// What came with the machine's latest input, for the commands that follow from it. What they do not use is dropped.
#[derive(Default)]
struct CommandResources {
    slot: Option<Slot>,
    record: Option<OperationRecord>,
}

/// Returns when the handle is stopped and its runs have ended, or with `-once` when there is nothing more to do. The
/// result is false if `-once` was stopped, or left something that failed or waits for approval.
pub async fn drive(
    context: Arc<Context>,
    handle: Arc<TaskHandle>,
    mut requests: mpsc::Receiver<LeaderRequest>,
) -> bool {
    let mut control = handle.control.subscribe();
    let mut condition_status = handle.feed.last_read.subscribe();
    let mut safety = handle.stats.safety.subscribe();
    let mut changes = handle.feed.last_change.subscribe();
    let mut driver = Driver::new(context, handle.clone());
    let mut slot_request: Option<SlotRequest> = None;
    loop {
        let now = current_time();
        driver.synchronize(now);
        if let Some(exit) = driver.machine.poll_exit(now) {
            driver.carry_out_commands(CommandResources::default());
            // The lock is still held, so the next leader is sure to find this.
            handle.publisher.flush().await;
            // Only an abandoned check for drift can be left, and its Terraform must not outlive the watcher.
            driver.operations.join_all().await;
            return exit == Exit::Success;
        }
        // The request is kept from one turn of the loop to the next, or the task would lose its place in the queue for
        // slots.
        if !driver.machine.poll_wants_slot(now) {
            slot_request = None;
        } else if slot_request.is_none() {
            slot_request = Some(driver.context.slots.clone().acquire_owned().boxed());
        }
        let is_stopping = driver.machine.environment().mode.is_stopping();
        let deadline = OptionFuture::from(driver.machine.poll_deadline(now).map(|time| sleep_until(time.into())));
        let lock_change = OptionFuture::from(driver.lock.as_mut().map(|lock| lock.status.changed()));
        // An empty branch only wakes the loop, as `synchronize` passes on the new value.
        tokio::select! {
            biased;
            () = handle.stop.cancelled(), if !is_stopping => driver.machine.handle_stop(),
            Some(_) = lock_change => {}
            _ = control.changed() => {}
            _ = condition_status.changed() => {}
            _ = safety.changed() => {}
            _ = changes.changed() => driver.machine.handle_change((*changes.borrow_and_update()).into_std()),
            Some(joined) = driver.operations.join_next() => match joined {
                Ok(operation) => driver.report_ended_operation(operation),
                Err(error) => std::panic::resume_unwind(error.into_panic()),
            },
            Some((request, reply)) = requests.recv() => {
                // The operator may have stopped waiting for the answer.
                _ = reply.send(driver.pass_on_request(&request));
            }
            Some(Ok(slot)) = OptionFuture::from(slot_request.as_mut()) => {
                slot_request = None;
                driver.machine.handle_slot(current_time());
                driver.carry_out_commands(CommandResources { slot: Some(slot), record: None });
            }
            Some(()) = deadline => {}
        }
    }
}

/// The time on the clock that `sleep_until` uses.
fn current_time() -> Instant {
    tokio::time::Instant::now().into_std()
}

// Input for the machine.
impl Driver {
    fn new(context: Arc<Context>, handle: Arc<TaskHandle>) -> Self {
        let mode = if context.keeps_running { RunMode::Follow } else { RunMode::Once };
        let machine = Machine::new(handle.task.clone(), mode);
        Self {
            context,
            handle,
            machine,
            lock: None,
            folder: None,
            journal: None,
            operations: JoinSet::new(),
            drift_check: None,
        }
    }

    /// Gives the machine the latest control, condition, safety, lock and time, and publishes its summary.
    fn synchronize(&mut self, now: Instant) {
        self.machine.handle_control(&self.handle.control.borrow());
        let condition = match self.handle.feed.last_read.borrow().clone() {
            None => ConditionStatus::NotReadYet,
            Some(Ok(())) => ConditionStatus::Readable,
            Some(Err(error)) => ConditionStatus::Unreadable(error),
        };
        self.machine.handle_condition(condition);
        self.machine.handle_safety(&self.handle.stats.safety.borrow());
        if let Some(lock) = &mut self.lock {
            self.machine.handle_lock(match lock.status.borrow_and_update().clone() {
                LockStatus::Unknown => Lock::Unknown,
                LockStatus::Held(acquisition) => Lock::Held { acquisition },
                LockStatus::HeldByOther(holder) => Lock::Elsewhere { holder },
                LockStatus::Failed(error) => Lock::Failed(error),
            });
        }
        self.machine.handle_tick(now);
        self.start_or_abandon_drift_check();
        self.carry_out_commands(CommandResources::default());
        self.handle.stats.summary.send_replace(summarize(&self.machine, now, SystemTime::now()));
    }

    fn pass_on_request(&mut self, request: &LeaderCommand) -> Result<PlanIds, Error> {
        self.synchronize(current_time());
        let mut plans = PlanIds::new();
        match request {
            LeaderCommand::Run { element } => self.machine.handle_run_request(element.as_deref())?,
            LeaderCommand::Retry { element } => self.machine.handle_retry_request(element.as_deref())?,
            LeaderCommand::Approve { element, plan } => {
                plans =
                    self.machine.handle_approval(PlanSelection { element: element.as_deref(), id: plan.as_deref() })?;
            }
            LeaderCommand::Reject { element, plan } => {
                plans = self
                    .machine
                    .handle_rejection(PlanSelection { element: element.as_deref(), id: plan.as_deref() })?;
            }
        }
        // The summary must show the request's effect before the operator has the answer.
        self.synchronize(current_time());
        Ok(plans)
    }

    fn report_ended_operation(&mut self, operation: EndedOperation) {
        let now = current_time();
        let mut resources = CommandResources::default();
        match operation {
            EndedOperation::Survey { result: Ok(survey), slot, .. } => {
                self.folder = Some(survey.folder);
                self.journal = survey.journal;
                resources.slot = Some(slot);
                self.machine.handle_survey_success(survey.findings, now);
            }
            EndedOperation::Survey { result: Err(error), began, .. } => {
                resources.record = Some(failure_record(began, &error));
                self.machine.handle_survey_failure(error, now);
            }
            EndedOperation::Run { workspace, result, record } => {
                resources.record = Some(record);
                self.machine.handle_run_end(&workspace, &result, now);
            }
            EndedOperation::DriftCheck { unit, result } => {
                let is_still_wanted = self.machine.poll_drift_check().is_some_and(|wanted| Arc::ptr_eq(wanted, &unit));
                if is_still_wanted && let Some((result, record)) = result {
                    resources.record = Some(record);
                    self.machine.handle_drift_check_end(result, now);
                }
            }
            EndedOperation::Acknowledgement(Ok(())) => self.machine.handle_acknowledgement_success(),
            EndedOperation::Acknowledgement(Err(error)) => {
                resources.record = Some(failure_record(SystemTime::now(), &error));
                self.machine.handle_acknowledgement_failure(error, now);
            }
        }
        self.carry_out_commands(resources);
    }
}

// The machine's commands.
impl Driver {
    fn carry_out_commands(&mut self, mut resources: CommandResources) {
        while let Some(command) = self.machine.poll_command() {
            match command {
                Command::RequestLock => self.request_lock(),
                Command::ReleaseLock => self.lock = None,
                Command::Survey { acquisition, request } => {
                    let slot = resources.slot.take().expect("a survey begins only with a slot");
                    self.start_survey(request, self.run_limits(acquisition), slot);
                }
                Command::Run { acquisition, request } => {
                    let slot = resources.slot.take().expect("a run begins only with a slot");
                    self.start_run(request, self.run_limits(acquisition), slot);
                }
                Command::Acknowledge(acknowledgement) => self.start_acknowledgement(acknowledgement),
                Command::DropPlans { keep } => {
                    if let Some(folder) = &self.folder {
                        folder.delete_plans_except(&keep);
                    }
                }
                Command::Record { notice, keep } => {
                    let record = resources.record.take().expect("only an operation that has just ended is recorded");
                    log::write_record(&self.context, &self.handle, record, notice, &keep);
                }
                Command::Log { level, element, message } => {
                    log::write_line(&self.handle.task.name, level, element.as_deref(), &message);
                }
            }
        }
    }

    fn request_lock(&mut self) {
        let Some(locks) = &self.context.locks else { return };
        let request = locks.request_lock(&self.handle.task.storage_name);
        let mut status = request.status.subscribe();
        // The request may be shared with the task's previous driver, and so have a status already.
        status.mark_changed();
        self.lock = Some(RequestedLock { request, status });
    }

    fn run_limits(&self, acquisition: u64) -> RunLimits {
        let lock = self.lock.as_ref().map(|lock| (lock.request.clone(), acquisition));
        RunLimits { lock, ..run::limits_without_lock(&self.context, &self.handle.task) }
    }

    fn start_survey(&mut self, request: SurveyRequest, limits: RunLimits, slot: Slot) {
        let context = self.context.clone();
        let handle = self.handle.clone();
        let folder = self.folder.clone();
        let began = SystemTime::now();
        self.operations.spawn(async move {
            let result = survey::survey(&context, &handle, folder, &limits, request).await;
            EndedOperation::Survey { began, result, slot }
        });
    }

    fn start_run(&mut self, request: RunRequest, limits: RunLimits, slot: Slot) {
        let context = self.context.clone();
        let handle = self.handle.clone();
        let folder = self.folder.clone().expect("a run begins only after a survey has prepared the folder");
        self.operations.spawn(async move {
            let (result, record) = run::run(&context, &handle, &folder, &limits, &request).await;
            drop(slot);
            EndedOperation::Run { workspace: request.unit.workspace.clone(), result, record }
        });
    }

    fn start_or_abandon_drift_check(&mut self) {
        let Some(unit) = self.machine.poll_drift_check().cloned() else {
            self.drift_check = None;
            return;
        };
        if self.drift_check.as_ref().is_some_and(|started| Arc::ptr_eq(&started.unit, &unit)) {
            return;
        }
        let context = self.context.clone();
        let task = self.handle.task.clone();
        let folder = self.folder.clone().expect("a check begins only after a survey has prepared the folder");
        let abandon = context.interrupt.child_token();
        self.drift_check = Some(StartedDriftCheck { unit: unit.clone(), _abandon: abandon.clone().drop_guard() });
        self.operations.spawn(async move {
            let result = drift_check::check(&context, &task, &folder, &unit, abandon).await;
            EndedOperation::DriftCheck { unit, result }
        });
    }

    fn start_acknowledgement(&mut self, acknowledgement: Acknowledgement) {
        let store = self.context.store.clone();
        let task = self.handle.task.clone();
        let journal = self.journal.clone().expect("entries are acknowledged only after a survey has read the journal");
        self.operations.spawn(async move {
            let is_in_burst = task.isolation == Isolation::Element && acknowledgement.ledger.has_exceptions();
            let result = acknowledge(&store, &task, &journal, acknowledgement).await;
            if is_in_burst && result.is_ok() {
                sleep(PAUSE_AFTER_ACKNOWLEDGEMENT).await;
            }
            EndedOperation::Acknowledgement(result)
        });
    }
}

async fn acknowledge(store: &Store, task: &Task, journal: &Journal, request: Acknowledgement) -> Result<(), Error> {
    if request.save_ledger {
        store.save_ledger(&task.storage_name, &request.ledger).await?;
    }
    for consumer in request.consumers {
        journal.acknowledge(consumer, request.ledger.handled_until()).await.map_err(Error::journal(&journal.name))?;
    }
    Ok(())
}

/// A survey or an acknowledgement that fails is recorded as a failed run.
fn failure_record(began: SystemTime, error: &Error) -> OperationRecord {
    OperationRecord { run: Run::ending_now(began, Some(error.to_string())), output: String::new() }
}
