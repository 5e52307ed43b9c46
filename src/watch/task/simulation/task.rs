//! One task on two watchers. In place of the driver, it carries out the machines' commands on the models.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::terraform::{PlanFile, RunEnd, Terraform};
use crate::events::journal::tests::world::World;
use crate::events::services::view::ViewOptions;
use crate::watch::config::{self, Approval, Isolation, Task};
use crate::watch::error::Error;
use crate::watch::store::{APPLIED_CONSUMER, Ledger};
use crate::watch::task::machine::{
    Acknowledgement, Command, ConditionStatus, Lock, Machine, PlanSelection, RunMode, RunRequest, RunResult,
    SurveyFindings, SurveyRequest,
};
use crate::watch::task::planner::after::Prerequisite;
use crate::watch::task::summary::summarize;
use crate::watch::task::survey;

pub const MAIN: &str = "main";
pub const DRAIN: &str = "drain";
const SESSION_TTL: Duration = Duration::from_secs(10);

/// The main task's configuration.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub event: Option<&'static str>,
    pub has_after: bool,
    /// It counts only with an `event`.
    pub isolation: Isolation,
    pub approval: Approval,
}

pub struct SimulatedTask {
    name: &'static str,
    settings: Settings,
    pub watchers: [Watcher; 2],
    /// The catalog, and the task's journal.
    world: World,
    /// The ledger in Consul.
    ledger: Ledger,
    /// The lock as Consul sees it.
    held_lock: Option<HeldLock>,
    acquisitions: u64,
    terraform: Terraform,
}

pub struct Watcher {
    machine: Machine,
    pub is_frozen: bool,
    pub is_cut_off: bool,
    /// Whether the catalog has changed since the watcher last heard of it.
    has_missed_change: bool,
    /// The lock, while this watcher believes that it holds it.
    held_lock: Option<HeldLock>,
    /// After a reload, the task for the machine that starts when the present one has exited.
    next_task: Option<Arc<Task>>,
    survey: Option<SurveyRequest>,
    /// The oldest first.
    runs: VecDeque<RunRequest>,
    acknowledgement: Option<Acknowledgement>,
    /// By workspace.
    plans: BTreeMap<String, PlanFile>,
}

#[derive(Clone, Copy)]
struct HeldLock {
    watcher: usize,
    acquisition: u64,
    expires_at: Instant,
}

fn parse_task(name: &str, settings: Settings) -> Arc<Task> {
    let is_isolated = settings.isolation == Isolation::Element && settings.event.is_some();
    let isolation = if is_isolated { "element" } else { "task" };
    let approval = format!("{:?}", settings.approval).to_lowercase();
    let event = settings.event.map(|event| format!("event = {event:?}")).unwrap_or_default();
    let after = if settings.has_after { format!("after = [{DRAIN:?}]") } else { String::new() };
    let text = format!(
        r#"
        buffer_period {{ min = "1s" }}
        task {{
            name = {MAIN:?}
            module = "m"
            isolation = {isolation:?}
            approval = {approval:?}
            {after}
            condition "services" {{ names = ["a", "b"] {event} }}
        }}
        task {{
            name = {DRAIN:?}
            module = "m"
            isolation = "element"
            condition "services" {{ names = ["a", "b"] event = "deregister" }}
        }}
        "#
    );
    let tasks = config::tests::parse(&text).unwrap().tasks;
    tasks.into_iter().find(|task| task.name == name).unwrap().into()
}

impl Watcher {
    fn new(task: Arc<Task>) -> Self {
        Self {
            machine: Machine::new(task, RunMode::Follow),
            is_frozen: false,
            is_cut_off: false,
            has_missed_change: false,
            held_lock: None,
            next_task: None,
            survey: None,
            runs: VecDeque::new(),
            acknowledgement: None,
            plans: BTreeMap::new(),
        }
    }

    fn task(&self) -> Arc<Task> {
        self.machine.environment().task.clone()
    }

    /// Ticks, and notes the operations that the machine starts.
    fn tick(&mut self, now: Instant) {
        self.machine.handle_tick(now);
        let exit = self.machine.poll_exit(now);
        while let Some(command) = self.machine.poll_command() {
            match command {
                Command::Survey { request, .. } => self.survey = Some(request),
                Command::Run { acquisition, request } => {
                    let held = self.held_lock.map(|held_lock| held_lock.acquisition);
                    assert_eq!(held, Some(acquisition), "no run begins without the lock");
                    let overtakes = self.runs.iter().any(|other| other.unit.subject == request.unit.subject);
                    assert!(!overtakes, "the elements of one instance run in order");
                    self.runs.push_back(request);
                }
                Command::Acknowledge(acknowledgement) => self.acknowledgement = Some(acknowledgement),
                Command::DropPlans { keep } => self.plans.retain(|workspace, _| keep.contains(workspace)),
                // The task is never disabled, so its watchers always want the lock.
                Command::RequestLock | Command::ReleaseLock => {}
                Command::Record { .. } | Command::Log { .. } => {}
            }
        }
        if exit.is_some() {
            assert!(
                self.runs.is_empty() && self.acknowledgement.is_none(),
                "a task exits only when its operations have ended"
            );
            let task = self.next_task.take().expect("only a reload stops the task");
            self.machine = Machine::new(task, RunMode::Follow);
        }
    }

