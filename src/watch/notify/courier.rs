//! Delivers messages. Each receiver has its own queue, so one that is slow or away holds up nothing else.
//!
//! A receiver's URL is a secret, and never reaches the log.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::StatusCode;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::sleep;
use url::Url;

use super::message::Message;
use super::request;
use crate::backoff::Backoff;
use crate::clients::http::is_loopback;
use crate::events::journal;
use crate::text::with_causes;
use crate::watch::config::{Notification, parse_signing_key, parse_webhook_url};
use crate::watch::terraform::TemplateSources;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const RETRY_BACKOFF: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(60) };
/// One more message for a receiver pushes out its oldest.
const MAX_QUEUED_MESSAGES: usize = 200;
const REMEMBERED_DELIVERIES: usize = 200;

/// One message for one receiver.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    /// The name of a `notification` block.
    receiver: String,
    message: Message,
}

pub struct Courier {
    template_sources: TemplateSources,
    receivers: Mutex<Vec<Notification>>,
    /// By receiver. A queue is here for as long as a task of the runtime is emptying it.
    queues: Mutex<BTreeMap<String, VecDeque<Delivery>>>,
    /// The latest ones. Consul may still list one as undelivered, and it must not be sent again for that.
    pub finished: watch::Sender<VecDeque<Delivery>>,
}

enum Failure {
    /// The receiver has said that this message is not valid, so it would hold up the later ones for good.
    Final(String),
    Temporary(String),
}

impl Courier {
    pub fn new(template_sources: TemplateSources, receivers: Vec<Notification>) -> Arc<Self> {
        Arc::new(Self {
            template_sources,
            receivers: Mutex::new(receivers),
            queues: Mutex::default(),
            finished: Default::default(),
        })
    }

    /// Messages that wait go to the new URL of their receiver, or are dropped if that is gone.
    pub fn set_receivers(&self, receivers: Vec<Notification>) {
        *self.receivers.lock() = receivers;
    }

    pub fn has_receivers(&self) -> bool {
        !self.receivers.lock().is_empty()
    }

    /// One delivery for each receiver that wants the message.
    pub fn deliveries_of(&self, message: &Message) -> Vec<Delivery> {
        let receivers = self.receivers.lock();
        let wanting = receivers.iter().filter(|receiver| receiver.wants(message.topic, message.task.as_deref()));
        wanting.map(|receiver| Delivery { receiver: receiver.name.clone(), message: message.clone() }).collect()
    }

    pub fn enqueue(self: &Arc<Self>, deliveries: Vec<Delivery>) {
        let mut queues = self.queues.lock();
        for delivery in deliveries {
            if !queues.contains_key(&delivery.receiver) {
                tokio::spawn(self.clone().empty_queue(delivery.receiver.clone()));
            }
            let queue = queues.entry(delivery.receiver.clone()).or_default();
            if queue.contains(&delivery) || self.finished.borrow().contains(&delivery) {
                continue;
            }
            if queue.len() >= MAX_QUEUED_MESSAGES {
                tracing::warn!(
                    "the notification {:?} has too many messages waiting; the oldest is dropped",
                    delivery.receiver
                );
                queue.pop_front();
            }
            queue.push_back(delivery);
        }
    }

    /// Leaves these to the task's next leader.
    pub fn withdraw(&self, deliveries: &[Delivery]) {
        for queue in self.queues.lock().values_mut() {
            queue.retain(|queued| !deliveries.contains(queued));
        }
    }

    pub fn undelivered_about(&self, task: &str) -> Vec<Delivery> {
        let queues = self.queues.lock();
        queues.values().flatten().filter(|delivery| delivery.message.task.as_deref() == Some(task)).cloned().collect()
    }

