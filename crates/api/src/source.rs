//! Sources of the user's own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::UInt64Array;
use parking_lot::Mutex;
use penstock_model::time::{self, FOREVER};
use penstock_model::{Micros, WatermarkEstimator};
use penstock_plan::{
    Attempt, BATCH_ROWS, Demand, Error, Flow, Hidden, Output, Port, Progress, Reader, Reading, Result, Shape, Source,
    Worker, hidden, stored,
};
use serde::{Deserialize, Serialize};

use crate::row::{Codec, from_bytes, to_bytes};
use crate::{Fallible, Row, failed};

/// A longer wait may end past what an `Instant` can hold.
const LONGEST_WAIT: Duration = Duration::from_secs(u32::MAX as u64);

/// What a partition has after the rows that it just gave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// More rows now.
    More,
    /// Perhaps more after this long.
    Wait(Duration),
    /// No more, ever.
    End,
}

/// A source made of partitions, each of which can be read on from a position. Positions are checkpointed, so each row
/// counts exactly once.
pub trait CustomSource: Send + Sync + 'static {
    /// What it gives.
    type Row: Row;
    /// A place in a partition. The default is its start.
    type Position: Row + Default;

    /// How many partitions there are. Each is read by one worker.
    fn partitions(&self) -> usize;

    /// Gives a partition's next rows, up to a few thousand, and moves `position` past them. It must not wait.
    fn read(
        &self,
        partition: usize,
        position: &mut Self::Position,
        output: &mut SourceOutput<Self::Row>,
    ) -> Fallible<Next>;

    /// Whether every partition comes to an end.
    fn is_bounded(&self) -> bool {
        true
    }

    /// If rows have event times: how far behind the newest of its partition a row may be.
    fn max_delay(&self) -> Option<Duration> {
        None
    }
}

/// Takes a source's rows.
pub struct SourceOutput<T> {
    rows: Vec<T>,
    times: Vec<Micros>,
}

impl<T> SourceOutput<T> {
    /// Gives a row, in a source whose rows have no event time.
    pub fn emit(&mut self, row: T) {
        self.rows.push(row);
    }

    /// Gives a row with its event time, in microseconds since 1970.
    pub fn emit_at(&mut self, row: T, time: Micros) {
        self.rows.push(row);
        self.times.push(time);
    }
}

/// Rows that are in the program.
pub(crate) struct Listed<T>(pub Vec<T>);

impl<T: Row + Clone> CustomSource for Listed<T> {
    type Row = T;
    type Position = usize;

    fn partitions(&self) -> usize {
        1
    }

    fn read(&self, _: usize, position: &mut usize, output: &mut SourceOutput<T>) -> Fallible<Next> {
        output.rows.extend(self.0.iter().skip(*position).take(BATCH_ROWS).cloned());
        *position += output.rows.len();
        Ok(if *position < self.0.len() { Next::More } else { Next::End })
    }
}

/// How far a partition has been read.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Mark {
    position: Option<Vec<u8>>,
    rows: u64,
    newest: Option<Micros>,
    has_ended: bool,
}

/// Those of the partitions that this host's workers read.
type Marks = Arc<Mutex<BTreeMap<usize, Mark>>>;

pub(crate) struct Custom<S: CustomSource> {
    source: Arc<S>,
    codec: Codec<S::Row>,
    flow: Flow,
    wanted: Demand,
    restored: BTreeMap<usize, Mark>,
    marks: Marks,
}

impl<S: CustomSource> Custom<S> {
    pub fn new(source: Arc<S>, streaming: bool) -> Result<Self> {
        let flow = match (source.is_bounded(), streaming) {
            (false, _) => Flow::Unbounded,
            (true, true) => Flow::Stream,
            (true, false) => Flow::Batch,
        };
        Ok(Self {
            source,
            codec: Codec::new()?,
            flow,
            wanted: Demand::default(),
            restored: BTreeMap::new(),
            marks: Marks::default(),
        })
    }
}

impl<S: CustomSource> Source for Custom<S> {
    fn describe(&self) -> String {
        "rows from Rust".into()
    }

