//! Turns the server's rows into batches, and sets aside those that can't be.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringViewArray, UInt64Array};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Fields;
use penstock_io::read::{EventTime, REJECTED_COLUMNS};
use penstock_model::time::{self, BEGINNING};
use penstock_model::{Micros, WatermarkEstimator};
use penstock_plan::{Demand, Error, Flow, Hidden, Output, Port, Result, Role, Shape, hidden, types};
use penstock_values::{Encoder, all_event_times};

pub use super::cells::{Cell, EPOCH, Form};
use super::cells::{decode, explain};
use crate::catalog::Column;

/// A chunk ends with the row that takes it past this size.
pub const CHUNK_BYTES: usize = 1 << 20;

/// The keys that every PostgreSQL source has for its rows.
#[derive(Clone, Debug, Default)]
pub struct RowOptions {
    /// Where each row's event time is.
    pub event_time: Option<EventTime>,
    /// The tag of the output that takes the rows that can't be read.
    pub error_output: Option<String>,
}

/// Rows as binary `COPY` frames them: a count of cells, and then each cell after its length.
#[derive(Default)]
pub struct Chunk {
    pub bytes: Vec<u8>,
    pub rows: usize,
    /// That of the cells whose kind has a binary form.
    pub form: Form,
    /// Of the first row.
    pub order: u64,
    /// For each row, or empty if none is.
    pub retractions: Vec<bool>,
}

impl Chunk {
    /// Adds a row of changes.
    pub fn push<'a>(&mut self, cells: impl ExactSizeIterator<Item = Cell<'a>>, is_retraction: bool) {
        self.bytes.extend((cells.len() as u16).to_be_bytes());
        for cell in cells {
            self.bytes.extend(cell.map_or(-1, |cell| cell.len() as i32).to_be_bytes());
            self.bytes.extend_from_slice(cell.unwrap_or_default());
        }
        self.rows += 1;
        self.retractions.push(is_retraction);
    }

    /// Each column's cells.
    fn split(&self, width: usize) -> Option<Vec<Vec<Cell<'_>>>> {
        let mut columns: Vec<_> = (0..width).map(|_| Vec::with_capacity(self.rows)).collect();
        let mut rest = &self.bytes[..];
        for _ in 0..self.rows {
            rest = rest.get(2..)?;
            for column in &mut columns {
                let (length, after) = rest.split_first_chunk()?;
                let length = usize::try_from(i32::from_be_bytes(*length)).ok();
                let (cell, after) = after.split_at_checked(length.unwrap_or(0))?;
                column.push(length.map(|_| cell));
                rest = after;
            }
        }
        rest.is_empty().then_some(columns)
    }
}

/// What a source's readers do with a chunk.
pub struct Rows {
    /// What messages call the table or the query.
    name: String,
    pub shape: Shape,
    /// The columns that are read.
    pub columns: Vec<Column>,
    pub event_time: Option<EventTime>,
    /// The tag of the output for bad rows. With none, they fail the job.
    rejected: Option<String>,
    demand: Demand,
    /// The latest event time that has counted.
    pub newest: AtomicI64,
    pub bytes_read: AtomicU64,
}

/// Why each bad row of a chunk is.
type Problems = BTreeMap<usize, String>;

impl Rows {
    /// Rows that never end are changes, which retract.
    pub fn new(name: &str, columns: Vec<Column>, flow: Flow, options: RowOptions) -> Result<Self> {
        let fields: Fields = columns.iter().map(|column| types::field(&column.name, column.kind.data_type())).collect();
        let (shape, changes) = (Shape::of_source(fields, flow, options.event_time.is_some()), flow == Flow::Unbounded);
        let event_time = options.event_time.map(|event_time| event_time.resolve(&shape)).transpose()?;
        let time_column = event_time.as_ref().map(|time| time.field.clone());
        Ok(Self {
            name: name.into(),
            shape: Shape { time_column, retracts: changes, ordered: !changes, ..shape },
            columns,
            event_time,
            rejected: options.error_output.or(changes.then(|| "errors".into())),
            demand: Demand::default(),
            newest: BEGINNING.into(),
            bytes_read: 0.into(),
        })
    }

    pub fn ports(&self) -> Vec<Port> {
        let fields = REJECTED_COLUMNS.iter().map(|name| types::field(*name, types::TEXT)).collect();
        let shape = Shape { fields, flow: self.shape.flow, ..Shape::default() };
        let rejected = self.rejected.clone().map(|tag| Port { tag, role: Role::Rejected, shape });
        [Port::main(self.shape.clone())].into_iter().chain(rejected).collect()
    }

