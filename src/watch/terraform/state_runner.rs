//! The Terraform commands that run on one state of a task's folder. `init` has its own file.

use std::collections::BTreeSet;
use std::fs;
use std::process::Stdio;

use serde_json::Value;
use tokio::process::Command;

use super::apply_end::{self, ApplyEnd, Fit, StateFate};
use super::changes::{Changes, changed_outside};
use super::environment::Environment;
use super::folder::{AUTOMATIC_INPUTS_FILE, Folder, SHARED_INPUTS_FILE};
use super::log_file::{LogFile, anonymous_file, read_from_start};
use super::output::Output;
use super::process::RunLimits;
use super::root_module::{DEFAULT_WORKSPACE, SETTINGS_VARIABLE};
use super::state::State;
use crate::text::digest;
use crate::watch::config::Isolation;
use crate::watch::error::Error;

const STATE_LOCK_TIMEOUT_OPTION: &str = "-lock-timeout=60s";
/// With `-detailed-exitcode`, a plan that has changes exits with this code.
const EXIT_CODE_HAS_CHANGES: i32 = 2;
/// No workspace has this name.
const DRIFT_CHECK_FILE_STEM: &str = ".drift-check";
const SETTINGS_DIGEST_LENGTH: usize = 32;

/// Runs commands on one state. While it exists, no other Terraform runs on that state in this folder.
pub struct StateRunner<'a> {
    pub(super) folder: &'a Folder,
    workspace: String,
    /// The start of the names of its files in `work/`. It is the workspace, except for a check for drift.
    file_stem: String,
    pub(super) limits: &'a RunLimits,
    log_file: LogFile,
    pub(super) environment: Environment,
    /// The log of all commands so far, with the warnings and changes of the last one.
    pub output: Output,
    /// How the apply has ended, if there was one.
    pub apply_end: ApplyEnd,
}

/// The result of a command that did not fail.
pub(super) struct Completed {
    exit_code: i32,
    log: String,
}

impl Folder {
    /// Waits until no other Terraform runs on the state in `workspace`, and returns a runner for it.
    pub async fn lock_state<'a>(&'a self, workspace: &str, limits: &'a RunLimits) -> Result<StateRunner<'a>, Error> {
        self.new_runner(workspace, workspace, limits).await
    }

    /// A runner with files of its own, so that a run on the same state need not wait for it. It must only plan.
    pub async fn runner_for_drift_check<'a>(
        &'a self,
        workspace: &str,
        limits: &'a RunLimits,
    ) -> Result<StateRunner<'a>, Error> {
        self.new_runner(workspace, DRIFT_CHECK_FILE_STEM, limits).await
    }

    async fn new_runner<'a>(
        &'a self,
        workspace: &str,
        file_stem: &str,
        limits: &'a RunLimits,
    ) -> Result<StateRunner<'a>, Error> {
        let is_shared_state = file_stem == self.task.storage_name;
        let log_name = if is_shared_state { "terraform.log".into() } else { format!("work/{file_stem}.log") };
        let mut log_file = LogFile::lock(&self.path.join(log_name), limits).await?;
        if self.task.providers.iter().any(|provider| provider.has_templates) {
            log_file.redirect_output(anonymous_file(&self.work_path())?);
        }
        let environment = tokio::select! {
            environment = Environment::new(&self.task, &self.template_sources, &self.path) => environment?,
            reason = limits.interrupted() => {
                return Err(Error::InterruptedWhileWaiting { waiting_for: "its secrets", reason });
            }
        };
        Ok(StateRunner {
            folder: self,
            workspace: workspace.into(),
            file_stem: file_stem.into(),
            limits,
            log_file,
            environment,
            output: Output::default(),
            apply_end: ApplyEnd::nothing_applied(),
        })
    }
}

