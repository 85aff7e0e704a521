//! The order in which changes apply, as columns of the files that hold them. Checkpoints refer to those files, so the
//! columns' names and meanings must not change.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt64Array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, FieldRef, Fields};
use penstock_plan::{Error, Hidden, Ranking, Result, types};

/// Changes that are equal in this happen at once, so that a retraction cancels an equal write.
pub const MAJOR: &str = "\0major";
/// Of the writes that happen at once, the one that is greatest in this wins.
pub const MINOR: &str = "\0minor";
pub const RETRACTION: &str = "\0retraction";
/// Whether equal ranks are settled by the rows' values, because the order that they came in is chance.
pub const TIEBREAK: &str = "\0tiebreak";

pub fn fields() -> Fields {
    let (number, flag) = (DataType::UInt64, DataType::Boolean);
    let columns = [(MAJOR, &number), (MINOR, &number), (RETRACTION, &flag), (TIEBREAK, &flag)];
    columns.into_iter().map(|(name, data_type)| types::field(name, data_type.clone())).collect()
}

/// The columns of a file of changes to rows of `own`.
pub fn change_fields(own: &Fields, key: &[String]) -> Result<Fields> {
    // Equal maps need not list their entries in one order.
    let is_map = |field: &&FieldRef| matches!(field.data_type(), DataType::Map(..));
    if let Some(field) = own.iter().filter(is_map).find(|field| key.contains(field.name())) {
        let error =
            Error::pipeline(format!("`{}` is {}, which can't be a key", field.name(), types::name(field.data_type())));
        return Err(error.with_help("use its values as fields of their own").about(field.name()));
    }
    super::converter(own)?;
    Ok(own.iter().chain(&fields()).cloned().collect())
}

/// The columns of [`fields`] for rows of this step.
pub fn change_columns(
    ranking: Ranking,
    retracts: bool,
    batch: &RecordBatch,
    step: u64,
) -> Result<[(String, ArrayRef); 4]> {
    let rows = batch.num_rows();
    let flag = |value| -> ArrayRef {
        Arc::new(BooleanArray::from(if value { BooleanBuffer::new_set(rows) } else { BooleanBuffer::new_unset(rows) }))
    };
    let retractions = if retracts { Hidden::Retraction.of(batch)?.clone() } else { flag(false) };
    Ok([
        (MAJOR.into(), Arc::new(UInt64Array::from_value(ranking.major(step), rows))),
        (MINOR.into(), Arc::new(ranking.minors(batch)?)),
        (RETRACTION.into(), retractions),
        (TIEBREAK.into(), flag(ranking.minor != Some(Hidden::Order))),
    ])
}
