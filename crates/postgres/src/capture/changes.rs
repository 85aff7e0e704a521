//! Gathers a stream's changes into parcels, and keeps its place through lost connections.

use std::time::Duration;

use penstock_model::Micros;
use penstock_plan::{BATCH_ROWS, Error, Result};
use pgwire_replication::{Lsn, ReplicationEvent};

use super::broken;
use super::layout::Layout;
use super::pgoutput::{self, Message};
use crate::catalog::Column;
use crate::read::rows::{CHUNK_BYTES, Cell, Chunk, EPOCH, Form};

/// How long rows wait for more to join them.
const LINGER: Duration = Duration::from_millis(2);
/// How long a new place in the log waits, when only other tables have changed.
const QUIET_LINGER: Duration = Duration::from_millis(250);

/// How far a stream has been passed on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// Every transaction that committed before here.
    pub lsn: Lsn,
    /// And so many rows of the next.
    pub open_rows: u64,
}

pub struct Parcel {
    pub chunk: Chunk,
    /// After its rows.
    pub place: Place,
    /// When its last transaction committed.
    pub committed: Option<Micros>,
}

/// The changes that have come on one connection.
pub struct Changes<'a> {
    layout: &'a Layout,
    read: &'a [Column],
    takes_all: bool,
    /// Of each column that is read, among those that the server sends.
    places: Vec<usize>,
    chunk: Chunk,
    committed: Option<Micros>,
    is_in_transaction: bool,
    /// With the chunk.
    reached: Place,
    /// Without it. A new connection sends an open transaction again from its start.
    passed: Place,
}

impl<'a> Changes<'a> {
    pub fn new(layout: &'a Layout, read: &'a [Column], takes_all: bool, passed: Place) -> Self {
        let (places, chunk, committed, is_in_transaction) = Default::default();
        let reached = Place { open_rows: 0, ..passed };
        Self { layout, read, takes_all, places, chunk, committed, is_in_transaction, reached, passed }
    }

    pub fn take_in(&mut self, event: ReplicationEvent) -> Result<()> {
        match event {
            ReplicationEvent::Begin { commit_time_micros, .. } => {
                (self.is_in_transaction, self.committed) = (true, Some(commit_time_micros.saturating_add(EPOCH)));
            }
            ReplicationEvent::XLogData { data, .. } => self.take_message(&data)?,
            ReplicationEvent::Commit { end_lsn, .. } => {
                (self.is_in_transaction, self.reached) = (false, Place { lsn: end_lsn, open_rows: 0 });
            }
            // The server has sent all that committed before there.
            ReplicationEvent::KeepAlive { wal_end, .. } if !self.is_in_transaction && !self.is_catching_up() => {
                self.reached.lsn = self.reached.lsn.max(wal_end);
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether the rows that come next have been passed on already.
    fn is_catching_up(&self) -> bool {
        self.reached.lsn == self.passed.lsn && self.reached.open_rows < self.passed.open_rows
    }

    fn take_message(&mut self, message: &[u8]) -> Result<()> {
        let table = &self.layout.table;
        match pgoutput::parse(message, self.layout.oid).ok_or_else(malformed)? {
            Message::Columns(sent) => self.places = self.layout.places(&sent, self.read, self.takes_all)?,
            Message::Change { old, new } => {
                old.iter().try_for_each(|row| self.push(row, true))?;
                new.iter().try_for_each(|row| self.push(row, false))?;
            }
            Message::PartialChange => {
                return Err(broken(format!("a row of {table} was changed while its REPLICA IDENTITY was not FULL")));
            }
            Message::Truncation => {
                return Err(broken(format!(
                    "{table} was emptied by TRUNCATE, which, unlike DELETE, logs no rows to retract"
                )));
            }
            Message::Other => {}
        }
        Ok(())
    }

    fn push(&mut self, row: &[Cell], is_retraction: bool) -> Result<()> {
        if self.places.len() != self.read.len() || self.places.iter().any(|place| *place >= row.len()) {
            return Err(malformed());
        }
        if !self.is_catching_up() {
            self.chunk.push(self.places.iter().map(|place| row[*place]), is_retraction);
        }
        self.reached.open_rows += 1;
        Ok(())
    }

    /// How long what has been gathered may wait. `None` is until more comes.
    pub fn patience(&self) -> Option<Duration> {
        let is_over = |times| self.chunk.rows >= times * BATCH_ROWS || self.chunk.bytes.len() >= times * CHUNK_BYTES;
        match self.is_in_transaction {
            // A parcel that ends inside a transaction holds the step open, and so does each until that ends.
            true => is_over(2).then_some(Duration::ZERO),
            false if self.is_catching_up() || self.reached == self.passed => None,
            false if is_over(1) || self.passed.open_rows > 0 => Some(Duration::ZERO),
            false => Some(if self.chunk.rows > 0 { LINGER } else { QUIET_LINGER }),
        }
    }

    pub fn parcel(&mut self) -> Parcel {
        self.passed = self.reached;
        let chunk = Chunk { form: Form::Text, ..std::mem::take(&mut self.chunk) };
        Parcel { chunk, place: self.passed, committed: self.committed }
    }
}

fn malformed() -> Error {
    Error::environment("the server sent a change that can't be read")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Transactions of so many inserts each, which end at 10, 20 and so on, from the one after `from`.
    fn events(sizes: &[usize], from: Lsn) -> Vec<ReplicationEvent> {
        let (zero, data) = (Lsn::ZERO, &b"I\0\0\0\x07N\0\0"[..]);
        let insert =
            ReplicationEvent::XLogData { wal_start: zero, wal_end: zero, server_time_micros: 0, data: data.into() };
        let mut events = Vec::new();
        for (size, end) in sizes.iter().zip((10..).step_by(10)).filter(|(_, end)| *end > from.0) {
            let alive =
                ReplicationEvent::KeepAlive { wal_end: Lsn(end - 5), reply_requested: false, server_time_micros: 0 };
            events.extend([alive, ReplicationEvent::Begin { final_lsn: zero, xid: 0, commit_time_micros: 0 }]);
            events.extend(std::iter::repeat_n(insert.clone(), *size));
            events.push(ReplicationEvent::Commit { lsn: zero, end_lsn: Lsn(end), commit_time_micros: 0 });
        }
        events
    }

    #[test]
    fn connections_that_break_anywhere_pass_each_row_on_once() {
        let layout = Layout::new("t".into(), 7, [].iter());
        for seed in 0..10 {
            let mut random = fastrand::Rng::with_seed(seed);
            let sizes: Vec<_> = (0..5).map(|_| [0, 3, 9000, 40_000][random.usize(..4)]).collect();
            let (mut place, mut rows) = (Place::default(), 0);
            while place.lsn < Lsn(50) {
                let mut changes = Changes::new(&layout, &[], false, place);
                for event in events(&sizes, place.lsn).into_iter().take(random.usize(..60_000)) {
                    changes.take_in(event).unwrap();
                    if changes.patience().is_some_and(|patience| patience.is_zero() || random.bool()) {
                        let parcel = changes.parcel();
                        (place, rows) = (parcel.place, rows + parcel.chunk.rows);
                        let whole: usize = sizes[..place.lsn.0 as usize / 10].iter().sum();
                        assert_eq!(rows, whole + place.open_rows as usize, "seed {seed}");
                    }
                }
            }
        }
    }
}
