//! What a sink needs of the place that keeps its files: no more than an object store offers.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use penstock_plan::Result;

/// A file that is being written, and that no reader can see. A flush marks a pause: many thousands of uploads may be
/// paused at once.
pub(super) trait Upload: Write + Send {
    /// Makes what was flushed durable, and gives the ticket that [`Storage::publish`] takes.
    fn finish(&mut self) -> io::Result<String>;
}

/// One folder. Uploads that were never published are removed when it is dropped.
pub(super) trait Storage: Send + Sync {
    /// Where the file of this name is.
    fn locate(&self, name: &str) -> PathBuf;

    /// Creates the folder, proves that it can be written, and clears away what killed runs left.
    fn prepare(&self) -> Result<()>;

    /// Begins a file.
    fn upload(&self) -> Result<Box<dyn Upload>>;

    /// The names of the folder's files.
    fn list(&self) -> Result<Vec<String>>;

    /// The names in the folder that `file` depends on: its own, and those of any links that lead from it.
    fn names_of(&self, file: &Path) -> Vec<String>;

    /// Fails if no file could be published under `name`.
    fn check_name(&self, name: &str) -> Result<()>;

    /// Shows a finished upload under `name`, in place of any file there. Doing it again changes nothing.
    fn publish(&self, ticket: &str, name: &str) -> Result<()>;

    /// Removes a file, if it is there.
    fn remove(&self, name: &str) -> Result<()>;

    /// Makes what was published and removed so far durable.
    fn settle(&self) -> Result<()>;
}
