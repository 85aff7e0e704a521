//! Leaves out the changes that cancel within a step.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::FieldRef;
use penstock_plan::{Hidden, Output, Result, types};

use crate::keys::{KeyCodec, KeyId, KeyTable};
use crate::select::keep_rows;

/// A column that is the same in every row.
pub fn flags(rows: usize, flag: bool) -> ArrayRef {
    Arc::new(BooleanArray::from(if flag { BooleanBuffer::new_set(rows) } else { BooleanBuffer::new_unset(rows) }))
}

/// A step's output, held until the step ends.
#[derive(Default)]
pub struct Net {
    /// Rows, the columns that tell them apart, and whether they are retractions.
    changes: Vec<(RecordBatch, Vec<ArrayRef>, bool)>,
}

impl Net {
    /// Takes rows that are all retractions or all not. They cancel only rows with the same `keys`, so that what cancels
    /// does not depend on which keys share a worker.
    pub fn push(&mut self, batch: RecordBatch, mut keys: Vec<ArrayRef>) -> Result<()> {
        if batch.num_rows() > 0 {
            let is_retraction = Hidden::Retraction.of(&batch)?.as_boolean().value(0);
            let named = batch.schema_ref().fields().iter().zip(batch.columns());
            let compared = named.filter(|(field, _)| {
                ![Hidden::Retraction.name(), Hidden::Pane.name()].contains(&field.name().as_str())
            });
            keys.extend(compared.map(|(_, column)| column.clone()));
            self.changes.push((batch, keys, is_retraction));
        }
        Ok(())
    }

    /// Emits what is left: retractions first.
    pub fn flush(&mut self, output: &mut dyn Output) -> Result<()> {
        let mut changes = std::mem::take(&mut self.changes);
        changes.sort_by_key(|(.., is_retraction)| !is_retraction);
        let (Some((_, columns, true)), Some((.., false))) = (changes.first(), changes.last()) else {
            return changes.into_iter().try_for_each(|(batch, ..)| output.emit(0, batch));
        };
        let fields: Vec<FieldRef> =
            columns.iter().map(|column| types::field("", column.data_type().clone()).into()).collect();
        let (codec, mut table) = (KeyCodec::new(&fields)?, KeyTable::default());
        // For each distinct row, how many of its retractions nothing has cancelled.
        let mut owed: Vec<usize> = Vec::new();
        let mut retractions: Vec<(RecordBatch, Vec<KeyId>)> = Vec::new();
        let mut additions = Vec::new();
        for (batch, columns, is_retraction) in changes {
            let keys = codec.encode(&columns, batch.num_rows())?;
            if is_retraction {
                let ids = table.intern(&keys);
                owed.resize(table.id_limit(), 0);
                ids.iter().for_each(|&id| owed[id as usize] += 1);
                retractions.push((batch, ids));
            } else {
                let ids = table.find(&keys);
                additions.push(keep_rows(&batch, |row| !pay(&mut owed, ids[row]))?);
            }
        }
        for (batch, ids) in retractions {
            output.emit(0, keep_rows(&batch, |row| pay(&mut owed, ids[row]))?)?;
        }
        additions.into_iter().try_for_each(|batch| output.emit(0, batch))
    }
}

/// Takes one from a count, if there is one to take.
fn pay(owed: &mut [usize], id: KeyId) -> bool {
    owed.get_mut(id as usize).filter(|count| **count > 0).map(|count| *count -= 1).is_some()
}
