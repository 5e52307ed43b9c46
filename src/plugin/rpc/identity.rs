//! What identifies a resource for good, and finding resources for `terraform query`.

use super::proto::resource_identity_schema::IdentityAttribute;
use super::proto::{ResourceIdentityData, ResourceIdentitySchema, list_resource, upgrade_resource_identity};
use super::{Service, find, offline, wire};
use crate::plugin::registry::ResourceCalls;
use crate::plugin::{Provider, Result, Shape, Value, required};

/// `None` for a resource that has no identity.
pub(super) fn schema<P>(resource: &dyn ResourceCalls<P>) -> Option<ResourceIdentitySchema> {
    let attribute = |(name, doc): &(&str, &str)| IdentityAttribute {
        name: name.to_string(),
        r#type: Shape::Text.constraint().to_string().into(),
        required_for_import: true,
        description: doc.to_string(),
    };
    let identity_attributes = Vec::from_iter(resource.identity_parts().iter().map(attribute));
    (!identity_attributes.is_empty()).then_some(ResourceIdentitySchema { version: 0, identity_attributes })
}

fn encode<P>(resource: &dyn ResourceCalls<P>, identity: Value) -> ResourceIdentityData {
    let shape = Shape::Object(
        resource.identity_parts().iter().map(|(name, doc)| required().named(name, doc, Shape::Text)).collect(),
    );
    ResourceIdentityData { identity_data: Some(wire::encode(&shape, identity)) }
}

pub(super) fn of<P>(resource: &dyn ResourceCalls<P>, state: &Value) -> Option<ResourceIdentityData> {
    let parts = resource.identity_parts().iter().zip(resource.identity(state)?);
    Some(encode(resource, Value::Map(parts.map(|((name, _), part)| (name.to_string(), Value::Text(part))).collect())))
}

/// The id to import by.
pub(super) fn id<P>(resource: &dyn ResourceCalls<P>, identity: ResourceIdentityData) -> Result<String> {
    let identity = wire::decode(identity.identity_data)?.to_json();
    Ok(resource.id_of(&Vec::from_iter(
        resource.identity_parts().iter().map(|(name, _)| identity[name].as_str().unwrap_or_default().into()),
    )))
}

impl<P: Provider> Service<P> {
    /// There has been only one version.
    pub(super) async fn upgrade_identity(
        &self,
        request: upgrade_resource_identity::Request,
    ) -> upgrade_resource_identity::Response {
        let (upgraded_identity, diagnostics) = offline(|| {
            let stored = wire::json(&request.raw_identity.unwrap_or_default().json)?;
            Ok(encode(&*find(&self.registry.resources, &request.type_name)?.calls, Value::from(&stored)))
        })
        .await;
        upgrade_resource_identity::Response { upgraded_identity, diagnostics }
    }

    pub(super) async fn list(&self, request: list_resource::Request) -> Vec<list_resource::Event> {
        let (limit, in_full) =
            (usize::try_from(request.limit).ok().filter(|limit| *limit > 0), request.include_resource_object);
        let answer = self
            .call(Vec::new(), async |call| {
                let (list, resource) = (
                    find(&self.registry.lists, &request.type_name)?,
                    find(&self.registry.resources, &request.type_name)?,
                );
                let found = list.calls.list(call, wire::decode(request.config)?, limit.unwrap_or(usize::MAX), in_full);
                let event = |(display_name, state)| list_resource::Event {
                    identity: of(&*resource.calls, &state),
                    display_name,
                    resource_object: in_full.then(|| wire::encode(&resource.shape, state)),
                    diagnostic: Vec::new(),
                };
                Ok(Vec::from_iter(self.unless_interrupted(found).await?.into_iter().map(event)))
            })
            .await;
        let problems = Some(answer.diagnostics).filter(|all| !all.is_empty());
        let problems = problems.map(|diagnostic| list_resource::Event { diagnostic, ..Default::default() });
        answer.value.into_iter().flatten().chain(problems).collect()
    }
}
