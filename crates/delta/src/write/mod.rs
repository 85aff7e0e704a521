//! Writes rows to new files in a table's folder, where they mean nothing until the log lists them.

mod file;
mod partition;
mod statistics;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use arrow::datatypes::{Fields, Schema, SchemaRef};
use arrow::row::{RowConverter, SortField};
use foldhash::HashMap;
use parquet::arrow::ArrowSchemaConverter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use penstock_io::write::parquet_properties;
use penstock_plan::{BATCH_ROWS, Error, Result};
use penstock_store::concurrently;

use file::OpenFile;
pub use file::Pending;
use partition::Partition;
pub use partition::check_partition_column;
pub use statistics::Statistics;

use crate::location::Location;

/// A file is closed once it is this large.
pub const FILE_BYTES: u64 = 128 << 20;
/// How many files are synced, uploaded or looked for at a time.
pub const REQUESTS_AT_ONCE: usize = 8;
/// The rows of a partitioned table wait until they take this much memory, and each partition's become a row group.
const WAITING_BYTES: usize = 48 << 20;
/// An unfinished file holds no descriptor, but it does hold its footer.
const MOST_UNFINISHED: usize = 4096;

/// How rows of some of a table's columns are stored.
pub struct Layout {
    location: Arc<Location>,
    /// The columns of the batches that it takes.
    pub fields: Fields,
    /// The places of the partition columns, whose values are in the log and not in the files.
    partition_by: Vec<usize>,
    partition_keys: RowConverter,
    /// The places of the others, and their schema.
    stored: Vec<usize>,
    schema: SchemaRef,
    options: ArrowWriterOptions,
}

impl Layout {
    pub fn new(location: &Arc<Location>, fields: Fields, partition_by: &[String]) -> Result<Arc<Self>> {
        let place = |name: &String| {
            let error = || Error::pipeline(format!("the table is partitioned by `{name}`, and the input lacks it"));
            fields.find(name).map(|(place, _)| place).ok_or_else(|| error().with_help("add it with `MapToFields`"))
        };
        let partition_by = partition_by.iter().map(place).collect::<Result<Vec<_>>>()?;
        let key_fields = partition_by.iter().map(|place| SortField::new(fields[*place].data_type().clone()));
        let partition_keys = RowConverter::new(key_fields.collect())?;
        let stored: Vec<usize> = (0..fields.len()).filter(|place| !partition_by.contains(place)).collect();
        if stored.is_empty() {
            let error = Error::pipeline("a table needs a column that it is not partitioned by");
            return Err(error.with_help("add one, or shorten `partition_by`").about("partition_by"));
        }
        let schema = Arc::new(Schema::new(fields.clone()).project(&stored)?);
        // Other engines know lists and maps only under the names in Parquet's specification.
        let descriptor = ArrowSchemaConverter::new().with_coerce_types(true).convert(&schema);
        let descriptor =
            descriptor.map_err(|cause| Error::pipeline(format!("Parquet can't hold these columns: {cause}")))?;
        let options = ArrowWriterOptions::new()
            .with_properties(parquet_properties(&descriptor, Compression::SNAPPY))
            .with_parquet_schema(descriptor)
            .with_skip_arrow_metadata(true);
        Ok(Arc::new(Self { location: location.clone(), fields, partition_by, partition_keys, stored, schema, options }))
    }
}

/// The files that one thread is writing.
pub struct Files {
    layout: Arc<Layout>,
    /// What their names start with.
    label: String,
    slots: Vec<Slot>,
    slot_by_key: HashMap<Box<[u8]>, usize>,
    waiting: Vec<RecordBatch>,
    waiting_bytes: usize,
    finished: Vec<Pending>,
}

/// One partition's share.
#[derive(Default)]
struct Slot {
    partition: Partition,
    file: Option<OpenFile>,
    /// Its rows among those that wait: each one's batch, and its place there.
    rows: Vec<(usize, usize)>,
}

impl Files {
    pub fn new(layout: Arc<Layout>, label: String) -> Self {
        let slots = layout.partition_by.is_empty().then(Slot::default).into_iter().collect();
        Self {
            layout,
            label,
            slots,
            slot_by_key: HashMap::default(),
            waiting: Vec::new(),
            waiting_bytes: 0,
            finished: Vec::new(),
        }
    }

    /// Takes rows of the layout's fields.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let stored = batch.project(&self.layout.stored)?;
        if self.layout.partition_by.is_empty() {
            return self.append(0, &stored);
        }
        let columns = batch.project(&self.layout.partition_by)?;
        for (row, key) in self.layout.partition_keys.convert_columns(columns.columns())?.iter().enumerate() {
            let slot = match self.slot_by_key.get(key.data()) {
                Some(slot) => *slot,
                None => {
                    self.slots.push(Slot { partition: Partition::of(&columns, row)?, ..Slot::default() });
                    *self.slot_by_key.entry(key.data().into()).or_insert(self.slots.len() - 1)
                }
            };
            self.slots[slot].rows.push((self.waiting.len(), row));
        }
        self.waiting_bytes += stored.get_array_memory_size() + stored.num_rows() * size_of::<(usize, usize)>();
        self.waiting.push(stored);
        if self.waiting_bytes >= WAITING_BYTES { self.write_waiting(MOST_UNFINISHED) } else { Ok(()) }
    }

    /// Encodes one partition at a time, and finishes the files of all but the first `unfinished`.
    fn write_waiting(&mut self, unfinished: usize) -> Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        let batches: Vec<&RecordBatch> = waiting.iter().collect();
        self.waiting_bytes = 0;
        for slot in 0..self.slots.len() {
            for rows in std::mem::take(&mut self.slots[slot].rows).chunks_mut(BATCH_ROWS) {
                self.append(slot, &gather(&batches, rows)?)?;
            }
            match &mut self.slots[slot].file {
                Some(file) if slot < unfinished => file.end_row_group()?,
                file => self.finished.extend(file.take().map(OpenFile::finish).transpose()?),
            }
        }
        Ok(())
    }

    fn append(&mut self, slot: usize, batch: &RecordBatch) -> Result<()> {
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let Slot { partition, file, .. } = &mut self.slots[slot];
        let mut open = file.take().map_or_else(|| OpenFile::create(&self.layout, partition, &self.label), Ok)?;
        open.write(batch)?;
        if open.bytes() < FILE_BYTES {
            *file = Some(open);
        } else {
            // At once, or a long job's files for an object store would pile up on this machine's disk.
            self.finished.push(open.finish()?.make_durable()?);
        }
        Ok(())
    }

    /// Closes the files, and leaves it to the caller to make them durable.
    pub fn finish(mut self) -> Result<Vec<Pending>> {
        self.write_waiting(0)?;
        Ok(self.finished)
    }

    pub fn finish_durably(self) -> Result<Vec<Pending>> {
        make_durable(self.finish()?)
    }
}

/// Hands Arrow only the batches that hold these rows, since it takes time for each batch that it is given.
fn gather(batches: &[&RecordBatch], rows: &mut [(usize, usize)]) -> Result<RecordBatch> {
    let mut used = Vec::new();
    for run in rows.chunk_by_mut(|one, other| one.0 == other.0) {
        used.push(batches[run[0].0]);
        run.iter_mut().for_each(|(batch, _)| *batch = used.len() - 1);
    }
    Ok(interleave_record_batch(&used, rows)?)
}

pub fn make_durable(files: Vec<Pending>) -> Result<Vec<Pending>> {
    concurrently(files, REQUESTS_AT_ONCE, Pending::make_durable)
}
