//! Consul's version, and its known faults.

use std::collections::BTreeSet;

use sluice::clients::consul::{Client, Scope};
use sluice::text::version_numbers;

use crate::cli::doctor::finding::Finding;

type Version = [u32; 3];

const TESTED: Version = [1, 7, 3];
/// It refuses the `:` in the key of each of Terraform's workspaces.
const REFUSES_COLONS: Version = [1, 21, 5];
/// The first that says when ACLs have left something out of an answer.
const FIRST_TO_MARK_FILTERED_ANSWERS: Version = [1, 11, 0];

pub async fn check(client: &Client) -> Finding {
    // The servers are in the catalog with their versions, and reading that takes no rule that Sluice does not need.
    let servers = client.instances(&Scope::default(), "consul", None).await.unwrap_or_default().value;
    let mut texts: Vec<_> =
        servers.into_iter().filter_map(|mut server| server.service.meta.remove("version")).collect();
    texts.extend(client.agent_version().await.ok().flatten());
    judge(&texts.iter().filter_map(|text| version_numbers(text)).collect())
}

/// A cluster has several versions during an upgrade.
fn judge(versions: &BTreeSet<Version>) -> Finding {
    let Some(oldest) = versions.first() else {
        let advice = "Give the token read on the service \"consul\" and its nodes, or run with --probe.";
        return Finding::not_checked("version", "Consul's version cannot be read.", advice);
    };
    let names: Vec<_> = versions.iter().map(|[major, minor, patch]| format!("{major}.{minor}.{patch}")).collect();
    let opening = format!("Consul is version {}.", names.join(" and "));
    let finding = if versions.contains(&REFUSES_COLONS) {
        let summary =
            format!("{opening} Version 1.21.5 cannot hold the states of `watch`, because it refuses `:` in a key.");
        Finding::problem("version", summary, "Use another version of Consul, or give `watch` another backend.")
    } else if *oldest < TESTED {
        let summary = format!("{opening} That is older than any that Sluice is made for.");
        Finding::warning("version", summary, "Upgrade Consul, or run with --probe.")
    } else if *oldest < FIRST_TO_MARK_FILTERED_ANSWERS {
        let fault = "It does not say when ACLs hide a service, so Sluice confirms each departure with the servers.";
        Finding::fine("version", format!("{opening} {fault}"))
    } else {
        let untested = "Sluice knows of no fault in it, and is tested only with 1.7.3; --probe tries yours.";
        Finding::fine("version", format!("{opening} {untested}"))
    };
    finding.with_observation(names)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::doctor::finding::Status;

    #[test]
    fn one_faulty_server_among_others_is_a_problem() {
        for (versions, expected) in [
            (&[][..], Status::NotChecked),
            (&[[1, 6, 9]], Status::Warning),
            (&[[1, 21, 4], [2, 0, 0]], Status::Fine),
            (&[[1, 21, 4], [1, 21, 5]], Status::Problem),
        ] {
            assert_eq!(judge(&versions.iter().copied().collect()).status, expected, "{versions:?}");
        }
    }
}
