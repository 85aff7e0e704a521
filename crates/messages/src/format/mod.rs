//! Payloads to and from rows, a batch at a time. One that fails costs only its own row.

mod avro;
mod json;
mod pieces;
mod registry;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryViewArray, LargeBinaryArray, RecordBatch, StringViewBuilder};
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::datatypes::Fields;
use penstock_plan::{Error, Result, hidden, types};
use penstock_values::convert;
use serde_json::Value;

use self::avro::{AvroDecoder, AvroEncoder};
use self::json::{JsonDecoder, JsonStyle};
pub use self::registry::Registry;
pub(crate) use self::registry::frame;

/// The one field that `RAW` and `STRING` give.
pub const PAYLOAD: &str = "payload";

/// The rows that failed, each with its first reason.
pub type Faults = BTreeMap<usize, Error>;

/// How a payload is written.
#[derive(Clone, Debug)]
pub enum Format {
    /// Any bytes.
    Raw,
    /// UTF-8 text.
    Text,
    /// One JSON object. Reading needs its JSON schema.
    Json(Option<Value>),
    /// One Avro record, with the JSON text of its schema. Without that, a registry's is read and the rows' is written.
    Avro(Option<String>),
}

impl Format {
    /// Avro with a schema from YAML.
    pub fn avro(schema: Option<Value>) -> Self {
        Self::Avro(schema.map(avro_text))
    }

    /// As a pipeline spells it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Raw => "RAW",
            Self::Text => "STRING",
            Self::Json(_) => "JSON",
            Self::Avro(_) => "AVRO",
        }
    }
}

/// The JSON of an Avro schema from YAML, where an unquoted `null` is meant as the type of that name.
pub fn avro_text(mut schema: Value) -> String {
    fn name_nulls(schema: &mut Value) {
        match schema {
            Value::Null => *schema = "null".into(),
            Value::Array(parts) => parts.iter_mut().for_each(name_nulls),
            Value::Object(keys) => keys
                .iter_mut()
                .filter(|(key, _)| ["type", "fields", "items", "values"].contains(&key.as_str()))
                .for_each(|(_, part)| name_nulls(part)),
            _ => {}
        }
    }
    name_nulls(&mut schema);
    schema.to_string()
}

/// Makes rows of payloads. Workers can share one.
pub struct Decoder {
    name: &'static str,
    fields: Fields,
    method: Decoding,
}

enum Decoding {
    Raw,
    Text,
    Json(Box<JsonDecoder>),
    Avro(Box<AvroDecoder>),
}

impl Decoder {
    /// With a `registry`, Avro has its framing, and a missing schema is fetched from it now.
    pub fn new(format: Format, registry: Option<Registry>) -> Result<Self> {
        let name = format.name();
        let no_schema = |example: &str| {
            Error::pipeline(format!("the format `{name}` needs a `schema`"))
                .with_help(format!("give one such as `{example}`, or read the payload as `STRING` or `RAW`"))
                .about("format")
        };
        let payload = |data_type| Fields::from(vec![types::field(PAYLOAD, data_type)]);
        let (fields, method) = match format {
            Format::Raw => (payload(types::BYTES), Decoding::Raw),
            Format::Text => (payload(types::TEXT), Decoding::Text),
            Format::Json(schema) => {
                let schema = schema.ok_or_else(|| no_schema("{type: object, properties: {id: {type: integer}}}"))?;
                let decoder = JsonDecoder::new(&schema)?;
                (decoder.fields.clone(), Decoding::Json(Box::new(decoder)))
            }
            Format::Avro(schema) => {
                let schema = match (schema, &registry) {
                    (Some(schema), _) => schema,
                    (None, Some(registry)) => registry.latest()?,
                    (None, None) => {
                        return Err(no_schema("{type: record, name: Row, fields: [{name: id, type: long}]}"));
                    }
                };
                let decoder = AvroDecoder::new(&schema, registry)?;
                (decoder.fields.clone(), Decoding::Avro(Box::new(decoder)))
            }
        };
        Ok(Self { name, fields, method })
    }

    /// The same, for Avro that has a registry's framing even if there is none to ask, and so all has the one schema.
    #[must_use]
    pub fn framed(mut self) -> Self {
        if let Decoding::Avro(decoder) = &mut self.method {
            decoder.is_framed = true;
        }
        self
    }

    /// That of its format.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The columns that it gives.
    pub fn fields(&self) -> &Fields {
        &self.fields
    }

    /// Fails if it has a registry that does not answer.
    pub(crate) fn check_registry(&self) -> Result<()> {
        if let Decoding::Avro(decoder) = &self.method {
            decoder.registry.iter().try_for_each(Registry::check)
        } else {
            Ok(())
        }
    }

