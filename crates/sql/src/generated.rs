//! A source of rows that the query itself spells: `VALUES`, a series, or the one row of a `SELECT` with no `FROM`.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Fields};
use penstock_plan::{
    BATCH_ROWS, Demand, Flow, Hidden, Host, Output, Port, Progress, Reader, Reading, Result, Shape, Source, Worker,
    hidden, types,
};

#[derive(Clone)]
enum Rows {
    Listed(RecordBatch),
    Series { first: i64, step: i64 },
}

/// Gives all its rows in the first step.
#[derive(Clone)]
pub struct Generated {
    fields: Fields,
    rows: Rows,
    count: u64,
    demand: Demand,
    /// A checkpoint covers its rows, since any checkpoint comes after the first step.
    is_spent: bool,
}

impl Generated {
    /// These rows.
    pub fn listed(rows: RecordBatch) -> Self {
        Self::new(rows.schema_ref().fields().clone(), rows.num_rows() as u64, Rows::Listed(rows))
    }

    /// `count` integers in the column `value`, all of which fit 64 bits.
    pub fn series(first: i64, step: i64, count: u64) -> Self {
        Self::new(vec![types::field("value", DataType::Int64)].into(), count, Rows::Series { first, step })
    }

    fn new(fields: Fields, count: u64, rows: Rows) -> Self {
        Self { fields, rows, count, demand: Demand::default(), is_spent: false }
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
        let columns = self.fields.iter().map(|field| field.name().as_str()).zip(visible);
        hidden::batch(length, columns.chain([(Hidden::Order.name(), order)]).filter(|(name, _)| self.demand.has(name)))
    }
}

impl Source for Generated {
    fn describe(&self) -> String {
        format!("generate {} row{}", self.count, if self.count == 1 { "" } else { "s" })
    }

    fn ports(&self) -> Vec<Port> {
        vec![Port::main(Shape::of_source(self.fields.clone(), Flow::Batch, false))]
    }

    fn prune(&mut self, outputs: &[Demand]) -> Result<()> {
        self.demand = outputs[0].clone();
        Ok(())
    }

    fn open(&self, worker: Worker) -> Result<Box<dyn Reader>> {
        // What fits one batch stays on one worker, and so keeps its order on the way to a sink.
        let share = self.count.div_ceil(worker.count as u64).max(BATCH_ROWS as u64);
        let bound = |index: usize| self.count.min(share.saturating_mul(index as u64));
        let unread = if self.is_spent { 0..0 } else { bound(worker.index)..bound(worker.index + 1) };
        Ok(Box::new(Share { source: self.clone(), unread }))
    }

    fn start(&mut self, _host: Host, positions: &[String]) -> Result<()> {
        self.is_spent = !positions.is_empty();
        Ok(())
    }

    fn position(&self) -> Result<String> {
        Ok("emitted".into())
    }

    fn extent(&self) -> Option<(u64, u64)> {
        let bytes = self.count.saturating_mul(8 * self.fields.len().max(1) as u64);
        Some((bytes, bytes))
    }
}

struct Share {
    source: Generated,
    unread: Range<u64>,
}

impl Reader for Share {
    fn read(&mut self, _step: u64, output: &mut dyn Output) -> Result<Reading> {
        let Range { start, end } = std::mem::take(&mut self.unread);
        for start in (start..end).step_by(BATCH_ROWS) {
            output.emit(0, self.source.batch(start..end.min(start.saturating_add(BATCH_ROWS as u64)))?)?;
        }
        Ok(if start < end { Reading::Worked } else { Reading::Waiting { retry: None } })
    }

    fn progress(&mut self) -> Progress {
        if self.unread.is_empty() { Progress::END } else { Progress::START }
    }

    /// All of its rows are in hand from the start.
    fn drain(&mut self) {}
}
