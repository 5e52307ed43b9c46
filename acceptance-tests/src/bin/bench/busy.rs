//! What following a busy cluster costs, and how soon and how surely a change reaches the journal.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use acceptance_tests::consul::Consul;
use acceptance_tests::pki::Authority;
use acceptance_tests::process::{cpu_seconds, memory_kib, sockets};
use acceptance_tests::watcher::Watcher;
use acceptance_tests::workspace::Workspace;
use serde_json::json;

use crate::measure::{Bound, row};

/// A watcher whose tasks all select the services `svc-N`, each by another pattern. None runs after its first run.
struct Rig {
    watcher: Watcher,
    consul: Consul,
    services: usize,
    _files: (Workspace, Option<Authority>),
}

impl Rig {
    fn new(services: usize, has_tls: bool, selectors: usize) -> Self {
        let authority = has_tls.then(Authority::create);
        let (consul, settings) = Consul::counting(authority.as_ref());
        consul.populate(services, 1);
        let workspace = Workspace::empty().for_watching(&consul);
        workspace.write("nothing/main.tf", "variable \"services\" {}");
        let task = |n| {
            let condition = format!("condition \"services\" {{ regexp = \"^svc-|^only-{n}$\" }}");
            format!("task {{\n name = \"t{n}\"\n module = \"./nothing\"\n {condition}\n}}\n")
        };
        let tasks = String::from_iter((0..selectors).map(task));
        workspace
            .write("cts.hcl", &format!("log_level = \"debug\"\n{settings}buffer_period {{ min = \"1h\" }}\n{tasks}"));
        let watcher = workspace.watch();
        (0..selectors).for_each(|n| watcher.await_successes(&format!("t{n}"), 1));
        std::thread::sleep(Duration::from_secs(10));
        Self { watcher, consul, services, _files: (workspace, authority) }
    }

    /// The watcher's requests so far. The benchmark itself only registers and deregisters.
    fn requests(&self) -> Vec<String> {
        Vec::from_iter(self.consul.requests().into_iter().filter(|request| !request.contains("register")))
    }

    /// Requests to the catalog for each of 40 changes, and those for the journal.
    fn cost(&self, change: impl Fn(usize)) -> (f64, f64) {
        let before = self.requests().len();
        for number in 0..40 {
            change(number);
            std::thread::sleep(Duration::from_millis(200));
        }
        let mut requests = self.requests().split_off(before);
        requests.retain(|request| !request.contains("/session/"));
        let journal = requests.iter().filter(|request| request.contains("/kv/") || request.ends_with("/txn")).count();
        ((requests.len() - journal) as f64 / 40.0, journal as f64 / 40.0)
    }

    fn costs(&self, tasks: usize) {
        let flap = |service: String, number: usize| match number % 2 {
            0 => self.consul.register(&service, "flapping"),
            _ => self.consul.deregister("flapping"),
        };
        row(
            "requests for a change to another service",
            self.cost(|n| flap(format!("other-{n}"), n)).0,
            Bound::AtMost(5.0),
        );
        let (catalog, journal) = self.cost(|n| flap(format!("svc-{n}"), n));
        let what = format!(
            "requests for a change to a selected one, beside {:.1} for each of {tasks} journals",
            journal / tasks as f64
        );
        row(&what, catalog, Bound::AtMost(10.0));
    }