    /// Keeps only the columns that are read. The rows must not have been shared yet.
    pub fn prune(rows: &mut Arc<Self>, outputs: &[Demand]) -> Result<()> {
        let rows = Arc::get_mut(rows).ok_or_else(|| Error::internal("a source was pruned after it had started"))?;
        rows.demand = outputs.first().cloned().unwrap_or_default();
        let is_read = |name: &String| rows.demand.has(name) || rows.shape.time_column.as_ref() == Some(name);
        rows.columns.retain(|column| is_read(&column.name));
        Ok(())
    }

    pub fn emit(&self, chunk: &Chunk, output: &mut dyn Output) -> Result<()> {
        self.bytes_read.fetch_add(chunk.bytes.len() as u64, Ordering::Relaxed);
        let mut problems = Problems::new();
        let visible = self.convert(chunk, &mut problems)?;
        let mut columns: Vec<(&str, ArrayRef)> = self.demand.select(&visible).collect();
        if let Some(event_time) = &self.event_time {
            columns.push((Hidden::Time.name(), hidden::instants(self.times(event_time, &visible, &mut problems)?)));
        }
        if self.demand.has(Hidden::Order.name()) {
            let order = UInt64Array::from_iter_values(chunk.order..chunk.order + chunk.rows as u64);
            columns.push((Hidden::Order.name(), Arc::new(order)));
        }
        if self.shape.retracts {
            let flags = if chunk.retractions.is_empty() { vec![false; chunk.rows] } else { chunk.retractions.clone() };
            columns.push((Hidden::Retraction.name(), Arc::new(BooleanArray::from(flags))));
        }
        let batch = hidden::batch(chunk.rows, columns)?;
        if problems.is_empty() {
            return output.emit(0, batch);
        }
        output.emit(1, self.reject(chunk, &visible, &problems)?)?;
        let is_good: BooleanArray = (0..chunk.rows).map(|row| Some(!problems.contains_key(&row))).collect();
        output.emit(0, filter_record_batch(&batch, &is_good)?)
    }

    fn convert(&self, chunk: &Chunk, problems: &mut Problems) -> Result<RecordBatch> {
        let cells =
            chunk.split(self.columns.len()).ok_or_else(|| Error::internal("a row has other cells than asked"))?;
        let mut arrays = Vec::new();
        for (Column { name, kind }, cells) in self.columns.iter().zip(&cells) {
            let (form, mut flawed) = (if kind.is_binary() { chunk.form } else { Form::Text }, Vec::new());
            arrays.push((name, decode(kind, form, cells, &mut flawed)?));
            for row in flawed {
                let problem = || format!("`{name}` is {}", explain(kind, form, cells[row].unwrap_or_default()));
                problems.entry(row).or_insert_with(problem);
            }
        }
        hidden::batch(chunk.rows, arrays)
    }

    fn times(&self, event_time: &EventTime, rows: &RecordBatch, problems: &mut Problems) -> Result<Vec<Micros>> {
        let (column, format) = (hidden::column(rows, &event_time.field)?, event_time.format.as_deref());
        let (times, bad) = all_event_times(column, format);
        bad.into_iter().for_each(|bad| _ = problems.entry(bad.row).or_insert(bad.problem));
        let mut estimator = WatermarkEstimator::new(0);
        estimator.observe(&times, time::now());
        self.newest.fetch_max(estimator.newest(), Ordering::Relaxed);
        Ok(times)
    }

    fn reject(&self, chunk: &Chunk, rows: &RecordBatch, problems: &Problems) -> Result<RecordBatch> {
        let encoder = Encoder::of_rows(rows)?;
        if let Some((row, problem)) = problems.first_key_value().filter(|_| self.rejected.is_none()) {
            let error = Error::data(format!("in the row {:.200} of {}, {problem}", encoder.to_json(*row), self.name));
            return Err(
                error.with_help("cast the column to text in a `query`, or set such rows aside with `error_handling`")
            );
        }
        let origin = |row: &usize| match chunk.retractions.get(*row) {
            Some(true) => format!("{}, as a row that was deleted or replaced", self.name),
            _ => self.name.clone(),
        };
        let columns = [
            StringViewArray::from_iter_values(problems.keys().map(|row| encoder.to_json(*row))),
            StringViewArray::from_iter_values(problems.values()),
            StringViewArray::from_iter_values(problems.keys().map(origin)),
        ];
        hidden::batch(
            problems.len(),
            REJECTED_COLUMNS.into_iter().zip(columns.map(|texts| Arc::new(texts) as ArrayRef)),
        )
    }
}
