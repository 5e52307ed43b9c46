//! How soon the watcher reacts, and what it costs while nothing happens.

use std::time::{Duration, SystemTime};

use acceptance_tests::browser::Browser;
use acceptance_tests::consul::Consul;
use acceptance_tests::process::{cpu_seconds, eventually, memory_kib, sockets};
use acceptance_tests::watcher::Watcher;
use acceptance_tests::workspace::Workspace;
use serde_json::{Value, json};

use crate::measure::{Bound, median, row};

/// One task on `services` services with an instance each, after its first run.
fn watching(services: usize, buffer: &str) -> (Watcher, Workspace, Consul) {
    let consul = Consul::start();
    consul.populate(services, 1);
    let workspace = Workspace::empty().for_watching(&consul);
    workspace.write("nothing/main.tf", "variable \"services\" {}");
    let task = "task {\n name = \"all\"\n module = \"./nothing\"\n condition \"services\" { regexp = \"^svc-\" }\n}";
    workspace.write("cts.hcl", &format!("buffer_period {{ {buffer} }}\n{task}"));
    let watcher = workspace.watch();
    watcher.await_successes("all", 1);
    (watcher, workspace, consul)
}

pub fn latency() {
    for (buffer, milliseconds) in [("enabled = false", 0.0), ("min = \"1s\"", 1000.0)] {
        let (watcher, _workspace, consul) = watching(100, buffer);
        let delays = Vec::from_iter((0..21).map(|round| {
            std::thread::sleep(Duration::from_millis(300));
            let changed = SystemTime::now();
            consul.register(&format!("svc-{round}"), &format!("new-{round}"));
            // Asking the watcher sooner would disturb it.
            std::thread::sleep(Duration::from_millis(milliseconds as u64 + 200));
            watcher.await_successes("all", round + 2);
            let log = watcher.process.output();
            let stamp = log.lines().rfind(|line| line.contains("applying")).unwrap().split(' ').next().unwrap();
            humantime::parse_rfc3339(stamp).unwrap().duration_since(changed).unwrap().as_secs_f64() * 1000.0
                - milliseconds
        }));
        let worst = delays.iter().copied().fold(0.0, f64::max);
        row(&format!("ms beyond the buffer ({buffer}); worst of 21: {worst:.0}"), median(delays), Bound::AtMost(50.0));
    }
}

pub fn idle() {
    // Long enough to take in the watcher's periodic reread, and the close of its spare connections.
    const SPAN: Duration = Duration::from_secs(330);
    let (watcher, _workspace, _consul) = watching(1000, "");
    let pid = watcher.process.id();
    let (before, mut memory, mut most_sockets) = (cpu_seconds(pid).unwrap(), 0, 0);
    for _ in 0..SPAN.as_secs() {
        most_sockets = most_sockets.max(sockets(pid));
        memory = memory.max(memory_kib(pid, "VmRSS").unwrap());
        std::thread::sleep(Duration::from_secs(1));
    }
    row("MiB at most", memory as f64 / 1024.0, Bound::AtMost(30.0));
    row("% of a core", (cpu_seconds(pid).unwrap() - before) / SPAN.as_secs_f64() * 100.0, Bound::AtMost(1.0));
    row("sockets at most", most_sockets as f64, Bound::AtMost(200.0));
}

/// With `isolation = "element"`: from a registration until its run has succeeded, at first and after 5,000 others.
pub fn history() {
    let consul = Consul::start();
    let workspace = with_isolated_task(&consul);
    let seconds = |watcher: &Watcher, round: &str| {
        watcher.await_phase("jobs", "idle");
        median((0..11).map(|number| {
            let (before, began) = (watcher.successes("jobs"), std::time::Instant::now());
            consul.register("svc-new", &format!("{round}-{number}"));
            watcher.await_successes("jobs", before + 1);
            began.elapsed().as_secs_f64()
        }))
    };
    let watcher = workspace.watch();
    let first = seconds(&watcher, "first");

    // Running 5,000 would take a quarter of an hour. They are journaled, and each is given a copy of a real state.
    workspace.task(&["disable", "jobs"]).succeeds();
    consul.populate(50, 100);
    let elements = || watcher.json("/v1/tasks/jobs/elements")["elements"].as_array().unwrap().clone();
    eventually("they are journaled", || elements().len() == 5011);
    let (elements, key) = (elements(), |element: &Value| {
        format!("consul-terraform-sync/terraform-env:{}", element["workspace"].as_str().unwrap())
    });
    let state = consul.get(&format!("kv/{}", key(&elements[0])))[0]["Value"].take();
    for batch in elements[11..].chunks(64) {
        consul.put(
            "txn",
            batch
                .iter()
                .map(|element| json!({ "KV": { "Verb": "set", "Key": key(element), "Value": state } }))
                .collect(),
        );
    }
    workspace.sluice(&["journal", "ack", "task.jobs", "applied", "--http-addr", &consul.address]).succeeds();
    workspace.task(&["enable", "jobs"]).succeeds();
    let later = seconds(&watcher, "later");
    assert_eq!(watcher.successes("jobs"), 1 + 11 + 11, "none of the 5,000 ran");
    row(
        &format!("times as long: {first:.2} s at first, and {later:.2} s after 5,000"),
        later / first,
        Bound::AtMost(1.5),
    );
    open_page(&workspace);
}

/// The task `jobs` makes one resource for each registration of `svc-…`, in a state of its own.
pub fn with_isolated_task(consul: &Consul) -> Workspace {
    let workspace = Workspace::empty().for_watching(consul);
    workspace.write(
        "job/main.tf",
        "variable \"services\" {}\nresource \"terraform_data\" \"job\" { for_each = var.services }",
    );
    let condition = "condition \"services\" {\n regexp = \"^svc-\"\n event = \"register\"\n }";
    let task = format!("task {{\n name = \"jobs\"\n module = \"./job\"\n isolation = \"element\"\n {condition}\n}}");
    workspace.write("cts.hcl", &format!("buffer_period {{ enabled = false }}\n{task}"));
    workspace
}

/// From a blank tab until the browser shows the first of the task's elements.
fn open_page(workspace: &Workspace) {
    let (_page, link) = workspace.start_page();
    let browser = Browser::start();
    browser.open(&link);
    browser.await_text("jobs");
    let origin = link.split('#').next().unwrap();
    let seconds = median((0..5).map(|_| {
        browser.open("about:blank");
        let began = std::time::Instant::now();
        browser.open(&format!("{origin}#/tasks/jobs/elements"));
        browser.await_text("1 to 50 of 5022");
        began.elapsed().as_secs_f64()
    }));
    row("s until the page shows a task of 5,000 elements", seconds, Bound::AtMost(1.0));
}
