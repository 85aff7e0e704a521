//! Sorts more rows than fit in memory: sorted runs, which may be on disk, and a merge of them.

use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::compute::{concat_batches, interleave};
use arrow::datatypes::DataType;
use arrow::row::Rows;
use penstock_plan::{BATCH_ROWS, Budget, Result};

use super::narrow::assemble;
use super::order::Order;
use super::pile::{Pile, Scratch, compact, weight};
use crate::places::{sorted_places, word_at};
use crate::select::{keep_rows, take_rows};

/// Sorting takes a copy of the rows and their keys besides, so a run is this fraction of the budget.
const RUNS_IN_BUDGET: usize = 3;
/// A longer run is slower to gather than the merge that it saves.
const MAX_RUN_BYTES: usize = 64 << 20;
/// What sorting takes for each row, besides its key.
const BYTES_A_ROW: usize = 28;
/// The most runs on disk that are merged at once.
const FAN_IN: usize = 48;
/// A merge holds a frame or two of each run, and their keys.
const FRAMES_IN_BUDGET: usize = 128;

pub type Each<'a> = &'a mut dyn FnMut(RecordBatch) -> Result<()>;

/// The rows of the next run.
pub struct Unsorted {
    order: Arc<Order>,
    batches: Vec<RecordBatch>,
    pub bytes: usize,
    pub rows: usize,
    limit: usize,
}

impl Unsorted {
    pub fn new(order: Arc<Order>, budget: usize) -> Self {
        Self { order, batches: Vec::new(), bytes: 0, rows: 0, limit: MAX_RUN_BYTES.min(budget / RUNS_IN_BUDGET) }
    }

    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() > 0 {
            let batch = compact(batch)?;
            self.bytes += weight(&batch) + BYTES_A_ROW * batch.num_rows();
            self.rows += batch.num_rows();
            self.batches.push(batch);
        }
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.bytes > self.limit
    }

    /// The rows that cut its rows, of which it has some, into `parts` of about one size.
    pub fn quantiles(&self, parts: usize) -> Result<RecordBatch> {
        const SAMPLES_A_PART: usize = 512;
        let stride = (self.rows / (SAMPLES_A_PART * parts)).max(1);
        let sample = |batch| keep_rows(batch, |row| row % stride == 0);
        let sample = self.batches.iter().map(sample).collect::<Result<Vec<_>>>()?;
        let sample = concat_batches(sample[0].schema_ref(), &sample)?;
        let places = sorted_places(&self.order.keys(&sample)?);
        compact(&take_rows(&sample, &(1..parts).map(|part| places.value(part * places.len() / parts)).collect())?)
    }

    /// Gives the first `most` rows in order, in compact slices, and is left empty.
    pub fn drain(&mut self, most: usize, each: Each<'_>) -> Result<()> {
        let batches = std::mem::take(&mut self.batches);
        (self.bytes, self.rows) = (0, 0);
        let Some(first) = batches.first() else { return Ok(()) };
        let all = concat_batches(first.schema_ref(), &batches)?;
        drop(batches);
        let places = sorted_places(&self.order.keys(&all)?);
        let rows = most.min(places.len());
        (0..rows)
            .step_by(BATCH_ROWS)
            .try_for_each(|start| each(compact(&take_rows(&all, &places.slice(start, BATCH_ROWS.min(rows - start)))?)?))
    }
}

pub struct Sorter {
    scratch: Rc<Scratch>,
    unsorted: Unsorted,
    runs: Vec<Pile>,
    held_bytes: usize,
}

impl Sorter {
    pub fn new(order: Arc<Order>, budget: Option<&Budget>) -> Self {
        let scratch = Scratch::new(budget, FRAMES_IN_BUDGET);
        Self { unsorted: Unsorted::new(order, scratch.limit()), scratch, runs: Vec::new(), held_bytes: 0 }
    }

    /// One that sorts by every column in turn, upwards, with nulls last.
    pub fn of_columns(types: &[DataType], budget: Option<&Budget>) -> Result<Self> {
        Ok(Self::new(Arc::new(Order::of_columns(types)?), budget))
    }

