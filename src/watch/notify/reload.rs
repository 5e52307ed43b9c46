//! Watchers with the same files all refuse the same reload. The first to note that in Consul sends the message.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::courier::Courier;
use super::message::Message;
use crate::events::journal;
use crate::watch::error::Error;
use crate::watch::store::{Store, pack};

/// A refusal this long after the last message is news again, even if no reload has succeeded in between.
const REPEAT_AFTER_SECONDS: u64 = 600;

#[derive(Serialize, Deserialize)]
struct RefusedReload {
    /// In Unix seconds.
    announced_at: u64,
}

pub async fn announce_refused_reload(store: Store, courier: Arc<Courier>, watcher: String) {
    let deliveries = courier.deliveries_of(&Message::about_refused_reload(&watcher));
    // If Consul cannot tell, a second message is better than none.
    if !deliveries.is_empty() && is_first_to_announce(&store).await.unwrap_or(true) {
        courier.enqueue(deliveries);
    }
}

/// A reload has succeeded, so the next refusal is news.
pub async fn forget_refused_reload(store: Store) {
    _ = store.client.delete_key(&key(&store)).await;
}

async fn is_first_to_announce(store: &Store) -> Result<bool, Error> {
    let now = journal::now();
    let last = store.read_packed::<RefusedReload>(&key(store)).await?;
    if last.value.is_some_and(|last| now < last.announced_at.saturating_add(REPEAT_AFTER_SECONDS)) {
        return Ok(false);
    }
    Ok(store.swap(&key(store), pack(&RefusedReload { announced_at: now }), last.index).await?.is_some())
}

/// No task has this name.
fn key(store: &Store) -> String {
    format!("{}/sluice-status/.refused-reload", store.kv_path)
}
