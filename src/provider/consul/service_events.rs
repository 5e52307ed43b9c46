//! The data source `sluice_consul_service_events`.

use async_trait::async_trait;

use super::selection::{Deployment, Selection, unreadable};
use super::service_object::{Service, ServiceMap, service_map};
use crate::catalog::Catalog;
use crate::journal::format;
use crate::journal::{self, preview::Question};
use crate::model;
use crate::plugin::{Attr, Call, Check, DataSource, Diagnostic, Packed, Result, computed, optional, required};
use crate::provider::config::Sluice;
use crate::provider::duration::{DURATION, duration};
use crate::services::entry::Kind;
use crate::services::history::{Event, Granularity};
use crate::services::view::View;

pub const NAME: Check = Check::Text(format::check_name);

model! {
    pub struct ServiceEvents {
        /// The journal's name; it is kept in KV under `sluice/journals/NAME/`. Data sources that share one must have
        /// the same selector.
        journal: String = required().check(NAME),
        /// What `services` holds: every registration so far, frozen as first seen, or every deregistration so far, as
        /// last seen. Unset: what is registered now.
        event: String = optional().one_of(&["register", "deregister"]),
        /// With `service`, an element is a service: its first instance in, its last instance out. Default `"instance"`.
        granularity: String = optional().one_of(&["instance", "service"]),
        /// One element for an instance, however often it registers again.
        once: bool = optional(),
        /// With `skip`, what was registered before the journal began is no registration. Default `"include"`.
        initial: String = optional().one_of(&["include", "skip"]),
        /// An element leaves the map this long after its instance has left, and modules then destroy what they made for
        /// it. Unset: never.
        retain: String = optional().check(DURATION),
        /// Holds back a new instance until the journal has known it this long. A later apply then shows it.
        min_age: String = optional().check(DURATION),
        /// Fails, and records nothing, if more instances than this have left since the last record.
        max_deregistrations: i64 = optional().check(Check::Between(0, i64::MAX)),
        /// Fills `events` with what this consumer has not acknowledged.
        consumer: String = optional().check(NAME),
        /// With `event` unset, an instance that left stays in `services` until these consumers have acknowledged that.
        hold_until_acknowledged_by: Vec<Attr<String>> = optional().check(NAME),
        /// The `services` variable of a CTS module. A second registration of an instance has `#2` after its key.
        services: ServiceMap = computed(),
        /// What `consumer` has not acknowledged, in order. `event`, `granularity`, `once` and `initial` apply.
        events: Vec<Unacknowledged> = computed(),
        /// For `sluice_consul_event_record` and `sluice_consul_event_ack`.
        checkpoint: String = computed(),
        ..selection: Selection,
        ..deployment: Deployment,
    }
}

model! {
    pub struct Unacknowledged {
        /// Its number in the journal.
        sequence: i64 = computed(),
        /// `register`, `deregister` or `update`.
        r#type: String = computed(),
        /// The element's key.
        key: String = computed(),
        /// Whether it is an update that changes `network_hash`.
        destructive: bool = computed(),
        /// The instance.
        service: Packed<Service> = computed(),
    }
}

impl From<Event> for Unacknowledged {
    fn from(event: Event) -> Self {
        Self {
            sequence: (event.sequence as i64).into(),
            r#type: event.kind.name().into(),
            destructive: event.destructive.into(),
            service: Packed::new(&event.instance.object()).into(),
            key: event.key.into(),
        }
    }
}

pub fn journal_error(name: &str) -> impl Fn(journal::Error) -> Diagnostic {
    move |error| Diagnostic::error(format!("Cannot use the journal {name:?}"), error.about(name))
}

