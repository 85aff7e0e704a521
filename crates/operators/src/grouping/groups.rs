//! Cells with the index that suits their windows.

use std::sync::Arc;

use arrow::array::RecordBatch;
use penstock_model::{Window, WindowFn};
use penstock_plan::{Hidden, Result};

use super::cells::{Cells, carried_windows};
use super::index::{AlignedIndex, GlobalIndex};
use super::recipe::Recipe;
use super::sessions::SessionIndex;
use crate::aggregate::Slot;

pub enum Index {
    Global(GlobalIndex),
    Aligned(AlignedIndex),
    Sessions(SessionIndex),
}

pub struct Groups {
    pub cells: Cells,
    pub index: Index,
}

/// Where the rows of a batch went.
pub struct Placed {
    /// Each row's cell, before the merges.
    pub slots: Vec<Slot>,
    /// The sessions that then merged: the first of each pair, which is now free, into the second.
    pub merges: Vec<(Slot, Slot)>,
}

impl Groups {
    pub fn new(recipe: Arc<Recipe>) -> Result<Self> {
        let index = match recipe.assigner() {
            Some(WindowFn::Global) => Index::Global(GlobalIndex::default()),
            _ if recipe.merges => Index::Sessions(SessionIndex::default()),
            _ => Index::Aligned(AlignedIndex::default()),
        };
        Ok(Self { cells: Cells::new(recipe)?, index })
    }

    /// Finds or makes a cell for each row of a batch that starts with the keys: in the window that the row carries,
    /// or else by its time.
    pub fn place(&mut self, batch: &RecordBatch) -> Result<Placed> {
        let Self { cells, index } = self;
        let (mut slots, mut merges) = (cells.intern(batch)?, Vec::new());
        let function = cells.recipe.windowing.windows;
        let is_carried = batch.column_by_name(Hidden::WindowEnd.name()).is_some();
        match index {
            Index::Global(index) => index.place(cells, &mut slots),
            Index::Aligned(index) if is_carried => index.place_windows(cells, &mut slots, carried_windows(batch)?),
            Index::Aligned(index) => index.place_times(cells, &mut slots, Hidden::Time.instants(batch)?, function),
            Index::Sessions(index) if is_carried => merges = index.place(cells, &mut slots, carried_windows(batch)?),
            Index::Sessions(index) => {
                let windows = Hidden::Time.instants(batch)?.iter().map(|&time| -> Window { function.slice_of(time) });
                merges = index.place(cells, &mut slots, windows);
            }
        }
        Ok(Placed { slots, merges })
    }

    /// Adds a narrow or partial batch.
    pub fn add(&mut self, batch: &RecordBatch) -> Result<Placed> {
        let placed = self.place(batch)?;
        self.cells.add(batch, &placed.slots)?;
        self.cells.merge(&placed.merges, true)?;
        self.cells.release(&placed.merges.iter().map(|(from, _)| *from).collect::<Vec<_>>());
        Ok(placed)
    }

    pub fn remove(&mut self, slots: &[Slot]) {
        for &slot in slots {
            let (key, window) = (self.cells.key(slot), self.cells.window(slot));
            match &mut self.index {
                Index::Global(index) => index.remove(key),
                Index::Aligned(index) => index.remove(key, window),
                Index::Sessions(index) => index.remove(key, window),
            }
        }
        self.cells.release(slots);
    }

    /// Every cell in the index.
    pub fn slots(&self) -> Vec<Slot> {
        match &self.index {
            Index::Global(index) => index.slots().collect(),
            Index::Aligned(index) => index.slots().collect(),
            Index::Sessions(index) => index.slots().collect(),
        }
    }

    pub fn reset(&mut self) -> Result<()> {
        *self = Self::new(self.cells.recipe.clone())?;
        Ok(())
    }
}
