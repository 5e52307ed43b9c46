//! One Consul lock for each task, so that only one of several watchers runs it.
//!
//! Each *acquisition* of a lock has its own number, and lasts until the lock is lost. That happens when Consul says so.
//! It also happens when the session was not renewed in time, because a watcher that was cut off or suspended must
//! assume that another has taken over. A standby only reads the lock, and never tries to write it.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::documents::Store;
use super::session_file::SessionFile;
use crate::clients::consul::{self, Scope, Subject};
use crate::watch::error::Error;

/// Consul ends a session between one and two times this long after its last renewal.
pub const SESSION_TTL: Duration = Duration::from_secs(10);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
const RENEW_TIMEOUT: Duration = Duration::from_secs(2);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// The locks are read at least this often, in case the blocking query misses a change.
const REREAD_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default)]
pub enum LockStatus {
    #[default]
    Unknown,
    /// This watcher holds the lock. The number identifies the acquisition.
    Held(u64),
    /// The watcher with this name holds the lock.
    HeldByOther(String),
    Failed(Error),
}

/// A standing request for one task's lock. The lock is released when the request is dropped.
pub struct LockRequest {
    locks: Arc<Locks>,
    task: String,
    pub status: watch::Sender<LockStatus>,
}

impl Drop for LockRequest {
    fn drop(&mut self) {
        self.locks.requests_changed.notify_one();
    }
}

impl LockRequest {
    /// The number of the current acquisition, or `None` if this watcher cannot be sure that it holds the lock.
    pub fn current_acquisition(&self) -> Option<u64> {
        let has_valid_session = self.locks.session_deadline().is_some();
        match *self.status.borrow() {
            LockStatus::Held(acquisition) if has_valid_session => Some(acquisition),
            _ => None,
        }
    }

    pub async fn wait_until_lost(&self, acquisition: u64) {
        let mut statuses = self.status.subscribe();
        _ = statuses.wait_for(|status| !matches!(status, LockStatus::Held(current) if *current == acquisition)).await;
    }

    /// Checks with a consistent read that `acquisition` has not ended.
    pub async fn confirm_held(&self, acquisition: u64) -> Result<(), Error> {
        let store = &self.locks.store;
        let lock = store.read_key(&store.lock_key(&self.task)).await.map_err(Error::consul("read the task's lock"))?;
        let holder = lock.and_then(|lock| lock.session);
        let is_held_here = holder.is_some() && holder == self.locks.session.lock().id;
        if is_held_here && self.current_acquisition() == Some(acquisition) { Ok(()) } else { Err(Error::LockLost) }
    }
}

/// The Consul session with which this watcher holds all its locks.
struct Session {
    id: Option<String>,
    /// Consul will not let the session expire before this time.
    valid_until: Option<Instant>,
    file: Option<SessionFile>,
}

/// Takes and releases the locks of all tasks. Nothing happens unless [`Self::maintain`] is running.
pub struct Locks {
    store: Store,
    session_name: String,
    session: Mutex<Session>,
    /// The requests by the name of their task.
    requests: Mutex<BTreeMap<String, Weak<LockRequest>>>,
    requests_changed: Notify,
    /// A cache of the names of the other sessions that hold a lock, by their ids.
    holder_names: Mutex<BTreeMap<String, String>>,
}

impl Locks {
    /// Other watchers know this one by its `session_name`.
    pub fn new(store: Store, session_name: &str, working_dir: &Path) -> Arc<Self> {
        let mut file = SessionFile::lock(working_dir);
        let previous_id = file.as_mut().and_then(SessionFile::read_id);
        Arc::new(Self {
            store,
            session_name: session_name.into(),
            session: Mutex::new(Session { id: previous_id, valid_until: None, file }),
            requests: Mutex::default(),
            requests_changed: Notify::new(),
            holder_names: Mutex::default(),
        })
    }

