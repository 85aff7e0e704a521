//! What a file sink puts in a checkpoint: a line of JSON for each file that it has staged.

use std::ops::Range;
use std::path::Path;

use penstock_plan::{Error, Result, Staged};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Entry {
    File(Rolled),
    Part(Part),
    Journal(Journal),
}

/// A whole file. It says where it is, so that it is still published if the sink has been given another path since.
#[derive(Serialize, Deserialize)]
pub(super) struct Rolled {
    pub folder: String,
    pub ticket: String,
    pub name: String,
}

/// A valid file, with rows for one shard of a bounded job.
#[derive(Serialize, Deserialize)]
pub(super) struct Part {
    pub ticket: String,
    /// The shard's number, or else the worker's.
    pub slot: usize,
    /// Where its rows are: in bytes, or else in row groups.
    pub span: Range<u64>,
}

/// A file that is empty until a bounded job's commit begins, then lists its changes, and is gone once they are made.
#[derive(Serialize, Deserialize)]
pub(super) struct Journal {
    pub ticket: String,
    /// The path, format and columns that the parts were written with.
    pub layout: String,
}

/// The entries of several hosts and checkpoints, each kind oldest first.
#[derive(Default)]
pub(super) struct Entries {
    pub files: Vec<Rolled>,
    pub parts: Vec<Part>,
    pub journals: Vec<Journal>,
}

impl Entries {
    pub fn decode(staged: &[Staged]) -> Result<Self> {
        let mut entries = Self::default();
        for line in Staged::entries(staged) {
            match serde_json::from_str(line).map_err(|_| changed("another kind of sink"))? {
                Entry::File(file) => entries.files.push(file),
                Entry::Part(part) => entries.parts.push(part),
                Entry::Journal(journal) => entries.journals.push(journal),
            }
        }
        Ok(entries)
    }

    pub fn tickets(&self) -> impl Iterator<Item = &str> {
        let (files, parts) = (self.files.iter().map(|file| &file.ticket), self.parts.iter().map(|part| &part.ticket));
        files.chain(parts).chain(self.journals.iter().map(|journal| &journal.ticket)).map(String::as_str)
    }
}

/// The checkpoint's files can't be finished by the sink as it is now.
pub(super) fn changed(was: &str) -> Error {
    Error::pipeline(format!("the checkpoint holds unfinished output of {was}"))
        .with_help("undo the change to resume, or start again with `--fresh`")
}

pub(super) fn missing(file: &Path) -> Error {
    Error::environment(format!("the unfinished output {} is missing", file.display()))
        .with_help("start again with `--fresh`, and leave the hidden files beside the output alone")
}

pub(super) fn unshared(file: &Path) -> Error {
    Error::environment(format!("the first host can't see {}, which another wrote", file.display()))
        .with_help("on a cluster, output has to be in an object store, or in a folder that all hosts share")
}
