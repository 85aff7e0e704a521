//! Joins rows with a bounded input: in memory if that fits, or else part by part, or else block by block.

use std::rc::Rc;
use std::sync::Arc;

use arrow::array::{Array, BooleanArray, RecordBatch};
use arrow::compute::concat_batches;
use penstock_model::time::BEGINNING;
use penstock_plan::{Budget, Error, Operator, Output, Progress, Result, Worker};

use super::probe::{Probe, emit_lone, matched_so_far};
use super::rules::{Census, Rules};
use super::shape::Method;
use super::table::{BYTES_A_ROW, Shelf, Table};
use crate::keys::{keep_own, rows_by_part};
use crate::relational::narrow::{assemble, slices};
use crate::relational::pile::{Pile, Scratch, compact, weight};
use crate::select::{keep_rows, take_rows};
use crate::tagged;

/// Only one frame is read at a time, so they can be large.
const FRAMES_IN_BUDGET: usize = 8;
const MAX_PARTS: usize = 64;
const MAX_LEVEL: u32 = 6;

const WORKER: &str = "worker";
const SIDES: [&str; 2] = ["left", "right"];

pub struct HashJoin {
    rules: Arc<Rules>,
    worker: Worker,
    build: usize,
    broadcast: bool,
    streams: bool,
    scratch: Rc<Scratch>,
    /// The rows of each side that wait.
    piles: [Pile; 2],
    table: Option<Arc<Table>>,
    matched: Vec<bool>,
    build_has_ended: bool,
    census: Census,
    /// Until the end.
    shelf: Option<Arc<Shelf>>,
    /// The earlier workers whose snapshots it has been given, as their numbers and how many they were.
    restored_from: Vec<(usize, usize)>,
}

fn table_bytes(pile: &Pile) -> usize {
    pile.bytes + BYTES_A_ROW * pile.rows
}

/// The next batches, until they are past `limit` with so many more bytes for each row.
fn next_block(
    batches: &mut impl Iterator<Item = Result<RecordBatch>>,
    limit: usize,
    bytes_a_row: usize,
) -> Result<Vec<RecordBatch>> {
    let (mut block, mut bytes) = (Vec::new(), 0);
    while bytes <= limit
        && let Some(batch) = batches.next().transpose()?
    {
        bytes += weight(&batch) + bytes_a_row * batch.num_rows();
        block.push(batch);
    }
    Ok(block)
}

impl HashJoin {
    pub fn new(rules: Arc<Rules>, worker: Worker, budget: Option<&Budget>, shelf: Arc<Shelf>) -> Self {
        let (build, broadcast, streams) = match rules.method {
            Method::Hash { build, broadcast, streams } => (build, broadcast, streams),
            Method::Symmetric(_) => Default::default(),
        };
        let scratch = Scratch::new(budget, FRAMES_IN_BUDGET);
        shelf.enter();
        Self {
            piles: [Pile::new(&scratch), Pile::new(&scratch.fresh())],
            rules,
            worker,
            build,
            broadcast,
            streams,
            scratch,
            table: None,
            matched: Vec::new(),
            build_has_ended: false,
            census: Census::default(),
            shelf: Some(shelf),
            restored_from: Vec::new(),
        }
    }

    fn wait(&mut self, side: usize, batch: &RecordBatch) -> Result<()> {
        if side == self.build && self.rules.is_plain_not_in {
            self.census.count(batch, 1);
        }
        self.piles[side].push(compact(batch)?);
        let (build, limit) = (&self.piles[self.build], self.scratch.limit());
        if build.held_bytes > 0 && table_bytes(build) > limit && build.held_bytes > limit / 4 && !self.streams {
            self.piles[self.build].spill()?;
        }
        if self.piles[1 - self.build].held_bytes > limit / 2 { self.piles[1 - self.build].spill() } else { Ok(()) }
    }

    /// The rows of the probe side that a null does not rule out of `NOT IN`.
    fn admit(&self, batch: RecordBatch) -> Result<RecordBatch> {
        if self.census.admits(true) {
            Ok(batch)
        } else {
            keep_rows(&batch, |row| self.census.admits(batch.column(0).is_null(row)))
        }
    }

