//! Upper and lower case, a whole view at a time where the text is ASCII.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray, StringViewBuilder};
use arrow::buffer::Buffer;

use super::INLINE;

/// A letter case.
#[derive(Clone, Copy)]
pub enum Case {
    /// Capitals.
    Upper,
    /// Small letters.
    Lower,
}

const EACH_BYTE: u64 = 0x0101_0101_0101_0101;
const HIGH_BITS: u64 = 0x80 * EACH_BYTE;

/// Puts text in one case, by Unicode's rules.
pub fn change_case(values: &ArrayRef, case: Case) -> ArrayRef {
    let texts = values.as_string_view();
    Arc::new(change_ascii(texts, case).unwrap_or_else(|| change_unicode(texts, case)))
}

/// Changes the case of those of eight ASCII bytes that lie in the 26 from `first`.
#[inline]
fn flip(bytes: u64, first: u8) -> u64 {
    let at_least = |byte: u8| bytes.wrapping_add(u64::from(0x80 - byte) * EACH_BYTE);
    bytes ^ (at_least(first) & !at_least(first + 26) & HIGH_BITS) >> 2
}

/// Gives up if the text is not all ASCII, or is too much for one buffer.
fn change_ascii(texts: &StringViewArray, case: Case) -> Option<StringViewArray> {
    let first = match case {
        Case::Upper => b'a',
        Case::Lower => b'A',
    };
    let size = texts.total_buffer_bytes_used();
    i32::try_from(size).ok()?;
    let (mut long, mut seen) = (Vec::with_capacity(size), 0);
    let change = |view: &u128| {
        let (length, prefix, rest) = (*view as u32, (*view as u64) >> 32, (view >> 64) as u64);
        let rest = if length as usize <= INLINE {
            seen |= prefix | rest;
            flip(rest, first)
        } else {
            let (buffer, offset, start) = (rest as u32 as usize, (rest >> 32) as usize, long.len() as u64);
            long.extend_from_slice(&texts.data_buffers()[buffer][offset..offset + length as usize]);
            start << 32
        };
        u128::from(rest) << 64 | u128::from(flip(prefix, first) << 32 | u64::from(length))
    };
    let views: Vec<u128> = texts.views().iter().map(change).collect();
    if seen & HIGH_BITS != 0 || !long.is_ascii() {
        return None;
    }
    match case {
        Case::Upper => long.make_ascii_uppercase(),
        Case::Lower => long.make_ascii_lowercase(),
    }
    // SAFETY: every byte is ASCII. A long view points at its copy in buffer 0, and its prefix was changed as the copy
    // was. The padding of a short one is zeros, which are not letters and so stay.
    Some(unsafe { StringViewArray::new_unchecked(views.into(), vec![Buffer::from_vec(long)], texts.nulls().cloned()) })
}

fn change_unicode(texts: &StringViewArray, case: Case) -> StringViewArray {
    let mut changed = StringViewBuilder::with_capacity(texts.len());
    for text in texts {
        changed.append_option(text.map(match case {
            Case::Upper => str::to_uppercase,
            Case::Lower => str::to_lowercase,
        }));
    }
    changed.finish()
}
