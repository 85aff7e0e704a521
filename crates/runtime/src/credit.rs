//! Back-pressure. Timely's channels have no bound, so each sender limits what it has in them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, Thread};

/// The bytes that one stage of one worker may have sent and not yet had taken.
const LIMIT: usize = 16 << 20;

/// One sender's account. Accounts are not shared, so a worker that runs ahead can't starve the step being waited for.
pub struct Credit {
    outstanding: AtomicUsize,
    owner: Thread,
}

impl Credit {
    /// An account of the calling thread.
    pub fn new() -> Arc<Self> {
        Arc::new(Self { outstanding: AtomicUsize::new(0), owner: thread::current() })
    }

    pub fn is_spent(&self) -> bool {
        self.outstanding.load(Ordering::Acquire) > LIMIT
    }

    pub fn lend(self: &Arc<Self>, bytes: usize) -> Loan {
        self.outstanding.fetch_add(bytes, Ordering::AcqRel);
        Loan { credit: self.clone(), bytes }
    }
}

/// Travels with a batch, and repays its bytes when dropped.
pub struct Loan {
    credit: Arc<Credit>,
    bytes: usize,
}

impl Drop for Loan {
    fn drop(&mut self) {
        if self.credit.outstanding.fetch_sub(self.bytes, Ordering::AcqRel) > LIMIT {
            self.credit.owner.unpark();
        }
    }
}
