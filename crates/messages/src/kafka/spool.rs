//! The files in which a sink's messages wait until their checkpoint is durable. Each is a run of Arrow frames.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, Write};

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use penstock_plan::{Error, Result, Staged, stored};
use penstock_store::Folder;
use penstock_values::frames;
use serde::{Deserialize, Serialize};
use tempfile::{NamedTempFile, TempPath};

/// One file, as a checkpoint lists it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub name: String,
    pub frames: i64,
    crc32: u32,
}

struct Draft {
    entry: Entry,
    checksum: crc32fast::Hasher,
    file: File,
    /// With no checkpoints it has no name, so that not even a crash leaves it behind.
    path: Option<TempPath>,
}

#[derive(Default)]
struct Files {
    open: Option<Draft>,
    sealed: Vec<Draft>,
    made: u64,
    /// Those that are staged, in a job with no checkpoints.
    nameless: HashMap<String, File>,
}

pub struct Spool {
    folder: Option<Folder>,
    /// What the names of this step's files start with, in any run.
    prefix: String,
    epoch: u64,
    files: Mutex<Files>,
}

fn unwritable(cause: std::io::Error) -> Error {
    Error::io("keep the messages for Kafka in a file", &cause)
}

impl Spool {
    /// `step` tells this sink's files from those of the job's others.
    pub fn new(folder: Option<Folder>, step: &str, epoch: u64) -> Self {
        Self { folder, prefix: format!("kafka-{step}-"), epoch, files: Mutex::default() }
    }

    pub fn entries(staged: &[Staged]) -> Result<Vec<Entry>> {
        Staged::entries(staged).map(stored::read_versioned).collect()
    }

    pub fn append(&self, batch: &RecordBatch) -> Result<()> {
        let (mut frame, mut checksum) = (Vec::new(), crc32fast::Hasher::new());
        frames::write(batch, &mut frame).map_err(unwritable)?;
        checksum.update(&frame);
        let files = &mut *self.files.lock();
        let draft = match &mut files.open {
            Some(draft) => draft,
            none => {
                files.made += 1;
                none.insert(self.draft(format!("{}{}-{}", self.prefix, self.epoch, files.made))?)
            }
        };
        draft.entry.frames += 1;
        draft.checksum.combine(&checksum);
        draft.file.write_all(&frame).map_err(unwritable)
    }

    fn draft(&self, name: String) -> Result<Draft> {
        let (file, path) = match &self.folder {
            Some(folder) => {
                folder.draft(&name).map(NamedTempFile::into_parts).map(|(file, path)| (file, Some(path)))?
            }
            None => (tempfile::tempfile().map_err(unwritable)?, None),
        };
        Ok(Draft { entry: Entry { name, frames: 0, crc32: 0 }, checksum: crc32fast::Hasher::new(), file, path })
    }

    pub fn seal(&self) {
        let files = &mut *self.files.lock();
        files.sealed.extend(files.open.take());
    }

    pub fn stage(&self) -> Result<Staged> {
        let sealed = std::mem::take(&mut self.files.lock().sealed);
        let stage = |Draft { entry, checksum, file, path }| {
            match self.folder.as_ref().zip(path) {
                Some((folder, path)) => folder.publish(NamedTempFile::from_parts(file, path), &entry.name)?,
                None => drop(self.files.lock().nameless.insert(entry.name.clone(), file)),
            }
            stored::write_versioned(&Entry { crc32: checksum.finalize(), ..entry })
        };
        sealed.into_iter().map(stage).collect::<Result<_>>().map(Staged)
    }

    fn epoch_of(&self, name: &str) -> Option<u64> {
        name.strip_prefix(&self.prefix)?.split('-').next()?.parse().ok()
    }

    /// Whether a run before this one has sent these files. The first is removed as soon as the last is sent.
    pub fn are_sent(&self, entries: &[Entry]) -> Result<bool> {
        match self.folder.as_ref().zip(entries.first()) {
            Some((folder, first)) => Ok(!self.is_own(first) && !folder.has(&first.name)?),
            None => Ok(entries.is_empty()),
        }
    }

    /// Whether this run staged it.
    pub fn is_own(&self, entry: &Entry) -> bool {
        self.epoch_of(&entry.name) == Some(self.epoch)
    }

    pub fn damaged(&self, entry: &Entry, problem: &str) -> Error {
        let place = self.folder.as_ref().map_or(entry.name.clone(), |folder| folder.locate(&entry.name));
        Error::environment(format!("{place}, which holds messages that Kafka has yet to get, {problem}"))
            .with_help("put back a copy, or start again with `--fresh`")
    }

    /// A file, at its start. One from an earlier run is checked first, since a message that is sent can't be taken back.
    pub fn open(&self, entry: &Entry) -> Result<File> {
        let unreadable = |cause: std::io::Error| self.damaged(entry, &format!("can't be read: {cause}"));
        let file = match &self.folder {
            Some(folder) => folder.open(&entry.name)?,
            None => self.files.lock().nameless.get(&entry.name).map(File::try_clone).transpose().map_err(unreadable)?,
        };
        let mut file = file.ok_or_else(|| self.damaged(entry, "is missing"))?;
        if !self.is_own(entry) && checksum(&file).map_err(unreadable)? != entry.crc32 {
            return Err(self.damaged(entry, "fails its checksum"));
        }
        file.rewind().map_err(unreadable)?;
        Ok(file)
    }

    pub fn remove(&self, entries: &[Entry]) -> Result<()> {
        entries.iter().try_for_each(|entry| {
            self.files.lock().nameless.remove(&entry.name);
            self.folder.iter().try_for_each(|folder| folder.remove(&entry.name))
        })
    }

    /// Removes what earlier runs left, but for the files that are `kept`, which have to be there.
    pub fn sweep(&self, kept: &[Entry]) -> Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        let mut names: std::collections::HashSet<String> = folder.list()?.into_iter().collect();
        if let Some(lost) = kept.iter().find(|entry| !names.remove(&entry.name)) {
            return Err(self.damaged(lost, "is missing"));
        }
        let is_old = |name: &&String| self.epoch_of(name).is_some_and(|epoch| epoch < self.epoch);
        names.iter().filter(is_old).try_for_each(|name| folder.remove(name))
    }
}

fn checksum(mut file: &File) -> std::io::Result<u32> {
    file.rewind()?;
    let (mut reader, mut checksum) = (BufReader::with_capacity(1 << 20, file), crc32fast::Hasher::new());
    while let bytes @ [_, ..] = reader.fill_buf()? {
        checksum.update(bytes);
        let length = bytes.len();
        reader.consume(length);
    }
    Ok(checksum.finalize())
}
