//! Rows as a program reads and writes them.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringViewArray, new_null_array};
use arrow::csv::reader::{Format, ReaderBuilder};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use penstock_plan::{Error, ErrorKind, Result, hidden, types};
use penstock_values::{Encoder, convert, from_json_rows, from_json_values, unify};
use serde_json::{Number, Value};

use super::{PipeFormat, Program};
use crate::write::{Csv, Lines};

const LINE: &str = "line";

pub fn line_fields() -> Fields {
    vec![types::field(LINE, types::TEXT)].into()
}

fn csv() -> Result<Lines> {
    Ok(Lines::Csv(Arc::new(Csv::new(',', true, false)?)))
}

/// What a program's input starts with.
pub fn header(format: PipeFormat, fields: &Fields) -> Result<Vec<u8>> {
    Ok(if format == PipeFormat::Csv { csv()?.header(fields) } else { Vec::new() })
}

pub fn encode(format: PipeFormat, fields: &Fields, batch: &RecordBatch) -> Result<Vec<u8>> {
    let (batch, mut bytes) = (hidden::pick(batch, fields)?, Vec::new());
    match format {
        PipeFormat::Csv => csv()?.write(&batch, &mut bytes)?,
        PipeFormat::Json => Lines::Json.write(&batch, &mut bytes)?,
        PipeFormat::Text => {
            let encoders = batch.columns().iter().map(Encoder::new).collect::<Result<Vec<_>>>()?;
            for row in 0..batch.num_rows() {
                for (place, values) in encoders.iter().enumerate() {
                    bytes.extend((place > 0).then_some(b'\t'));
                    if !values.is_null(row) {
                        values.text(row, &mut bytes);
                    }
                }
                bytes.push(b'\n');
            }
            let tabs = if encoders.len() > 1 { memchr::memchr_iter(b'\t', &bytes).count() } else { 0 };
            if memchr::memchr_iter(b'\n', &bytes).count() + tabs > batch.num_rows() * encoders.len().max(1) {
                let error = Error::data(
                    "a value has a line break or a tab in it, which would pass for the end of a row or a field",
                );
                return Err(error.with_help("use `format: csv` or `format: json`"));
            }
        }
    }
    Ok(bytes)
}

/// The names in the header that CSV starts with.
pub fn names(csv: &[u8]) -> Result<Vec<String>> {
    let (schema, _) = Format::default()
        .with_header(true)
        .infer_schema(csv, Some(0))
        .map_err(|error| Error::data(error.to_string()))?;
    Ok(schema.fields().iter().map(|field| field.name().clone()).collect())
}

/// Cells of CSV as values: a number where that changes nothing, and otherwise text.
fn numbers_or_text(cells: &ArrayRef) -> Result<ArrayRef> {
    let value = |cell: &str| {
        cell.parse()
            .ok()
            .filter(|number: &Number| number.to_string() == cell)
            .map_or_else(|| cell.into(), Value::Number)
    };
    let values: Vec<Value> = cells.as_string_view().iter().map(|cell| cell.map_or(Value::Null, value)).collect();
    convert(&from_json_values(&values)?, &types::ANY)
}

/// Reads the output of one run of a program.
pub struct Decoder {
    pub program: Arc<Program>,
    /// The columns of CSV, once its header has come.
    pub header: Option<Arc<Schema>>,
}

impl Decoder {
    /// The rows of some whole records.
    pub fn decode(&mut self, records: &[u8]) -> Result<Vec<RecordBatch>> {
        let text =
            str::from_utf8(records).map_err(|_| Error::data("it is not UTF-8").with_help("pass it through `iconv`"))?;
        let batches = match self.program.format {
            _ if text.is_empty() => Vec::new(),
            PipeFormat::Text => {
                let lines: ArrayRef = Arc::new(StringViewArray::from_iter_values(text.lines()));
                vec![hidden::batch(lines.len(), [(LINE, lines)])?]
            }
            PipeFormat::Json => {
                let rows = serde_json::Deserializer::from_str(text).into_iter().collect::<Result<Vec<_>, _>>();
                let rows =
                    rows.map_err(|error| Error::data(format!("it is not JSON, an object to a line: {error}")))?;
                if rows.is_empty() { Vec::new() } else { vec![from_json_rows(&rows)?] }
            }
            PipeFormat::Csv => {
                let has_header = self.header.is_none();
                let schema = match &self.header {
                    Some(schema) => schema.clone(),
                    None => Arc::new(Schema::new(
                        names(records)?.into_iter().map(|name| types::field(name, types::TEXT)).collect::<Fields>(),
                    )),
                };
                self.header = Some(schema.clone());
                let batches = ReaderBuilder::new(schema).with_header(has_header).build_buffered(records)?;
                batches.collect::<Result<_, _>>().map_err(|error| Error::data(error.to_string()))?
            }
        };
        batches.iter().map(|batch| self.conform(batch).map_err(|error| self.widen(batch, error))).collect()
    }

    fn convert(&self, values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        match (self.program.format, values.data_type(), to) {
            (PipeFormat::Csv, _, &types::ANY) => numbers_or_text(values),
            (_, from, &types::TEXT) if ![types::TEXT, DataType::Null].contains(from) && !self.program.is_stated => {
                Err(Error::data(format!("it is {}, and was text", types::name(from))))
            }
            _ => convert(values, to),
        }
    }

    fn conform(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let Program { format, output, is_stated, .. } = &*self.program;
        let mut found = batch.schema_ref().fields().iter().filter(|_| !is_stated);
        if let Some(extra) = found.find(|field| output.find(field.name()).is_none()) {
            return Err(Error::data(format!("it has the unexpected column `{}`", extra.name())));
        }
        let column = |field: &FieldRef| {
            let values = match batch.column_by_name(field.name()) {
                Some(values) => self
                    .convert(values, field.data_type())
                    .map_err(|error| error.within(format_args!("`{}`", field.name())))?,
                None if *format == PipeFormat::Csv => {
                    return Err(Error::data(format!("its header lacks `{}`", field.name())));
                }
                None => new_null_array(field.data_type(), batch.num_rows()),
            };
            Ok((field.name().clone(), values))
        };
        hidden::batch(batch.num_rows(), output.iter().map(column).collect::<Result<Vec<_>>>()?)
    }

    /// Notes columns that would hold a batch that did not fit, so that the job can start over with them.
    fn widen(&self, batch: &RecordBatch, error: Error) -> Error {
        let Program { format, output, is_stated, is_guessed, .. } = &*self.program;
        let mut fields: Vec<Field> = output.iter().filter(|_| !is_guessed).map(|field| (**field).clone()).collect();
        for (found, values) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let data_type = match output.find(found.name()).map(|(_, field)| field.data_type()) {
                Some(known) if self.convert(values, known).is_ok() => known.clone(),
                _ if *format == PipeFormat::Csv => types::ANY,
                Some(known) if !is_guessed => unify(known, found.data_type()),
                _ => found.data_type().clone(),
            };
            match fields.iter_mut().find(|field| field.name() == found.name()) {
                Some(field) => field.set_data_type(data_type),
                None => fields.push(types::field(found.name(), data_type)),
            }
        }
        let (fields, cure) = (Fields::from(fields), "give the program's columns and their types in `schema`");
        if *is_stated || fields == *output {
            return error.with_help(cure);
        }
        self.program.learn(&fields);
        Error::new(ErrorKind::SchemaWidened, error.message()).with_help(cure)
    }
}
