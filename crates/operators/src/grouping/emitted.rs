//! The panes that are out and may have to be taken back.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::row::{RowConverter, SortField};
use penstock_model::{Micros, Pane, Window};
use penstock_plan::{BATCH_ROWS, Output, Result, hidden};
use smallvec::SmallVec;

use super::cells::{Cells, EXTRA};
use super::groups::Groups;
use super::holds::Holds;
use super::recipe::Recipe;
use super::results::Results;
use crate::aggregate::Slot;
use crate::tagged;

const KIND: &str = "emitted";

struct Sent {
    window: Window,
    time: Micros,
    pane: Pane,
    /// In Arrow's row format.
    values: SmallVec<[u8; 24]>,
}

pub struct Emitted {
    converter: RowConverter,
    /// By slot. A cell has several only if it is a session that others have merged into.
    sent: Vec<Vec<Sent>>,
    count: usize,
    times: Holds,
}

impl Emitted {
    pub fn new(recipe: &Recipe) -> Result<Self> {
        let fields =
            recipe.measures[..recipe.names.len()].iter().map(|measure| SortField::new(measure.data_type.clone()));
        let converter = RowConverter::new(fields.collect())?;
        Ok(Self { converter, sent: Vec::new(), count: 0, times: Holds::new(recipe.holds_watermark()) })
    }

    /// The earliest event time that a retraction could have.
    pub fn earliest(&self) -> Micros {
        self.times.earliest()
    }

    pub fn bytes(&self) -> usize {
        self.count * size_of::<Sent>()
    }

    fn of(&mut self, slot: Slot) -> &mut Vec<Sent> {
        if self.sent.len() <= slot as usize {
            self.sent.resize_with(slot as usize + 1, Vec::new);
        }
        &mut self.sent[slot as usize]
    }

    fn remember(&mut self, slot: Slot, sent: Sent) {
        self.times.add(sent.time);
        self.count += 1;
        self.of(slot).reserve_exact(1);
        self.of(slot).push(sent);
    }

    /// Gives up a cell's panes.
    fn take(&mut self, slot: Slot) -> Vec<Sent> {
        let taken = std::mem::take(self.of(slot));
        taken.iter().for_each(|sent| self.times.remove(sent.time));
        self.count -= taken.len();
        taken
    }

    /// Lets a cell's panes stand for good.
    pub fn forget(&mut self, slot: Slot) {
        self.take(slot);
    }

    pub fn merge(&mut self, from: Slot, into: Slot) {
        let mut moved = std::mem::take(self.of(from));
        let kept = self.of(into);
        if moved.len() > kept.len() {
            std::mem::swap(&mut moved, kept);
        }
        kept.append(&mut moved);
    }

    fn encode(&self, values: &[ArrayRef], rows: usize) -> Result<Vec<SmallVec<[u8; 24]>>> {
        if values.is_empty() {
            return Ok(vec![SmallVec::new(); rows]);
        }
        Ok(self.converter.convert_columns(values)?.iter().map(|row| SmallVec::from_slice(row.data())).collect())
    }

    fn decode<'a>(&self, sent: impl Iterator<Item = &'a Sent>) -> Result<Vec<ArrayRef>> {
        let parser = self.converter.parser();
        Ok(self.converter.convert_rows(sent.map(|sent| parser.parse(&sent.values)))?)
    }

    /// Emits the new pane of each slot, after taking back those that it replaces. A pane that changes nothing is left
    /// out, and so is that of an emptied cell. Gives the places of the panes that came out.
    pub fn replace(
        &mut self,
        cells: &Cells,
        slots: &[Slot],
        new: &Results,
        is_empty: impl Fn(usize) -> bool,
        output: &mut dyn Output,
    ) -> Result<Vec<u32>> {
        let (mut replaced, mut changed) = (Vec::new(), Vec::new());
        for (place, values) in self.encode(&new.values, slots.len())?.into_iter().enumerate() {
            let slot = slots[place];
            let sent = Sent { window: new.windows[place], time: new.times[place], pane: new.panes[place], values };
            let is_same = |old: &Sent| (old.window, old.time, &old.values) == (sent.window, sent.time, &sent.values);
            if !is_empty(place) && matches!(&self.of(slot)[..], [old] if is_same(old)) {
                continue;
            }
            replaced.extend(self.take(slot).into_iter().map(|old| (cells.key(slot), old)));
            if !is_empty(place) {
                self.remember(slot, sent);
                changed.push(place as u32);
            }
        }
        for replaced in replaced.chunks(BATCH_ROWS) {
            let old = || replaced.iter().map(|(_, old)| old);
            let retractions = Results {
                keys: replaced.iter().map(|(key, _)| *key).collect(),
                windows: old().map(|old| old.window).collect(),
                times: old().map(|old| old.time).collect(),
                panes: old().map(|old| old.pane).collect(),
                values: self.decode(old())?,
            };
            retractions.emit(cells, true, output)?;
        }
        new.take(changed.clone())?.emit(cells, false, output)?;
        Ok(changed)
    }

    /// Each pane with the key and window of its cell. The values are saved as Arrow columns, since the row format may
    /// change between releases.
    pub fn snapshot(&self, cells: &Cells, output: &mut dyn Output) -> Result<()> {
        let all: Vec<(Slot, &Sent)> =
            self.sent.iter().zip(0..).flat_map(|(panes, slot)| panes.iter().map(move |sent| (slot, sent))).collect();
        let save = |chunk: &[(Slot, &Sent)]| {
            let (slots, sent): (Vec<Slot>, Vec<&Sent>) = chunk.iter().copied().unzip();
            let extra = tagged::encode(
                sent.iter().map(|sent| (sent.window.start, sent.window.end, sent.time, sent.pane.pack())),
            )?;
            let values = self.decode(sent.into_iter())?.into_iter().map(|column| ("", column));
            tagged::tag(cells.describe(&slots, values.chain([(EXTRA, extra)]))?, KIND)
        };
        all.chunks(BATCH_ROWS).try_for_each(|chunk| output.emit(0, save(chunk)?))
    }

    /// Call it once the batch's cells are restored.
    pub fn restore(&mut self, groups: &mut Groups, batch: &RecordBatch) -> Result<()> {
        let values =
            self.encode(&groups.cells.recipe.measure_columns(batch).cloned().collect::<Vec<_>>(), batch.num_rows())?;
        let extras = tagged::decode(hidden::column(batch, EXTRA)?)?;
        for ((slot, values), (start, end, time, pane)) in groups.place(batch)?.slots.into_iter().zip(values).zip(extras)
        {
            self.remember(slot, Sent { window: Window { start, end }, time, pane: Pane::unpack(pane), values });
        }
        Ok(())
    }
}
