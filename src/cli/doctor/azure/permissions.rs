//! Each permission that Sluice would use, and what is lost without it.

use std::collections::{BTreeMap, BTreeSet};

use sluice::clients::azure::Arm;
use sluice::stream_analytics::arm::Permissions;

use super::requests::with_timeout;
use crate::cli::doctor::finding::Finding;

/// The ARM ids of what the user has asked about.
pub struct Scopes {
    pub subscription: String,
    pub groups: BTreeSet<String>,
    pub job: Option<String>,
}

#[derive(Clone, Copy)]
enum Level {
    Subscription,
    Group,
    Job,
}

impl Scopes {
    /// Where nothing is known at `level`, the level above stands for it.
    fn at(&self, level: Level) -> Vec<&String> {
        match (level, &self.job) {
            (Level::Job, Some(job)) => vec![job],
            (Level::Job | Level::Group, _) if !self.groups.is_empty() => self.groups.iter().collect(),
            _ => vec![&self.subscription],
        }
    }
}

struct Need {
    check: &'static str,
    /// It continues "You may".
    purpose: &'static str,
    level: Level,
    /// One that does not begin with `Microsoft.` is below `Microsoft.StreamAnalytics/`.
    actions: &'static [&'static str],
    /// What is lost without it. `None` if Sluice cannot work without it.
    loss: Option<&'static str>,
}

const NEEDS: &[Need] = &[
    Need {
        check: "may_read",
        purpose: "read jobs, as a plan does",
        level: Level::Job,
        actions: &[
            "streamingjobs/read",
            "streamingjobs/inputs/read",
            "streamingjobs/outputs/read",
            "streamingjobs/functions/read",
            "streamingjobs/transformations/read",
        ],
        loss: None,
    },
    Need {
        check: "may_write",
        purpose: "change jobs",
        level: Level::Job,
        actions: &[
            "streamingjobs/write",
            "streamingjobs/transformations/write",
            "streamingjobs/inputs/write",
            "streamingjobs/inputs/delete",
            "streamingjobs/outputs/write",
            "streamingjobs/outputs/delete",
            "streamingjobs/functions/write",
            "streamingjobs/functions/delete",
        ],
        loss: None,
    },
    Need {
        check: "may_stop_and_start",
        purpose: "stop and start jobs",
        level: Level::Job,
        actions: &["streamingjobs/stop/action", "streamingjobs/start/action"],
        loss: None,
    },
    Need {
        check: "may_scale",
        purpose: "scale running jobs",
        level: Level::Job,
        actions: &["streamingjobs/scale/action"],
        loss: Some("A change of streaming_units fails while the job runs."),
    },
    Need {
        check: "may_delete",
        purpose: "delete jobs",
        level: Level::Job,
        actions: &["streamingjobs/delete"],
        loss: Some("A job cannot be destroyed, replaced or moved."),
    },
    Need {
        check: "may_keep_records",
        purpose: "keep rollout records",
        level: Level::Group,
        actions: &["Microsoft.Resources/deployments/read", "Microsoft.Resources/deployments/write"],
        loss: Some("After some kills of an apply, only the same folder can start the job again."),
    },
    Need {
        check: "may_compile",
        purpose: "have queries compiled",
        level: Level::Subscription,
        actions: &["locations/compileQuery/action"],
        loss: Some("A typo in a query is found only after the job has been stopped."),
    },
    Need {
        check: "may_test",
        purpose: "test a job's connections",
        level: Level::Job,
        actions: &["streamingjobs/inputs/test/action", "streamingjobs/outputs/test/action"],
        loss: Some("A wrong key is found only after the job has been stopped."),
    },
    Need {
        check: "may_test_in_region",
        purpose: "test connections without a job",
        level: Level::Subscription,
        actions: &["locations/testInput/action", "locations/testOutput/action"],
        loss: Some("If Azure tests no running job, a wrong key is found only after the stop."),
    },
    Need {
        check: "may_read_locks",
        purpose: "read locks",
        level: Level::Group,
        actions: &["Microsoft.Authorization/locks/read"],
        loss: Some("A lock that keeps a child from being deleted is found only after the stop."),
    },
    Need {
        check: "may_read_metrics",
        purpose: "read metrics",
        level: Level::Job,
        actions: &["Microsoft.Insights/metrics/read"],
        loss: Some("After a start, errors and silent outputs go unnoticed."),
    },
    Need {
        check: "may_use_identities",
        purpose: "give jobs a user-assigned identity",
        level: Level::Group,
        actions: &[
            "Microsoft.ManagedIdentity/userAssignedIdentities/read",
            "Microsoft.ManagedIdentity/userAssignedIdentities/assign/action",
        ],
        loss: Some("That matters only if a job has one."),
    },
    Need {
        check: "may_assign_roles",
        purpose: "assign roles",
        level: Level::Group,
        actions: &[
            "Microsoft.Authorization/roleDefinitions/read",
            "Microsoft.Authorization/roleAssignments/read",
            "Microsoft.Authorization/roleAssignments/write",
            "Microsoft.Authorization/roleAssignments/delete",
        ],
        loss: Some("That matters only for role_assignments, which needs it at each of its scopes."),
    },
];

pub async fn check(arm: &Arm, scopes: &Scopes) -> Vec<Finding> {
    let all_scopes = [&scopes.subscription].into_iter().chain(&scopes.groups).chain(&scopes.job);
    let mut by_scope = BTreeMap::new();
    let mut findings = Vec::new();
    for scope in all_scopes {
        match with_timeout(Permissions::read(arm, scope)).await {
            Ok(permissions) => _ = by_scope.insert(scope, permissions),
            Err(error) => {
                let advice = "Give your role Microsoft.Authorization/permissions/read there, or compare it with the manual by hand.";
                let finding =
                    Finding::not_checked("permissions", "Azure does not say what you may do at a scope.", advice);
                findings.push(finding.with_details([scope]).with_azure_error(&error));
            }
        }
    }
    for need in NEEDS {
        let known: Vec<_> =
            scopes.at(need.level).into_iter().filter_map(|scope| by_scope.get_key_value(scope)).collect();
        if !known.is_empty() {
            findings.push(need.judge(&known));
        }
    }
    findings
}

impl Need {
    fn judge(&self, permissions_by_scope: &[(&&String, &Permissions)]) -> Finding {
        let mut missing_actions = BTreeSet::new();
        let mut lacking_scopes = BTreeSet::new();
        for action in self.actions {
            let action = if action.starts_with("Microsoft.") {
                action.to_string()
            } else {
                format!("Microsoft.StreamAnalytics/{action}")
            };
            for (scope, permissions) in permissions_by_scope {
                if !permissions.allows(&action) {
                    missing_actions.insert(action.clone());
                    lacking_scopes.insert(format!("at {scope}"));
                }
            }
        }
        if missing_actions.is_empty() {
            return Finding::fine(self.check, format!("You may {}.", self.purpose));
        }
        let summary = format!("You may not {}.", self.purpose);
        let advice = format!("Give your role {}.", Vec::from_iter(missing_actions).join(", "));
        let finding = match self.loss {
            Some(loss) => Finding::warning(self.check, format!("{summary} {loss}"), advice),
            None => Finding::problem(self.check, summary, advice),
        };
        finding.with_details(lacking_scopes)
    }
}
