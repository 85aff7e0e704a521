//! Shares the merge of a sort among the workers, by giving each a range of the order.
//!
//! A step has one exchange, and senders hear nothing back. So the ranges are agreed in memory: the first worker to
//! finish a run cuts them from that run. Where that can't reach every worker, the first of them merges all.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::RecordBatch;
use arrow::row::Rows;
use penstock_plan::{Output, Result, Worker};

use super::order::Order;
use super::sorter::Unsorted;
use crate::tagged;

/// A first run with fewer rows is of an input that is not worth sharing.
const FEWEST_ROWS: usize = if cfg!(test) { 16 } else { 1 << 14 };

const OWNERS: &str = "owners";

struct Cuts {
    /// The first row of each range but the first, and their keys.
    firsts: Option<(RecordBatch, Rows)>,
    /// The worker of each range. They never fall.
    owners: Vec<usize>,
}

impl Cuts {
    fn none() -> Self {
        Self { firsts: None, owners: vec![0] }
    }
}

/// What the senders of one host share.
#[derive(Default)]
pub struct Ranges {
    senders: AtomicUsize,
    cuts: OnceLock<Cuts>,
}

impl Ranges {
    pub fn enter(&self) {
        self.senders.fetch_add(1, Ordering::Relaxed);
    }

    /// Cuts the ranges from a run, unless they are cut already.
    pub fn propose(&self, order: &Order, run: &Unsorted, workers: usize) -> Result<()> {
        let is_shared = workers > 1 && self.senders.load(Ordering::Relaxed) == workers;
        if self.cuts.get().is_none() && is_shared && run.rows >= FEWEST_ROWS {
            let firsts = run.quantiles(workers)?;
            let keys = order.keys(&firsts)?;
            self.cuts.get_or_init(|| Cuts { firsts: Some((firsts, keys)), owners: (0..workers).collect() });
        }
        Ok(())
    }

    /// Emits each of some sorted rows to the worker of its range.
    pub fn send(&self, order: &Order, batch: RecordBatch, output: &mut dyn Output) -> Result<()> {
        let Cuts { firsts, owners } = self.cuts.get_or_init(Cuts::none);
        let Some((_, firsts)) = firsts else { return output.emit(0, batch) };
        let range_of = |row: usize| -> Result<usize> {
            let key = order.keys(&batch.slice(row, 1))?;
            Ok(firsts.iter().take_while(|first| *first <= key.row(0)).count())
        };
        let mut stretches = vec![(0..batch.num_rows(), range_of(0)?)];
        let last = range_of(batch.num_rows() - 1)?;
        if stretches[0].1 != last {
            let keys = order.keys(&batch)?;
            let starts = firsts.iter().map(|first| keys.iter().take_while(|key| *key < first).count());
            let bounds: Vec<usize> = [0].into_iter().chain(starts).chain([batch.num_rows()]).collect();
            stretches = bounds.windows(2).map(|pair| pair[0]..pair[1]).zip(0..).collect();
        }
        let mut stretches = stretches.into_iter().filter(|(rows, _)| !rows.is_empty());
        stretches.try_for_each(|(rows, range)| output.emit(owners[range], batch.slice(rows.start, rows.len())))
    }

    /// Settles the ranges if they are not yet, so that every worker's snapshot has the same.
    pub fn snapshot(&self, workers: usize, output: &mut dyn Output) -> Result<()> {
        let Cuts { firsts, owners } = self.cuts.get_or_init(Cuts::none);
        firsts.iter().try_for_each(|(firsts, _)| output.emit(0, firsts.clone()))?;
        output.emit(0, tagged::single(OWNERS, (owners, workers))?)
    }

    /// Gives each range to the heir of its worker. `firsts` holds one batch of the snapshot until the next comes.
    pub fn restore(
        &self,
        order: &Order,
        batch: &RecordBatch,
        firsts: &mut Option<RecordBatch>,
        workers: usize,
    ) -> Result<()> {
        if tagged::kind(batch) != OWNERS {
            *firsts = Some(batch.clone());
            return Ok(());
        }
        let (owners, count): (Vec<usize>, usize) = tagged::from_single(batch)?;
        let owners = owners.into_iter().map(|index| super::heir(Worker { index, count }, workers)).collect();
        let firsts = firsts.take().map(|firsts| order.keys(&firsts).map(|keys| (firsts, keys))).transpose()?;
        self.cuts.get_or_init(|| Cuts { firsts, owners });
        Ok(())
    }
}
