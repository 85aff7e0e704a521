//! Splits text into lists of views of the same bytes.

use std::hint::select_unpredictable;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ByteView, ListArray, StringViewArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::Field;
use penstock_plan::{Error, Result, types};
use wide::u8x16;

use super::INLINE;

/// The bytes that one step of the search covers: a bit each in a `u64`.
const BLOCK: usize = 64;

/// For a piece of each length, which bits of its first 4 bytes and of its next 8 are its own.
const OWN_BITS: [(u64, u64); INLINE + 1] = {
    let mut masks = [(0, 0); INLINE + 1];
    let mut length = 0;
    while length <= INLINE {
        let bits = (1_u128 << (8 * length)) - 1;
        masks[length] = (bits as u32 as u64, (bits >> 32) as u64);
        length += 1;
    }
    masks
};

/// One row's text, with the bytes around it: reading past its end is cheaper than stopping there.
struct Line<'a> {
    bytes: &'a [u8],
    span: Range<usize>,
    buffer: u32,
}

impl Line<'_> {
    /// The `N` bytes from `start`, with zeros for any past the end of the buffer.
    #[inline]
    fn load<const N: usize>(&self, start: usize) -> [u8; N] {
        match self.bytes.get(start..start + N).and_then(<[u8]>::first_chunk) {
            Some(bytes) => *bytes,
            None => padded(&self.bytes[start..]),
        }
    }

    /// The view of a piece, made with no branch on its length.
    #[inline]
    fn view(&self, start: usize, end: usize) -> u128 {
        let (length, bytes) = (end - start, u128::from_le_bytes(self.load(start)));
        let (prefix_bits, rest_bits) = OWN_BITS[length.min(INLINE)];
        let place = (start as u64) << 32 | u64::from(self.buffer);
        let rest = select_unpredictable(length <= INLINE, (bytes >> 32) as u64 & rest_bits, place);
        u128::from(rest) << 64 | u128::from((bytes as u64 & prefix_bits) << 32 | length as u64)
    }

    /// A bit for each `separator` in the block from `start`.
    #[inline]
    fn find(&self, start: usize, separator: u8x16) -> u64 {
        let block: [u8; BLOCK] = self.load(start);
        let lanes = block.as_chunks().0.iter().map(|lane| u8x16::from_array(*lane).simd_eq(separator).to_bitmask());
        let found = lanes.enumerate().fold(0, |found, (lane, bits)| found | u64::from(bits) << (16 * lane));
        found & u64::MAX >> BLOCK.saturating_sub(self.span.end - start)
    }

    /// Adds the views of `pieces`, which are parts of `text`, which is this line.
    fn add<'t>(&self, text: &'t str, pieces: impl Iterator<Item = &'t str>, views: &mut Vec<u128>) {
        views.extend(pieces.map(|piece| {
            let start = self.span.start + (piece.as_ptr().addr() - text.as_ptr().addr());
            self.view(start, start + piece.len())
        }));
    }
}

#[cold]
fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let mut padded = [0; N];
    padded[..bytes.len()].copy_from_slice(bytes);
    padded
}

/// Splits at each `separator`, which is ASCII.
pub fn at_byte(values: &ArrayRef, separator: u8) -> Result<ArrayRef> {
    if !separator.is_ascii() {
        return Err(Error::internal("text was split inside a character"));
    }
    let separator = u8x16::splat(separator);
    lists(values.as_string_view(), values.nulls().cloned(), |_, line, views| {
        let (mut start, mut block) = (line.span.start, line.span.start);
        while block < line.span.end {
            let mut found = line.find(block, separator);
            while found != 0 {
                let end = block + found.trailing_zeros() as usize;
                views.push(line.view(start, end));
                (start, found) = (end + 1, found & (found - 1));
            }
            block += BLOCK;
        }
        views.push(line.view(start, line.span.end));
    })
}

/// Splits at each row's own separator. An empty one gives the characters.
pub fn at_text(values: &ArrayRef, separators: &ArrayRef) -> Result<ArrayRef> {
    let (texts, separators) = (values.as_string_view(), separators.as_string_view());
    lists(texts, NullBuffer::union(texts.nulls(), separators.nulls()), |row, line, views| {
        let (text, separator) = (texts.value(row), separators.value(row));
        line.add(text, text.split(separator).filter(|piece| !(separator.is_empty() && piece.is_empty())), views);
    })
}

/// Splits at runs of whitespace, and gives no empty pieces.
pub fn at_whitespace(values: &ArrayRef) -> Result<ArrayRef> {
    let texts = values.as_string_view();
    lists(texts, texts.nulls().cloned(), |row, line, views| {
        line.add(texts.value(row), texts.value(row).split_whitespace(), views);
    })
}

/// A list for each row, of the pieces that `split` adds. It must cut only between characters.
#[inline]
fn lists(
    texts: &StringViewArray,
    valid: Option<NullBuffer>,
    split: impl Fn(usize, &Line, &mut Vec<u128>),
) -> Result<ArrayRef> {
    let mut views = Vec::with_capacity(texts.len() + texts.total_buffer_bytes_used() / 5);
    let mut offsets = Vec::with_capacity(texts.len() + 1);
    offsets.push(0);
    for (row, view) in texts.views().iter().enumerate() {
        if valid.as_ref().is_none_or(|valid| valid.is_valid(row)) {
            split(row, &line(texts, row, *view), &mut views);
        }
        offsets.push(i32::try_from(views.len()).map_err(|_| Error::data("the text has too many pieces"))?);
    }
    // SAFETY: each view is of whole characters within one of `texts`. A short piece is held in its view, padded with
    // zeros. A long piece comes from a long text, so its place is in that text's buffer.
    let pieces = unsafe { StringViewArray::new_unchecked(views.into(), texts.data_buffers().to_vec(), None) };
    let item = Arc::new(Field::new_list_field(types::TEXT, true));
    Ok(Arc::new(ListArray::try_new(item, OffsetBuffer::new(offsets.into()), Arc::new(pieces), valid)?))
}

#[inline]
fn line(texts: &StringViewArray, row: usize, view: u128) -> Line<'_> {
    let ByteView { length, buffer_index, offset, .. } = view.into();
    let (bytes, start) = match length as usize {
        ..=INLINE => (texts.views().inner().as_slice(), row * size_of::<u128>() + size_of::<u32>()),
        _ => (texts.data_buffers()[buffer_index as usize].as_slice(), offset as usize),
    };
    Line { bytes, span: start..start + length as usize, buffer: buffer_index }
}
