//! Measures Sluice beside its peers, in turn and on the same servers. `docs/performance.md` has the method. Linux only.

mod burst;
mod busy;
mod catalog;
mod files;
mod floor;
mod job;
mod measure;
mod watch;

use acceptance_tests::tools::{sluice, tool};
use measure::{Bound, row};

const BENCHMARKS: [(&str, fn()); 15] = [
    ("job-plan", job::plan),
    ("downtime", job::downtime),
    ("catalog-plan", catalog::plan),
    ("catalog-growth", catalog::growth),
    ("journal-growth", catalog::journal_growth),
    ("watch-latency", watch::latency),
    ("watch-idle", watch::idle),
    ("watch-history", watch::history),
    ("watch-burst", burst::beside_terraform_by_hand),
    ("busy", busy::thousand),
    ("busy-plain", busy::without_tls),
    ("busy-growth", busy::growth),
    ("migrate-growth", files::migrate_growth),
    ("typos", files::typos),
    ("size", size),
];

fn main() {
    let wanted = Vec::from_iter(std::env::args().skip(1));
    if let Some(unknown) = wanted.iter().find(|name| BENCHMARKS.iter().all(|(known, _)| known != name)) {
        eprintln!("there is no benchmark {unknown:?}; there are {}", BENCHMARKS.map(|(name, _)| name).join(", "));
        std::process::exit(2);
    }
    for (name, run) in BENCHMARKS.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|own| own == name)) {
        println!("\n{name}");
        run();
    }
}

/// The size of the largest file at or below `path`.
fn largest(path: &std::path::Path) -> u64 {
    let below = std::fs::read_dir(path).into_iter().flatten().map(|entry| largest(&entry.unwrap().path()));
    below.max().unwrap_or(path.metadata().unwrap().len())
}

fn size() {
    let [own, azurerm, consul] =
        [sluice(), tool("provider-azurerm"), tool("provider-consul")].map(|path| largest(&path) as f64 / 1e6);
    row(&format!("MB; azurerm {azurerm:.0}, Consul provider {consul:.0}"), own, Bound::AtMost(25.0));
}
