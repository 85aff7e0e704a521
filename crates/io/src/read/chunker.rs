//! Cuts a stream of bytes into chunks of whole records.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::Buffer;
use penstock_plan::Error;
use serde::{Deserialize, Serialize};

use super::access::{Input, Stopped, failure};
use super::chunk::{Chunk, Flaw, Head, Style, count_lines};
use super::csv::{Comments, DELIMITERS, Quotes};
use super::json::{self, Brackets};
use super::position::{Bookmark, Part, WHOLE};
use super::simd::PADDING;
use super::{CsvOptions, ReadFormat};

/// How much of a file's start is judged for its dialect, unless its first rows are longer.
const HEAD_BYTES: usize = 16 << 10;
/// How much of a record that is too long is kept, to show which it was.
const KEPT_OF_OVERLONG: usize = 4 << 10;

/// How all of a source's files are cut.
#[derive(Clone, Debug)]
pub struct Cutting {
    pub format: ReadFormat,
    /// How much is read at a time.
    pub chunk_bytes: usize,
    /// The longest record.
    pub record_bytes: usize,
    /// Whether records are passed on as soon as they arrive.
    pub is_live: bool,
}

impl Cutting {
    /// Chunks that stay in a core's own cache along with what is made of them.
    pub fn new(format: ReadFormat, is_live: bool) -> Self {
        Self { format, chunk_bytes: 256 << 10, record_bytes: 64 << 20, is_live }
    }
}

/// Finds where records end. It sees each byte once, so a long record costs no more than many short ones.
enum Framer {
    Lines(u8),
    Csv(Quotes),
    Brackets(Brackets),
}

impl Framer {
    fn new(head: &Head) -> Self {
        match &head.style {
            Style::Lines | Style::JsonLines => Self::Lines(head.line_end),
            Style::Csv(dialect) => Self::Csv(Quotes::new(dialect.marks)),
            Style::JsonBrackets => Self::Brackets(Brackets::default()),
        }
    }

    fn last_boundary(&mut self, bytes: &[u8], start: usize, end: usize) -> Option<usize> {
        match self {
            Self::Lines(line_end) => memchr::memrchr(*line_end, &bytes[start..end]).map(|at| start + at + 1),
            Self::Csv(quotes) => quotes.last_boundary(bytes, start, end),
            Self::Brackets(brackets) => brackets.last_boundary(&bytes[start..end]).map(|at| start + at),
        }
    }
}

/// What to do with the rest of a line whose start has been passed on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Remnant {
    Discard,
    Refuse,
}

/// Reads one input from start to end.
pub struct Chunker {
    pub input: Input,
    cutting: Arc<Cutting>,
    reader: Option<Box<dyn Read + Send>>,
    comments: Option<Comments>,
    head: Option<Arc<Head>>,
    /// How much of the start is judged next.
    head_bytes: usize,
    framer: Framer,
    /// The first `filled` bytes are read and not yet passed on, and the framer has seen the first `scanned`.
    pending: Vec<u8>,
    filled: usize,
    scanned: usize,
    /// Where `pending` starts: the position from which reading could resume.
    offset: u64,
    line: u64,
    remnant: Option<Remnant>,
    /// It passes on the records that end within these bytes. Only those before them can tell where they start.
    range: Range<u64>,
    /// Where to go on from, once the start of the file has been judged.
    bookmark: Option<Bookmark>,
    has_ended: bool,
    /// Why the input ended early, until that has been passed on.
    failure: Option<Flaw>,
    has_failed: bool,
    /// The file may still be written to, so an unfinished last record is held back.
    may_grow: bool,
    /// It could not be decompressed to its end, which is no fault while it may grow.
    is_cut_short: bool,
}

