//! Window functions on a stream that look only backwards in event time.
//!
//! A row waits until the watermark passes it, and is then evaluated after what is left of its partition's history: the
//! rows that a frame can still reach. A frame that goes back to the start is carried by the last row's value instead.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, new_null_array};
use arrow::compute::kernels::numeric::div;
use arrow::compute::{concat_batches, interleave};
use arrow::datatypes::{DataType, Int64Type, Schema};
use datafusion_common::ScalarValue;
use datafusion_expr::{WindowFrameBound, WindowFrameUnits};
use penstock_model::Micros;
use penstock_model::time::{BEGINNING, DAY, FOREVER};
use penstock_plan::{Operator, Output, Progress, Result, Worker, types};

use super::Rules;
use super::call::{Call, Function};
use super::evaluate::cast;
use super::frames::{Sorted, distance};
use crate::keys::NO_KEY;
use crate::relational::narrow::assemble;
use crate::relational::order::sorted_places;
use crate::relational::store::{Layout, Store, instants};
use crate::select::{keep_rows, take_rows};
use crate::tagged;

const LINE: &str = "line";
const HISTORY: &str = "history";

/// How much of the past a call needs.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    Rows(usize),
    Time(Micros),
    /// Its value for the last row.
    Carry,
    All,
}

fn reach(call: &Call) -> Reach {
    let frame = &call.frame;
    match (&call.function, &frame.start_bound) {
        (Function::Lag(rows), _) => Reach::Rows(*rows as usize),
        _ if call.ranks() => Reach::Carry,
        (Function::Foreign(..), start) if start.is_unbounded() => Reach::All,
        (_, start) if start.is_unbounded() && frame.end_bound != WindowFrameBound::CurrentRow => Reach::All,
        (_, start) if start.is_unbounded() => Reach::Carry,
        (_, WindowFrameBound::CurrentRow) => Reach::Rows(0),
        (_, start) if frame.units == WindowFrameUnits::Rows => {
            distance(start).map_or(Reach::All, |rows| Reach::Rows(rows.unsigned_abs() as usize))
        }
        (_, WindowFrameBound::Preceding(ScalarValue::IntervalMonthDayNano(Some(span)))) => {
            let days = i64::from(span.months) * 31 + i64::from(span.days);
            Reach::Time(days.saturating_mul(DAY).saturating_add(span.nanoseconds / 1000 + 1))
        }
        _ => Reach::All,
    }
}

/// The calls need this many rows of each partition, and all that are within this time.
pub fn history<'a>(calls: impl IntoIterator<Item = &'a Call>) -> (usize, Micros) {
    calls.into_iter().fold((0, 0), |(rows, time), call| match reach(call) {
        Reach::Rows(more) => (more.max(rows), time),
        Reach::Time(more) => (rows, more.max(time)),
        Reach::Carry => (rows.max(1), time),
        Reach::All => (usize::MAX, time),
    })
}

/// Adds the calls that carry those whose own last values are not enough.
pub fn add_helpers(calls: &mut Vec<Call>) {
    for number in 0..calls.len() {
        let like = |function, data_type| Call { name: None, function, data_type, ..calls[number].clone() };
        let helpers = match calls[number].function {
            Function::Rank => vec![Call::row_number()],
            Function::Mean if reach(&calls[number]) == Reach::Carry => {
                vec![like(Function::Sum, DataType::Float64), like(Function::Count, DataType::Int64)]
            }
            _ => continue,
        };
        calls[number].helper = Some(calls.len());
        calls.extend(helpers);
    }
}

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

/// Sorted partitions that each start with some history.
struct Continued<'a> {
    sorted: Sorted,
    /// For each partition, its first row that is new.
    starts: Vec<usize>,
    /// The calls' values, in the rows that are not.
    saved: &'a [ArrayRef],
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
        let values = continued.evaluate(&rules, &columns)?;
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

impl Continued<'_> {
    /// Each call's values, which are right for the new rows.
    fn evaluate(&self, rules: &Rules, columns: super::Columns<'_>) -> Result<Vec<ArrayRef>> {
        let mut plain = Vec::new();
        for ((call, inputs), saved) in rules.calls.iter().zip(self.saved) {
            let mut inputs = call.read(inputs, columns)?;
            if reach(call) == Reach::Carry
                && matches!(call.function, Function::Sum | Function::Least | Function::Greatest | Function::First)
            {
                inputs[0] = self.seed(&inputs[0], saved, matches!(call.function, Function::First))?;
            }
            plain.push(call.evaluate(&self.sorted, inputs)?);
        }
        let carried = |(number, (call, _)): (usize, &(Call, _))| match (&call.function, call.helper) {
            (Function::Mean, Some(sum)) => {
                Ok(div(&plain[sum], &cast(&self.count_on(&plain, sum + 1, sum + 1)?, &DataType::Float64)?)?)
            }
            (Function::Count, _) if reach(call) == Reach::Carry => self.count_on(&plain, number, number),
            (_, helper) if call.ranks() => self.count_on(&plain, number, helper.unwrap_or(number)),
            _ => Ok(plain[number].clone()),
        };
        rules.calls.iter().enumerate().map(carried).collect()
    }

    /// An argument whose history is replaced by its last saved value: once, or in every row.
    fn seed(&self, argument: &ArrayRef, saved: &ArrayRef, fills: bool) -> Result<ArrayRef> {
        let mut sources = Vec::with_capacity(argument.len());
        for (whole, &start) in self.sorted.partitions.iter().zip(&self.starts) {
            sources.extend(
                (whole.start..start).map(|row| if fills || row + 1 == start { (1, start - 1) } else { (2, 0) }),
            );
            sources.extend((start..whole.end).map(|row| (0, row)));
        }
        Ok(interleave(&[argument, saved, &new_null_array(saved.data_type(), 1)], &sources)?)
    }

    /// A call's counts, raised by how far those of the call `by` fall short of what was saved.
    fn count_on(&self, plain: &[ArrayRef], call: usize, by: usize) -> Result<ArrayRef> {
        let integers = |counts: &ArrayRef| {
            cast(counts, &DataType::Int64).map(|counts| counts.as_primitive::<Int64Type>().values().clone())
        };
        let (mut counts, saved, found) =
            (integers(&plain[call])?.to_vec(), integers(&self.saved[by])?, integers(&plain[by])?);
        for (whole, &start) in
            self.sorted.partitions.iter().zip(&self.starts).filter(|(whole, start)| **start > whole.start)
        {
            counts[start..whole.end].iter_mut().for_each(|count| *count += saved[start - 1] - found[start - 1]);
        }
        cast(&Int64Array::from(counts), plain[call].data_type())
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
