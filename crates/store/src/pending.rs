//! Multipart uploads that another process may complete.

use object_store::multipart::PartId;
use object_store::path::Path as Key;
use penstock_plan::Result;
use serde::{Deserialize, Serialize};

use crate::bucket::unless_not_found;
use crate::{Bucket, block_on};

const FIRST_PART_BYTES: u64 = 16 << 20;
/// An upload has at most 10,000 parts. Doubling their size after so many makes room for 992,000 MiB.
const PARTS_OF_ONE_SIZE: usize = 2000;

/// An object that no reader sees until it is completed, which happens once at most. It is stored as it is.
#[derive(Serialize, Deserialize)]
pub struct PendingObject {
    key: String,
    id: String,
    parts: Vec<String>,
}

impl PendingObject {
    /// Begins the object of this key.
    pub fn begin(bucket: &Bucket, key: &Key) -> Result<Self> {
        let id = block_on(async { bucket.uploads.create_multipart(key).await.map_err(bucket.failure("write", key)) })?;
        Ok(Self { key: key.to_string(), id, parts: Vec::new() })
    }

    /// The size of the next part, unless that is the last.
    pub fn part_bytes(pending: Option<&Self>) -> u64 {
        FIRST_PART_BYTES << (pending.map_or(0, |pending| pending.parts.len()) / PARTS_OF_ONE_SIZE)
    }

    /// Uploads its next part.
    pub fn add(&mut self, bucket: &Bucket, bytes: Vec<u8>) -> Result<()> {
        let key = bucket.key(&self.key)?;
        let put = bucket.uploads.put_part(&key, &self.id, self.parts.len(), bytes.into());
        self.parts.push(block_on(async { put.await.map_err(bucket.failure("write", &key)) })?.content_id);
        Ok(())
    }

    /// Makes it visible. Gives `false` if it was completed or given up before.
    pub fn complete(&self, bucket: &Bucket) -> Result<bool> {
        let key = bucket.key(&self.key)?;
        let parts = self.parts.iter().map(|part| PartId { content_id: part.clone() }).collect();
        let complete = bucket.uploads.complete_multipart(&key, &self.id, parts);
        block_on(async { unless_not_found(complete.await).map_err(bucket.failure("write", &key)) })
            .map(|done| done.is_some())
    }

    /// Gives it up, unless it was completed.
    pub fn abort(&self, bucket: &Bucket) -> Result<()> {
        let key = bucket.key(&self.key)?;
        let abort = bucket.uploads.abort_multipart(&key, &self.id);
        block_on(async { unless_not_found(abort.await).map(drop).map_err(bucket.failure("remove", &key)) })
    }
}
