//! Avro container files: each worker encodes and compresses whole blocks.
//!
//! Every block ends with its file's marker. All files of a job have the same one, so blocks can go to any of them.

use std::io::Write;
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use arrow_avro::compression::CompressionCodec;
use arrow_avro::errors::AvroError;
use arrow_avro::schema::{AvroSchema, SCHEMA_METADATA_KEY};
use arrow_avro::writer::format::AvroOcfFormat;
use arrow_avro::writer::{AvroWriter, WriterBuilder};
use flate2::write::DeflateEncoder;
use penstock_plan::{Error, Result, hidden, suggest, types};

use super::compression::DEFLATE_LEVEL;
use super::declared;
use super::destination::{Shared, lock};
use super::format::{Chunk, ChunkEncoder, declared};
use super::lines::CHUNK_BYTES;

const CODECS: [&str; 4] = ["deflate", "snappy", "zstd", "none"];
/// A column of nulls would be a union of `null` with itself, which Avro forbids.
const AS_TEXT: [DataType; 2] = [types::ANY, DataType::Null];
const MARKER_BYTES: usize = 16;

/// How a sink's columns are stored.
pub(super) struct AvroLayout {
    schema: SchemaRef,
    codec: Option<CompressionCodec>,
    marker: OnceLock<Vec<u8>>,
}

impl AvroLayout {
    pub fn new(fields: &Fields, codec: Option<&str>) -> Result<Self> {
        let codec = match codec.unwrap_or("deflate").to_ascii_lowercase().as_str() {
            "deflate" | "gzip" => Some(CompressionCodec::Deflate),
            "snappy" => Some(CompressionCodec::Snappy),
            "zstd" | "zstandard" => Some(CompressionCodec::ZStandard),
            "none" | "null" => None,
            other => {
                let error = Error::pipeline(format!("`{other}` is not an Avro codec"));
                return Err(error.with_help(suggest(other, CODECS)).about(other));
            }
        };
        let layout = |fields: &[FieldRef]| {
            let schema = Schema::new(fields.iter().map(|field| declared(field, &AS_TEXT)).collect::<Fields>());
            Self { schema: Arc::new(schema), codec, marker: OnceLock::new() }
        };
        for field in fields {
            check_names(field)?;
            layout(std::slice::from_ref(field)).rehearse().map_err(|_| {
                let kind = types::name(field.data_type());
                let error = Error::pipeline(format!("Avro can't hold `{}`, which is {kind}", field.name()));
                error.with_help("drop it, or cast it to text").about(field.name())
            })?;
        }
        Ok(layout(fields))
    }

    /// Under the Avro schema that `schema` carries.
    pub fn declared(schema: SchemaRef, codec: Option<&str>) -> Result<Self> {
        let layout = Self { schema, ..Self::new(&Fields::empty(), codec)? };
        layout.writer(std::io::sink(), None).map_err(|error| Error::pipeline(error.message()).about("schema"))?;
        Ok(layout)
    }

    /// A job's name is random, and the same on every host and in every run, as the marker has to be.
    pub fn mark_with(&self, job: &str) {
        self.marker.get_or_init(|| job.bytes().cycle().take(MARKER_BYTES).collect());
    }

    /// The codec, which the blocks of one file must share.
    pub fn codec_name(&self) -> &'static str {
        match self.codec {
            Some(CompressionCodec::Deflate) => "deflate",
            Some(CompressionCodec::Snappy) => "snappy",
            Some(_) => "zstd",
            None => "none",
        }
    }

    pub fn header(&self) -> Result<Vec<u8>> {
        let mut header = match self.schema.metadata().get(SCHEMA_METADATA_KEY) {
            Some(schema) => self.declared_header(schema),
            None => self.writer(Vec::new(), self.codec)?.into_inner(),
        };
        self.replace_marker(&mut header).map(|()| header)
    }

    /// The library encodes rows by a declared schema, but heads the file with one of its own, whose unions may differ.
    fn declared_header(&self, schema: &str) -> Vec<u8> {
        let codec = match self.codec_name() {
            "zstd" => "zstandard",
            "none" => "null",
            name => name,
        };
        // The magic bytes, and the start of a map of two entries.
        let mut header = b"Obj\x01\x04".to_vec();
        for text in [SCHEMA_METADATA_KEY, schema, "avro.codec", codec] {
            write_length(text.len(), &mut header);
            header.extend(text.as_bytes());
        }
        // The end of the map, and room for the marker.
        header.extend([0; 1 + MARKER_BYTES]);
        header
    }

    /// Encodes a row of nulls, so that a type that the library can't write is refused before the job runs.
    fn rehearse(&self) -> Result<()> {
        let nulls = self.schema.fields().iter().map(|field| new_null_array(field.data_type(), 1));
        self.writer(std::io::sink(), None)?.write(&self.batch(&nulls.collect::<Vec<_>>())?).map_err(failure)
    }

    fn writer<W: Write>(&self, out: W, codec: Option<CompressionCodec>) -> Result<AvroWriter<W>> {
        let builder = WriterBuilder::new((*self.schema).clone()).with_compression(codec);
        builder.build::<W, AvroOcfFormat>(out).map_err(failure)
    }

    fn batch(&self, columns: &[ArrayRef]) -> Result<RecordBatch> {
        if self.schema.metadata().contains_key(SCHEMA_METADATA_KEY) {
            let named = self.schema.fields().iter().map(|field| field.name()).zip(columns.iter().cloned());
            let rows = hidden::batch(columns.first().map_or(0, |column| column.len()), named)?;
            return Ok(RecordBatch::try_new(self.schema.clone(), declared::columns(&rows, &self.schema)?)?);
        }
        let columns = columns.iter().zip(self.schema.fields()).map(|(column, field)| cast(column, field.data_type()));
        Ok(RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_, _>>()?)?)
    }

    /// Puts the job's marker in place of the one that the library drew, with which `bytes` end.
    fn replace_marker(&self, bytes: &mut Vec<u8>) -> Result<()> {
        bytes.truncate(bytes.len().saturating_sub(MARKER_BYTES));
        bytes.extend(self.marker.get().ok_or_else(|| Error::internal("a sink was opened before it was started"))?);
        Ok(())
    }
}

