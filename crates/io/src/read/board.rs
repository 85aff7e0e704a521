//! What a source's readers share: the input that is still unclaimed, and how far event time has come.

use std::io::PipeWriter;
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, TryRecvError};
use parking_lot::{Condvar, Mutex, MutexGuard};
use penstock_model::time::{self, BEGINNING};
use penstock_model::{Micros, WatermarkEstimator};
use penstock_plan::{Bid, Flow, Progress, Result};

use super::EventTime;
use super::access::Stored;
use super::chunk::Chunk;
use super::cursor::{Cursor, Piece};
use super::partitions::{Pace, Partitions};
use super::pipe::Pipe;
use super::position::{Bookmark, Part, Position};
use super::survey::Opener;
use super::watch::Watcher;

/// A batch job with event time reads up to this many files in step, since groupings are quicker on ordered rows.
const MOST_FILES_IN_STEP: usize = 32;
/// How often the watermark of an idle source moves.
const IDLE_TICK: Duration = Duration::from_millis(250);
/// How many bits of a row's order are its offset; the rest are its file's number. A watched path gets more files.
const OFFSET_BITS: u32 = 42;
const WATCHED_OFFSET_BITS: u32 = 38;

/// Where the input comes from.
pub enum Supply<'a> {
    Files(&'a [(Stored, Part)], &'a Opener),
    Watched(Box<Watcher>),
    Pipe(Box<Pipe>),
}

/// What came of asking for a piece.
pub enum Claim {
    Piece(Piece, Ticket),
    /// There is none for this step, or none at all.
    Nothing {
        retry: Option<Instant>,
    },
}

/// Where a piece is from.
#[derive(Clone, Copy)]
pub struct Ticket {
    partition: u64,
    /// What the order of its partition's rows counts from.
    pub order: u64,
    /// The source's watermark when it was claimed.
    pub watermark: Micros,
}

/// The threads that read a source.
#[derive(Default)]
struct Readers(Mutex<Vec<Thread>>);

impl Readers {
    fn all(&self) -> MutexGuard<'_, Vec<Thread>> {
        self.0.lock()
    }

    fn wake(&self) {
        self.all().iter().for_each(Thread::unpark);
    }
}

struct State {
    partitions: Partitions,
    /// Parts with nothing left to hand out, of which workers may still have row groups in hand.
    closing: Vec<(Part, Cursor)>,
    watcher: Option<Watcher>,
    /// Until the pipe has ended.
    pipe: Option<Receiver<Chunk>>,
    /// Dropping it stops the pipe being read.
    pipe_stop: Option<PipeWriter>,
    /// The highest step that has claimed a piece.
    step: u64,
    /// Follows all rows, which is the watermark when no file is unfinished.
    overall: WatermarkEstimator,
    watermark: Micros,
    /// Where hosts share a watched path: how far all their bids have let the watermark go.
    settled: Option<Micros>,
    backlog: bool,
    /// Since when the input has been found empty, and the watermark then.
    quiet: Option<(Instant, Micros)>,
    is_draining: bool,
}

impl State {
    /// Takes back a cursor that has nothing more to hand out.
    fn retire(&mut self, id: u64, cursor: Cursor) {
        let Some((path, part, watermark)) = self.partitions.finish(id) else { return };
        if let Some(watcher) = &mut self.watcher {
            return watcher.rest(&path, cursor, watermark);
        }
        self.closing.push((part, cursor));
        self.closing.retain(|(_, cursor)| !cursor.bookmark().begun.is_empty());
    }
}

/// Divides a source's input among its readers.
pub struct Board {
    flow: Flow,
    max_delay: Micros,
    idle_after: Option<Duration>,
    offset_bits: u32,
    /// The number of a pipe, which comes after those of earlier runs.
    pipe_number: u64,
    state: Mutex<State>,
    cursor_returned: Condvar,
    readers: Arc<Readers>,
}

