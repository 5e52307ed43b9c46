//! The experiments on scratch keys. Journals and states rest on these.

use std::time::Duration;

use sluice::clients::consul::{Client, Error, MAX_TRANSACTION_OPERATIONS, Operation, Pair, Scope, Subject};
use sluice::events::journal::format::MAX_VALUE_BYTES;

use super::behaviour::{Behaviour, Verdict, current_index, is_woken_by};
use crate::cli::doctor::finding::Finding;

/// Some versions of Consul, and many load balancers, drop a request after 30 s.
const LONG_WAIT: Duration = Duration::from_secs(35);

const CHECK_AND_SET: Behaviour = Behaviour {
    check: "check_and_set",
    expected: "A transaction with a stale index changes nothing.",
    otherwise: "Two writers could damage a journal.",
};
const LARGE_TRANSACTIONS: Behaviour = Behaviour {
    check: "large_transactions",
    expected: "A transaction takes 64 operations, or a value of 320 KiB.",
    otherwise: "A burst of events or a journal's snapshot cannot be written.",
};
const COLON_IN_KEY: Behaviour = Behaviour {
    check: "colon_in_key",
    expected: "A key may have a colon.",
    otherwise: "`watch` needs another backend for its states.",
};
const KEY_QUERY_WAKES: Behaviour = Behaviour {
    check: "key_query_wakes",
    expected: "A blocking query ends when a key changes.",
    otherwise: "Watchers hear late of keys and of each other.",
};

pub struct ScratchKeys<'a> {
    pub client: &'a Client,
    /// It ends in `/`.
    pub prefix: &'a str,
}

impl ScratchKeys<'_> {
    pub async fn try_all(&self) -> Vec<Finding> {
        vec![
            CHECK_AND_SET.finding(self.check_and_set().await),
            LARGE_TRANSACTIONS.finding(self.large_transactions().await),
            COLON_IN_KEY.finding(self.colon_in_key().await),
            KEY_QUERY_WAKES.finding(self.query_wakes().await),
        ]
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    async fn read(&self, key: &str) -> Result<Option<Pair>, Error> {
        Ok(self.client.read(&Scope::default(), key, false).await?.pop())
    }

    async fn check_and_set(&self) -> Verdict {
        let head = self.key("head");
        let entry = self.key("entry");
        let swap = |value: &str, index| Operation::CompareAndSet(head.clone(), value.into(), index);
        let Some(first_index) = self.client.transact(vec![swap("first", 0)]).await? else { return Ok(false) };
        let second = self.client.transact(vec![swap("second", first_index)]).await?;
        let stale =
            self.client.transact(vec![Operation::Set(entry.clone(), "x".into()), swap("stale", first_index)]).await?;
        let created_again = self.client.transact(vec![swap("again", 0)]).await?;

        let are_both_refused = stale.is_none() && created_again.is_none();
        let has_second =
            self.read(&head).await?.is_some_and(|pair| pair.value == b"second" && Some(pair.index) == second);
        Ok(are_both_refused && has_second && self.read(&entry).await?.is_none())
    }

    async fn large_transactions(&self) -> Verdict {
        let many = (0..MAX_TRANSACTION_OPERATIONS)
            .map(|number| Operation::Set(self.key(&format!("many/{number}")), "x".into()));
        self.client.transact(many.collect()).await?;
        let large = self.key("large");
        self.client.transact(vec![Operation::Set(large.clone(), vec![b'x'; MAX_VALUE_BYTES])]).await?;

        let has_all =
            self.client.read(&Scope::default(), &self.key("many/"), true).await?.len() == MAX_TRANSACTION_OPERATIONS;
        Ok(has_all && self.read(&large).await?.is_some_and(|pair| pair.value.len() == MAX_VALUE_BYTES))
    }

    async fn colon_in_key(&self) -> Verdict {
        let key = self.key("state-env:task");
        self.client.put_key(&key, "x".into()).await?;
        Ok(self.read(&key).await?.is_some())
    }

    async fn query_wakes(&self) -> Verdict {
        let key = self.key("watched/key");
        self.client.put_key(&key, "old".into()).await?;
        is_woken_by(self.client, Subject::Keys(self.key("watched/")), self.client.put_key(&key, "new".into())).await
    }

    /// Writes a key that nothing changes, and returns it.
    pub async fn write_quiet_key(&self) -> Result<Subject, Error> {
        self.client.put_key(&self.key("quiet/key"), "x".into()).await?;
        Ok(Subject::Keys(self.key("quiet/")))
    }

    /// This only reads, so it may be abandoned.
    pub async fn try_long_query(&self, quiet_key: &Subject) -> Finding {
        let began = tokio::time::Instant::now();
        let query = async {
            let index = current_index(self.client, quiet_key).await?;
            self.client.send_blocking_query(&Scope::default(), quiet_key, index, LONG_WAIT).await
        };
        let result = query.await;
        let seconds = began.elapsed().as_secs();
        if result.is_ok() && seconds >= LONG_WAIT.as_secs() {
            return Finding::fine("long_query", "A blocking query can wait for more than 30 s.").with_observation(true);
        }
        let summary =
            format!("A blocking query was ended after {seconds} s. Sluice asks again, which costs more requests.");
        let advice = "Raise the timeouts of the agent's http_config, or of the load balancer, to 7 minutes.";
        Finding::warning("long_query", summary, advice).with_observation(false).with_details(result.err())
    }
}
