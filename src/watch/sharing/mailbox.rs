//! Takes a command from a standby to the task's leader, and the answer back, through a key in Consul.
//!
//! ```text
//! the standby writes it: Sent → the leader takes it: Taken → Answered → the standby deletes it
//!                         └─ the standby gives up, and deletes it
//! ```
//!
//! Each step is a check-and-set. So a command is carried out at most once, and never after it was withdrawn.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use crate::clients::consul::{Operation, Pair, Scope, Subject};
use crate::events::journal;
use crate::text::random_id;
use crate::watch::error::Error;
use crate::watch::store::{Store, decode, encode};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// A forwarded command of this age was left by a standby that has died. The margin is for clocks that differ.
const MAX_AGE_SECONDS: u64 = 120;

/// A command that only a task's leader can carry out.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LeaderCommand {
    Run { element: Option<String> },
    Retry { element: Option<String> },
    Approve { element: Option<String>, plan: Option<String> },
    Reject { element: Option<String>, plan: Option<String> },
}

/// The ids of the plans that a command has approved or rejected.
pub type PlanIds = Vec<String>;

#[derive(Serialize, Deserialize)]
pub struct ForwardedCommand {
    /// The task's storage name.
    pub task: String,
    /// The name of the watcher that it is for.
    pub leader: String,
    pub command: LeaderCommand,
    /// In Unix seconds.
    sent_at: u64,
    stage: Stage,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stage {
    Sent,
    Taken,
    Answered(Result<PlanIds, String>),
}

/// Sends `command` to the watcher named `leader`, and waits for its answer.
pub async fn send(store: &Store, task: &str, leader: &str, command: LeaderCommand) -> Result<PlanIds, Error> {
    let key = prefix(store) + &random_id();
    let forwarded = ForwardedCommand {
        task: task.into(),
        leader: leader.into(),
        command,
        sent_at: journal::now(),
        stage: Stage::Sent,
    };
    store.swap(&key, encode(&forwarded), 0).await?;

    let deadline = Instant::now() + ANSWER_TIMEOUT;
    loop {
        sleep(POLL_INTERVAL).await;
        let Ok(Some(pair)) = store.read_key(&key).await else {
            if Instant::now() < deadline {
                continue;
            }
            return Err(outcome_is_unknown(leader));
        };
        let stage = decode::<ForwardedCommand>(&pair.value, &key)?.stage;
        if let Stage::Answered(answer) = stage {
            delete(store, &pair).await;
            return answer.map_err(Error::Refused);
        }
        if Instant::now() >= deadline {
            let is_withdrawn = delete(store, &pair).await && stage == Stage::Sent;
            return Err(if is_withdrawn { nothing_was_done(leader) } else { outcome_is_unknown(leader) });
        }
    }
}

fn nothing_was_done(leader: &str) -> Error {
    Error::Refused(format!(
        "the task's leader, {leader:?}, did not answer, so nothing was done. If it has died, another watcher takes over \
         within 20 s; try again then"
    ))
}

fn outcome_is_unknown(leader: &str) -> Error {
    Error::Refused(format!(
        "the task's leader, {leader:?}, did not answer, and may have done it, or may yet do it within two minutes; see `task show`"
    ))
}

/// The watcher that reads the forwarded commands.
#[async_trait::async_trait]
pub trait Recipient: Sync {
    /// Whether the command is for this watcher, and this watcher still leads its task.
    fn is_addressee_of(&self, forwarded: &ForwardedCommand) -> bool;
    async fn carry_out(&self, forwarded: &ForwardedCommand) -> Result<PlanIds, Error>;
}

/// Answers each command that is meant for `recipient`. It never returns.
pub async fn serve(store: &Store, recipient: &impl Recipient) {
    let mut changes = store.client.start_change_signal(&Scope::default(), Subject::Keys(prefix(store)));
    loop {
        let Ok(pairs) = store.read_prefix(&prefix(store)).await else {
            sleep(RETRY_DELAY).await;
            continue;
        };
        for pair in pairs {
            let Ok(forwarded) = decode::<ForwardedCommand>(&pair.value, &pair.key) else { continue };
            if journal::now().saturating_sub(forwarded.sent_at) > MAX_AGE_SECONDS {
                delete(store, &pair).await;
            } else if forwarded.stage == Stage::Sent && recipient.is_addressee_of(&forwarded) {
                // If Consul fails here, the standby says so when its time is up.
                _ = answer(store, &pair, forwarded, recipient).await;
            }
        }
        _ = timeout(Duration::from_secs(MAX_AGE_SECONDS), changes.next()).await;
    }
}

async fn answer(
    store: &Store,
    pair: &Pair,
    mut forwarded: ForwardedCommand,
    recipient: &impl Recipient,
) -> Result<(), Error> {
    forwarded.stage = Stage::Taken;
    let Some(index) = store.swap(&pair.key, encode(&forwarded), pair.index).await? else { return Ok(()) };
    forwarded.stage = Stage::Answered(recipient.carry_out(&forwarded).await.map_err(|error| error.to_string()));
    store.swap(&pair.key, encode(&forwarded), index).await?;
    Ok(())
}

/// Deletes the key unless it has changed since it was read. Returns whether it did.
async fn delete(store: &Store, pair: &Pair) -> bool {
    matches!(store.client.transact(vec![Operation::Delete(pair.key.clone(), pair.index)]).await, Ok(Some(_)))
}

fn prefix(store: &Store) -> String {
    format!("{}/sluice-commands/", store.kv_path)
}