impl Board {
    /// Takes the times, and a pipe's number, from where `earlier` runs had got to.
    pub fn new(supply: Supply, flow: Flow, event_time: Option<&EventTime>, earlier: &Position) -> Result<Self> {
        let max_delay = event_time.map_or(0, |event_time| event_time.max_delay);
        let pace = match (&supply, flow) {
            _ if event_time.is_none() => Pace::InOrder,
            (Supply::Files(files, _), Flow::Batch) if files.len() > MOST_FILES_IN_STEP => Pace::InOrder,
            (_, Flow::Batch) => Pace::InStep,
            _ => Pace::Strict,
        };
        let mut state = State {
            partitions: Partitions::new(pace, max_delay),
            closing: Vec::new(),
            watcher: None,
            pipe: None,
            pipe_stop: None,
            step: 0,
            overall: WatermarkEstimator::new(max_delay),
            watermark: earlier.watermark,
            settled: None,
            backlog: false,
            quiet: None,
            is_draining: false,
        };
        state.overall.observe(&[earlier.newest], earlier.newest);
        let (readers, mut offset_bits) = (Arc::new(Readers::default()), WATCHED_OFFSET_BITS);
        match supply {
            Supply::Files(files, opener) => {
                for (file, part) in files {
                    state.partitions.add(file.path.clone(), part.clone(), opener.cursor_at(file, part));
                }
                (state.backlog, offset_bits) = (files.len() > 1, OFFSET_BITS);
            }
            Supply::Watched(watcher) => {
                state.settled = (watcher.is_shared() && event_time.is_some()).then_some(BEGINNING);
                state.watcher = Some(*watcher);
            }
            Supply::Pipe(pipe) => {
                let readers = readers.clone();
                (state.pipe, state.pipe_stop) = Some(pipe.start(move || readers.wake())?).unzip();
            }
        }
        let idle_after = event_time.and_then(|event_time| event_time.idle_after);
        let idle_after = idle_after.map(|micros| Duration::from_micros(micros.max(0) as u64));
        Ok(Self {
            flow,
            max_delay,
            idle_after,
            offset_bits,
            pipe_number: earlier.next_number,
            state: Mutex::new(state),
            cursor_returned: Condvar::new(),
            readers,
        })
    }

    /// Has this thread unparked when there is news.
    pub fn enrol(&self) {
        self.readers.all().push(thread::current());
    }

    /// The next piece, for a reader that is in `step`. It waits only for another reader's turn at a file.
    pub fn claim(&self, step: u64) -> Result<Claim> {
        let mut state = self.state.lock();
        loop {
            if self.flow != Flow::Batch && step < state.step {
                return Ok(Claim::Nothing { retry: None });
            }
            let ticket =
                |partition, number: u64, watermark| Ticket { partition, order: number << self.offset_bits, watermark };
            if let Some(chunk) = self.receive(&mut state) {
                (state.step, state.quiet) = (step, None);
                return Ok(Claim::Piece(Piece::Text(chunk), ticket(0, self.pipe_number, state.watermark)));
            }
            self.poll(&mut state)?;
            if state.partitions.len() == 0 || state.is_draining {
                return Ok(Claim::Nothing { retry: self.fall_quiet(&mut state) });
            }
            let Some((id, number, mut cursor)) = state.partitions.lend() else {
                self.cursor_returned.wait(&mut state);
                continue;
            };
            (state.step, state.quiet) = (step, None);
            let ticket = ticket(id, number, state.watermark);
            drop(state);
            let piece = cursor.next();
            state = self.state.lock();
            if piece.is_some() && !cursor.is_finished() {
                state.partitions.restore(id, cursor);
            } else {
                state.retire(id, cursor);
            }
            self.cursor_returned.notify_all();
            if state.partitions.len() == 0 {
                self.readers.wake();
            }
            if let Some(piece) = piece {
                return Ok(Claim::Piece(piece, ticket));
            }
        }
    }

    fn receive(&self, state: &mut State) -> Option<Chunk> {
        let received = state.pipe.as_ref()?.try_recv();
        if matches!(received, Err(TryRecvError::Disconnected)) {
            state.pipe = None;
            self.readers.wake();
        }
        received.ok()
    }

    fn poll(&self, state: &mut State) -> Result<()> {
        let Some(watcher) = state.watcher.as_mut().filter(|_| !state.is_draining) else { return Ok(()) };
        let now = Instant::now();
        if watcher.next_poll(now) <= now {
            for (path, part, cursor) in watcher.poll(now, state.watermark)? {
                state.partitions.add(path, part, cursor);
            }
            state.backlog |= state.partitions.len() > 1;
        }
        Ok(())
    }

