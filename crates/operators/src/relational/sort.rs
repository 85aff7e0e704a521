//! `Sort`: every worker sorts runs of its own rows, and then merges a range of all of them.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use penstock_model::Micros;
use penstock_plan::{
    BATCH_ROWS, Budget, Demand, Error, Flow, Hidden, Kept, Operator, Output, Port, Progress, Result, Shape, Transform,
    Worker, hidden,
};

use super::narrow::{Narrow, check_windows, is_windowed, wanted_fields};
use super::order::{Order, SortKey, ascending, list};
use super::ranges::Ranges;
use super::sorter::{Sorter, Unsorted};
use super::{Over, heir, not_pruned};
use crate::select::keep_rows;
use crate::tagged;

const WORKER: &str = "worker";
/// A rank is the number of its worker, and then this many bits of its place there.
const PLACE_BITS: u32 = 44;

/// Puts rows in one order, and may keep only a stretch of them; in each window, if they are windowed.
pub struct Sort(Box<dyn Transform>);

impl Sort {
    /// Keeps `limit` rows after the first `offset`. Ties, and all rows if `order` is empty, go by input order. On a
    /// stream it needs a limit, and gives the rows that are within it, in no order.
    pub fn new(input: &Shape, order: Vec<SortKey>, offset: usize, limit: Option<usize>) -> Result<Self> {
        order.iter().try_for_each(SortKey::check)?;
        let kept = offset..limit.map_or(usize::MAX, |limit| offset.saturating_add(limit));
        if input.flow != Flow::Batch {
            if limit.is_none() {
                let error = Error::pipeline("a stream can't be sorted, since its first row may be yet to come");
                return Err(error.with_help("keep only the first rows, with `Top` or with `LIMIT` in SQL"));
            }
            return Ok(Self(Box::new(Over::stretch(input, order, kept)?)));
        }
        let is_cut = kept != (0..usize::MAX);
        if is_cut {
            check_windows(input)?;
        }
        let narrow = Narrow::new(input, is_cut && is_windowed(input));
        let by_window = is_cut && is_windowed(input);
        Ok(Self(Box::new(BatchSort { narrow, order, kept, by_window, rules: None, budget: None })))
    }
}

impl Transform for Sort {
    fn describe(&self) -> String {
        self.0.describe()
    }

    fn ports(&self) -> Vec<Port> {
        self.0.ports()
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<Vec<Demand>> {
        self.0.prune(outputs)
    }

    fn open(&self, worker: Worker) -> Result<Box<dyn Operator>> {
        self.0.open(worker)
    }

    fn state_signature(&self) -> Option<String> {
        self.0.state_signature()
    }

    fn grows_without_bound(&self) -> bool {
        self.0.grows_without_bound()
    }

    fn guard(&self, input: usize, kept: Kept) -> Option<Box<dyn Transform>> {
        self.0.guard(input, kept)
    }

    fn rows_needed(&self) -> Option<u64> {
        self.0.rows_needed()
    }

    fn set_budget(&mut self, budget: Budget) {
        self.0.set_budget(budget);
    }

    fn exchanges(&self) -> bool {
        true
    }

    fn open_sender(&self, worker: Worker, input: usize) -> Result<Box<dyn Operator>> {
        self.0.open_sender(worker, input)
    }
}

struct BatchSort {
    narrow: Narrow,
    order: Vec<SortKey>,
    kept: Range<usize>,
    by_window: bool,
    rules: Option<Arc<Rules>>,
    budget: Option<Budget>,
}

struct Rules {
    narrow: Narrow,
    order: Arc<Order>,
    kept: Range<usize>,
    by_window: bool,
    /// The narrow columns that go out.
    passed: Vec<usize>,
    gives_rank: bool,
    ranges: Ranges,
}

impl Transform for BatchSort {
    fn describe(&self) -> String {
        let order = if self.order.is_empty() { "in input order".into() } else { format!("by {}", list(&self.order)) };
        let rows = match self.kept {
            Range { start: 0, end: usize::MAX } => "all rows".into(),
            Range { start: 0, end } => format!("the first {end} rows"),
            Range { start, end: usize::MAX } => format!("the rows after the first {start}"),
            Range { start, end } => format!("rows {} to {end}", start.saturating_add(1)),
        };
        let each = if self.by_window { " of each window" } else { "" };
        format!("{rows}{each} {order}")
    }

