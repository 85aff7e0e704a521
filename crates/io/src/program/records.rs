//! Rows as a program reads and writes them.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray, new_null_array};
use arrow::csv::reader::{Format, ReaderBuilder};
use arrow::datatypes::{Fields, Schema};
use penstock_plan::{Error, Result, hidden, types};
use penstock_values::{Encoder, convert, from_json_rows};

use super::PipeFormat;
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
    let columns = fields.iter().map(|field| Ok((field.name(), hidden::column(batch, field.name())?.clone())));
    let (batch, mut bytes) = (hidden::batch(batch.num_rows(), columns.collect::<Result<Vec<_>>>()?)?, Vec::new());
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

/// Reads the output of one run of a program.
pub struct Decoder {
    pub format: PipeFormat,
    pub fields: Fields,
    /// The fields were stated, so others may be left out.
    pub is_stated: bool,
    /// The columns of CSV, once its header has come.
    pub header: Option<Arc<Schema>>,
}

impl Decoder {
    /// The rows of some whole records.
    pub fn decode(&mut self, records: &[u8]) -> Result<Vec<RecordBatch>> {
        let text =
            str::from_utf8(records).map_err(|_| Error::data("it is not UTF-8").with_help("pass it through `iconv`"))?;
        let batches = match self.format {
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
                if has_header
                    && let Some(field) = self.fields.iter().find(|field| schema.fields().find(field.name()).is_none())
                {
                    let error = Error::data(format!("its header lacks `{}`", field.name()));
                    return Err(
                        error.with_help("have the program print a header first, and name its columns in `schema`")
                    );
                }
                self.header = Some(schema.clone());
                let batches = ReaderBuilder::new(schema).with_header(has_header).build_buffered(records)?;
                batches.collect::<Result<_, _>>().map_err(|error| Error::data(error.to_string()))?
            }
        };
        batches.iter().map(|batch| self.conform(batch)).collect()
    }

    fn conform(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        const CURE: &str = "give the program's columns and their types in `schema`";
        let mut found = batch.schema_ref().fields().iter().filter(|_| !self.is_stated);
        if let Some(extra) = found.find(|field| self.fields.find(field.name()).is_none()) {
            return Err(Error::data(format!("it has the unexpected column `{}`", extra.name())).with_help(CURE));
        }
        let column = |field: &arrow::datatypes::FieldRef| {
            let values = match batch.column_by_name(field.name()) {
                Some(values) => convert(values, field.data_type())
                    .map_err(|error| error.within(format_args!("`{}`", field.name())).with_help(CURE))?,
                None => new_null_array(field.data_type(), batch.num_rows()),
            };
            Ok((field.name().clone(), values))
        };
        hidden::batch(batch.num_rows(), self.fields.iter().map(column).collect::<Result<Vec<_>>>()?)
    }
}
