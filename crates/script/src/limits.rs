//! What a script may use.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use penstock_plan::{Error, ErrorKind};

/// How long a job that was told to stop waits for one row.
const PATIENCE: Duration = Duration::from_secs(2);

static IS_STOPPING: AtomicBool = AtomicBool::new(false);

/// What a script may use. A row that needs more fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The time for one row.
    pub time: Duration,
    /// The memory of one worker's interpreter, in bytes.
    pub memory: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { time: Duration::from_secs(30), memory: 2 << 30 }
    }
}

impl Limits {
    /// The limits while a script loads, which may import much more than a row computes.
    pub(crate) fn for_loading(self) -> Self {
        Self { time: self.time.max(Self::default().time), ..self }
    }

    pub(crate) fn timeout_message(self) -> String {
        format!("the script ran past its `time_limit` of {:?}", self.time)
    }
}

/// Says that the process was told to stop, so that a script that is stuck must not keep it waiting.
pub fn hurry() {
    IS_STOPPING.store(true, Ordering::Relaxed);
}

/// Whether to give up on a script that has spent so long on one row, because the process is stopping.
pub(crate) fn is_abandoned(spent: Duration) -> bool {
    spent > PATIENCE && IS_STOPPING.load(Ordering::Relaxed)
}

pub(crate) fn abandoned() -> Error {
    Error::new(ErrorKind::Interrupted, "stopped while a script was stuck on one row")
}
