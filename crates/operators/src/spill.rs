//! Lets a keyed operator of a batch job outgrow its memory.
//!
//! A spill is a snapshot. When the state is over budget it is written out, split into parts by key, and the operator
//! starts again empty. At the end each part is restored and finished by itself, and split again if it is too large.

use std::fs::File;
use std::io::{self, BufReader, Seek, SeekFrom};

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::concat_batches;
use penstock_plan::{Budget, Error, Flow, Operator, Output, Progress, Result};
use penstock_values::frames;

use crate::keys::{Keys, rows_by_part};
use crate::select::take_rows;

const PARTS: usize = 32;
/// A part that is too large after this many splits is a few huge keys, which no split can help.
const MAX_LEVEL: u32 = 3;
/// A part's rows are written once there are this many, since each frame has a cost of its own.
const FRAME_ROWS: usize = 2048;

/// An operator whose state is by key, and which can restore several snapshots of the same keys as one.
pub trait Keyed: Operator + Sized + 'static {
    /// The keys of a batch of its snapshot; `None` for a batch that a batch job can do without.
    fn keys_of_state(&self, batch: &RecordBatch) -> Result<Option<Keys>>;

    /// The same operator with no state.
    fn blank(&self) -> Result<Self>;
}

/// The operator, made to spill if its input is a batch.
pub fn spilling(operator: impl Keyed, flow: Flow, budget: Option<&Budget>) -> Box<dyn Operator> {
    match budget.filter(|_| flow == Flow::Batch) {
        Some(budget) => Box::new(Spilling { operator, budget: budget.clone(), level: 0, file: None }),
        None => Box::new(operator),
    }
}

struct Spilling<K> {
    operator: K,
    budget: Budget,
    level: u32,
    file: Option<SpillFile>,
}

/// A file with no name, which goes with the process however that ends.
struct SpillFile {
    file: File,
    /// Where each part's frames start.
    frames: [Vec<u64>; PARTS],
}

impl SpillFile {
    fn append(&mut self, part: usize, batch: &RecordBatch) -> io::Result<()> {
        self.frames[part].push(self.file.seek(SeekFrom::End(0))?);
        frames::write(batch, &mut self.file)
    }

    fn read(&self, start: u64) -> io::Result<RecordBatch> {
        (&self.file).seek(SeekFrom::Start(start))?;
        frames::read(&mut BufReader::new(&self.file))
    }
}

pub fn disk_error(budget: &Budget, cause: &io::Error) -> Error {
    Error::io(format_args!("spill to {}", budget.scratch.display()), cause)
        .with_help("free some space, set TMPDIR to a larger disk, or raise `--memory`")
}

/// Takes a snapshot, and writes it part by part.
struct Splitter<'a, K> {
    keyer: K,
    level: u32,
    budget: &'a Budget,
    file: &'a mut SpillFile,
    gathered: [Vec<RecordBatch>; PARTS],
}

impl<K> Splitter<'_, K> {
    fn flush(&mut self, part: usize) -> Result<()> {
        let batches = std::mem::take(&mut self.gathered[part]);
        for alike in batches.chunk_by(|one, other| one.schema_ref() == other.schema_ref()) {
            self.file
                .append(part, &concat_batches(alike[0].schema_ref(), alike)?)
                .map_err(|error| disk_error(self.budget, &error))?;
        }
        Ok(())
    }
}

impl<K: Keyed> Output for Splitter<'_, K> {
    fn emit(&mut self, _: usize, batch: RecordBatch) -> Result<()> {
        let Some(keys) = self.keyer.keys_of_state(&batch)? else { return Ok(()) };
        for (part, rows) in
            rows_by_part(&keys, self.level, PARTS).into_iter().enumerate().filter(|(_, rows)| !rows.is_empty())
        {
            self.gathered[part].push(take_rows(&batch, &UInt32Array::from(rows))?);
            if self.gathered[part].iter().map(RecordBatch::num_rows).sum::<usize>() >= FRAME_ROWS {
                self.flush(part)?;
            }
        }
        Ok(())
    }
}

impl<K: Keyed> Spilling<K> {
    fn keep_to_budget(&mut self) -> Result<()> {
        if self.operator.state_bytes() > self.budget.bytes && self.level <= MAX_LEVEL { self.spill() } else { Ok(()) }
    }

    fn spill(&mut self) -> Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => {
                let file =
                    tempfile::tempfile_in(&self.budget.scratch).map_err(|error| disk_error(&self.budget, &error))?;
                none.insert(SpillFile { file, frames: Default::default() })
            }
        };
        let mut splitter = Splitter {
            keyer: self.operator.blank()?,
            level: self.level,
            budget: &self.budget,
            file,
            gathered: Default::default(),
        };
        self.operator.snapshot(&mut splitter)?;
        (0..PARTS).try_for_each(|part| splitter.flush(part))?;
        self.operator = splitter.keyer;
        Ok(())
    }

    fn read_part(&self, part: usize, mut each: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        file.frames[part]
            .iter()
            .try_for_each(|&start| each(file.read(start).map_err(|error| disk_error(&self.budget, &error))?))
    }
}

impl<K: Keyed> Operator for Spilling<K> {
    fn push(&mut self, input: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        self.operator.push(input, batch, output)?;
        self.keep_to_budget()
    }

    fn advance(&mut self, progress: Progress, output: &mut dyn Output) -> Result<Progress> {
        if progress.has_ended() && self.file.is_some() {
            self.spill()?;
            for part in 0..PARTS {
                let mut share = Self {
                    operator: self.operator.blank()?,
                    budget: self.budget.clone(),
                    level: self.level + 1,
                    file: None,
                };
                self.read_part(part, |batch| share.restore(&batch))?;
                share.advance(progress, output)?;
            }
            self.file = None;
        }
        self.operator.advance(progress, output)
    }

    fn state_bytes(&self) -> usize {
        self.operator.state_bytes()
    }

    fn snapshot(&mut self, output: &mut dyn Output) -> Result<()> {
        (0..PARTS).try_for_each(|part| self.read_part(part, |batch| output.emit(0, batch)))?;
        self.operator.snapshot(output)
    }

    fn restore(&mut self, batch: &RecordBatch) -> Result<()> {
        self.operator.restore(batch)?;
        self.keep_to_budget()
    }
}
