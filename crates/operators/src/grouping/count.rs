//! Count windows. Rows wait until the watermark has passed them, and then fill their key's windows in order.

use std::collections::{BTreeMap, VecDeque};

use arrow::array::{RecordBatch, UInt32Array};
use penstock_model::time::FOREVER;
use penstock_model::{Micros, Window};
use penstock_plan::{BATCH_ROWS, Hidden, Output, Result, hidden};
use serde::{Deserialize, Serialize};

use super::cells::{Cells, EXTRA, carried_windows};
use super::holds::Holds;
use super::recipe::{NARROW, Recipe};
use super::results::emit_only_panes;
use crate::aggregate::Slot;
use crate::relational::pile::{compact, weight};
use crate::select::{in_time_order, keep_rows, take_rows};
use crate::tagged;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Fill {
    /// Its rows so far; below zero, how many more go by before its first.
    rows: i64,
    /// How many of its first rows are also in the window before it.
    shared: i64,
}

pub struct Counter {
    size: i64,
    period: i64,
    /// Narrow batches, by their earliest time and their arrival.
    waiting: BTreeMap<(Micros, u64), RecordBatch>,
    arrivals: u64,
    waiting_bytes: usize,
    /// By key: the windows that have begun, oldest first, and then the next.
    open: Vec<VecDeque<Slot>>,
    /// By slot.
    fills: Vec<Fill>,
    /// The starts of the windows that have begun, since a short one comes out only at the end.
    holds: Holds,
}

impl Counter {
    pub fn new(recipe: &Recipe, size: usize, period: usize) -> Self {
        let holds = Holds::new(recipe.holds_watermark());
        let (size, period) = (size as i64, period as i64);
        Self {
            size,
            period,
            waiting: BTreeMap::new(),
            arrivals: 0,
            waiting_bytes: 0,
            open: Vec::new(),
            fills: Vec::new(),
            holds,
        }
    }

    pub fn wait(&mut self, narrow: RecordBatch) -> Result<()> {
        if let Some(&earliest) = Hidden::Time.instants(&narrow)?.iter().min() {
            self.arrivals += 1;
            let narrow = compact(&narrow)?;
            self.waiting_bytes += weight(&narrow);
            self.waiting.insert((earliest, self.arrivals), narrow);
        }
        Ok(())
    }

    /// Counts the rows before `watermark`, and emits the windows that they fill.
    pub fn advance(&mut self, cells: &mut Cells, watermark: Micros, output: &mut dyn Output) -> Result<()> {
        let mut passed = Vec::new();
        while let Some(entry) = self.waiting.first_entry().filter(|entry| entry.key().0 < watermark) {
            let batch = entry.remove();
            self.waiting_bytes -= weight(&batch);
            let times = Hidden::Time.instants(&batch)?;
            passed.push(keep_rows(&batch, |row| times[row] < watermark)?);
            self.wait(keep_rows(&batch, |row| times[row] >= watermark)?)?;
        }
        in_time_order(passed, |batch| self.count(cells, &batch, output))?;
        if watermark == FOREVER {
            let oldest = self.open.drain(..).filter_map(|windows| windows.front().copied());
            let short: Vec<Slot> =
                oldest.filter(|&slot| self.fills[slot as usize].rows > self.fills[slot as usize].shared).collect();
            emit_only_panes(cells, &short, output)?;
        }
        Ok(())
    }

    fn open_window(&mut self, cells: &mut Cells, key: u32, window: Window, fill: Fill) -> Slot {
        let slot = cells.allocate(key, window);
        self.fills.resize(cells.slot_limit(), Fill::default());
        self.fills[slot as usize] = fill;
        self.open.resize_with(cells.key_limit(), VecDeque::new);
        self.open[key as usize].push_back(slot);
        slot
    }

    fn count(&mut self, cells: &mut Cells, batch: &RecordBatch, output: &mut dyn Output) -> Result<()> {
        let (mut rows, mut slots, mut full) = (Vec::new(), Vec::new(), Vec::new());
        let keys = cells.intern(batch)?;
        for ((&key, &time), row) in keys.iter().zip(Hidden::Time.instants(batch)?).zip(0..) {
            full.extend(self.step(cells, key, time, &mut slots));
            rows.resize(slots.len(), row);
            if rows.len() >= BATCH_ROWS || row as usize + 1 == keys.len() {
                cells.add(
                    &take_rows(batch, &UInt32Array::from(std::mem::take(&mut rows)))?,
                    &std::mem::take(&mut slots),
                )?;
            }
        }
        emit_only_panes(cells, &full, output)?;
        // A key whose next window starts with its next row is as good as new.
        let mut done = full.clone();
        for &slot in &full {
            self.holds.remove(cells.window(slot).start);
        }
        for key in keys {
            done.extend(self.open[key as usize].pop_front_if(|next| self.fills[*next as usize].rows == 0));
        }
        cells.release(&done);
        Ok(())
    }

    /// Moves a key on by one row. Appends the windows that the row is in, and gives the one that it fills.
    fn step(&mut self, cells: &mut Cells, key: u32, time: Micros, slots: &mut Vec<Slot>) -> Option<Slot> {
        if self.open.get(key as usize).is_none_or(VecDeque::is_empty) {
            self.open_window(cells, key, Window::default(), Fill::default());
        }
        let mut has_begun = false;
        for &slot in &self.open[key as usize] {
            let fill = &mut self.fills[slot as usize];
            fill.rows += 1;
            if fill.rows > 0 {
                has_begun = fill.rows == 1;
                cells.set_window(
                    slot,
                    Window { start: if has_begun { time } else { cells.window(slot).start }, end: time + 1 },
                );
                slots.push(slot);
            }
        }
        if has_begun {
            self.holds.add(time);
            self.open_window(
                cells,
                key,
                Window::default(),
                Fill { rows: 1 - self.period, shared: (self.size - self.period).max(0) },
            );
        }
        self.open[key as usize].pop_front_if(|oldest| self.fills[*oldest as usize].rows == self.size)
    }

    pub fn hold(&self) -> Micros {
        self.holds.earliest()
    }

    pub fn bytes(&self) -> usize {
        self.waiting_bytes
    }

    pub fn snapshot(&self, cells: &mut Cells, output: &mut dyn Output) -> Result<()> {
        let slots: Vec<Slot> = self.open.iter().flatten().copied().collect();
        let fills = |slots: &[Slot]| tagged::encode(slots.iter().map(|&slot| self.fills[slot as usize])).map(Some);
        cells.save_all(&slots, fills, output)?;
        self.waiting.values().try_for_each(|batch| output.emit(0, batch.clone()))
    }

    pub fn restore(&mut self, cells: &mut Cells, batch: RecordBatch) -> Result<()> {
        if tagged::kind(&batch) == NARROW {
            return self.wait(batch);
        }
        let fills = tagged::decode::<Fill>(hidden::column(&batch, EXTRA)?)?;
        let mut slots = Vec::new();
        for ((key, window), fill) in cells.intern(&batch)?.into_iter().zip(carried_windows(&batch)?).zip(fills) {
            if fill.rows > 0 {
                self.holds.add(window.start);
            }
            slots.push(self.open_window(cells, key, window, fill));
        }
        cells.add(&batch, &slots)
    }
}