impl Chunker {
    /// Opens nothing until a chunk is asked for.
    pub fn new(input: Input, cutting: Arc<Cutting>) -> Self {
        let comments = match &cutting.format {
            ReadFormat::Csv(CsvOptions { comment: Some(mark), delimiter, .. }) => {
                let given = delimiter.map(|delimiter| [delimiter as u8]);
                Some(Comments::new(*mark as u8, given.as_ref().map_or(DELIMITERS, |given| given)))
            }
            _ => None,
        };
        Self {
            input,
            cutting,
            reader: None,
            comments,
            head: None,
            head_bytes: HEAD_BYTES,
            framer: Framer::Lines(b'\n'),
            pending: Vec::new(),
            filled: 0,
            scanned: 0,
            offset: 0,
            line: 1,
            remnant: None,
            range: WHOLE,
            bookmark: None,
            has_ended: false,
            failure: None,
            has_failed: false,
            may_grow: false,
            is_cut_short: false,
        }
    }

    /// Reads only what is left of `part`.
    pub fn at(self, part: &Part) -> Self {
        let bookmark = Some(part.bookmark.clone()).filter(|bookmark| bookmark.offset > 0);
        Self { range: part.range.clone(), bookmark, ..self }
    }

    pub fn bookmark(&self) -> Bookmark {
        let open_arrays = if let Framer::Brackets(brackets) = &self.framer { brackets.open_arrays } else { 0 };
        let (offset, lines, remnant) = (self.offset, self.line - 1, self.remnant);
        self.bookmark.clone().unwrap_or(Bookmark { offset, lines, remnant, open_arrays, ..Bookmark::default() })
    }

    fn go_to(&mut self, bookmark: &Bookmark) {
        match usize::try_from(bookmark.offset - self.offset).ok().filter(|len| *len <= self.filled) {
            Some(len) => {
                self.pending.drain(..len);
                self.filled -= len;
            }
            None => {
                (self.reader, self.failure, self.has_ended, self.filled) = (None, None, false, 0);
                self.comments.iter_mut().for_each(Comments::restart);
            }
        }
        (self.offset, self.line, self.remnant) = (bookmark.offset, bookmark.lines + 1, bookmark.remnant);
        if let Framer::Brackets(brackets) = &mut self.framer {
            *brackets = Brackets::within(bookmark.open_arrays);
        }
    }

    /// How far the framer has come.
    fn framed(&self) -> u64 {
        self.offset + self.scanned as u64
    }

    pub fn is_compressed(&self) -> bool {
        self.input.is_compressed()
    }

    /// Whether it is known that no chunk is left.
    pub fn is_finished(&self) -> bool {
        let is_spent = self.has_failed || (self.filled == 0 && !self.is_in_array());
        self.framed() >= self.range.end || (self.has_ended && self.failure.is_none() && is_spent)
    }

    /// Whether it has kept back an unfinished last record.
    pub fn holds_tail(&self) -> bool {
        self.is_cut_short || (self.may_grow && !self.has_failed && (self.filled > 0 || self.is_in_array()))
    }

    /// Gives up its descriptor until the next chunk is asked for.
    pub fn close(&mut self) {
        self.reader = None;
        self.pending.truncate(self.filled + PADDING);
        self.pending.shrink_to_fit();
    }

    /// Has the start of an object fetched while other files are read. A failure is met again when its turn comes.
    pub fn prefetch(&mut self) {
        if self.reader.is_none() && self.offset == 0 && self.filled == 0 && self.input.is_remote() {
            self.reader = self.input.open_at(0).ok();
        }
    }

    /// Reads on from where the file ended before.
    pub fn resume(&mut self, may_grow: bool) {
        (self.has_ended, self.has_failed, self.is_cut_short, self.may_grow) = (false, false, false, may_grow);
    }

    fn is_in_array(&self) -> bool {
        matches!(&self.framer, Framer::Brackets(brackets) if brackets.is_open())
    }

    fn fill(&mut self) {
        // A small file gets a small buffer.
        let is_first = self.offset == 0 && self.filled == 0 && !self.is_compressed();
        let size = self.input.size().filter(|_| is_first).map_or(usize::MAX, |size| size as usize + 1);
        let end = self.filled + size.min(self.cutting.chunk_bytes);
        self.pending.resize(end + PADDING, 0);
        let start = self.filled;
        if let Err(cause) = self.read_up_to(end) {
            self.has_ended = true;
            self.failure = Some(Self::explain(&cause));
        }
        if self.has_ended {
            self.reader = None;
        }
        if let Some(comments) = &mut self.comments {
            comments.erase(&mut self.pending[start..self.filled]);
        }
    }

