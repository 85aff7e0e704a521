//! The half of a grouping that runs after the exchange, and holds the state of its worker's keys.

use std::sync::Arc;

use arrow::array::RecordBatch;
use penstock_model::time::{BEGINNING, FOREVER};
use penstock_model::{Micros, WindowFn};
use penstock_plan::{BATCH_ROWS, Hidden, Operator, Output, Progress, Result, Worker};

use super::count::Counter;
use super::groups::{Groups, Index};
use super::late;
use super::panes::{Marks, Panes};
use super::recipe::{PARTIAL, Recipe, WHOLE};
use super::results::emit_only_panes;
use super::roller::Roller;
use crate::keys::Keys;
use crate::spill::Keyed;
use crate::tagged;
use crate::time::spread_over_windows;

const WATERMARKS: &str = "watermarks";

/// The ways that cells become panes. They give the same panes as the trigger machine would, for less.
enum Firing {
    /// Each cell is a window that fires once, when it closes.
    Once,
    /// Each cell is a slice of sliding windows that fire once.
    Sliding(Roller),
    Counted(Counter),
    Triggered(Box<Panes>),
}

pub struct Receiver {
    recipe: Arc<Recipe>,
    worker: Worker,
    groups: Groups,
    firing: Firing,
    watermark: Micros,
    /// Windows that end by this time have closed.
    line: Micros,
}

impl Receiver {
    pub fn new(recipe: Arc<Recipe>, worker: Worker) -> Result<Self> {
        let firing = match (recipe.assigner(), recipe.sliced()) {
            _ if recipe.needs_trigger => Firing::Triggered(Box::new(Panes::new(&recipe)?)),
            (Some(WindowFn::Count { size, period }), _) => Firing::Counted(Counter::new(&recipe, size, period)),
            (_, Some(sliding)) => Firing::Sliding(Roller::new(sliding)),
            _ => Firing::Once,
        };
        Ok(Self { groups: Groups::new(recipe.clone())?, recipe, worker, firing, watermark: BEGINNING, line: BEGINNING })
    }

    /// Takes a narrow or partial batch.
    fn add(&mut self, batch: RecordBatch) -> Result<()> {
        let groups = &mut self.groups;
        match &mut self.firing {
            Firing::Once | Firing::Sliding(_) => groups.add(&batch).map(drop),
            Firing::Counted(counter) => counter.wait(batch),
            Firing::Triggered(panes) => {
                let mut add = |batch: RecordBatch| groups.add(&batch).map(|placed| panes.touch(&groups.cells, &placed));
                if self.recipe.sliced().is_none() {
                    return add(batch);
                }
                let placing = if tagged::kind(&batch) == PARTIAL { Hidden::WindowStart } else { Hidden::Time };
                spread_over_windows(&batch, placing.instants(&batch)?, self.recipe.windowing.windows, self.line, add)
            }
        }
    }

    fn close_once(&mut self, output: &mut dyn Output) -> Result<()> {
        let Groups { cells, index } = &mut self.groups;
        match index {
            Index::Aligned(index) => {
                let mut slots = Vec::new();
                while let Some(window) = index.pop_ending_by(self.line) {
                    slots.extend(window);
                    if slots.len() >= BATCH_ROWS || index.first().is_none_or(|next| next.end > self.line) {
                        emit_only_panes(cells, &slots, output)?;
                        cells.release(&std::mem::take(&mut slots));
                    }
                }
                Ok(())
            }
            _ if self.line == FOREVER => emit_only_panes(cells, &cells.live_slots(), output),
            _ => Ok(()),
        }
    }
}

impl Operator for Receiver {
    fn push(&mut self, _: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        if tagged::kind(&batch) != WHOLE {
            return self.add(batch);
        }
        let rows = late::divert(&self.recipe, &batch, self.line, output)?;
        if let Firing::Sliding(roller) = &mut self.firing {
            roller.notice(Hidden::Time.instants(&rows)?);
        }
        if rows.num_rows() == 0 { Ok(()) } else { self.add(self.recipe.narrow(&rows, self.watermark)?) }
    }

