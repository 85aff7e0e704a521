//! Gives each key a small number for as long as some state uses it.
//!
//! The time of a lookup is the wait for memory, so the table is open addressing that can fetch a batch's buckets ahead
//! of their use, which a general hash map has no way to offer.

use std::hash::{BuildHasher, RandomState};

use super::arena::Arena;
use super::packed::{Keys, Seeds, unrolled};
use crate::prefetch::{AHEAD, prefetch};

/// A key's number in one [`KeyTable`]. The number of a released key is used again.
pub type KeyId = u32;

/// What [`KeyTable::find`] gives for a key that it lacks.
pub const NO_KEY: KeyId = KeyId::MAX;

#[derive(Clone, Copy)]
struct Bucket {
    hash: u32,
    id: KeyId,
}

const EMPTY: Bucket = Bucket { hash: 0, id: NO_KEY };

#[inline(always)]
fn home(buckets: &[Bucket], hash: u32) -> usize {
    hash as usize & (buckets.len() - 1)
}

/// The first bucket from `hash` on that is free, or has that hash and an id that passes `test`.
#[inline(always)]
fn probe(buckets: &[Bucket], hash: u32, test: impl Fn(KeyId) -> bool) -> usize {
    let mut place = home(buckets, hash);
    loop {
        let bucket = buckets[place];
        if (bucket.id == NO_KEY) | (bucket.hash == hash && test(bucket.id)) {
            return place;
        }
        place = (place + 1) & (buckets.len() - 1);
    }
}

/// Whether two keys, each given by its number among others, have the same words. The first may be [`NO_KEY`].
#[inline(always)]
fn are_equal((kept, id): (&[u64], usize), (given, row): (&[u64], usize), width: usize) -> bool {
    let Some(kept) = kept.get(id * width..(id + 1) * width) else { return false };
    let mut differences = 0;
    for (one, other) in kept.iter().zip(&given[row * width..][..width]) {
        differences |= one ^ other;
    }
    differences == 0
}

pub struct KeyTable {
    /// None, or a power of two of them, at most half in use. A key is in the first free one from its hash on.
    buckets: Vec<Bucket>,
    seeds: Seeds,
    /// The words in each key, once it has seen any.
    width: usize,
    words: Vec<u64>,
    long: Arena,
    uses: Vec<u32>,
    free: Vec<KeyId>,
}

impl Default for KeyTable {
    fn default() -> Self {
        let random = RandomState::new();
        let seeds = Seeds(random.hash_one(0), random.hash_one(1));
        let (buckets, width, words, long, uses, free) = Default::default();
        Self { buckets, seeds, width, words, long, uses, free }
    }
}

impl KeyTable {
    /// The id of each row's key. The caller must [`KeyTable::retain`] each new one.
    pub fn intern(&mut self, keys: &Keys) -> Vec<KeyId> {
        self.width = keys.width;
        self.make_room();
        let (hashes, mut ids) = self.guess(keys);
        for row in self.wrong_guesses(keys, &ids).into_iter().map(|row| row as usize) {
            ids[row] = self.find_or_insert(hashes[row], keys, row);
        }
        ids
    }

    /// The id of each row's key, or [`NO_KEY`].
    pub fn find(&self, keys: &Keys) -> Vec<KeyId> {
        if self.buckets.is_empty() {
            return vec![NO_KEY; keys.len()];
        }
        let (hashes, mut ids) = self.guess(keys);
        for row in self.wrong_guesses(keys, &ids).into_iter().map(|row| row as usize) {
            if ids[row] != NO_KEY {
                ids[row] = self.buckets[probe(&self.buckets, hashes[row], |id| self.is_key(id, keys, row))].id;
            }
        }
        ids
    }

    #[inline]
    fn is_key(&self, id: KeyId, keys: &Keys, row: usize) -> bool {
        are_equal((&self.words, id as usize), (&keys.words, row), self.width) && self.has_texts(id, keys, row)
    }

    #[inline]
    fn has_texts(&self, id: KeyId, keys: &Keys, row: usize) -> bool {
        let mut kept = self.long.get(id);
        keys.long(row).all(|text| kept.split_off(..text.len()) == Some(text))
    }

    /// A lookup takes two passes, so that no load waits for another: the buckets give a guess, and the keys confirm it.
    /// Gives the keys' hashes too.
    fn guess(&self, keys: &Keys) -> (Vec<u32>, Vec<KeyId>) {
        let hashes = keys.hashes(self.seeds, |hash| hash as u32);
        let (mut ids, buckets) = (vec![NO_KEY; hashes.len()], &self.buckets[..]);
        for (row, (id, &hash)) in ids.iter_mut().zip(&hashes).enumerate() {
            prefetch(hashes.get(row + AHEAD).and_then(|&later| buckets.get(home(buckets, later))));
            *id = buckets[probe(buckets, hash, |_| true)].id;
        }
        (hashes, ids)
    }