    fn read_up_to(&mut self, end: usize) -> io::Result<()> {
        let reader = match &mut self.reader {
            Some(reader) => reader,
            closed => closed.insert(self.input.open_at(self.offset + self.filled as u64)?),
        };
        while self.filled < end && !self.has_ended {
            match reader.read(&mut self.pending[self.filled..end]) {
                Ok(count) => (self.filled, self.has_ended) = (self.filled + count, count == 0),
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
                Err(cause) => return Err(cause),
            }
            if self.cutting.is_live {
                break;
            }
        }
        Ok(())
    }

    fn explain(cause: &io::Error) -> Flaw {
        if Stopped::is(cause) {
            Flaw::Record(Error::data("the job was stopped before this record had all arrived"))
        } else {
            Flaw::File(failure(cause))
        }
    }

    /// Passes on the first `len` pending bytes.
    fn take(&mut self, len: usize, flaw: Option<Flaw>) -> Chunk {
        let rest = [&self.pending[len..self.filled], &[0; PADDING]].concat();
        let mut bytes = std::mem::replace(&mut self.pending, rest);
        bytes.truncate(len);
        bytes.extend_from_slice(&[0; PADDING]);
        if bytes.len() < bytes.capacity() / 2 {
            bytes = bytes.clone();
        }
        let (offset, line, lines) = (self.offset, self.line, self.advance(len, &bytes));
        let head = self.head.clone().unwrap_or_else(|| Arc::new(Head::PLAIN));
        Chunk { buffer: Buffer::from_vec(bytes), len, name: self.input.name(), head, offset, line, lines, flaw }
    }

    /// Moves the position past the first `len` of `bytes`, and gives the number of their line ends.
    fn advance(&mut self, len: usize, bytes: &[u8]) -> usize {
        let lines = count_lines(&bytes[..len], self.head.as_ref().map_or(b'\n', |head| head.line_end));
        (self.filled, self.scanned) = (self.filled - len, self.scanned.saturating_sub(len));
        (self.offset, self.line) = (self.offset + len as u64, self.line + lines as u64);
        lines
    }

    /// Drops the first `len` pending bytes, and frames the rest afresh.
    fn skip(&mut self, len: usize, head: &Head) {
        let skipped: Vec<u8> = self.pending.drain(..len).collect();
        self.advance(len, &skipped);
        (self.framer, self.scanned) = (Framer::new(head), 0);
    }

    /// Stops reading, and drops what is pending.
    fn abandon(&mut self, error: Error) -> Chunk {
        let chunk = self.take(0, Some(Flaw::File(error)));
        (self.has_ended, self.reader, self.failure, self.filled, self.scanned) = (true, None, None, 0, 0);
        self.has_failed = true;
        chunk
    }

    /// Judges the start of the file, if enough of it is here.
    fn find_head(&mut self) -> Result<(), Error> {
        let is_final = self.has_ended && self.failure.is_none() && !self.has_failed && !self.is_tail_unfinished();
        while self.filled >= self.head_bytes || self.has_ended || self.cutting.is_live {
            let start = &self.pending[..self.head_bytes.min(self.filled)];
            let is_all = is_final && start.len() == self.filled;
            if let Some((head, skipped)) = Head::detect(start, is_all, &self.cutting.format)? {
                let head = self.head.insert(Arc::new(head)).clone();
                self.skip(skipped, &head);
                if let Some(bookmark) = self.bookmark.take().filter(|bookmark| bookmark.offset >= self.offset) {
                    self.go_to(&bookmark);
                }
                break;
            }
            if self.head_bytes >= self.filled {
                break;
            }
            self.head_bytes *= 4;
        }
        Ok(())
    }

    fn is_tail_unfinished(&self) -> bool {
        let is_whole =
            || matches!(self.cutting.format, ReadFormat::Json) && json::is_whole(&self.pending[..self.filled]);
        self.may_grow && !self.is_compressed() && !is_whole()
    }

    fn overlong(&self) -> Error {
        Error::data(format!("the record is longer than the limit of {} MiB", self.cutting.record_bytes >> 20))
            .with_help("check that the file is in this format, and that no quote or bracket is left open")
    }

