//! Functions from columns to a column, for the operations whose meaning or speed is particular to Penstock.

pub mod any;
mod case;
mod cast;
mod decimals;
mod equality;
mod numbers;
pub mod split;
pub mod times;

pub use case::{Case, change_case};
pub use cast::{OnFailure, cast, respell};
pub use decimals::{short_arithmetic, within_digits};
pub use equality::is_any_text;
pub use numbers::{
    EXACT, Number, arithmetic, arithmetic_error, compare_numbers, exact_floats, mixed_arithmetic, repeat_lengths, shift,
};

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, Int64Type};
use penstock_plan::{Result, types};

/// The longest text that a view holds in itself.
const INLINE: usize = 12;

/// The rows that are true and not null.
pub fn is_true(values: &BooleanArray) -> BooleanBuffer {
    values.nulls().map_or_else(|| values.values().clone(), |valid| values.values() & valid.inner())
}

/// Python's `bool` of each value.
pub fn truthy(values: &ArrayRef) -> Result<ArrayRef> {
    let each = |test: &dyn Fn(usize) -> bool| BooleanBuffer::collect_bool(values.len(), test);
    let truth = match values.data_type() {
        DataType::Boolean => values.as_boolean().values().clone(),
        &types::TEXT => each(&|row| !values.as_string_view().value(row).is_empty()),
        &types::BYTES => each(&|row| !values.as_binary_view().value(row).is_empty()),
        &types::ANY => each(&|row| any::is_truthy(values.as_binary::<i64>().value(row))),
        DataType::List(_) => each(&|row| values.as_list::<i32>().value_length(row) > 0),
        DataType::Map(..) => each(&|row| values.as_map().value_length(row) > 0),
        number if number.is_numeric() => {
            return truthy(&arrow::compute::cast(
                &arrow::compute::cast(values, &DataType::Float64)?,
                &DataType::Boolean,
            )?);
        }
        _ => BooleanBuffer::new_set(values.len()),
    };
    Ok(Arc::new(BooleanArray::from(is_true(&BooleanArray::new(truth, values.logical_nulls())))))
}

/// Which of `length` items a position means: 1 is the first, and -1 the last.
fn item_index(position: i64, length: usize) -> Option<usize> {
    let index = if position < 0 { position + length as i64 } else { position - 1 };
    usize::try_from(index).ok().filter(|index| *index < length)
}

/// The item of each list at each position.
pub fn list_item(lists: &ArrayRef, positions: &ArrayRef) -> Result<ArrayRef> {
    let lists = lists.as_list::<i32>();
    let offsets = lists.value_offsets();
    let items = positions.as_primitive::<Int64Type>().iter().enumerate().map(|(row, position)| {
        let index = item_index(position.filter(|_| lists.is_valid(row))?, lists.value_length(row) as usize)?;
        Some(offsets[row] as u32 + index as u32)
    });
    Ok(take(lists.values(), &items.collect::<UInt32Array>(), None)?)
}
