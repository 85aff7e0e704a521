//! One worker's share of a file source.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringViewArray};
use arrow::compute::concat_batches;
use arrow::datatypes::TimestampMicrosecondType;
use penstock_plan::{BATCH_ROWS, Bid, Error, ErrorKind, Output, Progress, Reader, Reading, Result, hidden};

use super::board::{Board, Claim, Ticket};
use super::cursor::Piece;
use super::layout::{Decoded, Layout, Rejected};
use super::parquet::Batches;
use super::stated::Rows;

/// The columns of the output for bad records.
pub const REJECTED_COLUMNS: [&str; 3] = ["element", "msg", "stack"];
/// Pieces are gathered into one batch until it has this many rows, or this many bytes, or there are this many.
const ENOUGH_ROWS: usize = BATCH_ROWS / 4;
const ENOUGH_BYTES: usize = 128 << 10;
const ENOUGH_PIECES: usize = 256;

/// What becomes of bad records.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rejects {
    /// The first fails the job.
    Fail,
    /// They go to the second output, but a file that can't be read fails the job.
    Route,
    /// Such a file goes there too, since the files that come after it may be sound.
    RouteAll,
    /// The same, but a store that fails to answer fails the job, which will then read the object when it is resumed.
    RouteUnlessOutage,
    /// They are passed over, because this is only a rehearsal.
    Ignore,
}

/// Called when the sample turns out to have missed something, so that the next planning looks at everything.
pub type Widen = Arc<dyn Fn() + Send + Sync>;

/// Claims pieces, and parses them while the other workers claim the next.
pub struct FileReader {
    board: Arc<Board>,
    layout: Arc<Layout>,
    rejects: Rejects,
    widen: Option<Widen>,
    /// A row group is too large to emit at one go.
    in_hand: Option<(Batches, Ticket)>,
}

impl FileReader {
    pub fn new(board: Arc<Board>, layout: Arc<Layout>, rejects: Rejects, widen: Option<Widen>) -> Self {
        board.enrol();
        Self { board, layout, rejects, widen, in_hand: None }
    }

    fn decode(&mut self, piece: Piece, ticket: Ticket) -> Result<Option<Decoded>> {
        match piece {
            Piece::Text(chunk) => self.layout.decode(&chunk, ticket.order).map(Some),
            Piece::Blocks(run) => Ok(self.decode_stated(run.decode(&self.layout), ticket, &run.name)),
            Piece::RowGroup(group) => {
                let name = group.name.clone();
                let opened = group.open(&self.layout).map(|batches| self.in_hand = Some((batches, ticket)));
                Ok(opened.err().map(|error| unreadable(error, &name)))
            }
        }
    }

    fn decode_stated(&self, rows: Result<Option<Rows>>, ticket: Ticket, name: &str) -> Option<Decoded> {
        let decoded = rows.transpose()?.and_then(|rows| self.layout.decode_stated(rows, ticket.order));
        Some(decoded.unwrap_or_else(|error| unreadable(error, name)))
    }

    fn decode_in_hand(&mut self, mut batches: Batches, ticket: Ticket) -> Option<Decoded> {
        let rows = batches.next(&self.layout);
        let has_more = matches!(rows, Ok(Some(_)));
        let decoded = self.decode_stated(rows, ticket, &batches.name);
        self.in_hand = has_more.then_some((batches, ticket));
        decoded
    }

    /// Fails on the first bad record that can't be set aside, or gives them all as rows.
    fn set_aside(&self, rejected: &[Rejected]) -> Result<Option<RecordBatch>> {
        let miss = rejected.iter().find(|record| record.error.kind() == ErrorKind::SchemaWidened);
        if let Some((widen, miss)) = self.widen.as_ref().zip(miss) {
            widen();
            return Err(miss.error.clone());
        }
        let is_fatal = |record: &&Rejected| match self.rejects {
            Rejects::Fail => true,
            Rejects::Route => record.is_whole_file,
            Rejects::RouteUnlessOutage => record.error.kind() == ErrorKind::Environment,
            Rejects::RouteAll | Rejects::Ignore => false,
        };
        if let Some(Rejected { error, .. }) = rejected.iter().find(is_fatal) {
            let is_miss = error.kind() == ErrorKind::SchemaWidened;
            let as_bad_record = || error.help().into_iter().fold(Error::data(error.message()), Error::with_help);
            return Err(if is_miss { as_bad_record() } else { error.clone() });
        }
        if rejected.is_empty() || self.rejects == Rejects::Ignore {
            return Ok(None);
        }
        let texts = |text: fn(&Rejected) -> String| -> ArrayRef {
            Arc::new(StringViewArray::from_iter_values(rejected.iter().map(text)))
        };
        let columns = [
            texts(|record| record.element.clone()),
            texts(|record| record.error.to_string()),
            texts(|_| String::new()),
        ];
        hidden::batch(rejected.len(), REJECTED_COLUMNS.into_iter().zip(columns)).map(Some)
    }
}

fn unreadable(error: Error, name: &str) -> Decoded {
    Decoded::refused(Rejected { element: String::new(), error: error.within(name), is_whole_file: true })
}

impl Reader for FileReader {
    fn read(&mut self, step: u64, output: &mut dyn Output) -> Result<Reading> {
        let (mut batches, mut rejected) = (Vec::new(), Vec::new());
        let (mut rows, mut bytes, mut pieces) = (0, 0, 0);
        while rows < ENOUGH_ROWS && bytes < ENOUGH_BYTES && pieces < ENOUGH_PIECES {
            let (decoded, ticket) = match self.in_hand.take() {
                Some((batches, ticket)) => (self.decode_in_hand(batches, ticket), ticket),
                None => match self.board.claim(step)? {
                    Claim::Nothing { retry } if pieces == 0 => return Ok(Reading::Waiting { retry }),
                    Claim::Nothing { .. } => break,
                    Claim::Piece(piece, ticket) => {
                        bytes += match &piece {
                            Piece::Text(chunk) => chunk.len,
                            Piece::Blocks(run) => run.len(),
                            Piece::RowGroup(_) => 0,
                        };
                        (self.decode(piece, ticket)?, ticket)
                    }
                },
            };
            pieces += 1;
            let Some(decoded) = decoded else { continue };
            if let Some(times) = &decoded.times {
                self.board.observe(ticket, times.as_primitive::<TimestampMicrosecondType>().values());
            }
            rows += decoded.batch.num_rows();
            batches.extend(Some(decoded.batch).filter(|batch| batch.num_rows() > 0));
            rejected.extend(decoded.rejected);
        }
        if let Some(batch) = self.set_aside(&rejected)? {
            output.emit(1, batch)?;
        }
        match &batches[..] {
            [] => {}
            [batch] => output.emit(0, batch.clone())?,
            [first, ..] => output.emit(0, concat_batches(first.schema_ref(), &batches)?)?,
        }
        Ok(Reading::Worked)
    }

    fn progress(&mut self) -> Progress {
        let progress = self.board.progress();
        match &self.in_hand {
            Some((_, Ticket { watermark, .. })) => {
                let bid = progress.bid.map(|_| Bid { watermark: *watermark, is_resting: false });
                Progress { watermark: *watermark, idle: false, bid, ..progress }
            }
            None => progress,
        }
    }

    fn hear(&mut self, settled: Bid) {
        self.board.hear(settled);
    }

    fn drain(&mut self) {
        self.board.drain();
    }
}
