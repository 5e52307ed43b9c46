//! Tells listeners when the subject of a blocking query may have changed.
//!
//! A signal also fires when it starts, when Consul becomes unreachable and when it is back, so no change is missed.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::blocking::Subject;
use super::client::{Client, Scope};
use crate::backoff::Backoff;

const QUERY_WAIT: Duration = Duration::from_secs(120);
/// Keeps a busy cluster from turning a blocking query into a tight loop.
const MIN_QUERY_INTERVAL: Duration = Duration::from_millis(20);
const EMPTY_PREFIX_QUERY_INTERVAL: Duration = Duration::from_millis(250);
const ERROR_BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(2) };

/// Its clones share one blocking query, which ends when the last of them is dropped.
#[derive(Clone)]
pub struct ChangeSignal {
    last_change: watch::Receiver<Instant>,
    query: Arc<AbortOnDropHandle<()>>,
}

impl ChangeSignal {
    /// Waits until the signal fires, unless it has fired since the last call. Returns the time at which it last fired.
    pub async fn next(&mut self) -> Instant {
        let query_has_ended = self.last_change.changed().await.is_err();
        if query_has_ended {
            std::future::pending::<()>().await;
        }
        *self.last_change.borrow_and_update()
    }

    fn downgrade(&self) -> WeakChangeSignal {
        WeakChangeSignal { last_change: self.last_change.clone(), query: Arc::downgrade(&self.query) }
    }
}

/// Refers to a signal without keeping its query running.
struct WeakChangeSignal {
    last_change: watch::Receiver<Instant>,
    query: Weak<AbortOnDropHandle<()>>,
}

impl WeakChangeSignal {
    fn upgrade(&self) -> Option<ChangeSignal> {
        let query = self.query.upgrade()?;
        Some(ChangeSignal { last_change: self.last_change.clone(), query })
    }
}

/// Shares one blocking query among all listeners to the same subject.
#[derive(Default)]
pub struct ChangeSignals {
    signals: Mutex<BTreeMap<(Scope, Subject), WeakChangeSignal>>,
}

impl ChangeSignals {
    /// Returns the subject's signal, and starts its query if none is running.
    pub fn get(&self, client: &Client, scope: &Scope, subject: Subject) -> ChangeSignal {
        let key = (scope.clone(), subject.clone());
        let mut signals = self.signals.lock();
        let signal = match signals.get(&key).and_then(WeakChangeSignal::upgrade) {
            Some(running) => running,
            None => client.start_change_signal(scope, subject),
        };
        signals.insert(key, signal.downgrade());
        signal
    }
}

impl Client {
    /// Starts a blocking query for `subject`, and returns its signal.
    pub fn start_change_signal(&self, scope: &Scope, subject: Subject) -> ChangeSignal {
        self.start_slow_change_signal(scope, subject, MIN_QUERY_INTERVAL)
    }

    /// Like [`Self::start_change_signal`], for a listener that looks only once in each `interval` anyway.
    pub fn start_slow_change_signal(&self, scope: &Scope, subject: Subject, interval: Duration) -> ChangeSignal {
        let (sender, last_change) = watch::channel(Instant::now());
        let query = tokio::spawn(self.clone().signal_changes_forever(scope.clone(), subject, interval, sender));
        ChangeSignal { last_change, query: Arc::new(AbortOnDropHandle::new(query)) }
    }

    async fn signal_changes_forever(
        self,
        scope: Scope,
        subject: Subject,
        interval: Duration,
        sender: watch::Sender<Instant>,
    ) {
        let mut index = 0;
        let mut failures = 0;
        let mut had_no_keys = false;
        loop {
            let sent_at = Instant::now();
            let previous_index = index;
            let mut pause = interval;
            let mut has_no_keys = false;
            match self.await_change(&scope, &subject, index, QUERY_WAIT).await {
                Ok(answer) => {
                    index = answer.index();
                    failures = 0;
                    has_no_keys = answer.has_no_keys();
                }
                Err(error) => {
                    tracing::debug!("watching {subject:?} failed: {error}");
                    index = 0;
                    pause = ERROR_BACKOFF.pause(failures);
                    failures += 1;
                }
            }
            if had_no_keys && has_no_keys {
                // A prefix with no keys has the index of the whole store, so every write to another key ends its query.
                pause = EMPTY_PREFIX_QUERY_INTERVAL;
            } else if index != previous_index {
                // After a snapshot restore the index can be lower, so any different index counts as a change.
                sender.send_replace(Instant::now());
            }
            had_no_keys = has_no_keys;
            tokio::time::sleep_until(sent_at + pause).await;
        }
    }
}
