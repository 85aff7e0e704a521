//! Window functions on a stream that look only backwards in event time.
//!
//! A row waits until the watermark passes it, and is then evaluated after what is left of its partition's history: the
//! rows that a frame can still reach. A frame that goes back to the start is carried by the last row's value instead.

use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use arrow::compute::concat_batches;
use arrow::datatypes::Schema;
use penstock_model::Micros;
use penstock_model::time::{BEGINNING, FOREVER};
use penstock_plan::{Operator, Output, Progress, Result, Worker, types};

use super::Rules;
use super::continued::{Continued, history};
use crate::keys::NO_KEY;
use crate::places::sorted_places;
use crate::relational::narrow::assemble;
use crate::relational::store::{Layout, Store, instants};
use crate::select::{keep_rows, take_rows};
use crate::tagged;

const LINE: &str = "line";
const HISTORY: &str = "history";

pub struct Backward {
    rules: Arc<Rules>,
    worker: Worker,
    waiting: Store,
    /// Rows that are out, each followed by its values.
    history: Store,
    history_layout: Arc<Layout>,
    /// See [`history`].
    reach: (usize, Micros),
    /// Rows before this are out, or late.
    line: Micros,
}

impl Backward {
    pub fn new(rules: Arc<Rules>, worker: Worker) -> Result<Self> {
        let values = rules
            .calls
            .iter()
            .enumerate()
            .map(|(number, (call, _))| types::field(format!("\0call {number}"), call.data_type.clone()).into());
        let schema =
            Arc::new(Schema::new(rules.layout.schema.fields().iter().cloned().chain(values).collect::<Vec<_>>()));
        let reach = history(rules.calls.iter().map(|(call, _)| call));
        let deadline = rules.deadline.filter(|_| reach.0 == 0);
        let history_layout =
            Layout::new(&schema, schema.fields().len(), rules.layout.keyer.columns.clone(), false, deadline)?;
        let (waiting, history) = (Store::new(rules.layout.clone()), Store::new(history_layout.clone()));
        Ok(Self { rules, worker, waiting, history, history_layout, reach, line: BEGINNING })
    }

    /// Takes the history of these rows' partitions out of its store, and sorts it together with them.
    fn with_history(&mut self, ripe: &RecordBatch) -> Result<RecordBatch> {
        let mut keys = self.history.keys.find(&self.rules.layout.keyer.keys(ripe)?);
        keys.sort_unstable();
        keys.dedup();
        let mut places = Vec::new();
        keys.iter().filter(|&&key| key != NO_KEY).for_each(|&key| self.history.rows_of(key, usize::MAX, &mut places));
        places.iter().for_each(|&place| self.history.remove(place));
        // Rows that tie in everything have to stay in the order of their values.
        places.reverse();
        let (schema, count) = (&self.history_layout.schema, ripe.num_rows());
        let blanks = self.rules.calls.iter().map(|(call, _)| new_null_array(&call.data_type, count));
        let ripe = assemble(schema, ripe.columns().iter().cloned().chain(blanks).collect(), count)?;
        let all = concat_batches(schema, &[self.history.rows(&places)?, ripe])?;
        take_rows(&all, &sorted_places(&self.rules.order.keys(&all)?))
    }

    fn emit_ripe(&mut self, ripe: &RecordBatch, line: Micros, output: &mut dyn Output) -> Result<()> {
        let (rows, rules) = (self.with_history(ripe)?, self.rules.clone());
        let (times, width) = (rules.deadline.map_or(&[][..], |column| instants(&rows, column)), rules.layout.width());
        let columns = |column| Ok(rows.column(column).clone());
        let sorted = rules.sorted(rows.num_rows(), &columns)?;
        let starts = sorted
            .partitions
            .iter()
            .map(|whole| whole.start + times[whole.clone()].partition_point(|&time| time < self.line));
        let continued = Continued { starts: starts.collect(), sorted, saved: &rows.columns()[width..] };
        let values = continued.evaluate(&rules.calls, &columns)?;
        rules.emit(&rows, &values, |row| times[row] >= self.line, output)?;
        let mut is_needed = Vec::with_capacity(times.len());
        for whole in &continued.sorted.partitions {
            is_needed.extend(
                whole
                    .clone()
                    .map(|row| whole.end - row <= self.reach.0 || times[row] >= line.saturating_sub(self.reach.1)),
            );
        }
        let evaluated = assemble(rows.schema_ref(), [&rows.columns()[..width], &values[..]].concat(), times.len())?;
        self.history.insert(&keep_rows(&evaluated, |row| is_needed[row])?, |_| 0).map(drop)
    }
}

impl Operator for Backward {
    fn push(&mut self, _: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        self.waiting.insert(&self.rules.divert_late(batch, self.line, output)?, |_| 0).map(drop)
    }

    fn advance(&mut self, progress: Progress, output: &mut dyn Output) -> Result<Progress> {
        let line =
            if progress.has_ended() { FOREVER } else { self.line.max(progress.watermark.min(progress.revisable_from)) };
        let ripe = self.waiting.expire(line);
        if !ripe.is_empty() {
            self.emit_ripe(&self.waiting.rows(&ripe)?, line, output)?;
        }
        self.line = line;
        self.history.expire(line.saturating_sub(self.reach.1));
        if progress.has_ended() {
            self.history.clear();
        }
        self.waiting.tidy().and(self.history.tidy())?;
        let is_idle = progress.idle && self.waiting.earliest() == FOREVER;
        Ok(Progress { watermark: line, revisable_from: FOREVER, idle: is_idle, ..progress })
    }

    fn state_bytes(&self) -> usize {
        self.waiting.bytes() + self.history.bytes()
    }

    fn snapshot(&mut self, output: &mut dyn Output) -> Result<()> {
        output.emit(0, tagged::single(LINE, self.line)?)?;
        self.history.save(|rows| output.emit(0, tagged::tag(rows, HISTORY)?))?;
        self.waiting.save(|rows| output.emit(0, rows))
    }

    fn restore(&mut self, batch: &RecordBatch) -> Result<()> {
        match tagged::kind(batch) {
            LINE => tagged::from_single(batch).map(|line| self.line = line),
            HISTORY => self.history.restore(batch, self.worker),
            _ => self.waiting.restore(batch, self.worker),
        }
    }
}
