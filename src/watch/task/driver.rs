//! Runs one task: waits for its changes to settle, takes its lock and a slot, and applies.
//!
//! A task has one runner, so it never runs twice at once. An apply that has begun always runs to its end.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};

use crate::journal::{self, Outlook};
use crate::services::quiescence::Wait;
use crate::watch::config::{Condition, Source, Task};
use crate::watch::link::Link;
use crate::watch::store::journals::{APPLIED, RELEASED};
use crate::watch::task::inputs::{self, Before, Inputs};
use crate::watch::task::progress::{self, Progress, WITNESS};
use crate::watch::terraform::root::{self, INPUT_FILE, Root};
use crate::watch::terraform::{self, Terraform};
use crate::watch::{Mode, Watcher, feed};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LAST_RETRY: Duration = Duration::from_secs(300);
/// A safety net under the blocking query on the locks.
const LOCK_POLL: Duration = Duration::from_secs(15);
/// How often to ask whether a task in `after` has finished.
const POLL: Duration = Duration::from_millis(500);

pub struct Runner<'a> {
    watcher: &'a Watcher,
    task: &'a Task,
    link: &'a Link,
    /// Set once the folder is initialised.
    terraform: Option<Terraform>,
    progress: Option<Progress>,
    /// The fingerprint of the last run, if it succeeded.
    applied: Option<String>,
    shown: Option<BTreeSet<String>>,
}

/// How a run that did not fail ended.
#[derive(PartialEq)]
pub enum Ran {
    Fully,
    /// `after` holds some removals, so it must run again.
    Holding,
    Interrupted,
}

impl<'a> Runner<'a> {
    pub fn new(watcher: &'a Watcher, task: &'a Task, link: &'a Link) -> Self {
        Self { watcher, task, link, terraform: None, progress: None, applied: None, shown: None }
    }

    /// Runs at start-up, and then for each burst, until shutdown.
    pub async fn follow(&mut self) {
        let mut retry = FIRST_RETRY;
        loop {
            let again = match self.run().await {
                Ok(Ran::Interrupted) => return,
                Ok(ran) => {
                    retry = FIRST_RETRY;
                    (ran == Ran::Holding).then_some(POLL)
                }
                Err(error) => {
                    tracing::error!(
                        task = self.task.name,
                        "{error}\nTrying again in {}",
                        humantime::format_duration(retry)
                    );
                    let delay = retry;
                    retry = (retry * 2).min(LAST_RETRY);
                    Some(delay)
                }
            };
            if self
                .watcher
                .shutdown
                .run_until_cancelled(self.until_due(again.map(|delay| Instant::now() + delay)))
                .await
                .is_none()
            {
                return;
            }
        }
    }

    /// A burst that is under way is waited out even if `again` comes first.
    async fn until_due(&self, again: Option<Instant>) {
        let wait =
            if matches!(self.task.condition, Condition::Schedule(_)) { Wait::default() } else { self.task.buffer };
        let mut bursts = self.link.burst.subscribe();
        loop {
            let due = bursts.borrow_and_update().map(|burst| burst.end(wait)).or(again);
            tokio::select! {
                biased;
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => return,
                _ = bursts.changed() => {}
            }
        }
    }

    /// Waits for a first look at Consul and for the lock. While following, Consul's absence is waited out.
    async fn until_ready(&mut self) -> Result<(), String> {
        let (follows, name) = (self.watcher.mode == Mode::Follow, &self.task.name);
        let (mut waiting, mut changes) = (false, self.watcher.locks.as_ref().map(|locks| locks.changes.clone()));
        loop {
            let mut readings = self.link.looked.subscribe();
            _ = readings.wait_for(|reading| reading.as_ref().is_some_and(|reading| reading.is_ok() || !follows)).await;
            self.link.looked.borrow().clone().transpose()?;
            let Some(locks) = &self.watcher.locks else { return Ok(()) };
            let held = locks.try_hold(name).await.map_err(|error| format!("cannot take the task's lock: {error}"))?;
            self.watcher.status.update(name, |record| record.holds_lock = held);
            if held {
                return Ok(());
            } else if !std::mem::replace(&mut waiting, true) {
                tracing::info!(task = name, "another watcher holds the lock; standing by");
                // What that watcher applies in the meantime is not known here.
                (self.terraform, self.applied, self.shown) = (None, None, None);
            }
            if let Some(changes) = &mut changes {
                _ = tokio::time::timeout(LOCK_POLL, changes.next()).await;
                // Consul refuses a lock for a moment after its session has ended.
                sleep(Duration::from_millis(20)).await;
            }
        }
    }

