//! Event times that a watermark must not pass.

use std::collections::BTreeMap;

use penstock_model::Micros;
use penstock_model::time::FOREVER;

/// A multiset of times. It keeps nothing if no later step cares.
pub struct Holds(Option<BTreeMap<Micros, usize>>);

impl Holds {
    pub fn new(is_needed: bool) -> Self {
        Self(is_needed.then(BTreeMap::new))
    }

    pub fn are_needed(&self) -> bool {
        self.0.is_some()
    }

    pub fn add(&mut self, time: Micros) {
        if let Some(counts) = &mut self.0 {
            *counts.entry(time).or_default() += 1;
        }
    }

    pub fn remove(&mut self, time: Micros) {
        if let Some(counts) = &mut self.0
            && let Some(count) = counts.get_mut(&time)
        {
            *count -= 1;
            if *count == 0 {
                counts.remove(&time);
            }
        }
    }

    pub fn earliest(&self) -> Micros {
        self.0.iter().flat_map(BTreeMap::keys).next().copied().unwrap_or(FOREVER)
    }
}
