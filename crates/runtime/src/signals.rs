//! How a job's threads tell one another to stop, to pause and to go on.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, Thread};

use parking_lot::Mutex;
use penstock_plan::{Error, Result};

#[derive(Default)]
pub struct Signals {
    failure: OnceLock<Error>,
    draining: AtomicBool,
    cut_wanted: AtomicBool,
    stop_wanted: AtomicBool,
    /// Every host is done with the last cut, so that another may be called.
    may_cut: AtomicBool,
    /// The last cut that the workers may go on from.
    released: AtomicU64,
    threads: Mutex<Vec<Thread>>,
}

impl Signals {
    /// Has the calling thread woken by every signal from now on.
    pub fn enrol(&self) {
        self.threads.lock().push(thread::current());
    }

    pub fn wake(&self) {
        self.threads.lock().iter().for_each(Thread::unpark);
    }

    /// Ends the job. The first failure is the one that is reported.
    pub fn fail(&self, error: Error) {
        self.failure.get_or_init(|| error);
        self.wake();
    }

    pub fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub fn drain(&self) {
        self.draining.store(true, Ordering::Release);
        self.wake();
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Ordering::Acquire)
    }

    /// Asks all workers to pause after one and the same step.
    pub fn want_cut(&self) {
        self.cut_wanted.store(true, Ordering::Release);
        self.wake();
    }

    /// Asks for a cut after which the job stops.
    pub fn want_stop(&self) {
        self.stop_wanted.store(true, Ordering::Release);
        self.wake();
    }

    pub fn allow_cuts(&self) {
        self.may_cut.store(true, Ordering::Release);
        if self.stop_wanted.load(Ordering::Acquire) {
            self.wake();
        }
    }

    /// If a cut is to be called now, says whether the job stops after it.
    pub fn take_cut_request(&self) -> Option<bool> {
        let stops = self.stop_wanted.load(Ordering::Acquire);
        let is_due = (stops || self.cut_wanted.load(Ordering::Acquire)) && self.may_cut.swap(false, Ordering::AcqRel);
        is_due.then(|| self.cut_wanted.store(false, Ordering::Release)).map(|()| stops)
    }

    pub fn release(&self, step: u64) {
        self.released.store(step, Ordering::Release);
        self.wake();
    }

    pub fn is_released(&self, step: u64) -> bool {
        self.released.load(Ordering::Acquire) >= step
    }
}
