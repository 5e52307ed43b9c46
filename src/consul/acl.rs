//! Asks what the token may read. The catalog drops the rest without an error, which looks like a deregistration.

use reqwest::Method;
use serde_json::{Value, json};

use super::{Client, Error, Scope};

/// Consul takes no more in one request.
const BATCH: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resource {
    /// `service` or `node`.
    pub kind: &'static str,
    pub name: String,
}

impl Client {
    /// The first of `resources` that the token may not read. This is the endpoint that Consul's own UI asks.
    pub async fn first_unreadable(&self, scope: &Scope, resources: &[Resource]) -> Result<Option<Resource>, Error> {
        let Scope { namespace, partition, .. } = self.within(scope);
        for batch in resources.chunks(BATCH) {
            let question = |resource: &Resource| {
                let mut question = json!({ "Resource": resource.kind, "Segment": resource.name, "Access": "read" });
                for (name, value) in [
                    ("Namespace", namespace.as_ref().filter(|_| resource.kind == "service")),
                    ("Partition", partition.as_ref()),
                ] {
                    value.inspect(|value| question[name] = value.as_str().into());
                }
                question
            };
            let request = self
                .request(Method::POST, "internal/acl/authorize", scope)
                .json(&Vec::from_iter(batch.iter().map(question)));
            let reply = self.send(request, &[401]).await?;
            if reply.status == 401 {
                // ACLs are off.
                return Ok(None);
            }
            let answers: Value = reply.json()?;
            if let Some((_, denied)) = batch.iter().enumerate().find(|(i, _)| answers[i]["Allow"] != true) {
                return Ok(Some(denied.clone()));
            }
        }
        Ok(None)
    }
}
