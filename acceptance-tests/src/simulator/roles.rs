//! The routes of `Microsoft.Authorization`, after its REST specification for 2022-04-01.

use serde_json::{Value, json};
use tokio::time::Instant;

use super::assignment::{Assignment, definition_id};
use super::azure::Azure;
use super::http::{Outcome, Request, Response};
use super::lock::{Lock, lies_in};

/// Some built-in roles, with the ids that Microsoft's documentation gives.
const DEFINITIONS: [(&str, &str); 4] = [
    ("Azure Event Hubs Data Receiver", "a638d3c7-ab3a-418d-83e6-5f17a39d4fde"),
    ("Azure Event Hubs Data Sender", "2b629674-e913-4c01-ae53-ef4638d8f975"),
    ("Storage Blob Data Contributor", "ba92f5b4-2d11-453d-a403-e96b0029c9fe"),
    ("Storage Blob Data Owner", "b7e6dc6d-f1e8-4753-8033-0f276bb0955b"),
];

impl Azure {
    fn denied_actions(&self) -> Vec<&str> {
        let settings = &self.settings;
        let actions = [
            (settings.may_assign_roles, "Microsoft.Authorization/*/Delete"),
            (settings.may_assign_roles, "Microsoft.Authorization/*/Write"),
            (settings.may_use_deployments, "Microsoft.Resources/deployments/*"),
            (settings.may_read_locks, "Microsoft.Authorization/locks/*"),
            (settings.may_read_metrics, "Microsoft.Insights/*"),
        ];
        actions.into_iter().filter(|(is_allowed, _)| !is_allowed).map(|(_, action)| action).collect()
    }

    /// `below` is what follows the provider's name in the path.
    pub(super) fn authorization(&mut self, scope: &str, below: &[&str], request: &Request) -> Outcome {
        let filter = request.query("$filter").unwrap_or_default();
        let listed = |items: Value| Ok(Response::ok(json!({ "value": items })));
        let is_named =
            |assignment: &Assignment| assignment.scope == scope && below.get(1) == Some(&assignment.name.as_str());
        match (request.method.as_str(), below) {
            _ if scope.contains("wrong") => {
                Err(Response::arm_error(404, "ResourceNotFound", "The scope was not found."))
            }
            ("GET", ["roledefinitions"]) => {
                let found = DEFINITIONS
                    .iter()
                    .filter(|(name, _)| filter.eq_ignore_ascii_case(&format!("roleName eq '{name}'")));
                listed(found.map(|(name, guid)| json!({ "id": definition_id(guid), "name": guid, "properties": { "roleName": name } })).collect())
            }
            ("GET", ["roledefinitions", guid]) => match DEFINITIONS.iter().find(|(_, own)| own == guid) {
                Some((name, _)) => Ok(Response::ok(
                    json!({ "id": definition_id(guid), "name": guid, "properties": { "roleName": name } }),
                )),
                None => Err(Response::arm_error(404, "RoleDefinitionDoesNotExist", "There is no such role.")),
            },
            ("GET", ["locks"]) if !self.settings.may_read_locks => Err(Response::injected(403)),
            // No source says that a list has the locks above its scope, so here it has only those at and below it.
            ("GET", ["locks"]) => {
                listed(self.locks.iter().filter(|lock| lies_in(&lock.scope, scope)).map(Lock::show).collect())
            }
            ("PUT" | "DELETE", ["locks", _]) if !self.settings.may_assign_roles => Err(Response::injected(403)),
            ("PUT", ["locks", _]) => {
                let level = serde_json::from_value(request.json()["properties"]["level"].take());
                let lock = Lock {
                    scope: scope.into(),
                    level: level.map_err(|_| Response::bad_request("The level is invalid."))?,
                };
                self.locks.push(lock.clone());
                Ok(Response::new(201, lock.show()))
            }
            ("DELETE", ["locks", _]) => {
                self.locks.retain(|lock| lock.scope != scope);
                Ok(Response::ok(Value::Null))
            }
            ("GET", ["permissions"]) => listed(json!([{ "actions": ["*"], "notActions": self.denied_actions() }])),
            ("GET", ["roleassignments"]) => {
                let related = |own: &&Assignment| scope.starts_with(&own.scope) || own.scope.starts_with(scope);
                let own = self.assignments.iter().filter(|own| filter == format!("principalId eq '{}'", own.principal));
                listed(own.filter(related).map(Assignment::show).collect())
            }
            ("GET", ["roleassignments", _]) => {
                let missing =
                    || Response::arm_error(404, "RoleAssignmentNotFound", "The role assignment is not found.");
                self.assignments
                    .iter()
                    .find(|own| is_named(own))
                    .map(|own| Response::ok(own.show()))
                    .ok_or_else(missing)
            }
            ("PUT" | "DELETE", ["roleassignments", _]) if !self.settings.may_assign_roles => {
                Err(Response::injected(403))
            }
            ("PUT", ["roleassignments", name]) => {
                let properties = &request.json()["properties"];
                let text = |name: &str| properties[name].as_str().unwrap_or_default().to_string();
                let role = text("roleDefinitionId").rsplit('/').next().unwrap_or_default().into();
                let new = Assignment {
                    name: name.to_string(),
                    scope: scope.into(),
                    principal: text("principalId"),
                    role,
                    description: text("description"),
                    made_at: Instant::now(),
                };
                match self
                    .assignments
                    .iter()
                    .find(|own| (&own.scope, &own.principal, &own.role) == (&new.scope, &new.principal, &new.role))
                {
                    Some(own) if is_named(own) => Ok(Response::new(201, own.show())),
                    Some(_) => {
                        Err(Response::arm_error(409, "RoleAssignmentExists", "The role assignment already exists."))
                    }
                    None => {
                        self.assignments.push(new.clone());
                        Ok(Response::new(201, new.show()))
                    }
                }
            }
            ("DELETE", ["roleassignments", _]) => {
                let removed = self.assignments.extract_if(.., |own| is_named(own)).next();
                Ok(removed.map_or(Response::new(204, Value::Null), |removed| Response::ok(removed.show())))
            }
            _ => Err(Response::arm_error(404, "InvalidResourceType", "The resource type could not be found.")),
        }
    }
}
