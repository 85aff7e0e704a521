//! Reads one of a table's files as the table's columns.

use std::iter;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, UInt32Array, new_null_array};
use arrow::compute::{CastOptions, cast_with_options, take};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::push_decoder::{ParquetPushDecoder, ParquetPushDecoderBuilder};
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaDataPushDecoder};
use penstock_io::read::guarded;
use penstock_plan::{BATCH_ROWS, Error, Result, hidden, types};
use penstock_values::convert;

use crate::actions::DataFile;
use crate::location::Location;
use crate::schema::same_name;

/// Most footers lie within this much of a file's end, and so take one request.
const FOOTER_BYTES: u64 = 64 << 10;

/// Where a column's values come from.
enum Origin {
    /// This column of the decoded batches.
    File(usize),
    /// One value for the whole file, repeated as often as any batch has needed so far.
    Constant(ArrayRef),
}

/// A file, or some of its row groups, being read.
pub struct Scan {
    location: Arc<Location>,
    name: String,
    decoder: ParquetPushDecoder,
    columns: Vec<(FieldRef, Origin)>,
    /// How many rows of the file come before the next batch.
    pub next_row: u64,
}

impl Scan {
    pub fn whole(location: &Arc<Location>, file: &DataFile, fields: &Fields) -> Result<Self> {
        Self::part(location, file, fields, 0..u64::MAX, 0)
    }

    /// Reads the row groups whose middles lie in `bytes`, but for the first `skipped` rows.
    pub fn part(
        location: &Arc<Location>,
        file: &DataFile,
        fields: &Fields,
        bytes: Range<u64>,
        skipped: u64,
    ) -> Result<Self> {
        let name = file.name().into_owned();
        let blame = |error: Error| error.within(format_args!("{location}/{name}"));
        let footer = footer(location, &name, file.size)?;
        let (mut groups, mut rows_before, mut start) = (Vec::new(), 0, 0u64);
        for (index, group) in footer.metadata().row_groups().iter().enumerate() {
            let size = group.compressed_size().max(0) as u64;
            let middle = start.saturating_add(size / 2).min(file.size - 1);
            start = start.saturating_add(size);
            groups.extend(bytes.contains(&middle).then_some(index));
            rows_before += if middle < bytes.start { group.num_rows().max(0) as u64 } else { 0 };
        }
        let stored = footer.schema().fields();
        let place_of = |field: &FieldRef| {
            let exact = stored.find(field.name()).map(|(place, _)| place);
            let place = exact.or_else(|| stored.iter().position(|stored| same_name(stored.name(), field.name())));
            place.filter(|_| !file.partition_values.contains_key(field.name()))
        };
        let places: Vec<Option<usize>> = fields.iter().map(place_of).collect();
        let mut read: Vec<usize> = places.iter().flatten().copied().collect();
        read.sort_unstable();
        let origin = |(field, place): (&FieldRef, Option<usize>)| match place {
            Some(place) => Ok((field.clone(), Origin::File(read.partition_point(|other| *other < place)))),
            None => Ok((field.clone(), Origin::Constant(partition_value(file, field)?))),
        };
        let columns = fields.iter().zip(places).map(origin).collect::<Result<_>>().map_err(blame)?;
        let builder = ParquetPushDecoderBuilder::new_with_metadata(footer.clone())
            .with_projection(ProjectionMask::roots(footer.parquet_schema(), read))
            .with_row_groups(groups)
            .with_batch_size(BATCH_ROWS);
        let builder = if skipped > 0 { builder.with_offset(skipped as usize) } else { builder };
        let decoder = guarded(|| builder.build()).map_err(blame)?;
        Ok(Self { location: location.clone(), name, decoder, columns, next_row: rows_before + skipped })
    }

    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            match guarded(|| self.decoder.try_decode()).map_err(|error| self.blame(error))? {
                DecodeResult::NeedsData(ranges) => {
                    let bytes = self.location.read(&self.name, &ranges)?;
                    guarded(|| self.decoder.push_ranges(ranges, bytes)).map_err(|error| self.blame(error))?;
                }
                DecodeResult::Data(batch) => return self.shape(&batch).map(Some).map_err(|error| self.blame(error)),
                DecodeResult::Finished => return Ok(None),
            }
        }
    }

    /// Says that `error` happened in this file.
    pub fn blame(&self, error: Error) -> Error {
        error.within(format_args!("{}/{}", self.location, self.name))
    }

    fn shape(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let rows = batch.num_rows();
        self.next_row += rows as u64;
        let columns = self.columns.iter_mut().map(|(field, origin)| {
            let column = match origin {
                Origin::File(place) => convert(batch.column(*place), field.data_type())
                    .map_err(|error| error.within(format_args!("column `{}`", field.name())))?,
                Origin::Constant(value) => {
                    if value.len() < rows {
                        *value = take(value, &UInt32Array::from_iter_values(iter::repeat_n(0, rows)), None)?;
                    }
                    value.slice(0, rows)
                }
            };
            Ok((field.name().clone(), column))
        });
        hidden::batch(rows, columns.collect::<Result<Vec<_>>>()?)
    }
}