/// The JSON of the Avro schema that these columns are written with.
pub fn avro_schema(fields: &Fields) -> Result<String> {
    Ok(AvroSchema::try_from(&*AvroLayout::new(fields, None)?.schema)?.json_string)
}

/// The library would quietly change a name that Avro does not allow.
fn check_names(field: &Field) -> Result<()> {
    let name = field.name();
    let starts_well = name.starts_with(|first: char| !first.is_ascii_digit());
    if !starts_well || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return Err(Error::pipeline(format!("`{name}` can't be the name of an Avro field"))
            .with_help("rename it with `MapToFields`, to ASCII letters, digits and `_`, with no digit first")
            .about(name));
    }
    match field.data_type() {
        DataType::List(inner) | DataType::Map(inner, _) => check_names(inner),
        DataType::Struct(fields) => fields.iter().try_for_each(|field| check_names(field)),
        _ => Ok(()),
    }
}

fn write_length(length: usize, out: &mut Vec<u8>) {
    let mut zigzag = length * 2;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

/// Compresses the plain block that runs from `start` to the end of `bytes`: two numbers, the rows, and a marker.
fn deflate_block(bytes: &mut Vec<u8>, start: usize) -> std::io::Result<()> {
    let after_number = |from: usize| from + 1 + bytes[from..].iter().take_while(|byte| **byte >= 0x80).count();
    let (size, mut encoder) = (after_number(start), DeflateEncoder::new(Vec::new(), DEFLATE_LEVEL));
    encoder.write_all(&bytes[after_number(size)..bytes.len() - MARKER_BYTES])?;
    let deflated = encoder.finish()?;
    bytes.truncate(size);
    write_length(deflated.len(), bytes);
    bytes.extend(deflated);
    bytes.extend([0; MARKER_BYTES]);
    Ok(())
}

fn failure(cause: AvroError) -> Error {
    Error::data(format!("can't encode Avro: {cause}"))
}

pub(super) struct BlockEncoder {
    layout: Arc<AvroLayout>,
    writer: Option<AvroWriter<Shared<Vec<u8>>>>,
    gathered: Shared<Vec<u8>>,
    is_full: bool,
    taken: Vec<u8>,
}

impl BlockEncoder {
    pub fn new(layout: Arc<AvroLayout>) -> Self {
        Self { layout, writer: None, gathered: Shared::new(Vec::new()), is_full: false, taken: Vec::new() }
    }
}

impl ChunkEncoder for BlockEncoder {
    fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        // The library deflates at a level that takes nine tenths of a job's time.
        let deflates = self.layout.codec == Some(CompressionCodec::Deflate);
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => {
                let writer =
                    none.insert(self.layout.writer(self.gathered.clone(), self.layout.codec.filter(|_| !deflates))?);
                // That was a header.
                lock(&self.gathered.0)?.clear();
                writer
            }
        };
        let start = lock(&self.gathered.0)?.len();
        writer.write(&self.layout.batch(batch.columns())?).map_err(failure)?;
        let mut gathered = lock(&self.gathered.0)?;
        if deflates {
            deflate_block(&mut gathered, start).map_err(|cause| Error::io("compress rows", &cause))?;
        }
        self.is_full = gathered.len() >= CHUNK_BYTES;
        self.layout.replace_marker(&mut gathered)
    }

    fn is_full(&self) -> bool {
        self.is_full
    }

    fn take(&mut self) -> Result<Option<Chunk<'_>>> {
        self.taken.clear();
        std::mem::swap(&mut self.taken, &mut *lock(&self.gathered.0)?);
        self.is_full = false;
        Ok((!self.taken.is_empty()).then_some(Chunk::Bytes(&self.taken)))
    }
}
