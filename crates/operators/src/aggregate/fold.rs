//! Aggregates whose state is a small value: the loops, written once for all of them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, BinaryArray};
use arrow::buffer::{BooleanBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type};
use penstock_plan::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Factory, Slot, States, absorb_bags};

/// One group's state. Its serialised form is stored in snapshots.
pub trait Fold: Clone + Default + Serialize + DeserializeOwned + 'static {
    /// What its argument is cast to. With no argument, each row adds the default value.
    type Input: ArrowPrimitiveType;

    /// Takes in a value, or with a `sign` of -1 takes one back. Folds that can't do that are never asked to.
    fn add(&mut self, value: <Self::Input as ArrowPrimitiveType>::Native, sign: i64);

    fn merge(&mut self, other: &Self);
}

/// The states being read.
pub struct Picked<'a, F> {
    states: &'a [F],
    slots: &'a [Slot],
}

impl<'a, F> Picked<'a, F> {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &'a F> + use<'a, F> {
        let states = self.states;
        self.slots.iter().map(move |&slot| &states[slot as usize])
    }
}

type Finish<F> = Arc<dyn Fn(Picked<'_, F>) -> Result<ArrayRef> + Send + Sync>;

struct Folded<F> {
    states: Vec<F>,
    finish: Finish<F>,
}

/// An aggregate that keeps an `F` for each group, and reads it with `finish`.
pub fn factory<F: Fold>(finish: impl Fn(Picked<'_, F>) -> Result<ArrayRef> + Send + Sync + 'static) -> Factory {
    let finish: Finish<F> = Arc::new(finish);
    Arc::new(move || Ok(Box::new(Folded { states: Vec::new(), finish: finish.clone() })))
}

/// A cast that fails rather than give null.
pub fn cast_exactly(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    if let (Some(decimals), DataType::Float64) = (array.as_primitive_opt::<Decimal128Type>(), to) {
        // Only from 64 bits is there an instruction for it.
        let float = |value: i128| i64::try_from(value).map_or_else(|_| wide_float(value), |value| value as f64);
        let unit = 10_f64.powi(decimals.scale().into());
        return Ok(Arc::new(decimals.unary::<_, Float64Type>(|value| float(value) / unit)));
    }
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

#[cold]
#[inline(never)]
fn wide_float(value: i128) -> f64 {
    value as f64
}

/// The slot that all rows go to, if there is one.
fn only_slot(slots: &[Slot]) -> Option<usize> {
    let first = *slots.first()?;
    let are_all_first = |some: &[Slot]| some.iter().fold(true, |all, &slot| all & (slot == first));
    slots.chunks(64).all(are_all_first).then_some(first as usize)
}

/// Adds to a copy, which can stay in registers.
fn add_all<F: Fold>(state: &mut F, values: impl Iterator<Item = <F::Input as ArrowPrimitiveType>::Native>) {
    let mut copy = std::mem::take(state);
    values.for_each(|value| copy.add(value, 1));
    *state = copy;
}

impl<F: Fold> States for Folded<F> {
    fn grow(&mut self, limit: usize) {
        self.states.resize_with(limit, F::default);
    }

    fn update(&mut self, arguments: &[ArrayRef], slots: &[Slot], retractions: Option<&BooleanBuffer>) -> Result<()> {
        let sign = |row| if retractions.is_some_and(|retractions| retractions.value(row)) { -1 } else { 1 };
        let states = &mut self.states[..];
        let Some(argument) = arguments.first() else {
            match only_slot(slots).filter(|_| retractions.is_none()) {
                Some(only) => add_all(&mut states[only], slots.iter().map(|_| Default::default())),
                None => {
                    (0..).zip(slots).for_each(|(row, &slot)| states[slot as usize].add(Default::default(), sign(row)))
                }
            }
            return Ok(());
        };
        let argument = match argument.as_primitive_opt::<F::Input>() {
            Some(_) => argument.clone(),
            None => cast_exactly(argument, &F::Input::DATA_TYPE)?,
        };
        let values = argument.as_primitive::<F::Input>().values();
        let is_plain = argument.null_count() == 0 && retractions.is_none();
        if let Some(only) = only_slot(slots).filter(|_| is_plain) {
            add_all(&mut states[only], values.iter().copied());
        } else if is_plain {
            slots.iter().zip(values).for_each(|(&slot, &value)| states[slot as usize].add(value, 1));
        } else {
            let nulls = argument.nulls();
            let valid = (0..slots.len()).filter(|&row| nulls.is_none_or(|nulls| nulls.is_valid(row)));
            valid.for_each(|row| states[slots[row] as usize].add(values[row], sign(row)));
        }
        Ok(())
    }

    fn merge(&mut self, pairs: &[(Slot, Slot)], _consume: bool) -> Result<()> {
        for &(from, into) in pairs {
            let from = self.states[from as usize].clone();
            self.states[into as usize].merge(&from);
        }
        Ok(())
    }

    fn save(&mut self, slots: &[Slot]) -> Result<ArrayRef> {
        let (mut bytes, mut lengths) = (Vec::new(), Vec::with_capacity(slots.len()));
        for &slot in slots {
            let before = bytes.len();
            postcard::to_io(&self.states[slot as usize], &mut bytes)
                .map_err(|error| Error::internal(error.to_string()))?;
            lengths.push(bytes.len() - before);
        }
        Ok(Arc::new(BinaryArray::try_new(OffsetBuffer::from_lengths(lengths), bytes.into(), None)?))
    }

    fn absorb(&mut self, saved: &ArrayRef, slots: &[Slot]) -> Result<()> {
        // Checkpoints of format 1 hold the extremes of dates, decimals and unsigned integers so.
        if let Some(bags) = saved.as_list_opt() {
            return absorb_bags(self, bags, slots);
        }
        for (bytes, &slot) in saved.as_binary::<i32>().iter().flatten().zip(slots) {
            let other = postcard::from_bytes(bytes).map_err(|error| Error::internal(error.to_string()))?;
            self.states[slot as usize].merge(&other);
        }
        Ok(())
    }

    fn evaluate(&mut self, slots: &[Slot]) -> Result<ArrayRef> {
        (self.finish)(Picked { states: &self.states, slots })
    }

    fn clear(&mut self, slots: &[Slot]) {
        slots.iter().for_each(|&slot| self.states[slot as usize] = F::default());
    }

    fn bytes(&self, live: usize) -> usize {
        live * size_of::<F>()
    }

    fn is_compact(&self) -> bool {
        true
    }
}