/// A file's one value of a partition column; or null, for any other column.
pub fn partition_value(file: &DataFile, field: &Field) -> Result<ArrayRef> {
    let Some(text) = file.partition_text(field.name()) else { return Ok(new_null_array(field.data_type(), 1)) };
    if *field.data_type() == types::BYTES {
        return Err(Error::pipeline(format!(
            "the partition column `{}` holds bytes, which is not supported",
            field.name()
        )));
    }
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    Ok(cast_with_options(&StringArray::from(vec![text]), field.data_type(), &strict)?)
}

/// The footer, with text and bytes to be decoded straight to views.
fn footer(location: &Location, name: &str, size: u64) -> Result<ArrowReaderMetadata> {
    let blame = |error: Error| error.within(format_args!("{location}/{name}"));
    let decoder = guarded(|| ParquetMetaDataPushDecoder::try_new(size)).map_err(blame)?;
    let mut decoder = decoder.with_page_index_policy(PageIndexPolicy::Skip);
    let mut ranges: Vec<_> = iter::once(size.saturating_sub(FOOTER_BYTES)..size).collect();
    let metadata = loop {
        let bytes = location.read(name, &ranges)?;
        match guarded(|| decoder.push_ranges(ranges, bytes).and_then(|()| decoder.try_decode())).map_err(blame)? {
            DecodeResult::NeedsData(more) => ranges = more,
            DecodeResult::Data(metadata) => break Arc::new(metadata),
            DecodeResult::Finished => return Err(blame(Error::data("it has no Parquet footer"))),
        }
    };
    // The table's schema is the truth, and not the Arrow types that the file's writer happened to hold.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let plain = guarded(|| ArrowReaderMetadata::try_new(metadata.clone(), options.clone())).map_err(blame)?;
    let fields = plain.schema().fields().iter().map(|field| match field.data_type() {
        DataType::Utf8 => Arc::new(field.as_ref().clone().with_data_type(types::TEXT)),
        DataType::Binary => Arc::new(field.as_ref().clone().with_data_type(types::BYTES)),
        // Spark's INT96 would overflow as nanoseconds beyond the year 2262.
        DataType::Timestamp(_, None) if is_int96(&plain, field.name()) => {
            Arc::new(field.as_ref().clone().with_data_type(types::timestamp()))
        }
        _ => field.clone(),
    });
    let schema = Arc::new(Schema::new(fields.collect::<Fields>()));
    Ok(ArrowReaderMetadata::try_new(metadata, options.with_schema(schema)).unwrap_or(plain))
}

fn is_int96(footer: &ArrowReaderMetadata, name: &str) -> bool {
    let mut leaves = footer.parquet_schema().columns().iter();
    leaves.any(|leaf| leaf.physical_type() == parquet::basic::Type::INT96 && leaf.path().parts() == [name])
}
