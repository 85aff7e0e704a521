//! A worker's file of state: for each batch of each operator's snapshot, a line that says whose it is, and a frame.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};

use arrow::array::RecordBatch;
use penstock_plan::{Error, Result, Worker};
use penstock_store::Folder;
use penstock_values::frames;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::damaged;
use super::manifest::StateFile;

const PREFIX: &str = "state-";
const BUFFER_BYTES: usize = 1 << 18;

/// The run that wrote a state file or its draft, if `name` is one.
pub fn epoch_of(name: &str) -> Option<u64> {
    let (epoch, rest) = name.strip_prefix(PREFIX)?.split_once("-step")?;
    epoch.parse().ok().filter(|_| rest.contains("-worker"))
}

/// Names an operator.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label {
    pub step: String,
    /// The input that it sends, if it is the half of the step before the exchange.
    pub sends: Option<usize>,
}

/// Passes bytes on, and sums them up.
struct Checksummed<W> {
    inner: W,
    hasher: crc32fast::Hasher,
    bytes: u64,
}

impl<W> Checksummed<W> {
    fn new(inner: W) -> Self {
        Self { inner, hasher: crc32fast::Hasher::new(), bytes: 0 }
    }
}

impl<W: Write> Write for Checksummed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.inner.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        self.bytes += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

/// Writes to a local draft, which costs the paused worker no more than a copy. Syncing or uploading comes later.
pub struct StateWriter {
    name: String,
    place: String,
    worker: usize,
    file: Checksummed<BufWriter<NamedTempFile>>,
}

/// A state file that is written and not yet durable.
pub struct StateDraft {
    draft: NamedTempFile,
    file: StateFile,
}

impl StateWriter {
    pub fn new(folder: &Folder, epoch: u64, step: u64, worker: usize) -> Result<Self> {
        let name = format!("{PREFIX}{epoch}-step{step}-worker{worker}");
        let file = Checksummed::new(BufWriter::with_capacity(BUFFER_BYTES, folder.draft(&name)?));
        Ok(Self { place: folder.locate(&name), name, worker, file })
    }

    pub fn write(&mut self, label: &Label, batch: &RecordBatch) -> Result<()> {
        let mut write = || {
            serde_json::to_writer(&mut self.file, label)?;
            self.file.write_all(b"\n")?;
            frames::write(batch, &mut self.file)
        };
        write().map_err(|error| Error::io(format_args!("write {}", self.place), &error))
    }

    pub fn finish(self) -> Result<StateDraft> {
        let Checksummed { inner, hasher, bytes } = self.file;
        let draft =
            inner.into_inner().map_err(|error| Error::io(format_args!("write {}", self.place), error.error()))?;
        let (name, worker, crc32) = (self.name, self.worker, hasher.finalize());
        Ok(StateDraft { draft, file: StateFile { name, worker, bytes, crc32, is_by_key_group: true } })
    }
}

impl StateDraft {
    pub fn publish(self, folder: &Folder) -> Result<StateFile> {
        folder.publish(self.draft, &self.file.name).map(|()| self.file)
    }
}

/// Reads a state file that has passed its checksum.
pub struct StateReader {
    place: String,
    file: BufReader<File>,
}

impl StateReader {
    /// Opens the files, of all that a checkpoint has, that may hold keys of `worker`.
    pub fn open_for(worker: Worker, folder: &Folder, files: &[StateFile]) -> Result<Vec<Self>> {
        // Each worker has an equal stretch of the key groups, in order.
        let overlaps = |file: &&StateFile| {
            file.worker * worker.count < (worker.index + 1) * files.len()
                && worker.index * files.len() < (file.worker + 1) * worker.count
        };
        files
            .iter()
            .filter(|file| overlaps(file) || !file.is_by_key_group)
            .map(|file| Self::open(folder, file))
            .collect()
    }

    fn open(folder: &Folder, expected: &StateFile) -> Result<Self> {
        let place = folder.locate(&expected.name);
        let mut file = BufReader::with_capacity(
            BUFFER_BYTES,
            folder.open(&expected.name)?.ok_or_else(|| damaged(&place, "is missing"))?,
        );
        let mut found = Checksummed::new(io::sink());
        io::copy(&mut file, &mut found)
            .and_then(|_| file.rewind())
            .map_err(|error| Error::io(format_args!("read {place}"), &error))?;
        if found.bytes != expected.bytes {
            return Err(damaged(&place, &format!("has {} bytes, and should have {}", found.bytes, expected.bytes)));
        }
        if found.hasher.finalize() != expected.crc32 {
            return Err(damaged(&place, "fails its checksum"));
        }
        Ok(Self { place, file })
    }

    pub fn next_batch(&mut self) -> Result<Option<(Label, RecordBatch)>> {
        let mut read = || -> io::Result<_> {
            let mut line = String::new();
            if self.file.read_line(&mut line)? == 0 {
                return Ok(None);
            }
            Ok(Some((serde_json::from_str(&line)?, frames::read(&mut self.file)?)))
        };
        read().map_err(|error| Error::io(format_args!("read {}", self.place), &error))
    }
}