    fn ports(&self) -> Vec<Port> {
        vec![Port::main(Shape { ordered: true, sorted: true, ..self.narrow.shape.clone() })]
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<Vec<Demand>> {
        let (mut narrow, mut wanted) = (self.narrow.clone(), outputs[0].clone());
        wanted.remove(Hidden::Order.name());
        let fields = wanted_fields(&narrow.shape, &wanted);
        let passed = fields.iter().map(|field| narrow.pass(field, &wanted)).collect();
        let mut terms: Vec<_> =
            if self.by_window { narrow.window() } else { Vec::new() }.into_iter().map(ascending).collect();
        terms.extend(self.order.iter().map(|key| key.term(&mut narrow)));
        let order = Arc::new(Order::new(&mut narrow, terms, &fields)?);
        let (demand, gives_rank) = (narrow.demand.clone(), outputs[0].has(Hidden::Order.name()));
        let (kept, by_window) = (self.kept.clone(), self.by_window);
        self.rules =
            Some(Arc::new(Rules { narrow, order, kept, by_window, passed, gives_rank, ranges: Ranges::default() }));
        Ok(vec![demand])
    }

    fn open(&self, worker: Worker) -> Result<Box<dyn Operator>> {
        let rules = self.rules.clone().ok_or_else(not_pruned)?;
        let sorter = Sorter::new(rules.order.clone(), self.budget.as_ref());
        Ok(Box::new(Merger { rules, worker, sorter, runs: HashMap::new(), inherits: false }))
    }

    fn state_signature(&self) -> Option<String> {
        let (Range { start, end }, narrow) = (&self.kept, &self.rules.as_ref()?.narrow);
        Some(format!("sort by {}; rows {start} to {end}; {}", list(&self.order), narrow.signature(narrow.width())))
    }

    fn rows_needed(&self) -> Option<u64> {
        let takes_the_first = self.order.is_empty() && self.narrow.shape.ordered && !self.by_window;
        (takes_the_first && self.kept.end != usize::MAX).then_some(self.kept.end as u64)
    }

    fn set_budget(&mut self, budget: Budget) {
        self.budget = Some(budget);
    }

    fn open_sender(&self, worker: Worker, _input: usize) -> Result<Box<dyn Operator>> {
        let rules = self.rules.clone().ok_or_else(not_pruned)?;
        let budget = self.budget.as_ref().map_or(usize::MAX, |budget| budget.bytes);
        let most = if rules.by_window { usize::MAX } else { rules.kept.end };
        let unsorted = Unsorted::new(rules.order.clone(), budget);
        rules.ranges.enter();
        Ok(Box::new(RunMaker { restored: None, rules, worker, unsorted, most, worst: None, runs: 0 }))
    }
}

/// The half before the exchange. It sends what it has at the end of each step, and so has no rows to save.
struct RunMaker {
    rules: Arc<Rules>,
    worker: Worker,
    unsorted: Unsorted,
    /// No more than this many of its rows can be kept.
    most: usize,
    /// It has seen that many rows no worse than this one.
    worst: Option<RecordBatch>,
    runs: usize,
    restored: Option<RecordBatch>,
}

impl RunMaker {
    fn add(&mut self, mut batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        if let Some(worst) = &self.worst {
            batch = self.rules.order.before(&batch, worst)?;
        }
        self.unsorted.push(&batch)?;
        if self.unsorted.rows >= self.most.saturating_mul(2).max(BATCH_ROWS / 8) {
            let mut best = Vec::new();
            self.unsorted.drain(self.most, &mut |batch| {
                best.push(batch);
                Ok(())
            })?;
            if let Some(last) = best.last() {
                self.worst = Some(last.slice(last.num_rows() - 1, 1));
            }
            best.iter().try_for_each(|batch| self.unsorted.push(batch))?;
        }
        if self.unsorted.is_full() { self.send(output) } else { Ok(()) }
    }

