//! The order in which changes apply, as columns of the files that hold them. Checkpoints refer to those files, so the
//! columns' names and meanings must not change.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, UInt64Array};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, FieldRef, Fields};
use penstock_plan::{Demand, Error, Flow, Hidden, Result, Shape, Use, types};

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

/// What decides which write of a key is the last.
#[derive(Clone, Copy)]
pub struct Ranking {
    /// The step comes first. In a batch, and for rows that know their place, it is only chance.
    by_step: bool,
    /// What comes next.
    then: Option<Hidden>,
    retracts: bool,
}

impl Ranking {
    pub fn of(shape: &Shape) -> Self {
        Self {
            by_step: shape.retracts || (!shape.ordered && shape.flow != Flow::Batch),
            then: [Hidden::Order, Hidden::Time].into_iter().find(|hidden| shape.has(*hidden)),
            retracts: shape.retracts,
        }
    }

    pub fn add_to(self, demand: &mut Demand) {
        let read = self.then.into_iter().chain(self.retracts.then_some(Hidden::Retraction));
        read.for_each(|hidden| demand.add(hidden.name(), Use::Carried));
    }

    /// The columns of [`fields`] for rows of this step.
    pub fn columns(self, batch: &RecordBatch, step: u64) -> Result<[(String, ArrayRef); 4]> {
        let rows = batch.num_rows();
        let number = |value| -> ArrayRef { Arc::new(UInt64Array::from_value(value, rows)) };
        let flag = |value| -> ArrayRef {
            Arc::new(BooleanArray::from(if value {
                BooleanBuffer::new_set(rows)
            } else {
                BooleanBuffer::new_unset(rows)
            }))
        };
        let minor = match self.then {
            Some(Hidden::Time) => {
                let times = Hidden::Time.instants(batch)?.iter();
                Arc::new(UInt64Array::from_iter_values(times.map(|time| time.abs_diff(i64::MIN))))
            }
            Some(order) => order.of(batch)?.clone(),
            None => number(0),
        };
        let retraction = if self.retracts { Hidden::Retraction.of(batch)?.clone() } else { flag(false) };
        Ok([
            (MAJOR.into(), number(if self.by_step { step } else { 0 })),
            (MINOR.into(), minor),
            (RETRACTION.into(), retraction),
            (TIEBREAK.into(), flag(self.then != Some(Hidden::Order))),
        ])
    }
}
