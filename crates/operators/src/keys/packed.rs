//! The keys of one batch, each packed into the same few words.
//!
//! A number takes a word, and text two. Text of up to 15 bytes is held whole, with its length in the top byte. Longer
//! text is held as its hash and its length, and its bytes are compared only when all the words agree.

use arrow::array::BinaryViewArray;

const SHORT: usize = 15;
/// What the second word of a text is, or starts with.
pub const NULL: u64 = 0xfe << 56;
pub const LONG: u64 = 0xff << 56;

const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;

/// The keys of one batch.
pub struct Keys {
    /// The words in each key.
    pub(super) width: usize,
    pub(super) words: Vec<u64>,
    /// Each column that has long text, with the place of its second word in a key.
    pub(super) long: Vec<(usize, BinaryViewArray)>,
}

impl Keys {
    pub(super) fn len(&self) -> usize {
        self.words.len() / self.width
    }

    /// The texts of a row's key that are too long to be held whole.
    #[inline]
    pub(super) fn long(&self, row: usize) -> impl Iterator<Item = &[u8]> + Clone {
        let long = self.long.iter().filter(move |(place, _)| self.words[row * self.width + place] >= LONG);
        long.map(move |(_, texts)| texts.value(row))
    }

    /// The 32 bits that `pick` takes from the hash of each key.
    #[inline]
    pub(super) fn hashes(&self, seeds: Seeds, pick: impl Fn(u64) -> u32) -> Vec<u32> {
        let mut hashes = vec![0; self.len()];
        let (words, slots) = (&self.words[..], &mut hashes[..]);
        unrolled(
            self.width,
            #[inline(always)]
            |width| {
                for (row, slot) in slots.iter_mut().enumerate() {
                    *slot = pick(seeds.hash(&words[row * width..][..width]));
                }
            },
        );
        hashes
    }
}

/// Has `work` compiled for each of the usual widths, so that it needs no loop over a key's words.
#[inline(always)]
pub fn unrolled(width: usize, mut work: impl FnMut(usize)) {
    match width {
        2 => work(2),
        3 => work(3),
        4 => work(4),
        _ => work(width),
    }
}

/// Multiplies, and folds the high half of the product into the low.
#[inline(always)]
fn fold(one: u64, other: u64) -> u64 {
    let product = u128::from(one) * u128::from(other);
    product as u64 ^ (product >> 64) as u64
}

/// Picks one of many hash functions.
#[derive(Clone, Copy)]
pub struct Seeds(pub u64, pub u64);

impl Seeds {
    /// Those of every hash that has to be the same in every process.
    pub const FIXED: Self = Self(0x243f_6a88_85a3_08d3, 0x1319_8a2e_0370_7344);

    #[inline(always)]
    pub fn hash(self, key: &[u64]) -> u64 {
        let (pairs, odd) = key.as_chunks();
        let mut hash = self.0;
        for [one, other] in pairs {
            hash = fold(hash ^ one, self.1 ^ other);
        }
        fold(hash ^ odd.first().unwrap_or(&0), MIXER)
    }
}

/// The two words of a text, given Arrow's view of it and the buffers that this may point into.
#[inline(always)]
pub fn pack_text(view: u128, buffers: &[arrow::buffer::Buffer]) -> [u64; 2] {
    let length = view as u32 as usize;
    if length <= 12 {
        // Arrow holds these in the view itself, padded with zeros.
        return [(view >> 32) as u64, (view >> 96) as u64 | (length as u64) << 56];
    }
    let bytes = &buffers[(view >> 64) as u32 as usize][(view >> 96) as usize..][..length];
    let word = |start: usize| bytes[start..].first_chunk().map_or(0, |word| u64::from_le_bytes(*word));
    if length <= SHORT {
        return [word(0), word(length - 8) >> (8 * (16 - length)) | (length as u64) << 56];
    }
    // The last pair may overlap the one before it.
    let mut hash = Seeds::FIXED.0;
    for pair in bytes[..length - 1].as_chunks().0.iter().chain(bytes.last_chunk()) {
        let pair = u128::from_le_bytes(*pair);
        hash = fold(hash ^ pair as u64, Seeds::FIXED.1 ^ (pair >> 64) as u64).wrapping_add(hash);
    }
    [hash, LONG | length as u64]
}
