//! The Dockerfile, as far as it can be checked with no container engine.

use std::path::Path;

use acceptance_tests::consul::Consul;
use acceptance_tests::process::Process;
use acceptance_tests::tools::{repository, sluice, tool};
use acceptance_tests::workspace::Workspace;

use crate::watch::rig::{NO_BUFFER, await_created, task, with_tasks};

fn read(path: &str) -> String {
    std::fs::read_to_string(repository().join(path)).unwrap()
}

/// The argument of the last instruction of this name.
fn instruction(name: &str) -> String {
    read("Dockerfile").lines().rev().find_map(|line| line.strip_prefix(name)).unwrap().trim().into()
}

fn command() -> Vec<String> {
    serde_json::from_str(&instruction("CMD")).unwrap()
}

#[test]
fn the_kubernetes_example_fits_the_image() {
    let manifest = read("examples/running-watch/kubernetes.yaml");
    let user = instruction("USER");
    let (uid, _) = user.split_once(':').unwrap();
    assert_ne!(uid, "0");
    for expected in [
        format!("runAsUser: {uid}"),
        format!("mountPath: {} ", instruction("WORKDIR")),
        format!("mountPath: {} ", command()[2]),
        format!("containerPort: {}", instruction("EXPOSE")),
        format!("/sluice:{}", env!("CARGO_PKG_VERSION")),
    ] {
        assert!(manifest.contains(&expected), "{expected}");
    }
}

#[test]
fn the_build_context_has_all_that_cargo_reads() {
    let context = Workspace::empty();
    for path in read(".dockerignore").lines().filter_map(|line| line.strip_prefix('!')) {
        let mut copy = context.command("cp".as_ref());
        copy.current_dir(repository()).args(["--parents", "-r", path]).arg(context.path(""));
        Process::start(&mut copy).wait().succeeds();
    }
    let mut cargo = std::process::Command::new(env!("CARGO"));
    cargo.current_dir(context.path("")).args(["metadata", "--no-deps", "--offline", "--format-version=1"]);
    Process::start(&mut cargo).wait().succeeds().says("build.rs");
}

#[test]
fn the_images_command_runs_a_task_with_tofu_from_path() {
    let consul = Consul::start();
    consul.register("web", "a");
    let mut workspace =
        with_tasks(Workspace::empty(), &consul, &format!("port = 0\n{NO_BUFFER}{}", task("now", "", "")));
    workspace.set("CONSUL_HTTP_ADDR", &consul.address);
    let tofu = tool("tofu");
    workspace.set("PATH", &format!("{}:/usr/bin:/bin", tofu.parent().map(Path::display).unwrap()));
    let arguments = command().into_iter().map(|argument| argument.replace("/etc/sluice", "."));
    let watcher = Process::start(workspace.command(&sluice()).args(arguments));
    await_created(&workspace, "now", &["a"]);
    watcher.signal("TERM");
    watcher.wait().succeeds().says(r#""level":"INFO""#);
}
