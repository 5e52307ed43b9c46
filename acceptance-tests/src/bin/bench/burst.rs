//! What the watcher adds to Terraform's own time, for a burst of isolated elements.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use acceptance_tests::consul::Consul;
use acceptance_tests::process::Process;
use acceptance_tests::tools::tool;
use serde_json::json;

use crate::measure::{Bound, median, row};
use crate::watch::with_isolated_task;

const ELEMENTS: usize = 300;
/// The default of `max_concurrent_tasks`.
const CONCURRENCY: usize = 4;
const ROUNDS: usize = 5;

pub fn beside_terraform_by_hand() {
    let rounds = Vec::from_iter((0..ROUNDS).map(|_| (seconds_of_watcher(), seconds_by_hand())));
    let watcher = median(rounds.iter().map(|(watcher, _)| *watcher));
    let by_hand = median(rounds.iter().map(|(_, by_hand)| *by_hand));
    row(&format!("times as long: {watcher:.1} s, and {by_hand:.1} s by hand"), watcher / by_hand, Bound::AtMost(1.15));
}

fn seconds_of_watcher() -> f64 {
    let consul = Consul::start();
    let workspace = with_isolated_task(&consul);
    let watcher = workspace.watch();
    watcher.await_phase("jobs", "idle");
    let runs_before = watcher.successes("jobs");

    let began = Instant::now();
    consul.populate(ELEMENTS / 10, 10);
    // Asking costs the two cores too, so it is done seldom until the end is near.
    loop {
        let left = (runs_before + ELEMENTS as u64).saturating_sub(watcher.successes("jobs"));
        if left == 0 {
            break;
        }
        std::thread::sleep(Duration::from_millis(left.min(50) * 20));
    }
    let seconds = began.elapsed().as_secs_f64();
    assert_eq!(watcher.failures("jobs"), 0);
    seconds
}

/// The same command, in a folder that a watcher has prepared and with a state in the same Consul.
fn seconds_by_hand() -> f64 {
    let consul = Consul::start();
    let workspace = with_isolated_task(&consul);
    workspace.start_watch(&["-once"]).wait().succeeds();
    let next_number = AtomicUsize::new(0);
    let apply_until_done = || {
        while let number @ ..ELEMENTS = next_number.fetch_add(1, Ordering::Relaxed) {
            let file = format!("sync-tasks/jobs/work/{number}.tfvars.json");
            let services = json!({ format!("svc-{number}"): { "id": number } });
            workspace.write(&file, &json!({ "services": services, "sluice_journal": "" }).to_string());
            let mut command = workspace.command(&tool("terraform"));
            command.current_dir(workspace.path("sync-tasks/jobs"));
            command.env("TF_WORKSPACE", format!("jobs.{number}")).env("CONSUL_HTTP_ADDR", &consul.address);
            command
                .args(["apply", "-json", "-auto-approve", "-lock-timeout=60s", "-var-file"])
                .arg(workspace.path(&file));
            Process::start(&mut command).wait().succeeds();
        }
    };

    let began = Instant::now();
    std::thread::scope(|scope| {
        for _ in 0..CONCURRENCY {
            scope.spawn(apply_until_done);
        }
    });
    began.elapsed().as_secs_f64()
}
