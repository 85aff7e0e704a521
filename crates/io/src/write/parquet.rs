//! Parquet: each worker encodes whole row groups, which are then appended to a file as they are.

use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use arrow::datatypes::{FieldRef, Fields, Schema, SchemaRef};
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::arrow::{ArrowSchemaConverter, add_encoded_arrow_schema_to_metadata};
use parquet::basic::{Compression, Encoding, Type as PhysicalType};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesPtr};
use parquet::file::reader::ChunkReader;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{SchemaDescriptor, TypePtr};
use penstock_plan::types;
use penstock_plan::{Error, Result, suggest};

use super::format::{Chunk, ChunkEncoder, declared};

const CODECS: [&str; 6] = ["snappy", "zstd", "gzip", "lz4", "brotli", "none"];
const ROW_GROUP_ROWS: usize = 1 << 20;
/// The memory at which a row group is closed early.
pub const ROW_GROUP_BYTES: usize = 24 << 20;
/// A dictionary of numbers is given up once it outgrows the processor's nearest caches.
const NUMBER_DICTIONARY_BYTES: usize = 32 << 10;

/// How a sink's columns are stored.
pub(super) struct ParquetLayout {
    schema: SchemaRef,
    root: TypePtr,
    properties: WriterPropertiesPtr,
    columns: ArrowRowGroupWriterFactory,
}

impl ParquetLayout {
    pub fn new(schema: SchemaRef, codec: Option<&str>) -> Result<Self> {
        let compression = compression(codec.unwrap_or("snappy"))?;
        let layout = Self::plan(schema.clone(), compression).and_then(Self::rehearsed);
        layout.map_err(|cause| {
            let alone = |field: &FieldRef| Self::plan(Arc::new(Schema::new([field.clone()])), compression)?.rehearsed();
            let Some(field) = schema.fields().iter().find(|field| alone(field).is_err()) else { return bug(cause) };
            Error::pipeline(format!(
                "Parquet can't hold `{}`, which is {}",
                field.name(),
                types::name(field.data_type())
            ))
            .with_help("drop it, or cast it to text")
            .about(field.name())
        })
    }

    fn plan(schema: SchemaRef, compression: Compression) -> Result<Self, ParquetError> {
        let declared =
            Schema::new(schema.fields().iter().map(|field| declared(field, &[types::ANY])).collect::<Fields>());
        let descriptor = ArrowSchemaConverter::new().convert(&declared)?;
        let mut properties = properties(&descriptor, compression);
        add_encoded_arrow_schema_to_metadata(&declared, &mut properties);
        let (root, properties) = (descriptor.root_schema_ptr(), Arc::new(properties));
        let nowhere = SerializedFileWriter::new(io::sink(), root.clone(), properties.clone())?;
        Ok(Self { columns: ArrowRowGroupWriterFactory::new(&nowhere, schema.clone()), schema, root, properties })
    }

    /// Encodes a row of nulls, so that a type that the library can't write is refused before the job runs.
    fn rehearsed(self) -> Result<Self, ParquetError> {
        let nulls: Vec<_> = self.schema.fields().iter().map(|field| new_null_array(field.data_type(), 1)).collect();
        self.encode(&nulls, &mut self.columns.create_column_writers(0)?)?;
        Ok(self)
    }

    fn encode(
        &self,
        columns: &[arrow::array::ArrayRef],
        writers: &mut [ArrowColumnWriter],
    ) -> Result<(), ParquetError> {
        let mut writers = writers.iter_mut();
        for (field, column) in self.schema.fields().iter().zip(columns) {
            compute_leaves(field, column)?
                .iter()
                .zip(&mut writers)
                .try_for_each(|(leaf, writer)| writer.write(leaf))?;
        }
        Ok(())
    }

    pub fn begin<W: Write + Send>(&self, out: W) -> io::Result<SerializedFileWriter<W>> {
        let mut file = SerializedFileWriter::new(out, self.root.clone(), self.properties.clone()).map_err(into_io)?;
        file.flush().map(|()| file)
    }
}

