//! `Create`: a fixed list of rows, or a series of numbers.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Fields};
use parking_lot::Mutex;
use penstock_plan::{
    Attempt, BATCH_ROWS, Demand, Flow, Hidden, Host, Output, Port, Progress, Reader, Reading, Result, Shape, Source,
    Worker, hidden, stored, types,
};
use penstock_values::from_json_rows;
use serde_json::Value;

#[derive(Clone)]
enum Rows {
    Listed(RecordBatch),
    Series { first: i64, step: i64 },
}

/// Gives rows that the pipeline spells out. They have no event times.
#[derive(Clone)]
pub struct Create {
    shape: Shape,
    rows: Rows,
    count: u64,
    demand: Demand,
    host: Host,
    emitted: Arc<Mutex<Emitted>>,
}

/// The rows that have been given. A join may hold a source back past a checkpoint.
#[derive(Default)]
struct Emitted {
    /// By their places, in the order of their starts.
    ranges: Vec<Range<u64>>,
    /// The latest step that any were given in.
    step: u64,
}

impl Emitted {
    fn add(&mut self, range: Range<u64>) {
        self.ranges.insert(self.ranges.partition_point(|given| given.start < range.start), range);
        self.ranges.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            if touches {
                earlier.end = earlier.end.max(later.end);
            }
            touches
        });
    }

    /// The next batch of a share that has not been given.
    fn next_of(&self, share: &Range<u64>) -> Option<Range<u64>> {
        let start =
            self.ranges.iter().find(|given| given.contains(&share.start)).map_or(share.start, |given| given.end);
        let gap_end = self.ranges.iter().map(|given| given.start).find(|next| *next > start).unwrap_or(u64::MAX);
        Some(start..gap_end.min(share.end).min(start.saturating_add(BATCH_ROWS as u64))).filter(|next| !next.is_empty())
    }
}

impl Create {
    /// A map is a row, and any other value is `{element}`.
    pub fn new(elements: &[Value], streaming: bool) -> Result<Self> {
        let mut create = Self::listed(from_json_rows(elements)?);
        create.shape.flow = if streaming { Flow::Stream } else { Flow::Batch };
        Ok(create)
    }

    /// These rows, as a batch.
    pub fn listed(rows: RecordBatch) -> Self {
        Self::of(rows.schema_ref().fields().clone(), rows.num_rows() as u64, Rows::Listed(rows))
    }

    /// `count` integers in the column `value`, all of which fit 64 bits.
    pub fn series(first: i64, step: i64, count: u64) -> Self {
        Self::of(vec![types::field("value", DataType::Int64)].into(), count, Rows::Series { first, step })
    }

    fn of(fields: Fields, count: u64, rows: Rows) -> Self {
        let shape = Shape::of_source(fields, Flow::Batch, false);
        Self { shape, rows, count, demand: Demand::default(), host: Host::default(), emitted: Arc::default() }
    }

    fn is_series(&self) -> bool {
        matches!(self.rows, Rows::Series { .. })
    }

    fn batch(&self, places: Range<u64>) -> Result<RecordBatch> {
        let length = (places.end - places.start) as usize;
        let visible: Vec<ArrayRef> = match self.rows {
            Rows::Listed(ref rows) => rows.slice(places.start as usize, length).columns().into(),
            Rows::Series { first, step } => {
                let values = places.clone().map(|place| first.wrapping_add(step.wrapping_mul(place as i64)));
                vec![Arc::new(Int64Array::from_iter_values(values))]
            }
        };
        let order: ArrayRef = Arc::new(UInt64Array::from_iter_values(places));
        let columns = self.shape.fields.iter().map(|field| field.name().as_str()).zip(visible);
        hidden::batch(length, columns.chain([(Hidden::Order.name(), order)]).filter(|(name, _)| self.demand.has(name)))
    }
}

impl Source for Create {
    fn describe(&self) -> String {
        format!("create {} row{}", self.count, if self.count == 1 { "" } else { "s" })
    }

    fn ports(&self) -> Vec<Port> {
        vec![Port::main(self.shape.clone())]
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<()> {
        self.demand = outputs[0].clone();
        Ok(())
    }

    fn start(&mut self, attempt: &Attempt, positions: &[String]) -> Result<()> {
        self.host = attempt.host;
        for position in positions {
            stored::read::<Vec<_>>(position)?.into_iter().for_each(|range| self.emitted.lock().add(range));
        }
        Ok(())
    }

    fn position(&self) -> Result<String> {
        stored::write(&self.emitted.lock().ranges)
    }

    /// A series may be long, so it is measured as a file would be.
    fn extent(&self) -> Option<(u64, u64)> {
        let emitted: u64 = self.emitted.lock().ranges.iter().map(|range| range.end - range.start).sum();
        self.is_series().then(|| (emitted.saturating_mul(8), self.count.saturating_mul(8)))
    }

    fn is_read_in_order(&self) -> bool {
        self.is_series()
    }

    fn open(&self, worker: Worker) -> Result<Box<dyn Reader>> {
        // A host's workers take turns at a series, so that one alone can read its start.
        let (index, shares) =
            if self.is_series() { (self.host.index, self.host.count) } else { (worker.index, worker.count) };
        // What fits one batch stays on one worker, and so keeps its order on the way to a sink.
        let length = self.count.div_ceil(shares as u64).max(BATCH_ROWS as u64);
        let bound = |index: usize| self.count.min(length.saturating_mul(index as u64));
        Ok(Box::new(Share { source: self.clone(), places: bound(index)..bound(index + 1) }))
    }
}

struct Share {
    source: Create,
    places: Range<u64>,
}

impl Share {
    fn claim(&self, step: u64) -> Option<Range<u64>> {
        let mut emitted = self.source.emitted.lock();
        let next = emitted.next_of(&self.places).filter(|_| step >= emitted.step || !self.source.is_series())?;
        emitted.step = step;
        emitted.add(next.clone());
        Some(next)
    }
}

impl Reader for Share {
    /// A series comes a batch at a time, and a list all at once.
    fn read(&mut self, step: u64, output: &mut dyn Output) -> Result<Reading> {
        let mut reading = Reading::Waiting { retry: None };
        while let Some(places) = self.claim(step) {
            output.emit(0, self.source.batch(places)?)?;
            reading = Reading::Worked;
            if self.source.is_series() {
                break;
            }
        }
        Ok(reading)
    }

    fn progress(&mut self) -> Progress {
        self.source.emitted.lock().next_of(&self.places).map_or(Progress::END, |_| Progress::START)
    }

    /// A list's rows are all in hand from the start.
    fn drain(&mut self) {
        if self.source.is_series() {
            self.places = 0..0;
        }
    }
}