    fn unmatched(&self, batch: &RecordBatch) -> Vec<bool> {
        vec![false; if self.rules.kind.tracks(1 - self.build) { batch.num_rows() } else { 0 }]
    }

    fn probe(&mut self, table: &Table, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        let batch = &self.admit(batch)?;
        let (batch_matched, rules, build) = (&mut self.unmatched(batch), &*self.rules, self.build);
        Probe { rules, build, table, batch, table_matched: &mut self.matched, batch_matched }.run(output)?;
        emit_lone(rules, 1 - build, batch, batch_matched, output)
    }

    fn make_table(&mut self, output: &mut dyn Output) -> Result<()> {
        let batches = self.piles[self.build].take().drain().collect::<Result<_>>()?;
        let table = Arc::new(Table::new(&self.rules.sides[self.build].layout, batches)?);
        self.matched = matched_so_far(&self.rules, self.build, &table);
        // A retraction has to follow its row, and a match has to be noted by the table's owner.
        let can_lend = !self.rules.sides[1 - self.build].narrow.shape.retracts && !self.rules.kind.tracks(self.build);
        if let Some(shelf) = self.shelf.as_ref().filter(|_| can_lend && !self.broadcast) {
            shelf.put(self.worker.index, table.clone());
        }
        self.table = Some(table.clone());
        self.piles[1 - self.build].take().drain().try_for_each(|batch| self.probe(&table, batch?, output))
    }

    fn join_piles(&self, build: Pile, probe: Pile, level: u32, output: &mut dyn Output) -> Result<()> {
        let (limit, rows) = (self.scratch.limit().max(1), build.rows);
        if probe.rows == 0 && !self.rules.kind.tracks(self.build) {
            return Ok(());
        }
        if table_bytes(&build) <= limit || level > MAX_LEVEL {
            return self.join_blocks(build, &probe, output);
        }
        let count = (table_bytes(&build) / limit * 2 + 2).next_power_of_two().min(MAX_PARTS);
        let (builds, probes) =
            (self.split(self.build, build, level, count)?, self.split(1 - self.build, probe, level, count)?);
        for (build, probe) in builds.into_iter().zip(probes) {
            // A part that is nearly the whole is mostly one key, which no split can help.
            let level = if build.rows >= rows - rows / 8 { MAX_LEVEL } else { level };
            self.join_piles(build, probe, level + 1, output)?;
        }
        Ok(())
    }

    fn split(&self, side: usize, pile: Pile, level: u32, count: usize) -> Result<Vec<Pile>> {
        let scratch = self.scratch.fresh();
        let mut parts: Vec<Pile> = (0..count).map(|_| Pile::new(&scratch)).collect();
        let mut batches = pile.drain().peekable();
        // Frames are joined first, or each part's share of one would be a few rows.
        while batches.peek().is_some() {
            let block = next_block(&mut batches, scratch.limit() / 3, 0)?;
            let rows = concat_batches(block[0].schema_ref(), &block)?;
            drop(block);
            let shares = rows_by_part(&self.rules.sides[side].layout.keyer.keys(&rows)?, level, count);
            for (part, share) in parts.iter_mut().zip(shares).filter(|(_, share)| !share.is_empty()) {
                part.push(compact(&take_rows(&rows, &share.into())?)?);
                part.spill()?;
            }
        }
        Ok(parts)
    }

    /// Goes through the probe side once for each block of the build side that fits in memory.
    fn join_blocks(&self, build: Pile, probe: &Pile, output: &mut dyn Output) -> Result<()> {
        let (rules, mut batches) = (&*self.rules, build.drain().peekable());
        let mut probe_matched: Vec<Vec<bool>> = Vec::new();
        loop {
            let block = next_block(&mut batches, self.scratch.limit(), BYTES_A_ROW)?;
            let (table, is_last) = (&Table::new(&rules.sides[self.build].layout, block)?, batches.peek().is_none());
            let table_matched = &mut matched_so_far(rules, self.build, table);
            for (number, batch) in probe.iter().enumerate() {
                let batch = &self.admit(batch?)?;
                if number == probe_matched.len() {
                    probe_matched.push(self.unmatched(batch));
                }
                let batch_matched = &mut probe_matched[number];
                Probe { rules, build: self.build, table, batch, table_matched, batch_matched }.run(output)?;
                if is_last {
                    emit_lone(rules, 1 - self.build, batch, &std::mem::take(batch_matched), output)?;
                }
            }
            emit_lone(rules, self.build, &table.rows, table_matched, output)?;
            if is_last {
                return Ok(());
            }
        }
    }

