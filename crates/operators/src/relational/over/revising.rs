//! Window functions on a stream whose later rows may change the values of earlier ones.
//!
//! Each step evaluates the partitions that it touched twice, without its changes and with them, and emits the
//! difference: so no output is kept. Windows that fire once are evaluated once, when they close.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array, make_comparator};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{SortOptions, take_arrays};
use penstock_model::Micros;
use penstock_model::time::{BEGINNING, FOREVER};
use penstock_plan::{BATCH_ROWS, Hidden, Operator, Output, Progress, Result, Worker};

use super::Rules;
use crate::keys::KeyId;
use crate::places::sorted_places;
use crate::relational::net::Net;
use crate::relational::sorter::Sorter;
use crate::relational::store::{Place, Store, window_line};
use crate::select::keep_rows;
use crate::tagged;

const LINE: &str = "line";

/// A row's mark says what this step has done with it.
const ADDED: u32 = 1;
const RETRACTED: u32 = 2;

pub struct Revising {
    rules: Arc<Rules>,
    worker: Worker,
    waits_for_close: bool,
    store: Store,
    touched: Vec<KeyId>,
    retractions: Vec<RecordBatch>,
    /// A row whose window ends before this is late.
    line: Micros,
}

/// Some sorted rows, as they were before the step or as they are after it.
struct Version {
    /// Where each is among the rows of both versions.
    rows: Vec<usize>,
    values: Vec<ArrayRef>,
    is_shown: BooleanBuffer,
}

impl Revising {
    pub fn new(rules: Arc<Rules>, worker: Worker, waits_for_close: bool) -> Self {
        let (store, (touched, retractions)) = (Store::new(rules.layout.clone()), Default::default());
        Self { rules, worker, waits_for_close, store, touched, retractions, line: BEGINNING }
    }

    fn revise(&mut self, output: &mut dyn Output) -> Result<()> {
        for batch in std::mem::take(&mut self.retractions) {
            for place in self.store.claim(&batch)? {
                *self.store.mark(place) |= RETRACTED;
                self.touched.push(self.store.key(place));
            }
        }
        let mut touched = std::mem::take(&mut self.touched);
        touched.sort_unstable();
        touched.dedup();
        let mut places = Vec::new();
        for (number, &key) in touched.iter().enumerate() {
            self.store.rows_of(key, usize::MAX, &mut places);
            if places.len() >= BATCH_ROWS || number + 1 == touched.len() {
                self.revise_partitions(&std::mem::take(&mut places), output)?;
            }
        }
        Ok(())
    }

    fn version(&mut self, places: &[Place], without: u32) -> Result<Version> {
        let rows: Vec<usize> = (0..places.len()).filter(|&row| *self.store.mark(places[row]) & without == 0).collect();
        let columns = self.store.gather(&rows.iter().map(|&row| places[row]).collect::<Vec<_>>());
        let values = self.rules.evaluate(rows.len(), &columns)?;
        Ok(Version { is_shown: Rules::is_ranked(&values, rows.len(), self.rules.kept.clone()), rows, values })
    }

    fn revise_partitions(&mut self, places: &[Place], output: &mut dyn Output) -> Result<()> {
        let rules = self.rules.clone();
        let terms = rules.order.columns().iter().copied().map(self.store.gather(places)).collect::<Result<_>>()?;
        let order = sorted_places(&rules.order.keys_of(terms, places.len())?);
        let places: Vec<Place> = order.values().iter().map(|&row| places[row as usize]).collect();
        let (old, new) = (self.version(&places, ADDED)?, self.version(&places, RETRACTED)?);
        let (gone, come) = differences(&rules, &old, &new, places.len())?;
        let mut net = Net::default();
        for (version, changed, retracts) in [(&old, gone, true), (&new, come, false)] {
            for changed in changed.chunks(BATCH_ROWS) {
                let columns = self
                    .store
                    .gather(&changed.iter().map(|&row| places[version.rows[row as usize]]).collect::<Vec<_>>());
                let values = take_arrays(&version.values, &UInt32Array::from(changed.to_vec()), None)?;
                let batch = rules.assemble(changed.len(), &columns, &values, retracts)?;
                net.push(
                    batch,
                    rules.layout.keyer.columns.iter().map(|&column| columns(column)).collect::<Result<_>>()?,
                )?;
            }
        }
        for &place in &places {
            if std::mem::take(self.store.mark(place)) & RETRACTED != 0 {
                self.store.remove(place);
            }
        }
        if let Some(kept) = rules.kept.as_ref().filter(|_| !rules.narrow.shape.retracts) {
            let is_outranked = !&Rules::is_ranked(&new.values, new.rows.len(), Some(0..kept.end));
            is_outranked.set_indices().for_each(|row| self.store.remove(places[new.rows[row]]));
        }
        net.flush(output)
    }

