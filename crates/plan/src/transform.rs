//! The contract of a step that turns rows into rows.

use std::path::PathBuf;

use arrow::array::RecordBatch;
use penstock_model::Micros;

use crate::{Demand, Error, Port, Progress, Restriction, Result};

/// One of a job's threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Worker {
    /// Which one, from zero.
    pub index: usize,
    /// How many there are.
    pub count: usize,
}

/// One of a job's processes. Each runs the same number of workers, numbered on from those of the host before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Host {
    /// Which one, from zero. The first commits the sinks and writes the checkpoints.
    pub index: usize,
    /// How many there are.
    pub count: usize,
    /// The workers on each.
    pub workers: usize,
}

/// One worker on one machine.
impl Default for Host {
    fn default() -> Self {
        Self { index: 0, count: 1, workers: 1 }
    }
}

/// What one worker's share of a step may use.
#[derive(Clone, Debug)]
pub struct Budget {
    /// The memory for its state. A batch step spills what is over.
    pub bytes: usize,
    /// The folder to spill into.
    pub scratch: PathBuf,
    /// Whether what it sends may cross a network, where each byte costs several times as much.
    pub is_clustered: bool,
}

/// How much is kept of a row that is set aside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kept {
    /// All its columns.
    Whole,
    /// Those that are read anyway. Asking for more would add to the state of an earlier step.
    AsRead,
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

    /// For a step that keeps state: all that gives the state its meaning, such as keys, windows and aggregates. A
    /// checkpoint is resumed only if this is what it was. It is stored, so its wording must not change.
    fn state_signature(&self) -> Option<String> {
        None
    }

    /// Whether it keeps state that no watermark frees, on input that does not end. `explain` says so.
    fn grows_without_bound(&self) -> bool {
        false
    }

    /// For a step with no error output: one to put before an unbounded input, which sets aside the rows that it would
    /// fail on. The job would otherwise meet such a row again at each resume.
    fn guard(&self, _input: usize, _kept: Kept) -> Option<Box<dyn Transform>> {
        None
    }

    /// For a step that only drops rows, and has no other effect: what holds of those that it keeps.
    fn restrictions(&self) -> Option<Vec<Restriction>> {
        None
    }

    /// How many rows it needs, if they are the first of its input.
    fn rows_needed(&self) -> Option<u64> {
        None
    }

    /// Tells a step that keeps state what it may use. Called before [`Transform::open`].
    fn set_budget(&mut self, _budget: Budget) {}

    /// Whether its rows, or at least its progress, have to meet those of the other workers.
    fn exchanges(&self) -> bool {
        false
    }

    /// For a step that exchanges: whether it goes on in rounds once its input has ended. A round is a step. In each, the
    /// operators send one another their [`Operator::next_message`]s, and then [`Operator::advance`] ends the round. The
    /// job takes steps for as long as that holds the watermark back, which all workers must decide alike.
    fn iterates(&self) -> bool {
        false
    }

    /// The files that it reads as it runs.
    fn files(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// The input that it would rather have whole before any rows of the others. The runtime holds their sources back
    /// where it can, which is not always.
    fn first_input(&self) -> Option<usize> {
        None
    }

    /// For a step that exchanges: the operator that runs on one input before the exchange. Its output numbers are
    /// workers, and what it emits to one reaches that input of the operator that [`Transform::open`] made there.
    fn open_sender(&self, _worker: Worker, _input: usize) -> Result<Box<dyn Operator>> {
        Err(Error::internal("a step that does not exchange was asked for its sender"))
    }
}

/// One worker's share of a transform: a plain struct that knows no threads and reads no clock.
pub trait Operator {
    /// Takes rows of the current step from the numbered input. They are judged against the progress of the step
    /// before. The batch is never empty.
    fn push(&mut self, input: usize, batch: RecordBatch, output: &mut dyn Output) -> Result<()>;

    /// Learns the progress of one input by itself, just before [`Operator::advance`].
    fn note_input(&mut self, _input: usize, _progress: Progress) {}

    /// Ends a step: takes the progress of all inputs together, emits what is due, and gives the outputs' progress.
    fn advance(&mut self, progress: Progress, _output: &mut dyn Output) -> Result<Progress> {
        Ok(progress)
    }

    /// For a step that [iterates](Transform::iterates): the next batch to send in this step, and the worker that it is
    /// for. Asked until it gives none, once every worker has ended the step before. A worker's batches reach another in
    /// order, by [`Operator::push`] on the input after the last, and may do so between two of these calls.
    fn next_message(&mut self) -> Result<Option<(usize, RecordBatch)>> {
        Ok(None)
    }

    /// The processing time at which it needs a step, even if no rows come.
    fn next_timer(&self) -> Option<Micros> {
        None
    }

    /// Roughly how much memory its state takes.
    fn state_bytes(&self) -> usize {
        0
    }

    /// Emits its state between two steps, in batches of a modest size. They are stored, so what a release has emitted
    /// every later one must restore.
    fn snapshot(&mut self, _output: &mut dyn Output) -> Result<()> {
        Ok(())
    }

    /// Takes up one batch of a snapshot, keeping the keys that are its own: the number of workers may have changed. It
    /// is given, in order, the batches of each earlier worker whose key groups overlap its own, and perhaps those of
    /// all the others.
    fn restore(&mut self, _batch: &RecordBatch) -> Result<()> {
        Ok(())
    }
}
