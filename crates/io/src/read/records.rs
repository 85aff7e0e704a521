//! A chunk split into records and cells, before any is converted.

use std::ops::Range;

use penstock_plan::{Error, ErrorKind};

/// The most characters of a value that a message quotes.
const QUOTED: usize = 60;

/// A stretch of a chunk. An empty one stands for a missing cell too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    /// The limit on a record's size keeps every place in a chunk within 32 bits.
    #[inline(always)]
    pub fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    #[inline(always)]
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        (self.end - self.start) as usize
    }

    #[inline(always)]
    pub fn of(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.range()]
    }

    /// Without its first and last bytes.
    #[inline(always)]
    pub fn inner(self) -> Self {
        Self { start: self.start + 1, end: self.end - 1 }
    }
}

/// What is wrong with a row of a batch that is being built.
pub struct Fault {
    pub row: usize,
    pub error: Error,
}

/// The records of a chunk, and the cells of the columns that are read.
#[derive(Default)]
pub struct Records {
    /// The records that became rows. Each is valid UTF-8.
    pub rows: Vec<Span>,
    /// The cells, a column after another.
    pub cells: Vec<Span>,
    /// How far apart the columns start in `cells`.
    pub stride: usize,
    /// The records that did not become rows.
    pub malformed: Vec<(Span, Error)>,
    /// The rows that must be taken out again.
    pub faults: Vec<Fault>,
}

impl Records {
    /// One column's cells.
    pub fn column(&self, index: usize) -> &[Span] {
        &self.cells[index * self.stride..][..self.rows.len()]
    }
}

/// Checks a chunk for UTF-8 once, and its records one by one only if that fails.
#[derive(Clone, Copy)]
pub struct Utf8Check {
    all_valid: bool,
}

impl Utf8Check {
    pub fn new(text: &[u8]) -> Self {
        Self { all_valid: simdutf8::basic::from_utf8(text).is_ok() }
    }

    pub fn passes_all(self) -> bool {
        self.all_valid
    }

    /// Whether a record, which starts and ends beside ASCII, is valid.
    #[inline(always)]
    pub fn passes(self, bytes: &[u8], record: Span) -> bool {
        self.all_valid || simdutf8::basic::from_utf8(record.of(bytes)).is_ok()
    }
}

/// The error for bytes that are not text.
#[cold]
pub fn not_utf8() -> Error {
    Error::data("the text is not UTF-8").with_help("name the file's `encoding`, such as windows-1252 or utf-16le")
}

/// The error for something that the sample did not show, and that a wider schema would hold.
#[cold]
pub fn missed(what: String) -> Error {
    Error::new(ErrorKind::SchemaWidened, what).with_help("give the reader a `schema` that allows for it")
}

/// The start of a value, for a message.
pub fn excerpt(value: &[u8]) -> String {
    let text = String::from_utf8_lossy(&value[..value.len().min(4 * QUOTED + 4)]);
    let shown: String =
        text.chars().take(QUOTED).map(|letter| if letter.is_control() { ' ' } else { letter }).collect();
    if text.chars().count() > QUOTED { shown + "…" } else { shown }
}

/// Bytes as text, with each that is not UTF-8 spelt as `\xNN`, so that none is lost.
pub fn escape_invalid(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|part| format!("{}{}", part.valid(), part.invalid().escape_ascii())).collect()
}
