//! The state of a grouping: a cell for each key and window, holding every measure's state.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::{filter, prep_null_mask_filter};
use arrow::datatypes::Int64Type;
use penstock_model::Window;
use penstock_plan::{BATCH_ROWS, Hidden, Output, Result, Worker, hidden};

use super::recipe::{PARTIAL, Recipe};
use crate::aggregate::{Slot, States};
use crate::keys::{KeyCodec, KeyId, KeyTable, Keys, keep_own};
use crate::tagged;

/// The name of the column that a snapshot adds to a partial batch, for what a way of firing keeps of each cell.
pub const EXTRA: &str = "extra";

pub struct Cells {
    pub recipe: Arc<Recipe>,
    codec: KeyCodec,
    keys: KeyTable,
    owners: Vec<KeyId>,
    windows: Vec<Window>,
    free: Vec<Slot>,
    /// One for each measure. They learn of new slots only when they are next used.
    states: Vec<Box<dyn States>>,
}

impl Cells {
    pub fn new(recipe: Arc<Recipe>) -> Result<Self> {
        Ok(Self {
            codec: KeyCodec::new(&recipe.keys)?,
            keys: KeyTable::default(),
            owners: Vec::new(),
            windows: Vec::new(),
            free: Vec::new(),
            states: recipe.measures.iter().map(|measure| measure.open()).collect::<Result<_>>()?,
            recipe,
        })
    }

    /// The keys of a narrow or partial batch.
    pub fn keys_of(&self, batch: &RecordBatch) -> Result<Keys> {
        self.codec.encode(&batch.columns()[..self.recipe.keys.len()], batch.num_rows())
    }

    /// The keys of input rows.
    pub fn keys_of_input(&self, rows: &RecordBatch) -> Result<Keys> {
        self.codec.encode(&self.recipe.key_columns(rows)?, rows.num_rows())
    }

    /// The rows of a narrow or partial batch whose keys `worker` owns.
    pub fn own_rows(&self, batch: &RecordBatch, worker: Worker) -> Result<RecordBatch> {
        keep_own(batch, &self.keys_of(batch)?, worker)
    }

    /// Numbers the keys of a narrow or partial batch. Each must then be given a cell.
    pub fn intern(&mut self, batch: &RecordBatch) -> Result<Vec<KeyId>> {
        if self.recipe.keys.is_empty() && batch.num_rows() > 1 {
            return Ok(self.intern(&batch.slice(0, 1))?.repeat(batch.num_rows()));
        }
        Ok(self.keys.intern(&self.keys_of(batch)?))
    }

    pub fn key_limit(&self) -> usize {
        self.keys.id_limit()
    }

    pub fn key_columns(&self, keys: &[KeyId]) -> Result<Vec<ArrayRef>> {
        self.codec.decode(&self.keys, keys)
    }

    /// Makes an empty cell.
    #[inline]
    pub fn allocate(&mut self, key: KeyId, window: Window) -> Slot {
        self.keys.retain(key);
        if let Some(slot) = self.free.pop() {
            (self.owners[slot as usize], self.windows[slot as usize]) = (key, window);
            return slot;
        }
        self.owners.push(key);
        self.windows.push(window);
        (self.owners.len() - 1) as Slot
    }

    pub fn release(&mut self, slots: &[Slot]) {
        self.clear(0..self.states.len(), slots);
        slots.iter().for_each(|&slot| self.keys.release(self.owners[slot as usize]));
        self.free.extend(slots.iter().rev());
    }

    #[inline]
    pub fn key(&self, slot: Slot) -> KeyId {
        self.owners[slot as usize]
    }

    #[inline]
    pub fn window(&self, slot: Slot) -> Window {
        self.windows[slot as usize]
    }

    #[inline]
    pub fn set_window(&mut self, slot: Slot, window: Window) {
        self.windows[slot as usize] = window;
    }

    /// Every slot is below this.
    pub fn slot_limit(&self) -> usize {
        self.owners.len()
    }

    /// Every cell, in the order that reads their states fastest.
    pub fn live_slots(&self) -> Vec<Slot> {
        let mut is_live = vec![true; self.slot_limit()];
        self.free.iter().for_each(|&slot| is_live[slot as usize] = false);
        (0..self.slot_limit() as Slot).filter(|&slot| is_live[slot as usize]).collect()
    }

    pub fn len(&self) -> usize {
        self.owners.len() - self.free.len()
    }

    pub fn bytes(&self) -> usize {
        // A cell is also named once in an index.
        let bookkeeping = self.len() * 2 * (size_of::<KeyId>() + size_of::<Window>());
        self.keys.bytes() + bookkeeping + self.states.iter().map(|states| states.bytes(self.len())).sum::<usize>()
    }

    pub fn are_compact(&self) -> bool {
        self.states.iter().all(|states| states.is_compact())
    }

    fn states(&mut self) -> &mut [Box<dyn States>] {
        self.states.iter_mut().for_each(|states| states.grow(self.owners.len()));
        &mut self.states
    }

