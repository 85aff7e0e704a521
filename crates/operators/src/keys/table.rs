//! Gives each key a small number for as long as some state uses it.

use std::hash::{BuildHasher, RandomState};

use hashbrown::HashTable;

use super::{Keys, fold};

/// A key's number in one [`KeyTable`]. The number of a released key is used again.
pub type KeyId = u32;

/// The packed key is in the entry, so that a lookup touches nothing else; in halves, so that it needs no padding.
#[derive(Clone, Copy)]
struct Entry {
    low: u64,
    high: u64,
    id: KeyId,
}

impl Entry {
    #[inline]
    fn packed(&self) -> u128 {
        u128::from(self.high) << 64 | u128::from(self.low)
    }
}

#[derive(Clone, Copy)]
struct Seeds(u64, u64);

impl Default for Seeds {
    fn default() -> Self {
        let random = RandomState::new();
        Self(random.hash_one(0), random.hash_one(1))
    }
}

impl Seeds {
    #[inline]
    fn hash(self, packed: u128) -> u64 {
        fold(fold(packed as u64 ^ self.0, (packed >> 64) as u64 ^ self.1), 0x9e37_79b9_7f4a_7c15)
    }
}

#[derive(Default)]
pub struct KeyTable {
    entries: HashTable<Entry>,
    seeds: Seeds,
    packed: Vec<u128>,
    /// The bytes of the long keys, by id; it reaches only as far as the last of them.
    long: Vec<Box<[u8]>>,
    long_bytes: usize,
    uses: Vec<u32>,
    free: Vec<KeyId>,
}

impl KeyTable {
    /// The id of each row's key. The caller must [`KeyTable::retain`] each new one.
    pub fn intern(&mut self, keys: &Keys) -> Vec<KeyId> {
        let intern = |(row, &packed): (usize, &u128)| {
            let hash = self.seeds.hash(packed);
            let is_same = |entry: &Entry| {
                entry.packed() == packed && keys.long(row).is_none_or(|bytes| bytes == self.long(entry.id))
            };
            match self.entries.find(hash, is_same) {
                Some(entry) => entry.id,
                None => self.insert(hash, packed, keys.long(row)),
            }
        };
        keys.packed.iter().enumerate().map(intern).collect()
    }

    #[inline(never)]
    fn insert(&mut self, hash: u64, packed: u128, long: Option<&[u8]>) -> KeyId {
        let id = self.free.pop().unwrap_or_else(|| {
            self.packed.push(0);
            self.uses.push(0);
            (self.packed.len() - 1) as KeyId
        });
        self.packed[id as usize] = packed;
        if let Some(bytes) = long {
            self.long.resize_with(self.packed.len(), Box::default);
            self.long[id as usize] = bytes.into();
            self.long_bytes += bytes.len();
        }
        let seeds = self.seeds;
        self.entries.insert_unique(hash, Entry { low: packed as u64, high: (packed >> 64) as u64, id }, |entry| {
            seeds.hash(entry.packed())
        });
        id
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
        if let Ok(entry) = self.entries.find_entry(self.seeds.hash(self.packed(id)), |entry| entry.id == id) {
            entry.remove();
        }
        if let Some(bytes) = self.long.get_mut(id as usize) {
            self.long_bytes -= std::mem::take(bytes).len();
        }
        self.free.push(id);
    }

    /// Every id is below this.
    pub fn id_limit(&self) -> usize {
        self.packed.len()
    }

    pub fn bytes(&self) -> usize {
        self.entries.len() * (size_of::<Entry>() + size_of::<u128>() + size_of::<u32>()) + self.long_bytes
    }

    pub(super) fn packed(&self, id: KeyId) -> u128 {
        self.packed[id as usize]
    }

    pub(super) fn long(&self, id: KeyId) -> &[u8] {
        &self.long[id as usize]
    }

    pub(super) fn find_short(&self, packed: u128) -> Option<KeyId> {
        self.entries.find(self.seeds.hash(packed), |entry| entry.packed() == packed).map(|entry| entry.id)
    }
}
