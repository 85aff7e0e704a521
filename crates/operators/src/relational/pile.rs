//! Rows that wait, in memory or on disk.

use std::cell::OnceCell;
use std::fs::File;
use std::io::{BufReader, Seek, SeekFrom};
use std::rc::Rc;

use arrow::array::{ArrayData, ArrayRef, AsArray, RecordBatch, StringViewArray};
use arrow::compute::concat_batches;
use penstock_plan::{Budget, Result};
use penstock_values::frames;

use super::narrow::assemble;
use crate::spill::disk_error;

const MAX_FRAME_BYTES: usize = 1 << 20;

/// The same rows, holding on to no more text than their own.
pub fn compact(batch: &RecordBatch) -> Result<RecordBatch> {
    let is_tight = |texts: &StringViewArray| {
        matches!(texts.data_buffers(), [only] if only.capacity() <= texts.total_buffer_bytes_used())
            && texts.views().inner().capacity() <= 2 * size_of_val(&texts.views()[..])
    };
    let compact = |column: &ArrayRef| match column.as_string_view_opt() {
        Some(texts) if is_tight(texts) => Ok(column.clone()),
        _ => frames::compact(column),
    };
    let columns = batch.columns().iter().map(compact).collect::<Result<_, _>>()?;
    assemble(batch.schema_ref(), columns, batch.num_rows())
}

/// The memory of a compact batch. Arrow's own figure counts a shared allocation once for each buffer in it.
pub fn weight(batch: &RecordBatch) -> usize {
    fn of(data: &ArrayData) -> usize {
        let buffers: usize = data.buffers().iter().map(|buffer| buffer.len()).sum();
        size_of::<ArrayData>() + buffers + data.child_data().iter().map(of).sum::<usize>()
    }
    batch.columns().iter().map(|column| of(&column.to_data())).sum()
}

/// A budget, and a file with no name that is made when first needed.
pub struct Scratch {
    budget: Budget,
    frames_in_budget: usize,
    file: OnceCell<File>,
}

impl Scratch {
    pub fn new(budget: Option<&Budget>, frames_in_budget: usize) -> Rc<Self> {
        let unlimited = || Budget { bytes: usize::MAX, scratch: std::env::temp_dir(), is_clustered: false };
        Rc::new(Self { budget: budget.cloned().unwrap_or_else(unlimited), frames_in_budget, file: OnceCell::new() })
    }

    /// The same budget with another file, whose space is given back separately.
    pub fn fresh(&self) -> Rc<Self> {
        Self::new(Some(&self.budget), self.frames_in_budget)
    }

    /// The memory that may be used.
    pub fn limit(&self) -> usize {
        self.budget.bytes
    }

    fn with_file<T>(&self, action: impl FnOnce(&mut &File) -> std::io::Result<T>) -> Result<T> {
        let attempt = || match self.file.get() {
            Some(mut file) => action(&mut file),
            None => {
                let file = tempfile::tempfile_in(&self.budget.scratch)?;
                action(&mut self.file.get_or_init(|| file))
            }
        };
        attempt().map_err(|error| disk_error(&self.budget, &error))
    }
}

/// Batches in the order that they came: the earlier ones may be on disk.
pub struct Pile {
    scratch: Rc<Scratch>,
    frames: Vec<u64>,
    held: Vec<RecordBatch>,
    /// The weight of what is in memory.
    pub held_bytes: usize,
    /// The weight of all of it.
    pub bytes: usize,
    pub rows: usize,
}

impl Pile {
    pub fn new(scratch: &Rc<Scratch>) -> Self {
        Self { scratch: scratch.clone(), frames: Vec::new(), held: Vec::new(), held_bytes: 0, bytes: 0, rows: 0 }
    }

    /// Leaves it empty.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(&self.scratch.fresh()))
    }

    /// Adds a batch that is [`compact`].
    pub fn push(&mut self, batch: RecordBatch) {
        if batch.num_rows() > 0 {
            let bytes = weight(&batch);
            self.held_bytes += bytes;
            self.bytes += bytes;
            self.rows += batch.num_rows();
            self.held.push(batch);
        }
    }

    /// Writes out what is in memory, in frames of about one size.
    pub fn spill(&mut self) -> Result<()> {
        let frame_bytes = (self.scratch.limit() / self.scratch.frames_in_budget).clamp(1 << 12, MAX_FRAME_BYTES);
        let mut held = std::mem::take(&mut self.held).into_iter().peekable();
        self.held_bytes = 0;
        while held.peek().is_some() {
            let (mut group, mut bytes) = (Vec::new(), 0);
            while let Some(batch) = held.next_if(|_| bytes < frame_bytes) {
                bytes += weight(&batch);
                group.push(batch);
            }
            let all = concat_batches(group[0].schema_ref(), &group)?;
            let rows = all.num_rows().div_ceil((bytes / frame_bytes).max(1));
            for start in (0..all.num_rows()).step_by(rows) {
                let frame = all.slice(start, rows.min(all.num_rows() - start));
                self.frames.push(self.scratch.with_file(|file| {
                    let start = file.seek(SeekFrom::End(0))?;
                    frames::write(&frame, file).map(|()| start)
                })?);
            }
        }
        Ok(())
    }

    fn read(scratch: &Scratch, start: u64) -> Result<RecordBatch> {
        scratch
            .with_file(|file| file.seek(SeekFrom::Start(start)).and_then(|_| frames::read(&mut BufReader::new(file))))
    }

    pub fn iter(&self) -> impl Iterator<Item = Result<RecordBatch>> {
        self.frames.iter().map(|&start| Self::read(&self.scratch, start)).chain(self.held.iter().cloned().map(Ok))
    }

    /// Its batches, each of which is let go as it is given.
    pub fn drain(self) -> impl Iterator<Item = Result<RecordBatch>> {
        let Self { scratch, frames, held, .. } = self;
        frames.into_iter().map(move |start| Self::read(&scratch, start)).chain(held.into_iter().map(Ok))
    }
}
