//! The contract of a step that brings rows in.

use std::path::{Path, PathBuf};
use std::time::Instant;

use penstock_model::Micros;
use serde::{Deserialize, Serialize};

use crate::{Attempt, Bid, Demand, Output, Port, Progress, Restriction, Result, Worker};

/// A source as it was planned, shared by all workers.
pub trait Source: Send + Sync {
    /// What it reads, in a line, for `explain`.
    fn describe(&self) -> String;

    /// Its outputs, in the order that [`Output::emit`] numbers them.
    fn ports(&self) -> Vec<Port>;

    /// Learns that rows outside these limits have no effect, and may be left out. Called before [`Source::prune`].
    fn restrict(&mut self, _restrictions: Vec<Restriction>) {}

    /// Learns what is read of each output; the rest need never be converted. Called once, before [`Source::open`].
    fn prune(&mut self, outputs: &[Demand]) -> Result<()>;

    /// For a job that can't start over: reads its input ahead of the run, on so many threads, if that is the only
    /// way to be sure that the run won't end with [`ErrorKind::SchemaWidened`](crate::ErrorKind::SchemaWidened).
    /// It gives that error now instead.
    fn rehearse(&self, _workers: usize) -> Result<()> {
        Ok(())
    }

    /// Starts one worker's share of it, on that worker's thread. The readers divide the input among themselves.
    fn open(&self, worker: Worker) -> Result<Box<dyn Reader>>;

    /// Learns of the run, so as to leave the other hosts their shares, and where a checkpoint had got to: the
    /// [`Source::position`] of each host that the job had then, or none. Called once, before [`Source::open`].
    fn start(&mut self, attempt: &Attempt, positions: &[String]) -> Result<()>;

    /// What this host has emitted, with all that [`Source::start`] was told. Called while its workers are paused
    /// between two steps. It is stored, so what a release has given every later one must take.
    fn position(&self) -> Result<String>;

    /// Learns that a checkpoint with this host's `position` is durable, so that its server may forget what came before.
    /// Called in order, while the workers run. It is never called in a job with no checkpoints, and a crash may come
    /// first: [`Source::start`] then gets that position.
    fn checkpointed(&self, _position: &str) -> Result<()> {
        Ok(())
    }

    /// Whether a job with no checkpoints is to call [`Source::checkpointed`] too, each time that its sinks have committed.
    fn follows_commits(&self) -> bool {
        false
    }

    /// Whether its position has moved with no row to show for it. That calls for a checkpoint at the next interval, or
    /// at once as a run starts.
    fn has_unsaved_position(&self) -> bool {
        false
    }

    /// What waits for this host to read it, as last seen. It must not block.
    fn backlog(&self) -> Option<Backlog> {
        None
    }

    /// How much has been read, and how much there is in all, in any one unit.
    fn extent(&self) -> Option<(u64, u64)> {
        None
    }

    /// The files that it is known to read.
    fn files(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Whether it would read this file, if that appeared while the job runs.
    fn watches(&self, _file: &Path) -> bool {
        false
    }

    /// Whether a second run would get the same rows. A pipe's are gone.
    fn can_reread(&self) -> bool {
        true
    }

    /// Whether any one reader, left to itself, gets all the rows in their order.
    fn is_read_in_order(&self) -> bool {
        false
    }

    /// Whether it cuts the steps itself, and sets processing time in its [`Progress`].
    fn is_scripted(&self) -> bool {
        false
    }
}

/// Input that has arrived and not been read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backlog {
    /// How many rows, or an estimate.
    pub rows: u64,
    /// When the oldest of them arrived, if that is known.
    pub oldest: Option<Micros>,
}

/// What came of one call to [`Reader::read`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// It got somewhere, and should be called again.
    Worked,
    /// It has nothing more for this step. It is called again in the next, or at `retry`, or when its thread is unparked.
    Waiting {
        /// When to look again, if nothing else will say so.
        retry: Option<Instant>,
    },
}

/// One worker's share of a source.
pub trait Reader {
    /// Emits the next few thousand rows as part of `step`, counted from 1, without waiting for input to arrive.
    ///
    /// Workers may be at different steps. Rows that come later in a partition must not be given to an earlier step,
    /// so a reader that finds a peer ahead of it waits for its own next step.
    fn read(&mut self, step: u64, output: &mut dyn Output) -> Result<Reading>;

    /// Whether it has emitted only part of something that has to lie in one step, such as a transaction. Its worker
    /// keeps the step open meanwhile, so no checkpoint is taken. Asked after each [`Reader::read`].
    fn holds_step_open(&self) -> bool {
        false
    }

    /// A promise about the rows that this reader has yet to emit. [`Progress::END`] once there are none.
    fn progress(&mut self) -> Progress;

    /// Learns what the [`Progress::bid`]s of all readers came to, in a step that has been completed.
    fn hear(&mut self, _settled: Bid) {}

    /// Takes in no more input, and ends once what it has in hand is emitted.
    fn drain(&mut self);
}
