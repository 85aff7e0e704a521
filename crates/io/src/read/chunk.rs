//! A run of whole records, and what the start of their file says about them.

use std::sync::Arc;

use arrow::buffer::Buffer;
use penstock_plan::{Error, Result};

use super::csv::Dialect;
use super::{ReadFormat, json};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// How a file's records are written.
#[derive(Debug)]
pub enum Style {
    Lines,
    Csv(Dialect),
    JsonLines,
    /// An array of objects, or objects that are spread over several lines.
    JsonBrackets,
}

/// What holds for a whole file.
#[derive(Debug)]
pub struct Head {
    pub style: Style,
    /// A line feed, or a carriage return where the file has only those.
    pub line_end: u8,
}

impl Head {
    /// For bytes that are never parsed.
    pub const PLAIN: Self = Self { style: Style::Lines, line_end: b'\n' };

    /// Judges the `start` of a file, and says where its records begin. `None` asks for more.
    pub fn detect(start: &[u8], is_all: bool, format: &ReadFormat) -> Result<Option<(Self, usize)>> {
        let text = start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(start);
        // A carriage return at the very end may be the first half of CRLF.
        let first_break = memchr::memchr2(b'\n', b'\r', text).filter(|at| is_all || text[*at..] != *b"\r");
        let is_bare = first_break.is_some_and(|at| match format {
            ReadFormat::Csv(_) => text[at..].iter().find(|byte| **byte != b'\r') != Some(&b'\n'),
            _ => memchr::memchr(b'\n', text).is_none(),
        });
        let line_end = if is_bare { b'\r' } else { b'\n' };
        let has_line = is_all || first_break.is_some();
        let found = match format {
            ReadFormat::Csv(options) => {
                let lines = if is_all { text.len() } else { memchr::memrchr(line_end, text).map_or(0, |at| at + 1) };
                let dialect = Dialect::detect(&text[..lines], is_all, line_end, options)?;
                dialect.map(|(dialect, skipped)| (Style::Csv(dialect), skipped))
            }
            ReadFormat::Json => {
                let style = json::style(text, is_all);
                style.filter(|style| has_line || matches!(style, Style::JsonBrackets)).map(|style| (style, 0))
            }
            _ => has_line.then_some((Style::Lines, 0)),
        };
        Ok(found.map(|(style, skipped)| (Self { style, line_end }, start.len() - text.len() + skipped)))
    }
}

/// Why a chunk can't be parsed.
#[derive(Clone, Debug)]
pub enum Flaw {
    /// It is one bad record.
    Record(Error),
    /// The rest of the file can't be read.
    File(Error),
}

/// Whole records, which any worker can parse.
#[derive(Clone)]
pub struct Chunk {
    /// The text, and then [`PADDING`](super::simd::PADDING) zeros.
    pub buffer: Buffer,
    pub len: usize,
    /// The name of its file.
    pub name: Arc<str>,
    pub head: Arc<Head>,
    /// Where it starts in its file, once that is decompressed and decoded.
    pub offset: u64,
    /// The number of its first line, from 1; or 0 if its file has no lines.
    pub line: u64,
    /// How many line ends it has.
    pub lines: usize,
    pub flaw: Option<Flaw>,
}

impl Chunk {
    /// Stands for a file that is not text and can't be read.
    pub fn unreadable(name: Arc<str>, error: Error) -> Self {
        let (buffer, head, flaw) = (Buffer::default(), Arc::new(Head::PLAIN), Some(Flaw::File(error)));
        Self { buffer, len: 0, name, head, offset: 0, line: 0, lines: 0, flaw }
    }

    pub fn text(&self) -> &[u8] {
        &self.buffer[..self.len]
    }

    /// Says that `error` is where this chunk starts.
    pub fn at_start(&self, error: Error) -> Error {
        if self.line == 0 { error.within(&self.name) } else { at_line(error, &self.name, self.line) }
    }
}

/// How many times `line_end` is in `text`.
pub fn count_lines(text: &[u8], line_end: u8) -> usize {
    memchr::memchr_iter(line_end, text).count()
}

/// Says where `error` is.
pub fn at_line(error: Error, name: &str, line: u64) -> Error {
    error.within(format_args!("{name}, line {line}"))
}
