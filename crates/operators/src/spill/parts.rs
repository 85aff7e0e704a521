//! Batches that wait, split by key, in memory or on disk.

use std::fs::File;
use std::io::{self, BufReader, Seek, SeekFrom};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use penstock_plan::{Budget, Error, Output, Result};
use penstock_values::frames;

use super::Keyed;
use crate::keys::rows_by_part;
use crate::relational::pile::{compact, weight};
use crate::select::take_rows;

pub const PARTS: usize = 32;
/// Batches are split once they have this many rows, since each piece has a cost of its own.
const SPLIT_ROWS: usize = 2048 * PARTS;
/// Or once they keep this share of the budget alive.
const SPLITS_IN_BUDGET: usize = 8;

pub fn disk_error(budget: &Budget, cause: &io::Error) -> Error {
    Error::io(format_args!("spill to {}", budget.scratch.display()), cause)
        .with_help("free some space, set TMPDIR to a larger disk, or raise `--memory`")
}

/// Batches of one schema that are yet to be split.
#[derive(Default)]
struct Unsplit {
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
}

pub struct Parts<K> {
    /// Finds the keys of batches.
    keyer: K,
    pub budget: Budget,
    /// How many times its keys have been split before.
    pub level: u32,
    unsplit: Vec<Unsplit>,
    held: [Vec<RecordBatch>; PARTS],
    split_bytes: usize,
    /// The weight of all that it has split.
    pub total_bytes: usize,
    /// It has no name, and so goes with the process however that ends.
    file: Option<File>,
    /// Where each part's frames start in the file.
    frames: [Vec<u64>; PARTS],
}

impl<K: Keyed> Parts<K> {
    pub fn new(keyer: K, budget: Budget, level: u32) -> Self {
        let (unsplit, held, split_bytes, total_bytes, file, frames) = Default::default();
        Self { keyer, budget, level, unsplit, held, split_bytes, total_bytes, file, frames }
    }

    pub fn add(&mut self, batch: RecordBatch) -> Result<()> {
        let alike = self.unsplit.iter().position(|others| others.batches[0].schema_ref() == batch.schema_ref());
        let mut unsplit = alike.map(|place| self.unsplit.swap_remove(place)).unwrap_or_default();
        unsplit.rows += batch.num_rows();
        unsplit.bytes += weight(&batch);
        unsplit.batches.push(batch);
        if unsplit.rows >= SPLIT_ROWS || unsplit.bytes > self.budget.bytes / SPLITS_IN_BUDGET {
            return self.split(unsplit);
        }
        self.unsplit.push(unsplit);
        Ok(())
    }

    fn split(&mut self, Unsplit { batches, .. }: Unsplit) -> Result<()> {
        let all = concat_batches(batches[0].schema_ref(), &batches)?;
        drop(batches);
        let Some(keys) = self.keyer.keys_of_state(&all)? else { return Ok(()) };
        let shares = self.held.iter_mut().zip(rows_by_part(&keys, self.level, PARTS));
        for (held, rows) in shares.filter(|(_, rows)| !rows.is_empty()) {
            let share = compact(&take_rows(&all, &rows.into())?)?;
            let bytes = weight(&share);
            self.split_bytes += bytes;
            self.total_bytes += bytes;
            held.push(share);
        }
        Ok(())
    }

    pub fn split_all(&mut self) -> Result<()> {
        std::mem::take(&mut self.unsplit).into_iter().try_for_each(|unsplit| self.split(unsplit))
    }

    /// The memory that it takes.
    pub fn held_bytes(&self) -> usize {
        self.split_bytes + self.unsplit.iter().map(|unsplit| unsplit.bytes).sum::<usize>()
    }

    pub fn is_on_disk(&self) -> bool {
        self.file.is_some()
    }

    pub fn is_empty(&self) -> bool {
        !self.is_on_disk() && self.unsplit.is_empty() && self.held.iter().all(Vec::is_empty)
    }

    /// Gives up those batches of a part that are in memory.
    pub fn take_held(&mut self, part: usize) -> Vec<RecordBatch> {
        self.split_bytes -= self.held[part].iter().map(weight).sum::<usize>();
        std::mem::take(&mut self.held[part])
    }

    /// Moves to disk all that has been split.
    pub fn write_out(&mut self) -> Result<()> {
        for part in 0..PARTS {
            for batch in self.take_held(part) {
                self.append(part, &batch).map_err(|error| disk_error(&self.budget, &error))?;
            }
        }
        Ok(())
    }

    fn append(&mut self, part: usize, batch: &RecordBatch) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(&self.budget.scratch)?),
        };
        self.frames[part].push(file.seek(SeekFrom::End(0))?);
        frames::write(batch, file)
    }

    /// Reads those batches of a part that are on disk.
    pub fn read_written(&self, part: usize, mut each: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        let Some(mut file) = self.file.as_ref() else { return Ok(()) };
        self.frames[part].iter().try_for_each(|&start| {
            let batch = file.seek(SeekFrom::Start(start)).and_then(|_| frames::read(&mut BufReader::new(file)));
            each(batch.map_err(|error| disk_error(&self.budget, &error))?)
        })
    }

    /// Emits all its batches, and keeps them.
    pub fn save(&mut self, output: &mut dyn Output) -> Result<()> {
        self.split_all()?;
        (0..PARTS).try_for_each(|part| self.read_written(part, |batch| output.emit(0, batch)))?;
        self.held.iter().flatten().try_for_each(|batch| output.emit(0, batch.clone()))
    }

    /// Gives back its space on disk, once every part has been taken.
    pub fn clear(&mut self) {
        (self.file, self.frames) = Default::default();
    }
}