    fn finish(&mut self, output: &mut dyn Output) -> Result<()> {
        match self.table.take() {
            Some(table) => emit_lone(&self.rules, self.build, &table.rows, &std::mem::take(&mut self.matched), output),
            None => {
                let (build, probe) = (self.piles[self.build].take(), self.piles[1 - self.build].take());
                self.join_piles(build, probe, 0, output)
            }
        }
    }
}

impl Operator for HashJoin {
    fn push(&mut self, side: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        if let Ok(owner) = tagged::kind(&batch).parse() {
            let table = self.shelf.as_ref().and_then(|shelf| shelf.get(owner));
            return self.probe(
                &*table.ok_or_else(|| Error::internal("a join's table was freed too soon"))?,
                batch,
                output,
            );
        }
        match self.table.clone() {
            Some(table) if side != self.build => self.probe(&table, batch, output),
            _ => self.wait(side, &batch),
        }
    }

    fn note_input(&mut self, side: usize, progress: Progress) {
        self.build_has_ended |= side == self.build && progress.has_ended();
    }

    fn advance(&mut self, progress: Progress, output: &mut dyn Output) -> Result<Progress> {
        let fits = self.streams || table_bytes(&self.piles[self.build]) <= self.scratch.limit();
        if self.build_has_ended && self.table.is_none() && self.shelf.is_some() && fits {
            self.make_table(output)?;
        }
        if let Some(shelf) = self.shelf.take_if(|_| progress.has_ended()) {
            shelf.leave();
            self.finish(output)?;
        }
        let is_waiting = !progress.has_ended() && (self.table.is_none() || self.rules.kind.tracks(self.build));
        Ok(if is_waiting { Progress { watermark: BEGINNING, idle: false, ..progress } } else { progress })
    }

    fn state_bytes(&self) -> usize {
        self.piles.iter().map(|pile| pile.held_bytes).sum::<usize>()
            + self.table.as_ref().map_or(0, |table| table.bytes())
    }

    fn snapshot(&mut self, output: &mut dyn Output) -> Result<()> {
        output.emit(0, tagged::single(WORKER, (self.worker.index, self.worker.count))?)?;
        if let Some(table) = &self.table {
            let mut columns = table.rows.columns().to_vec();
            if let Some(column) = self.rules.sides[self.build].matched {
                columns[column] = Arc::new(BooleanArray::from(self.matched.clone()));
            }
            let rows = assemble(table.rows.schema_ref(), columns, table.rows.num_rows())?;
            slices(&rows).try_for_each(|slice| output.emit(0, tagged::tag(slice, SIDES[self.build])?))?;
        }
        for (pile, side) in self.piles.iter().zip(SIDES) {
            pile.iter().try_for_each(|batch| output.emit(0, tagged::tag(batch?, side)?))?;
        }
        Ok(())
    }

    fn restore(&mut self, batch: &RecordBatch) -> Result<()> {
        let Some(side) = SIDES.iter().position(|side| *side == tagged::kind(batch)) else {
            self.restored_from.push(tagged::from_single(batch)?);
            return Ok(());
        };
        let batch = &tagged::tag(batch.clone(), "")?;
        let is_own = match self.restored_from[..] {
            _ if !self.broadcast => {
                return self
                    .wait(side, &keep_own(batch, &self.rules.sides[side].layout.keyer.keys(batch)?, self.worker)?);
            }
            // Every worker had the same copy, and rows that were on no key's worker go to one heir.
            _ if side == self.build => self.restored_from.len() == 1,
            [.., (index, count)] => {
                crate::relational::heir(Worker { index, count }, self.worker.count) == self.worker.index
            }
            [] => false,
        };
        if is_own { self.wait(side, batch) } else { Ok(()) }
    }
}
