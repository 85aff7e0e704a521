//! The long tail of SQL aggregates, which are DataFusion's.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat, take};
use datafusion_common::{Result as Outcome, ScalarValue};
use datafusion_expr::Accumulator;
use hashbrown::HashSet;
use penstock_expr::{Aggregate, from_datafusion};
use penstock_plan::Result;
use penstock_values::{canonical_type, convert, frames};

use super::{Factory, Slot, States, tuples};

/// A call of an accumulator costs as much as dozens of rows, so rows wait until there are this many for each group.
const RUN_ROWS: usize = 128;
/// Or until they take the first of these, which no budget need count, and the second for each group.
const PENDING_BYTES: (usize, usize) = (1 << 20, 256);

/// An aggregate of rows that are never taken back.
pub fn factory(aggregate: Aggregate) -> Factory {
    Arc::new(move || {
        let (aggregate, blank_bytes) = (aggregate.clone(), aggregate.accumulator()?.size());
        Ok(Box::new(Foreign { aggregate, groups: Vec::new(), bytes: 0, blank_bytes, pending: Pending::default() }))
    })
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

/// One group's state. Reading an accumulator's may empty it, so what was read stands for it until it is next needed.
#[derive(Default)]
enum Group {
    #[default]
    Empty,
    Live(Box<dyn Accumulator>),
    Read(Box<[ScalarValue]>),
}

impl Group {
    fn bytes(&self) -> usize {
        match self {
            Self::Empty => 0,
            Self::Live(accumulator) => accumulator.size(),
            Self::Read(state) => state.iter().map(ScalarValue::size).sum(),
        }
    }
}

/// Rows that no accumulator has had yet.
#[derive(Default)]
struct Pending {
    arguments: Vec<Vec<ArrayRef>>,
    slots: Vec<Slot>,
    bytes: usize,
}

/// The slot of a pending row whose group has been emptied since.
const NO_SLOT: Slot = Slot::MAX;

struct Foreign {
    aggregate: Aggregate,
    groups: Vec<Group>,
    bytes: usize,
    /// The least that a group will take, once its rows are no longer pending.
    blank_bytes: usize,
    pending: Pending,
}

fn arrays(state: &[ScalarValue]) -> Result<Vec<ArrayRef>> {
    state.iter().map(|value| value.to_array().map_err(from_datafusion)).collect()
}

/// The places of the rows that have a slot, by slot and then by place. It sorts by a few bits of the slot at a time.
fn by_slot(slots: &[Slot]) -> Vec<u32> {
    const BITS: usize = 11;
    let mut places: Vec<u32> = (0..slots.len() as u32).filter(|&place| slots[place as usize] != NO_SLOT).collect();
    let used_bits = places.iter().fold(0, |bits, &place| bits | slots[place as usize]).checked_ilog2();
    let mut sorted = vec![0; places.len()];
    for shift in (0..used_bits.map_or(0, |highest| highest + 1)).step_by(BITS) {
        let digit = |place: u32| (slots[place as usize] >> shift) as usize % (1 << BITS);
        let mut ends = [0; 1 << BITS];
        places.iter().for_each(|&place| ends[digit(place)] += 1);
        (1..ends.len()).for_each(|digit| ends[digit] += ends[digit - 1]);
        for &place in places.iter().rev() {
            ends[digit(place)] -= 1;
            sorted[ends[digit(place)]] = place;
        }
        std::mem::swap(&mut places, &mut sorted);
    }
    places
}

impl Foreign {
    fn take(&mut self, slot: Slot) -> Group {
        let group = std::mem::take(&mut self.groups[slot as usize]);
        self.bytes = self.bytes.saturating_sub(group.bytes());
        group
    }

    fn put(&mut self, slot: Slot, group: Group) {
        self.bytes += group.bytes();
        self.groups[slot as usize] = group;
    }

    fn revive(&self, state: &[ScalarValue]) -> Result<Box<dyn Accumulator>> {
        let mut accumulator = self.aggregate.accumulator()?;
        accumulator.merge_batch(&arrays(state)?).map_err(from_datafusion)?;
        Ok(accumulator)
    }

    fn take_accumulator(&mut self, slot: Slot) -> Result<Box<dyn Accumulator>> {
        match self.take(slot) {
            Group::Empty => self.aggregate.accumulator(),
            Group::Live(accumulator) => Ok(accumulator),
            Group::Read(state) => self.revive(&state),
        }
    }

    fn change(&mut self, slot: Slot, change: impl FnOnce(&mut dyn Accumulator) -> Outcome<()>) -> Result<()> {
        let mut accumulator = self.take_accumulator(slot)?;
        change(&mut *accumulator).map_err(from_datafusion)?;
        self.put(slot, Group::Live(accumulator));
        Ok(())
    }

    fn state(&mut self, slot: Slot) -> Result<Vec<ScalarValue>> {
        if let Group::Read(state) = &self.groups[slot as usize] {
            return Ok(state.to_vec());
        }
        let state = self.take_accumulator(slot)?.state().map_err(from_datafusion)?;
        self.put(slot, Group::Read(state[..].into()));
        Ok(state)
    }

    fn catch_up(&mut self) -> Result<()> {
        let Pending { arguments, slots, .. } = std::mem::take(&mut self.pending);
        let Some(width) = arguments.first().map(Vec::len) else { return Ok(()) };
        let places = UInt32Array::from(by_slot(&slots));
        let sorted = |column: usize| {
            let parts: Vec<&dyn Array> = arguments.iter().map(|batch| batch[column].as_ref()).collect();
            Ok(take(&concat(&parts)?, &places, None)?)
        };
        let (arguments, mut start) = ((0..width).map(sorted).collect::<Result<Vec<_>>>()?, 0);
        for run in places.values().chunk_by(|&one, &other| slots[one as usize] == slots[other as usize]) {
            let rows = slices(&arguments, start, run.len());
            self.change(slots[run[0] as usize], |accumulator| accumulator.update_batch(&rows))?;
            start += run.len();
        }
        Ok(())
    }
}

impl States for Foreign {
    fn grow(&mut self, limit: usize) {
        self.groups.resize_with(limit, Group::default);
    }

    fn update(&mut self, arguments: &[ArrayRef], slots: &[Slot], _: Option<&BooleanBuffer>) -> Result<()> {
        let arguments = arguments.iter().map(frames::compact).collect::<Result<Vec<_>, _>>()?;
        self.pending.bytes += size_of_val(slots) + arguments.iter().map(Array::get_buffer_memory_size).sum::<usize>();
        self.pending.arguments.push(arguments);
        self.pending.slots.extend(slots);
        let is_enough = self.pending.slots.len() >= RUN_ROWS * self.groups.len();
        let is_full = self.pending.bytes > PENDING_BYTES.0 + PENDING_BYTES.1 * self.groups.len();
        if is_enough || is_full { self.catch_up() } else { Ok(()) }
    }

    fn merge(&mut self, pairs: &[(Slot, Slot)], _consume: bool) -> Result<()> {
        for &(from, into) in pairs {
            self.catch_up()?;
            let state = arrays(&self.state(from)?)?;
            self.change(into, |accumulator| accumulator.merge_batch(&state))?;
        }
        Ok(())
    }

    fn save(&mut self, slots: &[Slot]) -> Result<ArrayRef> {
        self.catch_up()?;
        let states = slots.iter().map(|&slot| self.state(slot)).collect::<Result<Vec<_>>>()?;
        let column = |column: usize| ScalarValue::iter_to_array(states.iter().map(|state| state[column].clone()));
        let columns = (0..states.first().map_or(0, Vec::len)).map(column).collect::<Outcome<_>>();
        tuples(columns.map_err(from_datafusion)?, slots.len())
    }

    fn absorb(&mut self, saved: &ArrayRef, slots: &[Slot]) -> Result<()> {
        let state = |row| slices(saved.as_struct().columns(), row, 1);
        let mut rows = slots.iter().enumerate();
        rows.try_for_each(|(row, &slot)| self.change(slot, |accumulator| accumulator.merge_batch(&state(row))))
    }

    fn evaluate(&mut self, slots: &[Slot]) -> Result<ArrayRef> {
        self.catch_up()?;
        let states = slots.iter().map(|&slot| self.state(slot)).collect::<Result<Vec<_>>>()?;
        results(&self.aggregate, states.iter().map(|state| self.revive(state)?.evaluate().map_err(from_datafusion)))
    }

    fn finish(&mut self, slots: &[Slot]) -> Result<ArrayRef> {
        self.catch_up()?;
        let aggregate = self.aggregate.clone();
        results(&aggregate, slots.iter().map(|&slot| self.take_accumulator(slot)?.evaluate().map_err(from_datafusion)))
    }

    fn clear(&mut self, slots: &[Slot]) {
        slots.iter().for_each(|&slot| drop(self.take(slot)));
        if !slots.is_empty() && !self.pending.slots.is_empty() {
            let cleared: HashSet<&Slot> = slots.iter().collect();
            self.pending.slots.iter_mut().filter(|slot| cleared.contains(&**slot)).for_each(|slot| *slot = NO_SLOT);
        }
    }

    fn bytes(&self, live: usize) -> usize {
        let accumulators = self.bytes.max(live * self.blank_bytes);
        live * size_of::<Group>() + accumulators + self.pending.bytes.saturating_sub(PENDING_BYTES.0)
    }
}
