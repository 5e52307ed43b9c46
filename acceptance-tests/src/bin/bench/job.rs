//! A job with 20 children: 10 inputs and 10 outputs.

use std::time::Duration;

use acceptance_tests::simulator::Server;
use acceptance_tests::workspace::Workspace;

use crate::measure::{Bound, cost, in_turn, median, row};

const LATENCY: Duration = Duration::from_millis(50);

const JOB: &str = r#"
  resource_group_name  = "analytics"
  location             = "westeurope"
  streaming_units      = 3
  transformation_query = "SELECT * INTO out0 FROM in0"
"#;

const HUB: &str = r#"
  servicebus_namespace      = "ns"
  eventhub_name             = "events-${var.revision}"
  shared_access_policy_name = "listen"
  shared_access_policy_key  = "simulated-key"
"#;

const BLOB: &str = r#"
  storage_account_name   = "acct"
  storage_account_key    = "simulated-key"
  storage_container_name = "archive"
  path_pattern           = "${var.revision}/{date}"
  date_format            = "yyyy-MM-dd"
  time_format            = "HH"
"#;

const JSON: &str = "type = \"Json\"\nencoding = \"UTF8\"\n";

fn applied(workspace: Workspace, server: &Server) -> Workspace {
    workspace.write("revision.tf", "variable \"revision\" { default = 0 }");
    let workspace = workspace.with_azure(server).initialised();
    workspace.apply();
    workspace
}

fn under_sluice(server: &Server) -> Workspace {
    let configuration = format!(
        r#"resource "sluice_stream_analytics_job" "job" {{
  name      = "sluice"
  run_state = "running"
  {JOB}
  inputs = {{ for n in range(10) : "in${{n}}" => {{
    eventhub = {{ {HUB} }}
    serialization = {{ {JSON} }}
  }} }}
  outputs = {{ for n in range(10) : "out${{n}}" => {{
    blob = {{ {BLOB} }}
    serialization = {{ {JSON} format = "LineSeparated" }}
  }} }}
}}"#
    );
    applied(Workspace::new(&configuration), server)
}

fn under_azurerm(server: &Server) -> Workspace {
    let child = "count = 10\nresource_group_name = \"analytics\"\nstream_analytics_job_name = azurerm_stream_analytics_job.job.name";
    let configuration = format!(
        r#"provider "azurerm" {{
  features {{}}
  resource_provider_registrations = "none"
}}
resource "azurerm_stream_analytics_job" "job" {{
  name = "azurerm"
  {JOB}
}}
resource "azurerm_stream_analytics_stream_input_eventhub" "in" {{
  name = "in${{count.index}}"
  {child}
  {HUB}
  serialization {{
    {JSON}
  }}
}}
resource "azurerm_stream_analytics_output_blob" "out" {{
  name = "out${{count.index}}"
  {child}
  {BLOB}
  serialization {{
    {JSON}
    format = "LineSeparated"
  }}
}}"#
    );
    let workspace = Workspace::empty();
    workspace.write("main.tf", &configuration);
    workspace.use_mirrors(&["azurerm"]);
    applied(workspace, server)
}

pub fn plan() {
    let server = Server::start(0).unwrap();
    let (sluice, azurerm) = (under_sluice(&server), under_azurerm(&server));
    server.simulator.azure().settings.latency = LATENCY;
    let plan = |workspace| {
        // A dozen of azurerm's plans in a row would use up the service's limit on reads.
        server.simulator.azure().read_limits = Default::default();
        cost(workspace, &["plan", "-detailed-exitcode"])
    };
    let floor = crate::floor::applied();
    let [own, peer, floor] =
        in_turn([("Sluice", &|| plan(&sluice)), ("azurerm", &|| plan(&azurerm)), ("the floor", &|| plan(&floor))]);
    let [reads, peer_reads] = [&sluice, &azurerm].map(|workspace| {
        server.simulator.azure().log.clear();
        plan(workspace);
        server.simulator.azure().log.len() as f64
    });
    let best = peer.seconds / (floor.seconds + LATENCY.as_secs_f64());
    row(
        &format!("times as fast; the floor with one read would be {best:.1}"),
        peer.seconds / own.seconds,
        Bound::AtLeast(6.0),
    );
    row("times less memory", peer.provider_mib / own.provider_mib, Bound::AtLeast(10.0));
    row(&format!("ARM reads; azurerm {peer_reads}"), reads, Bound::AtMost(1.0));

    server.simulator.azure().settings.sign_in_latency = LATENCY;
    let [own, peer] = in_turn([("Sluice", &|| plan(&sluice)), ("azurerm", &|| plan(&azurerm))]);
    row("times as fast, if sign-in requests take as long", peer.seconds / own.seconds, Bound::AtLeast(6.0));
}

pub fn downtime() {
    let server = Server::start(0).unwrap();
    let mut workspace = under_sluice(&server);
    // The stop takes as long as in the recordings, because polls slow down as a wait gets longer.
    let (azure, stop, start) = (|| server.simulator.azure(), Duration::from_secs(23), Duration::from_secs(2));
    azure().settings.latency = LATENCY;
    azure().settings.stop_takes = stop;
    azure().settings.start_takes = start;
    let mut revision = 0;
    let down = median((0..5).map(|_| {
        revision += 1;
        workspace.set("TF_VAR_revision", &revision.to_string());
        azure().log.clear();
        workspace.apply();
        azure().job("sluice").last_downtime.unwrap().as_secs_f64()
    }));
    let what = format!("s more than a stop, a start and one write, of {down:.2} s down");
    row(&what, down - (stop + start + LATENCY).as_secs_f64(), Bound::AtMost(1.0));
    let reads = azure().reads_of("sluice");
    row("reads of the job in one apply", reads as f64, Bound::AtMost(20.0));
}
