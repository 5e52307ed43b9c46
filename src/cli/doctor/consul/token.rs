//! Each ACL rule that Sluice would use, and what is lost without it.

use sluice::clients::consul::{Access, Client};
use sluice::events::journal;

use crate::cli::doctor::finding::Finding;

/// It stands for the user's `kv_path`, which is a name, and so must stay out of the JSON report.
const KV_PATH: &str = "KV_PATH";

struct Rule {
    check: &'static str,
    access: Access<'static>,
    /// It continues "The token may".
    purpose: &'static str,
    loss: &'static str,
}

const RULES: &[Rule] = &[
    Rule {
        check: "may_read_services",
        access: Access { resource: "service", name: "", policy: "read" },
        purpose: "read every service",
        loss: "Sluice does not see the services that it may not read.",
    },
    Rule {
        check: "may_read_nodes",
        access: Access { resource: "node", name: "", policy: "read" },
        purpose: "read every node",
        loss: "Sluice does not see the instances on a node that it may not read.",
    },
    Rule {
        check: "may_write_journals",
        access: Access { resource: "key", name: journal::format::ROOT, policy: "write" },
        purpose: "write every journal",
        loss: "A data source's events cannot be recorded, unless a rule covers its journal.",
    },
    Rule {
        check: "may_write_task_journals",
        access: Access { resource: "key", name: "sluice/journals/task.", policy: "write" },
        purpose: "write the journals of tasks",
        loss: "`watch` cannot run a task on services.",
    },
    Rule {
        check: "may_write_states",
        access: Access { resource: "key", name: "KV_PATH/", policy: "write" },
        purpose: "write the states and locks of `watch`",
        loss: "No task can run.",
    },
    Rule {
        check: "may_create_sessions",
        access: Access { resource: "session", name: "", policy: "write" },
        purpose: "create sessions on every node",
        loss: "`watch` cannot take a lock, unless a rule covers its agent's node.",
    },
];

/// `journal_client` reaches the cluster that keeps the journals, which may be another.
pub async fn check(client: &Client, journal_client: &Client, kv_path: &str) -> Vec<Finding> {
    let mut findings = Vec::new();
    for Rule { check, access, purpose, loss } in RULES {
        let name = access.name.replace(KV_PATH, kv_path);
        let cluster = if access.name.starts_with(journal::format::ROOT) { journal_client } else { client };
        match cluster.is_allowed(Access { name: &name, ..*access }).await {
            Ok(true) => findings.push(Finding::fine(check, format!("The token may {purpose}."))),
            Ok(false) => {
                let rule = format!("{}_prefix {:?} {{ policy = {:?} }}", access.resource, access.name, access.policy);
                let finding = Finding::warning(
                    check,
                    format!("The token may not {purpose}. {loss}"),
                    format!("Add the rule {rule}"),
                );
                findings.push(
                    finding.with_details(access.name.contains(KV_PATH).then(|| format!("{KV_PATH} is {kv_path}"))),
                );
            }
            Err(error) => {
                let finding =
                    Finding::not_checked("token", "Consul does not say what the token may do.", "Run with --probe.");
                return vec![finding.with_consul_error(&error)];
            }
        }
    }
    findings
}
