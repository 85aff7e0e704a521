//! Which write of a key is the last, for the sinks that upsert. Checkpoints hold ranks, so they must not change.

use arrow::array::{AsArray, RecordBatch, UInt64Array};

use crate::{Flow, Hidden, Result, Shape};

/// How many bits of a step's number count those of one run.
const STEP_BITS: u32 = 40;

/// The order of a collection's changes. Those of one major rank happen at once, so that a retraction cancels an equal
/// write; of the writes that are left, the one with the greatest minor rank wins.
#[derive(Clone, Copy)]
pub struct Ranking {
    /// The step comes first. In a batch, and for rows that know their place, it is only chance.
    by_step: bool,
    /// The column that gives the minor rank.
    pub minor: Option<Hidden>,
}

impl Ranking {
    /// That of rows of this shape.
    pub fn of(shape: &Shape) -> Self {
        Self {
            by_step: shape.retracts || (!shape.ordered && shape.flow != Flow::Batch),
            minor: [Hidden::Order, Hidden::Time].into_iter().find(|hidden| shape.has(*hidden)),
        }
    }

    /// What a writer counts its steps on from: the same on every worker, and greater in a run that resumes this one.
    pub fn first_step(epoch: u64) -> u64 {
        epoch << STEP_BITS
    }

    /// The major rank of a step's rows.
    pub fn major(self, step: u64) -> u64 {
        if self.by_step { step } else { 0 }
    }

    /// The minor rank of each row.
    pub fn minors(self, batch: &RecordBatch) -> Result<UInt64Array> {
        Ok(match self.minor {
            Some(Hidden::Time) => {
                UInt64Array::from_iter_values(Hidden::Time.instants(batch)?.iter().map(|time| time.abs_diff(i64::MIN)))
            }
            Some(order) => order.of(batch)?.as_primitive().clone(),
            None => UInt64Array::from_value(0, batch.num_rows()),
        })
    }
}
