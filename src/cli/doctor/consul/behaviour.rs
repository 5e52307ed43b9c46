//! A behaviour of Consul that Sluice rests on, and the steps that the experiments share.

use std::time::Duration;

use sluice::clients::consul::{self, Client, Scope, Subject};
use tokio::time::{sleep, timeout};

use crate::cli::doctor::finding::Finding;

/// A write is made this long after a blocking query was sent, so that the query is waiting by then.
const HEAD_START: Duration = Duration::from_millis(300);
const WAKE_TIMEOUT: Duration = Duration::from_secs(10);
const QUERY_WAIT: Duration = Duration::from_secs(60);

/// Whether Consul has behaved as Sluice expects.
pub type Verdict = Result<bool, consul::Error>;

pub struct Behaviour {
    pub check: &'static str,
    /// What Sluice expects, as a sentence.
    pub expected: &'static str,
    /// What goes wrong otherwise, as a sentence.
    pub otherwise: &'static str,
}

impl Behaviour {
    pub fn finding(&self, verdict: Verdict) -> Finding {
        let Self { check, expected, otherwise } = self;
        let failed = || {
            let advice =
                "Look for a proxy in front of Consul that changes this. If there is none, report it with --json.";
            Finding::problem(check, format!("This does not hold: {expected} {otherwise}"), advice)
                .with_observation(false)
        };
        match verdict {
            Ok(true) => Finding::fine(check, *expected).with_observation(true),
            Ok(false) => failed(),
            Err(error) if error.is_permission_denied() => {
                let advice = "Probe with a token that may write the scratch keys, node and services.";
                Finding::not_checked(check, format!("The token may not try this: {expected}"), advice)
                    .with_consul_error(&error)
            }
            Err(error @ consul::Error::NoAnswer(_)) => Finding::not_checked(
                check,
                format!("Consul gave no answer, so this is not known: {expected}"),
                "Run this again.",
            )
            .with_consul_error(&error),
            Err(error) => failed().with_consul_error(&error),
        }
    }
}

pub async fn current_index(client: &Client, subject: &Subject) -> Result<u64, consul::Error> {
    Ok(client.send_blocking_query(&Scope::default(), subject, 0, Duration::ZERO).await?.index())
}

/// Whether a blocking query for `subject` ends soon after `write`, with a new index.
pub async fn is_woken_by(
    client: &Client,
    subject: Subject,
    write: impl Future<Output = Result<(), consul::Error>>,
) -> Verdict {
    let scope = Scope::default();
    let index = current_index(client, &subject).await?;
    let query = timeout(WAKE_TIMEOUT, client.send_blocking_query(&scope, &subject, index, QUERY_WAIT));
    let delayed_write = async {
        sleep(HEAD_START).await;
        write.await
    };
    let (answer, written) = tokio::join!(query, delayed_write);
    written?;
    match answer {
        Ok(answer) => Ok(answer?.index() != index),
        Err(_) => Ok(false),
    }
}
