//! What a sink needs of the place that keeps its files: no more than an object store offers.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use penstock_plan::Result;

use super::local::LocalFolder;
use super::remote::RemoteFolder;

/// A file that is being written, and that no reader can see. A flush marks a pause: many thousands of uploads may be
/// paused at once.
pub(super) trait Upload: Write + Send {
    /// Makes what was flushed durable, and gives its ticket. A file that is to be published has its `name` by now.
    fn finish(&mut self, name: Option<&str>) -> io::Result<String>;
}

/// What an upload will become.
#[derive(Clone, Copy)]
pub(super) enum Purpose<'a> {
    /// A part of a shard, which may be read back.
    Part,
    /// The file of this name.
    File(&'a str),
    /// A file that is named when it is finished.
    Rolled,
}

/// Whose unfinished files are kept for a later run.
#[derive(Clone)]
pub(super) struct Owner {
    /// Names the job, and the sink within it.
    pub label: String,
    pub epoch: u64,
}

impl Owner {
    /// What the names of all its runs' folders start with, after the mark that hides them.
    pub fn family(&self) -> String {
        format!("staged-{}", self.label)
    }

    /// Whether the folder, given by the rest of its name, is that of an earlier run.
    pub fn follows(&self, run: &str) -> bool {
        run.split_once('-').and_then(|(epoch, _)| epoch.parse::<u64>().ok()).is_some_and(|epoch| epoch < self.epoch)
    }
}

/// What the names of the folders that hold the unfinished files of `prefix` start with.
pub(super) fn hidden(prefix: &str) -> String {
    // Readers skip names that start with either; taking the other one keeps `PATH*` from matching.
    format!("{}{prefix}.", if prefix.starts_with('.') { '_' } else { '.' })
}

/// The folder at a path or URL, for files whose names start with `prefix`.
pub(super) fn at(folder: &str, prefix: &str, owner: Option<Owner>) -> Result<Arc<dyn Storage>> {
    let folder = &*penstock_store::resolve(folder)?;
    Ok(match penstock_store::is_url(folder) {
        true => Arc::new(RemoteFolder::new(folder, prefix, owner)?),
        false => Arc::new(LocalFolder::new(folder.into(), prefix, owner)),
    })
}

/// One folder. Unless it has an [`Owner`], the uploads that were never published are removed when it is dropped.
pub(super) trait Storage: Send + Sync {
    /// Where the file of this name, or ticket, is.
    fn locate(&self, name: &str) -> PathBuf;

    /// Creates the folder, proves that it can be written, and clears away what killed runs with no owner left.
    fn prepare(&self) -> Result<()>;

    /// Begins a file.
    fn upload(&self, purpose: Purpose) -> Result<Box<dyn Upload>>;

    /// Makes the tickets of finished uploads durable.
    fn settle_uploads(&self) -> Result<()>;

    /// The names of the folder's files.
    fn list(&self) -> Result<Vec<String>>;

    /// The names in the folder that `file` depends on: its own, and those of any links that lead from it.
    fn names_of(&self, file: &Path) -> Vec<String>;

    /// Fails if no file could be published under `name`.
    fn check_name(&self, name: &str) -> Result<()>;

    /// What tells the file of this name, or ticket, from any that replaces it; `None` if there is none.
    fn version(&self, name: &str) -> Result<Option<String>>;

    /// The contents of a part, if it is there.
    fn open(&self, ticket: &str) -> Result<Option<File>>;

    /// Whether a part can be published as it is.
    fn can_publish(&self, ticket: &str) -> Result<bool>;

    /// Shows an upload under `name`, in place of any file there, and uses its ticket up in the same act. Gives
    /// `false`, and changes nothing, if the ticket is gone.
    fn publish(&self, ticket: &str, name: &str) -> Result<bool>;

    /// Removes a file or a part, if it is there.
    fn remove(&self, name: &str) -> Result<()>;

    /// Makes what was published and removed so far durable.
    fn settle(&self) -> Result<()>;

    /// Removes the uploads of its owner's earlier runs, but for these tickets.
    fn sweep(&self, kept: &HashSet<&str>) -> Result<()>;

    /// How many uploads to finish at once, and how many to publish.
    fn concurrency(&self) -> (usize, usize);
}
