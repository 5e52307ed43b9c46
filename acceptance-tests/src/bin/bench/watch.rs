//! How soon the watcher reacts, and what it costs while nothing happens.

use std::time::{Duration, SystemTime};

use acceptance_tests::consul::Consul;
use acceptance_tests::process::{cpu_seconds, memory_kib, sockets};
use acceptance_tests::watcher::Watcher;
use acceptance_tests::workspace::Workspace;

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
