//! Builds sliding windows from slices, in order, at a cost that does not grow with the slices in a window.
//!
//! A window is split at a boundary. The slices before it were summed from the boundary backwards, so each key has the
//! total of those that are left; the slices after it are added to a running total. When the window's start reaches
//! the boundary, the boundary moves to its end. Nothing is ever subtracted, so this serves any aggregate.

use hashbrown::HashMap;
use penstock_model::time::BEGINNING;
use penstock_model::{Micros, Sliding, Window};
use penstock_plan::{BATCH_ROWS, Output, Result};

use super::cells::Cells;
use super::index::AlignedIndex;
use super::results::emit_only_panes;
use crate::aggregate::Slot;
use crate::keys::KeyId;

/// One key's totals, in scratch cells.
struct Lane {
    key: KeyId,
    /// For each of its slices before the boundary, latest first: its end, and the total from it to the boundary.
    back: Vec<(Micros, Slot)>,
    /// The total from the boundary on.
    front: Option<Slot>,
}

pub struct Roller {
    sliding: Sliding,
    boundary: Micros,
    /// Slices before this time are in the lanes.
    reach: Micros,
    lanes: Vec<Lane>,
    lane_of: HashMap<KeyId, usize>,
}

impl Roller {
    pub fn new(sliding: Sliding) -> Self {
        Self { sliding, boundary: BEGINNING, reach: BEGINNING, lanes: Vec::new(), lane_of: HashMap::new() }
    }

    /// Has the totals made again if rows have come for slices that are already in them.
    pub fn notice(&mut self, times: &[Micros]) {
        if times.iter().any(|&time| time < self.reach) {
            self.boundary = BEGINNING;
        }
    }

    /// Emits the windows that end after `done` and by `line`.
    pub fn roll(
        &mut self,
        cells: &mut Cells,
        index: &mut AlignedIndex,
        mut done: Micros,
        line: Micros,
        output: &mut dyn Output,
    ) -> Result<()> {
        let mut ready = Vec::new();
        while let Some(first) = index.first() {
            let window = self.sliding.first_ending_after(first.start.max(done));
            if let Some(slots) = index.pop_ending_by(window.start) {
                cells.release(&slots.collect::<Vec<_>>());
            } else if window.end <= line {
                self.move_to(window, cells, index)?;
                self.total(window, cells, &mut ready)?;
                done = window.end;
            } else {
                break;
            }
            if ready.len() >= BATCH_ROWS {
                Self::emit(cells, &mut ready, output)?;
            }
        }
        if index.first().is_none() {
            self.restart(BEGINNING, cells);
        }
        Self::emit(cells, &mut ready, output)
    }

    fn emit(cells: &mut Cells, ready: &mut Vec<Slot>, output: &mut dyn Output) -> Result<()> {
        emit_only_panes(cells, ready, output)?;
        cells.release(ready);
        ready.clear();
        Ok(())
    }

    fn restart(&mut self, boundary: Micros, cells: &mut Cells) {
        let scratch =
            self.lanes.drain(..).flat_map(|lane| lane.back.into_iter().map(|(_, slot)| slot).chain(lane.front));
        cells.release(&scratch.collect::<Vec<_>>());
        self.lane_of.clear();
        (self.boundary, self.reach) = (boundary, boundary);
    }

    fn lane(&mut self, key: KeyId) -> &mut Lane {
        let place = *self.lane_of.entry(key).or_insert(self.lanes.len());
        if place == self.lanes.len() {
            self.lanes.push(Lane { key, back: Vec::new(), front: None });
        }
        &mut self.lanes[place]
    }

    /// Brings the lanes to cover `window`.
    fn move_to(&mut self, window: Window, cells: &mut Cells, index: &AlignedIndex) -> Result<()> {
        if window.start >= self.boundary {
            // Totals of lists would take many times the memory of the lists, and save nothing.
            self.restart(if cells.are_compact() { window.end } else { window.start }, cells);
            for (slice, table) in index.within(Window { start: window.start, end: self.boundary }).rev() {
                let mut pairs = Vec::with_capacity(2 * table.len());
                for &(key, slot) in table {
                    let (lane, total) = (self.lane(key), cells.allocate(key, slice));
                    pairs.push((slot, total));
                    pairs.extend(lane.back.last().map(|&(_, later)| (later, total)));
                    lane.back.push((slice.end, total));
                }
                cells.merge(&pairs, false)?;
            }
        }
        for (slice, table) in index.within(Window { start: self.reach, end: window.end }) {
            let pairs = table
                .iter()
                .map(|&(key, slot)| (slot, *self.lane(key).front.get_or_insert_with(|| cells.allocate(key, slice))));
            let pairs: Vec<_> = pairs.collect();
            cells.merge(&pairs, false)?;
        }
        self.reach = window.end;
        Ok(())
    }

    /// Makes a cell for each key that has rows in `window`.
    fn total(&mut self, window: Window, cells: &mut Cells, ready: &mut Vec<Slot>) -> Result<()> {
        let (mut pairs, mut passed) = (Vec::with_capacity(2 * self.lanes.len()), Vec::new());
        for lane in &mut self.lanes {
            while let Some((_, slot)) = lane.back.pop_if(|(end, _)| *end <= window.start) {
                passed.push(slot);
            }
            let parts = [lane.back.last().map(|&(_, slot)| slot), lane.front];
            if parts != [None, None] {
                let total = cells.allocate(lane.key, window);
                pairs.extend(parts.into_iter().flatten().map(|part| (part, total)));
                ready.push(total);
            }
        }
        cells.release(&passed);
        cells.merge(&pairs, false)
    }
}
