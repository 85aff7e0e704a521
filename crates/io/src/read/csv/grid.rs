//! Finds the rows and cells of delimited text.

use std::ops::Range;

use super::quotes::{FILLER, Marks, Quotes};
use super::syntax::is_misquoted;
use crate::read::records::Span;
use crate::read::simd::{Block, accelerated, first_bits, push_bits};

/// A row, as the stretch of [`Grid::starts`] that begins its cells.
#[derive(Clone, Copy)]
pub struct Row {
    first: u32,
    end: u32,
}

impl Row {
    #[inline(always)]
    pub fn width(self) -> usize {
        (self.end - self.first) as usize
    }
}

/// Where every cell of some text starts.
pub struct Grid<'a> {
    bytes: &'a [u8],
    marks: Marks,
    /// Each cell ends one byte before the next entry.
    starts: Vec<u32>,
    /// Its rows, blank ones too.
    pub rows: Vec<Row>,
    /// The lines that open a quote and never close it.
    pub unclosed: Vec<Span>,
    /// Where the last record starts, if the text ends inside one of its quotes.
    pub open_from: Option<u32>,
}

impl<'a> Grid<'a> {
    /// Splits the first `len` of padded `bytes`.
    pub fn new(bytes: &'a [u8], len: usize, marks: Marks) -> Self {
        let starts = Vec::with_capacity(len / 6 + Block::LEN);
        let mut grid = Self { bytes, marks, starts, rows: Vec::new(), unclosed: Vec::new(), open_from: None };
        let (quotes, has_quoted_lines) = grid.scan(0..len);
        grid.open_from = grid.rows.last().filter(|_| quotes.is_inside()).map(|row| grid.record(*row).start);
        if has_quoted_lines || quotes.is_inside() {
            grid.split_runaway_rows();
        }
        grid
    }

    /// Adds the rows of a stretch, and says how it ended and whether any line end in it was quoted.
    fn scan(&mut self, stretch: Range<usize>) -> (Quotes, bool) {
        let (bytes, starts) = (self.bytes, &mut self.starts);
        let mut quotes = Quotes::new(self.marks);
        let mut ends = Vec::with_capacity(stretch.len() / 32 + 4);
        ends.push(starts.len() as u32);
        starts.push(stretch.start as u32);
        let quoted_line_ends = accelerated(
            #[inline(always)]
            || {
                let mut quoted_line_ends = 0;
                for base in stretch.clone().step_by(Block::LEN) {
                    let found = quotes.next(bytes, base, stretch.end);
                    let before = starts.len() as u32;
                    let cells_before = |bit: u32| (found.cells & first_bits(bit as usize & 63)).count_ones();
                    push_bits::<2>(found.rows, &mut ends, |bit| before + cells_before(bit));
                    push_bits::<8>(found.cells, starts, |bit| base as u32 + bit + 1);
                    quoted_line_ends |= found.quoted_line_ends;
                }
                quoted_line_ends
            },
        );
        if ends.last().is_some_and(|last| (starts[*last as usize] as usize) < stretch.end) {
            ends.push(starts.len() as u32);
            starts.push(stretch.end as u32 + 1);
        }
        self.rows.extend(ends.windows(2).map(|pair| Row { first: pair[0], end: pair[1] }));
        (quotes, quoted_line_ends != 0)
    }

    /// A quote that was never closed runs on to the next quote, and takes whole lines with it. Those are given back.
    #[cold]
    fn split_runaway_rows(&mut self) {
        let rows = std::mem::take(&mut self.rows);
        for (index, &row) in rows.iter().enumerate() {
            let record = self.record(row);
            let may_run_away =
                index + 1 == rows.len() || memchr::memchr(self.marks.line_end, record.of(self.bytes)).is_some();
            if !may_run_away || !self.cells(row).any(|cell| is_misquoted(cell, self.marks.line_end)) {
                self.rows.push(row);
                continue;
            }
            let (mut start, line_end) = (record.start as usize, self.marks.line_end);
            for line in record.of(self.bytes).split(|byte| *byte == line_end) {
                if self.scan(start..start + line.len()).0.is_inside() {
                    let row = self.rows.pop();
                    self.unclosed.extend(row.map(|row| self.record(row)));
                }
                start += line.len() + 1;
            }
        }
    }

    /// A row's text, without its line end.
    #[inline(always)]
    pub fn record(&self, row: Row) -> Span {
        self.trim_end(Span { start: self.starts[row.first as usize], end: self.starts[row.end as usize] - 1 })
    }

    /// One of a row's cells.
    #[inline(always)]
    pub fn cell(&self, row: Row, index: usize) -> Span {
        let at = row.first as usize + index;
        let bounds = &self.starts[at..at + 2];
        let mut cell = Span { start: bounds[0], end: bounds[1] - 1 };
        while self.marks.is_spaced && cell.start < cell.end && self.bytes[cell.start as usize] == b' ' {
            cell.start += 1;
        }
        if index + 1 == row.width() { self.trim_end(cell) } else { cell }
    }

    /// A row's cells as they are written.
    pub fn cells(&self, row: Row) -> impl Iterator<Item = &'a [u8]> {
        (0..row.width()).map(move |index| self.cell(row, index).of(self.bytes))
    }

    /// Whether a record has nothing but delimiters and spaces.
    #[inline(always)]
    pub fn is_blank(&self, record: Span) -> bool {
        let first = self.bytes[record.start as usize];
        (first <= b' ' || first == self.marks.delimiter)
            && record.of(self.bytes).iter().all(|byte| *byte == self.marks.delimiter || byte.is_ascii_whitespace())
    }

    #[inline(always)]
    fn trim_end(&self, mut span: Span) -> Span {
        while span.end > span.start && matches!(self.bytes[span.end as usize - 1], b'\r' | FILLER) {
            span.end -= 1;
        }
        span
    }
}
