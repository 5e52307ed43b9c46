//! Blocking queries: requests that Consul answers when their subject has changed.

use std::collections::BTreeMap;
use std::time::Duration;

use reqwest::Method;
use serde::de::IgnoredAny;
use tokio::time::Instant;

use super::catalog::node_meta_query;
use super::client::{Client, Error, Reply, Scope};

/// A body of this many bytes is not an empty list, so there is no need to parse it to find that out.
const NON_EMPTY_BODY_BYTES: usize = 16;
/// How long an answer may take to arrive after Consul has stopped waiting.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(10);
/// A query that fails sooner than this was not dropped for being idle.
const MIN_IDLE_TIMEOUT: Duration = Duration::from_secs(1);

/// What a blocking query waits for a change in.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// The list of services, on nodes that have this meta.
    Services(BTreeMap<String, String>),
    /// A service's instances, with their nodes and checks.
    Instances(String),
    /// A service's sidecars.
    Proxies(String),
    /// The keys that start with this prefix.
    Keys(String),
}

/// Consul's answer to a blocking query.
pub struct Answer {
    reply: Reply,
}

impl Answer {
    /// Returns the index for the next query. It is never 0, because a query with index 0 does not wait.
    pub fn index(&self) -> u64 {
        self.reply.index.max(1)
    }

    /// Whether the answer for [`Subject::Keys`] lists nothing.
    pub fn has_no_keys(&self) -> bool {
        self.reply.status == 404
    }

    /// Whether the answer for [`Subject::Instances`] or [`Subject::Proxies`] lists nothing.
    pub fn is_empty(&self) -> bool {
        if self.reply.body.len() >= NON_EMPTY_BODY_BYTES {
            return false;
        }
        self.reply.json::<Vec<IgnoredAny>>().is_ok_and(|entries| entries.is_empty())
    }

    /// Returns the names of the services in the answer for [`Subject::Services`].
    pub fn service_names(&self) -> Result<Vec<String>, Error> {
        let services: BTreeMap<String, IgnoredAny> = self.reply.json()?;
        Ok(services.into_keys().collect())
    }
}

impl Client {
    /// Answers when the subject's index is above `index`, or after about `wait`. With index 0 it answers at once.
    ///
    /// A load balancer drops a connection that has been idle for some time. A restore of a snapshot ends a query
    /// early, with the answer from before the restore. In both cases the query is answered as things are now.
    pub async fn await_change(
        &self,
        scope: &Scope,
        subject: &Subject,
        index: u64,
        wait: Duration,
    ) -> Result<Answer, Error> {
        let sent_at = Instant::now();
        let result = self.send_blocking_query(scope, subject, index, wait).await;
        let is_dropped = matches!(result, Err(Error::NoAnswer(_) | Error::Answered { status: 502 | 504, .. }));
        let was_dropped_while_idle = is_dropped && (MIN_IDLE_TIMEOUT..wait).contains(&sent_at.elapsed());
        let was_ended_by_restore =
            sent_at.elapsed() < wait && result.as_ref().is_ok_and(|answer| answer.index() == index);
        if was_dropped_while_idle || was_ended_by_restore {
            return self.send_blocking_query(scope, subject, 0, Duration::ZERO).await;
        }
        result
    }

    /// Like [`Self::await_change`], but a query that is dropped or ends early is not asked again.
    pub async fn send_blocking_query(
        &self,
        scope: &Scope,
        subject: &Subject,
        index: u64,
        wait: Duration,
    ) -> Result<Answer, Error> {
        let get = |path: &str| self.request(Method::GET, path, scope);
        let request = match subject {
            Subject::Services(node_meta) => get("catalog/services").query(&node_meta_query(node_meta)),
            Subject::Instances(name) => get(&format!("health/service/{name}")),
            Subject::Proxies(name) => get(&format!("health/connect/{name}")),
            Subject::Keys(prefix) => get(&format!("kv/{prefix}")).query(&[("keys", "")]),
        };
        // Consul adds up to a sixteenth to the wait, so an eighth is allowed for.
        let timeout = wait + wait / 8 + TIMEOUT_MARGIN;
        let query = [("index", index.to_string()), ("wait", format!("{}ms", wait.as_millis()))];
        let reply = self.send_with_retries(request.query(&query).timeout(timeout), &[404]).await?;
        Ok(Answer { reply })
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;
    use crate::clients::consul::SETTINGS;
    use crate::clients::settings::Settings;

    #[tokio::test]
    async fn a_query_that_is_dropped_while_it_waits_is_asked_again() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let configured = serde_json::json!({ "address": listener.local_addr().unwrap().to_string() });
        let client = Client::new(Settings::resolve(SETTINGS, &configured, |_| None)).unwrap();
        tokio::spawn(async move {
            let idle = listener.accept().await.unwrap();
            tokio::time::sleep(MIN_IDLE_TIMEOUT).await;
            drop(idle);
            let (mut second, _) = listener.accept().await.unwrap();
            _ = second.read(&mut [0; 1024]).await.unwrap();
            second.write_all(b"HTTP/1.1 200 OK\r\nx-consul-index: 8\r\ncontent-length: 2\r\n\r\n[]").await.unwrap();
        });
        let subject = Subject::Instances("web".into());
        let answer = client.await_change(&Scope::default(), &subject, 7, Duration::from_secs(120)).await.unwrap();
        assert_eq!(answer.index(), 8);
    }
}