    /// Adds row `i` of a narrow or partial batch to `slots[i]`.
    pub fn add(&mut self, batch: &RecordBatch, slots: &[Slot]) -> Result<()> {
        let recipe = self.recipe.clone();
        let mut columns = recipe.measure_columns(batch);
        if tagged::kind(batch) == PARTIAL {
            return self.states().iter_mut().zip(columns).try_for_each(|(states, saved)| states.absorb(saved, slots));
        }
        let retractions = batch.column_by_name(Hidden::Retraction.name());
        for (place, (states, measure)) in self.states().iter_mut().zip(&recipe.measures).enumerate() {
            let arguments: Vec<ArrayRef> = columns.by_ref().take(measure.arguments.len()).cloned().collect();
            // To a trigger, a retraction is a row like any other.
            let retractions = retractions.filter(|_| place < recipe.step_measures);
            let selection = measure.is_selective().then(|| columns.next()).flatten();
            match selection.filter(|selection| selection.as_boolean().true_count() < slots.len()) {
                Some(selection) => update_selected(&mut **states, &arguments, slots, retractions, selection)?,
                None => states.update(&arguments, slots, retractions.map(|column| column.as_boolean().values()))?,
            }
        }
        Ok(())
    }

    /// Adds the first cell of each pair to the second. With `consume`, the first must then be released.
    pub fn merge(&mut self, pairs: &[(Slot, Slot)], consume: bool) -> Result<()> {
        self.states().iter_mut().try_for_each(|states| states.merge(pairs, consume))
    }

    pub fn evaluate(&mut self, measure: usize, slots: &[Slot]) -> Result<ArrayRef> {
        self.states()[measure].evaluate(slots)
    }

    /// The same, for cells that are then only released.
    pub fn finish(&mut self, measure: usize, slots: &[Slot]) -> Result<ArrayRef> {
        self.states()[measure].finish(slots)
    }

    /// The results of a measure that counts.
    pub fn counts(&mut self, measure: usize, slots: &[Slot]) -> Result<Vec<i64>> {
        Ok(self.evaluate(measure, slots)?.as_primitive::<Int64Type>().values().to_vec())
    }

    pub fn clear(&mut self, measures: Range<usize>, slots: &[Slot]) {
        self.states()[measures].iter_mut().for_each(|states| states.clear(slots));
    }

    /// A batch of these cells' keys and windows, followed by `more`.
    pub fn describe(
        &self,
        slots: &[Slot],
        more: impl IntoIterator<Item = (&'static str, ArrayRef)>,
    ) -> Result<RecordBatch> {
        let keys = self.key_columns(&slots.iter().map(|&slot| self.key(slot)).collect::<Vec<_>>())?;
        let bounds = [
            (Hidden::WindowStart.name(), hidden::instants(slots.iter().map(|&slot| self.window(slot).start).collect())),
            (Hidden::WindowEnd.name(), hidden::instants(slots.iter().map(|&slot| self.window(slot).end).collect())),
        ];
        hidden::batch(slots.len(), keys.into_iter().map(|column| ("", column)).chain(bounds).chain(more))
    }

    /// These cells as a partial batch.
    pub fn save(&mut self, slots: &[Slot], extra: Option<ArrayRef>) -> Result<RecordBatch> {
        let saved = self.states().iter_mut().map(|states| Ok(("", states.save(slots)?))).collect::<Result<Vec<_>>>()?;
        tagged::tag(self.describe(slots, saved.into_iter().chain(extra.map(|extra| (EXTRA, extra))))?, PARTIAL)
    }

    /// Emits any number of cells as partial batches, with the column that `extra` makes for each.
    pub fn save_all(
        &mut self,
        slots: &[Slot],
        extra: impl Fn(&[Slot]) -> Result<Option<ArrayRef>>,
        output: &mut dyn Output,
    ) -> Result<()> {
        slots.chunks(BATCH_ROWS).try_for_each(|slots| output.emit(0, self.save(slots, extra(slots)?)?))
    }
}

fn update_selected(
    states: &mut dyn States,
    arguments: &[ArrayRef],
    slots: &[Slot],
    retractions: Option<&ArrayRef>,
    selection: &ArrayRef,
) -> Result<()> {
    let selection = selection.as_boolean();
    let selection = if selection.null_count() > 0 { &prep_null_mask_filter(selection) } else { selection };
    let arguments = arguments.iter().map(|argument| filter(argument, selection)).collect::<Result<Vec<_>, _>>()?;
    let retractions = retractions.map(|column| filter(column, selection)).transpose()?;
    let slots: Vec<Slot> = selection.values().set_indices().map(|row| slots[row]).collect();
    states.update(&arguments, &slots, retractions.as_ref().map(|column| column.as_boolean().values()))
}

/// The windows that the rows of a batch carry.
pub fn carried_windows(batch: &RecordBatch) -> Result<impl Iterator<Item = Window> + use<'_>> {
    let (starts, ends) = (Hidden::WindowStart.instants(batch)?, Hidden::WindowEnd.instants(batch)?);
    Ok(starts.iter().zip(ends).map(|(&start, &end)| Window { start, end }))
}
