//! A running `terraform-provider-sluice watch`.

use std::path::PathBuf;

use serde_json::Value;

use crate::consul::Consul;
use crate::process::{Finished, Process, eventually, loopback_client};
use crate::tools::{sluice, tool};
use crate::workspace::Workspace;

pub struct Watcher {
    pub process: Process,
    pub api: String,
}

impl Workspace {
    /// As on a machine with no CLI configuration and no Sluice installed: only `hashicorp/local` is in the user's
    /// plugin folder, which keeps Terraform from asking the registry for it.
    pub fn for_watching(mut self, consul: &Consul) -> Self {
        std::fs::remove_file(self.home().join(".terraformrc")).unwrap();
        std::fs::create_dir(self.home().join(".terraform.d")).unwrap();
        std::os::unix::fs::symlink(tool("provider-local"), self.home().join(".terraform.d/plugins")).unwrap();
        let program: PathBuf = tool(self.program);
        self.write(
            "../test.hcl",
            &format!(
                "port = 0\nconsul {{ address = {:?} }}\ndriver \"terraform\" {{ path = {program:?} }}\n",
                consul.address
            ),
        );
        self.environment.remove("CONSUL_HTTP_ADDR");
        self
    }

    /// Starts the watcher on `cts.hcl`.
    pub fn start_watch(&self, options: &[&str]) -> Process {
        Process::start(
            self.command(&sluice())
                .args(["watch", "-config-file", "../test.hcl", "-config-file=cts.hcl"])
                .args(options),
        )
    }

    pub fn watch(&self) -> Watcher {
        Watcher::of(self.start_watch(&[]))
    }

    /// Starts `task ui`, and returns it with its link.
    pub fn start_page(&self) -> (Process, String) {
        let process = Process::start(self.command(&sluice()).args(["task", "ui"]));
        eventually("the link is printed", || process.output().contains("#token="));
        let link = process.output().split_whitespace().find(|word| word.starts_with("http://")).unwrap().to_string();
        (process, link)
    }

    /// A `task` command, which asks no question.
    pub fn task(&self, arguments: &[&str]) -> Finished {
        self.sluice(&[&["task"], arguments, &["-auto-approve"]].concat())
    }
}

impl Watcher {
    pub fn of(mut process: Process) -> Self {
        let mut api = None;
        eventually("the watcher listens", || {
            assert!(process.is_running(), "the watcher has exited");
            api = process
                .output()
                .split_once("the status API is at ")
                .and_then(|(_, rest)| Some(rest.split_once('\n')?.0.to_string()));
            api.is_some()
        });
        Self { process, api: api.unwrap() }
    }

    /// What `/v1/status/tasks` says of a task.
    pub fn status(&self, task: &str) -> Value {
        self.json(&format!("/v1/status/tasks/{task}"))[task].take()
    }

    #[track_caller]
    pub fn await_phase(&self, task: &str, phase: &str) {
        eventually(&format!("{task} is {phase}"), || self.status(task)["phase"] == phase);
    }

    /// Sends SIGHUP, and waits until the log has said how that went.
    pub fn reload(&self) {
        let reloads = || self.process.output().matches("reloaded").count();
        let before = reloads();
        self.process.signal("HUP");
        eventually("the watcher has read its files", || reloads() > before);
    }

    pub fn stop(self) {
        self.process.signal("TERM");
        self.process.wait().succeeds();
    }

    pub fn failures(&self, task: &str) -> u64 {
        self.metric("runs_total", task, ",result=\"failure\"")
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        // The watcher closes an idle connection, so none is kept for the next request.
        let response =
            loopback_client().get(format!("{}{path}", self.api)).header("connection", "close").send().unwrap();
        (response.status().as_u16(), response.text().unwrap())
    }

    pub fn json(&self, path: &str) -> Value {
        serde_json::from_str(&self.get(path).1).unwrap()
    }

    /// `labels` follow the task's, as in `,result="success"`.
    pub fn metric(&self, name: &str, task: &str, labels: &str) -> u64 {
        let prefix = format!("sluice_task_{name}{{task=\"{task}\"{labels}}} ");
        self.get("/metrics").1.lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok()).unwrap_or(0)
    }

    pub fn successes(&self, task: &str) -> u64 {
        self.metric("runs_total", task, ",result=\"success\"")
    }

    #[track_caller]
    pub fn await_successes(&self, task: &str, count: u64) {
        eventually(&format!("{task} has succeeded {count} times"), || self.successes(task) >= count);
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        eventually(&format!("the watcher logs {text:?}"), || self.process.output().contains(text));
    }
}
