//! What a source makes of its columns, once it is known which of them are read.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringViewArray, UInt64Array};
use arrow::compute::{filter, filter_record_batch};
use arrow::datatypes::DataType;
use penstock_model::Micros;
use penstock_plan::{Demand, Error, Hidden, Restriction, Result, hidden, types};
use penstock_values::{BadTime, all_event_times};

use super::cells::{self, Basis, Cells, Column, Syntax};
use super::chunk::{Chunk, Flaw, Style, at_line, count_lines};
use super::lines::Verbatim;
use super::records::{Fault, Records, Span, escape_invalid};
use super::stated::Rows;
use super::{ReadFormat, ReadOptions, csv, json, lines};

/// A column that is converted.
pub struct ReadColumn {
    pub column: Column,
    /// Where it is in [`Layout::names`].
    pub place: usize,
    /// It is passed on, and not only read for its event times.
    is_demanded: bool,
    is_event_time: bool,
}

/// A record that could not be read.
pub struct Rejected {
    pub element: String,
    /// It says where the record is.
    pub error: Error,
    /// It stands for the rest of a file.
    pub is_whole_file: bool,
}

/// What came of a piece.
pub struct Decoded {
    pub batch: RecordBatch,
    /// The event times of its rows, whether or not the batch has them.
    pub times: Option<ArrayRef>,
    pub rejected: Vec<Rejected>,
}

/// The columns of a batch that is being built, before the rows with faults are taken out.
#[derive(Default)]
struct Draft {
    columns: Vec<(String, ArrayRef)>,
    times: Option<Vec<Micros>>,
    faults: Vec<Fault>,
}

/// How pieces become batches.
#[derive(Default)]
pub struct Layout {
    /// The name of every column that the files are known to have.
    pub names: Vec<String>,
    /// The pipeline chose the columns, so any others are passed over.
    pub is_declared: bool,
    pub read: Vec<ReadColumn>,
    /// Rows outside these may be left out.
    pub restrictions: Vec<Restriction>,
    time_format: Option<String>,
    filename_column: Option<String>,
    gives_time: bool,
    gives_order: bool,
}

impl Layout {
    /// Reads what `demand` asks of `columns`, and the one at `event_time`.
    pub fn new(options: &ReadOptions, columns: Vec<Column>, event_time: Option<usize>, demand: &Demand) -> Self {
        let names = columns.iter().map(|column| column.name.clone()).collect();
        let all = columns.into_iter().enumerate().map(|(place, column)| ReadColumn {
            is_demanded: demand.has(&column.name),
            is_event_time: event_time == Some(place),
            column,
            place,
        });
        Self {
            names,
            is_declared: options.schema.is_some() || matches!(options.format, ReadFormat::Parquet { columns: Some(_) }),
            read: all.filter(|read| read.is_demanded || read.is_event_time).collect(),
            restrictions: Vec::new(),
            time_format: options.event_time.as_ref().and_then(|event_time| event_time.format.clone()),
            filename_column: options.filename_column().filter(|name| demand.has(name)).map(String::from),
            gives_time: demand.has(Hidden::Time.name()),
            gives_order: demand.has(Hidden::Order.name()),
        }
    }

    /// Parses a chunk. A row's order is `order` plus its offset in the file.
    pub fn decode(&self, chunk: &Chunk, order: u64) -> Result<Decoded> {
        if let Some(flaw @ (Flaw::Record(error) | Flaw::File(error))) = &chunk.flaw {
            let element = escape_invalid(chunk.text().trim_ascii_end());
            let rejected = Rejected {
                element,
                error: chunk.at_start(error.clone()),
                is_whole_file: matches!(flaw, Flaw::File(_)),
            };
            return Ok(Decoded::refused(rejected));
        }
        let (mut records, mut draft) = match &chunk.head.style {
            Style::Lines => self.convert(chunk, lines::split(chunk), Verbatim, cells::convert)?,
            Style::Csv(dialect) => {
                self.convert(chunk, csv::split(chunk, dialect, self), dialect.spelling, cells::convert)?
            }
            Style::JsonLines | Style::JsonBrackets => {
                self.convert(chunk, json::split(chunk, self), json::Json::within(chunk.text()), json::convert)?
            }
        };
        let rows = records.rows.len();
        if let Some(name) = &self.filename_column {
            draft.columns.push((name.clone(), repeated(&penstock_store::cloud_name(chunk.name.to_string()), rows)?));
        }
        let order = records.rows.iter().map(|row| order.wrapping_add(chunk.offset + u64::from(row.start)));
        let (batch, times, faults) = self.assemble(draft, order)?;
        records.malformed.extend(faults.into_iter().map(|fault| (records.rows[fault.row], fault.error)));
        Ok(Decoded { batch, times, rejected: locate(chunk, records.malformed) })
    }

