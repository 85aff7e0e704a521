//! `Create`: a fixed list of rows, or a series of numbers.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Fields};
use parking_lot::Mutex;
use penstock_plan::{
    Attempt, BATCH_ROWS, Demand, Flow, Hidden, Output, Port, Progress, Reader, Reading, Result, Shape, Source, Worker,
    hidden, stored, types,
};
use penstock_values::from_json_rows;
use serde_json::Value;

#[derive(Clone)]
enum Rows {
    Listed(RecordBatch),
    Series { first: i64, step: i64 },
}

/// Gives rows that the pipeline spells out, each worker its share at once. They have no event times.
#[derive(Clone)]
pub struct Create {
    shape: Shape,
    rows: Rows,
    count: u64,
    demand: Demand,
    /// The rows that have been given, by their places. A join may hold a source back past a checkpoint.
    emitted: Arc<Mutex<Vec<Range<u64>>>>,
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
        Self { shape, rows, count, demand: Demand::default(), emitted: Arc::default() }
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

    fn start(&mut self, _attempt: &Attempt, positions: &[String]) -> Result<()> {
        let mut emitted = self.emitted.lock();
        for position in positions {
            emitted.extend(stored::read::<Vec<Range<u64>>>(position)?);
        }
        emitted.sort_by_key(|range| range.start);
        emitted.dedup();
        Ok(())
    }

    fn position(&self) -> Result<String> {
        stored::write(&*self.emitted.lock())
    }

    /// A series may be long, so it is measured as a file would be.
    fn extent(&self) -> Option<(u64, u64)> {
        let emitted: u64 = self.emitted.lock().iter().map(|range| range.end - range.start).sum();
        matches!(self.rows, Rows::Series { .. }).then(|| (emitted.saturating_mul(8), self.count.saturating_mul(8)))
    }

    fn open(&self, worker: Worker) -> Result<Box<dyn Reader>> {
        // What fits one batch stays on one worker, and so keeps its order on the way to a sink.
        let share = self.count.div_ceil(worker.count as u64).max(BATCH_ROWS as u64);
        let bound = |index: usize| self.count.min(share.saturating_mul(index as u64));
        let mut unread = Vec::from_iter(Some(bound(worker.index)..bound(worker.index + 1)));
        for given in self.emitted.lock().iter() {
            let around =
                |range: Range<u64>| [range.start..range.end.min(given.start), range.start.max(given.end)..range.end];
            unread = unread.into_iter().flat_map(around).filter(|range| !range.is_empty()).collect();
        }
        unread.retain(|range| !range.is_empty());
        Ok(Box::new(Share { source: self.clone(), unread }))
    }
}

struct Share {
    source: Create,
    unread: Vec<Range<u64>>,
}

impl Reader for Share {
    fn read(&mut self, _step: u64, output: &mut dyn Output) -> Result<Reading> {
        if self.unread.is_empty() {
            return Ok(Reading::Waiting { retry: None });
        }
        for range in self.unread.drain(..) {
            for start in range.clone().step_by(BATCH_ROWS) {
                output.emit(0, self.source.batch(start..range.end.min(start.saturating_add(BATCH_ROWS as u64)))?)?;
            }
            self.source.emitted.lock().push(range);
        }
        Ok(Reading::Worked)
    }

    fn progress(&mut self) -> Progress {
        if self.unread.is_empty() { Progress::END } else { Progress::START }
    }

    /// All of its rows are in hand from the start.
    fn drain(&mut self) {}
}