fn compression(codec: &str) -> Result<Compression> {
    Ok(match codec.to_ascii_lowercase().as_str() {
        "snappy" => Compression::SNAPPY,
        "zstd" => Compression::ZSTD(Default::default()),
        "gzip" => Compression::GZIP(Default::default()),
        "lz4" => Compression::LZ4_RAW,
        "brotli" => Compression::BROTLI(Default::default()),
        "none" | "uncompressed" => Compression::UNCOMPRESSED,
        _ => {
            let error = Error::pipeline(format!("`{codec}` is not a Parquet codec"));
            return Err(error.with_help(suggest(codec, CODECS)).about(codec));
        }
    })
}

/// Every column starts each row group with a dictionary. Integers that outgrow theirs go on as packed differences,
/// which are both smaller and faster to make than compressed plain values.
pub fn properties(descriptor: &SchemaDescriptor, compression: Compression) -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_compression(compression)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_write_batch_size(4096);
    for column in descriptor.columns() {
        let path = || column.path().clone();
        if column.physical_type() != PhysicalType::BYTE_ARRAY {
            properties = properties.set_column_dictionary_page_size_limit(path(), NUMBER_DICTIONARY_BYTES);
        }
        if matches!(column.physical_type(), PhysicalType::INT32 | PhysicalType::INT64) {
            properties = properties.set_column_encoding(path(), Encoding::DELTA_BINARY_PACKED);
        }
    }
    properties.build()
}

pub(super) struct RowGroupEncoder {
    layout: Arc<ParquetLayout>,
    /// One for each leaf column, once the row group has a row.
    writers: Vec<ArrowColumnWriter>,
    rows: usize,
}

impl RowGroupEncoder {
    pub fn new(layout: Arc<ParquetLayout>) -> Self {
        Self { layout, writers: Vec::new(), rows: 0 }
    }
}

impl ChunkEncoder for RowGroupEncoder {
    fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        if self.rows == 0 {
            self.writers = self.layout.columns.create_column_writers(0).map_err(bug)?;
        }
        self.rows += batch.num_rows();
        self.layout.encode(batch.columns(), &mut self.writers).map_err(bug)
    }

    fn is_full(&self) -> bool {
        self.rows >= ROW_GROUP_ROWS
            || self.writers.iter().map(ArrowColumnWriter::memory_size).sum::<usize>() >= ROW_GROUP_BYTES
    }

    fn take(&mut self) -> Result<Option<Chunk<'_>>> {
        if std::mem::take(&mut self.rows) == 0 {
            return Ok(None);
        }
        let columns = self.writers.drain(..).map(ArrowColumnWriter::close).collect::<Result<_, _>>().map_err(bug)?;
        Ok(Some(Chunk::RowGroup(columns)))
    }
}

pub(super) fn append(
    file: &mut SerializedFileWriter<impl Write + Send>,
    columns: Vec<ArrowColumnChunk>,
) -> io::Result<()> {
    let mut group = file.next_row_group().map_err(into_io)?;
    columns.into_iter().try_for_each(|column| column.append_to_row_group(&mut group)).map_err(into_io)?;
    group.close().map_err(into_io)?;
    file.flush()
}

/// Appends the numbered row groups of another file, as they are.
pub(super) fn copy_row_groups(
    file: &mut SerializedFileWriter<impl Write + Send>,
    source: &impl ChunkReader,
    numbers: impl Iterator<Item = u64>,
) -> io::Result<()> {
    let footer = ParquetMetaDataReader::new().parse_and_finish(source).map_err(into_io)?;
    for number in numbers {
        let stored = footer.row_groups().get(number as usize).ok_or(io::ErrorKind::UnexpectedEof)?;
        let mut group = file.next_row_group().map_err(into_io)?;
        for column in stored.columns() {
            let column = ColumnCloseResult {
                bytes_written: column.compressed_size() as u64,
                rows_written: stored.num_rows() as u64,
                metadata: column.clone(),
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            };
            group.append_column(source, column).map_err(into_io)?;
        }
        group.close().map_err(into_io)?;
        file.flush()?;
    }
    Ok(())
}

pub(super) fn close(file: &mut SerializedFileWriter<impl Write + Send>) -> io::Result<()> {
    file.finish().map_err(into_io)?;
    file.flush()
}

/// Takes out the I/O error that the library wrapped, since a full disk and a closed pipe are told by its kind.
pub fn into_io(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(io::Error::other, |cause| *cause),
        other => io::Error::other(other),
    }
}

fn bug(cause: ParquetError) -> Error {
    Error::internal(format!("can't encode Parquet: {cause}"))
}
