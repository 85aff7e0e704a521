//! The transforms that take each row by itself.
//!
//! Each computes and copies only the columns that later steps read, and treats a retraction as any other row.

mod assert_equal;
mod changelog;
mod computed;
mod errors;
mod explode;
mod filter;
mod flatten;
mod guard;
mod log;
mod map;
mod number;
mod partition;
mod reshuffle;
mod strip;
#[cfg(test)]
mod testing;
mod threshold;
pub mod validate;

pub use assert_equal::AssertEqual;
pub use changelog::ToChangelog;
pub use computed::Computed;
pub use errors::{ErrorOutput, Fallible, Screen};
pub use explode::Explode;
pub use filter::Filter;
pub use flatten::Flatten;
pub(crate) use guard::guard;
pub use log::{LogForTesting, LogLevel};
pub use map::MapToFields;
pub use number::Number;
pub use partition::Partition;
pub use reshuffle::Reshuffle;
pub use strip::StripErrorMetadata;
pub use threshold::{Counted, Threshold};
pub use validate::ValidateWithSchema;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use penstock_expr::Expr;
use penstock_plan::{Demand, Error, Hidden, Result, Shape, Use, hidden};

/// Refuses an expression that could give a retraction another value than it gave the row.
fn check_repeatable(input: &Shape, expr: &Expr) -> Result<()> {
    if input.retracts && expr.is_volatile() {
        let error = Error::pipeline(format!("`{expr:#}` changes from call to call, so it can't follow retractions"));
        return Err(error
            .with_help("compute it before the grouping, or after `ToChangelog`")
            .about(format!("{expr:#}")));
    }
    Ok(())
}

/// A batch of `rows` rows, of each demanded column of `batch` as `rearrange` gives it.
fn rearranged(
    batch: &RecordBatch,
    demand: &Demand,
    rows: usize,
    rearrange: impl Fn(&ArrayRef) -> Result<ArrayRef>,
) -> Result<RecordBatch> {
    let columns = demand.select(batch).map(|(name, column)| Ok((name, rearrange(&column)?)));
    hidden::batch(rows, columns.collect::<Result<Vec<_>>>()?)
}

/// Whether each row of a collection of `shape` takes another back.
fn retractions(shape: &Shape, batch: &RecordBatch) -> Result<BooleanArray> {
    if shape.retracts {
        return Ok(Hidden::Retraction.of(batch)?.as_boolean().clone());
    }
    Ok(BooleanBuffer::new_unset(batch.num_rows()).into())
}

/// What a step that looks at whole rows reads.
fn whole_rows(shape: &Shape) -> Demand {
    let mut demand = Demand::visible(shape);
    demand.add(Hidden::Retraction.name(), Use::Carried);
    demand.within(shape)
}
