//! The keys below a `kv_path`, and the versioned JSON documents that are stored in them.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::clients::consul::{self, Client, Pair, Scope};
use crate::watch::error::Error;

/// The value of `format` in each document.
pub(super) const FORMAT_VERSION: u64 = 1;

#[derive(Clone)]
pub struct Store {
    pub client: Client,
    /// The same as `client`, unless the configuration has a `journal` block.
    pub journal_client: Client,
    pub kv_path: String,
}

/// A document as it was read from Consul.
pub struct Document<T> {
    pub value: T,
    /// The key's modify index, for a check-and-set. It is 0 if the key does not exist.
    pub index: u64,
}

impl Store {
    pub(super) fn controls_prefix(&self) -> String {
        format!("{}/sluice-tasks/", self.kv_path)
    }

    pub(super) fn control_key(&self, task: &str) -> String {
        self.controls_prefix() + task
    }

    pub(super) fn locks_prefix(&self) -> String {
        format!("{}/sluice-locks/", self.kv_path)
    }

    pub(super) fn lock_key(&self, task: &str) -> String {
        self.locks_prefix() + task
    }

    pub(super) fn ledger_key(&self, task: &str) -> String {
        format!("{}/sluice-ledgers/{task}", self.kv_path)
    }

    pub(super) fn run_log_key(&self, task: &str) -> String {
        format!("{}/sluice-runs/{task}", self.kv_path)
    }

    pub async fn read_key(&self, key: &str) -> Result<Option<Pair>, consul::Error> {
        let recurse = false;
        let mut pairs = self.client.read(&Scope::default(), key, recurse).await?;
        Ok(pairs.pop())
    }

    pub async fn read_prefix(&self, prefix: &str) -> Result<Vec<Pair>, consul::Error> {
        let recurse = true;
        self.client.read(&Scope::default(), prefix, recurse).await
    }

    /// Reads the document at `key`, or gives the default value if there is none. `step` is for the error message.
    pub(super) async fn read_document<T: DeserializeOwned + Default>(
        &self,
        key: &str,
        step: &'static str,
    ) -> Result<Document<T>, Error> {
        match self.read_key(key).await.map_err(Error::consul(step))? {
            Some(pair) => Ok(Document { value: decode_pair(&pair)?, index: pair.index }),
            None => Ok(Document { value: T::default(), index: 0 }),
        }
    }
}

pub(super) fn decode_pair<T: DeserializeOwned>(pair: &Pair) -> Result<T, Error> {
    decode(&pair.value, &format!("the key {}", pair.key))
}

/// `source` names the document in an error.
pub fn decode<T: DeserializeOwned>(bytes: &[u8], source: &str) -> Result<T, Error> {
    let unreadable = || Error::Unreadable(source.into());
    let document: Value = serde_json::from_slice(bytes).map_err(|_| unreadable())?;
    if document["format"] != FORMAT_VERSION {
        return Err(unreadable());
    }
    serde_json::from_value(document).map_err(|_| unreadable())
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut document = serde_json::json!(value);
    document["format"] = FORMAT_VERSION.into();
    document.to_string().into()
}
