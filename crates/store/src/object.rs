//! Reads one version of an object, by ranges that are asked for before they are needed.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::{Buf, Bytes};
use object_store::GetOptions;
use object_store::path::Path as Key;
use penstock_plan::{Error, Result};
use tokio::task::JoinHandle;

use crate::{Bucket, block_on};

/// The size of a download's requests. It starts small, since a sample needs little.
const LEAST_REQUEST: u64 = 512 << 10;
const MOST_REQUEST: u64 = 8 << 20;
const REQUESTS_AHEAD: u64 = 4;
/// What all downloads together may have asked for and not yet read, unless there are very many.
const BYTES_AHEAD: u64 = 128 << 20;

static DOWNLOADS: AtomicU64 = AtomicU64::new(0);

/// An object as it was listed. A read fails, with a [`Data`](penstock_plan::ErrorKind::Data) error, if it has been
/// replaced or removed since.
#[derive(Clone)]
pub struct Object {
    bucket: Bucket,
    key: Key,
    size: u64,
    tag: Option<String>,
}

impl Object {
    /// The object at `url` that has this size and ETag.
    pub fn new(url: &str, size: u64, tag: Option<String>) -> Result<Self> {
        let (bucket, key) = Bucket::of(url)?;
        let key =
            Key::parse(key).map_err(|error| Error::pipeline(format!("{url} is not a valid location: {error}")))?;
        Ok(Self { bucket, key, size, tag })
    }

    /// Starts to fetch a range that is not empty.
    pub fn fetch(&self, range: Range<u64>) -> Result<Fetch> {
        let Self { bucket, key, tag, .. } = self.clone();
        let options = GetOptions { if_match: tag, range: Some(range.into()), ..GetOptions::default() };
        let request = async move {
            match async { bucket.store.get_opts(&key, options).await?.bytes().await }.await {
                Err(object_store::Error::Precondition { .. } | object_store::Error::NotFound { .. }) => {
                    Err(Error::data("it was replaced or removed while the job was reading it")
                        .with_help("leave a job's input as it is until the job has read it"))
                }
                other => other.map_err(|error| bucket.error("read", &key, &error)),
            }
        };
        block_on(async { Ok(Fetch(tokio::spawn(request))) })
    }

    /// Starts to fetch its bytes in order, from `offset` on.
    pub fn download(self, offset: u64) -> Result<Download> {
        DOWNLOADS.fetch_add(1, Ordering::Relaxed);
        let mut download =
            Download { object: self, asked: offset, taken: 0, ahead: VecDeque::new(), held: Bytes::new() };
        download.ask().map(|()| download)
    }
}

/// A request that is under way. Dropping it calls it off.
pub struct Fetch(JoinHandle<Result<Bytes>>);

impl Fetch {
    /// Waits for its bytes.
    pub fn wait(mut self) -> Result<Bytes> {
        block_on(async { (&mut self.0).await.map_err(|error| Error::internal(error.to_string()))? })
    }
}

impl Drop for Fetch {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// An object's bytes in order. Its I/O errors wrap an [`Error`].
pub struct Download {
    object: Object,
    /// Where the next request starts.
    asked: u64,
    /// How much has arrived and been taken up.
    taken: u64,
    ahead: VecDeque<Fetch>,
    held: Bytes,
}

impl Download {
    fn ask(&mut self) -> Result<()> {
        let share = BYTES_AHEAD / (DOWNLOADS.load(Ordering::Relaxed).max(1) * REQUESTS_AHEAD);
        let size = self.taken.min(share).clamp(LEAST_REQUEST, MOST_REQUEST);
        let requests = (1 + self.taken / LEAST_REQUEST).min(REQUESTS_AHEAD);
        while self.asked < self.object.size && (self.ahead.len() as u64) < requests {
            let end = self.object.size.min(self.asked + size);
            self.ahead.push_back(self.object.fetch(self.asked..end)?);
            self.asked = end;
        }
        Ok(())
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.held.is_empty()
            && let Some(fetch) = self.ahead.pop_front()
        {
            self.held = fetch.wait().map_err(io::Error::other)?;
            self.taken += self.held.len() as u64;
            self.ask().map_err(io::Error::other)?;
        }
        (&mut self.held).reader().read(buffer)
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        DOWNLOADS.fetch_sub(1, Ordering::Relaxed);
    }
}