    fn advance(&mut self, progress: Progress, output: &mut dyn Output) -> Result<Progress> {
        let (before, closed) = (self.watermark, self.line);
        if closed == FOREVER {
            return Ok(progress);
        }
        let revisable_from = if progress.has_ended() { FOREVER } else { progress.revisable_from };
        self.line = closed.max(self.recipe.windowing.closing_line(progress.watermark).min(revisable_from));
        // A window that gives one pane can't be put right later, so it waits until its input is past revising.
        self.watermark =
            before.max(if self.recipe.windowing.can_fire_twice() { progress.watermark } else { self.line });
        let mut ours = Progress { watermark: self.watermark, revisable_from: FOREVER, ..progress };
        match (&mut self.firing, &mut self.groups) {
            (Firing::Sliding(roller), Groups { cells, index: Index::Aligned(index) }) => {
                roller.roll(cells, index, closed, self.line, output)?
            }
            (Firing::Once | Firing::Sliding(_), _) => self.close_once(output)?,
            (Firing::Counted(counter), groups) => {
                counter.advance(&mut groups.cells, self.line, output)?;
                ours.watermark = ours.watermark.min(counter.hold());
            }
            (Firing::Triggered(panes), groups) => {
                panes.advance(
                    groups,
                    Marks { before, watermark: self.watermark, line: self.line, clock: progress.clock },
                    output,
                )?;
                ours.watermark = ours.watermark.min(panes.hold());
                ours.revisable_from =
                    panes.retractable_from().map_or(FOREVER, |from| from.min(self.line).min(ours.watermark));
            }
        }
        if self.line == FOREVER {
            *self = Self { watermark: FOREVER, line: FOREVER, ..self.blank()? };
            return Ok(Progress { clock: progress.clock, ..Progress::END });
        }
        // An idle input holds nothing back, but what is held here still must.
        Ok(Progress { idle: progress.idle && ours.watermark >= progress.watermark, ..ours })
    }

    fn next_timer(&self) -> Option<Micros> {
        if let Firing::Triggered(panes) = &self.firing { panes.next_timer() } else { None }
    }

    fn state_bytes(&self) -> usize {
        let cells = &self.groups.cells;
        cells.bytes()
            + match &self.firing {
                Firing::Once | Firing::Sliding(_) => 0,
                Firing::Counted(counter) => counter.bytes(),
                Firing::Triggered(panes) => panes.bytes(cells),
            }
    }

    fn snapshot(&mut self, output: &mut dyn Output) -> Result<()> {
        output.emit(0, tagged::single(WATERMARKS, (self.watermark, self.line))?)?;
        let groups = &mut self.groups;
        match &self.firing {
            Firing::Once | Firing::Sliding(_) => groups.cells.save_all(&groups.slots(), |_| Ok(None), output),
            Firing::Counted(counter) => counter.snapshot(&mut groups.cells, output),
            Firing::Triggered(panes) => panes.snapshot(groups, output),
        }
    }

    fn restore(&mut self, batch: &RecordBatch) -> Result<()> {
        if tagged::kind(batch) == WATERMARKS {
            (self.watermark, self.line) = tagged::from_single(batch)?;
            return Ok(());
        }
        self.take_up(self.groups.cells.own_rows(batch, self.worker)?)
    }
}

impl Keyed for Receiver {
    fn keys_of_state(&self, batch: &RecordBatch) -> Result<Option<Keys>> {
        (tagged::kind(batch) != WATERMARKS).then(|| self.groups.cells.keys_of(batch)).transpose()
    }

    fn take_up(&mut self, own: RecordBatch) -> Result<()> {
        let groups = &mut self.groups;
        match &mut self.firing {
            Firing::Once | Firing::Sliding(_) => groups.add(&own).map(drop),
            Firing::Counted(counter) => counter.restore(&mut groups.cells, own),
            Firing::Triggered(panes) => panes.restore(groups, &own),
        }
    }

    fn is_summary(batch: &RecordBatch) -> bool {
        tagged::kind(batch) == PARTIAL
    }

    fn blank(&self) -> Result<Self> {
        Self::new(self.recipe.clone(), self.worker)
    }
}
