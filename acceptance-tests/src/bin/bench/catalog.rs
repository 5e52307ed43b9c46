//! Plans on a large catalog and on a long journal.

use std::time::Instant;

use acceptance_tests::consul::Consul;
use acceptance_tests::history::long_history;
use acceptance_tests::workspace::Workspace;

use crate::measure::{Bound, Cost, cost, in_turn, median, row};

const SERVICES: &str = r#"
data "sluice_consul_services" "all" {
  names = [for n in range(200) : "svc-${n}"]
}
output "count" {
  value = length(data.sluice_consul_services.all.services)
}"#;

const PEER: &str = r#"
data "consul_service" "all" {
  for_each = toset([for n in range(200) : "svc-${n}"])
  name     = each.key
}
output "count" {
  value = sum([for found in data.consul_service.all : length(found.service)])
}"#;

fn events(attributes: &str) -> String {
    format!(
        r#"data "sluice_consul_service_events" "all" {{
  journal = "all"
  {attributes}
}}
resource "sluice_consul_event_record" "all" {{
  checkpoint = data.sluice_consul_service_events.all.checkpoint
}}"#
    )
}

fn populated(instances: usize) -> Consul {
    let consul = Consul::start();
    consul.populate(200, instances);
    consul
}

fn applied(workspace: Workspace, consul: &Consul) -> Workspace {
    let workspace = workspace.with_consul(consul).initialised();
    workspace.apply();
    workspace
}

fn planned(workspace: &Workspace) -> Cost {
    cost(workspace, &["plan", "-detailed-exitcode"])
}

/// How long Terraform waits for Sluice's answer to the read, which includes Consul's work.
fn time_in_read(workspace: &mut Workspace) -> f64 {
    workspace.set("TF_LOG_PROVIDER", "DEBUG");
    let took = |_| {
        let log = workspace.plan().succeeds().output;
        let line = log.lines().find_map(|line| line.split_once("reading sluice_consul_services took ")).unwrap().1;
        line.split_once(" ms").unwrap().0.parse::<f64>().unwrap() / 1000.0
    };
    median((0..5).map(took))
}

pub fn plan() {
    let consul = populated(50);
    let peer = Workspace::empty();
    peer.write("main.tf", PEER);
    peer.use_mirrors(&["consul"]);
    let (mut sluice, peer) = (applied(Workspace::new(SERVICES), &consul), applied(peer, &consul));
    assert!(sluice.output("count") == 10_000 && peer.output("count") == 10_000);
    let journaled = applied(Workspace::new(&events("regexp = \"^svc-\"")), &consul);
    let floor = crate::floor::applied();
    let [own, _, peer, floor] = in_turn([
        ("sluice_consul_services", &|| planned(&sluice)),
        ("sluice_consul_service_events", &|| planned(&journaled)),
        ("consul_service", &|| planned(&peer)),
        ("the floor", &|| planned(&floor)),
    ]);
    row("times as fast", peer.seconds / own.seconds, Bound::AtLeast(1.3));
    row("s of processor in Sluice", own.provider_seconds, Bound::AtMost(0.3));
    row("s in Sluice's read, Consul's work included", time_in_read(&mut sluice), Bound::AtMost(0.3));
    let best = peer.provider_mib / floor.provider_mib;
    row(
        &format!("times less memory; the floor has {best:.1} times less"),
        peer.provider_mib / own.provider_mib,
        Bound::AtLeast(2.0),
    );
}

fn tenfold(what: &str, [small, large]: [Cost; 2]) {
    row(&format!("times the time, {what}"), large.seconds / small.seconds, Bound::AtMost(12.0));
    row(&format!("times the memory, {what}"), large.provider_mib / small.provider_mib, Bound::AtMost(12.0));
}

pub fn growth() {
    let began = Instant::now();
    let agents = [50, 500].map(populated);
    let [small, large] = agents.each_ref().map(|consul| applied(Workspace::new(SERVICES), consul));
    println!("  set up in {:.0?}", began.elapsed());
    tenfold(
        "at 10 times the instances",
        in_turn([("200 × 50", &|| planned(&small)), ("200 × 500", &|| planned(&large))]),
    );
}

pub fn journal_growth() {
    for (view, attribute) in [
        ("the unfiltered map", ""),
        ("registrations, once each", "event = \"register\"\nonce = true"),
        ("every registration", "event = \"register\""),
    ] {
        let [small, large] = [10_000, 100_000].map(|length| {
            let consul = Consul::start();
            let workspace = Workspace::new(&events(&format!("names = [\"web\"]\n{attribute}"))).with_consul(&consul);
            workspace.write("long.json", &long_history(length));
            workspace.sluice(&["journal", "import", "all", "long.json"]).succeeds();
            (applied(workspace, &consul), consul)
        });
        tenfold(
            &format!("plan of {view}"),
            in_turn([("10,000 events", &|| planned(&small.0)), ("100,000 events", &|| planned(&large.0))]),
        );
        if attribute.is_empty() {
            let record = |(workspace, consul): &(Workspace, Consul)| {
                consul.register("web", &uuid::Uuid::new_v4().to_string());
                cost(workspace, &["apply", "-auto-approve"])
            };
            tenfold(
                "recording one event",
                in_turn([("10,000 events", &|| record(&small)), ("100,000 events", &|| record(&large))]),
            );
        }
    }
}
