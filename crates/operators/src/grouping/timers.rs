//! One deadline for each cell, found in time order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use penstock_model::Micros;

use crate::aggregate::Slot;

const UNARMED: Micros = Micros::MAX;

/// A deadline only moves earlier. One that should move later is left to go off, and is armed again then: a session's
/// end moves with nearly every row.
#[derive(Default)]
pub struct Timers {
    /// It may hold deadlines that were replaced or cancelled.
    queue: BinaryHeap<Reverse<(Micros, Slot)>>,
    armed: Vec<Micros>,
}

impl Timers {
    pub fn arm(&mut self, slot: Slot, at: Micros) {
        if self.armed.len() <= slot as usize {
            self.armed.resize(slot as usize + 1, UNARMED);
        }
        if at < self.armed[slot as usize] {
            self.armed[slot as usize] = at;
            self.queue.push(Reverse((at, slot)));
        }
        if self.queue.len() > 2 * self.armed.len() {
            self.queue = self
                .armed
                .iter()
                .zip(0..)
                .filter(|(at, _)| **at != UNARMED)
                .map(|(&at, slot)| Reverse((at, slot)))
                .collect();
        }
    }

    pub fn cancel(&mut self, slot: Slot) {
        if let Some(armed) = self.armed.get_mut(slot as usize) {
            *armed = UNARMED;
        }
    }

    /// No deadline is before this.
    pub fn next(&self) -> Option<Micros> {
        self.queue.peek().map(|Reverse((at, _))| *at)
    }

    /// Disarms and gives a cell whose deadline is at or before `now`.
    pub fn pop_due(&mut self, now: Micros) -> Option<Slot> {
        while self.next()? <= now {
            let Reverse((at, slot)) = self.queue.pop()?;
            if self.armed[slot as usize] == at {
                self.cancel(slot);
                return Some(slot);
            }
        }
        None
    }
}
