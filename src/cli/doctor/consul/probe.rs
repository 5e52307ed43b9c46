//! `doctor consul --probe`.
//!
//! Ctrl-C abandons only what reads, so that no write can arrive after the clean-up.

use sluice::clients::consul::{Access, Client, Operation};
use sluice::events::journal;
use sluice::text::random_id;
use tokio_util::sync::CancellationToken;

use super::keys::ScratchKeys;
use super::services::ScratchService;
use super::sessions::{SESSION_EXPIRY, ScratchSessions};
use crate::cli::doctor::finding::Finding;
use crate::cli::doctor::probe_mode::{ProbeMode, fail_if_interrupted};
use crate::cli::doctor::report::Report;
use crate::cli::output::Outcome;

pub async fn run(client: &Client, kv_path: &str, mode: ProbeMode, report: &mut Report) -> Outcome {
    let name = format!("sluice-doctor-{}", &random_id()[..8]);
    let prefix = writable_prefix(client, kv_path, &name).await;
    let interrupted = mode.begin(&consequence(&name, &prefix))?;

    let keys = ScratchKeys { client, prefix: &prefix };
    let mut sessions = ScratchSessions::new(client, &name);
    let service = ScratchService { client, name: &name };
    let mut findings = keys.try_all().await;
    findings.push(sessions.try_lock(&format!("{prefix}lock")).await);
    if !interrupted.is_cancelled() {
        findings.extend(service.try_all().await);
    }
    let service_removal = service.remove().await;
    report.add_all(findings);
    report.add_all(try_waits(&keys, &mut sessions, &interrupted).await);

    sessions.close_all().await;
    let key_removal = match client.transact(vec![Operation::DeleteTree(prefix.clone())]).await {
        Err(error) if !error.is_permission_denied() => Err(error),
        _ => Ok(()),
    };
    report.add(match service_removal.and(key_removal) {
        Ok(()) => Finding::fine("clean_up", "No scratch key, session or service is left."),
        Err(error) => {
            let finding =
                Finding::problem("clean_up", "Something could not be removed.", "Delete the scratch keys and node.");
            finding.with_details([format!("the keys below {prefix}, and the node {name}")]).with_consul_error(&error)
        }
    });
    fail_if_interrupted(&interrupted, report)
}

/// A watcher's token may write below its `kv_path`, and a data source's below the journals.
async fn writable_prefix(client: &Client, kv_path: &str, name: &str) -> String {
    let below_kv_path = format!("{kv_path}/{name}/");
    match client.is_allowed(Access { resource: "key", name: &below_kv_path, policy: "write" }).await {
        Ok(false) => format!("{}{name}/", journal::format::ROOT),
        _ => below_kv_path,
    }
}

fn consequence(name: &str, prefix: &str) -> String {
    [
        "The probe takes about 40 s, and costs nothing. It will make, and then remove:".to_string(),
        format!("- some 70 keys below {prefix}, and three sessions;"),
        format!("- the node {name}, with the services {name} and {name}-sidecar."),
        "A TASK OR DATA SOURCE WHOSE regexp MATCHES THOSE SERVICES GETS THEIR EVENTS. Ctrl-C cleans up.".to_string(),
    ]
    .join("\n")
}

/// The two experiments that take half a minute, side by side.
async fn try_waits(
    keys: &ScratchKeys<'_>,
    sessions: &mut ScratchSessions<'_>,
    interrupted: &CancellationToken,
) -> Vec<Finding> {
    let quiet_key = keys.write_quiet_key().await;
    let session = sessions.open_unrenewed().await;
    let long_query = async {
        match &quiet_key {
            Ok(key) => keys.try_long_query(key).await,
            Err(error) => {
                let advice = "Probe with a token that may write the scratch keys.";
                Finding::not_checked("long_query", "No long blocking query was tried.", advice).with_consul_error(error)
            }
        }
    };
    let expiry = async { sessions.expires_on_time(&session?).await };
    match interrupted.run_until_cancelled(async { tokio::join!(long_query, expiry) }).await {
        Some((long_query, expiry)) => vec![long_query, SESSION_EXPIRY.finding(expiry)],
        None => Vec::new(),
    }
}