    /// Runs `measure` while `rate` changes are made each second: in turn a selected instance, another one, and two checks.
    fn while_busy<T>(&self, rate: u32, measure: impl FnOnce() -> T) -> T {
        let (is_over, consul) = (AtomicBool::new(false), &self.consul);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let began = Instant::now();
                for number in (0..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                    let (service, is_undone) = (number as usize / 8 * 7 % self.services, number / 4 % 2 == 1);
                    let status = if is_undone { "passing" } else { "critical" };
                    match (number % 4, is_undone) {
                        (0, false) => consul.register(&format!("svc-{service}"), "busy"),
                        (0, true) => consul.deregister("busy"),
                        (1, false) => consul.register(&format!("other-{service}"), "aside"),
                        (1, true) => consul.deregister("aside"),
                        (other, _) => {
                            let id = format!("svc-{}-0", (service + other as usize) % self.services);
                            let check = json!({ "CheckID": id, "Name": "check", "ServiceID": id, "Status": status });
                            consul.put(
                                "catalog/register",
                                json!({ "Node": "host-0", "SkipNodeUpdate": true, "Check": check }),
                            );
                        }
                    }
                    std::thread::sleep((Duration::from_secs(1) * (number + 1) / rate).saturating_sub(began.elapsed()));
                }
            });
            let result = measure();
            is_over.store(true, Ordering::Relaxed);
            result
        })
    }

    fn load(&self) -> f64 {
        const SPAN: u64 = 60;
        let (own, consul) = (self.watcher.process.id(), self.consul.process().id());
        let used = || [own, consul].map(|pid| cpu_seconds(pid).unwrap() / SPAN as f64 * 100.0);
        let (requests, before) = (self.requests().len(), used());
        let sample = |_| {
            std::thread::sleep(Duration::from_secs(1));
            memory_kib(own, "VmRSS").unwrap()
        };
        let memory = self.while_busy(10, || (0..SPAN).map(sample).max().unwrap()) as f64 / 1024.0;
        let (after, rate) = (used(), (self.requests().len() - requests) as u64 / SPAN);
        println!(
            "  {} services, busy: watcher {:.1}% of a core, {memory:.0} MiB, {} sockets; Consul {:.1}% of a core, {rate} requests a second",
            self.services,
            after[0] - before[0],
            sockets(own),
            after[1] - before[1],
        );
        if self.services <= 1000 {
            row("% of a core", after[0] - before[0], Bound::AtMost(5.0));
            row("MiB", memory, Bound::AtMost(60.0));
        }
        memory
    }

    fn short_lives(&self) {
        let live = |number: usize| {
            let (id, came) = (format!("brief-{number}"), SystemTime::now());
            self.consul.register(&format!("svc-{}", number * 37 % self.services), &id);
            std::thread::sleep(Duration::from_millis(100));
            let went = SystemTime::now();
            self.consul.deregister(&id);
            std::thread::sleep(Duration::from_millis(30));
            [(format!(" register \"{id}."), came), (format!(" deregister \"{id}."), went)]
        };
        let changes = self.while_busy(10, || Vec::from_iter((0..200).flat_map(live)));
        std::thread::sleep(Duration::from_secs(2));
        let log = self.watcher.process.output();
        let delay = |(text, at): &(String, SystemTime)| {
            let stamp = log.lines().rfind(|line| line.contains(text))?.split(' ').next()?;
            Some(humantime::parse_rfc3339(stamp).unwrap().duration_since(*at).unwrap().as_secs_f64() * 1000.0)
        };
        let mut delays = Vec::from_iter(changes.iter().filter_map(delay));
        delays.sort_by(f64::total_cmp);
        row("of 200 lives of 100 ms were lost", (400 - delays.len()) as f64 / 2.0, Bound::AtMost(0.0));
        let at = |percent: usize| delays.get(delays.len() * percent / 100).copied().unwrap_or(f64::INFINITY);
        row(&format!("ms to the journal at the 99th percentile; median {:.0}", at(50)), at(99), Bound::AtMost(50.0));
    }
}

fn one_and_twenty_selectors(services: usize, has_tls: bool) {
    let rig = Rig::new(services, has_tls, 1);
    rig.costs(1);
    rig.short_lives();
    rig.load();
    drop(rig);
    Rig::new(services, has_tls, 20).costs(20);
}

pub fn thousand() {
    one_and_twenty_selectors(1000, true);
}

pub fn without_tls() {
    one_and_twenty_selectors(100, false);
    let rig = Rig::new(1000, false, 1);
    for rate in [10, 100] {
        let (before, began) = (rig.requests().len(), Instant::now());
        rig.while_busy(rate, || std::thread::sleep(Duration::from_secs(30)));
        let each_second = (rig.requests().len() - before) as f64 / began.elapsed().as_secs_f64();
        row(
            &format!("requests a second for 1,000 services, at {rate} changes a second"),
            each_second,
            Bound::AtMost(200.0),
        );
    }
}

pub fn growth() {
    let (small, large) = (Rig::new(1000, true, 1).load(), Rig::new(10_000, true, 1));
    row("times the memory", large.load() / small, Bound::AtMost(12.0));
    row("sockets", sockets(large.watcher.process.id()) as f64, Bound::AtMost(200.0));
    large.short_lives();
}
