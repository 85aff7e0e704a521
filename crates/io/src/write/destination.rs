//! Where encoded rows go.

use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard};

use penstock_model::Window;
use penstock_plan::{Error, Result};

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

/// What one worker's writer knows of its sink.
pub(super) struct Destination {
    /// The file at an address, begun if it is new.
    pub container: Box<dyn Fn(Address) -> Result<SharedContainer>>,
    /// The number of shards that writers deal their chunks round, unless each has its own.
    pub shard_count: Option<usize>,
    /// Whether it shows chunks in the order of their first rows.
    pub sorts_chunks: bool,
    /// Whether a chunk should be passed on at the end of each step.
    pub shows_each_step: bool,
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
