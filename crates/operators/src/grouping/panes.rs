//! Fires cells by their trigger. A step costs only as much as the cells that got rows or have a timer due.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, Int64Array, RecordBatch, Scalar};
use arrow::compute::kernels::zip::zip;
use penstock_model::{Accumulation, Micros, Moment, Pane, Timing, Trigger, TriggerMachine, TriggerState, Window};
use penstock_plan::{BATCH_ROWS, Output, Result, hidden};
use penstock_values::convert;
use serde::{Deserialize, Serialize};

use super::cells::{Cells, EXTRA};
use super::emitted::Emitted;
use super::groups::{Groups, Placed};
use super::holds::Holds;
use super::recipe::{PARTIAL, Recipe};
use super::results::{Results, pane_times};
use super::timers::Timers;
use crate::aggregate::Slot;
use crate::tagged;

/// Where time stands at the end of a step.
#[derive(Clone, Copy)]
pub struct Marks {
    /// The watermark that the step's rows came under.
    pub before: Micros,
    pub watermark: Micros,
    /// Windows that end by this time close.
    pub line: Micros,
    pub clock: Micros,
}

impl Marks {
    fn timing(&self, window: Window) -> Timing {
        match window.end {
            end if end > self.watermark => Timing::Early,
            end if end > self.before => Timing::OnTime,
            _ => Timing::Late,
        }
    }
}

/// What is kept of a cell beside its aggregates, until its window closes.
#[derive(Clone, Serialize, Deserialize)]
struct Tracker {
    /// Merged by the machine.
    trigger: TriggerState,
    /// It has rows that no pane has shown; true if it is for either of two merging sessions.
    has_news: bool,
    /// The event time of the pane to come, if that will not be late. The earlier survives a merge.
    hold: Option<Micros>,
    /// The start of its window, if a retraction could move its pane's event time back that far.
    floor: Option<Micros>,
    /// The window that the panes were counted in. A session that has grown is a new window, and counts from zero.
    counted_in: (Micros, Micros),
    panes: u64,
    nonspeculative_panes: u64,
}

/// A pane that is due.
struct Due {
    slot: Slot,
    pane: Pane,
    has_news: bool,
}

pub struct Panes {
    machine: TriggerMachine,
    mode: Option<Accumulation>,
    /// Beam's rule: the watermark trigger gives the on-time pane even if it has nothing new.
    always_on_time: bool,
    blank: Tracker,
    trackers: Vec<Tracker>,
    /// The cells to be judged at the end of this step, and by slot, whether one still is.
    queue: Vec<Slot>,
    is_queued: Vec<bool>,
    ends: Timers,
    closings: Timers,
    clocks: Timers,
    holds: Holds,
    floors: Holds,
    emitted: Option<Emitted>,
}

impl Panes {
    pub fn new(recipe: &Recipe) -> Result<Self> {
        let (machine, mode) = (TriggerMachine::new(&recipe.windowing.trigger), recipe.accumulation());
        let retracts = mode == Some(Accumulation::Retracting);
        let blank = Tracker {
            trigger: machine.start(),
            has_news: false,
            hold: None,
            floor: None,
            counted_in: (0, 0),
            panes: 0,
            nonspeculative_panes: 0,
        };
        Ok(Self {
            machine,
            mode,
            always_on_time: matches!(recipe.windowing.trigger, Trigger::Watermark { .. }) && !retracts,
            blank,
            trackers: Vec::new(),
            queue: Vec::new(),
            is_queued: Vec::new(),
            ends: Timers::default(),
            closings: Timers::default(),
            clocks: Timers::default(),
            holds: Holds::new(recipe.holds_watermark()),
            floors: Holds::new(recipe.holds_watermark()),
            emitted: retracts.then(|| Emitted::new(recipe)).transpose()?,
        })
    }

    /// Takes note of the cells that rows went to.
    pub fn touch(&mut self, cells: &Cells, placed: &Placed) {
        self.trackers.resize(cells.slot_limit(), self.blank.clone());
        self.is_queued.resize(cells.slot_limit(), false);
        placed.slots.iter().for_each(|&slot| self.enqueue(slot));
        for &(from, into) in &placed.merges {
            self.emitted.iter_mut().for_each(|emitted| emitted.merge(from, into));
            let gone = self.forget(from);
            let kept = &mut self.trackers[into as usize];
            self.machine.merge(&mut kept.trigger, &gone.trigger);
            kept.has_news |= gone.has_news;
            let hold = kept.hold.into_iter().chain(gone.hold).min();
            self.set_hold(into, hold);
        }
    }

    #[inline]
    fn enqueue(&mut self, slot: Slot) {
        if !std::mem::replace(&mut self.is_queued[slot as usize], true) {
            self.queue.push(slot);
        }
    }

    fn set_hold(&mut self, slot: Slot, hold: Option<Micros>) {
        let old = std::mem::replace(&mut self.trackers[slot as usize].hold, hold);
        if old != hold {
            old.into_iter().for_each(|time| self.holds.remove(time));
            hold.into_iter().for_each(|time| self.holds.add(time));
        }
    }