    fn ports(&self) -> Vec<Port> {
        vec![Port::main(Shape::of_source(
            self.codec.layout.fields.clone(),
            self.flow,
            self.source.max_delay().is_some(),
        ))]
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<()> {
        self.wanted = outputs[0].clone();
        Ok(())
    }

    fn start(&mut self, _attempt: &Attempt, positions: &[String]) -> Result<()> {
        for position in positions {
            self.restored.append(&mut stored::read(position)?);
        }
        Ok(())
    }

    fn position(&self) -> Result<String> {
        stored::write(&*self.marks.lock())
    }

    fn open(&self, worker: Worker) -> Result<Box<dyn Reader>> {
        let max_delay = self.source.max_delay().map(|delay| Micros::try_from(delay.as_micros()).unwrap_or(FOREVER));
        let mut partitions = Vec::new();
        for number in (worker.index..self.source.partitions()).step_by(worker.count) {
            let mark = self.restored.get(&number).cloned().unwrap_or_default();
            let mut estimator = WatermarkEstimator::new(max_delay.unwrap_or(0));
            estimator.observe(mark.newest.as_slice(), FOREVER);
            let position = mark.position.as_deref().map(from_bytes).transpose()?.unwrap_or_default();
            self.marks.lock().insert(number, mark.clone());
            partitions.extend((!mark.has_ended).then(|| Partition {
                number,
                position,
                rows: mark.rows,
                estimator,
                due: Instant::now(),
            }));
        }
        let (source, codec, wanted, marks) =
            (self.source.clone(), self.codec.clone(), self.wanted.clone(), self.marks.clone());
        Ok(Box::new(CustomReader { source, codec, wanted, marks, flow: self.flow, partitions }))
    }
}

struct Partition<P> {
    number: usize,
    position: P,
    rows: u64,
    estimator: WatermarkEstimator,
    due: Instant,
}

struct CustomReader<S: CustomSource> {
    source: Arc<S>,
    codec: Codec<S::Row>,
    wanted: Demand,
    marks: Marks,
    flow: Flow,
    /// Those that have not ended.
    partitions: Vec<Partition<S::Position>>,
}

impl<S: CustomSource> CustomReader<S> {
    fn waiting(&self) -> Reading {
        Reading::Waiting { retry: self.partitions.iter().map(|partition| partition.due).min() }
    }
}

impl<S: CustomSource> Reader for CustomReader<S> {
    fn read(&mut self, _: u64, output: &mut dyn Output) -> Result<Reading> {
        let now = Instant::now();
        let due = self.partitions.iter_mut().enumerate().filter(|(_, partition)| partition.due <= now);
        let Some((place, partition)) =
            due.min_by_key(|(_, partition)| (partition.estimator.watermark(), partition.due))
        else {
            return Ok(self.waiting());
        };
        let mut given = SourceOutput { rows: Vec::new(), times: Vec::new() };
        let next = self.source.read(partition.number, &mut partition.position, &mut given).map_err(failed)?;
        let count = given.rows.len();
        if given.times.len() != if self.source.max_delay().is_some() { count } else { 0 } {
            return Err(Error::pipeline("it gave rows with and without event times")
                .with_help("use `emit_at` if it has a `max_delay`, and `emit` if not"));
        }
        given.times.iter().try_for_each(|&at| {
            time::in_range(at).map(drop).map_err(|problem| Error::data(format!("the event time {at} {problem}")))
        })?;
        partition.estimator.observe(&given.times, time::now());
        let first = (partition.number as u64) << 44 | partition.rows;
        partition.rows += count as u64;
        partition.due = if let Next::Wait(pause) = next { now + pause.min(LONGEST_WAIT) } else { now };
        let mark = Mark {
            position: Some(to_bytes(&partition.position)?),
            rows: partition.rows,
            newest: Some(partition.estimator.newest()),
            has_ended: next == Next::End,
        };
        self.marks.lock().insert(partition.number, mark);
        if next == Next::End {
            self.partitions.swap_remove(place);
        }
        let order = (Hidden::Order.name(), Arc::new(UInt64Array::from_iter_values(first..first + count as u64)) as _);
        let extras = [order, (Hidden::Time.name(), hidden::instants(given.times))];
        let (rows, extras) =
            (self.codec.encode(&given.rows)?, extras.into_iter().filter(|(name, _)| self.wanted.has(name)));
        output.emit(0, hidden::batch(count, self.wanted.select(&rows).chain(extras))?)?;
        Ok(if count == 0 && matches!(next, Next::Wait(_)) { self.waiting() } else { Reading::Worked })
    }

    fn progress(&mut self) -> Progress {
        match self.partitions.iter().map(|partition| partition.estimator.watermark()).min() {
            None => Progress::END,
            Some(_) if self.flow == Flow::Batch => Progress::START,
            Some(watermark) => Progress {
                backlog: self.source.partitions() > 1 && self.flow == Flow::Stream,
                ..Progress::at(watermark)
            },
        }
    }

    fn drain(&mut self) {
        if self.flow == Flow::Unbounded {
            self.partitions.clear();
        }
    }
}
