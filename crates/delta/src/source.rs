//! Reads one version of a table.

use std::cell::LazyCell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::datatypes::{FieldRef, Fields};
use parking_lot::Mutex;
use penstock_io::read::{EventTime, ReadContext};
use penstock_model::time::{self, BEGINNING, DAY, FOREVER};
use penstock_model::{Micros, WatermarkEstimator};
use penstock_plan::{
    Attempt, Demand, Error, Flow, Hidden, Output, Port, Progress, Reader, Reading, Restriction, Result, Shape, Source,
    Worker, hidden, types,
};
use penstock_values::event_times;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::actions::DataFile;
use crate::location::Location;
use crate::log::{State, Table};
use crate::scan::Scan;
use crate::write::Statistics;
use crate::{features, history, schema};

/// A batch job's workers take a file in pieces of this size. Positions count pieces, so it must not change.
const PIECE_BYTES: u64 = 4 << 20;
/// Of one file, whatever size the log claims for it.
const MOST_PIECES: u64 = 4096;
/// How many bits of a row's order are its place in its file.
const ROW_BITS: u32 = 36;
/// The rows of a piece that is read to its end.
const ALL: u64 = u64::MAX;

/// The keys of `ReadFromDelta`.
#[derive(Clone, Debug, Default)]
pub struct DeltaReadOptions {
    /// The table's folder or URL.
    pub table: String,
    /// The version to read; the newest by default.
    pub version: Option<u64>,
    /// Reads the newest version that was committed by this time.
    pub timestamp: Option<Micros>,
    /// Where each row's event time is.
    pub event_time: Option<EventTime>,
}

/// Reads a Delta table as it was at one version.
pub struct DeltaSource {
    table: Table,
    state: State,
    shape: Shape,
    plan: ReadPlan,
    restrictions: Vec<Restriction>,
    board: Arc<Mutex<Board>>,
}

/// What every reader does with a file.
#[derive(Clone)]
struct ReadPlan {
    location: Arc<Location>,
    fields: Fields,
    event_time: Option<EventTime>,
    demand: Demand,
    flow: Flow,
}

#[derive(Default, Serialize, Deserialize)]
struct Position {
    /// The table's own id, which tells it from another that has taken its place.
    table: serde_json::Value,
    version: u64,
    /// The rows that have been emitted of each piece that was begun.
    rows: BTreeMap<usize, u64>,
}

struct Piece {
    number: usize,
    file: Arc<DataFile>,
    /// The order of the file's first row.
    order: u64,
    bytes: Range<u64>,
    /// No row of it has an earlier event time.
    earliest: Micros,
}

/// What a host's readers share.
#[derive(Default)]
struct Board {
    /// Earliest first.
    unclaimed: VecDeque<Piece>,
    position: Position,
    bytes_read: u64,
    bytes: u64,
}

impl DeltaSource {
    /// Reads the table's log, and settles on a version.
    pub fn new(options: DeltaReadOptions, context: &ReadContext) -> Result<Self> {
        let table = Table::at(&options.table)?;
        let latest = table.existing()?;
        let version = match (options.version, options.timestamp) {
            (Some(_), Some(_)) => {
                return Err(Error::pipeline("both `version` and `timestamp` are given")
                    .with_help("remove one")
                    .about("timestamp"));
            }
            (Some(version), None) => version,
            (None, Some(timestamp)) => history::version_at(&table.location, timestamp)?,
            (None, None) => latest.version(),
        };
        let key = format!("{} {:?} {:?}", options.table, options.version, options.timestamp);
        let state = table.as_of(context.learned.pin_version(key, version), &latest)?;
        features::check_readable(&table.location, &state)?;
        let flow = if context.streaming { Flow::Stream } else { Flow::Batch };
        let shape = Shape::of_source(schema::canonical(&state.columns.stored()?), flow, options.event_time.is_some());
        let event_time = options.event_time.map(|event_time| event_time.resolve(&shape)).transpose()?;
        let shape = Shape { time_column: event_time.as_ref().map(|time| time.field.clone()), ..shape };
        let (location, fields) = (table.location.clone(), shape.fields.clone());
        let plan = ReadPlan { location, fields, event_time, demand: Demand::default(), flow };
        // Joins are planned by its size, before it starts.
        let board = Board { bytes: table.files(&state)?.iter().map(|file| file.size).sum(), ..Board::default() };
        Ok(Self { table, state, shape, plan, restrictions: Vec::new(), board: Arc::new(Mutex::new(board)) })
    }