    /// How many messages wait for each receiver.
    pub fn queue_lengths(&self) -> Vec<(String, usize)> {
        let names: Vec<_> = self.receivers.lock().iter().map(|receiver| receiver.name.clone()).collect();
        let queues = self.queues.lock();
        names.into_iter().map(|name| (name.clone(), queues.get(&name).map_or(0, VecDeque::len))).collect()
    }

    async fn empty_queue(self: Arc<Self>, receiver: String) {
        let mut failures = 0;
        while let Some(delivery) = self.next_or_close_queue(&receiver) {
            match self.deliver(&delivery).await {
                Ok(()) if failures > 0 => tracing::info!("the receiver of {receiver:?} accepts messages again"),
                Ok(()) => {}
                Err(Failure::Final(problem)) => {
                    tracing::error!("a message of the notification {receiver:?} is dropped: {problem}")
                }
                Err(Failure::Temporary(problem)) => {
                    if failures == 0 {
                        tracing::warn!("the notification {receiver:?} cannot be delivered: {problem}; trying again");
                    }
                    sleep(RETRY_BACKOFF.pause(failures)).await;
                    failures += 1;
                    continue;
                }
            }
            failures = 0;
            self.withdraw(std::slice::from_ref(&delivery));
            self.finished.send_modify(|finished| {
                finished.push_front(delivery);
                finished.truncate(REMEMBERED_DELIVERIES);
            });
        }
    }

    fn next_or_close_queue(&self, receiver: &str) -> Option<Delivery> {
        let mut queues = self.queues.lock();
        let next = queues.get(receiver)?.front().cloned();
        if next.is_none() {
            queues.remove(receiver);
        }
        next
    }

    async fn deliver(&self, delivery: &Delivery) -> Result<(), Failure> {
        let receiver = self.receivers.lock().iter().find(|receiver| receiver.name == delivery.receiver).cloned();
        let receiver = receiver.ok_or_else(|| Failure::Final("its notification block was removed".into()))?;
        let status = self.post(&receiver, &delivery.message).await.map_err(Failure::Temporary)?;
        let problem = format!("the receiver answered {status}");
        match status {
            status if status.is_success() => Ok(()),
            StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE | StatusCode::UNPROCESSABLE_ENTITY => {
                Err(Failure::Final(problem))
            }
            _ => Err(Failure::Temporary(problem)),
        }
    }

    async fn post(&self, receiver: &Notification, message: &Message) -> Result<StatusCode, String> {
        let url = self.fill("url", &receiver.url, parse_webhook_url).await?;
        let body = request::body(message, receiver.format);
        let now = journal::now();
        let mut post = new_client(&url)
            .map_err(describe)?
            .post(url)
            .header("content-type", "application/json")
            .header("webhook-id", &message.id)
            .header("webhook-timestamp", now);
        if let Some(secret) = &receiver.secret {
            let key = self.fill("secret", secret, parse_signing_key).await?;
            post = post.header("webhook-signature", request::signature(&key, &message.id, now, &body));
        }
        Ok(post.body(body).send().await.map_err(describe)?.status())
    }

    /// A template is filled for each try, so a rotated secret is picked up.
    async fn fill<T>(&self, setting: &str, text: &str, parse: fn(&str) -> Result<T, String>) -> Result<T, String> {
        let filled = self.template_sources.fill(setting, text).await;
        filled.and_then(|text| parse(&text)).map_err(|problem| format!("its {setting} {problem}"))
    }
}

/// Messages are rare, so no client and no connection is kept between them.
fn new_client(url: &Url) -> reqwest::Result<reqwest::Client> {
    let mut builder = reqwest::Client::builder().timeout(REQUEST_TIMEOUT).redirect(reqwest::redirect::Policy::none());
    if url.host_str().is_some_and(is_loopback) {
        builder = builder.no_proxy();
    }
    if url.scheme() == "http" {
        builder = builder.tls_certs_only([]);
    }
    builder.build()
}

fn describe(error: reqwest::Error) -> String {
    with_causes(&error.without_url())
}
