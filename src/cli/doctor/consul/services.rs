//! The experiments on a scratch service. Finding events, and following the catalog, rest on these.

use serde_json::json;
use sluice::clients::consul::{Client, Error, LookupResult, LookupTarget, Scope, Subject};

use super::behaviour::{Behaviour, Verdict, is_woken_by};
use crate::cli::doctor::finding::Finding;

const NEW_SERVICE_WAKES: Behaviour = Behaviour {
    check: "new_service_wakes",
    expected: "A blocking query ends when a new service registers.",
    otherwise: "`watch` hears of a new service minutes late.",
};
const UPDATE_WAKES: Behaviour = Behaviour {
    check: "update_wakes",
    expected: "A blocking query ends when an instance changes.",
    otherwise: "`watch` hears of a change minutes late.",
};
const UPDATE_KEEPS_INDEX: Behaviour = Behaviour {
    check: "update_keeps_index",
    expected: "An instance that is updated keeps its CreateIndex.",
    otherwise: "An update would count as a new registration.",
};
const NAMES_IGNORE_CASE: Behaviour = Behaviour {
    check: "names_ignore_case",
    expected: "A service is found whatever the case of its name.",
    otherwise: "A name must be given exactly as it is registered.",
};
const SIDECAR_IS_FOUND: Behaviour = Behaviour {
    check: "sidecar_is_found",
    expected: "A sidecar is found through its service.",
    otherwise: "An instance's `connect` would be empty.",
};
const DEPARTURE_IS_CONFIRMED: Behaviour = Behaviour {
    check: "departure_is_confirmed",
    expected: "The servers say whether one instance exists.",
    otherwise: "No deregistration can be confirmed.",
};
const DEPARTURE_WAKES: Behaviour = Behaviour {
    check: "departure_wakes",
    expected: "A blocking query ends when a service's last instance leaves.",
    otherwise: "`watch` hears of a departure minutes late.",
};
const RETURN_GETS_NEW_INDEX: Behaviour = Behaviour {
    check: "return_gets_new_index",
    expected: "An instance that registers again gets a new CreateIndex.",
    otherwise: "An instance that leaves and returns between two reads would give no event.",
};

/// One instance, whose service, id and node all have the same name.
pub struct ScratchService<'a> {
    pub client: &'a Client,
    pub name: &'a str,
}

impl ScratchService<'_> {
    /// Each experiment begins where the one before it has ended.
    pub async fn try_all(&self) -> Vec<Finding> {
        let registration = is_woken_by(self.client, Subject::Services(Default::default()), self.register(1)).await;
        let is_registered = registration.is_ok();
        let mut findings = vec![NEW_SERVICE_WAKES.finding(registration)];
        if is_registered {
            findings.extend([
                UPDATE_WAKES.finding(is_woken_by(self.client, self.instances(), self.register(2)).await),
                UPDATE_KEEPS_INDEX.finding(self.update_keeps_index().await),
                NAMES_IGNORE_CASE
                    .finding(self.create_index(&self.name.to_uppercase()).await.map(|index| index.is_some())),
                SIDECAR_IS_FOUND.finding(self.sidecar_is_found().await),
                RETURN_GETS_NEW_INDEX.finding(self.return_gets_new_index().await),
                DEPARTURE_WAKES.finding(is_woken_by(self.client, self.instances(), self.deregister()).await),
                DEPARTURE_IS_CONFIRMED.finding(self.departure_is_confirmed().await),
            ]);
        }
        findings
    }

    /// Removes the node, and its services with it.
    pub async fn remove(&self) -> Result<(), Error> {
        match self.client.deregister_from_catalog(self.name, None).await {
            // A token that may not remove the node could not make it either.
            Err(error) if error.is_permission_denied() => Ok(()),
            result => result,
        }
    }

    fn instances(&self) -> Subject {
        Subject::Instances(self.name.into())
    }

    async fn register(&self, port: u16) -> Result<(), Error> {
        self.client.register_in_catalog(self.name, json!({ "Service": self.name, "ID": self.name, "Port": port })).await
    }

    async fn deregister(&self) -> Result<(), Error> {
        self.client.deregister_from_catalog(self.name, Some(self.name)).await
    }

    async fn create_index(&self, service: &str) -> Result<Option<u64>, Error> {
        let instances = self.client.instances(&Scope::default(), service, None).await?.value;
        Ok(instances.first().map(|instance| instance.service.create_index))
    }

    async fn update_keeps_index(&self) -> Verdict {
        let before = self.create_index(self.name).await?;
        self.register(3).await?;
        Ok(before.is_some() && self.create_index(self.name).await? == before)
    }

    async fn sidecar_is_found(&self) -> Verdict {
        let name = format!("{}-sidecar", self.name);
        let proxy = json!({ "DestinationServiceName": self.name, "DestinationServiceID": self.name });
        let sidecar = json!({ "Service": name, "ID": name, "Kind": "connect-proxy", "Port": 4, "Proxy": proxy });
        self.client.register_in_catalog(self.name, sidecar).await?;
        let found = self.client.proxies(&Scope::default(), self.name).await?.unwrap_or_default().value;
        Ok(found.iter().any(|proxy| proxy.service.proxy["DestinationServiceID"] == self.name))
    }

    async fn return_gets_new_index(&self) -> Verdict {
        let before = self.create_index(self.name).await?;
        self.deregister().await?;
        self.register(3).await?;
        Ok(self.create_index(self.name).await? > before)
    }

    async fn departure_is_confirmed(&self) -> Verdict {
        let target = [LookupTarget {
            node: self.name.into(),
            id: Some(self.name.into()),
            namespace: String::new(),
            partition: String::new(),
        }];
        let while_gone = self.client.look_up(&Scope::default(), &target).await?;
        self.register(3).await?;
        let while_registered = self.client.look_up(&Scope::default(), &target).await?;
        Ok(while_gone == [LookupResult::Missing] && matches!(while_registered[..], [LookupResult::There { .. }]))
    }
}