    /// Takes rows in any order.
    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        self.unsorted.push(batch)?;
        if self.unsorted.is_full() { self.seal() } else { Ok(()) }
    }

    fn seal(&mut self) -> Result<()> {
        let mut run = Pile::new(&self.scratch);
        self.unsorted.drain(usize::MAX, &mut |batch| {
            run.push(batch);
            Ok(())
        })?;
        self.held_bytes += run.held_bytes;
        self.runs.push(run);
        self.keep_to_budget()
    }

    /// Starts a run that is sorted elsewhere, and gives its number.
    pub fn start_run(&mut self) -> usize {
        self.runs.push(Pile::new(&self.scratch));
        self.runs.len() - 1
    }

    /// Takes the next rows of such a run, in a compact batch.
    pub fn extend_run(&mut self, run: usize, batch: RecordBatch) -> Result<()> {
        self.held_bytes += weight(&batch);
        self.runs[run].push(batch);
        self.keep_to_budget()
    }

    fn keep_to_budget(&mut self) -> Result<()> {
        if self.held_bytes > self.scratch.limit() / 2 {
            self.held_bytes = 0;
            self.runs.iter_mut().try_for_each(Pile::spill)?;
        }
        Ok(())
    }

    /// Another file under its budget.
    pub fn scratch(&self) -> Rc<Scratch> {
        self.scratch.fresh()
    }

    pub fn bytes(&self) -> usize {
        self.held_bytes + self.unsorted.bytes
    }

    /// Gives all its rows, in any order, and keeps them.
    pub fn save(&self, each: Each<'_>) -> Result<()> {
        let unsorted = self.unsorted.batches.iter().cloned().map(Ok);
        self.runs.iter().flat_map(Pile::iter).chain(unsorted).try_for_each(|batch| each(batch?))
    }

    /// Gives all its rows in order, and is left empty.
    pub fn drain(&mut self, each: Each<'_>) -> Result<()> {
        if self.runs.is_empty() {
            return self.unsorted.drain(usize::MAX, each);
        }
        self.seal()?;
        let (mut runs, order) = (std::mem::take(&mut self.runs), &self.unsorted.order);
        (self.scratch, self.held_bytes) = (self.scratch.fresh(), 0);
        while runs.len() > FAN_IN && runs.iter().any(|run| run.held_bytes < run.bytes) {
            let mut merged = Pile::new(&self.scratch.fresh());
            let count = FAN_IN.min(runs.len() - FAN_IN + 1);
            merge(order, runs.drain(..count).collect(), &mut |batch| {
                merged.push(compact(&batch)?);
                merged.spill()
            })?;
            runs.push(merged);
        }
        merge(order, runs, each)
    }
}

/// How far a merge has come in one run.
struct Cursor<I> {
    rest: I,
    keys: Rows,
    row: usize,
    /// The start of the row's key, which settles most comparisons.
    prefix: (u128, u128),
    /// The number of its batch among those that the next slice is gathered from.
    source: usize,
}

/// The first 32 bytes of a key, padded with zeros.
#[inline]
fn prefix(key: &[u8]) -> (u128, u128) {
    (word_at(key, 0), word_at(key, 16))
}

fn merge(order: &Order, mut runs: Vec<Pile>, each: Each<'_>) -> Result<()> {
    runs.retain(|run| run.rows > 0);
    if runs.len() == 1 {
        return runs.remove(0).drain().try_for_each(|batch| each(batch?));
    }
    let (mut cursors, mut sources) = (Vec::new(), Vec::new());
    for mut rest in runs.into_iter().map(Pile::drain) {
        let Some(batch) = rest.next().transpose()? else { continue };
        let keys = order.keys(&batch)?;
        cursors.push(Cursor { rest, prefix: prefix(keys.row(0).data()), keys, row: 0, source: sources.len() });
        sources.push(batch);
    }
    let mut heap: Vec<usize> = (0..cursors.len()).collect();
    (0..heap.len()).rev().for_each(|place| sink(&mut heap, place, &cursors));
    let mut places = Vec::with_capacity(BATCH_ROWS);
    while let Some(&least) = heap.first() {
        let cursor = &mut cursors[least];
        places.push((cursor.source, cursor.row));
        cursor.row += 1;
        if cursor.row < cursor.keys.num_rows() {
            cursor.prefix = prefix(cursor.keys.row(cursor.row).data());
        } else if let Some(batch) = cursor.rest.next().transpose()? {
            (cursor.keys, cursor.row, cursor.source) = (order.keys(&batch)?, 0, sources.len());
            cursor.prefix = prefix(cursor.keys.row(0).data());
            sources.push(batch);
        } else {
            heap.swap_remove(0);
        }
        sink(&mut heap, 0, &cursors);
        if places.len() == BATCH_ROWS || heap.is_empty() || sources.len() > 2 * cursors.len() {
            each(gather(&sources, &places)?)?;
            places.clear();
            sources = heap.iter().map(|&run| sources[cursors[run].source].clone()).collect();
            heap.iter().enumerate().for_each(|(source, &run)| cursors[run].source = source);
        }
    }
    Ok(())
}

/// Moves a run down the heap to where its next row belongs.
#[inline]
fn sink<I>(heap: &mut [usize], mut place: usize, cursors: &[Cursor<I>]) {
    let is_before = |one: usize, other: usize| {
        let (one, other) = (&cursors[one], &cursors[other]);
        if one.prefix == other.prefix {
            one.keys.row(one.row) < other.keys.row(other.row)
        } else {
            one.prefix < other.prefix
        }
    };
    while 2 * place + 1 < heap.len() {
        let mut child = 2 * place + 1;
        child += usize::from(child + 1 < heap.len() && is_before(heap[child + 1], heap[child]));
        if !is_before(heap[child], heap[place]) {
            return;
        }
        heap.swap(place, child);
        place = child;
    }
}

fn gather(sources: &[RecordBatch], places: &[(usize, usize)]) -> Result<RecordBatch> {
    let column = |column| {
        let arrays: Vec<&dyn Array> = sources.iter().map(|source| source.column(column).as_ref()).collect();
        interleave(&arrays, places)
    };
    let columns = (0..sources[0].num_columns()).map(column).collect::<Result<_, _>>()?;
    assemble(sources[0].schema_ref(), columns, places.len())
}
