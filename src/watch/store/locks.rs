//! One Consul lock for each task, so that of several watchers only one runs it.

use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::path::Path;
use std::time::Duration;

use tokio::sync::Mutex;

use crate::consul::{Client, Error, Pulse, Scope, Subject};

/// Consul ends a session between one and two of these after its last renewal.
const TTL: Duration = Duration::from_secs(10);

pub fn lock_key(kv_path: &str, task: &str) -> String {
    format!("{kv_path}/sluice-locks/{task}")
}

pub struct Locks {
    client: Client,
    name: String,
    kv_path: String,
    /// Beats when a lock changes hands.
    pub changes: Pulse,
    session: Mutex<Session>,
}

struct Session {
    id: Option<String>,
    /// Names the session while this process lives. A watcher that finds it unlocked knows that its writer is dead,
    /// and takes over at once instead of waiting for the session to end.
    file: Option<File>,
}

impl Locks {
    pub fn new(client: Client, name: &str, kv_path: &str, working_dir: &Path) -> Self {
        let open =
            || File::options().create(true).truncate(false).read(true).write(true).open(working_dir.join(".session"));
        let file = fs::create_dir_all(working_dir).and_then(|()| open()).ok().filter(|file| file.try_lock().is_ok());
        Self {
            changes: client.pulse(&Scope::default(), Subject::Keys(lock_key(kv_path, ""))),
            client,
            name: name.into(),
            kv_path: kv_path.into(),
            session: Mutex::new(Session { id: None, file }),
        }
    }

    async fn session(&self) -> Result<String, Error> {
        let mut session = self.session.lock().await;
        if let Some(id) = &session.id {
            return Ok(id.clone());
        }
        let mut previous = String::new();
        if let Some(file) = &mut session.file
            && file.rewind().and_then(|()| file.read_to_string(&mut previous)).is_ok()
            && uuid::Uuid::parse_str(&previous).is_ok()
        {
            // If this fails, the session still ends by itself.
            _ = self.client.close_session(&previous).await;
        }
        let id = self.client.open_session(&self.name, TTL).await?;
        if let Some(file) = &mut session.file {
            _ = file.set_len(0).and_then(|()| file.rewind()).and_then(|()| file.write_all(id.as_bytes()));
        }
        Ok(session.id.insert(id).clone())
    }

    /// Whether this watcher holds the task's lock now.
    pub async fn try_hold(&self, task: &str) -> Result<bool, Error> {
        let (key, session) = (lock_key(&self.kv_path, task), self.session().await?);
        // Asking for a lock is a Raft write even when it is refused.
        if let Some(holder) =
            self.client.read(&Scope::default(), &key, false).await?.pop().and_then(|pair| pair.session)
        {
            return Ok(holder == session);
        }
        match self.client.acquire(&key, &session).await {
            Err(Error::Answered { message, .. }) if message.contains("invalid session") => {
                self.forget(&session).await;
                self.client.acquire(&key, &self.session().await?).await
            }
            outcome => outcome,
        }
    }

    async fn forget(&self, ended: &str) {
        self.session.lock().await.id.take_if(|id| id == ended);
    }

    pub async fn keep_alive(&self) {
        loop {
            tokio::time::sleep(TTL / 3).await;
            let id = self.session.lock().await.id.clone();
            if let Some(id) = id
                && let Ok(false) = self.client.renew_session(&id).await
            {
                self.forget(&id).await;
            }
        }
    }

    pub async fn release(&self) {
        if let Some(id) = self.session.lock().await.id.take() {
            _ = tokio::time::timeout(Duration::from_secs(2), self.client.close_session(&id)).await;
        }
    }
}
