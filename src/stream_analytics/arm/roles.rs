//! The requests about the role assignments of a job's identity.
//!
//! The name of an assignment that Sluice makes is derived from the job, the principal, the scope and the role. Sluice
//! can therefore recognise its own assignments without storing anything, even after a kill, and never deletes one that
//! someone else has made. Those that no configuration names any more are found by the holder in their description.

use serde_json::{Value as Json, json};

use super::client::Client;
use super::json::string_or_empty;
use super::live::LiveJob;
use super::permissions::{AUTHORIZATION_API, Permissions};
use crate::clients::azure::{self, FailureKind, Method, Request};
use crate::stream_analytics::spec::roles::{Role, RoleAssignment};
use crate::text::digest;

const MANAGED_IDENTITY_API: &str = "2023-01-31";
const ROLE_ASSIGNMENTS: &str = "roleAssignments";
/// The permission that is needed to assign a role.
const ASSIGN_ROLE_ACTION: &str = "Microsoft.Authorization/roleAssignments/write";
const UUID_HEX_DIGITS: usize = 32;

/// A role that exists in Azure, and the scope at which it is to be assigned.
#[derive(Clone, Debug)]
pub struct ScopedRole {
    scope: String,
    definition_id: String,
}

/// Restricts a list to the items whose `property` equals `value`.
struct Filter<'a> {
    property: &'a str,
    value: &'a str,
}

impl Client {
    /// Lists one of the collections of `Microsoft.Authorization` at `scope`.
    async fn list_at_scope(
        &self,
        scope: &str,
        collection: &str,
        filter: Option<Filter<'_>>,
    ) -> Result<Vec<Json>, azure::Error> {
        let id = format!("{scope}/providers/Microsoft.Authorization/{collection}");
        let mut url = self.arm.url_of(&id, AUTHORIZATION_API);
        if let Some(Filter { property, value }) = filter {
            let escaped = value.replace('\'', "''");
            url.query_pairs_mut().append_pair("$filter", &format!("{property} eq '{escaped}'"));
        }
        self.arm.list(url).await
    }

    /// Looks up the role that `assignment` names. `None` if there is no such role.
    pub async fn find_role(&self, assignment: &RoleAssignment) -> Result<Option<ScopedRole>, azure::Error> {
        let scope = assignment.scope.trim_end_matches('/');
        let definition = match &assignment.role {
            Role::Named(name) => self.role_definition_by_name(scope, name).await?,
            Role::Id(id) => self.role_definition_by_id(scope, id).await?,
        };
        let definition_id = definition.as_ref().and_then(|definition| definition["id"].as_str());
        Ok(definition_id.map(|id| ScopedRole { scope: scope.into(), definition_id: id.into() }))
    }

    async fn role_definition_by_name(&self, scope: &str, name: &str) -> Result<Option<Json>, azure::Error> {
        let filter = Filter { property: "roleName", value: name };
        let definitions = self.list_at_scope(scope, "roleDefinitions", Some(filter)).await?;
        Ok(definitions.into_iter().next())
    }

