//! The data source `sluice_consul_canaries`.

use std::collections::BTreeMap;

use async_trait::async_trait;

use super::selection::{Deployment, Selection};
use super::service_object::{ServiceMap, service_map};
use crate::model;
use crate::plugin::{Call, Check, DataSource, Diagnostic, Result, computed, optional};
use crate::provider::config::Sluice;
use crate::routing::traefik;
use crate::services::canary;
use crate::services::instance::{Instance, by_key};

model! {
    pub struct Canaries {
        /// The header that sends a request to canaries. Default `"X-Canary-Flag"`.
        header_name: String = optional().check(Check::Text(check_header_name)),
        /// That header's value. Default `"1"`.
        header_value: String = optional().check(Check::Text(check_header_value)),
        /// The root of the keys in `traefik.kv`. Default `"traefik"`.
        kv_root: String = optional().check(Check::NotEmpty),
        /// The instances that are not canaries, in the shape of `services`.
        stable: ServiceMap = computed(),
        /// The canaries. Each one's `name` is its service's plus `-canary`, unless a tag `sluice.canary.suffix=…` or
        /// `sluice.canary.name=…` says otherwise.
        canary: ServiceMap = computed(),
        /// Traefik's dynamic configuration, from the `traefik.*` tags of passing instances.
        traefik: Routes = computed(),
        ..selection: Selection,
    }
}

model! {
    pub struct Routes {
        /// A document for the file provider. Save it as `.yml`.
        file: String = computed(),
        /// Keys and values for the Consul KV provider.
        kv: BTreeMap<String, String> = computed(),
    }
}

fn check_header_name(name: &str) -> std::result::Result<(), String> {
    let valid = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    valid.then_some(()).ok_or_else(|| format!("is {name:?}; use letters, digits, `-`, `_` and `.`"))
}

fn check_header_value(value: &str) -> std::result::Result<(), String> {
    let valid = !value.is_empty() && !value.contains(|c: char| c == '`' || c.is_control());
    valid.then_some(()).ok_or_else(|| "must not be empty, or hold a backtick or a control character".into())
}

#[async_trait]
impl DataSource<Sluice> for Canaries {
    const NAME: &str = "sluice_consul_canaries";
    const DOC: &str = "Tells a service's canaries from its stable instances, and routes to both through Traefik. Registers \
                       nothing in Consul. See the [guide](../guides/canaries.md).";
    type Model = Self;

    fn validate(config: &Self) -> Vec<Diagnostic> {
        config.selection.validate()
    }

    async fn read(call: &mut Call<Sluice>, config: Self) -> Result<Self> {
        let selector = config.selection.selector(&Deployment::default())?;
        let instances = Vec::from_iter(config.selection.look(call, &selector).await?.instances().cloned());
        let usual = traefik::Header::default();
        let header = traefik::Header {
            name: config.header_name.get().unwrap_or(usual.name),
            value: config.header_value.get().unwrap_or(usual.value),
        };
        let (document, warnings) = traefik::routing(&instances, &selector.marking, &header);
        warnings
            .iter()
            .for_each(|warning| call.report(Diagnostic::warning("An instance has a malformed Traefik tag", warning)));

        let shown = instances.into_iter().filter(|instance| config.selection.health().admits(instance));
        let (canaries, stable): (Vec<_>, Vec<_>) = shown.partition(|instance| selector.marking.is_canary(instance));
        let renamed = canaries.iter().map(|own| Instance { name: canary::service_name(own), ..(**own).clone() }.into());
        let kv = traefik::keys(config.kv_root.text().unwrap_or("traefik").trim_end_matches('/'), &document);
        Ok(Self {
            stable: service_map(by_key(stable)),
            canary: service_map(by_key(renamed)),
            traefik: Routes { file: traefik::file(&document).into(), kv: kv.into() }.into(),
            ..config
        })
    }
}
