//! Tasks whose module writes down what it is given.

use acceptance_tests::consul::Consul;
use acceptance_tests::process::eventually;
use acceptance_tests::watcher::Watcher;
use acceptance_tests::workspace::Workspace;

/// Each element logs itself when it is begun, created and destroyed. A run waits while the file `block` is in the task's
/// folder, and fails while `fail` is. An element whose key is a line of `bad` fails, and one in `slow` waits.
const MODULE: &str = r#"
variable "services" {}

resource "terraform_data" "gate" {
  triggers_replace = keys(var.services)
  provisioner "local-exec" {
    command = "touch entered; while [ -e block ]; do sleep 0.1; done; rm -f entered; if [ -e fail ]; then echo told to fail; exit 1; fi"
  }
}

resource "terraform_data" "element" {
  for_each = var.services
  provisioner "local-exec" {
    command     = "printf '%s\\n' \"$KEY\" >> begun.log; while grep -qsxF -e \"$KEY\" slow; do sleep 0.1; done; ! grep -qsxF -e \"$KEY\" bad && printf '%s\\n' \"$KEY\" >> created.log"
    environment = { KEY = replace(each.key, ".n1.dc1", "") }
  }
  provisioner "local-exec" {
    when        = destroy
    command     = "printf '%s\\n' \"$KEY\" >> destroyed.log"
    environment = { KEY = replace(each.key, ".n1.dc1", "") }
  }
  depends_on = [terraform_data.gate]
}
"#;

pub const NO_BUFFER: &str = "buffer_period { enabled = false }\n";

/// A task on the services that start with `web`.
pub fn task(name: &str, condition: &str, others: &str) -> String {
    format!(
        "task {{\n name = {name:?}\n module = \"./log\"\n {others}\n condition \"services\" {{\n regexp = \"^web\"\n {condition}\n }}\n}}\n"
    )
}

/// `now`, `came` and `went`.
pub fn three_tasks() -> String {
    task("now", "", "") + &task("came", "event = \"register\"", "") + &task("went", "event = \"deregister\"", "")
}

pub fn watching(consul: &Consul, configuration: &str) -> Workspace {
    with_tasks(Workspace::empty(), consul, configuration)
}

pub fn with_tasks(workspace: Workspace, consul: &Consul, configuration: &str) -> Workspace {
    let workspace = workspace.for_watching(consul);
    workspace.write("log/main.tf", MODULE);
    workspace.write("cts.hcl", configuration);
    workspace
}

/// The sorted lines of a task's `created` or `destroyed` log.
pub fn logged(workspace: &Workspace, task: &str, log: &str) -> Vec<String> {
    let mut lines = Vec::from_iter(workspace.read(&format!("sync-tasks/{task}/{log}.log")).lines().map(String::from));
    lines.sort();
    lines
}

#[track_caller]
pub fn await_created(workspace: &Workspace, task: &str, keys: &[&str]) {
    eventually(&format!("{task} has created {keys:?}"), || logged(workspace, task, "created").len() >= keys.len());
    assert_eq!(logged(workspace, task, "created"), keys);
}

/// Creates or removes a task's `block` or `fail`.
pub fn switch(workspace: &Workspace, task: &str, file: &str, on: bool) {
    let file = format!("sync-tasks/{task}/{file}");
    if on { workspace.write(&file, "") } else { std::fs::remove_file(workspace.path(&file)).unwrap() }
}

#[track_caller]
pub fn await_blocked(workspace: &Workspace, task: &str) {
    eventually(&format!("{task} is in the middle of an apply"), || {
        workspace.path(&format!("sync-tasks/{task}/entered")).exists()
    });
}

#[track_caller]
pub fn await_destroyed(workspace: &Workspace, task: &str, keys: &[&str]) {
    eventually(&format!("{task} has destroyed {keys:?}"), || logged(workspace, task, "destroyed").len() >= keys.len());
    assert_eq!(logged(workspace, task, "destroyed"), keys);
}

pub const REGISTER: &str = "event = \"register\"";
pub const DEREGISTER: &str = "event = \"deregister\"";

/// [`watching`] with no buffer, and its watcher when each of `tasks` has nothing more to do.
pub fn started(consul: &Consul, configuration: &str, tasks: &[&str]) -> (Workspace, Watcher) {
    let workspace = watching(consul, &(NO_BUFFER.to_string() + configuration));
    let watcher = workspace.watch();
    tasks.iter().for_each(|task| watcher.await_phase(task, "idle"));
    (workspace, watcher)
}

/// The id of the plan that waits, once it is another than `earlier`.
pub fn await_plan(watcher: &Watcher, task: &str, earlier: &str) -> String {
    let plan =
        || watcher.status(task)["awaiting_approval"][0]["plan"].as_str().map(String::from).filter(|id| id != earlier);
    let mut found = None;
    eventually("a plan waits", || {
        found = plan();
        found.is_some()
    });
    found.unwrap()
}

/// Like [`started`], with a module that destroys only what it has made for an element that has left.
pub fn started_without_gate(consul: &Consul, configuration: &str) -> (Workspace, Watcher) {
    let workspace = watching(consul, &(NO_BUFFER.to_string() + configuration));
    workspace.edit("log/main.tf", "triggers_replace = keys(var.services)", "");
    let watcher = workspace.watch();
    (workspace, watcher)
}

/// The watchers `one`, which leads, and `two`.
pub fn two_watchers(consul: &Consul, tasks: &str, name: &str) -> [(Workspace, Watcher); 2] {
    let one = started(consul, &format!("id = \"one\"\n{tasks}"), &[]);
    eventually("the first leads", || one.1.metric("lock_held", name, "") == 1);
    let two = started(consul, &format!("id = \"two\"\n{tasks}"), &[]);
    two.1.await_phase(name, "standby");
    [one, two]
}
