//! The files that are not yet finished, and which of them to read next.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use penstock_model::time::BEGINNING;
use penstock_model::{Micros, WatermarkEstimator};

use super::cursor::Cursor;
use super::position::Part;

/// How many files may be open at once.
const MOST_OPEN: usize = 100;

/// How many of the files that are next in line are fetched ahead, if they are objects.
const PREFETCHED: usize = 8;

/// Which partition the next piece comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// The first that is free.
    InOrder,
    /// The free one that is furthest behind in event time.
    InStep,
    /// The same, but a worker waits for a busy partition rather than let another run far ahead and swell the state.
    Strict,
}

/// A file, or a host's stretch of one, that is being read.
pub struct Partition {
    pub path: PathBuf,
    part: Part,
    /// `None` while a worker is getting a piece from it.
    cursor: Option<Cursor>,
    estimator: WatermarkEstimator,
    /// How far its last piece moved its watermark.
    stride: Micros,
    is_slow: bool,
}

impl Partition {
    /// What is left of it, while no worker has its cursor.
    pub fn left(&self) -> Part {
        self.cursor
            .as_ref()
            .map_or(self.part.clone(), |cursor| self.part.at(cursor.bookmark(), self.estimator.newest()))
    }
}

/// Partitions by their ids, which grow in the order that they were added.
pub struct Partitions {
    pace: Pace,
    max_delay: Micros,
    all: HashMap<u64, Partition>,
    open: Vec<u64>,
    /// The others, with the rank that each had when it was closed.
    closed: BTreeSet<(Micros, u64)>,
    added: u64,
}

impl Partitions {
    pub fn new(pace: Pace, max_delay: Micros) -> Self {
        Self { pace, max_delay, all: HashMap::new(), open: Vec::new(), closed: BTreeSet::new(), added: 0 }
    }

    pub fn add(&mut self, path: PathBuf, part: Part, cursor: Cursor) {
        let (mut estimator, is_slow) = (WatermarkEstimator::new(self.max_delay), cursor.is_slow());
        estimator.observe(&[part.newest], part.newest);
        self.all.insert(self.added, Partition { path, part, cursor: Some(cursor), estimator, stride: 0, is_slow });
        self.closed.insert(self.rank(self.added));
        self.added += 1;
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Partition> {
        self.all.values()
    }

    fn rank(&self, id: u64) -> (Micros, u64) {
        (if self.pace == Pace::InOrder { BEGINNING } else { self.all[&id].estimator.watermark() }, id)
    }

    /// The lowest of their watermarks.
    pub fn watermark(&self) -> Option<Micros> {
        self.open.iter().map(|id| self.rank(*id)).chain(self.closed.first().copied()).min().map(|(lowest, _)| lowest)
    }

    /// Lends out the cursor to read next, with its id and its file's number. `None` means that a busy one should be waited for.
    pub fn lend(&mut self) -> Option<(u64, u64, Cursor)> {
        let is_free = |id: &&u64| self.all[id].cursor.is_some();
        let unopened = self.closed.first().copied().filter(|_| self.open.len() < MOST_OPEN);
        let best @ (watermark, id) = self.open.iter().filter(is_free).map(|id| self.rank(*id)).chain(unopened).min()?;
        let is_left_behind = |other: &Partition| {
            let reach = other.estimator.watermark().saturating_add(other.stride.saturating_mul(4));
            other.cursor.is_none() && !other.is_slow && reach < watermark
        };
        if self.pace == Pace::Strict && self.open.iter().any(|other| is_left_behind(&self.all[other])) {
            return None;
        }
        if self.closed.remove(&best) {
            self.open.push(id);
            for (_, next) in self.closed.iter().take(PREFETCHED) {
                self.all.get_mut(next).and_then(|next| next.cursor.as_mut()).into_iter().for_each(Cursor::prefetch);
            }
        }
        let partition = self.all.get_mut(&id)?;
        Some((id, partition.part.number, partition.cursor.take()?))
    }

    /// Takes back a cursor that has more to give.
    pub fn restore(&mut self, id: u64, cursor: Cursor) {
        if let Some(partition) = self.all.get_mut(&id) {
            partition.cursor = Some(cursor);
        }
    }

    /// Drops a partition that was lent out, and gives its path, part and watermark.
    pub fn finish(&mut self, id: u64) -> Option<(PathBuf, Part, Micros)> {
        self.open.retain(|open| *open != id);
        self.all.remove(&id).map(|partition| (partition.path, partition.part, partition.estimator.watermark()))
    }

    /// Takes in the newest event time of one of a partition's pieces.
    pub fn observe(&mut self, id: u64, newest: Micros) {
        let is_crowded = self.all.len() > MOST_OPEN;
        let Some(partition) = self.all.get_mut(&id).filter(|_| self.open.contains(&id)) else { return };
        let before = partition.estimator.watermark();
        partition.estimator.observe(&[newest], newest);
        let after = partition.estimator.watermark();
        if before != BEGINNING {
            partition.stride = (after - before).max(partition.stride / 2);
        } else if let Some(cursor) = partition.cursor.as_mut().filter(|_| is_crowded && self.pace != Pace::InOrder) {
            // Its place in time is now known, so it makes room for a file whose place is not.
            cursor.close();
            self.open.retain(|open| *open != id);
            self.closed.insert((after, id));
        }
    }
}
