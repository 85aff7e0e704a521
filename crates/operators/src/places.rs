//! Sorts rows in memory by keys whose bytes compare as the rows do.

use arrow::array::UInt32Array;
use arrow::row::Rows;

/// The sixteen bytes of a key from `start`, padded with zeros, as a number that settles most comparisons.
#[inline(always)]
pub fn word_at(key: &[u8], start: usize) -> u128 {
    let past_end = 8 * (start + 16).saturating_sub(key.len()) as u32;
    if let Some(word) = key.get(start..).and_then(<[u8]>::first_chunk).or(key.last_chunk()) {
        return u128::from_be_bytes(*word).unbounded_shl(past_end);
    }
    let whole = match key.first_chunk().zip(key.last_chunk()) {
        Some((high, low)) => {
            u128::from(u64::from_be_bytes(*high)) << (8 * (key.len() - 8)) | u128::from(u64::from_be_bytes(*low))
        }
        None => key.iter().fold(0, |word, &byte| word << 8 | u128::from(byte)),
    };
    whole.unbounded_shl(past_end)
}

/// The bytes of a key that one number holds, beside the place of its row.
const PIECE: usize = 12;

/// Reads keys a piece at a time, passing over the bytes that all of them share, as the high ones of integers do.
struct Pieces {
    /// The places that differ between keys, before `shortest`.
    telling: Vec<usize>,
    shortest: usize,
}

impl Pieces {
    fn of(keys: &Rows) -> Self {
        const LONGEST_COMPARED: usize = 64;
        let Some(first) = keys.iter().next().map(|key| key.data()) else {
            return Self { telling: Vec::new(), shortest: 0 };
        };
        let mut differs = vec![0; first.len().min(LONGEST_COMPARED)];
        for key in keys.iter().map(|key| key.data()) {
            differs.truncate(key.len());
            differs.iter_mut().zip(first.iter().zip(key)).for_each(|(bits, (one, other))| *bits |= one ^ other);
        }
        Self { telling: (0..differs.len()).filter(|&place| differs[place] != 0).collect(), shortest: differs.len() }
    }

    /// Where in a key the byte at this depth is.
    fn place(&self, depth: usize) -> usize {
        self.telling.get(depth).copied().unwrap_or_else(|| self.shortest + depth - self.telling.len())
    }
}

/// The rows' places in order of their keys, and of the places where those are equal.
///
/// It sorts plain numbers that each hold a piece of a key and its place, and then the next piece where they tie, so
/// that no comparison waits for memory.
pub fn sorted_places(keys: &Rows) -> UInt32Array {
    const FEW: usize = 8;
    let (pieces, key) = (Pieces::of(keys), |entry: u128| keys.row(entry as u32 as usize).data());
    let mut entries: Vec<u128> = (0..keys.num_rows() as u128).collect();
    let mut unsorted = vec![(0..entries.len(), 0)];
    while let Some((range, depth)) = unsorted.pop() {
        let (mut start, stretch) = (range.start, &mut entries[range]);
        if stretch.len() <= FEW {
            stretch.sort_by_key(|&entry| key(entry));
            continue;
        }
        let places: [usize; PIECE] = std::array::from_fn(|byte| pieces.place(depth + byte));
        for entry in &mut *stretch {
            let (key, mut bytes) = (key(*entry), entry.to_be_bytes());
            bytes.iter_mut().zip(places).for_each(|(byte, place)| *byte = key.get(place).copied().unwrap_or(0));
            *entry = u128::from_be_bytes(bytes);
        }
        stretch.sort_unstable();
        let next = pieces.place(depth + PIECE);
        for ties in stretch.chunk_by(|one, other| one >> 32 == other >> 32) {
            // No key is the start of another, so if one has ended all have.
            if ties.len() > 1 && key(ties[0]).len() > next {
                unsorted.push((start..start + ties.len(), depth + PIECE));
            }
            start += ties.len();
        }
    }
    entries.iter().map(|&entry| entry as u32).collect::<Vec<_>>().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_the_bytes_from_its_start_and_then_zeros() {
        let key: Vec<u8> = (1..=40).collect();
        for (length, start) in (0..=key.len()).flat_map(|length| [(length, 0), (length, 16)]) {
            let padded = std::array::from_fn(|place| key[..length].get(start + place).copied().unwrap_or(0));
            assert_eq!(word_at(&key[..length], start), u128::from_be_bytes(padded));
        }
    }
}
