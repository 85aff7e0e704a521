//! The long tail of SQL aggregates, which are DataFusion's.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StructArray, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat, take_arrays};
use datafusion_common::ScalarValue;
use datafusion_expr::Accumulator;
use penstock_expr::{Aggregate, from_datafusion};
use penstock_plan::{Result, types};
use penstock_values::{canonical_type, convert};

use super::{Factory, Slot, States};

/// What an accumulator is taken to weigh; asking each would cost a pass over all of them.
const ACCUMULATOR_BYTES: usize = 256;

/// An aggregate of rows that are never taken back.
pub fn factory(aggregate: Aggregate) -> Factory {
    Arc::new(move || Ok(Box::new(Foreign { aggregate: aggregate.clone(), accumulators: Vec::new() })))
}

/// Columns as one column of rows with numbered fields.
pub fn tuples(columns: Vec<ArrayRef>, rows: usize) -> Result<ArrayRef> {
    let fields =
        columns.iter().enumerate().map(|(place, column)| types::field(place.to_string(), column.data_type().clone()));
    Ok(Arc::new(StructArray::try_new_with_length(fields.collect(), columns, None, rows)?))
}

/// Aggregates each run of rows, given by its start and length.
pub fn evaluate_runs(
    aggregate: &Aggregate,
    arguments: &[ArrayRef],
    runs: impl Iterator<Item = (usize, usize)>,
) -> Result<ArrayRef> {
    let evaluate = |(start, length)| {
        let mut accumulator = aggregate.accumulator()?;
        if length > 0 {
            accumulator.update_batch(&slices(arguments, start, length)).map_err(from_datafusion)?;
        }
        accumulator.evaluate().map_err(from_datafusion)
    };
    results(aggregate, runs.map(evaluate))
}

fn slices(columns: &[ArrayRef], start: usize, length: usize) -> Vec<ArrayRef> {
    columns.iter().map(|column| column.slice(start, length)).collect()
}

fn results(aggregate: &Aggregate, values: impl Iterator<Item = Result<ScalarValue>>) -> Result<ArrayRef> {
    let values = ScalarValue::iter_to_array(values.collect::<Result<Vec<_>>>()?).map_err(from_datafusion)?;
    convert(&values, &canonical_type(aggregate.data_type()))
}

struct Foreign {
    aggregate: Aggregate,
    accumulators: Vec<Option<Box<dyn Accumulator>>>,
}

impl Foreign {
    fn accumulator(&mut self, slot: Slot) -> Result<&mut Box<dyn Accumulator>> {
        match &mut self.accumulators[slot as usize] {
            Some(accumulator) => Ok(accumulator),
            empty => Ok(empty.insert(self.aggregate.accumulator()?)),
        }
    }

    /// Reading an accumulator's state may empty it, so it is made again from what was read.
    fn state(&mut self, slot: Slot) -> Result<Vec<ArrayRef>> {
        let state = self.accumulator(slot)?.state().map_err(from_datafusion)?;
        let state = state.iter().map(ScalarValue::to_array).collect::<Result<Vec<_>, _>>().map_err(from_datafusion)?;
        self.accumulators[slot as usize] = None;
        self.merge_state(slot, &state)?;
        Ok(state)
    }

    fn merge_state(&mut self, slot: Slot, state: &[ArrayRef]) -> Result<()> {
        self.accumulator(slot)?.merge_batch(state).map_err(from_datafusion)
    }
}

impl States for Foreign {
    fn grow(&mut self, limit: usize) {
        self.accumulators.resize_with(limit, || None);
    }

    fn update(&mut self, arguments: &[ArrayRef], slots: &[Slot], _: Option<&BooleanBuffer>) -> Result<()> {
        let mut rows: Vec<(Slot, u32)> = slots.iter().copied().zip(0..).collect();
        rows.sort_unstable();
        let arguments = take_arrays(arguments, &UInt32Array::from_iter_values(rows.iter().map(|(_, row)| *row)), None)?;
        let mut start = 0;
        for run in rows.chunk_by(|one, other| one.0 == other.0) {
            self.accumulator(run[0].0)?.update_batch(&slices(&arguments, start, run.len())).map_err(from_datafusion)?;
            start += run.len();
        }
        Ok(())
    }

    fn merge(&mut self, pairs: &[(Slot, Slot)], _consume: bool) -> Result<()> {
        pairs.iter().try_for_each(|&(from, into)| self.state(from).and_then(|state| self.merge_state(into, &state)))
    }

    fn save(&mut self, slots: &[Slot]) -> Result<ArrayRef> {
        let states = slots.iter().map(|&slot| tuples(self.state(slot)?, 1)).collect::<Result<Vec<_>>>()?;
        Ok(concat(&states.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    }

    fn absorb(&mut self, saved: &ArrayRef, slots: &[Slot]) -> Result<()> {
        slots
            .iter()
            .enumerate()
            .try_for_each(|(row, &slot)| self.merge_state(slot, &slices(saved.as_struct().columns(), row, 1)))
    }

    fn evaluate(&mut self, slots: &[Slot]) -> Result<ArrayRef> {
        let aggregate = self.aggregate.clone();
        let evaluate = |&slot| {
            let mut copy = aggregate.accumulator()?;
            copy.merge_batch(&self.state(slot)?).and_then(|()| copy.evaluate()).map_err(from_datafusion)
        };
        results(&aggregate, slots.iter().map(evaluate))
    }

    fn clear(&mut self, slots: &[Slot]) {
        slots.iter().for_each(|&slot| self.accumulators[slot as usize] = None);
    }

    fn bytes(&self, live: usize) -> usize {
        live * ACCUMULATOR_BYTES
    }
}
