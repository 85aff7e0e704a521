//! Waiting out a server that has gone away.

use std::time::{Duration, Instant};

use penstock_plan::log::say;
use penstock_plan::{Error, Result};

const FIRST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// Why a call to a server failed.
#[derive(Debug)]
pub enum Fault {
    /// The same call may work later.
    Passing(Error),
    /// It never will.
    Lasting(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Lasting(error)
    }
}

/// Waits that double, for as long as a run of failures may last.
#[derive(Clone, Debug)]
pub struct Backoff {
    patience: Duration,
    failing_since: Option<Instant>,
    wait: Duration,
}

impl Backoff {
    /// For a server that has yet to answer, whose address may well be wrong.
    pub const FIRST_CONTACT: Self = Self::new(Duration::from_secs(3));
    /// For one that has answered before. Past this the job fails, and can be resumed from its checkpoint.
    pub const OUTAGE: Self = Self::new(Duration::from_secs(600));

    /// Gives up once failures have lasted for `patience`.
    pub const fn new(patience: Duration) -> Self {
        Self { patience, failing_since: None, wait: FIRST_WAIT }
    }

    /// Notes a failure. Gives how long to wait before the next try, or the error if there is to be none.
    pub fn after(&mut self, fault: Fault) -> Result<Duration> {
        let error = match fault {
            Fault::Passing(error) => error,
            Fault::Lasting(error) => return Err(error),
        };
        let is_first = self.failing_since.is_none();
        let left = self.patience.saturating_sub(self.failing_since.get_or_insert_with(Instant::now).elapsed());
        if left.is_zero() {
            return Err(error);
        }
        if is_first && self.patience > LONGEST_WAIT {
            say(format_args!("warning: {}. Trying again.", error.message()));
        }
        // Spread out, so that workers do not all come back at once.
        let wait = self.wait.mul_f64(0.5 + fastrand::f64() / 2.0).min(left);
        self.wait = (self.wait * 2).min(LONGEST_WAIT);
        Ok(wait)
    }

    /// Notes a success, after which failures are counted anew.
    pub fn reset(&mut self) {
        *self = Self::new(self.patience);
    }
}

/// Calls until it works, fails for good, or `backoff` gives up.
pub fn retry<T>(mut backoff: Backoff, mut call: impl FnMut() -> Result<T, Fault>) -> Result<T> {
    loop {
        match call() {
            Ok(value) => return Ok(value),
            Err(fault) => std::thread::sleep(backoff.after(fault)?),
        }
    }
}

/// [`retry`], for a future.
pub async fn retry_async<T, F>(mut backoff: Backoff, mut call: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T, Fault>>,
{
    loop {
        let wait = match call().await {
            Ok(value) => return Ok(value),
            Err(fault) => backoff.after(fault)?,
        };
        tokio::time::sleep(wait).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passing() -> Fault {
        Fault::Passing(Error::data("away"))
    }

    #[test]
    fn waits_double_up_to_a_limit_and_start_anew_after_a_success() {
        let mut backoff = Backoff::OUTAGE;
        let waits: Vec<_> = (0..10).map(|_| backoff.after(passing()).unwrap()).collect();
        assert!(waits[0] <= FIRST_WAIT && waits[3] >= 4 * FIRST_WAIT && waits[9] <= LONGEST_WAIT, "{waits:?}");
        backoff.reset();
        assert!(backoff.after(passing()).unwrap() <= FIRST_WAIT);
    }

    #[test]
    fn only_a_passing_fault_is_tried_again_and_only_while_patience_lasts() {
        let mut outcomes = vec![Ok(()), Err(Error::data("refused").into()), Err(passing())];
        assert_eq!(retry(Backoff::OUTAGE, || outcomes.pop().unwrap()).unwrap_err().message(), "refused");
        assert_eq!(retry::<()>(Backoff::new(FIRST_WAIT), || Err(passing())).unwrap_err().message(), "away");
    }
}