    fn close(&mut self, output: &mut dyn Output) -> Result<()> {
        let expired = self.store.expire(self.line);
        if self.waits_for_close {
            let mut sorter = Sorter::new(self.rules.order.clone(), None);
            expired.chunks(BATCH_ROWS).try_for_each(|places| sorter.push(&self.store.rows(places)?))?;
            self.rules.finish(&mut sorter, output)?;
        }
        self.store.tidy()
    }
}

/// The rows of the old version that are to be taken back, and those of the new that are to be emitted.
fn differences(rules: &Rules, old: &Version, new: &Version, rows: usize) -> Result<(Vec<u32>, Vec<u32>)> {
    let shown = rules.calls.iter().zip(old.values.iter().zip(&new.values)).filter(|((call, _), _)| call.name.is_some());
    let comparators = shown
        .map(|(_, (old, new))| make_comparator(old, new, SortOptions::default()))
        .collect::<Result<Vec<_>, _>>()?;
    let mut in_old = vec![None; rows];
    old.is_shown.set_indices().for_each(|row| in_old[old.rows[row]] = Some(row));
    let is_news = |&row: &usize| {
        let is_same = |before: &mut usize| comparators.iter().all(|compare| compare(*before, row).is_eq());
        in_old[new.rows[row]].take_if(is_same).is_none()
    };
    let come = new.is_shown.set_indices().filter(is_news).map(|row| row as u32).collect();
    Ok((in_old.into_iter().flatten().map(|row| row as u32).collect(), come))
}

impl Operator for Revising {
    fn push(&mut self, _: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        let mut batch = self.rules.divert_late(batch, self.line, output)?;
        if self.rules.narrow.shape.retracts {
            let flags = Hidden::Retraction.of(&batch)?.as_boolean().clone();
            self.retractions.push(keep_rows(&batch, |row| flags.value(row))?);
            batch = keep_rows(&batch, |row| !flags.value(row))?;
        }
        let places = self.store.insert(&batch, |_| ADDED)?;
        if !self.waits_for_close {
            self.touched.extend(places.iter().map(|&place| self.store.key(place)));
        }
        Ok(())
    }

    fn advance(&mut self, progress: Progress, output: &mut dyn Output) -> Result<Progress> {
        self.revise(output)?;
        self.line = self.line.max(window_line(&self.rules.narrow.shape.windowing, progress));
        self.close(output)?;
        if progress.has_ended() {
            self.store.clear();
            return Ok(progress);
        }
        let hold = match self.rules.deadline {
            _ if !self.rules.narrow.shape.timed => FOREVER,
            Some(_) => self.store.earliest(),
            None => BEGINNING,
        };
        Ok(if self.waits_for_close {
            progress.held_at(hold)
        } else {
            Progress { revisable_from: progress.revisable_from.min(hold), ..progress }
        })
    }

    fn state_bytes(&self) -> usize {
        self.store.bytes()
    }

    fn snapshot(&mut self, output: &mut dyn Output) -> Result<()> {
        output.emit(0, tagged::single(LINE, self.line)?)?;
        self.store.save(|rows| output.emit(0, rows))
    }

    fn restore(&mut self, batch: &RecordBatch) -> Result<()> {
        if tagged::kind(batch) == LINE {
            return tagged::from_single(batch).map(|line| self.line = line);
        }
        self.store.restore(batch, self.worker)
    }
}
