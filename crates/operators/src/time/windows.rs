//! Windows as columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StructArray, UInt32Array};
use arrow::datatypes::{DataType, Fields};
use penstock_model::{Micros, Window, WindowFn};
use penstock_plan::{BATCH_ROWS, Hidden, Result, hidden, types};

use crate::select::take_rows;
use crate::tagged;

fn window_fields() -> Fields {
    ["start", "end"].into_iter().map(|bound| types::field(bound, types::timestamp())).collect()
}

/// The type of a window that a user sees.
pub fn window_type() -> DataType {
    DataType::Struct(window_fields())
}

fn bounds(windows: &[Window]) -> [ArrayRef; 2] {
    [windows.iter().map(|window| window.start).collect(), windows.iter().map(|window| window.end).collect()]
        .map(hidden::instants)
}

/// Windows as a column of [`window_type`].
pub fn window_objects(windows: &[Window]) -> ArrayRef {
    Arc::new(StructArray::new(window_fields(), bounds(windows).into(), None))
}

/// Gives `each` a copy of every row for each window of its time that ends after `line`, carrying that window.
pub fn spread_over_windows(
    batch: &RecordBatch,
    times: &[Micros],
    function: WindowFn,
    line: Micros,
    mut each: impl FnMut(RecordBatch) -> Result<()>,
) -> Result<()> {
    let names = [Hidden::WindowStart.name(), Hidden::WindowEnd.name()];
    let mut copies = times.iter().zip(0..).flat_map(|(&time, row)| {
        function.windows_of(time).filter(|window| window.end > line).map(move |window| (row, window))
    });
    loop {
        let (rows, windows): (Vec<u32>, Vec<Window>) = copies.by_ref().take(BATCH_ROWS).unzip();
        if rows.is_empty() {
            return Ok(());
        }
        let copied = take_rows(batch, &UInt32Array::from(rows))?;
        let columns = copied
            .schema_ref()
            .fields()
            .iter()
            .map(|field| field.name().as_str())
            .zip(copied.columns().iter().cloned());
        let columns = columns.filter(|(name, _)| !names.contains(name)).chain(names.into_iter().zip(bounds(&windows)));
        each(tagged::tag(hidden::batch(windows.len(), columns)?, tagged::kind(batch))?)?;
    }
}
