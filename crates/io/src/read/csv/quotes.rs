//! Tells which delimiters and line ends are inside quotes.

use crate::read::simd::{Block, first_bits};

/// What the bytes of a comment are overwritten with. Like a carriage return, it is dropped from the end of a row.
pub const FILLER: u8 = 0;

/// What divides a file into cells.
#[derive(Clone, Copy, Debug)]
pub struct Marks {
    pub delimiter: u8,
    pub line_end: u8,
    /// A space after a delimiter belongs to it, as in `a, b, c`.
    pub is_spaced: bool,
}

/// The separators of one block, a bit each.
pub struct Separators {
    /// Delimiters and line ends outside quotes.
    pub cells: u64,
    /// Line ends outside quotes.
    pub rows: u64,
    /// Line ends inside quotes.
    pub quoted_line_ends: u64,
}

/// Follows quotes from block to block. A quote opens only at the start of a cell, so the one in `5" nail` is text.
#[derive(Clone, Copy)]
pub struct Quotes {
    marks: Marks,
    inside: bool,
    /// The last byte ended a cell or closed a quote.
    may_open: bool,
}

impl Quotes {
    /// The state at the start of a record.
    pub fn new(marks: Marks) -> Self {
        Self { marks, inside: false, may_open: true }
    }

    pub fn is_inside(&self) -> bool {
        self.inside
    }

    /// Takes the next block of padded `bytes`: from `base`, and no further than `end`.
    #[inline(always)]
    pub fn next(&mut self, bytes: &[u8], base: usize, end: usize) -> Separators {
        let (block, len) = (Block::at(bytes, base), (end - base).min(Block::LEN));
        let valid = first_bits(len);
        let rows = block.find(self.marks.line_end) & valid;
        let cells = (block.find(self.marks.delimiter) & valid) | rows;
        let mut quotes = block.find(b'"') & valid;
        let mut quoted = if self.inside { u64::MAX } else { 0 };
        let mut boundaries = cells;
        if self.marks.is_spaced {
            // Adding a run's first bit to it clears the run, which picks out the spaces that follow a boundary.
            let spaces = block.find(b' ') & valid;
            boundaries |= spaces & !spaces.wrapping_add(spaces & (cells << 1 | u64::from(self.may_open)));
        }
        while quotes != 0 {
            let quote = quotes & quotes.wrapping_neg();
            quotes ^= quote;
            // A doubled quote closes and at once opens again.
            if self.inside || quote & (boundaries << 1 | u64::from(self.may_open)) != 0 {
                boundaries |= quote;
                quoted ^= quote.wrapping_neg();
                self.inside = !self.inside;
            }
        }
        self.may_open = boundaries >> (len - 1) & 1 != 0;
        Separators { cells: cells & !quoted, rows: rows & !quoted, quoted_line_ends: rows & quoted }
    }

    /// Takes `start..end` of padded `bytes`, and gives the place after the last record that ends there.
    pub fn last_boundary(&mut self, bytes: &[u8], start: usize, end: usize) -> Option<usize> {
        let text = &bytes[start..end];
        if !self.inside && !self.marks.is_spaced && memchr::memchr(b'"', text).is_none() {
            self.may_open = [self.marks.delimiter, self.marks.line_end].contains(text.last()?);
            return memchr::memrchr(self.marks.line_end, text).map(|at| start + at + 1);
        }
        let ends = (start..end).step_by(Block::LEN).map(|base| (base, self.next(bytes, base, end).rows));
        ends.filter(|(_, rows)| *rows != 0).last().map(|(base, rows)| base + Block::LEN - rows.leading_zeros() as usize)
    }
}

/// Overwrites comments as the bytes come in, so that nothing else has to know of them and no offset moves.
pub struct Comments {
    mark: u8,
    delimiters: Vec<u8>,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    MayOpen,
    Plain,
    Quoted,
    Comment,
}

impl Comments {
    pub fn new(mark: u8, delimiters: &[u8]) -> Self {
        Self { mark, delimiters: delimiters.to_vec(), state: State::MayOpen }
    }

    /// Goes on from the start of a record.
    pub fn restart(&mut self) {
        self.state = State::MayOpen;
    }

    pub fn erase(&mut self, bytes: &mut [u8]) {
        for byte in bytes {
            self.state = match (self.state, *byte) {
                (State::Quoted, b'"') => State::MayOpen,
                (State::Quoted, _) | (State::MayOpen, b'"') => State::Quoted,
                (_, b'\n' | b'\r') => State::MayOpen,
                (state, other) if state == State::Comment || other == self.mark => {
                    *byte = FILLER;
                    State::Comment
                }
                (_, other) if self.delimiters.contains(&other) => State::MayOpen,
                _ => State::Plain,
            };
        }
    }
}