    /// The rows whose ids are not those of their keys. No branch depends on whether a guess is right.
    fn wrong_guesses(&self, keys: &Keys, ids: &[KeyId]) -> Vec<u32> {
        let (mut wrong, mut count) = (vec![0; ids.len()], 0);
        let (kept, given, rows) = (&self.words[..], &keys.words[..], &mut wrong[..]);
        unrolled(
            self.width,
            #[inline(always)]
            |width| {
                let mut found = 0;
                for (row, &id) in ids.iter().enumerate() {
                    prefetch(ids.get(row + AHEAD).and_then(|&later| kept.get(later as usize * width)));
                    rows[found] = row as u32;
                    found += usize::from(!are_equal((kept, id as usize), (given, row), width));
                }
                count = found;
            },
        );
        wrong.truncate(count);
        if keys.long.is_empty() || count == ids.len() {
            return wrong;
        }
        let mut wrong = wrong.into_iter().peekable();
        let is_wrong = |&row: &u32| {
            let later = |ahead| ids.get(row as usize + ahead).map_or(NO_KEY, |&id| id);
            prefetch(self.long.spans.get(later(AHEAD) as usize));
            prefetch(self.long.get(later(AHEAD / 2)).first());
            wrong.next_if_eq(&row).is_some() || !self.has_texts(later(0), keys, row as usize)
        };
        (0..ids.len() as u32).filter(is_wrong).collect()
    }

    fn len(&self) -> usize {
        self.uses.len() - self.free.len()
    }

    #[inline]
    fn make_room(&mut self) {
        // While it is small it is kept sparser, since each collision is a mispredicted branch.
        let sparseness = if self.buckets.len() < 1 << 19 { 4 } else { 2 };
        if self.len() * sparseness >= self.buckets.len() {
            self.double();
        }
    }

    fn double(&mut self) {
        let larger = vec![EMPTY; (2 * self.buckets.len()).max(16)];
        let (mut old, mut used) = (std::mem::replace(&mut self.buckets, larger), 0);
        // Which buckets are in use can't be predicted, so they are gathered with no branch.
        for place in 0..old.len() {
            old[used] = old[place];
            used += usize::from(old[place].id != NO_KEY);
        }
        for &bucket in &old[..used] {
            let place = probe(&self.buckets, bucket.hash, |_| false);
            self.buckets[place] = bucket;
        }
    }

    #[inline]
    fn find_or_insert(&mut self, hash: u32, keys: &Keys, row: usize) -> KeyId {
        self.make_room();
        let place = probe(&self.buckets, hash, |id| self.is_key(id, keys, row));
        if self.buckets[place].id != NO_KEY {
            return self.buckets[place].id;
        }
        let words = &keys.words[row * self.width..][..self.width];
        let id = self.free.pop().unwrap_or(self.uses.len() as KeyId);
        if id as usize == self.uses.len() {
            self.words.extend_from_slice(words);
            self.uses.push(0);
        } else {
            self.words[id as usize * self.width..][..self.width].copy_from_slice(words);
        }
        if !keys.long.is_empty() {
            self.long.insert(id, keys.long(row));
        }
        self.buckets[place] = Bucket { hash, id };
        id
    }

    /// Frees a bucket, and moves back the keys that had been pushed past it.
    fn vacate(&mut self, mut hole: usize) {
        let (mask, mut place) = (self.buckets.len() - 1, hole);
        loop {
            place = (place + 1) & mask;
            let bucket = self.buckets[place];
            if bucket.id == NO_KEY {
                self.buckets[hole] = EMPTY;
                return;
            }
            if place.wrapping_sub(home(&self.buckets, bucket.hash)) & mask >= place.wrapping_sub(hole) & mask {
                self.buckets[hole] = bucket;
                hole = place;
            }
        }
    }

    /// Notes one more use of a key.
    #[inline]
    pub fn retain(&mut self, id: KeyId) {
        self.uses[id as usize] += 1;
    }

    /// Ends one use of a key, and forgets the key if that was the last.
    #[inline]
    pub fn release(&mut self, id: KeyId) {
        self.uses[id as usize] -= 1;
        if self.uses[id as usize] > 0 {
            return;
        }
        self.vacate(probe(&self.buckets, self.seeds.hash(self.words(id)) as u32, |other| other == id));
        self.long.remove(id);
        self.free.push(id);
    }

    /// Every id is below this.
    pub fn id_limit(&self) -> usize {
        self.uses.len()
    }

    pub fn bytes(&self) -> usize {
        self.len() * (3 * size_of::<Bucket>() + self.width * size_of::<u64>() + size_of::<u32>()) + self.long.bytes()
    }

    #[inline]
    pub(super) fn words(&self, id: KeyId) -> &[u64] {
        &self.words[id as usize * self.width..][..self.width]
    }

    /// A key's long texts, end to end.
    pub(super) fn long(&self, id: KeyId) -> &[u8] {
        self.long.get(id)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::sync::Arc;

    use arrow::array::StringViewArray;
    use penstock_plan::types;

    use super::*;
    use crate::keys::KeyCodec;

    #[test]
    fn a_key_keeps_its_id_while_others_come_and_go() {
        let codec = KeyCodec::new(&[types::field("k", types::TEXT).into()]).unwrap();
        let (mut random, mut table, mut model) = (fastrand::Rng::with_seed(1), KeyTable::default(), HashMap::new());
        for _ in 0..500 {
            let keys: Vec<String> =
                (0..20).map(|_| random.usize(..300)).map(|key| key.to_string().repeat(key % 9 + 1)).collect();
            let ids = table.intern(&codec.encode(&[Arc::new(StringViewArray::from(keys.clone()))], 20).unwrap());
            for (key, id) in keys.into_iter().zip(ids) {
                let known = model.entry(key).or_insert_with(|| {
                    table.retain(id);
                    id
                });
                assert_eq!(*known, id);
            }
            model.extract_if(|_, _| random.u8(..8) == 0).for_each(|(_, id)| table.release(id));
            assert_eq!(table.len(), model.len());
        }
    }
}