    /// Takes rows that a library has decoded. A row's order is `order` plus its number in the file.
    pub fn decode_stated(
        &self,
        Rows { name, first, count: rows, columns: arrays }: Rows,
        order: u64,
    ) -> Result<Decoded> {
        let mut draft = Draft::default();
        let named = self.read.iter().map(|read| &read.column.name).zip(arrays.iter().cloned());
        let whole = hidden::batch(rows, named)?;
        self.read.iter().zip(arrays).for_each(|(read, array)| self.add(&mut draft, read, array, None));
        let (batch, times, faults) =
            self.assemble(draft, (0..rows).map(|row| order.wrapping_add(first).wrapping_add(row as u64)))?;
        let reject = |Fault { row, error }| {
            let element = serde_json::Value::from(penstock_values::to_json_rows(&whole.slice(row, 1))?)[0].to_string();
            let error = error.within(format_args!("{name}, row {}", first.wrapping_add(row as u64 + 1)));
            Ok(Rejected { element, error, is_whole_file: false })
        };
        Ok(Decoded { batch, times, rejected: faults.into_iter().map(reject).collect::<Result<_>>()? })
    }

    fn convert<S: Syntax>(
        &self,
        chunk: &Chunk,
        mut records: Records,
        syntax: S,
        convert: fn(Cells<'_, S>, &Column, &mut Vec<Fault>) -> Result<ArrayRef>,
    ) -> Result<(Records, Draft)> {
        let mut draft = Draft { faults: std::mem::take(&mut records.faults), ..Draft::default() };
        for (index, read) in self.read.iter().enumerate() {
            let cells = Cells { buffer: &chunk.buffer, spans: records.column(index), syntax };
            let Column { data_type, basis, .. } = &read.column;
            let is_text = *data_type == types::TEXT && *basis != Basis::NullWords && self.time_format.is_none();
            let times = (read.is_event_time && is_text).then(|| cells.instants()).flatten();
            if times.is_some() && !read.is_demanded {
                draft.times = times;
            } else {
                let array = convert(cells, &read.column, &mut draft.faults)?;
                self.add(&mut draft, read, array, times);
            }
        }
        Ok((records, draft))
    }

    fn add(&self, draft: &mut Draft, read: &ReadColumn, array: ArrayRef, times: Option<Vec<Micros>>) {
        if read.is_event_time {
            draft.times = Some(times.unwrap_or_else(|| self.times(&array, &mut draft.faults)));
        }
        if read.is_demanded {
            draft.columns.push((read.column.name.clone(), array));
        }
    }

    fn times(&self, array: &ArrayRef, faults: &mut Vec<Fault>) -> Vec<Micros> {
        let format = self.time_format.as_deref();
        let (times, bad) = all_event_times(array, format);
        faults.extend(bad.into_iter().map(|BadTime { row, problem }| {
            let is_spelling = format.is_none() && *array.data_type() != DataType::Null && array.is_valid(row);
            let help = if is_spelling { "give its pattern in `event_time.format`" } else { "correct the record" };
            Fault {
                row,
                error: Error::data(problem).with_help(format!("{help}, or set it aside with `error_handling`")),
            }
        }));
        times
    }

    /// Adds the hidden columns, and takes out the rows with faults, of which it gives one for each row.
    fn assemble(
        &self,
        Draft { mut columns, times, mut faults }: Draft,
        order: impl ExactSizeIterator<Item = u64>,
    ) -> Result<(RecordBatch, Option<ArrayRef>, Vec<Fault>)> {
        let (rows, times) = (order.len(), times.map(hidden::instants));
        columns.extend(times.clone().filter(|_| self.gives_time).map(|times| (Hidden::Time.name().into(), times)));
        if self.gives_order {
            columns.push((Hidden::Order.name().into(), Arc::new(UInt64Array::from(order.collect::<Vec<_>>()))));
        }
        let batch = hidden::batch(rows, columns)?;
        if faults.is_empty() {
            return Ok((batch, times, faults));
        }
        faults.sort_by_key(|fault| fault.row);
        faults.dedup_by_key(|fault| fault.row);
        let mut kept = vec![true; rows];
        faults.iter().for_each(|fault| kept[fault.row] = false);
        let kept = BooleanArray::from(kept);
        Ok((filter_record_batch(&batch, &kept)?, times.map(|times| filter(&times, &kept)).transpose()?, faults))
    }
}

impl Decoded {
    /// No rows, and one bad record.
    pub fn refused(rejected: Rejected) -> Self {
        let batch = RecordBatch::new_empty(Arc::new(arrow::datatypes::Schema::empty()));
        Self { batch, times: None, rejected: vec![rejected] }
    }
}

/// A column that holds one copy of `text` for all its rows.
fn repeated(text: &str, rows: usize) -> Result<ArrayRef> {
    let first = arrow::array::UInt32Array::from(vec![0; rows]);
    Ok(arrow::compute::take(&StringViewArray::from(vec![text]), &first, None)?)
}

/// Puts a chunk's bad records in order, and says on which line each starts.
fn locate(chunk: &Chunk, mut records: Vec<(Span, Error)>) -> Vec<Rejected> {
    records.sort_by_key(|(record, _)| record.start);
    let (mut line, mut counted) = (chunk.line, 0);
    let reject = |(record, error): (Span, Error)| {
        line += count_lines(&chunk.buffer[counted..record.start as usize], chunk.head.line_end) as u64;
        counted = record.start as usize;
        let text = record.of(&chunk.buffer);
        let element = escape_invalid(text.strip_suffix(b"\r").unwrap_or(text));
        Rejected { element, error: at_line(error, &chunk.name, line), is_whole_file: false }
    };
    records.into_iter().map(reject).collect()
}
