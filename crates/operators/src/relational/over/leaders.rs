//! Thins a batch out before the exchange, where only the first ranks of each partition are wanted.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use penstock_plan::Result;

use super::Rules;
use crate::places::sorted_places;
use crate::relational::pile::{compact, weight};
use crate::select::{keep_rows, take_rows};

/// As much as is sorted within the processor's cache.
const MOST_BYTES: usize = 1 << 20;
/// If thinning keeps more than half, so many times as many rows go straight through before it is tried again.
const PAUSE_FACTOR: usize = 30;

/// Rows that have yet to be thinned. One that is outranked among these is outranked among all.
#[derive(Default)]
pub struct Leaders {
    held: Vec<RecordBatch>,
    bytes: usize,
    bypass: usize,
}

impl Leaders {
    /// Takes narrow rows, and gives any that are to be sent.
    pub fn push(&mut self, rules: &Rules, batch: RecordBatch) -> Result<Option<RecordBatch>> {
        if self.bypass > 0 {
            self.bypass = self.bypass.saturating_sub(batch.num_rows());
            return Ok(Some(batch));
        }
        let batch = compact(&batch)?;
        self.bytes += weight(&batch);
        self.held.push(batch);
        if self.bytes > MOST_BYTES { self.flush(rules) } else { Ok(None) }
    }

    pub fn flush(&mut self, rules: &Rules) -> Result<Option<RecordBatch>> {
        let held = std::mem::take(self).held;
        let Some(first) = held.first() else { return Ok(None) };
        let all = concat_batches(first.schema_ref(), &held)?;
        let sorted = take_rows(&all, &sorted_places(&rules.order.keys(&all)?))?;
        let ranks = rules.evaluate(sorted.num_rows(), &|column| Ok(sorted.column(column).clone()))?;
        let leads = Rules::is_ranked(&ranks, sorted.num_rows(), rules.kept.as_ref().map(|kept| 0..kept.end));
        if leads.count_set_bits() > all.num_rows() / 2 {
            self.bypass = all.num_rows() * PAUSE_FACTOR;
        }
        compact(&keep_rows(&sorted, |row| leads.value(row))?).map(Some)
    }
}
