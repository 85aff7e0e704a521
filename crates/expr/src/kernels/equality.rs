//! Whether text is one of a few constants, judged by its views.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, make_view};
use arrow::buffer::BooleanBuffer;

use super::INLINE;

/// Each value `IN` some constants.
pub fn is_any_text(values: &ArrayRef, constants: &[String]) -> ArrayRef {
    let texts = values.as_string_view();
    let (views, rows) = (&texts.views()[..], texts.len());
    let equal = constants.iter().map(|constant| {
        let wanted = make_view(constant.as_bytes(), 0, 0);
        if constant.len() <= INLINE {
            return BooleanBuffer::collect_bool(rows, |row| views[row] == wanted);
        }
        // The low half of a view is its length and its first four bytes.
        BooleanBuffer::collect_bool(rows, |row| views[row] as u64 == wanted as u64 && texts.value(row) == constant)
    });
    let any = equal.reduce(|one, other| &one | &other).unwrap_or_else(|| BooleanBuffer::new_unset(rows));
    Arc::new(BooleanArray::new(any, texts.nulls().cloned()))
}
