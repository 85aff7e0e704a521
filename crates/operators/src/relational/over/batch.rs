//! Window functions on a batch: one sort, which may spill, cut where partitions end.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat_batches;
use penstock_plan::{Budget, Operator, Output, Progress, Result, Worker};

use super::Rules;
use super::frames::runs;
use crate::keys::keep_own;
use crate::relational::pile::compact;
use crate::relational::sorter::Sorter;

pub struct BatchOver {
    rules: Arc<Rules>,
    worker: Worker,
    sorter: Sorter,
}

impl BatchOver {
    pub fn new(rules: Arc<Rules>, worker: Worker, budget: Option<&Budget>) -> Self {
        Self { sorter: Sorter::new(rules.order.clone(), budget), rules, worker }
    }
}

impl Rules {
    /// Emits all the sorter's rows, with their values.
    pub(super) fn finish(&self, sorter: &mut Sorter, output: &mut dyn Output) -> Result<()> {
        if self.calls.is_empty() {
            return sorter.drain(&mut |batch| self.emit(&batch, &[], |_| true, output));
        }
        // Rows of which the last partition may not be whole.
        let mut open: Vec<RecordBatch> = Vec::new();
        sorter.drain(&mut |batch| {
            let keys: Vec<ArrayRef> =
                self.layout.keyer.columns.iter().map(|&column| batch.column(column).clone()).collect();
            let last = runs(&keys, batch.num_rows())?.last().map_or(0, |last| last.start);
            if last > 0 {
                open.push(batch.slice(0, last));
                self.emit_whole(std::mem::take(&mut open), output)?;
            }
            open.push(compact(&batch.slice(last, batch.num_rows() - last))?);
            // Partitions may happen to end just where slices do, or each be longer than a slice.
            if let [.., before, after] = &open[..]
                && self.sorted_keys_differ(before, after)?
            {
                let rest = open.split_off(open.len() - 1);
                self.emit_whole(std::mem::replace(&mut open, rest), output)?;
            }
            Ok(())
        })?;
        self.emit_whole(open, output)
    }

    fn sorted_keys_differ(&self, before: &RecordBatch, after: &RecordBatch) -> Result<bool> {
        let pair = concat_batches(before.schema_ref(), &[before.slice(0, 1), after.slice(0, 1)])?;
        Ok(runs(pair.project(&self.layout.keyer.columns)?.columns(), 2)?.len() > 1)
    }

    fn emit_whole(&self, batches: Vec<RecordBatch>, output: &mut dyn Output) -> Result<()> {
        let Some(first) = batches.first() else { return Ok(()) };
        let rows = concat_batches(first.schema_ref(), &batches)?;
        drop(batches);
        let values = self.evaluate(rows.num_rows(), &|column| Ok(rows.column(column).clone()))?;
        self.emit(&rows, &values, |_| true, output)
    }
}

impl Operator for BatchOver {
    fn push(&mut self, _: usize, batch: RecordBatch, _: &mut dyn Output) -> Result<()> {
        self.sorter.push(&batch)
    }

    fn advance(&mut self, progress: Progress, output: &mut dyn Output) -> Result<Progress> {
        if progress.has_ended() {
            self.rules.finish(&mut self.sorter, output)?;
        }
        Ok(progress)
    }

    fn state_bytes(&self) -> usize {
        self.sorter.bytes()
    }

    fn snapshot(&mut self, output: &mut dyn Output) -> Result<()> {
        self.sorter.save(&mut |batch| output.emit(0, batch))
    }

    fn restore(&mut self, batch: &RecordBatch) -> Result<()> {
        self.sorter.push(&keep_own(batch, &self.rules.layout.keyer.keys(batch)?, self.worker)?)
    }
}
