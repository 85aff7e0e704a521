//! A stream with no `schema` can't be planned until its first rows have come.

use std::sync::Arc;

use parking_lot::Mutex;

/// Lets another thread see what the planning is waiting for. Its clones share that.
#[derive(Clone, Default)]
pub struct Waiting {
    /// A watched path with no rows is an error, and is not waited for.
    pub is_refused: bool,
    path: Arc<Mutex<Option<String>>>,
}

impl Waiting {
    /// The path of the stream that has yet to give a row.
    pub fn path(&self) -> Option<String> {
        self.path.lock().clone()
    }

    pub(super) fn during<T>(&self, path: &str, wait: impl FnOnce() -> T) -> T {
        *self.path.lock() = Some(path.into());
        let outcome = wait();
        *self.path.lock() = None;
        outcome
    }
}
