//! How a job's threads tell one another to stop, to pause and to go on.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread::{self, Thread};

use penstock_plan::{Error, Result};

#[derive(Default)]
pub struct Signals {
    failure: OnceLock<Error>,
    draining: AtomicBool,
    cut_wanted: AtomicBool,
    /// The last cut that the workers may go on from.
    released: AtomicU64,
    threads: Mutex<Vec<Thread>>,
}

impl Signals {
    /// Has the calling thread woken by every signal from now on.
    pub fn enrol(&self) {
        self.threads.lock().unwrap_or_else(PoisonError::into_inner).push(thread::current());
    }

    fn wake(&self) {
        self.threads.lock().unwrap_or_else(PoisonError::into_inner).iter().for_each(Thread::unpark);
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

    pub fn take_cut_request(&self) -> bool {
        self.cut_wanted.swap(false, Ordering::AcqRel)
    }

    pub fn release(&self, step: u64) {
        self.released.store(step, Ordering::Release);
        self.wake();
    }

    pub fn is_released(&self, step: u64) -> bool {
        self.released.load(Ordering::Acquire) >= step
    }
}
