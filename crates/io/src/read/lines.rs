//! Plain text: a row for each line.

use std::borrow::Cow;

use super::cells::Syntax;
use super::chunk::Chunk;
use super::records::{Records, Span, Utf8Check, not_utf8};
use super::scalar::Scalar;
use super::simd::{Block, accelerated, push_bits};

/// The one column of a text file.
pub const LINE: &str = "line";

/// Text that means what it says.
#[derive(Clone, Copy)]
pub struct Verbatim;

impl Syntax for Verbatim {
    #[inline(always)]
    fn plain(self, _: &[u8], cell: Span) -> Option<Span> {
        Some(cell)
    }

    fn text(self, cell: &[u8]) -> Option<Cow<'_, [u8]>> {
        Some(cell.into())
    }

    fn scalar(self, _: &[u8]) -> Scalar {
        Scalar::Word
    }
}

/// Splits a chunk into lines, blank ones too.
pub fn split(chunk: &Chunk) -> Records {
    let (bytes, len, line_end) = (chunk.buffer.as_slice(), chunk.len, chunk.head.line_end);
    let mut ends = Vec::with_capacity(chunk.lines + 4);
    accelerated(
        #[inline(always)]
        || {
            for base in (0..len).step_by(Block::LEN) {
                push_bits::<2>(Block::at(bytes, base).find(line_end), &mut ends, |bit| base as u32 + bit);
            }
        },
    );
    ends.extend(chunk.text().last().is_some_and(|last| *last != line_end).then_some(len as u32));
    let mut records = Records { rows: Vec::with_capacity(ends.len()), ..Records::default() };
    let (utf8, mut start) = (Utf8Check::new(chunk.text()), 0);
    for end in ends {
        let line = Span { start, end: end - u32::from(end > start && bytes[end as usize - 1] == b'\r') };
        if utf8.passes(bytes, line) {
            records.rows.push(line);
        } else {
            records.malformed.push((line, not_utf8()));
        }
        start = end + 1;
    }
    records.cells.clone_from(&records.rows);
    records
}
