//! Aggregate functions, each keeping the states of many groups side by side.

mod bag;
mod combiner;
mod contents;
mod exact_sum;
mod fold;
mod foreign;
mod mixed;
mod numbers;
mod texts;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, ListArray, StructArray};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use arrow::datatypes::Field;
use penstock_plan::{Error, Result, types};

pub use combiner::Combiner;
pub(crate) use combiner::{Argument, Measure};
pub use exact_sum::ExactSum;

/// The place of one group's state.
pub type Slot = u32;

/// Makes the empty states of one aggregate, for one worker.
pub type Factory = Arc<dyn Fn() -> Result<Box<dyn States>> + Send + Sync>;

/// One aggregate's state for every slot. Each call names the slots that it works on, so the groups can be added to,
/// read and dropped in any order.
pub trait States {
    /// Makes room for slots below `limit`; new ones are empty.
    fn grow(&mut self, limit: usize);

    /// Adds row `i` of the arguments to `slots[i]`, or takes it back if it is a retraction.
    fn update(&mut self, arguments: &[ArrayRef], slots: &[Slot], retractions: Option<&BooleanBuffer>) -> Result<()>;

    /// Adds the first slot of each pair to the second, in order. With `consume`, the first is left as anything.
    fn merge(&mut self, pairs: &[(Slot, Slot)], consume: bool) -> Result<()>;

    /// These slots' states as a column, for another worker or a snapshot.
    fn save(&mut self, slots: &[Slot]) -> Result<ArrayRef>;

    /// Adds row `i` of a saved column to `slots[i]`.
    fn absorb(&mut self, saved: &ArrayRef, slots: &[Slot]) -> Result<()>;

    /// These slots' results. Their states stay as they are.
    fn evaluate(&mut self, slots: &[Slot]) -> Result<ArrayRef>;

    /// The same, for slots that are not read again and may be left as anything.
    fn finish(&mut self, slots: &[Slot]) -> Result<ArrayRef> {
        self.evaluate(slots)
    }

    /// Empties these slots.
    fn clear(&mut self, slots: &[Slot]);

    /// Roughly the memory of `live` slots.
    fn bytes(&self, live: usize) -> usize;

    /// Whether a state stays the same size however many rows it has seen.
    fn is_compact(&self) -> bool {
        false
    }
}

/// Adds the values of saved bags, each of which holds one value or none.
fn absorb_bags(states: &mut dyn States, bags: &ListArray, slots: &[Slot]) -> Result<()> {
    let owners = bags.offsets().lengths().zip(slots).flat_map(|(length, &slot)| std::iter::repeat_n(slot, length));
    let owners: Vec<Slot> = owners.collect();
    let values = bags.values().as_struct().column(0).slice(bags.offsets()[0] as usize, owners.len());
    states.update(&[values], &owners, None)
}

fn list_of(lengths: Vec<usize>, items: ArrayRef) -> Result<ArrayRef> {
    if i32::try_from(items.len()).is_err() {
        return Err(Error::data("the groups' lists have more than 2 billion items").with_help("group by more keys"));
    }
    let offsets = OffsetBuffer::from_lengths(lengths);
    Ok(Arc::new(ListArray::try_new(
        Field::new_list_field(items.data_type().clone(), true).into(),
        offsets,
        items,
        None,
    )?))
}

/// Columns as one column of rows with numbered fields.
fn tuples(columns: Vec<ArrayRef>, rows: usize) -> Result<ArrayRef> {
    let fields =
        columns.iter().enumerate().map(|(place, column)| types::field(place.to_string(), column.data_type().clone()));
    Ok(Arc::new(StructArray::try_new_with_length(fields.collect(), columns, None, rows)?))
}
