//! The contract of a step that takes rows out.

use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};

use crate::{Attempt, Demand, Result, Worker};

/// Output that is stored and not yet visible, described in the sink's own terms. Checkpoints hold it, so what a release
/// has staged every later one must commit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Staged(pub Vec<String>);

impl Staged {
    /// The entries of several, in order.
    pub fn entries(all: &[Self]) -> impl DoubleEndedIterator<Item = &str> {
        all.iter().flat_map(|staged| &staged.0).map(String::as_str)
    }
}

/// What a sink is to make visible.
#[derive(Clone, Copy, Debug)]
pub struct Commit<'a> {
    /// Greater with each commit of the job, and the same when one is done again.
    pub number: u64,
    /// From every host, oldest first; and in a bounded job, from every checkpoint.
    pub staged: &'a [Staged],
}

/// A sink as it was planned, shared by all of a host's workers.
///
/// Output appears in two phases, so that a job that fails shows none. At each checkpoint and at the end, every host
/// stages what was written. The first host then commits it: each time in an unbounded job, and once, at the end, in a
/// bounded one. When the sink is dropped, what it has not staged is removed, and with no checkpoints, what it has not
/// committed too.
pub trait Sink: Send + Sync {
    /// What it writes, in a line, for `explain`.
    fn describe(&self) -> String;

    /// The columns that it reads.
    fn demand(&self) -> Demand;

    /// Learns, while the job is planned, that it will keep checkpoints. That can make a sink immediate.
    fn expect_checkpoints(&mut self) {}

    /// Learns, while the job is planned, the start of the names of the files in which a stream may save rows that are
    /// refused only as they are committed.
    fn save_refused_in(&mut self, _prefix: &Path) {}

    /// How many rows this run has saved in that way.
    fn refused(&self) -> u64 {
        0
    }

    /// Learns of the run. Called once, before anything but planning.
    fn start(&mut self, _attempt: &Attempt) -> Result<()> {
        Ok(())
    }

    /// Starts one worker's share of it. Nothing is created before this is called.
    fn open(&self, worker: Worker) -> Result<Box<dyn Writer>>;

    /// Sets aside what the writers have flushed. They are paused meanwhile, so slow work is left to [`Sink::stage`].
    fn seal(&self) -> Result<()> {
        Ok(())
    }

    /// Makes what was sealed durable, while the writers go on.
    fn stage(&self) -> Result<Staged>;

    /// Fails unless the first host can see what another has just staged. A checkpoint is recorded only after this, since
    /// a commit that is done again may take what is missing as already shown.
    fn check_staged(&self, _staged: &Staged) -> Result<()> {
        Ok(())
    }

    /// Makes staged output visible. After a crash it is called again with the same commit, and must not show it twice.
    fn commit(&self, commit: Commit<'_>) -> Result<()>;

    /// Removes what earlier runs of the job wrote and no checkpoint holds. Called on the first host as a run starts.
    fn sweep(&self, _kept: &[Staged]) -> Result<()> {
        Ok(())
    }

    /// Whether it takes back a row that is retracted. One that doesn't is never given retractions.
    fn applies_retractions(&self) -> bool {
        false
    }

    /// Whether all rows have to be written by the first host, as those for standard output do.
    fn needs_one_host(&self) -> bool {
        false
    }

    /// Whether committing would replace or remove this file.
    fn replaces(&self, _file: &Path) -> bool {
        false
    }

    /// A file that committing may write, by which two sinks that would replace each other's output are found.
    fn first_file(&self) -> Option<PathBuf> {
        None
    }

    /// A file like those that it adds at each commit of a stream, by which a job that feeds itself is found.
    fn added_file(&self) -> Option<PathBuf> {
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