    /// The operations end without having changed anything.
    fn interrupt_operations(&mut self, now: Instant) {
        while let Some(run) = self.runs.pop_front() {
            self.machine.handle_run_end(&run.unit.workspace, &RunResult::Failed(Error::LockLost), now);
        }
        if self.acknowledgement.take().is_some() {
            self.machine.handle_acknowledgement_failure(Error::LockLost, now);
        }
    }

    fn first_waiting_plan(&self, now: Instant) -> Option<String> {
        summarize(&self.machine, now, SystemTime::now())
            .awaiting_approval
            .into_iter()
            .find_map(|activity| activity.plan)
    }
}

impl SimulatedTask {
    pub async fn new(name: &'static str, settings: Settings) -> Self {
        let task = parse_task(name, settings);
        let world = World::new();
        world.apply().await;
        Self {
            name,
            settings,
            watchers: [Watcher::new(task.clone()), Watcher::new(task)],
            world,
            ledger: Ledger::default(),
            held_lock: None,
            acquisitions: 0,
            terraform: Terraform::default(),
        }
    }

    pub async fn register(&mut self, id: &str) {
        self.world.register(id);
        self.journal_change().await;
    }

    pub async fn deregister(&mut self, id: &str) {
        self.world.deregister(id);
        self.journal_change().await;
    }

    async fn journal_change(&mut self) {
        self.world.apply().await;
        for watcher in &mut self.watchers {
            watcher.has_missed_change = true;
        }
    }

    pub fn reload(&mut self, watcher_index: usize, isolation: Isolation) {
        let watcher = &mut self.watchers[watcher_index];
        watcher.next_task = Some(parse_task(self.name, Settings { isolation, ..self.settings }));
        watcher.machine.handle_stop();
    }

    /// Tells each machine about the condition, the lock and the time.
    pub fn synchronize(&mut self, now: Instant) {
        self.held_lock.take_if(|held_lock| held_lock.expires_at <= now);
        for watcher_index in 0..self.watchers.len() {
            if self.watchers[watcher_index].is_frozen {
                continue;
            }
            let has_lost_lock =
                self.watchers[watcher_index].held_lock.take_if(|held_lock| held_lock.expires_at <= now).is_some();
            let lock = self.renew_or_acquire_lock(watcher_index, now);
            let watcher = &mut self.watchers[watcher_index];
            watcher.machine.handle_condition(ConditionStatus::Readable);
            watcher.machine.handle_lock(lock);
            if has_lost_lock {
                watcher.interrupt_operations(now);
            }
            if watcher.has_missed_change && !watcher.is_cut_off {
                watcher.has_missed_change = false;
                watcher.machine.handle_change(now);
            }
            watcher.tick(now);
        }
    }

    fn renew_or_acquire_lock(&mut self, watcher_index: usize, now: Instant) -> Lock {
        let watcher = &mut self.watchers[watcher_index];
        if !watcher.is_cut_off {
            if self.held_lock.is_none() {
                self.acquisitions += 1;
            }
            if self.held_lock.is_none_or(|held_lock| held_lock.watcher == watcher_index) {
                self.held_lock = Some(HeldLock {
                    watcher: watcher_index,
                    acquisition: self.acquisitions,
                    expires_at: now + SESSION_TTL,
                });
                watcher.held_lock = self.held_lock;
            }
        }
        match watcher.held_lock {
            Some(held_lock) => Lock::Held { acquisition: held_lock.acquisition },
            None if watcher.is_cut_off => Lock::Unknown,
            None => Lock::Elsewhere { holder: "the other watcher".into() },
        }
    }

    /// Hands out slots and carries out surveys for as long as the machine wants. Then it writes the acknowledgement.
    pub async fn work(&mut self, watcher_index: usize, prerequisite: Option<&Self>, now: Instant) {
        if self.watchers[watcher_index].is_frozen {
            return;
        }
        loop {
            if let Some(request) = self.watchers[watcher_index].survey.take() {
                self.survey(watcher_index, &request, prerequisite, now).await;
            } else if self.watchers[watcher_index].machine.poll_wants_slot(now) {
                self.watchers[watcher_index].machine.handle_slot(now);
            } else {
                break;
            }
            self.watchers[watcher_index].tick(now);
        }
        self.acknowledge(watcher_index, now).await;
    }

