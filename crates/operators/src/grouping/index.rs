//! Finds the cell of a key and a window.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

use hashbrown::HashTable;
use penstock_model::{Micros, Window, WindowFn};

use super::cells::Cells;
use crate::aggregate::Slot;
use crate::keys::KeyId;

const NO_SLOT: Slot = Slot::MAX;

/// The cells of the global window, by key.
#[derive(Default)]
pub struct GlobalIndex(Vec<Slot>);

impl GlobalIndex {
    pub fn place(&mut self, cells: &mut Cells, keys: &mut [KeyId]) {
        self.0.resize(cells.key_limit(), NO_SLOT);
        for key in keys {
            let slot = &mut self.0[*key as usize];
            if *slot == NO_SLOT {
                *slot = cells.allocate(*key, Window::GLOBAL);
            }
            *key = *slot;
        }
    }

    pub fn remove(&mut self, key: KeyId) {
        self.0[key as usize] = NO_SLOT;
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.0.iter().copied().filter(|&slot| slot != NO_SLOT)
    }
}

type Table = HashTable<(KeyId, Slot)>;

#[inline]
fn hash(key: KeyId) -> u64 {
    let product = u64::from(key).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 32
}

/// The cells of windows or slices that all keys share. Each has a table of its own, which stays in the cache while
/// rows of that time are coming, and is given up whole when the watermark passes.
#[derive(Default)]
pub struct AlignedIndex {
    numbers: BTreeMap<Window, usize>,
    tables: Vec<Table>,
    spare: Vec<usize>,
}

impl AlignedIndex {
    /// Turns each key into the slot of its cell in the slice of its time.
    pub fn place_times(&mut self, cells: &mut Cells, keys: &mut [KeyId], times: &[Micros], function: WindowFn) {
        // Rows near a boundary go back and forth between two slices.
        let mut recent = [(Window::default(), 0); 2];
        for (key, &time) in keys.iter_mut().zip(times) {
            if !recent[0].0.contains(time) {
                recent.swap(0, 1);
                if !recent[0].0.contains(time) {
                    recent[0] = self.slice_of(time, function, recent[1].1);
                }
            }
            *key = self.slot(cells, *key, recent[0]);
        }
    }

    /// Turns each key into the slot of its cell in its window.
    pub fn place_windows(&mut self, cells: &mut Cells, keys: &mut [KeyId], windows: impl Iterator<Item = Window>) {
        let mut recent = (Window::default(), 0);
        for (key, window) in keys.iter_mut().zip(windows) {
            if recent.0 != window {
                recent = (window, self.number(window, 0));
            }
            *key = self.slot(cells, *key, recent);
        }
    }

    #[inline(never)]
    fn slice_of(&mut self, time: Micros, function: WindowFn, neighbour: usize) -> (Window, usize) {
        let next = self.numbers.range((Excluded(Window { start: Micros::MAX, end: time }), Unbounded)).next();
        if let Some((&slice, &number)) = next.filter(|(slice, _)| slice.contains(time)) {
            return (slice, number);
        }
        let (slice, expected_keys) = (function.slice_of(time), self.tables.get(neighbour).map_or(0, Table::len));
        (slice, self.number(slice, expected_keys.min(4096)))
    }

    fn number(&mut self, window: Window, capacity: usize) -> usize {
        *self.numbers.entry(window).or_insert_with(|| {
            let number = self.spare.pop().unwrap_or(self.tables.len());
            self.tables.resize_with(self.tables.len().max(number + 1), Table::new);
            self.tables[number] = Table::with_capacity(capacity);
            number
        })
    }

    #[inline]
    fn slot(&mut self, cells: &mut Cells, key: KeyId, (window, number): (Window, usize)) -> Slot {
        let entry = self.tables[number].entry(hash(key), |(other, _)| *other == key, |(other, _)| hash(*other));
        entry.or_insert_with(|| (key, cells.allocate(key, window))).get().1
    }

    /// The window that ends first.
    pub fn first(&self) -> Option<Window> {
        self.numbers.keys().next().copied()
    }

    /// Gives up the first window if it ends by `limit`, and says which slots it had.
    pub fn pop_ending_by(&mut self, limit: Micros) -> Option<impl Iterator<Item = Slot> + use<>> {
        let number = self.numbers.first_entry().filter(|entry| entry.key().end <= limit)?.remove();
        self.spare.push(number);
        Some(std::mem::take(&mut self.tables[number]).into_iter().map(|(_, slot)| slot))
    }

    /// The slices within `span`, in order, each with its keys and slots.
    pub fn within(&self, span: Window) -> impl DoubleEndedIterator<Item = (Window, &Table)> {
        let ending_at = |end| Window { start: Micros::MAX, end };
        let range =
            self.numbers.range((Excluded(ending_at(span.start)), std::ops::Bound::Included(ending_at(span.end))));
        range.map(|(&slice, &number)| (slice, &self.tables[number]))
    }

    pub fn remove(&mut self, key: KeyId, window: Window) {
        let Some(&number) = self.numbers.get(&window) else { return };
        if let Ok(entry) = self.tables[number].find_entry(hash(key), |(other, _)| *other == key) {
            entry.remove();
        }
        if self.tables[number].is_empty() {
            self.tables[number] = Table::new();
            self.numbers.remove(&window);
            self.spare.push(number);
        }
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.numbers.values().flat_map(|&number| &self.tables[number]).map(|(_, slot)| *slot)
    }
}
