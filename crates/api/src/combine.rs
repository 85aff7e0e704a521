//! Combiners of the user's own.

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray};
use arrow::buffer::BooleanBuffer;
use penstock_expr::Expr;
use penstock_operators::grouping::{Combiner, Slot, States};
use penstock_plan::Result;

use crate::Row;
use crate::row::{Layout, decode_column, encode_column, from_bytes, to_bytes};

/// Combines values in parts that can be merged. The result must not depend on their order or on how they are split.
///
/// Its input must not retract: for that, use `group_by_key`.
pub trait CombineFn<V>: Send + Sync + 'static {
    /// A part. It is sent between workers and kept in checkpoints.
    type Accumulator: Row + Clone + Default;
    /// The result.
    type Output: Row;

    /// Adds a value to a part.
    fn add(&self, accumulator: &mut Self::Accumulator, value: V);

    /// Adds one part to another.
    fn merge(&self, accumulator: &mut Self::Accumulator, other: Self::Accumulator);

    /// The result for all that is in a part.
    fn output(&self, accumulator: &Self::Accumulator) -> Self::Output;
}

pub(crate) fn combiner<V: Row, F: CombineFn<V>>(function: Arc<F>, value: Expr) -> Result<Combiner> {
    let data_type = Layout::of::<(F::Output,)>()?.fields[0].data_type().clone();
    let open = move || -> Result<Box<dyn States>> {
        Ok(Box::new(Accumulators { function: function.clone(), parts: Vec::new(), value: PhantomData }))
    };
    Ok(Combiner::with_states(value, data_type, Arc::new(open)))
}

struct Accumulators<V, F: CombineFn<V>> {
    function: Arc<F>,
    parts: Vec<F::Accumulator>,
    value: PhantomData<fn(V)>,
}

impl<V: Row, F: CombineFn<V>> States for Accumulators<V, F> {
    fn grow(&mut self, limit: usize) {
        self.parts.resize_with(limit, Default::default);
    }

    fn update(&mut self, arguments: &[ArrayRef], slots: &[Slot], _: Option<&BooleanBuffer>) -> Result<()> {
        decode_column(&arguments[0])?
            .into_iter()
            .zip(slots)
            .for_each(|(value, &slot)| self.function.add(&mut self.parts[slot as usize], value));
        Ok(())
    }

    fn merge(&mut self, pairs: &[(Slot, Slot)], consume: bool) -> Result<()> {
        for &(from, into) in pairs {
            let from = &mut self.parts[from as usize];
            let other = if consume { std::mem::take(from) } else { from.clone() };
            self.function.merge(&mut self.parts[into as usize], other);
        }
        Ok(())
    }

    fn save(&mut self, slots: &[Slot]) -> Result<ArrayRef> {
        Ok(Arc::new(
            slots
                .iter()
                .map(|&slot| to_bytes(&self.parts[slot as usize]).map(Some))
                .collect::<Result<BinaryArray>>()?,
        ))
    }

    fn absorb(&mut self, saved: &ArrayRef, slots: &[Slot]) -> Result<()> {
        for (bytes, &slot) in saved.as_binary::<i32>().iter().flatten().zip(slots) {
            self.function.merge(&mut self.parts[slot as usize], from_bytes(bytes)?);
        }
        Ok(())
    }

    fn evaluate(&mut self, slots: &[Slot]) -> Result<ArrayRef> {
        encode_column(slots.iter().map(|&slot| self.function.output(&self.parts[slot as usize])).collect())
    }

    fn clear(&mut self, slots: &[Slot]) {
        slots.iter().for_each(|&slot| self.parts[slot as usize] = Default::default());
    }

    fn bytes(&self, live: usize) -> usize {
        live * size_of::<F::Accumulator>()
    }

    fn is_compact(&self) -> bool {
        !std::mem::needs_drop::<F::Accumulator>()
    }
}
