//! How far event time has come in one partition of the input.

use crate::time::{BEGINNING, DAY, Micros};

/// Follows the newest time seen, less the delay that rows are allowed.
#[derive(Clone, Copy, Debug)]
pub struct WatermarkEstimator {
    max_delay: Micros,
    newest: Micros,
}

impl WatermarkEstimator {
    /// An estimator that has seen nothing, and so holds the watermark at its beginning.
    pub fn new(max_delay: Micros) -> Self {
        Self { max_delay, newest: BEGINNING }
    }

    /// Takes in event times. One more than a day ahead of `clock` is passed over, since a single wrong stamp would
    /// otherwise make every later row late.
    pub fn observe(&mut self, times: &[Micros], clock: Micros) {
        let horizon = clock.saturating_add(DAY);
        self.newest =
            times.iter().fold(self.newest, |newest, &time| if time <= horizon { newest.max(time) } else { newest });
    }

    /// The newest time that has counted.
    pub fn newest(&self) -> Micros {
        self.newest
    }

    /// The time before which no more rows are expected.
    pub fn watermark(&self) -> Micros {
        self.newest.saturating_sub(self.max_delay)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_far_future_row_does_not_move_the_watermark() {
        let mut estimator = WatermarkEstimator::new(5);
        assert_eq!(estimator.watermark(), BEGINNING);
        estimator.observe(&[30, DAY + 101, 20], 100);
        assert_eq!(estimator.watermark(), 25);
    }
}
