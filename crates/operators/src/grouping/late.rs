//! The cold path: rows that come after one of their windows has closed.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{Field, Fields};
use penstock_model::{Micros, Window, Windowing};
use penstock_plan::{Hidden, Output, Result, Shape, hidden, types};

use super::cells::carried_windows;
use super::recipe::Recipe;
use crate::select::keep_rows;
use crate::time::{window_objects, window_type};

const PORT: usize = 1;
const MISSED_WINDOWS: &str = "missed_windows";

/// The input's rows, unwindowed, with the windows that each missed. Rows that are being backfilled have that field
/// already, and it is replaced.
pub fn shape(input: &Shape) -> Shape {
    let kept = input.fields.iter().filter(|field| field.name() != MISSED_WINDOWS).cloned();
    let fields: Fields = kept.chain([types::field(MISSED_WINDOWS, types::list(window_type())).into()]).collect();
    Shape { fields, windowing: Windowing::default(), in_windows: false, in_panes: false, ..input.clone() }
}

/// Emits the rows that miss any window, given that those ending by `line` have closed. Gives the rows that still
/// have an open one.
pub fn divert(recipe: &Recipe, rows: &RecordBatch, line: Micros, output: &mut dyn Output) -> Result<RecordBatch> {
    let (mut missed, mut counts, mut has_open) = (Vec::new(), Vec::new(), Vec::new());
    let mut judge = |windows: &mut dyn Iterator<Item = Window>| {
        let (before, mut is_open) = (missed.len(), false);
        missed.extend(windows.take_while(|window| {
            is_open = window.end > line;
            !is_open
        }));
        counts.push(missed.len() - before);
        has_open.push(is_open);
    };
    match recipe.assigner() {
        Some(function) => Hidden::Time.instants(rows)?.iter().for_each(|&time| judge(&mut function.windows_of(time))),
        None => carried_windows(rows)?.for_each(|window| judge(&mut std::iter::once(window))),
    }
    if !missed.is_empty() {
        let late = keep_rows(rows, |row| counts[row] > 0)?;
        let offsets = OffsetBuffer::from_lengths(counts.iter().copied().filter(|&count| count > 0));
        let windows: ArrayRef = Arc::new(ListArray::try_new(
            Field::new_list_field(window_type(), true).into(),
            offsets,
            window_objects(&missed),
            None,
        )?);
        let columns =
            recipe.late.select(&late).filter(|(name, _)| *name != MISSED_WINDOWS).chain([(MISSED_WINDOWS, windows)]);
        output.emit(PORT, hidden::batch(late.num_rows(), columns)?)?;
    }
    keep_rows(rows, |row| has_open[row])
}