    /// Joins the positions of a checkpoint's hosts.
    fn resume(&mut self, positions: &[String]) -> Result<Position> {
        let id = |state: &State| state.metadata.rest.get("id").cloned().unwrap_or_default();
        let mut joined = Position { table: id(&self.state), version: self.state.version(), rows: BTreeMap::new() };
        for position in positions {
            let position =
                serde_json::from_str::<Position>(position).ok().filter(|position| position.table == joined.table);
            let Some(Position { version, rows, .. }) = position else {
                let error = Error::pipeline(format!(
                    "the checkpoint is not of the table that is now at {}",
                    self.table.location
                ));
                return Err(error.with_help("start again with `--fresh`"));
            };
            joined.version = version;
            for (piece, rows) in rows {
                joined.rows.entry(piece).and_modify(|known| *known = rows.max(*known)).or_insert(rows);
            }
        }
        if joined.version != self.state.version() {
            self.state = self.table.as_of(joined.version, &self.table.existing()?)?;
        }
        Ok(joined)
    }

    /// A stream reads each file whole, so that its rows come in order. Pieces that are passed over keep their numbers.
    fn pieces(&self) -> Result<Vec<Piece>> {
        let (mut pieces, mut count) = (Vec::new(), 0);
        for (file, order) in self.table.files(&self.state)?.into_iter().zip(0u64..) {
            let is_needed = !self.is_ruled_out(&file);
            let (earliest, file) = (self.earliest(&file).unwrap_or(BEGINNING), Arc::new(file));
            let length =
                if self.plan.flow == Flow::Batch { PIECE_BYTES.max(file.size / MOST_PIECES) } else { file.size.max(1) };
            for start in (0..file.size.max(1)).step_by(length as usize) {
                let bytes = start..file.size.min(start + length);
                let piece = Piece { number: count, file: file.clone(), order: order << ROW_BITS, bytes, earliest };
                pieces.extend(is_needed.then_some(piece));
                count += 1;
            }
        }
        Ok(pieces)
    }

    fn is_ruled_out(&self, file: &DataFile) -> bool {
        let statistics = LazyCell::new(|| Statistics::of(file));
        self.restrictions.iter().any(|restriction| {
            let field = self.shape.fields.find(&restriction.column);
            field.is_some_and(|(_, field)| statistics.rule_out(field, restriction))
        })
    }

    /// The least text is not the earliest time, so only numbers and times can tell.
    fn earliest(&self, file: &DataFile) -> Option<Micros> {
        let event_time = self.plan.event_time.as_ref().filter(|time| time.format.is_none())?;
        let (_, field) =
            self.shape.fields.find(&event_time.field).filter(|(_, field)| *field.data_type() != types::TEXT)?;
        let (least, _) = Statistics::of(file).bounds(field)?;
        Some(event_times(&least, None).ok()?[0]).filter(|earliest| *earliest <= time::now() + DAY)
    }
}

impl Source for DeltaSource {
    fn describe(&self) -> String {
        let time = self.plan.event_time.as_ref().map(|time| format!(", with event time from `{}`", time.field));
        format!("read the Delta table {}{}", self.table.location, time.unwrap_or_default())
    }

    fn ports(&self) -> Vec<Port> {
        vec![Port::main(self.shape.clone())]
    }