    fn send(&mut self, output: &mut dyn Output) -> Result<()> {
        self.runs += 1;
        let run = format!("run {} of {}", self.runs, self.worker.index);
        let Rules { order, ranges, kept, .. } = &*self.rules;
        // Only a lone worker can count the rows off.
        if *kept == (0..usize::MAX) {
            ranges.propose(order, &self.unsorted, self.worker.count)?;
        }
        self.unsorted.drain(self.most, &mut |batch| ranges.send(order, tagged::tag(batch, &run)?, output))
    }
}

impl Operator for RunMaker {
    fn push(&mut self, _: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        self.rules.clone().narrow.apply(&batch, |batch| self.add(batch, output))
    }

    fn advance(&mut self, progress: Progress, output: &mut dyn Output) -> Result<Progress> {
        self.send(output).map(|()| progress)
    }

    fn state_bytes(&self) -> usize {
        self.unsorted.bytes
    }

    fn snapshot(&mut self, output: &mut dyn Output) -> Result<()> {
        self.rules.ranges.snapshot(self.worker.count, output)
    }

    fn restore(&mut self, batch: &RecordBatch) -> Result<()> {
        self.rules.ranges.restore(&self.rules.order, batch, &mut self.restored, self.worker.count)
    }
}

struct Merger {
    rules: Arc<Rules>,
    worker: Worker,
    sorter: Sorter,
    /// The sorter's number for each run, by its tag.
    runs: HashMap<String, usize>,
    /// The snapshot that is being restored is of a worker whose range is now its own.
    inherits: bool,
}

/// Counts rows in order, to tell which are kept.
#[derive(Default)]
struct Tally {
    window: (Micros, Micros),
    seen: usize,
    given: u64,
}

impl Tally {
    fn cut(&mut self, rules: &Rules, batch: &RecordBatch) -> Result<RecordBatch> {
        let rows = batch.num_rows();
        let kept = if rules.by_window {
            let (starts, ends) = (Hidden::WindowStart.instants(batch)?, Hidden::WindowEnd.instants(batch)?);
            keep_rows(batch, |row| {
                let window = (starts[row], ends[row]);
                self.seen = if std::mem::replace(&mut self.window, window) == window { self.seen + 1 } else { 1 };
                rules.kept.contains(&(self.seen - 1))
            })?
        } else {
            let [start, end] =
                [rules.kept.start, rules.kept.end].map(|bound| bound.saturating_sub(self.seen).min(rows));
            self.seen += rows;
            batch.slice(start, end - start)
        };
        let ranks = self.given..self.given + kept.num_rows() as u64;
        self.given = ranks.end;
        let ranks = rules
            .gives_rank
            .then(|| (Hidden::Order.name(), Arc::new(UInt64Array::from_iter_values(ranks)) as ArrayRef));
        let passed = rules
            .passed
            .iter()
            .map(|&column| (rules.narrow.schema.field(column).name().as_str(), kept.column(column).clone()));
        hidden::batch(kept.num_rows(), passed.chain(ranks))
    }
}

impl Operator for Merger {
    fn push(&mut self, _: usize, batch: RecordBatch, _: &mut dyn Output) -> Result<()> {
        let run = *self.runs.entry(tagged::kind(&batch).into()).or_insert_with(|| self.sorter.start_run());
        self.sorter.extend_run(run, batch)
    }

    fn advance(&mut self, progress: Progress, output: &mut dyn Output) -> Result<Progress> {
        self.runs.clear();
        if progress.has_ended() {
            let mut tally = Tally { given: (self.worker.index as u64) << PLACE_BITS, ..Tally::default() };
            self.sorter.drain(&mut |batch| output.emit(0, tally.cut(&self.rules, &batch)?))?;
        }
        Ok(progress)
    }

    fn state_bytes(&self) -> usize {
        self.sorter.bytes()
    }

    fn snapshot(&mut self, output: &mut dyn Output) -> Result<()> {
        output.emit(0, tagged::single(WORKER, (self.worker.index, self.worker.count))?)?;
        self.sorter.save(&mut |batch| output.emit(0, batch))
    }

    fn restore(&mut self, batch: &RecordBatch) -> Result<()> {
        if tagged::kind(batch) == WORKER {
            let (index, count) = tagged::from_single(batch)?;
            self.inherits = heir(Worker { index, count }, self.worker.count) == self.worker.index;
            return Ok(());
        }
        if self.inherits { self.sorter.push(batch) } else { Ok(()) }
    }
}