    fn forget(&mut self, slot: Slot) -> Tracker {
        [&mut self.ends, &mut self.closings, &mut self.clocks].into_iter().for_each(|timers| timers.cancel(slot));
        self.emitted.iter_mut().for_each(|emitted| emitted.forget(slot));
        self.is_queued[slot as usize] = false;
        let tracker = std::mem::replace(&mut self.trackers[slot as usize], self.blank.clone());
        tracker.hold.into_iter().for_each(|time| self.holds.remove(time));
        tracker.floor.into_iter().for_each(|time| self.floors.remove(time));
        tracker
    }

    /// Ends a step.
    pub fn advance(&mut self, groups: &mut Groups, marks: Marks, output: &mut dyn Output) -> Result<()> {
        let mut woken = Vec::new();
        self.closings.take_due(marks.line, &mut woken);
        self.ends.take_due(marks.watermark, &mut woken);
        self.clocks.take_due(marks.clock, &mut woken);
        woken.into_iter().for_each(|slot| self.enqueue(slot));
        let mut queue = std::mem::take(&mut self.queue);
        queue.retain(|&slot| std::mem::take(&mut self.is_queued[slot as usize]));
        // In slot order, and a cacheful at a time, each of the passes below reads its memory front to back.
        queue.sort_unstable();
        for slots in queue.chunks(BATCH_ROWS / 4) {
            self.take_in_rows(&mut groups.cells, slots, marks)?;
            let due: Vec<Due> =
                slots.iter().filter_map(|&slot| self.judge(slot, groups.cells.window(slot), marks)).collect();
            let mut done = if due.is_empty() { Vec::new() } else { self.emit(&mut groups.cells, &due, output)? };
            done.extend(slots.iter().filter(|&&slot| groups.cells.window(slot).end <= marks.line));
            done.iter().for_each(|&slot| drop(self.forget(slot)));
            groups.remove(&done);
        }
        Ok(())
    }

    /// Tells the triggers of the step's rows.
    fn take_in_rows(&mut self, cells: &mut Cells, slots: &[Slot], marks: Marks) -> Result<()> {
        let measures = cells.recipe.step_measures..cells.recipe.measures.len();
        let rows = cells.counts(measures.start, slots)?;
        let matches =
            measures.clone().skip(1).map(|measure| cells.evaluate(measure, slots)).collect::<Result<Vec<_>>>()?;
        cells.clear(measures, slots);
        let times = pane_times(cells, slots)?;
        for (place, &slot) in slots.iter().enumerate().filter(|(place, _)| rows[*place] > 0) {
            let tracker = &mut self.trackers[slot as usize];
            if cells.window(slot).end > marks.before {
                self.machine.reopen(&mut tracker.trigger);
            }
            self.machine.on_rows(
                &mut tracker.trigger,
                rows[place],
                |predicate| matches[predicate].as_boolean().value(place),
                marks.clock,
            );
            tracker.has_news = true;
            if cells.recipe.takes_retractions && cells.recipe.stamp.is_some() && tracker.floor.is_none() {
                self.floors.add(*tracker.floor.insert(cells.window(slot).start));
            }
            if times[place] >= marks.before && self.holds.are_needed() {
                self.set_hold(slot, Some(times[place]));
            }
        }
        Ok(())
    }

    fn judge(&mut self, slot: Slot, window: Window, marks: Marks) -> Option<Due> {
        let (timing, is_last) = (marks.timing(window), window.end <= marks.line);
        let tracker = &mut self.trackers[slot as usize];
        let moment = Moment { timing, clock: marks.clock };
        let unfired =
            self.machine.is_ready(&tracker.trigger, moment).then(|| TriggerState::from_slice(&tracker.trigger));
        let fired = unfired.is_some() && self.machine.fire(&mut tracker.trigger, moment);
        if tracker.counted_in != (window.start, window.end) {
            (tracker.counted_in, tracker.panes, tracker.nonspeculative_panes) = ((window.start, window.end), 0, 0);
        }
        let pane = Pane { timing, is_last, index: tracker.panes, nonspeculative_index: tracker.nonspeculative_panes };
        let is_due = (tracker.has_news && (fired || is_last)) || (self.always_on_time && timing == Timing::OnTime);
        let due = is_due.then(|| Due { slot, pane, has_news: std::mem::take(&mut tracker.has_news) });
        if !is_last {
            let timers = if timing == Timing::Early { &mut self.ends } else { &mut self.closings };
            timers.arm(slot, window.end);
            self.machine.next_timer(&tracker.trigger, marks.clock).into_iter().for_each(|at| self.clocks.arm(slot, at));
            // The next part of a sequence may be ready already, and has its turn in the next step.
            let next =
                Moment { timing: if timing == Timing::Early { timing } else { Timing::Late }, clock: marks.clock };
            if unfired.is_some_and(|unfired| tracker.trigger != unfired)
                && self.machine.is_ready(&tracker.trigger, next)
            {
                self.enqueue(slot);
            }
        }
        due
    }

