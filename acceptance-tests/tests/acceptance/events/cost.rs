//! Following Consul costs what changes, not what exists. Requests are counted in Consul's own log.

use std::time::Duration;

use acceptance_tests::consul::Consul;
use acceptance_tests::pki::Authority;
use acceptance_tests::process::eventually;
use acceptance_tests::watcher::Watcher;
use acceptance_tests::workspace::Workspace;

use crate::events::rig::views;
use crate::watch::rig::watching;

/// Tasks `t0`, `t1` and so on, whose selectors differ and overlap. None runs again while a test lasts.
fn overlapping(consul: &Consul, settings: &str, count: usize) -> (Watcher, Workspace) {
    let task = |n| {
        let condition = format!("condition \"services\" {{\n regexp = \"^svc-|^only-{n}$\"\n }}");
        format!("task {{\n name = \"t{n}\"\n module = \"./nothing\"\n {condition}\n}}\n")
    };
    let tasks = String::from_iter((0..count).map(task));
    let workspace = watching(consul, &format!("{settings}\nbuffer_period {{ min = \"1h\" }}\n{tasks}"));
    workspace.write("nothing/main.tf", "variable \"services\" {}");
    let watcher = workspace.watch();
    (0..count).for_each(|n| watcher.await_successes(&format!("t{n}"), 1));
    (watcher, workspace)
}

/// What the watcher asked of the catalog because of `change`.
fn cost_of(consul: &Consul, change: impl FnOnce()) -> Vec<String> {
    let about_the_catalog = || {
        let others = ["/kv/", "PUT /v1/txn", "/session/", "/catalog/register", "/catalog/deregister"];
        let is_counted =
            |request: &String| request.contains("txn?") || !others.iter().any(|other| request.contains(other));
        Vec::from_iter(consul.requests().into_iter().filter(is_counted))
    };
    let once_quiet = || loop {
        let before = about_the_catalog();
        std::thread::sleep(Duration::from_secs(1));
        if about_the_catalog().len() == before.len() {
            return before;
        }
    };
    let before = once_quiet().len();
    change();
    once_quiet().split_off(before)
}

fn a_change_costs_a_few_requests(authority: Option<&Authority>, services: usize) {
    let (consul, settings) = Consul::counting(authority);
    consul.populate(services, 1);
    let (watcher, _workspace) = overlapping(&consul, &settings, 4);
    let journaled = |kind: &str, count| {
        let label = format!(",type=\"{kind}\"");
        eventually("all have journaled it", || {
            (0..4).all(|n| watcher.metric("events_total", &format!("t{n}"), &label) == count)
        });
    };
    let other = cost_of(&consul, || consul.register("other", "o"));
    assert!(other.len() <= 5, "{other:#?}");
    let arrival = cost_of(&consul, || {
        consul.register("svc-77", "a");
        journaled("register", services as u64 + 1);
    });
    let departure = cost_of(&consul, || {
        consul.deregister("a");
        journaled("deregister", 1);
    });
    assert!(arrival.len() <= 10 && departure.len() <= 10, "{arrival:#?} {departure:#?}");
    assert!(!watcher.process.output().contains("TLS"));
}

#[test]
fn over_tls_a_change_costs_a_few_requests_for_more_services_than_consul_allows_connections() {
    a_change_costs_a_few_requests(Some(&Authority::create()), 400);
}

#[test]
fn without_tls_a_change_to_one_of_100_services_costs_a_few_requests() {
    a_change_costs_a_few_requests(None, 100);
}

#[test]
fn beyond_max_connections_services_are_polled_and_the_watcher_says_so() {
    let consul = Consul::start();
    consul.populate(30, 1);
    let (watcher, _workspace) = overlapping(&consul, "consul { max_connections = 10 }", 1);
    watcher.await_log("20 services are polled");
    watcher.await_log("TLS");
    (0..30).for_each(|n| consul.register(&format!("svc-{n}"), &format!("new-{n}")));
    eventually("all are journaled", || watcher.metric("events_total", "t0", ",type=\"register\"") == 60);
}

/// Consul counts the connection of a blocking query until the query ends, even if the client has died.
#[test]
fn a_watcher_that_follows_a_killed_one_leaves_room_for_terraform() {
    let consul = Consul::start();
    consul.populate(140, 1);
    let (first, workspace) = overlapping(&consul, "", 1);
    std::thread::sleep(Duration::from_secs(2));
    drop(first);
    let second = workspace.watch();
    second.await_log("services are polled");
    second.await_successes("t0", 1);
    (0..140).for_each(|n| consul.register(&format!("svc-{n}"), &format!("new-{n}")));
    eventually("all are journaled", || second.metric("events_total", "t0", ",type=\"register\"") == 140);
}

#[test]
fn data_sources_that_share_a_selector_and_a_journal_share_their_reads() {
    let (consul, _) = Consul::counting(None);
    consul.populate(30, 1);
    let names = Vec::from_iter((0..15).map(|n| format!("v{n}")));
    let all = Vec::from_iter(names.iter().map(|name| (name.as_str(), "event = \"register\"")));
    let workspace = views(&consul, "regexp = \"^svc-\"", &all);
    workspace.apply();
    let before = consul.requests().len();
    workspace.assert_settled();
    let count = |part| consul.requests()[before..].iter().filter(|request| request.contains(part)).count();
    assert_eq!(
        (count("/health/service/"), count("/log/")),
        (30, 2),
        "the log is read for what is known, and for its history"
    );
}

#[test]
fn an_idle_standby_writes_nothing() {
    let (consul, _) = Consul::counting(None);
    let (_leader, here) = overlapping(&consul, "", 3);
    let there = watching(&consul, &here.read("cts.hcl"));
    let standby = there.watch();
    eventually("it stands by", || standby.process.output().matches("standing by").count() == 3);
    let writes_in = |seconds| {
        let before = consul.requests().len();
        std::thread::sleep(Duration::from_secs(seconds));
        let mut writes = consul.requests().split_off(before);
        writes.retain(|request| !request.starts_with("GET") && !request.contains("/session/renew"));
        writes
    };
    eventually("the leader has recorded its first runs", || writes_in(1).is_empty());
    assert_eq!(writes_in(4), [""; 0]);
}
