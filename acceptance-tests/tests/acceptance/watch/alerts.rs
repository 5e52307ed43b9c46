//! The example alerts, which Prometheus's `promtool` evaluates on what a real watcher exports.

use acceptance_tests::consul::Consul;
use acceptance_tests::process::{Process, eventually};
use acceptance_tests::receiver::{Answer, Receiver};
use acceptance_tests::tools::{repository, tool};
use acceptance_tests::workspace::Workspace;
use serde_json::{Value, json};

use crate::watch::rig::*;

const FILE: &str = "resource \"local_file\" \"made\" {\n filename = \"${path.cwd}/made\"\n content = \"as applied\"\n}";

/// Checks that exactly `expected` fire when `metrics` stay as they are for three hours. Each is an alert's name, and
/// the label that it has.
fn assert_alerts(workspace: &Workspace, metrics: &str, expected: &[(&str, &str)]) {
    let samples = metrics.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(' '));
    let series =
        Value::from_iter(samples.map(|(name, value)| json!({ "series": name, "values": format!("{value}+0x180") })));
    let sample_of =
        |(name, label): &(&str, &str)| json!({ "labels": format!("{{alertname=\"{name}\",{label}}}"), "value": 1 });
    let firing = json!({
        "expr": "sum without (alertstate) (ALERTS{alertstate=\"firing\"})",
        "eval_time": "3h",
        "exp_samples": Value::from_iter(expected.iter().map(sample_of)),
    });
    let test = json!({
        "rule_files": [repository().join("examples/running-watch/alerts.yaml")],
        "tests": [{ "interval": "1m", "input_series": series, "promql_expr_test": [firing] }],
    });
    workspace.write("test.yaml", &test.to_string());
    Process::start(workspace.command(&tool("promtool")).args(["test", "rules", "test.yaml"])).wait().succeeds();
}

#[test]
fn the_example_alerts_are_quiet_while_all_is_well_and_fire_for_each_condition() {
    let (consul, receiver) = (Consul::start(), Receiver::start());
    receiver.answer(Answer::Unavailable);
    consul.register("web", "a");
    consul.register("web", "b");
    let files = format!("{NO_BUFFER}notification \"oncall\" {{ url = {:?} }}\n", receiver.url)
        + &task("waits", "", "approval = \"destroy\"")
        + &task("refused", "", "approval = \"destroy\"")
        + &task("held", "min_instances = 2", "")
        + &task("drifts", "", "drift { every = \"1s\" }").replace("^web", "^none")
        + &task("unchecked", "", "drift { every = \"1s\" }").replace("^web", "^none");
    let workspace = watching(&consul, &files);
    workspace.write("log/file.tf", &format!("{FILE}\nlocals {{ checked = fileexists(\"${{path.cwd}}/broken\") }}"));
    let watcher = workspace.watch();
    for name in ["waits", "refused", "held", "drifts", "unchecked"] {
        watcher.await_successes(name, 1);
        watcher.await_phase(name, "idle");
    }
    assert_alerts(&workspace, &watcher.get("/metrics").1, &[]);

    consul.deregister("a");
    await_plan(&watcher, "waits", "");
    await_plan(&watcher, "refused", "");
    workspace.task(&["reject", "refused"]).succeeds();
    workspace.write("sync-tasks/drifts/made", "by hand");
    // `fileexists` fails on a folder.
    workspace.write("sync-tasks/unchecked/broken/file", "");
    workspace.write("cts.hcl", "broken {");
    watcher.reload();
    eventually("each condition shows", || {
        let gauges = [("holding", "held"), ("drifted_resources", "drifts"), ("failed_drift_checks", "unchecked")];
        gauges.iter().all(|(name, task)| watcher.metric(name, task, "") == 1) && !receiver.unaccepted().is_empty()
    });
    let expected = [
        ("SluiceAwaitingApproval", "task=\"waits\""),
        ("SluicePlanRejected", "task=\"refused\""),
        ("SluiceTaskHeld", "task=\"held\""),
        ("SluiceDrift", "task=\"drifts\""),
        ("SluiceDriftCheckFailing", "task=\"unchecked\""),
        ("SluiceReloadRefused", ""),
        ("SluiceNotificationUndelivered", "notification=\"oncall\""),
    ];
    assert_alerts(&workspace, &watcher.get("/metrics").1, &expected);
}