    /// Emits panes. Gives the cells that stay open and have nothing left to keep.
    fn emit(&mut self, cells: &mut Cells, due: &[Due], output: &mut dyn Output) -> Result<Vec<Slot>> {
        let slots: Vec<Slot> = due.iter().map(|due| due.slot).collect();
        let mut results = Results::read(cells, &slots, due.iter().map(|due| due.pane).collect())?;
        let net_rows = cells.recipe.net_rows.map(|measure| cells.counts(measure, &slots)).transpose()?;
        let is_emptied = |place: usize| net_rows.as_ref().is_some_and(|counts| counts[place] == 0);
        if self.mode == Some(Accumulation::Discarding) {
            zero_empty_sums(&cells.recipe, &mut results, due)?;
            cells.clear(0..cells.recipe.step_measures, &slots);
        }
        let shown = match &mut self.emitted {
            Some(emitted) => emitted.replace(cells, &slots, &results, is_emptied, output)?,
            None => {
                let shown: Vec<u32> = (0..due.len())
                    .filter(|&place| !is_emptied(place) || due[place].pane.index > 0)
                    .map(|place| place as u32)
                    .collect();
                results.take(shown.clone())?.emit(cells, false, output)?;
                shown
            }
        };
        for Due { slot, pane, .. } in shown.into_iter().map(|place| &due[place as usize]) {
            let tracker = &mut self.trackers[*slot as usize];
            tracker.panes += 1;
            tracker.nonspeculative_panes += u64::from(pane.timing != Timing::Early);
        }
        slots.iter().for_each(|&slot| self.set_hold(slot, None));
        // A trigger that fires in each step has no place to remember, and keys that come and go must not pile up.
        let is_forgetful = self.emitted.is_some() && cells.recipe.windowing.trigger == Trigger::each_step();
        Ok(due
            .iter()
            .enumerate()
            .filter(|(place, due)| is_forgetful && is_emptied(*place) && !due.pane.is_last)
            .map(|(_, due)| due.slot)
            .collect())
    }

    /// The earliest event time of a pane that is yet to come and will not be late.
    pub fn hold(&self) -> Micros {
        if self.mode.is_none() { self.holds.earliest().min(self.floors.earliest()) } else { self.holds.earliest() }
    }

    /// The earliest event time of a pane that may be taken back or given anew, if any may.
    pub fn retractable_from(&self) -> Option<Micros> {
        self.emitted.as_ref().map(|emitted| emitted.earliest().min(self.floors.earliest()))
    }

    pub fn next_timer(&self) -> Option<Micros> {
        self.clocks.next()
    }

    pub fn bytes(&self, cells: &Cells) -> usize {
        cells.len() * (size_of::<Tracker>() + size_of::<(Micros, Slot)>())
            + self.emitted.as_ref().map_or(0, Emitted::bytes)
    }

    pub fn snapshot(&self, groups: &mut Groups, output: &mut dyn Output) -> Result<()> {
        let trackers =
            |slots: &[Slot]| tagged::encode(slots.iter().map(|&slot| &self.trackers[slot as usize])).map(Some);
        groups.cells.save_all(&groups.slots(), trackers, output)?;
        self.emitted.iter().try_for_each(|emitted| emitted.snapshot(&groups.cells, output))
    }

    /// Timers are not saved: every cell is judged in the next step, which arms them.
    pub fn restore(&mut self, groups: &mut Groups, batch: &RecordBatch) -> Result<()> {
        if tagged::kind(batch) != PARTIAL {
            return self.emitted.iter_mut().try_for_each(|emitted| emitted.restore(groups, batch));
        }
        let placed = groups.add(batch)?;
        self.touch(&groups.cells, &placed);
        for (slot, tracker) in placed.slots.into_iter().zip(tagged::decode::<Tracker>(hidden::column(batch, EXTRA)?)?) {
            self.set_hold(slot, tracker.hold);
            tracker.floor.into_iter().for_each(|time| self.floors.add(time));
            self.trackers[slot as usize] = tracker;
        }
        Ok(())
    }
}

/// Gives 0 as the sum of a pane with no rows.
fn zero_empty_sums(recipe: &Recipe, results: &mut Results, due: &[Due]) -> Result<()> {
    let is_empty = BooleanArray::new(due.iter().map(|due| !due.has_news).collect(), None);
    for (values, _) in results
        .values
        .iter_mut()
        .zip(&recipe.measures)
        .filter(|(_, measure)| measure.is_sum && is_empty.true_count() > 0)
    {
        let zero = Scalar::new(convert(&(Arc::new(Int64Array::from(vec![0])) as _), values.data_type())?);
        *values = zip(&is_empty, &zero, values)?;
    }
    Ok(())
}
