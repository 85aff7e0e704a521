//! Where encoded rows go.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use penstock_model::Window;
use penstock_plan::{Error, Result, Staged};

use super::format::Container;

/// A file in the making. A writer holds on to those that it has appended to until it flushes, which keeps them from
/// being staged.
pub(super) type SharedContainer = Arc<Mutex<Container>>;

/// Which file a chunk is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Address {
    /// How often its writer had flushed, so that rows from after a flush never join those from before.
    pub interval: u64,
    /// The window that the file's name holds.
    pub window: Option<Window>,
    /// The shard's number, or else the worker's.
    pub slot: usize,
}

/// The part of a file sink that its workers share. The methods that [`penstock_plan::Sink`] has mean the same.
pub(super) trait Destination: Send + Sync {
    /// Fails now if writing would fail later.
    fn open(&self) -> Result<()>;

    /// The number of shards that writers deal their chunks round, unless each has its own.
    fn shard_count(&self) -> Option<usize> {
        None
    }

    /// The file at `address`, begun if it is new.
    fn container(&self, address: Address) -> Result<SharedContainer>;

    fn stage(&self) -> Result<Staged>;

    fn commit(&self, staged: Staged) -> Result<()>;

    fn replaces(&self, _file: &Path) -> bool {
        false
    }

    fn first_file(&self) -> Option<PathBuf> {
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
