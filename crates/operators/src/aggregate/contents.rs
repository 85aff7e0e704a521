//! The two ways to hold one group's values, each of which is bytes that sort as the value does.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use smallvec::SmallVec;

use super::bag::BagSpec;
use crate::places::word_at;
use crate::prefetch::prefetch;
use crate::small_map::SmallMap;

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

/// A group's values.
pub trait Contents: Default + 'static {
    /// Adds copies of a value, or takes them back. Gives how much that changed [`Contents::bytes`].
    fn add(&mut self, value: &[u8], times: i64, spec: &BagSpec) -> isize;

    /// Makes its entries distinct, if the spec asks for that. Gives how much that changed [`Contents::bytes`].
    fn settle(&mut self, _spec: &BagSpec) -> isize {
        0
    }

    /// Asks for the memory that the next value will need.
    fn prefetch(&self);

    /// How many entries it has.
    fn len(&self) -> usize;

    /// Its values, each with a number of copies, in any order.
    fn entries(&self) -> impl Iterator<Item = (&[u8], i64)>;

    /// The same, in the order of the values.
    fn sorted(&self) -> impl Iterator<Item = (&[u8], i64)>;

    /// The value that comes last.
    fn last(&self) -> Option<&[u8]> {
        self.sorted().last().map(|(value, _)| value)
    }

    fn bytes(&self) -> usize;
}

type Value = SmallVec<[u8; 48]>;

/// Values that are kept in order, so that any can be taken back and the last can be dropped.
#[derive(Default)]
pub struct Ranked(SmallMap<Value, i64>);

fn weight(value: &[u8]) -> isize {
    (size_of::<(Value, i64)>() + value.len()) as isize
}

impl Contents for Ranked {
    fn add(&mut self, value: &[u8], times: i64, spec: &BagSpec) -> isize {
        let is_full = !spec.retracts && self.0.len() >= spec.limit;
        if is_full && self.last().is_some_and(|last| value > last) {
            return 0;
        }
        match self.0.get_mut(value) {
            Some(count) if *count + times != 0 => {
                *count += times;
                0
            }
            Some(_) => {
                self.0.remove(value);
                -weight(value)
            }
            None => {
                self.0.insert(Value::from_slice(value), times);
                weight(value) - is_full.then(|| self.0.pop_last()).flatten().map_or(0, |(last, _)| weight(&last))
            }
        }
    }

    fn prefetch(&self) {
        prefetch(self.0.last_in_place());
    }

    fn last(&self) -> Option<&[u8]> {
        self.0.iter().next_back().map(|(last, _)| &last[..])
    }

    fn len(&self) -> usize {
        self.0.len()
    }

    fn entries(&self) -> impl Iterator<Item = (&[u8], i64)> {
        self.0.iter().map(|(value, &count)| (&value[..], count))
    }

    fn sorted(&self) -> impl Iterator<Item = (&[u8], i64)> {
        self.entries()
    }

    fn bytes(&self) -> usize {
        self.entries().map(|(value, _)| weight(value) as usize).sum()
    }
}

/// Values that are only ever added, end to end as they came. They are sorted when they are read.
///
/// Where there are many, a batch makes them distinct only when they have piled up or are read: a group at a time, since
/// going from one group's index to another's for each row waits for memory.
#[derive(Default)]
pub struct Log {
    /// Each value follows its length.
    bytes: Vec<u8>,
    len: usize,
    /// The values in so many of the first bytes are distinct.
    settled: usize,
    /// Where each of those starts, if each value is to be looked up as it comes.
    starts: Option<Box<HashTable<usize>>>,
}

/// Repeats are dropped when the values have grown so many times over, and by so many bytes.
const PILED_UP: (usize, usize) = (3, 512);
/// So many distinct values keep their index.
const FEW: usize = 32;

/// A length of this or more is this byte, and then the length in full.
const LONG: u8 = u8::MAX;

