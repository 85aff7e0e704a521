//! Sources whose rows are spelled out in the pipeline.

mod create;
mod test_stream;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use penstock_plan::{BATCH_ROWS, Demand, Hidden, Output, Result, hidden};

pub use create::Create;
pub use test_stream::{TestEvent, TestStream};

/// The columns of `rows` that `demand` asks for, among them their order and the `extra` ones.
fn demanded(rows: &RecordBatch, extra: Option<(Hidden, ArrayRef)>, demand: &Demand) -> Result<RecordBatch> {
    let order: ArrayRef = Arc::new(UInt64Array::from_iter_values(0..rows.num_rows() as u64));
    let hidden = extra.into_iter().chain([(Hidden::Order, order)]).map(|(hidden, column)| (hidden.name(), column));
    let mut columns: Vec<_> = demand.select(rows).collect();
    for (name, column) in hidden.filter(|(name, _)| demand.has(name)) {
        columns.push((name, column));
    }
    hidden::batch(rows.num_rows(), columns)
}

fn emit(rows: &RecordBatch, range: Range<usize>, output: &mut dyn Output) -> Result<()> {
    let end = range.end;
    range.step_by(BATCH_ROWS).try_for_each(|start| output.emit(0, rows.slice(start, BATCH_ROWS.min(end - start))))
}