impl ServiceEvents {
    fn question(&self) -> Question {
        let view = View {
            event: self.event.text().map(|event| if event == "register" { Kind::Register } else { Kind::Deregister }),
            granularity: if self.granularity.text() == Some("service") {
                Granularity::Service
            } else {
                Granularity::Instance
            },
            once: self.once.get().unwrap_or(false),
            skip_initial: self.initial.text() == Some("skip"),
            passing_only: self.selection.passing_only(),
            retain: duration(&self.retain).map(|retain| retain.as_secs()),
            // Times are whole seconds, so one more makes sure that the full age has passed.
            min_age: duration(&self.min_age)
                .filter(|age| !age.is_zero())
                .map_or(0, |age| age.as_secs_f64().ceil() as u64 + 1),
        };
        let hold_for = self.hold_until_acknowledged_by.get().unwrap_or_default().iter().filter_map(Attr::get).collect();
        Question { view, consumer: self.consumer.get(), hold_for }
    }
}

#[async_trait]
impl DataSource<Sluice> for ServiceEvents {
    const NAME: &str = "sluice_consul_service_events";
    const DOC: &str = "Registrations and deregistrations, worked out from a journal and the live catalog. It only reads: \
                       give `checkpoint` to a `sluice_consul_event_record` that modules depend on. See the \
                       [guide](../guides/service-events.md).";
    type Model = Self;

    fn validate(config: &Self) -> Vec<Diagnostic> {
        let holds = config.hold_until_acknowledged_by.known().is_some_and(|consumers| !consumers.is_empty());
        let problem = "applies only to the map of what is registered now; remove it, or remove event";
        let stray = (holds && config.event.known().is_some())
            .then(|| Diagnostic::invalid("hold_until_acknowledged_by", problem));
        let mut found = Vec::from_iter(config.selection.validate().into_iter().chain(stray));
        if config.retain.known().is_some() && config.event.is_null() {
            let detail = "It applies only to a map of registrations or deregistrations. Set event, or remove retain.";
            found.push(Diagnostic::warning("retain has no effect", detail).at("retain"));
        }
        found
    }

    async fn read(call: &mut Call<Sluice>, config: Self) -> Result<Self> {
        let (name, selector) =
            (config.journal.get().unwrap_or_default(), config.selection.selector(&config.deployment)?);
        if !call.provider.claim_journal(&name, selector.signature()) {
            return Err(Diagnostic::invalid(
                "journal",
                "is also read with another selector; give each selector a journal of its own",
            ));
        }
        let (client, journal, failed) = (call.provider.consul()?, call.provider.journal(&name)?, journal_error(&name));
        let catalog = |loaded: &journal::Loaded| Catalog {
            client: &client,
            selector: &selector,
            known: loaded.known.service_names().map(String::from).collect(),
        };

        // The look must be newer than the journal, or an instance that another writer just recorded would seem gone.
        let mut loaded = journal.load().await.map_err(&failed)?;
        let mut seen = config.selection.settle(call, &catalog(&loaded)).await?;
        if journal.head().await.map_err(&failed)? != loaded.stored {
            loaded = journal.load().await.map_err(&failed)?;
            seen = catalog(&loaded).look().await.map_err(unreadable)?;
        }
        let limit = config.max_deregistrations.get().map(|limit| limit as usize);
        let (changes, left_out) = loaded.changes(&seen, &selector, limit, false).map_err(&failed)?;
        if !left_out.is_empty() {
            call.report(Diagnostic::warning("Some instances are too large for the journal", left_out.join("\n")));
        }
        catalog(&loaded).confirm(&changes, &loaded.known).await.map_err(unreadable)?;

        let preview =
            journal.preview(loaded, &seen, changes, &config.question(), journal::now()).await.map_err(&failed)?;
        if let Some(first) = preview.too_young.first() {
            let detail = format!(
                "{} new instance(s), such as {first}, are younger than min_age. Apply again later.",
                preview.too_young.len()
            );
            call.report(Diagnostic::warning("Some instances are held back", detail).at("min_age"));
        }
        Ok(Self {
            services: service_map(preview.services),
            events: Attr::Known(preview.events.into_iter().map(Unacknowledged::from).collect()),
            checkpoint: preview.checkpoint.to_string().into(),
            ..config.clone()
        })
    }
}