    /// Asks for a task's lock. All callers for the same task share one request.
    pub fn request_lock(self: &Arc<Self>, task: &str) -> Arc<LockRequest> {
        let mut requests = self.requests.lock();
        self.requests_changed.notify_one();
        if let Some(request) = requests.get(task).and_then(Weak::upgrade) {
            return request;
        }
        let request =
            Arc::new(LockRequest { locks: self.clone(), task: task.into(), status: watch::Sender::default() });
        requests.insert(task.into(), Arc::downgrade(&request));
        request
    }

    /// Keeps a session open and holds the requested locks with it. It opens a new session whenever one ends, and never
    /// returns.
    pub async fn maintain(self: Arc<Self>) {
        let mut last_acquisition = 0;
        loop {
            let status = match self.open_session().await {
                Ok(session_id) => tokio::select! {
                    () = self.keep_renewing(&session_id) => LockStatus::Unknown,
                    never = self.keep_updating_locks(&session_id, &mut last_acquisition) => match never {},
                },
                Err(cause) => LockStatus::Failed(Error::Consul { step: "open a session for the tasks' locks", cause }),
            };
            self.session.lock().valid_until = None;
            for request in self.active_requests() {
                request.status.send_replace(status.clone());
            }
            sleep(RETRY_DELAY).await;
        }
    }

    /// Ends the session, which releases all locks.
    pub async fn close(&self) {
        let session_id = self.session.lock().id.take();
        if let Some(session_id) = session_id {
            _ = timeout(CLOSE_TIMEOUT, self.store.client.close_session(&session_id)).await;
        }
    }

    fn active_requests(&self) -> Vec<Arc<LockRequest>> {
        let mut requests = self.requests.lock();
        requests.retain(|_, request| request.strong_count() > 0);
        requests.values().filter_map(Weak::upgrade).collect()
    }

    /// The time until which the session is sure to last, or `None` if it may have ended already.
    fn session_deadline(&self) -> Option<Instant> {
        self.session.lock().valid_until.filter(|deadline| Instant::now() < *deadline)
    }

    /// Ends the previous session, which may still hold locks, and opens a new one. Returns its id.
    async fn open_session(&self) -> Result<String, consul::Error> {
        let previous_id = self.session.lock().id.clone();
        if let Some(previous_id) = previous_id {
            match self.store.client.close_session(&previous_id).await {
                // If the token is not allowed to end the session, it expires by itself.
                Ok(()) | Err(consul::Error::Answered { status: 400..500, .. }) => {}
                Err(error) => return Err(error),
            }
        }

        let sent_at = Instant::now();
        let id = self.store.client.open_session(&self.session_name, SESSION_TTL).await?;
        let mut session = self.session.lock();
        session.id = Some(id.clone());
        session.valid_until = Some(sent_at + SESSION_TTL);
        if let Some(file) = &mut session.file {
            // The file only makes a takeover faster, so a failure to write it is ignored.
            _ = file.write_id(&id);
        }
        Ok(id)
    }

    /// Renews the session at intervals. Returns when it has ended, or may have.
    async fn keep_renewing(&self, session_id: &str) {
        while let Some(deadline) = self.session_deadline() {
            let renewal = async {
                sleep(RENEW_INTERVAL).await;
                self.renew(session_id).await
            };
            // A renewal that is confirmed after the deadline does not count, because the locks are lost by then.
            let new_deadline = match timeout_at(deadline, renewal).await {
                Ok(new_deadline) if Instant::now() < deadline => new_deadline,
                _ => None,
            };
            self.session.lock().valid_until = new_deadline;
        }
    }

    /// Tries until Consul answers. Returns the session's new deadline, or `None` if the session no longer exists.
    async fn renew(&self, session_id: &str) -> Option<Instant> {
        loop {
            let sent_at = Instant::now();
            match timeout(RENEW_TIMEOUT, self.store.client.renew_session(session_id)).await {
                Ok(Ok(still_exists)) => return still_exists.then_some(sent_at + SESSION_TTL),
                _ => sleep(RETRY_DELAY).await,
            }
        }
    }