    /// The whole records that are pending, or else a bad one.
    fn cut(&mut self, head: &Head) -> Option<Chunk> {
        let first_line = |text: &[u8]| memchr::memchr(head.line_end, text).map(|at| at + 1);
        if let Some(remnant) = self.remnant {
            let len = first_line(&self.pending[..self.filled]);
            if len.is_none() && remnant == Remnant::Refuse && self.filled <= self.cutting.record_bytes {
                return None;
            }
            self.remnant = len.is_none().then_some(Remnant::Discard);
            let len = len.unwrap_or(self.filled);
            if remnant == Remnant::Refuse && !self.pending[..len].trim_ascii().is_empty() {
                let error = Error::data("the line was continued after its start had been read as a whole record");
                let chunk = self.take(len, Some(Flaw::Record(error.with_help("write each line at one go"))));
                self.skip(0, head);
                return Some(chunk);
            }
            self.skip(len, head);
        }
        let fence = if self.framed() < self.range.start { self.range.start } else { self.range.end };
        let end = fence.saturating_sub(self.offset).min(self.filled as u64) as usize;
        let boundary = self.framer.last_boundary(&self.pending, self.scanned, end);
        self.scanned = end;
        if let Some(len) = boundary {
            return Some(self.take(len, None));
        }
        if self.scanned <= self.cutting.record_bytes {
            return None;
        }
        if matches!(head.style, Style::JsonBrackets) {
            return Some(self.abandon(self.overlong()));
        }
        let len = first_line(&self.pending[..self.filled]).unwrap_or(self.filled).min(KEPT_OF_OVERLONG);
        let chunk = self.take(len, Some(Flaw::Record(self.overlong())));
        self.remnant = (chunk.lines == 0).then_some(Remnant::Discard);
        self.skip(0, head);
        Some(chunk)
    }

    /// What is left when the input has ended.
    fn finish(&mut self) -> Option<Chunk> {
        if let Some(flaw) = self.failure.take() {
            self.has_failed = true;
            self.is_cut_short = self.may_grow && self.is_compressed();
            return match flaw {
                _ if self.is_cut_short => None,
                Flaw::Record(_) => (self.filled > 0).then(|| self.take(self.filled, Some(flaw))),
                // What is pending is kept, in case the file is yet to be finished.
                Flaw::File(_) => Some(self.take(0, Some(flaw))),
            };
        }
        if self.has_failed || self.head.is_none() || self.is_tail_unfinished() {
            return None;
        }
        if self.filled > 0 {
            let flaw = self.remnant.map(|_| Flaw::Record(Error::data("the line was continued after it was read")));
            self.remnant = matches!(self.framer, Framer::Lines(_) | Framer::Csv(_)).then_some(Remnant::Refuse);
            self.framer = Framer::new(self.head.as_ref()?);
            return Some(self.take(self.filled, flaw));
        }
        self.is_in_array().then(|| {
            self.framer = Framer::Brackets(Brackets::default());
            let error = Error::data("the array is not closed").with_help("check that the file is whole");
            self.take(0, Some(Flaw::Record(error)))
        })
    }
}

impl Iterator for Chunker {
    type Item = Chunk;

    fn next(&mut self) -> Option<Chunk> {
        loop {
            if self.head.is_none() && self.filled > 0 {
                let found =
                    if self.filled > self.cutting.record_bytes { Err(self.overlong()) } else { self.find_head() };
                if let Err(error) = found {
                    return Some(self.abandon(error));
                }
                // A header with no rows under it still says what the columns are.
                if self.head.is_some() && self.filled == 0 {
                    return Some(self.take(0, None));
                }
            }
            let is_early = self.framed() < self.range.start;
            match self.head.clone().and_then(|head| self.cut(&head)) {
                Some(chunk) if !is_early || matches!(chunk.flaw, Some(Flaw::File(_))) => return Some(chunk),
                Some(_) => continue,
                None if self.framed() >= self.range.end => return None,
                None if is_early && self.framed() >= self.range.start => continue,
                None => {}
            }
            if self.has_ended {
                return self.finish();
            }
            self.fill();
        }
    }
}