    /// Notes that the input was found empty, and says when to look again.
    fn fall_quiet(&self, state: &mut State) -> Option<Instant> {
        let now = Instant::now();
        let poll = state.watcher.as_ref().map(|watcher| watcher.next_poll(now));
        if state.watcher.as_ref().is_some_and(|watcher| watcher.hold.is_some()) {
            state.quiet = None;
            return poll;
        }
        let (since, _) = *state.quiet.get_or_insert((now, state.watermark));
        let idle = self.idle_after.and_then(|after| since.checked_add(after));
        poll.into_iter().chain(idle.map(|idle| if idle > now { idle } else { now + IDLE_TICK })).min()
    }

    /// Takes in the event times of a piece's rows.
    pub fn observe(&self, ticket: Ticket, times: &[Micros]) {
        // A batch only has to know roughly where each file is.
        let times = if self.flow == Flow::Batch { &times[times.len().saturating_sub(16)..] } else { times };
        let mut newest = WatermarkEstimator::new(0);
        newest.observe(times, time::now());
        let newest = newest.watermark();
        if newest == BEGINNING {
            return;
        }
        let mut state = self.state.lock();
        state.partitions.observe(ticket.partition, newest);
        state.overall.observe(&[newest], newest);
        drop(state);
        if self.flow == Flow::Unbounded && newest.saturating_sub(self.max_delay) > ticket.watermark {
            self.readers.wake();
        }
    }

    /// A promise about the rows that are not yet claimed.
    pub fn progress(&self) -> Progress {
        let state = &mut *self.state.lock();
        let has_files = state.partitions.len() > 0;
        if state.pipe.is_none() && (state.is_draining || (!has_files && state.watcher.is_none())) {
            return Progress::END;
        }
        if self.flow == Flow::Batch {
            return Progress::START;
        }
        let hold = state.watcher.as_ref().and_then(|watcher| watcher.hold);
        let reached = state.partitions.watermark().unwrap_or(state.overall.watermark());
        let mut own = reached.min(hold.unwrap_or(reached));
        state.backlog &= has_files;
        let idled = state.quiet.zip(self.idle_after).and_then(|((since, from), after)| {
            // Moving by whole ticks keeps an idle job from running a step each time that it looks.
            let idled = since.elapsed().checked_sub(after)?.as_micros();
            Some((from.max(reached), (idled - idled % IDLE_TICK.as_micros()) as Micros))
        });
        if let Some((from, idled)) = idled.filter(|(from, _)| *from != BEGINNING) {
            own = own.max(from.saturating_add(idled));
        }
        let is_resting = !has_files && hold.is_none();
        let allowed = state.settled.map_or(own, |settled| if is_resting { settled } else { settled.min(own) });
        state.watermark = state.watermark.max(allowed);
        let bid = state.settled.map(|_| Bid { watermark: own, is_resting });
        Progress { idle: idled.is_some(), backlog: state.backlog, bid, ..Progress::at(state.watermark) }
    }

    /// Takes in what all hosts have bid. While any of them has input, none is idle.
    pub fn hear(&self, settled: Bid) {
        let mut state = self.state.lock();
        state.settled = state.settled.max(Some(settled.watermark));
        state.quiet = state.quiet.filter(|_| settled.is_resting);
    }

    /// What has been emitted, while the readers are between two calls.
    pub fn position(&self) -> Position {
        let state = self.state.lock();
        let (next_number, newest, watermark) = (self.pipe_number + 1, state.overall.newest(), state.watermark);
        let mut position = Position { next_number, newest, watermark, ..Position::default() };
        if let Some(watcher) = &state.watcher {
            watcher.note(&mut position, state.partitions.iter());
        } else {
            position.parts.extend(state.partitions.iter().map(|partition| partition.left()));
            let closing = state.closing.iter().map(|(part, cursor)| part.at(cursor.bookmark(), BEGINNING));
            position.parts.extend(closing.filter(|part| !part.bookmark.begun.is_empty()));
        }
        // The readers that have row groups in hand have promised less than the board has.
        if position.parts.iter().any(|Part { bookmark: Bookmark { begun, .. }, .. }| !begun.is_empty()) {
            position.watermark = BEGINNING;
        }
        position
    }

    /// Hands out nothing more, but for what has been taken from a pipe.
    pub fn drain(&self) {
        let mut state = self.state.lock();
        (state.is_draining, state.pipe_stop) = (true, None);
    }
}
