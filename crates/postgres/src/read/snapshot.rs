//! Deals a snapshot's rows among the workers, all in one step.
//!
//! A snapshot dies with its connection, so a checkpoint in its middle could never be resumed. Checkpoints fall between
//! steps: each then has all of the snapshot or none.

use std::sync::Arc;

use parking_lot::Mutex;
use penstock_plan::{Output, Reading, Result};

use super::feed::{Feed, Taken};
use super::rows::{Chunk, Rows};

pub struct Snapshot {
    feed: Feed<Chunk>,
    turn: Mutex<Turn>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    /// No row has been taken.
    Open,
    /// The step in which the first was. It is 0 if that was in an earlier run.
    Step(u64),
    /// The job was drained first, or another host reads it.
    Skipped,
}

impl Snapshot {
    pub fn new(feed: Feed<Chunk>) -> Self {
        Self { feed, turn: Mutex::new(Turn::Open) }
    }

    /// Notes that a checkpoint has all of it.
    pub fn recall(&self) {
        self.forgo(Turn::Step(0));
    }

    /// Reads none of it, unless some has been read.
    pub fn skip(&self) {
        self.forgo(Turn::Skipped);
    }

    fn forgo(&self, instead: Turn) {
        let mut turn = self.turn.lock();
        if *turn == Turn::Open {
            *turn = instead;
            self.feed.end();
        }
    }

    pub fn has_ended(&self) -> bool {
        self.feed.has_ended()
    }

    /// The step that holds it, once all of it has been taken.
    pub fn read_in(&self) -> Option<u64> {
        match *self.turn.lock() {
            Turn::Step(step) if self.feed.has_ended() => Some(step),
            _ => None,
        }
    }
}

/// One worker's part in a snapshot. A worker that is past its step leaves the rows to the others.
pub struct Share {
    snapshot: Arc<Snapshot>,
    rows: Arc<Rows>,
    is_taking: bool,
}

impl Share {
    /// Made on the worker's thread.
    pub fn new(snapshot: Arc<Snapshot>, rows: Arc<Rows>) -> Self {
        snapshot.feed.enrol();
        Self { snapshot, rows, is_taking: false }
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    pub fn holds_step_open(&self) -> bool {
        self.is_taking
    }

    pub fn read(&mut self, step: u64, output: &mut dyn Output) -> Result<Reading> {
        let was_taking = self.is_taking;
        match self.take(step)? {
            Taken::Item(chunk) => self.rows.emit(&chunk, output).map(|()| Reading::Worked),
            Taken::Ended if was_taking => Ok(Reading::Worked),
            Taken::Ended | Taken::Nothing => Ok(Reading::Waiting { retry: None }),
        }
    }

    fn take(&mut self, step: u64) -> Result<Taken<Chunk>> {
        let mut turn = self.snapshot.turn.lock();
        if !self.is_taking && *turn != Turn::Open && *turn != Turn::Step(step) {
            return Ok(Taken::Nothing);
        }
        let taken = self.snapshot.feed.take()?;
        if *turn == Turn::Open && !matches!(taken, Taken::Nothing) {
            *turn = Turn::Step(step);
        }
        self.is_taking = *turn != Turn::Open && !matches!(taken, Taken::Ended);
        Ok(taken)
    }
}
