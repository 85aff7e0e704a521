//! The contract of a step that takes rows out.

use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;

use crate::{Demand, Result, Worker};

/// Output that is safely stored and not yet visible, described in the sink's own terms.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Staged(pub Vec<String>);

/// A sink as it was planned, shared by all workers.
///
/// Output appears in two phases, so that a job that fails shows none. A bounded job stages once, when all its writers
/// have finished, and commits when every sink has staged. An unbounded job does both at each interval too. What was
/// written and not committed is removed when the sink is dropped.
pub trait Sink: Send + Sync {
    /// What it writes, in a line, for `explain`.
    fn describe(&self) -> String;

    /// The columns that it reads.
    fn demand(&self) -> Demand;

    /// Starts one worker's share of it. Nothing is created before this is called.
    fn open(&self, worker: Worker) -> Result<Box<dyn Writer>>;

    /// Finishes storing what the writers have flushed. It may run while they go on writing.
    fn stage(&self) -> Result<Staged>;

    /// Makes staged output visible.
    fn commit(&self, staged: Staged) -> Result<()>;

    /// Whether committing would replace or remove this file.
    fn replaces(&self, _file: &Path) -> bool {
        false
    }

    /// A file that committing may write, by which two sinks that would replace each other's output are found.
    fn first_file(&self) -> Option<PathBuf> {
        None
    }

    /// Whether rows show before a commit, so that the job can't start over unseen.
    fn is_immediate(&self) -> bool {
        false
    }
}

/// One worker's share of a sink.
pub trait Writer {
    /// Takes rows. The batch is never empty.
    fn write(&mut self, batch: &RecordBatch) -> Result<()>;

    /// Ends a step. A sink that is immediate passes its rows on.
    fn end_step(&mut self) -> Result<()> {
        Ok(())
    }

    /// Hands everything written so far to the sink, for its next [`Sink::stage`].
    fn flush(&mut self) -> Result<()>;
}