    /// A row for each payload. Those that can't be read are added to `faults`, and their rows mean nothing.
    pub fn decode(&self, payloads: &[Option<&[u8]>], faults: &mut Faults) -> Result<RecordBatch> {
        let columns = match &self.method {
            Decoding::Raw => vec![Arc::new(BinaryViewArray::from_iter(payloads.iter().copied())) as ArrayRef],
            Decoding::Text => vec![texts(payloads, faults)],
            Decoding::Json(decoder) => return decoder.decode(&present(payloads, faults), faults),
            Decoding::Avro(decoder) => return decoder.decode(&present(payloads, faults), faults),
        };
        hidden::batch(payloads.len(), [PAYLOAD].into_iter().zip(columns))
    }
}

/// Notes a row's failure, unless it has failed already.
pub(crate) fn note(faults: &mut Faults, row: usize, error: Error) {
    faults.entry(row).or_insert(error);
}

fn present<'a>(payloads: &[Option<&'a [u8]>], faults: &mut Faults) -> Vec<&'a [u8]> {
    let or_empty = |(row, payload): (usize, &Option<&'a [u8]>)| {
        payload.unwrap_or_else(|| {
            note(faults, row, Error::data("the message has no value"));
            &[]
        })
    };
    payloads.iter().enumerate().map(or_empty).collect()
}

fn texts(payloads: &[Option<&[u8]>], faults: &mut Faults) -> ArrayRef {
    let mut texts = StringViewBuilder::with_capacity(payloads.len());
    for (row, payload) in payloads.iter().enumerate() {
        let text = payload.map(simdutf8::basic::from_utf8).transpose().unwrap_or_else(|_| {
            note(faults, row, Error::data("the message is not UTF-8").with_help("read it with `format: RAW`"));
            None
        });
        texts.append_option(text);
    }
    Arc::new(texts.finish())
}

/// Makes payloads of rows. Workers can share one.
pub struct Encoder {
    fields: Fields,
    method: Encoding,
}

enum Encoding {
    Verbatim,
    Json(JsonStyle),
    Avro(AvroEncoder),
}

impl Encoder {
    /// For rows of these `fields`. JSON has all of them, in order.
    pub fn new(format: Format, fields: &Fields) -> Result<Self> {
        let method = match format {
            Format::Raw | Format::Text => check_one_field(&format, fields).map(|()| Encoding::Verbatim)?,
            Format::Json(_) => Encoding::Json(JsonStyle::Whole),
            Format::Avro(schema) => Encoding::Avro(AvroEncoder::new(schema, fields)?),
        };
        Ok(Self { fields: fields.clone(), method })
    }

    /// The same, but JSON has its keys sorted and no nulls, as Beam writes it for Pub/Sub.
    #[must_use]
    pub fn sparse(mut self) -> Self {
        if let Encoding::Json(style) = &mut self.method {
            *style = JsonStyle::Sparse;
        }
        self
    }

    /// The JSON text of the schema, if it writes Avro.
    pub fn avro_schema(&self) -> Option<&str> {
        if let Encoding::Avro(encoder) = &self.method { Some(&encoder.text) } else { None }
    }

    /// A payload for each row. Rows that can't be written are added to `faults`, and their payloads mean nothing.
    pub fn encode(&self, batch: &RecordBatch, faults: &mut Faults) -> Result<BinaryViewArray> {
        let rows = hidden::pick(batch, &self.fields)?;
        match &self.method {
            Encoding::Verbatim => as_bytes(rows.column(0)),
            Encoding::Json(style) => style.encode(&rows),
            Encoding::Avro(encoder) => encoder.encode(&rows, faults),
        }
    }
}

fn check_one_field(format: &Format, fields: &Fields) -> Result<()> {
    let is_payload = |data_type| [types::TEXT, types::BYTES, types::ANY].contains(data_type) || data_type.is_null();
    if matches!(&fields[..], [field] if is_payload(field.data_type())) {
        return Ok(());
    }
    let found = types::name(&arrow::datatypes::DataType::Struct(fields.clone()));
    Err(Error::pipeline(format!("the format `{}` needs one field of text or bytes, not {found}", format.name()))
        .with_help("choose it with `MapToFields`, or use `format: JSON`")
        .about("format"))
}

/// Bytes as they are, and any other value as its text.
pub(crate) fn as_bytes(column: &ArrayRef) -> Result<BinaryViewArray> {
    Ok(match column.as_binary_view_opt() {
        Some(bytes) => bytes.clone(),
        None => convert(column, &types::TEXT)?.as_string_view().clone().to_binary_view(),
    })
}

/// The values that `write` appends, a row at a time.
fn each_row(rows: usize, mut write: impl FnMut(usize, &mut Vec<u8>)) -> BinaryViewArray {
    let (mut bytes, mut ends) = (Vec::new(), Vec::with_capacity(rows + 1));
    ends.push(0);
    for row in 0..rows {
        write(row, &mut bytes);
        ends.push(bytes.len() as i64);
        if row == 0 {
            bytes.reserve(bytes.len().min(1 << 10) * rows);
        }
    }
    (&LargeBinaryArray::new(OffsetBuffer::new(ends.into()), Buffer::from_vec(bytes), None)).into()
}
