//! The life of a resource: upgrade, read, plan, apply, import, move.

use super::proto::{apply_resource_change, import_resource_state, move_resource_state};
use super::proto::{plan_resource_change, read_resource, upgrade_resource_state};
use super::{Service, find, identity, offline, wire};
use crate::plugin::{Diagnostic, Private, Provider, Value};

impl<P: Provider> Service<P> {
    pub(super) async fn upgrade(&self, request: upgrade_resource_state::Request) -> upgrade_resource_state::Response {
        let (upgraded_state, diagnostics) = offline(|| {
            let entry = find(&self.registry.resources, &request.type_name)?;
            if request.version > entry.version {
                let detail = format!("It has schema version {}. Upgrade the provider.", request.version);
                return Err(Diagnostic::error("A newer provider wrote this state", detail));
            }
            let state =
                entry.calls.upgrade(request.version, wire::json(&request.raw_state.unwrap_or_default().json)?)?;
            Ok(wire::encode(&entry.shape, Value::from(&state)))
        })
        .await;
        upgrade_resource_state::Response { upgraded_state, diagnostics }
    }

    pub(super) async fn read(&self, request: read_resource::Request) -> read_resource::Response {
        let current = request.current_state.clone();
        let answer = self
            .call(request.private, async |call| {
                let entry = find(&self.registry.resources, &request.type_name)?;
                let state = self.unless_interrupted(entry.calls.read(call, wire::decode(current)?)).await?;
                Ok((identity::of(&*entry.calls, &state), Some(wire::encode(&entry.shape, state))))
            })
            .await;
        let (new_identity, new_state) = answer.value.unwrap_or((request.current_identity, request.current_state));
        read_resource::Response { new_state, new_identity, private: answer.private, diagnostics: answer.diagnostics }
    }

    pub(super) async fn plan(&self, request: plan_resource_change::Request) -> plan_resource_change::Response {
        let answer = self
            .call(request.prior_private, async |call| {
                let entry = find(&self.registry.resources, &request.type_name)?;
                let destroy = wire::decode(request.proposed_new_state)?.is_null();
                let config = if destroy { Value::Null } else { wire::decode(request.config)? };
                let (planned, replace) =
                    self.unless_interrupted(entry.calls.plan(call, wire::decode(request.prior_state)?, config)).await?;
                Ok(((identity::of(&*entry.calls, &planned), wire::encode(&entry.shape, planned)), replace))
            })
            .await;
        let (planned, replace) = answer.value.unzip();
        let (identity, planned_state) = planned.unzip();
        plan_resource_change::Response {
            planned_state,
            planned_identity: identity.flatten(),
            requires_replace: replace.into_iter().flatten().map(wire::path).collect(),
            planned_private: answer.private,
            diagnostics: answer.diagnostics,
        }
    }

    pub(super) async fn apply(&self, request: apply_resource_change::Request) -> apply_resource_change::Response {
        let prior = request.prior_state.clone();
        let answer = self
            .call(request.planned_private, async |call| {
                let entry = find(&self.registry.resources, &request.type_name)?;
                let (planned, config) = (wire::decode(request.planned_state)?, wire::decode(request.config)?);
                let mut state = entry.calls.apply(call, wire::decode(prior)?, planned, config).await?;
                state.resolve(&Value::Null);
                Ok((identity::of(&*entry.calls, &state), Some(wire::encode(&entry.shape, state))))
            })
            .await;
        let (new_identity, new_state) = answer.value.unwrap_or((request.planned_identity, request.prior_state));
        apply_resource_change::Response {
            new_state,
            new_identity,
            private: answer.private,
            diagnostics: answer.diagnostics,
        }
    }

    pub(super) async fn import(&self, request: import_resource_state::Request) -> import_resource_state::Response {
        let (imported, diagnostics) = offline(|| {
            let (entry, mut private) = (find(&self.registry.resources, &request.type_name)?, Private::default());
            let by_identity = request.identity.filter(|_| request.id.is_empty());
            let id = by_identity.map_or(Ok(request.id), |given| identity::id(&*entry.calls, given))?;
            let state = entry.calls.import(&id, &mut private)?;
            let (identity, state) = (identity::of(&*entry.calls, &state), Some(wire::encode(&entry.shape, state)));
            Ok(import_resource_state::ImportedResource {
                type_name: request.type_name,
                state,
                identity,
                private: private.0,
            })
        })
        .await;
        import_resource_state::Response { imported_resources: imported.into_iter().collect(), diagnostics }
    }

    pub(super) async fn move_state(&self, request: move_resource_state::Request) -> move_resource_state::Response {
        let mut private = Private::default();
        let (target, diagnostics) = offline(|| {
            let entry = find(&self.registry.resources, &request.target_type_name)?;
            let source = wire::json(&request.source_state.unwrap_or_default().json)?;
            let state = entry.calls.move_from(&request.source_type_name, &source, &mut private)?;
            Ok((identity::of(&*entry.calls, &state), Some(wire::encode(&entry.shape, state))))
        })
        .await;
        let (target_identity, target_state) = target.unwrap_or_default();
        move_resource_state::Response { target_state, target_identity, diagnostics, target_private: private.0 }
    }
}
