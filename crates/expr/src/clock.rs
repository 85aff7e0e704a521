//! The clock that `now()` reads.

use std::cell::RefCell;
use std::sync::{Arc, OnceLock};

use penstock_model::time::{self, Micros};

thread_local! {
    static COMPILING: RefCell<Clock> = RefCell::default();
}

/// One job's clock. It runs until it is stopped, which can wait until the plan shows whether the job ends.
#[derive(Clone, Default)]
pub struct Clock(Arc<OnceLock<Micros>>);

impl Clock {
    /// Gives this clock to the expressions that `compile` makes on this thread.
    pub fn lend<T>(&self, compile: impl FnOnce() -> T) -> T {
        let outer = COMPILING.replace(self.clone());
        let compiled = compile();
        COMPILING.set(outer);
        compiled
    }

    /// Makes it show `instant` from now on.
    pub fn stop_at(&self, instant: Micros) {
        self.0.get_or_init(|| instant);
    }

    pub(crate) fn lent() -> Self {
        COMPILING.with_borrow(Self::clone)
    }

    pub(crate) fn read(&self) -> Micros {
        self.0.get().copied().unwrap_or_else(time::now)
    }
}
