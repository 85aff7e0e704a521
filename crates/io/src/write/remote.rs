//! A folder in a bucket.
//!
//! A file is a multipart upload under its own name, left incomplete until the commit: unlike a copy, completing it
//! can't be done twice. Its ticket is a small hidden object that describes the upload. The parts of a bounded job,
//! which have no names yet, are hidden objects themselves. Bytes wait in a temporary file until they fill a request.

use std::collections::HashSet;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use penstock_plan::{Error, Result, stored};
use penstock_store::{Bucket, Key, PendingObject, concurrently};

use super::local::{LocalFolder, LocalUpload};
use super::storage::{Owner, Purpose, Storage, Upload, hidden};

/// Ends the key of an object that describes a multipart upload.
const RECORD: &str = ".upload";
/// The most that S3 copies in one request.
const LARGEST_COPY: u64 = 5 << 30;
const CONCURRENT_UPLOADS: usize = 4;
const CONCURRENT_REQUESTS: usize = 16;

pub(super) struct RemoteFolder {
    place: Arc<Place>,
    /// What the keys of its owner's unfinished files start with, and those of this run's.
    family: String,
    workplace: String,
    owner: Option<Owner>,
    scratch: LocalFolder,
    files: AtomicU64,
    is_writable: OnceLock<Result<()>>,
}

struct Place {
    bucket: Bucket,
    /// Empty, or ending in a slash.
    folder: String,
}

impl Place {
    /// Tickets start with a slash, and are whole keys.
    fn path(&self, name: &str) -> String {
        name.strip_prefix('/').map_or_else(|| format!("{}{name}", self.folder), Into::into)
    }

    fn key(&self, name: &str) -> Result<Key> {
        self.bucket.key(&self.path(name))
    }

    fn pending(&self, record: &Key) -> Result<Option<PendingObject>> {
        let parse = |bytes: bytes::Bytes| serde_json::from_slice(&bytes);
        let parsed = self.bucket.get(record)?.map(parse).transpose();
        parsed.map_err(|cause| self.bucket.error("read", record, &cause))
    }

    /// Removes an object, with the upload that it describes.
    fn discard(&self, key: &Key) -> Result<()> {
        if key.as_ref().ends_with(RECORD) {
            self.pending(key)?.iter().try_for_each(|pending| pending.abort(&self.bucket))?;
        }
        self.bucket.remove(key)
    }
}

impl RemoteFolder {
    /// A folder for files whose names start with `prefix`.
    pub fn new(url: &str, prefix: &str, owner: Option<Owner>) -> Result<Self> {
        if url.ends_with("://") {
            let error = Error::pipeline(format!("{url}{prefix} names a bucket, not a file"));
            return Err(error.with_help(format!("add a path, as in {url}{prefix}/part")).about("path"));
        }
        let (bucket, folder) = Bucket::of(url)?;
        // Beside the output; or beside its folder, if all that is in there would match `PATH*`.
        let path = format!("{folder}{prefix}");
        let path = path.trim_end_matches('/');
        let (parent, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
        let family = format!("{parent}{}{}", hidden(name), owner.as_ref().map_or("unfinished".into(), Owner::family));
        let (epoch, run) = (owner.as_ref().map_or(0, |owner| owner.epoch), RandomState::new().hash_one(()));
        let workplace = format!("{family}/{epoch}-{run:016x}");
        bucket.key(&workplace)?;
        Ok(Self {
            place: Arc::new(Place { bucket, folder: folder.into() }),
            family,
            workplace,
            owner,
            scratch: LocalFolder::new(std::env::temp_dir(), "penstock", None),
            files: AtomicU64::new(0),
            is_writable: OnceLock::new(),
        })
    }

    fn discard_under(&self, folder: &str, is_spent: impl Fn(&Key) -> bool) -> Result<()> {
        let mut keys = self.place.bucket.list_all(&self.place.bucket.key(folder)?)?;
        keys.retain(is_spent);
        concurrently(&keys, CONCURRENT_REQUESTS, |key| self.place.discard(key)).map(drop)
    }
}

impl Drop for RemoteFolder {
    fn drop(&mut self) {
        if self.owner.is_none() && *self.files.get_mut() > 0 {
            self.discard_under(&self.workplace, |_| true).ok();
        }
    }
}

impl Storage for RemoteFolder {
    fn locate(&self, name: &str) -> PathBuf {
        format!("{}/{}", self.place.bucket.url, self.place.path(name)).into()
    }

    fn prepare(&self) -> Result<()> {
        let bucket = &self.place.bucket;
        let probe = || {
            let key = bucket.key(&format!("{}/probe", self.workplace))?;
            bucket.put(&key, Vec::new()).and_then(|()| bucket.remove(&key))
        };
        self.is_writable.get_or_init(probe).clone()
    }

    fn upload(&self, purpose: Purpose) -> Result<Box<dyn Upload>> {
        let ticket = format!("/{}/{}", self.workplace, self.files.fetch_add(1, Ordering::Relaxed));
        let target = match purpose {
            Purpose::Part => Some(self.place.key(&ticket)?),
            Purpose::File(name) => Some(self.place.key(name)?),
            Purpose::Rolled => None,
        };
        let waiting = self.scratch.create()?;
        Ok(Box::new(RemoteUpload { place: self.place.clone(), ticket, target, waiting, pending: None }))
    }

    fn settle_uploads(&self) -> Result<()> {
        Ok(())
    }

    fn list(&self) -> Result<Vec<String>> {
        self.place.bucket.list(&self.place.key("")?)
    }

    fn names_of(&self, file: &Path) -> Vec<String> {
        let name = file.to_str().zip(self.locate("").to_str()).and_then(|(file, folder)| file.strip_prefix(folder));
        name.into_iter().map(Into::into).collect()
    }

