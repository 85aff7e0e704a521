//! One deadline for each cell, found by time.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use penstock_model::Micros;

use crate::aggregate::Slot;

const UNARMED: Micros = Micros::MAX;

/// A bucket spans about four seconds.
const BUCKET_BITS: u32 = 22;

/// A deadline only moves earlier. One that should move later is left to go off, and is armed again then: a session's
/// end moves with nearly every row. So the queues may hold deadlines that were replaced or cancelled.
#[derive(Default)]
pub struct Timers {
    armed: Vec<Micros>,
    /// Unsorted buckets. Time often passes one whole, and then it is never sorted.
    far: BTreeMap<i64, Vec<(Micros, Slot)>>,
    /// The deadlines of the bucket that time is in.
    near: BinaryHeap<Reverse<(Micros, Slot)>>,
    queued: usize,
}

impl Timers {
    #[inline]
    pub fn arm(&mut self, slot: Slot, at: Micros) {
        if self.armed.get(slot as usize).is_none_or(|&armed| at < armed) {
            self.add(slot, at);
        }
    }

    fn add(&mut self, slot: Slot, at: Micros) {
        self.armed.resize(self.armed.len().max(slot as usize + 1), UNARMED);
        self.armed[slot as usize] = at;
        self.far.entry(at >> BUCKET_BITS).or_default().push((at, slot));
        self.queued += 1;
        if self.queued > 2 * self.armed.len() {
            let armed = std::mem::take(self).armed;
            armed.into_iter().zip(0..).filter(|(at, _)| *at != UNARMED).for_each(|(at, slot)| self.add(slot, at));
        }
    }

    pub fn cancel(&mut self, slot: Slot) {
        if let Some(armed) = self.armed.get_mut(slot as usize) {
            *armed = UNARMED;
        }
    }

    /// No deadline is before this.
    pub fn next(&self) -> Option<Micros> {
        let near = self.near.peek().map(|Reverse((at, _))| *at);
        near.into_iter().chain(self.far.keys().next().map(|bucket| bucket << BUCKET_BITS)).min()
    }

    /// Disarms the cells whose deadlines are at or before `now`, and appends them to `due`.
    pub fn take_due(&mut self, now: Micros, due: &mut Vec<Slot>) {
        while let Some(bucket) = self.far.first_entry().filter(|bucket| *bucket.key() <= now >> BUCKET_BITS) {
            for (at, slot) in bucket.remove() {
                if at <= now { self.go_off(at, slot, due) } else { self.near.push(Reverse((at, slot))) }
            }
        }
        while let Some(&Reverse((at, slot))) = self.near.peek().filter(|Reverse((at, _))| *at <= now) {
            self.near.pop();
            self.go_off(at, slot, due);
        }
    }

    fn go_off(&mut self, at: Micros, slot: Slot, due: &mut Vec<Slot>) {
        self.queued -= 1;
        if self.armed[slot as usize] == at {
            self.armed[slot as usize] = UNARMED;
            due.push(slot);
        }
    }
}