/// The value that `bytes` start with, and what comes after it.
#[inline]
fn split(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    match bytes.split_first()? {
        (&LONG, rest) => rest.split_first_chunk().map(|(length, rest)| rest.split_at(usize::from_ne_bytes(*length))),
        (&length, rest) => Some(rest.split_at(length.into())),
    }
}

impl Contents for Log {
    #[inline]
    fn add(&mut self, value: &[u8], times: i64, spec: &BagSpec) -> isize {
        let before = self.bytes();
        for _ in 0..if spec.distinct { 1 } else { times } {
            let length = u8::try_from(value.len()).unwrap_or(LONG);
            self.bytes.push(length);
            if length == LONG {
                self.bytes.extend(value.len().to_ne_bytes());
            }
            self.bytes.extend_from_slice(value);
            self.len += 1;
        }
        let growth = (self.bytes() - before) as isize;
        let has_piled_up = self.bytes.len() > PILED_UP.0 * self.settled + PILED_UP.1;
        if spec.distinct && (has_piled_up || spec.is_streamed || self.starts.is_some()) {
            growth + self.settle(spec)
        } else {
            growth
        }
    }

    #[inline(never)]
    fn settle(&mut self, spec: &BagSpec) -> isize {
        if !spec.distinct || self.settled == self.bytes.len() {
            return 0;
        }
        let (before, hasher) = (self.bytes(), &*HASHER);
        let (mut starts, mut end) = match self.starts.take() {
            Some(starts) => (starts, self.settled),
            None => (Box::new(HashTable::with_capacity(self.len)), 0),
        };
        let mut next = end;
        while let Some((value, rest)) = split(&self.bytes[next..]) {
            let (entry, hash) = (next..self.bytes.len() - rest.len(), hasher.hash_one(value));
            let at = |start: &usize| split(&self.bytes[*start..]).unwrap_or_default().0;
            next = entry.end;
            if starts.find(hash, |start| at(start) == value).is_none() {
                starts.insert_unique(hash, end, |start| hasher.hash_one(at(start)));
                if end < entry.start {
                    self.bytes.copy_within(entry.clone(), end);
                }
                end += entry.len();
            }
        }
        self.bytes.truncate(end);
        (self.len, self.settled) = (starts.len(), end);
        self.starts = (spec.is_streamed || self.len <= FEW).then_some(starts);
        self.bytes() as isize - before as isize
    }

    #[inline]
    fn prefetch(&self) {
        prefetch(self.bytes.last());
    }

    fn len(&self) -> usize {
        self.len
    }

    fn entries(&self) -> impl Iterator<Item = (&[u8], i64)> {
        std::iter::successors(split(&self.bytes), |(_, rest)| split(rest)).map(|(value, _)| (value, 1))
    }

    fn sorted(&self) -> impl Iterator<Item = (&[u8], i64)> {
        let mut values: SmallVec<[_; 8]> = self.entries().map(|(value, _)| (word_at(value, 0), value)).collect();
        // Values that start with their place in the input come in long runs, which this sort only merges.
        values.sort();
        values.into_iter().map(|(_, value)| (value, 1))
    }

    #[inline]
    fn bytes(&self) -> usize {
        self.bytes.capacity() + self.starts.as_ref().map_or(0, |starts| starts.allocation_size())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::aggregate::bag::Reading;

    #[test]
    fn repeats_pile_up_only_in_a_batch_with_many_values() {
        for (is_streamed, distinct, most) in [(true, 100, 100), (false, 8, 8), (false, 100, 303)] {
            let (columns, reading, limit) = (Vec::new(), Reading::Count, usize::MAX);
            let spec =
                BagSpec { columns, reading, limit, distinct: true, skips_nulls: false, retracts: false, is_streamed };
            let mut log = Log::default();
            for value in (0..distinct).cycle().take(2000) {
                log.add(&[value; 300], 1, &spec);
                assert!(log.len() <= most);
            }
            log.settle(&spec);
            assert!(log.sorted().map(|(value, _)| value[0]).eq(0..distinct));
        }
    }
}