    pub async fn run(&mut self) -> Result<Ran, String> {
        let watcher = self.watcher;
        let turn = async { Ok::<_, String>((self.until_ready().await?, watcher.slots.acquire().await)) };
        let Some(turn) = watcher.shutdown.run_until_cancelled(turn).await else { return Ok(Ran::Interrupted) };
        let began = SystemTime::now();
        let outcome = match turn {
            Ok(_slot) => self.apply(began).await,
            Err(error) => Err(error),
        };
        watcher.status.update(&self.task.name, |record| {
            record.running = false;
            outcome.as_ref().err().inspect(|error| record.finished(&self.task.name, began, Some(error)));
        });
        outcome
    }

    async fn apply(&mut self, began: SystemTime) -> Result<Ran, String> {
        let (watcher, task) = (self.watcher, self.task);
        if self.terraform.is_none() {
            self.terraform = Some(self.prepare(&task.folder).await?);
        }
        let (inputs, outlook) = self.inputs().await?;

        if let Some(terraform) = self.terraform.as_ref().filter(|_| self.applied.as_ref() != Some(&inputs.fingerprint))
        {
            (self.applied, self.shown) = (None, Some(inputs.shown));
            let mut turn = terraform.turn().await?;
            turn.write(INPUT_FILE, &format!("{:#}\n", inputs.variables))?;
            watcher.status.update(&task.name, |record| record.running = true);
            tracing::info!(task = task.name, "applying");
            let output = turn.run(&["apply", "-auto-approve", "-no-color", "-lock-timeout=60s"]).await?;
            let summary =
                output.lines().rfind(|line| line.starts_with("Apply complete")).filter(|_| !watcher.config.driver.log);
            tracing::info!(task = task.name, "{}", summary.unwrap_or(&output));
            output.match_indices("Warning: ").filter(|_| summary.is_some()).for_each(|(start, _)| {
                let warning = output[start..].lines().filter(|line| !line.is_empty() && !line.starts_with(' ')).take(2);
                tracing::warn!(task = task.name, "{}", Vec::from_iter(warning).join(": "));
            });
            (self.applied, self.progress) = (Some(inputs.fingerprint), inputs.progress);
            watcher.status.update(&task.name, |record| record.finished(&task.name, began, None));
        }

        if let Some(Outlook { journal, stored, .. }) = &outlook {
            let handled = inputs.held_from.map_or(stored.head.end.sequence, |held| held - 1);
            for consumer in [APPLIED].into_iter().chain((!task.after.is_empty()).then_some(RELEASED)) {
                journal.acknowledge(consumer, handled).await.map_err(|error| error.to_string())?;
            }
        }
        Ok(if inputs.held_from.is_some() { Ran::Holding } else { Ran::Fully })
    }

    /// From the latest look, if its journal still holds all that the task's state has seen.
    async fn inputs(&self) -> Result<(Inputs, Option<Outlook>), String> {
        let (watcher, task) = (self.watcher, self.task);
        let mut outlook = None;
        if let Some(tracking) = watcher.trackings.get(&task.name) {
            let Outlook { journal, stored, .. } =
                outlook.insert(feed::outlook(watcher, task, self.link, tracking).await?);
            if let Some(witness) = self.progress.as_ref().and_then(Progress::witness) {
                journal.verify(stored, &witness).await.map_err(|error| self.explain(error))?;
            }
        } else {
            self.link.burst.send_replace(None);
        }
        let variables = serde_json::from_slice(&std::fs::read(task.folder.join(INPUT_FILE)).unwrap_or_default());
        let before = Before {
            variables: &variables.unwrap_or_default(),
            progress: self.progress.as_ref(),
            shown: self.shown.as_ref(),
        };
        Ok((inputs::gather(watcher, task, outlook.as_ref(), &before).await?, outlook))
    }

    fn explain(&self, error: journal::Error) -> String {
        let way_on = format!(
            "; or, to go on from what is there, run `terraform state rm terraform_data.{WITNESS}` in {} and restart",
            self.task.folder.display()
        );
        format!("{error}{}", if matches!(error, journal::Error::Lost(_)) { &way_on } else { "" })
    }

