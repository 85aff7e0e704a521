//! The contract of a step that turns rows into rows.

use arrow::array::RecordBatch;
use penstock_model::Micros;

use crate::{Demand, Error, Port, Progress, Result};

/// One of a job's threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Worker {
    /// Which one, from zero.
    pub index: usize,
    /// How many there are.
    pub count: usize,
}

/// Where a reader or an operator puts its rows. A call runs the later steps, and waits for them if they are behind:
/// so a large output, given in slices, is never all in memory.
pub trait Output {
    /// Sends a batch to the numbered output.
    fn emit(&mut self, port: usize, batch: RecordBatch) -> Result<()>;
}

/// Keeps what it is given, to run an operator with no runtime.
impl Output for Vec<(usize, RecordBatch)> {
    fn emit(&mut self, port: usize, batch: RecordBatch) -> Result<()> {
        self.push((port, batch));
        Ok(())
    }
}

/// A step as it was planned, shared by all workers.
pub trait Transform: Send + Sync {
    /// What it does, in a line, for `explain`.
    fn describe(&self) -> String;

    /// Its outputs, in the order that [`Output::emit`] numbers them.
    fn ports(&self) -> Vec<Port>;

    /// Learns what is read of each output, and says what it must then read of each input. Called once, before
    /// [`Transform::open`].
    fn prune(&mut self, outputs: &[Demand]) -> Result<Vec<Demand>>;

    /// Starts one worker's share of it.
    fn open(&self, worker: Worker) -> Result<Box<dyn Operator>>;

    /// Whether its rows, or at least its progress, have to meet those of the other workers.
    fn exchanges(&self) -> bool {
        false
    }

    /// For a step that exchanges: the operator that runs before the exchange. Its output numbers are workers, and
    /// what it emits to one reaches the operator that [`Transform::open`] made there.
    fn open_sender(&self, _worker: Worker) -> Result<Box<dyn Operator>> {
        Err(Error::internal("a step that does not exchange was asked for its sender"))
    }
}

/// One worker's share of a transform: a plain struct that knows no threads and reads no clock.
pub trait Operator {
    /// Takes rows of the current step from the numbered input. They are judged against the progress of the step
    /// before. The batch is never empty.
    fn push(&mut self, input: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()>;

    /// Ends a step: takes the progress of all inputs together, emits what is due, and gives the outputs' progress.
    fn advance(&mut self, progress: Progress, _output: &mut dyn Output) -> Result<Progress> {
        Ok(progress)
    }

    /// The processing time at which it needs a step, even if no rows come.
    fn next_timer(&self) -> Option<Micros> {
        None
    }

    /// Roughly how much memory its state takes.
    fn state_bytes(&self) -> usize {
        0
    }

    /// Its state between two steps.
    fn snapshot(&mut self) -> Result<Vec<RecordBatch>> {
        Ok(Vec::new())
    }

    /// Takes up the snapshots that all workers made after one step, keeping the keys that are now its own. The number
    /// of workers may have changed.
    fn restore(&mut self, _snapshots: &[RecordBatch]) -> Result<()> {
        Ok(())
    }
}