impl StateRunner<'_> {
    /// Lists all workspaces of the backend. The default one is listed only if it is this task's, and has a state.
    pub async fn list_workspaces(&self) -> Result<BTreeSet<String>, Error> {
        let listing = self.run_captured(DEFAULT_WORKSPACE, &["workspace", "list", "-no-color"]).await?;
        let mut workspaces = BTreeSet::new();
        for line in listing.lines() {
            // Each name is indented. An indented line with spaces in it belongs to a message.
            let Some(name) = line.strip_prefix("  ").map(str::trim) else { continue };
            if !name.is_empty() && !name.contains(' ') && name != DEFAULT_WORKSPACE {
                workspaces.insert(name.into());
            }
        }
        if self.workspace == DEFAULT_WORKSPACE && !self.pull_state().await?.trim().is_empty() {
            workspaces.insert(DEFAULT_WORKSPACE.into());
        }
        Ok(workspaces)
    }

    pub async fn read_state(&self) -> Result<State, Error> {
        Ok(State::parse(&self.pull_state().await?))
    }

    pub(super) async fn pull_state(&self) -> Result<String, Error> {
        self.run_captured(&self.workspace, &["state", "pull", "-no-color"]).await
    }

    /// Plans and applies in one command.
    pub async fn apply(&mut self, variables: &Value, options: &[&str]) -> Result<(), Error> {
        let var_file_option = self.write_inputs(variables)?;
        let mut arguments = vec!["apply", "-json", "-auto-approve", STATE_LOCK_TIMEOUT_OPTION];
        // Terraform reads the automatic file without being told.
        if !var_file_option.ends_with(AUTOMATIC_INPUTS_FILE) {
            arguments.push(&var_file_option);
        }
        arguments.extend(options);
        self.run_on_state(&arguments).await
    }

    /// Saves a plan for [`Self::apply_plan`], and returns what it changes.
    pub async fn save_plan(&mut self, variables: &Value, options: &[&str]) -> Result<Changes, Error> {
        let plan = self.save_plan_as_json(variables, options).await?;
        Changes::of_plan(&plan, |text| self.environment.hide_secrets(text)).ok_or(Error::UnreadablePlan)
    }

    /// Like [`Self::save_plan`], and also returns the addresses of what was changed outside Terraform.
    pub async fn save_plan_and_find_drift(
        &mut self,
        variables: &Value,
        options: &[&str],
    ) -> Result<(Changes, BTreeSet<String>), Error> {
        let plan = self.save_plan_as_json(variables, options).await?;
        let hide_secrets = |text: &str| self.environment.hide_secrets(text);
        Changes::of_plan(&plan, hide_secrets).zip(changed_outside(&plan, hide_secrets)).ok_or(Error::UnreadablePlan)
    }

    async fn save_plan_as_json(&mut self, variables: &Value, options: &[&str]) -> Result<String, Error> {
        let var_file_option = self.write_inputs(variables)?;
        let out_option = format!("-out={}", self.plan_file());
        // The plan holds the providers' settings, so it must be private. Terraform keeps the mode of an existing file.
        self.folder.write_private_file(&self.plan_file(), "")?;
        self.folder.plan_settings_digests.lock().insert(self.file_stem.clone(), self.settings_digest());

        let mut arguments = vec!["plan", "-json", STATE_LOCK_TIMEOUT_OPTION, &var_file_option, &out_option];
        arguments.extend(options);
        self.run_on_state(&arguments).await?;

        // The changes are read from the plan itself. Its log may have been cut short by a full disk.
        self.run_captured(&self.workspace, &["show", "-json", &self.plan_file()]).await
    }

    /// Whether the providers' settings have changed since the plan was saved, as they do when a secret is rotated.
    pub fn has_stale_plan(&self) -> bool {
        let current_digest = self.settings_digest();
        self.folder.plan_settings_digests.lock().get(&self.workspace) != Some(&current_digest)
    }

    /// Returns the saved plan as text.
    pub async fn show_plan(&self) -> Result<String, Error> {
        let text = self.run_captured(&self.workspace, &["show", "-no-color", &self.plan_file()]).await?;
        Ok(self.environment.hide_secrets(&text))
    }

    /// Applies the saved plan, and then deletes it. Terraform refuses the plan if the state has changed since.
    pub async fn apply_plan(&mut self) -> Result<(), Error> {
        let plan_file = self.plan_file();
        let result = self.run_on_state(&["apply", "-json", STATE_LOCK_TIMEOUT_OPTION, &plan_file]).await;
        _ = fs::remove_file(self.folder.path.join(plan_file));
        self.folder.plan_settings_digests.lock().remove(&self.workspace);
        result
    }

    /// Makes a plan without locking the state. Returns its text, and whether it has changes.
    pub async fn plan_without_lock(&mut self, variables: &Value, options: &[&str]) -> Result<(String, bool), Error> {
        let var_file_option = self.write_inputs(variables)?;
        let mut arguments = vec!["plan", "-no-color", "-lock=false", "-detailed-exitcode", &var_file_option];
        arguments.extend(options);
        let workspace = self.workspace.clone();
        let completed = self.run_logged(&workspace, &arguments, &[EXIT_CODE_HAS_CHANGES]).await?;
        let has_changes = completed.exit_code == EXIT_CODE_HAS_CHANGES;
        Ok((completed.log, has_changes))
    }

    /// How the apply has ended that a killed watcher had started on this state.
    pub fn end_of_leftover_apply(&mut self) -> Result<ApplyEnd, Error> {
        if self.log_file.is_redirected() {
            // Its output was only in that watcher's memory.
            return Ok(ApplyEnd::with_fate(StateFate::Lost, &Output::default()));
        }
        Ok(ApplyEnd::from_leftover_output(&self.read_output()?))
    }

    /// Pushes `state` unless that would forget something. The run that left it has destroyed `destroyed_count` resources.
    pub async fn push_state_if_it_fits(&self, state: &str, destroyed_count: usize) -> Result<Fit, Error> {
        let fit = apply_end::fit(state, &self.pull_state().await?, destroyed_count);
        let mut arguments = vec!["state", "push", "-no-color", STATE_LOCK_TIMEOUT_OPTION];
        match fit {
            Fit::AlreadySaved | Fit::Conflict => return Ok(fit),
            Fit::ReplacesEmpty => arguments.push("-force"),
            Fit::Later => {}
        }
        let file_name = format!("work/{}.push", self.workspace);
        self.folder.write_private_file(&file_name, state)?;
        arguments.push(&file_name);
        self.run_captured(&self.workspace, &arguments).await?;
        Ok(fit)
    }

    /// Terraform refuses this while the state holds a resource.
    pub async fn delete_workspace(&self) -> Result<(), Error> {
        self.run_captured(DEFAULT_WORKSPACE, &["workspace", "delete", "-no-color", &self.workspace]).await?;
        Ok(())
    }

    /// Writes the variables to a file, and returns the `-var-file` option that names it.
    fn write_inputs(&self, variables: &Value) -> Result<String, Error> {
        let task = &self.folder.task;
        let file_name = if self.file_stem == task.storage_name {
            let (used_file, unused_file) = match task.isolation {
                Isolation::Task => (AUTOMATIC_INPUTS_FILE, SHARED_INPUTS_FILE),
                Isolation::Element => (SHARED_INPUTS_FILE, AUTOMATIC_INPUTS_FILE),
            };
            // The other file exists if the task's `isolation` has changed.
            _ = fs::remove_file(self.folder.path.join(unused_file));
            used_file.to_string()
        } else {
            format!("work/{}.tfvars.json", self.file_stem)
        };
        self.folder.write_private_file(&file_name, &format!("{variables:#}\n"))?;
        Ok(format!("-var-file={file_name}"))
    }

    fn plan_file(&self) -> String {
        format!("work/{}.tfplan", self.file_stem)
    }

    fn settings_digest(&self) -> String {
        digest(&self.environment.provider_settings, SETTINGS_DIGEST_LENGTH)
    }

    async fn run_on_state(&mut self, arguments: &[&str]) -> Result<(), Error> {
        let workspace = self.workspace.clone();
        self.run_logged(&workspace, arguments, &[]).await?;
        Ok(())
    }

    /// Runs a command whose output goes to the log file and to `self.output`. It has failed unless its exit code is 0
    /// or one of `other_success_codes`.
    pub(super) async fn run_logged(
        &mut self,
        workspace: &str,
        arguments: &[&str],
        other_success_codes: &[i32],
    ) -> Result<Completed, Error> {
        let path = &self.folder.path;
        let mut command = self.build_command(workspace, arguments);
        self.log_file.attach(&mut command).map_err(Error::file(path))?;
        let is_apply = arguments[0] == "apply";
        let exit = if is_apply {
            let backend_probe = || self.build_command(DEFAULT_WORKSPACE, &["workspace", "list"]);
            self.limits.run_apply(&mut command, backend_probe).await?
        } else {
            self.limits.run(&mut command).await?
        };

        let output = self.read_output()?;
        if is_apply && exit.status.success() {
            self.apply_end = ApplyEnd::with_fate(StateFate::Saved, &output);
        } else if is_apply {
            self.apply_end = ApplyEnd::from_output(&output);
        }
        // If the watcher is killed now, the next one must still find in the log that the state was not saved.
        if self.apply_end.fate == StateFate::Saved {
            // A full disk must not turn a command that has done its work into a failure.
            _ = self.log_file.overwrite(&output.log);
        }
        self.output.log += &output.log;
        self.output.warnings = output.warnings.clone();
        self.output.applied = output.applied.clone();

        // A command that succeeded in spite of an interruption has done its work.
        if let Some(exit_code) = exit.status.code()
            && (exit_code == 0 || other_success_codes.contains(&exit_code))
        {
            return Ok(Completed { exit_code, log: output.log });
        }
        let subcommand = arguments[0].to_string();
        Err(match exit.interruption {
            Some(reason) => Error::Interrupted { command: subcommand, reason },
            None => Error::Terraform {
                command: subcommand,
                status: exit.status.to_string(),
                message: output.failure_message(),
            },
        })
    }

    fn read_output(&mut self) -> Result<Output, Error> {
        let raw_output = self.log_file.read_output().map_err(Error::file(&self.folder.path))?;
        Ok(Output::parse(&raw_output, |text| self.environment.hide_secrets(text)))
    }

    /// Runs a command and returns its standard output. That may hold secrets, so it does not go to the log.
    async fn run_captured(&self, workspace: &str, arguments: &[&str]) -> Result<String, Error> {
        let path = &self.folder.path;
        let mut command = self.build_command(workspace, arguments);
        let mut stdout = anonymous_file(&self.folder.work_path())?;
        let mut stderr = anonymous_file(&self.folder.work_path())?;
        command.stdout(stdout.try_clone().map_err(Error::file(path))?);
        command.stderr(stderr.try_clone().map_err(Error::file(path))?);
        let exit = self.limits.run(&mut command).await?;

        let stream = if exit.status.success() { &mut stdout } else { &mut stderr };
        let text = read_from_start(stream).map_err(Error::file(path))?;
        let subcommand = arguments[0].to_string();
        match exit.interruption {
            Some(reason) => Err(Error::Interrupted { command: subcommand, reason }),
            None if exit.status.success() => Ok(text),
            None => Err(Error::Terraform {
                command: subcommand,
                status: exit.status.to_string(),
                message: self.environment.hide_secrets(&text),
            }),
        }
    }

    fn build_command(&self, workspace: &str, arguments: &[&str]) -> Command {
        let folder = self.folder;
        let mut command = Command::new(&folder.program);
        if let Some(real_path) = &folder.real_path
            && real_path.is_dir()
        {
            // `path.cwd` is the folder in which Terraform was started, and it must be the same as in an apply.
            command.current_dir(real_path);
            command.arg(format!("-chdir={}", folder.path.display()));
        } else {
            command.current_dir(&folder.path);
        }
        command.args(arguments);
        command.stdin(Stdio::null());

        // If this variable were inherited, all tasks would share one data folder.
        command.env_remove("TF_DATA_DIR");
        command.env("TF_IN_AUTOMATION", "1");
        command.env("TF_INPUT", "0");
        command.envs(&self.environment.variables);
        // A saved plan holds the settings that it was made with, and Terraform refuses different ones.
        let uses_saved_plan = arguments.last() == Some(&self.plan_file().as_str());
        if !uses_saved_plan {
            command.env(format!("TF_VAR_{SETTINGS_VARIABLE}"), &self.environment.provider_settings);
        }
        command.env("TF_WORKSPACE", workspace);

        // Terraform gets its own process group, so that Ctrl-C at the watcher's terminal does not reach it.
        #[cfg(unix)]
        command.process_group(0);
        command
    }
}

impl Drop for StateRunner<'_> {
    /// Deletes the log and the inputs of an isolated element. Those of the shared state are not in `work/`, and stay.
    fn drop(&mut self) {
        for extension in ["log", "tfvars.json", "push"] {
            _ = fs::remove_file(self.folder.path.join(format!("work/{}.{extension}", self.file_stem)));
        }
        if self.file_stem == DRIFT_CHECK_FILE_STEM {
            _ = fs::remove_file(self.folder.path.join(self.plan_file()));
        }
    }
}
