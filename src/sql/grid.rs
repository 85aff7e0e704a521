//! A sink that draws a table on standard output when the job ends.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::UInt64Type;
use indicatif::HumanCount;
use parking_lot::Mutex;
use penstock_plan::{Commit, Demand, Error, Hidden, Result, Shape, Sink, Staged, Use, Worker, Writer, hidden};
use penstock_values::Encoder;
use serde::{Deserialize, Serialize};

use crate::terminal::{framed, print, printable};

/// The most rows that are drawn. The rest are counted.
const MAX_ROWS: usize = 10_000;

/// Some of the result.
#[derive(Default, Serialize, Deserialize)]
struct Part {
    /// The first rows, each with its place in the order.
    rows: Vec<(u64, Vec<String>)>,
    count: u64,
}

impl Part {
    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.rows.extend(other.rows);
        self.rows.sort_by_key(|(place, _)| *place);
        self.rows.truncate(MAX_ROWS);
    }
}

#[derive(Clone)]
pub struct Grid {
    shape: Shape,
    written: Arc<Mutex<Part>>,
}

impl Grid {
    pub fn new(shape: &Shape) -> Self {
        Self { shape: shape.clone(), written: Arc::default() }
    }

    fn draw(&self, all: &Part) -> String {
        let header: Vec<String> = self.shape.fields.iter().map(|field| printable(field.name())).collect();
        let count = match all.count {
            1 => "1 row".into(),
            count if count <= MAX_ROWS as u64 => format!("{} rows", HumanCount(count)),
            count => format!(
                "the first {} of {} rows; `--format csv` prints all",
                HumanCount(MAX_ROWS as u64),
                HumanCount(count)
            ),
        };
        let is_number = |column: usize| self.shape.fields[column].data_type().is_numeric();
        framed(&header, all.rows.iter().map(|(_, cells)| cells), is_number) + &count + "\n"
    }
}

impl Sink for Grid {
    fn describe(&self) -> String {
        "draw a table on standard output".into()
    }

    fn demand(&self) -> Demand {
        let mut demand = Demand::visible(&self.shape);
        demand.add(Hidden::Order.name(), Use::Carried);
        demand
    }

    fn open(&self, worker: Worker) -> Result<Box<dyn Writer>> {
        Ok(Box::new(Cells { grid: self.clone(), worker, part: Part::default() }))
    }

    fn stage(&self) -> Result<Staged> {
        let part = std::mem::take(&mut *self.written.lock());
        Ok(Staged(vec![serde_json::to_string(&part).map_err(|error| Error::internal(error.to_string()))?]))
    }

    fn commit(&self, commit: Commit<'_>) -> Result<()> {
        let mut all = Part::default();
        for part in commit.staged.iter().flat_map(|staged| &staged.0) {
            all.add(serde_json::from_str(part).map_err(|error| Error::internal(error.to_string()))?);
        }
        print(self.draw(&all))
    }
}

/// Spells one worker's rows.
struct Cells {
    grid: Grid,
    worker: Worker,
    part: Part,
}

impl Writer for Cells {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let shape = &self.grid.shape;
        let columns = shape.fields.iter().map(|field| Encoder::new(hidden::column(batch, field.name())?));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        // Sorted rows are in order on each worker, after those of the worker before.
        let order = (shape.ordered && !shape.sorted).then(|| Hidden::Order.of(batch)).transpose()?;
        let place = |row| order.map_or(self.worker.index as u64, |order| order.as_primitive::<UInt64Type>().value(row));
        let last = self.part.rows.get(MAX_ROWS - 1).map(|(place, _)| *place);
        let shown = (0..batch.num_rows()).filter(|&row| last.is_none_or(|last| place(row) < last));
        let rows = shown.map(|row| (place(row), columns.iter().map(|column| cell(column, row)).collect()));
        self.part.add(Part { rows: rows.collect(), count: batch.num_rows() as u64 });
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.grid.written.lock().add(std::mem::take(&mut self.part));
        Ok(())
    }
}

fn cell(column: &Encoder, row: usize) -> String {
    let mut text = Vec::new();
    column.text(row, &mut text);
    if column.is_null(row) { "NULL".into() } else { printable(&String::from_utf8_lossy(&text)) }
}
