//! What travels with the rows at the end of each step.

use penstock_model::Micros;
use penstock_model::time::{BEGINNING, FOREVER};
use serde::{Deserialize, Serialize};

/// How far a collection has come, in event time and in processing time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// No more rows are expected before this time. [`FOREVER`] means that none will come at all.
    pub watermark: Micros,
    /// A retracting grouping may still revise rows stamped from this time on, so their windows must stay open.
    pub revisable_from: Micros,
    /// Processing time. The runtime fills it in, unless a source scripts it.
    pub clock: Micros,
    /// The greatest watermark that any worker proposes for times assigned in mid-stream.
    pub proposed: Micros,
    /// The source has been quiet for long enough that it holds no other back.
    pub idle: bool,
    /// The source is working through several partitions, so the order of its rows says nothing of their times.
    pub backlog: bool,
    /// For a source whose hosts settle on one watermark: what this share would have it be.
    pub bid: Option<Bid>,
}

/// What one share of a source makes of its watermark, where a share may have nothing to read for a long time. It can't
/// say that it is idle, since that would stop the whole source holding back any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bid {
    /// The watermark of the input that it has, or else of all that it has had.
    pub watermark: Micros,
    /// It has no input.
    pub is_resting: bool,
}

impl Bid {
    /// Two shares' bids together: the lower of those with input, or else the higher.
    #[must_use]
    pub fn meet(self, other: Self) -> Self {
        match (self.is_resting, other.is_resting) {
            (true, true) => std::cmp::max_by_key(self, other, |bid| bid.watermark),
            _ => std::cmp::min_by_key(self, other, |bid| (bid.is_resting, bid.watermark)),
        }
    }
}

impl Progress {
    /// Before the first step.
    pub const START: Self = Self::at(BEGINNING);
    /// After the last row.
    pub const END: Self = Self::at(FOREVER);

    /// A watermark and nothing else.
    pub const fn at(watermark: Micros) -> Self {
        Self {
            watermark,
            revisable_from: FOREVER,
            clock: BEGINNING,
            proposed: BEGINNING,
            idle: false,
            backlog: false,
            bid: None,
        }
    }

    /// Whether no more rows will come.
    pub fn has_ended(&self) -> bool {
        self.watermark == FOREVER
    }

    /// The same, with the watermark no later than `hold`. An idle input holds nothing back, but a hold still must.
    #[must_use]
    pub fn held_at(self, hold: Micros) -> Self {
        Self { watermark: self.watermark.min(hold), idle: self.idle && hold >= self.watermark, ..self }
    }

    /// The progress of two collections, or of two workers' shares of one, taken together.
    #[must_use]
    pub fn meet(self, other: Self) -> Self {
        // What is active sets the pace; then what is idle; what has ended, last.
        let rank = |progress: &Self| (progress.has_ended(), progress.idle);
        let leader = match rank(&self).cmp(&rank(&other)) {
            std::cmp::Ordering::Equal if self.idle => std::cmp::max_by_key(self, other, |progress| progress.watermark),
            order => {
                if order.then(self.watermark.cmp(&other.watermark)).is_le() {
                    self
                } else {
                    other
                }
            }
        };
        Self {
            revisable_from: self.revisable_from.min(other.revisable_from),
            clock: self.clock.max(other.clock),
            proposed: self.proposed.max(other.proposed),
            backlog: self.backlog || other.backlog,
            ..leader
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_input_holds_nothing_back_but_does_not_end_the_stream() {
        let idle = |watermark| Progress { idle: true, ..Progress::at(watermark) };
        assert_eq!(Progress::at(3).meet(Progress::at(9)), Progress::at(3));
        assert_eq!(idle(3).meet(Progress::at(9)), Progress::at(9));
        assert_eq!(idle(3).meet(idle(9)), idle(9));
        assert_eq!(Progress::END.meet(idle(3)), idle(3));
    }
}
