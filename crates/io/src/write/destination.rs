//! Where encoded rows go.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use penstock_model::Window;
use penstock_plan::{Attempt, Commit, Error, Result, Staged};

use super::container::Container;

/// A file in the making.
pub(super) type SharedContainer = Arc<Mutex<Container>>;

/// Which file a chunk is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Address {
    /// The window that the file's name holds.
    pub window: Option<Window>,
    /// The shard's number, or else the worker's.
    pub slot: usize,
}

/// The part of a file sink that its workers share. The methods that [`penstock_plan::Sink`] has mean the same.
pub(super) trait Destination: Send + Sync {
    fn expect_checkpoints(&mut self) {}

    fn start(&mut self, attempt: &Attempt) -> Result<()>;

    /// Fails now if writing would fail later.
    fn open(&self) -> Result<()>;

    /// The number of shards that writers deal their chunks round, unless each has its own.
    fn shard_count(&self) -> Option<usize> {
        None
    }

    /// The file at `address`, begun if it is new.
    fn container(&self, address: Address) -> Result<SharedContainer>;

    fn seal(&self) -> Result<()>;

    fn stage(&self) -> Result<Staged>;

    fn check_staged(&self, _staged: &Staged) -> Result<()> {
        Ok(())
    }

    fn commit(&self, commit: Commit<'_>) -> Result<()>;

    fn sweep(&self, _kept: &[Staged]) -> Result<()> {
        Ok(())
    }

    fn needs_one_host(&self) -> bool {
        false
    }

    /// Whether it shows chunks in the order of their first rows.
    fn sorts_chunks(&self) -> bool {
        false
    }

    /// Whether a chunk should be passed on at the end of each step.
    fn shows_each_step(&self) -> bool {
        false
    }

    fn replaces(&self, _file: &Path) -> bool {
        false
    }

    fn first_file(&self) -> Option<PathBuf> {
        None
    }

    fn added_file(&self) -> Option<PathBuf> {
        None
    }

    fn is_immediate(&self) -> bool {
        false
    }
}

/// Locks `mutex`, unless a worker panicked while it held it and may have left a file half written.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> Result<MutexGuard<'_, T>> {
    mutex.lock().map_err(|_| Error::internal("another worker failed in the middle of a write"))
}

/// A writer with several owners.
pub(super) struct Shared<W>(pub Arc<Mutex<W>>);

impl<W> Shared<W> {
    pub fn new(writer: W) -> Self {
        Self(Arc::new(Mutex::new(writer)))
    }
}

impl<W> Clone for Shared<W> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<W: Write> Write for Shared<W> {
    /// Passes a chunk on in one call, so that another sink's lines can't come in the middle of it.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        lock(&self.0).map_err(io::Error::other)?.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        lock(&self.0).map_err(io::Error::other)?.flush()
    }
}