    /// Calls [`Self::update_locks`] whenever a lock or a request changes.
    async fn keep_updating_locks(&self, session_id: &str, last_acquisition: &mut u64) -> Infallible {
        let mut lock_changes =
            self.store.client.start_change_signal(&Scope::default(), Subject::Keys(self.store.locks_prefix()));
        loop {
            let all_have_holders = match self.update_locks(session_id, last_acquisition).await {
                Ok(all_have_holders) => all_have_holders,
                Err(cause) => {
                    self.fail_waiting_requests(Error::Consul { step: "take the task's lock", cause });
                    false
                }
            };
            if !all_have_holders {
                sleep(RETRY_DELAY).await;
                continue;
            }
            tokio::select! {
                _ = timeout(REREAD_INTERVAL, lock_changes.next()) => {}
                () = self.requests_changed.notified() => {}
            }
        }
    }

    /// A lock that is already held is not affected by `error`: it stays held for as long as the session lasts.
    fn fail_waiting_requests(&self, error: Error) {
        for request in self.active_requests() {
            if request.current_acquisition().is_none() {
                request.status.send_replace(LockStatus::Failed(error.clone()));
            }
        }
    }

    /// Takes each requested lock that is free, and releases each lock that is no longer requested. Returns false if a
    /// lock was free but could not be taken.
    async fn update_locks(&self, session_id: &str, last_acquisition: &mut u64) -> Result<bool, consul::Error> {
        let mut holders_by_key = BTreeMap::new();
        for lock in self.store.read_prefix(&self.store.locks_prefix()).await? {
            if let Some(holder) = lock.session {
                holders_by_key.insert(lock.key, holder);
            }
        }
        self.holder_names.lock().retain(|id, _| holders_by_key.values().any(|holder| holder == id));

        let mut all_have_holders = true;
        for request in self.active_requests() {
            let key = self.store.lock_key(&request.task);
            let status = match holders_by_key.remove(&key) {
                // Asking for a lock is a Raft write even when it is refused, so a standby does not ask.
                Some(holder) if holder != session_id => LockStatus::HeldByOther(self.holder_name(holder).await),
                Some(_) if request.current_acquisition().is_some() => continue,
                _ => self.acquire(&request, session_id, last_acquisition).await?,
            };
            if matches!(status, LockStatus::Unknown) {
                all_have_holders = false;
            }
            request.status.send_replace(status);
        }

        // The locks that are left in the map have no request.
        for (key, holder) in &holders_by_key {
            if holder == session_id {
                self.store.client.release_lock(key, session_id).await?;
            }
        }
        Ok(all_have_holders)
    }

    /// Ends the request's current acquisition, if it has one, and tries to acquire the lock.
    async fn acquire(
        &self,
        request: &LockRequest,
        session_id: &str,
        last_acquisition: &mut u64,
    ) -> Result<LockStatus, consul::Error> {
        request.status.send_if_modified(|status| {
            let was_held = matches!(status, LockStatus::Held(_));
            *status = LockStatus::Unknown;
            was_held
        });
        *last_acquisition += 1;
        let is_acquired = self.store.client.acquire_lock(&self.store.lock_key(&request.task), session_id).await?;
        Ok(if is_acquired { LockStatus::Held(*last_acquisition) } else { LockStatus::Unknown })
    }

    async fn holder_name(&self, session_id: String) -> String {
        if let Some(name) = self.holder_names.lock().get(&session_id) {
            return name.clone();
        }
        let name = match self.store.client.session_name(&session_id).await {
            Ok(Some(name)) => name,
            _ => format!("session {session_id}"),
        };
        self.holder_names.lock().insert(session_id, name.clone());
        name
    }
}

/// The name of a watcher whose configuration has no `id`.
pub fn default_watcher_name() -> String {
    let host = hostname::get().unwrap_or_default();
    format!("sluice watch on {}, process {}", host.to_string_lossy(), std::process::id())
}