    fn restrict(&mut self, restrictions: Vec<Restriction>) {
        self.restrictions = restrictions;
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<()> {
        let plan = &mut self.plan;
        plan.demand = outputs.first().cloned().unwrap_or_default();
        let is_time = |name: &str| plan.event_time.as_ref().is_some_and(|time| time.field == name);
        let is_read = |field: &&FieldRef| plan.demand.has(field.name()) || is_time(field.name());
        plan.fields = self.shape.fields.iter().filter(is_read).cloned().collect();
        Ok(())
    }

    fn start(&mut self, attempt: &Attempt, positions: &[String]) -> Result<()> {
        let host = attempt.host;
        let position = self.resume(positions)?;
        let mut pieces = self.pieces()?;
        pieces.retain(|piece| position.rows.get(&piece.number) != Some(&ALL));
        pieces.sort_by_key(|piece| piece.earliest);
        pieces.retain(|piece| piece.number % host.count == host.index);
        let bytes = pieces.iter().map(|piece| piece.bytes.end - piece.bytes.start).sum();
        *self.board.lock() = Board { unclaimed: pieces.into(), position, bytes_read: 0, bytes };
        Ok(())
    }

    fn position(&self) -> Result<String> {
        Ok(json!(self.board.lock().position).to_string())
    }

    fn open(&self, _worker: Worker) -> Result<Box<dyn Reader>> {
        Ok(Box::new(TableReader { plan: self.plan.clone(), board: self.board.clone(), in_hand: None }))
    }

    fn extent(&self) -> Option<(u64, u64)> {
        let board = self.board.lock();
        Some((board.bytes_read, board.bytes))
    }
}

struct TableReader {
    plan: ReadPlan,
    board: Arc<Mutex<Board>>,
    in_hand: Option<(Piece, Scan, WatermarkEstimator)>,
}

impl TableReader {
    fn claim(&self) -> Result<Option<(Piece, Scan, WatermarkEstimator)>> {
        let mut board = self.board.lock();
        let Some(piece) = board.unclaimed.pop_front() else { return Ok(None) };
        let skipped = board.position.rows.get(&piece.number).copied().unwrap_or(0);
        drop(board);
        let scan = Scan::part(&self.plan.location, &piece.file, &self.plan.fields, piece.bytes.clone(), skipped)?;
        let max_delay = self.plan.event_time.as_ref().map_or(0, |time| time.max_delay);
        Ok(Some((piece, scan, WatermarkEstimator::new(max_delay))))
    }

    /// Adds the hidden columns to a batch that `scan` has just given.
    fn dress(
        &self,
        batch: &RecordBatch,
        piece: &Piece,
        scan: &Scan,
        estimator: &mut WatermarkEstimator,
    ) -> Result<RecordBatch> {
        let first_row = scan.next_row - batch.num_rows() as u64;
        let mut columns: Vec<(&str, ArrayRef)> = self.plan.demand.select(batch).collect();
        if let Some(EventTime { field, format, .. }) = &self.plan.event_time {
            let times = event_times(hidden::column(batch, field)?, format.as_deref()).map_err(|bad| {
                scan.blame(Error::data(format!("row {}: {}", first_row + bad.row as u64 + 1, bad.problem)))
            })?;
            estimator.observe(&times, time::now());
            columns.push((Hidden::Time.name(), hidden::instants(times)));
        }
        if self.plan.demand.has(Hidden::Order.name()) {
            let order = UInt64Array::from_iter_values(piece.order + first_row..piece.order + scan.next_row);
            columns.push((Hidden::Order.name(), Arc::new(order)));
        }
        hidden::batch(batch.num_rows(), columns)
    }
}

impl Reader for TableReader {
    fn read(&mut self, _step: u64, output: &mut dyn Output) -> Result<Reading> {
        let in_hand = self.in_hand.take().map_or_else(|| self.claim(), |in_hand| Ok(Some(in_hand)))?;
        let Some((piece, mut scan, mut estimator)) = in_hand else { return Ok(Reading::Waiting { retry: None }) };
        let Some(batch) = scan.next_batch()? else {
            let mut board = self.board.lock();
            board.position.rows.insert(piece.number, ALL);
            board.bytes_read += piece.bytes.end - piece.bytes.start;
            return Ok(Reading::Worked);
        };
        *self.board.lock().position.rows.entry(piece.number).or_default() += batch.num_rows() as u64;
        let batch = self.dress(&batch, &piece, &scan, &mut estimator)?;
        self.in_hand = Some((piece, scan, estimator));
        if batch.num_rows() > 0 {
            output.emit(0, batch)?;
        }
        Ok(Reading::Worked)
    }

    fn progress(&mut self) -> Progress {
        let own = self.in_hand.as_ref().map(|(piece, _, estimator)| piece.earliest.max(estimator.watermark()));
        let unclaimed = self.board.lock().unclaimed.front().map(|piece| piece.earliest);
        match own.into_iter().chain(unclaimed).min().unwrap_or(FOREVER) {
            FOREVER => Progress::END,
            _ if self.plan.flow == Flow::Batch => Progress::START,
            watermark => Progress { backlog: true, ..Progress::at(watermark) },
        }
    }

    fn drain(&mut self) {
        self.board.lock().unclaimed.clear();
    }
}
