//! The requests that only `doctor` sends.

use reqwest::Method;
use serde_json::{Value, json};

use super::client::{Client, Error, Scope};

/// One thing that a token may or may not do, in the words of an ACL rule.
#[derive(Clone, Copy)]
pub struct Access<'a> {
    /// Such as `key` or `service`.
    pub resource: &'a str,
    /// The name of that key or service.
    pub name: &'a str,
    /// `read` or `write`.
    pub policy: &'a str,
}

impl Client {
    /// Whether the token has `access`. The agent answers from a cache that can be 30 s old.
    pub async fn is_allowed(&self, access: Access<'_>) -> Result<bool, Error> {
        let Scope { namespace, partition, .. } = self.resolve_scope(&Scope::default());
        let mut question = json!({ "Resource": access.resource, "Segment": access.name, "Access": access.policy });
        for (field, value) in [("Namespace", namespace), ("Partition", partition)] {
            if let Some(value) = value {
                question[field] = value.into();
            }
        }
        let request = self.request(Method::POST, "internal/acl/authorize", &Scope::default()).json(&[question]);
        match self.send(request, &[]).await {
            Ok(reply) => Ok(reply.json::<Value>()?[0]["Allow"] == true),
            Err(Error::Answered { status: 401, message, .. }) if message.contains("ACL support disabled") => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// The version of the agent itself. The token needs `read` on that agent.
    pub async fn agent_version(&self) -> Result<Option<String>, Error> {
        let request = self.request(Method::GET, "agent/self", &Scope::default());
        let answer: Value = self.send(request, &[]).await?.json()?;
        Ok(answer["Config"]["Version"].as_str().map(String::from))
    }

    /// Registers a service straight in the catalog, on a node that has no agent.
    pub async fn register_in_catalog(&self, node: &str, service: Value) -> Result<(), Error> {
        let body = json!({ "Node": node, "Address": "127.0.0.1", "Service": service });
        self.send(self.request(Method::PUT, "catalog/register", &Scope::default()).json(&body), &[]).await?;
        Ok(())
    }

    /// Removes one instance from the catalog, or without `service_id` the whole node.
    pub async fn deregister_from_catalog(&self, node: &str, service_id: Option<&str>) -> Result<(), Error> {
        let body = json!({ "Node": node, "ServiceID": service_id.unwrap_or_default() });
        self.send(self.request(Method::PUT, "catalog/deregister", &Scope::default()).json(&body), &[]).await?;
        Ok(())
    }
}