    /// The task's plan, made in a temporary folder and with no lock.
    pub async fn inspect(&mut self) -> Result<String, String> {
        self.until_ready().await?;
        let _slot = self.watcher.slots.acquire().await;
        let folder = tempfile::tempdir().map_err(|error| error.to_string())?;
        let (terraform, (mut inputs, _)) = (self.prepare(folder.path()).await?, self.inputs().await?);
        if let Some(kept) = self.progress.as_ref().filter(|_| inputs.progress.is_some()) {
            inputs.variables[WITNESS] = kept.text().into();
        }
        let mut turn = terraform.turn().await?;
        turn.write(INPUT_FILE, &inputs.variables.to_string())?;
        turn.run(&["plan", "-no-color", "-lock=false"]).await
    }

    async fn prepare(&mut self, folder: &Path) -> Result<Terraform, String> {
        let (config, task) = (&self.watcher.config, self.task);
        let folder = std::fs::create_dir_all(folder)
            .and_then(|()| folder.canonicalize())
            .map_err(|error| format!("{}: {error}", folder.display()))?;
        let mut backend = config.driver.backend.clone();
        let inspects = self.watcher.mode == Mode::Inspect;
        if inspects && backend.0 == "local" {
            let states = task.folder.join(backend.1["workspace_dir"].as_str().unwrap_or(root::LOCAL_STATES));
            backend.1["workspace_dir"] = json!(std::path::absolute(states).ok());
        }
        let (source, values) = (self.module_source(&folder)?, self.template_values().await?);
        let generate = |backend| -> Root { root::generate(task, &config.driver, backend, &source, &values) };
        let root = generate(&backend);
        let mut environment = terraform::consul_environment(config);
        if config.driver.persist_log && !inspects {
            environment.extend(
                [("TF_LOG", "INFO"), ("TF_LOG_PATH", "terraform.debug.log")]
                    .map(|(name, value)| (name.into(), value.into())),
            );
        }
        environment.extend(root.environment.clone());
        let terraform = Terraform { program: self.watcher.program.clone(), folder, environment };

        let mut turn = terraform.turn().await?;
        // A selected workspace that the backend no longer has would make `init` ask a question.
        _ = std::fs::remove_file(terraform.folder.join(".terraform/environment"));
        turn.init(&root).await?;
        if !inspects {
            turn.run(&["workspace", "select", "-no-color", "-or-create", &task.name]).await?;
        } else if turn
            .run(&["workspace", "list", "-no-color"])
            .await?
            .lines()
            .any(|line| line.trim_start_matches(['*', ' ']) == task.name)
        {
            turn.write(".terraform/environment", &task.name)?;
        } else {
            // Creating the workspace would be a write. It has no state, and nor has this backend.
            turn.init(&generate(&("local".into(), json!({})))).await?;
        }
        self.progress = if progress::is_kept(task) { turn.progress().await? } else { None };
        drop(turn);
        Ok(terraform)
    }

    /// As in CTS, a local path counts from the watcher's working folder.
    fn module_source(&self, folder: &Path) -> Result<String, String> {
        let module = &self.task.module;
        let path = PathBuf::from(module);
        match path.canonicalize() {
            Ok(found) if found.is_dir() => Ok(root::relative(folder, &found)),
            _ if module.starts_with('.') || path.is_absolute() => {
                Err(format!("module {module:?} is not a folder; paths count from where the watcher was started"))
            }
            _ => Ok(module.clone()),
        }
    }

    async fn template_values(&self) -> Result<BTreeMap<Source, String>, String> {
        let mut values = BTreeMap::new();
        for source in self.task.providers.iter().flat_map(|provider| &provider.sources) {
            let value = match source {
                Source::Variable(name) => std::env::var(name)
                    .map_err(|_| format!("a terraform_provider block needs the variable {name}, which is not set"))?,
                Source::Key(key) => {
                    let pair = self
                        .watcher
                        .client
                        .read(&Default::default(), key, false)
                        .await
                        .map_err(|error| error.to_string())?
                        .pop();
                    String::from_utf8_lossy(
                        &pair
                            .ok_or_else(|| {
                                format!("a terraform_provider block needs the key {key}, which does not exist")
                            })?
                            .value,
                    )
                    .into()
                }
            };
            values.insert(source.clone(), value);
        }
        Ok(values)
    }
}
