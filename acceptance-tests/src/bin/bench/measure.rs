//! Timing a Terraform command, watching its provider's memory, and printing a result beside its target.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use acceptance_tests::process::{children, cpu_seconds, memory_kib};
use acceptance_tests::workspace::Workspace;

const RUNS: usize = 5;

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub seconds: f64,
    /// The peak resident memory of the largest provider process.
    pub provider_mib: f64,
    /// Processor time of all provider processes, to within a sample.
    pub provider_seconds: f64,
}

pub fn cost(workspace: &Workspace, arguments: &[&str]) -> Cost {
    let began = Instant::now();
    let mut terraform = workspace.start(arguments);
    let (mut peak, mut used, mut seen) = (0, std::collections::BTreeMap::new(), BTreeSet::new());
    while terraform.is_running() {
        // Between fork and exec, a child still has Terraform's memory.
        let is_provider = |pid: &u32| {
            std::fs::read_link(format!("/proc/{pid}/exe"))
                .is_ok_and(|path| path.to_string_lossy().contains("/terraform-provider-"))
        };
        seen.extend(children(terraform.id()).into_iter().filter(is_provider));
        seen.retain(|pid| {
            used.extend(cpu_seconds(*pid).map(|seconds| (*pid, seconds)));
            memory_kib(*pid, "VmHWM").inspect(|kib| peak = peak.max(*kib)).is_some()
        });
        std::thread::sleep(Duration::from_millis(4));
    }
    let seconds = began.elapsed().as_secs_f64();
    terraform.wait().succeeds();
    Cost { seconds, provider_mib: peak as f64 / 1024.0, provider_seconds: used.values().sum() }
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The median cost of each contender, run in turn after one round that does not count.
pub fn in_turn<const N: usize>(contenders: [(&str, &dyn Fn() -> Cost); N]) -> [Cost; N] {
    let rounds = Vec::from_iter((0..=RUNS).map(|_| contenders.map(|(_, run)| run())));
    std::array::from_fn(|index| {
        let of = |part: fn(Cost) -> f64| median(rounds[1..].iter().map(|round| part(round[index])));
        let cost = Cost {
            seconds: of(|c| c.seconds),
            provider_mib: of(|c| c.provider_mib),
            provider_seconds: of(|c| c.provider_seconds),
        };
        let Cost { seconds, provider_mib, provider_seconds } = cost;
        println!(
            "  {}: {seconds:.2} s; provider {provider_mib:.1} MiB, {provider_seconds:.2} s of processor",
            contenders[index].0
        );
        cost
    })
}

pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

pub fn row(what: &str, value: f64, bound: Bound) {
    let (target, holds) = match bound {
        Bound::AtLeast(limit) => (format!("at least {limit}"), value >= limit),
        Bound::AtMost(limit) => (format!("at most {limit}"), value <= limit),
    };
    println!("  {} {value:8.2}  {what} (target: {target})", if holds { "holds " } else { "MISSED" });
}
