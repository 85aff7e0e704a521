//! Panes on their way out, and the rows that they become.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Decimal128Array, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take_arrays;
use arrow::datatypes::TimestampMicrosecondType;
use penstock_model::{Micros, Pane, Window};
use penstock_plan::{BATCH_ROWS, Hidden, Output, Result, hidden};

use super::cells::Cells;
use crate::aggregate::Slot;
use crate::keys::KeyId;

/// Some panes, as columns.
pub struct Results {
    pub keys: Vec<KeyId>,
    pub windows: Vec<Window>,
    pub times: Vec<Micros>,
    /// Empty if each is its window's only one.
    pub panes: Vec<Pane>,
    /// One for each result.
    pub values: Vec<ArrayRef>,
}

/// The event time that each cell's pane would have.
pub fn pane_times(cells: &mut Cells, slots: &[Slot]) -> Result<Vec<Micros>> {
    let Some(measure) = cells.recipe.stamp else {
        return Ok(slots.iter().map(|&slot| cells.window(slot).end - 1).collect());
    };
    let stamps = cells.evaluate(measure, slots)?;
    let stamps = stamps.as_primitive::<TimestampMicrosecondType>().iter().zip(slots);
    Ok(stamps.map(|(stamp, &slot)| stamp.unwrap_or(cells.window(slot).end - 1)).collect())
}

/// Emits the only pane of each cell, unless all its rows were taken back. The cells can't be read again.
pub fn emit_only_panes(cells: &mut Cells, slots: &[Slot], output: &mut dyn Output) -> Result<()> {
    for slots in slots.chunks(BATCH_ROWS) {
        let mut slots = slots.to_vec();
        if let Some(measure) = cells.recipe.net_rows {
            let mut counts = cells.counts(measure, &slots)?.into_iter();
            slots.retain(|_| counts.next() != Some(0));
        }
        if !slots.is_empty() {
            Results::read(cells, &slots, Vec::new())?.emit(cells, false, output)?;
        }
    }
    Ok(())
}

impl Results {
    /// What these cells, of which there is at least one, hold now. With no `panes`, this is their only reading.
    pub fn read(cells: &mut Cells, slots: &[Slot], panes: Vec<Pane>) -> Result<Self> {
        let read = if panes.is_empty() { Cells::finish } else { Cells::evaluate };
        Ok(Self {
            keys: slots.iter().map(|&slot| cells.key(slot)).collect(),
            windows: slots.iter().map(|&slot| cells.window(slot)).collect(),
            times: pane_times(cells, slots)?,
            panes,
            values: (0..cells.recipe.names.len()).map(|measure| read(cells, measure, slots)).collect::<Result<_>>()?,
        })
    }

    /// The panes at these places.
    pub fn take(&self, places: Vec<u32>) -> Result<Self> {
        fn pick<T: Copy>(items: &[T], places: &[u32]) -> Vec<T> {
            places.iter().filter_map(|&place| items.get(place as usize).copied()).collect()
        }
        Ok(Self {
            keys: pick(&self.keys, &places),
            windows: pick(&self.windows, &places),
            times: pick(&self.times, &places),
            panes: pick(&self.panes, &places),
            values: take_arrays(&self.values, &UInt32Array::from(places), None)?,
        })
    }

    pub fn emit(mut self, cells: &Cells, are_retractions: bool, output: &mut dyn Output) -> Result<()> {
        let recipe = &cells.recipe;
        let mut columns: Vec<(String, ArrayRef)> = Vec::new();
        let values = std::mem::take(&mut self.values);
        if recipe.gives_rows {
            let lists = values[0].as_list::<i32>();
            let rows = lists.values().slice(lists.offsets()[0] as usize, lists.offsets().lengths().sum());
            let rows = rows.as_struct();
            columns.extend(rows.fields().iter().map(|field| field.name().clone()).zip(rows.columns().iter().cloned()));
            self = self.take(
                lists
                    .offsets()
                    .lengths()
                    .zip(0..)
                    .flat_map(|(length, pane)| std::iter::repeat_n(pane, length))
                    .collect(),
            )?;
        } else {
            columns.extend(recipe.keys.iter().map(|key| key.name().clone()).zip(cells.key_columns(&self.keys)?));
            columns.extend(recipe.names.iter().cloned().zip(values));
        }
        for hidden in Hidden::ALL {
            if recipe.wanted.has(hidden.name()) && columns.iter().all(|(name, _)| name != hidden.name()) {
                columns
                    .extend(self.hidden_column(hidden, are_retractions).map(|column| (hidden.name().into(), column)));
            }
        }
        output.emit(0, hidden::batch(self.keys.len(), columns.into_iter().filter(|(name, _)| recipe.wanted.has(name)))?)
    }

    fn hidden_column(&self, hidden: Hidden, are_retractions: bool) -> Option<ArrayRef> {
        let rows = self.keys.len();
        Some(match hidden {
            Hidden::Time => hidden::instants(self.times.clone()),
            Hidden::WindowStart => hidden::instants(self.windows.iter().map(|window| window.start).collect()),
            Hidden::WindowEnd => hidden::instants(self.windows.iter().map(|window| window.end).collect()),
            Hidden::Pane => {
                let packed = (0..rows).map(|row| self.panes.get(row).unwrap_or(&Pane::ONLY).pack());
                Arc::new(Decimal128Array::from_iter_values(packed).with_data_type(hidden.data_type()))
            }
            Hidden::Retraction => {
                Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(rows, |_| are_retractions), None))
            }
            Hidden::Order => return None,
        })
    }
}
