//! The least or the greatest text of rows that are never taken back.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, Int64Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use penstock_plan::{Result, types};
use smallvec::SmallVec;

use super::{Factory, Slot, States, absorb_bags, list_of, tuples};
use crate::places::word_at;
use crate::prefetch::{AHEAD, prefetch};

type Text = SmallVec<[u8; 32]>;

/// The aggregate, if `input` is text or bytes.
pub fn extreme(input: &DataType, max: bool) -> Option<Factory> {
    let (data_type, better) = (input.clone(), if max { Ordering::Greater } else { Ordering::Less });
    let open = move || Extremes { data_type: data_type.clone(), better, best: Vec::new(), heap_bytes: 0 };
    let factory: Factory = Arc::new(move || Ok(Box::new(open())));
    matches!(*input, types::TEXT | types::BYTES).then_some(factory)
}

struct Extremes {
    data_type: DataType,
    better: Ordering,
    best: Vec<Option<Text>>,
    heap_bytes: usize,
}

fn heap_bytes(text: &Text) -> usize {
    if text.spilled() { text.capacity() } else { 0 }
}

impl Extremes {
    #[inline]
    fn offer(&mut self, slot: Slot, text: &[u8]) {
        let compare = |best: &Text| word_at(text, 0).cmp(&word_at(best, 0)).then_with(|| text.cmp(best));
        let best = &mut self.best[slot as usize];
        if best.as_ref().is_none_or(|best| compare(best) == self.better) {
            let best = best.get_or_insert_default();
            self.heap_bytes -= heap_bytes(best);
            best.clear();
            best.extend_from_slice(text);
            self.heap_bytes += heap_bytes(best);
        }
    }

    fn column<'a>(&self, texts: impl Iterator<Item = Option<&'a Text>>) -> Result<ArrayRef> {
        Ok(cast(&texts.collect::<BinaryViewArray>(), &self.data_type)?)
    }
}

impl States for Extremes {
    fn grow(&mut self, limit: usize) {
        self.best.resize(limit, None);
    }

    fn update(&mut self, arguments: &[ArrayRef], slots: &[Slot], _: Option<&BooleanBuffer>) -> Result<()> {
        let texts = cast(&arguments[0], &types::BYTES)?;
        let texts = texts.as_binary_view();
        for (row, &slot) in slots.iter().enumerate().filter(|(row, _)| texts.is_valid(*row)) {
            prefetch(slots.get(row + AHEAD).and_then(|&later| self.best.get(later as usize)));
            self.offer(slot, texts.value(row));
        }
        Ok(())
    }

    fn merge(&mut self, pairs: &[(Slot, Slot)], _consume: bool) -> Result<()> {
        for &(from, into) in pairs {
            let text = self.best[from as usize].take();
            text.iter().for_each(|text| self.offer(into, text));
            self.best[from as usize] = text;
        }
        Ok(())
    }

    /// As a bag of one value is saved: a list of the value and its number of copies.
    fn save(&mut self, slots: &[Slot]) -> Result<ArrayRef> {
        let best = || slots.iter().map(|&slot| self.best[slot as usize].as_ref());
        let texts = self.column(best().filter(Option::is_some))?;
        let count = texts.len();
        let entries = tuples(vec![texts, Arc::new(Int64Array::from_value(1, count))], count)?;
        list_of(best().map(|text| text.is_some().into()).collect(), entries)
    }

    fn absorb(&mut self, saved: &ArrayRef, slots: &[Slot]) -> Result<()> {
        absorb_bags(self, saved.as_list(), slots)
    }

    fn evaluate(&mut self, slots: &[Slot]) -> Result<ArrayRef> {
        self.column(slots.iter().map(|&slot| self.best[slot as usize].as_ref()))
    }

    fn clear(&mut self, slots: &[Slot]) {
        for &slot in slots {
            self.heap_bytes -= self.best[slot as usize].take().as_ref().map_or(0, heap_bytes);
        }
    }

    fn bytes(&self, live: usize) -> usize {
        live * size_of::<Option<Text>>() + self.heap_bytes
    }

    fn is_compact(&self) -> bool {
        true
    }
}
