//! The experiments on scratch sessions. The locks of `watch` rest on these.

use std::time::Duration;

use sluice::clients::consul::{Client, Error};
use sluice::watch::SESSION_TTL;
use tokio::time::{Instant, sleep};

use super::behaviour::{Behaviour, Verdict};
use crate::cli::doctor::finding::Finding;

/// Consul may take twice the TTL to end a session.
const LATEST_END: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(500);

const EXCLUSIVE_LOCK: Behaviour = Behaviour {
    check: "exclusive_lock",
    expected: "A lock has one holder, and is free when that holder's session ends.",
    otherwise: "Two watchers could run one task, or none could.",
};
pub const SESSION_EXPIRY: Behaviour = Behaviour {
    check: "session_expiry",
    expected: "A session that is not renewed lasts for its TTL, and then ends.",
    otherwise: "A standby could take over too early, or never.",
};

pub struct ScratchSessions<'a> {
    client: &'a Client,
    name: &'a str,
    opened: Vec<String>,
}

pub struct UnrenewedSession {
    id: String,
    requested_at: Instant,
}

impl<'a> ScratchSessions<'a> {
    pub fn new(client: &'a Client, name: &'a str) -> Self {
        Self { client, name, opened: Vec::new() }
    }

    async fn open(&mut self) -> Result<String, Error> {
        let id = self.client.open_session(self.name, SESSION_TTL).await?;
        self.opened.push(id.clone());
        Ok(id)
    }

    pub async fn try_lock(&mut self, key: &str) -> Finding {
        EXCLUSIVE_LOCK.finding(self.exclusive_lock(key).await)
    }

    async fn exclusive_lock(&mut self, key: &str) -> Verdict {
        let first = self.open().await?;
        let second = self.open().await?;
        let first_has_it = self.client.acquire_lock(key, &first).await?;
        let second_has_it_too = self.client.acquire_lock(key, &second).await?;
        self.client.close_session(&first).await?;
        let first_has_ended = !self.client.renew_session(&first).await?;
        sleep(POLL_INTERVAL).await;
        let second_has_it_now = self.client.acquire_lock(key, &second).await?;
        Ok(first_has_it && !second_has_it_too && first_has_ended && second_has_it_now)
    }

    pub async fn open_unrenewed(&mut self) -> Result<UnrenewedSession, Error> {
        let requested_at = Instant::now();
        Ok(UnrenewedSession { id: self.open().await?, requested_at })
    }

    /// This only reads, so it may be abandoned.
    pub async fn expires_on_time(&self, session: &UnrenewedSession) -> Verdict {
        while self.client.session_name(&session.id).await?.is_some() {
            if session.requested_at.elapsed() > LATEST_END {
                return Ok(false);
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(session.requested_at.elapsed() >= SESSION_TTL)
    }

    /// A session that cannot be closed ends by itself within seconds.
    pub async fn close_all(self) {
        for id in &self.opened {
            _ = self.client.close_session(id).await;
        }
    }
}