    async fn survey(
        &mut self,
        watcher_index: usize,
        request: &SurveyRequest,
        prerequisite: Option<&Self>,
        now: Instant,
    ) {
        if self.watchers[watcher_index].is_cut_off {
            self.watchers[watcher_index].machine.handle_survey_failure(consul_is_unreachable(), now);
            return;
        }
        let task = self.watchers[watcher_index].task();
        let mut persisted = None;
        if request.read_persisted_state {
            persisted = Some(self.terraform.persisted_state(&task, &self.ledger));
        }
        let mut prerequisites = Vec::new();
        if let Some(other) = prerequisite {
            prerequisites.push(other.read_as_prerequisite().await);
        }
        let view = self.world.journal_view().await;
        let backlog = survey::read_backlog(&task, &view).await.unwrap();
        let snapshot = survey::services_snapshot(&task, view, backlog, &prerequisites, None);
        self.watchers[watcher_index].machine.handle_survey_success(SurveyFindings { persisted, snapshot }, now);
    }

    async fn read_as_prerequisite(&self) -> Prerequisite {
        let view = self.world.journal_view().await;
        let mut ledger = self.ledger.clone();
        ledger.advance_to(&view.stored_head.head.id, self.applied().await);
        survey::read_prerequisite(&self.watchers[0].machine.environment().task, &view, &ledger).await.unwrap()
    }

    async fn applied(&self) -> u64 {
        self.world.journal.acknowledged(APPLIED_CONSUMER).await.unwrap()
    }

    async fn acknowledge(&mut self, watcher_index: usize, now: Instant) {
        let watcher = &mut self.watchers[watcher_index];
        let Some(acknowledgement) = watcher.acknowledgement.take() else { return };
        if watcher.is_cut_off {
            watcher.machine.handle_acknowledgement_failure(consul_is_unreachable(), now);
            return;
        }
        if acknowledgement.save_ledger {
            self.ledger = acknowledgement.ledger.clone();
        }
        for consumer in acknowledgement.consumers {
            self.world.journal.acknowledge(consumer, acknowledgement.ledger.handled_until()).await.unwrap();
        }
        watcher.machine.handle_acknowledgement_success();
    }

    pub fn end_run(&mut self, watcher_index: usize, end: RunEnd, prerequisite: Option<&Self>, now: Instant) {
        let watcher = &mut self.watchers[watcher_index];
        if watcher.is_frozen {
            return;
        }
        let Some(request) = watcher.runs.pop_front() else { return };
        assert_eq!(
            self.held_lock.map(|held_lock| held_lock.watcher),
            Some(watcher_index),
            "no run goes on without the lock"
        );
        let prerequisite = prerequisite.map(|other| &other.terraform);
        let result = self.terraform.run(&watcher.task(), &request, end, &mut watcher.plans, prerequisite);
        watcher.machine.handle_run_end(&request.unit.workspace, &result, now);
    }

    pub fn approve(&mut self, watcher_index: usize, now: Instant) {
        let watcher = &mut self.watchers[watcher_index];
        if !watcher.is_frozen
            && let Some(plan) = watcher.first_waiting_plan(now)
        {
            watcher.machine.handle_approval(PlanSelection { element: None, id: Some(&plan) }).unwrap();
            self.terraform.approved_plans.insert(plan);
        }
    }

    pub fn is_idle(&self, watcher_index: usize, now: Instant) -> bool {
        let watcher = &self.watchers[watcher_index];
        let has_operations = !watcher.runs.is_empty() || watcher.acknowledgement.is_some();
        !has_operations && !watcher.machine.poll_wants_slot(now) && watcher.first_waiting_plan(now).is_none()
    }

    pub async fn assert_all_is_handled(&self) {
        let event = self.watchers[0].task().event();
        let preview = self.world.plan(ViewOptions { event, ..ViewOptions::default() }).await;
        let wanted: Vec<_> = preview.services.into_keys().collect();
        assert_eq!(self.terraform.keys(), wanted, "{} handles every event, in one state", self.name);
        if event.is_some() {
            let mut created = self.terraform.created.clone();
            created.sort();
            assert_eq!(created, wanted, "{} makes no element twice", self.name);
        }
        let last_sequence = self.world.journal.head().await.unwrap().head.end.sequence;
        assert_eq!(self.applied().await, last_sequence, "{} acknowledges every event", self.name);
    }
}

fn consul_is_unreachable() -> Error {
    Error::Refused("Consul cannot be reached".into())
}
