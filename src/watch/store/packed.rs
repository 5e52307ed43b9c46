//! Documents that can be long, and are therefore stored as gzipped JSON.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::documents::{Document, FORMAT_VERSION, Store};
use crate::clients::consul::Operation;
use crate::events::journal::format;
use crate::watch::error::Error;

/// Well below the 512 KiB that Consul takes in a transaction, in base64.
pub const MAX_PACKED_BYTES: usize = 256 * 1024;

#[derive(Serialize, serde::Deserialize)]
struct Versioned<T> {
    format: u64,
    content: T,
}

pub fn pack(content: &impl Serialize) -> Vec<u8> {
    format::pack(&Versioned { format: FORMAT_VERSION, content })
}

impl Store {
    /// The value is `None` if there is no such key, or if it cannot be read. No task depends on these documents, so a
    /// damaged one is replaced.
    pub async fn read_packed<T: DeserializeOwned>(&self, key: &str) -> Result<Document<Option<T>>, Error> {
        let Some(pair) = self.read_key(key).await.map_err(Error::consul("read what the watchers share"))? else {
            return Ok(Document { value: None, index: 0 });
        };
        let value = match format::unpack::<Versioned<T>>(&pair.value) {
            Ok(document) if document.format == FORMAT_VERSION => Some(document.content),
            _ => None,
        };
        Ok(Document { value, index: pair.index })
    }

    /// Writes `bytes` unless the key has changed since it was read at `index`. Returns the new index if it did.
    pub async fn swap(&self, key: &str, bytes: Vec<u8>, index: u64) -> Result<Option<u64>, Error> {
        let swap = Operation::CompareAndSet(key.into(), bytes, index);
        self.client.transact(vec![swap]).await.map_err(Error::consul("write what the watchers share"))
    }
}
