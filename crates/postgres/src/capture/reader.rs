//! A worker's share of a capture. All read the snapshot; the first goes on with the changes, which have an order.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use penstock_model::Micros;
use penstock_model::time::BEGINNING;
use penstock_plan::{Output, Progress, Reader, Reading, Result};

use super::changes::Parcel;
use super::stream::{Capture, Emitted};
use crate::read::feed::{Feed, Taken};
use crate::read::snapshot::Share;

/// How often the watermark of an idle table moves.
const IDLE_TICK: Duration = Duration::from_millis(100);

pub struct CaptureReader {
    share: Share,
    capture: Arc<Capture>,
    /// Only the first worker has them, until it is drained.
    changes: Option<Arc<Feed<Parcel>>>,
    is_in_transaction: bool,
    is_draining: bool,
    /// The last step in which it has seen to it that another follows the snapshot's.
    nudged: u64,
    quiet_since: Option<Instant>,
}

impl CaptureReader {
    pub fn new(share: Share, capture: Arc<Capture>, changes: Option<Arc<Feed<Parcel>>>) -> Self {
        changes.iter().for_each(|changes| changes.enrol());
        Self { share, capture, changes, is_in_transaction: false, is_draining: false, nudged: 0, quiet_since: None }
    }

    fn read_changes(&mut self, output: &mut dyn Output) -> Result<Reading> {
        if self.is_draining && !self.is_in_transaction {
            self.changes = None;
        }
        match self.changes.as_ref().map_or(Ok(Taken::Ended), |changes| changes.take())? {
            Taken::Item(Parcel { chunk, place, committed }) => {
                if chunk.rows > 0 {
                    self.capture.rows.emit(&chunk, output)?;
                    self.quiet_since = None;
                }
                self.is_in_transaction = place.open_rows > 0;
                let mut emitted = self.capture.emitted.lock();
                *emitted = Emitted { lsn: place.lsn, rows: emitted.rows + chunk.rows as u64, committed };
                return Ok(Reading::Worked);
            }
            Taken::Ended => self.changes = None,
            Taken::Nothing => {
                let is_connected = self.capture.is_connected.load(Ordering::Relaxed);
                self.quiet_since = is_connected.then(|| self.quiet_since.unwrap_or_else(Instant::now));
            }
        }
        Ok(Reading::Waiting { retry: self.idle_after().map(|_| Instant::now() + IDLE_TICK) })
    }

    fn idle_after(&self) -> Option<Duration> {
        let micros = self.capture.rows.event_time.as_ref()?.idle_after.filter(|_| self.changes.is_some())?;
        Some(Duration::from_micros(micros.max(0) as u64))
    }

    /// In whole ticks, so that an idle job does not run a step each time that it looks.
    fn idled(&self) -> Option<Micros> {
        let idled = self.quiet_since?.elapsed().checked_sub(self.idle_after()?)?.as_micros();
        Some((idled - idled % IDLE_TICK.as_micros()) as Micros)
    }
}

impl Reader for CaptureReader {
    fn read(&mut self, step: u64, output: &mut dyn Output) -> Result<Reading> {
        let reading = self.share.read(step, output)?;
        if reading == Reading::Worked || !self.share.snapshot().has_ended() || self.share.holds_step_open() {
            return Ok(reading);
        }
        match self.share.snapshot().read_in() {
            // A retraction must not overtake its row, which another worker may have. Work ends the step.
            Some(last) if step <= last && std::mem::replace(&mut self.nudged, step) < step => Ok(Reading::Worked),
            Some(last) if step <= last => Ok(reading),
            _ => self.read_changes(output),
        }
    }

    fn holds_step_open(&self) -> bool {
        self.share.holds_step_open() || self.is_in_transaction
    }

    fn progress(&mut self) -> Progress {
        let rows = &self.capture.rows;
        match (&rows.event_time, rows.newest.load(Ordering::Relaxed)) {
            _ if !self.share.snapshot().has_ended() => Progress { backlog: true, ..Progress::START },
            _ if self.changes.is_none() => Progress::END,
            (None, _) | (_, BEGINNING) => Progress { idle: self.idled().is_some(), ..Progress::START },
            (Some(event_time), newest) => {
                let (idled, watermark) = (self.idled(), newest.saturating_sub(event_time.max_delay));
                Progress { idle: idled.is_some(), ..Progress::at(watermark.saturating_add(idled.unwrap_or(0))) }
            }
        }
    }

    fn drain(&mut self) {
        self.is_draining = true;
        self.share.snapshot().skip();
    }
}
