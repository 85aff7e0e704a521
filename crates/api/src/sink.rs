//! Sinks of the user's own.

use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use penstock_plan::{Commit, Demand, Result, Sink, Staged, Worker, Writer};

use crate::row::Codec;
use crate::{Fallible, Row, failed};

/// A sink that writes in two phases, so that each row shows exactly once.
pub trait CustomSink<T>: Send + Sync + 'static {
    /// Stores some rows durably, where no reader sees them, and gives a ticket for them. Workers call it at the same
    /// time. After a failure, some tickets are never committed.
    fn stage(&self, rows: Vec<T>) -> Fallible<String>;

    /// Makes the rows of these tickets visible: at the end of a bounded job, and at each checkpoint of an unbounded one.
    /// After a crash it is called again with the same tickets, and must not show them twice.
    fn commit(&self, tickets: &[&str]) -> Fallible;
}

/// The rows of a collection, in memory. See [`Collection::collect`](crate::Collection::collect).
pub struct Collected<T>(Arc<Mutex<Gathered<T>>>);

struct Gathered<T> {
    /// A ticket is a place here.
    staged: Vec<Vec<T>>,
    committed: Vec<T>,
}

impl<T> Collected<T> {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Mutex::new(Gathered { staged: Vec::new(), committed: Vec::new() })))
    }

    pub(crate) fn handle(&self) -> Self {
        Self(self.0.clone())
    }

    /// The rows that have been committed since the last call, in no fixed order.
    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().committed)
    }

    /// The same, sorted.
    pub fn sorted(&self) -> Vec<T>
    where
        T: Ord,
    {
        let mut rows = self.take();
        rows.sort();
        rows
    }
}

impl<T: Row> CustomSink<T> for Collected<T> {
    fn stage(&self, rows: Vec<T>) -> Fallible<String> {
        let staged = &mut self.0.lock().staged;
        staged.push(rows);
        Ok(format!("{} {}", std::process::id(), staged.len() - 1))
    }

    fn commit(&self, tickets: &[&str]) -> Fallible {
        let Gathered { staged, committed } = &mut *self.0.lock();
        for ticket in tickets {
            let place =
                ticket.strip_prefix(&format!("{} ", std::process::id())).and_then(|place| place.parse::<usize>().ok());
            let rows = place.and_then(|place| staged.get_mut(place));
            committed.append(
                rows.ok_or("`collect` has lost rows to another process; with checkpoints or a cluster, write files")?,
            );
        }
        Ok(())
    }
}

pub(crate) struct Custom<T, S> {
    sink: Arc<S>,
    codec: Codec<T>,
    /// The tickets that writers have handed over, and those that were sealed.
    tickets: Arc<Mutex<[Vec<String>; 2]>>,
}

impl<T: Row, S> Custom<T, S> {
    pub fn new(sink: Arc<S>) -> Result<Self> {
        Ok(Self { sink, codec: Codec::new()?, tickets: Arc::default() })
    }
}

impl<T: Row, S: CustomSink<T>> Sink for Custom<T, S> {
    fn describe(&self) -> String {
        "rows to Rust".into()
    }

    fn demand(&self) -> Demand {
        let mut demand = Demand::default();
        self.codec.layout.add_to(&mut demand);
        demand
    }

    fn open(&self, _: Worker) -> Result<Box<dyn Writer>> {
        Ok(Box::new(Self { sink: self.sink.clone(), codec: self.codec.clone(), tickets: self.tickets.clone() }))
    }

    fn seal(&self) -> Result<()> {
        let [written, sealed] = &mut *self.tickets.lock();
        sealed.append(written);
        Ok(())
    }

    fn stage(&self) -> Result<Staged> {
        let [_, sealed] = &mut *self.tickets.lock();
        Ok(Staged(std::mem::take(sealed)))
    }

    fn commit(&self, commit: Commit<'_>) -> Result<()> {
        let tickets: Vec<&str> = Staged::entries(commit.staged).collect();
        self.sink.commit(&tickets).map_err(failed)
    }
}

impl<T: Row, S: CustomSink<T>> Writer for Custom<T, S> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let ticket = self.sink.stage(self.codec.decode(batch)?).map_err(failed)?;
        self.tickets.lock()[0].push(ticket);
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}