    fn check_name(&self, name: &str) -> Result<()> {
        self.place.key(name).map(drop)
    }

    fn version(&self, name: &str) -> Result<Option<String>> {
        let object = self.place.bucket.head(&self.place.key(name)?)?;
        Ok(object.map(|object| format!("{} {}", object.last_modified.timestamp(), object.e_tag.unwrap_or_default())))
    }

    fn open(&self, ticket: &str) -> Result<Option<File>> {
        self.place.bucket.download(&self.place.key(ticket)?)
    }

    /// A copy could be made twice, so it will do only where no later run repeats the commit. It is used on S3
    /// alone: a server that only resembles Google's takes that one's request for the writing of an empty object.
    fn can_publish(&self, ticket: &str) -> Result<bool> {
        let is_small =
            || Ok(self.place.bucket.head(&self.place.key(ticket)?)?.is_some_and(|it| it.size <= LARGEST_COPY));
        if self.owner.is_some() || self.place.bucket.url.starts_with("gs:") { Ok(false) } else { is_small() }
    }

    fn publish(&self, ticket: &str, name: &str) -> Result<bool> {
        let (bucket, from, to) = (&self.place.bucket, self.place.key(ticket)?, self.place.key(name)?);
        let is_published = if ticket.ends_with(RECORD) {
            let Some(pending) = self.place.pending(&from)? else { return Ok(false) };
            // The request is sent again if its answer is lost, and then finds the upload gone.
            pending.complete(bucket)? || bucket.head(&to)?.is_some()
        } else {
            bucket.copy(&from, &to)?
        };
        bucket.remove(&from).map(|()| is_published)
    }

    fn remove(&self, name: &str) -> Result<()> {
        self.place.bucket.remove(&self.place.key(name)?)
    }

    fn settle(&self) -> Result<()> {
        Ok(())
    }

    fn sweep(&self, kept: &HashSet<&str>) -> Result<()> {
        let Some(owner) = &self.owner else { return Ok(()) };
        self.discard_under(&self.family, |key| {
            let is_earlier = key.parts().rev().nth(1).is_some_and(|run| owner.follows(run.as_ref()));
            is_earlier && !kept.contains(format!("/{key}").as_str())
        })
    }

    fn concurrency(&self) -> (usize, usize) {
        (CONCURRENT_UPLOADS, CONCURRENT_REQUESTS)
    }
}

struct RemoteUpload {
    place: Arc<Place>,
    ticket: String,
    /// The key that the bytes go to, once that is known.
    target: Option<Key>,
    waiting: LocalUpload,
    pending: Option<PendingObject>,
}

impl RemoteUpload {
    fn record(&self) -> Result<Key> {
        self.place.key(&format!("{}{RECORD}", self.ticket))
    }

    fn write_record(&self) -> Result<()> {
        self.place.bucket.put(&self.record()?, stored::write(&self.pending)?.into_bytes())
    }

    /// The upload is recorded before it holds anything, so that a sweep can find it.
    fn send(&mut self, target: &Key, part: Vec<u8>) -> Result<()> {
        if self.pending.is_none() {
            self.pending = Some(PendingObject::begin(&self.place.bucket, target)?);
            self.write_record()?;
        }
        self.pending.as_mut().map_or(Ok(()), |pending| pending.add(&self.place.bucket, part))
    }

    /// Sends each whole part that is waiting, and gives what is left.
    fn send_whole_parts(&mut self, target: &Key) -> io::Result<Vec<u8>> {
        let file = File::open(self.waiting.path())?;
        loop {
            let (size, mut part) = (PendingObject::part_bytes(self.pending.as_ref()), Vec::new());
            if (&file).take(size).read_to_end(&mut part)? < size as usize {
                return Ok(part);
            }
            self.send(target, part).map_err(io::Error::other)?;
        }
    }

    fn finish_file(&mut self, target: &Key, rest: Vec<u8>) -> Result<String> {
        if self.pending.is_none() || !rest.is_empty() {
            self.send(target, rest)?;
        }
        self.write_record()?;
        self.pending = None;
        Ok(format!("{}{RECORD}", self.ticket))
    }

    fn finish_part(&mut self, target: &Key, rest: Vec<u8>) -> Result<String> {
        if self.pending.is_some() && !rest.is_empty() {
            self.send(target, rest)?;
        } else if self.pending.is_none() {
            self.place.bucket.put(target, rest)?;
        }
        if let Some(pending) = &self.pending {
            pending.complete(&self.place.bucket)?;
            self.place.bucket.remove(&self.record()?)?;
            self.pending = None;
        }
        Ok(self.ticket.clone())
    }
}

impl Drop for RemoteUpload {
    fn drop(&mut self) {
        if self.pending.is_some() {
            self.record().and_then(|record| self.place.discard(&record)).ok();
        }
    }
}

impl Write for RemoteUpload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.waiting.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.waiting.close()?;
        if fs::metadata(self.waiting.path())?.len() >= PendingObject::part_bytes(self.pending.as_ref())
            && let Some(target) = self.target.clone()
        {
            let rest = self.send_whole_parts(&target)?;
            fs::write(self.waiting.path(), rest)?;
        }
        Ok(())
    }
}

impl Upload for RemoteUpload {
    fn finish(&mut self, name: Option<&str>) -> io::Result<String> {
        let target = self.place.key(name.unwrap_or(&self.ticket)).map_err(io::Error::other)?;
        let rest = self.send_whole_parts(&target)?;
        let ticket = if name.is_some() { self.finish_file(&target, rest) } else { self.finish_part(&target, rest) };
        ticket.map_err(io::Error::other)
    }
}
