//! Picks rows out of batches, which may have no columns.

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::{concat_batches, take_arrays};
use arrow::row::{RowConverter, SortField};
use penstock_plan::{BATCH_ROWS, Hidden, Result};

use crate::places::sorted_places;

/// The rows at these places, in this order.
pub fn take_rows(batch: &RecordBatch, rows: &UInt32Array) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    Ok(RecordBatch::try_new_with_options(batch.schema(), take_arrays(batch.columns(), rows, None)?, &options)?)
}

/// The rows whose places pass `test`.
pub fn keep_rows(batch: &RecordBatch, mut test: impl FnMut(usize) -> bool) -> Result<RecordBatch> {
    let rows: UInt32Array = (0..batch.num_rows() as u32).filter(|&row| test(row as usize)).collect::<Vec<_>>().into();
    if rows.len() == batch.num_rows() { Ok(batch.clone()) } else { take_rows(batch, &rows) }
}

/// Gives `each` all the rows of `batches` in slices, by event time and then input order, as far as they have those.
/// Rows with no input order are ordered by their values, so that the result does not depend on how they came.
pub fn in_time_order(batches: Vec<RecordBatch>, mut each: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
    let Some(first) = batches.first() else { return Ok(()) };
    let all = concat_batches(first.schema_ref(), &batches)?;
    drop(batches);
    let [time, order] = [Hidden::Time, Hidden::Order].map(|hidden| all.column_by_name(hidden.name()));
    let ties = order.map_or(all.columns(), std::slice::from_ref);
    let columns: Vec<ArrayRef> = time.into_iter().chain(ties).cloned().collect();
    let rows = RowConverter::new(columns.iter().map(|column| SortField::new(column.data_type().clone())).collect())?
        .convert_columns(&columns)?;
    let places = sorted_places(&rows);
    drop(rows);
    places.values().chunks(BATCH_ROWS).try_for_each(|places| each(take_rows(&all, &places.to_vec().into())?))
}