    async fn role_definition_by_id(&self, scope: &str, id: &str) -> Result<Option<Json>, azure::Error> {
        let scoped_id = format!("{scope}/providers/Microsoft.Authorization/roleDefinitions/{}", role_guid(id));
        let url = self.arm.url_of(&scoped_id, AUTHORIZATION_API);
        match self.arm.send(Request::new(Method::Get, url)).await {
            Ok(reply) => Ok(Some(reply.body)),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Whether whoever has signed in may assign roles at the role's scope. A Contributor may not.
    pub async fn may_grant(&self, role: &ScopedRole) -> Result<bool, azure::Error> {
        Ok(Permissions::read(&self.arm, &role.scope).await?.allows(ASSIGN_ROLE_ACTION))
    }

    /// The ARM id that the assignment has if Sluice made it.
    pub fn assignment_id(&self, principal: &str, role: &ScopedRole) -> String {
        let key = [&self.id.key(), principal, &role.scope, &role_guid(&role.definition_id)].join(" ").to_lowercase();
        let name = uuid::Uuid::parse_str(&digest(key, UUID_HEX_DIGITS)).unwrap_or_default();
        format!("{}/providers/Microsoft.Authorization/{ROLE_ASSIGNMENTS}/{name}", role.scope.to_lowercase())
    }

    /// Whether `principal` has the role at exactly this scope, no matter who assigned it.
    pub async fn is_granted(&self, principal: &str, role: &ScopedRole) -> Result<bool, azure::Error> {
        let filter = Filter { property: "principalId", value: principal };
        let assignments = self.list_at_scope(&role.scope, ROLE_ASSIGNMENTS, Some(filter)).await?;
        let wanted_guid = role_guid(&role.definition_id);
        Ok(assignments.iter().any(|assignment| {
            let properties = &assignment["properties"];
            let is_same_scope =
                properties["scope"].as_str().is_some_and(|scope| scope.eq_ignore_ascii_case(&role.scope));
            let is_same_role = properties["roleDefinitionId"].as_str().is_some_and(|id| role_guid(id) == wanted_guid);
            is_same_scope && is_same_role
        }))
    }

    /// Assigns the role to `principal`. An assignment that exists already counts as a success.
    pub async fn grant(&self, principal: &str, role: &ScopedRole, holder: &str) -> Result<(), azure::Error> {
        // When `principalType` is given, Azure does not look the principal up. That lookup fails while it is new.
        let body = json!({ "properties": {
            "roleDefinitionId": role.definition_id,
            "principalId": principal,
            "principalType": "ServicePrincipal",
            "description": format!("Made by Sluice for the Stream Analytics job {} {}", self.id.name, holder_mark(holder)),
        } });
        let url = self.arm.url_of(&self.assignment_id(principal, role), AUTHORIZATION_API);
        match self.arm.send(Request { body: Some(body), ..Request::new(Method::Put, url) }).await {
            Ok(_) => Ok(()),
            Err(error) if error.kind() == FailureKind::AlreadyExists => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// The ids of the assignments in the job's subscription that `holder` has made for `principal`.
    pub async fn assignments_by(&self, holder: &str, principal: &str) -> Result<Vec<String>, azure::Error> {
        let list = |scope: String| async move {
            self.list_at_scope(&scope, ROLE_ASSIGNMENTS, Some(Filter { property: "principalId", value: principal }))
                .await
        };
        let assignments = match list(format!("/subscriptions/{}", self.id.subscription)).await {
            Err(error) if error.kind() == FailureKind::Denied => list(self.id.resource_group_id()).await?,
            result => result?,
        };
        let mut ids = Vec::new();
        for assignment in &assignments {
            let text = |name: &str| string_or_empty(&assignment["properties"][name]);
            if text("description").ends_with(&holder_mark(holder)) {
                ids.push(format!(
                    "{}/providers/Microsoft.Authorization/{ROLE_ASSIGNMENTS}/{}",
                    text("scope").to_lowercase(),
                    string_or_empty(&assignment["name"])
                ));
            }
        }
        Ok(ids)
    }

    /// Deletes the assignment. One that does not exist counts as a success.
    pub async fn revoke(&self, assignment_id: &str) -> Result<(), azure::Error> {
        let url = self.arm.url_of(assignment_id, AUTHORIZATION_API);
        match self.arm.send(Request::new(Method::Delete, url)).await {
            Ok(_) => Ok(()),
            Err(error) if error.is_not_found() => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// The principal of the job's identity. Azure may show a user-assigned identity without one.
    pub async fn find_principal(&self, job: &LiveJob) -> Result<Option<String>, azure::Error> {
        if let Some(principal) = job.principal() {
            return Ok(Some(principal.into()));
        }
        match job.user_assigned_identity() {
            Some(identity) => self.principal_of(identity).await,
            None => Ok(None),
        }
    }

    /// The principal of a user-assigned identity. The job need not have that identity yet.
    pub async fn principal_of(&self, identity_id: &str) -> Result<Option<String>, azure::Error> {
        let url = self.arm.url_of(identity_id, MANAGED_IDENTITY_API);
        let identity = self.arm.send(Request::new(Method::Get, url)).await?.body;
        Ok(identity["properties"]["principalId"].as_str().map(String::from))
    }
}

/// Ends the description of an assignment. Two resources can share a job, and neither may delete the other's.
fn holder_mark(holder: &str) -> String {
    format!("(holder {holder})")
}

/// The GUID at the end of a role definition's id. It is the same at every scope.
fn role_guid(definition_id: &str) -> String {
    definition_id.rsplit('/').next().unwrap_or_default().to_lowercase()
}
