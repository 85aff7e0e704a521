//! One new file, from its first row until the log lists it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::RecordBatch;
use parquet::arrow::ArrowWriter;
use parquet::errors::ParquetError;
use penstock_io::write::{ROW_GROUP_BYTES, into_io};
use penstock_plan::{Error, Result};
use tempfile::{NamedTempFile, TempPath};

use super::partition::Partition;
use super::{Layout, statistics};
use crate::actions::{DataFile, now};
use crate::location::Location;

/// A file that the log does not list. It is removed when this is dropped, unless it has been kept.
pub struct Pending {
    pub file: DataFile,
    location: Arc<Location>,
    /// Where its bytes are until they are uploaded, if the table is in an object store.
    copy: Option<TempPath>,
    is_durable: bool,
    is_kept: AtomicBool,
}

impl Pending {
    pub fn set_kept(&self, is_kept: bool) {
        self.is_kept.store(is_kept, Ordering::Relaxed);
    }

    /// Syncs it, or uploads it.
    pub fn make_durable(mut self) -> Result<Self> {
        if std::mem::replace(&mut self.is_durable, true) {
            return Ok(self);
        }
        let path = self.file.name().into_owned();
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", &path));
        let location = self.location.clone();
        let failed = location.io_error("write", &path);
        if let Some(copy) = self.copy.take() {
            let draft = NamedTempFile::from_parts(File::open(&copy).map_err(failed)?, copy);
            location.folder(folder)?.publish(draft, name)?;
        } else if let Some(root) = &location.local {
            File::open(root.join(&path)).and_then(|file| file.sync_data()).map_err(failed)?;
            location.sync_folders(folder)?;
        }
        Ok(self)
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if !*self.is_kept.get_mut() && self.copy.is_none() {
            // One that stays behind takes up room, and does no other harm.
            let _ = self.location.remove(&self.file.name());
        }
    }
}

/// Appends to a file, and holds a descriptor only from a write until the next flush.
struct Appender {
    path: PathBuf,
    file: Option<File>,
}

impl Write for Appender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let file = self.file.take().map_or_else(|| File::options().append(true).open(&self.path), Ok)?;
        self.file.insert(file).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file = None;
        Ok(())
    }
}

/// A file that takes more rows.
pub struct OpenFile {
    writer: ArrowWriter<Appender>,
    layout: Arc<Layout>,
    pending: Pending,
}

impl OpenFile {
    pub fn create(layout: &Arc<Layout>, partition: &Partition, label: &str) -> Result<Self> {
        let location = &layout.location;
        let name = format!("{}{label}-{:024x}.snappy.parquet", partition.folder, fastrand::u128(..1 << 96));
        let create = || -> io::Result<_> {
            let Some(root) = &location.local else {
                let copy = NamedTempFile::with_prefix("penstock-")?.into_temp_path();
                return Ok((copy.to_path_buf(), Some(copy)));
            };
            fs::create_dir_all(root.join(&partition.folder))?;
            File::create_new(root.join(&name)).map(|_| (root.join(&name), None))
        };
        let (path, copy) = create().map_err(location.io_error("write", &name))?;
        // Every other character of the name may stand in a URI as it is.
        let file = DataFile::new(name.replace('%', "%25"), partition.values.clone());
        let pending = Pending { file, location: location.clone(), copy, is_durable: false, is_kept: false.into() };
        let writer = ArrowWriter::try_new_with_options(
            Appender { path, file: None },
            layout.schema.clone(),
            layout.options.clone(),
        );
        Ok(Self { writer: writer.map_err(|cause| failure(&pending, cause))?, layout: layout.clone(), pending })
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.writer.write(batch).map_err(|cause| failure(&self.pending, cause))?;
        if self.writer.memory_size() >= ROW_GROUP_BYTES { self.end_row_group() } else { Ok(()) }
    }

    /// Frees the memory of its rows, and its descriptor.
    pub fn end_row_group(&mut self) -> Result<()> {
        let flushed = self.writer.flush().and_then(|()| Ok(self.writer.sync()?));
        flushed.map_err(|cause| failure(&self.pending, cause))
    }

    pub fn bytes(&self) -> u64 {
        self.writer.bytes_written() as u64
    }

    pub fn finish(mut self) -> Result<Pending> {
        let footer = self.writer.finish().map_err(|cause| failure(&self.pending, cause))?;
        let file = &mut self.pending.file;
        (file.size, file.modification_time) = (self.writer.bytes_written() as u64, now());
        file.stats = Some(statistics::describe(&self.layout.schema, &footer));
        Ok(self.pending)
    }
}

fn failure(pending: &Pending, cause: ParquetError) -> Error {
    pending.location.io_error("write", &pending.file.name())(into_io(cause))
}
