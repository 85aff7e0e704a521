//! What is measured of each step: its threads' time, its watermark, and the latest rows that it set aside.

use std::collections::VecDeque;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use penstock_model::Micros;
use penstock_model::time::{BEGINNING, FOREVER};
use penstock_plan::{Role, log, strike_secrets};
use penstock_values::Encoder;
use serde::{Deserialize, Serialize};

/// How many late rows of a step are shown, and how many rejected ones.
pub const ASIDE_ROWS: usize = 20;
const ASIDE_ROW_BYTES: usize = 2048;
/// Once a step has its fill of rows to show, they are renewed no more often than this.
const ASIDE_RENEWAL: Duration = Duration::from_secs(1);

/// Enough to count all of a host's threads.
const THREAD_BITS: u32 = 9;

/// One step's figures so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepStatus {
    /// The time that threads have spent in it, and not in later steps or in waiting for other workers.
    pub busy: Duration,
    /// The watermark of its output, if it has one.
    pub watermark: Option<Micros>,
    /// The latest of its late and rejected rows.
    pub aside: Vec<AsideRow>,
}

/// A late or a rejected row.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AsideRow {
    /// Tells it from the other rows of all hosts.
    pub id: u64,
    /// Whether it is late, or else rejected.
    pub is_late: bool,
    /// The row, cut short if it is long.
    pub json: String,
}

impl StepStatus {
    /// Adds another host's share.
    pub(crate) fn add(&mut self, other: &Self) {
        self.busy += other.busy;
        self.watermark = self.watermark.into_iter().chain(other.watermark).min();
        self.aside.extend_from_slice(&other.aside);
    }
}

/// The figures that workers keep up for one step.
pub struct StepMeter {
    /// In its low bits, the threads that are in the step. Above them, the times at which threads left it less those at
    /// which they came in. One number holds both, so a call that has yet to return is counted too.
    busy: AtomicI64,
    watermark: AtomicI64,
    /// The rejected rows, and the late ones.
    aside: [Mutex<Shelf>; 2],
}

#[derive(Default)]
struct Shelf {
    rows: VecDeque<AsideRow>,
    renewed: Option<Instant>,
}

impl StepMeter {
    pub fn new() -> Self {
        Self { busy: AtomicI64::new(0), watermark: AtomicI64::new(BEGINNING), aside: Default::default() }
    }

    pub fn set_watermark(&self, watermark: Micros) {
        self.watermark.store(watermark, Relaxed);
    }

    /// Keeps a few of the rows that went to a side output.
    pub fn set_aside(&self, role: Role, batch: &RecordBatch) {
        let is_late = role == Role::Late;
        let mut shelf = self.aside[usize::from(is_late)].lock();
        if shelf.rows.len() == ASIDE_ROWS && shelf.renewed.is_some_and(|renewed| renewed.elapsed() < ASIDE_RENEWAL) {
            return;
        }
        let batch = batch.slice(0, batch.num_rows().min(ASIDE_ROWS));
        // A row that can't be shown still goes where the pipeline sends it.
        let Ok(encoder) = Encoder::of_rows(&batch) else { return };
        for row in 0..batch.num_rows() {
            let json = encoder.to_json(row);
            let json = strike_secrets(&json);
            let json = json[..json.floor_char_boundary(ASIDE_ROW_BYTES)].into();
            if shelf.rows.len() == ASIDE_ROWS {
                shelf.rows.pop_front();
            }
            shelf.rows.push_back(AsideRow { id: fastrand::u64(..), is_late, json });
        }
        shelf.renewed = Some(Instant::now());
    }

    pub fn status(&self) -> StepStatus {
        let busy = self.busy.load(Relaxed);
        let micros = (busy >> THREAD_BITS) + (busy & ((1 << THREAD_BITS) - 1)) * now();
        StepStatus {
            busy: Duration::from_micros(micros.max(0) as u64),
            watermark: Some(self.watermark.load(Relaxed)).filter(|watermark| ![BEGINNING, FOREVER].contains(watermark)),
            aside: self.aside.iter().flat_map(|shelf| shelf.lock().rows.clone()).collect(),
        }
    }
}

/// Microseconds since the first call.
fn now() -> i64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_micros() as i64
}

/// Charges one thread's time to the step that it is in. With no meters it does nothing.
#[derive(Clone, Copy)]
pub struct Stopwatch<'job>(pub &'job [StepMeter]);

impl Stopwatch<'_> {
    /// Goes into a step, or out of all, and gives the one that it was in.
    pub fn enter(self, step: Option<usize>) -> Option<usize> {
        if self.0.is_empty() {
            return None;
        }
        let (left, leaving) = (log::enter(step), (now() << THREAD_BITS) - 1);
        for (step, change) in [(left, leaving), (step, -leaving)] {
            step.into_iter().for_each(|step| _ = self.0[step].busy.fetch_add(change, Relaxed));
        }
        left
    }

    /// Does some of a step's work.
    pub fn time<T>(self, step: usize, work: impl FnOnce() -> T) -> T {
        let outer = self.enter(Some(step));
        let result = work();
        self.enter(outer);
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_goes_to_the_innermost_step_and_shows_before_its_call_returns() {
        let (meters, nap) = ([StepMeter::new(), StepMeter::new()], Duration::from_millis(5));
        let busy = || meters.each_ref().map(|meter| meter.status().busy);
        Stopwatch(&meters).time(0, || {
            Stopwatch(&meters).time(1, || {
                let [outer, _] = busy();
                std::thread::sleep(nap);
                assert!(busy()[0] == outer && busy()[1] >= nap);
            });
        });
        let ended = busy();
        std::thread::sleep(nap);
        assert_eq!(busy(), ended);
    }
}
