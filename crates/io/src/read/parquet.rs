//! Parquet, split by row group.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Fields, Schema};
use parking_lot::Mutex;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::ChunkReader;
use penstock_plan::{BATCH_ROWS, Error, Result, types};
use penstock_store::Object;
use penstock_values::canonical_type;

use super::access::{Access, Stored};
use super::chunk::Chunk;
use super::cursor::Piece;
use super::layout::Layout;
use super::position::{Bookmark, Part};
use super::ranges::{Coming, Fetched};
use super::stated::{Projection, Rows, damaged, shielded};
use super::statistics::rules_out;

const PARQUET: &str = "Parquet";
/// How many row groups of an object are fetched before any worker has claimed them.
const GROUPS_AHEAD: usize = 2;

/// Runs the Parquet library, which may panic on a damaged file.
pub fn guarded<T, E: Display>(work: impl FnOnce() -> Result<T, E>) -> Result<T> {
    shielded(PARQUET, work)
}

fn open(file: &Stored) -> Result<File> {
    File::open(&file.path).map_err(|cause| Error::io("read it", &cause))
}

/// Where a column of a row group is, unless its place or size is negative.
fn bytes_of(chunk: &ColumnChunkMetaData) -> Option<Range<u64>> {
    let start = u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset())).ok()?;
    Some(start..start + u64::try_from(chunk.compressed_size()).ok()?)
}

/// A file's footer, with text and bytes to be decoded straight to views.
fn read_footer(file: &impl ChunkReader) -> Result<ArrowReaderMetadata> {
    let footer = guarded(|| ArrowReaderMetadata::load(file, ArrowReaderOptions::new()))?;
    // The library would ask for as much memory as these say.
    let mut chunks = footer.metadata().row_groups().iter().flat_map(|group| group.columns());
    if chunks.any(|chunk| bytes_of(chunk).is_none_or(|bytes| bytes.end > file.len())) {
        return Err(damaged(PARQUET, "a column's place is negative, or past its end"));
    }
    let as_view = |field: &FieldRef| match canonical_type(field.data_type()) {
        view @ (types::TEXT | types::BYTES) if !matches!(field.data_type(), DataType::FixedSizeBinary(_)) => {
            Arc::new(field.as_ref().clone().with_data_type(view))
        }
        _ => field.clone(),
    };
    let schema = Arc::new(Schema::new(footer.schema().fields().iter().map(as_view).collect::<Vec<_>>()));
    let options = ArrowReaderOptions::new().with_schema(schema);
    Ok(guarded(|| ArrowReaderMetadata::try_new(footer.metadata().clone(), options)).unwrap_or(footer))
}

/// The row groups of an object that have been asked for. One that a worker has taken is `None`.
type Ahead = Arc<Mutex<HashMap<u64, Option<Coming>>>>;

/// The row groups that have been handed out and are not finished, with the rows that each has given.
type Begun = Arc<Mutex<BTreeMap<u64, u64>>>;

/// A worker's claim on a row group, which ends when it is dropped.
struct Lease {
    begun: Begun,
    index: u64,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.begun.lock().remove(&self.index);
    }
}

/// Hands out a file's row groups.
pub struct RowGroups {
    pub file: Stored,
    access: Access,
    /// With it, the number of rows before each group.
    footer: Option<(ArrowReaderMetadata, Arc<[u64]>)>,
    /// It hands out the groups that would start within these bytes if all were the same size.
    range: Range<u64>,
    next: u64,
    begun: Begun,
    /// The groups that an earlier run began, last first.
    resumed: Vec<u64>,
    ahead: Ahead,
    has_ended: bool,
    may_grow: bool,
    /// It has no footer, which is no fault while it may grow.
    is_cut_short: bool,
}

impl RowGroups {
    pub fn new(file: &Stored, access: &Access, part: &Part) -> Self {
        let Bookmark { offset, begun, .. } = &part.bookmark;
        Self {
            file: file.clone(),
            access: access.clone(),
            footer: None,
            range: part.range.clone(),
            next: *offset,
            begun: Arc::new(Mutex::new(begun.clone())),
            resumed: begun.keys().rev().copied().collect(),
            ahead: Ahead::default(),
            has_ended: false,
            may_grow: false,
            is_cut_short: false,
        }
    }

    pub fn bookmark(&self) -> Bookmark {
        Bookmark { offset: self.next, begun: self.begun.lock().clone(), ..Bookmark::default() }
    }

    pub fn is_finished(&self) -> bool {
        self.has_ended
    }

    pub fn close(&mut self) {
        self.footer = None;
    }

    pub fn holds_tail(&self) -> bool {
        self.is_cut_short
    }

    pub fn resume(&mut self, may_grow: bool) {
        (self.footer, self.has_ended, self.is_cut_short, self.may_grow) = (None, false, false, may_grow);
    }

    /// The footer and the rows before each group, or `None` for an empty file.
    fn load_footer(&self) -> Result<Option<(ArrowReaderMetadata, Arc<[u64]>)>> {
        let footer = match (self.file.stamp.size, self.file.object()) {
            (0, _) => return Ok(None),
            (size, Some(object)) => read_footer(&Fetched::footer(&object?, size)?)?,
            (_, None) => read_footer(&open(&self.file)?)?,
        };
        let rows_before = footer
            .metadata()
            .row_groups()
            .iter()
            .scan(0_u64, |rows, group| Some(std::mem::replace(rows, rows.saturating_add_signed(group.num_rows()))));
        Ok(Some((footer.clone(), rows_before.collect())))
    }

    /// The next group. A file with none gives one that is empty, which still shows its columns.
    pub fn next(&mut self) -> Option<Piece> {
        if std::mem::replace(&mut self.has_ended, true) {
            return None;
        }
        let name: Arc<str> = self.file.path.to_string_lossy().into();
        let (footer, rows_before) =
            match self.footer.take().map_or_else(|| self.load_footer(), |footer| Ok(Some(footer))) {
                Ok(footer) => footer?,
                Err(_) if self.may_grow => {
                    self.is_cut_short = true;
                    return None;
                }
                Err(error) => return Some(Piece::Text(Chunk::unreadable(name, error))),
            };
        let (groups, size) = (rows_before.len() as u64, self.file.stamp.size.max(1));
        let first_from = |byte: u64| (u128::from(byte.min(size)) * u128::from(groups)).div_ceil(size.into()) as u64;
        let mut unclaimed = self.next.max(first_from(self.range.start))..first_from(self.range.end);
        let index = self.resumed.pop().or_else(|| unclaimed.next()).filter(|index| *index < groups);
        (self.next, self.has_ended) = (unclaimed.start, unclaimed.is_empty() && self.resumed.is_empty());
        self.footer = (!self.has_ended).then(|| (footer.clone(), rows_before.clone()));
        self.access.count(index.map_or(0, |_| size / groups));
        let skipped = index.map_or(0, |index| *self.begun.lock().entry(index).or_default());
        let first_row = index.map_or(0, |index| rows_before[index as usize]);
        let lease = index.map(|index| Lease { begun: self.begun.clone(), index });
        let (file, ahead) = (self.file.clone(), self.ahead.clone());
        Some(Piece::RowGroup(Box::new(RowGroup { file, name, footer, lease, first_row, skipped, unclaimed, ahead })))
    }
}

/// One row group, not yet read.
pub struct RowGroup {
    file: Stored,
    pub name: Arc<str>,
    footer: ArrowReaderMetadata,
    lease: Option<Lease>,
    first_row: u64,
    /// How many of its rows an earlier run emitted.
    skipped: u64,
    /// The groups that come after it.
    unclaimed: Range<u64>,
    ahead: Ahead,
}

impl RowGroup {
    pub fn fields(&self) -> &Fields {
        self.footer.schema().fields()
    }

    /// Starts to read the columns that `layout` asks for.
    pub fn open(mut self, layout: &Layout) -> Result<Batches> {
        let projection = Projection::new(self.fields(), layout)?;
        self.lease.take_if(|lease| rules_out(&self.footer, lease.index as usize, layout));
        let roots = || ProjectionMask::roots(self.footer.parquet_schema(), projection.fields.iter().copied());
        let mask = guarded(|| Ok::<_, Error>(roots()))?;
        let reader = match self.file.object() {
            Some(object) => self.reader(self.fetch(&object?, &mask, layout)?, mask)?,
            None => self.reader(open(&self.file)?, mask)?,
        };
        Ok(Batches { reader, projection, name: self.name, next_row: self.first_row + self.skipped, lease: self.lease })
    }

    /// Fetches its columns, and asks for those of the next groups.
    fn fetch(&self, object: &Object, mask: &ProjectionMask, layout: &Layout) -> Result<Fetched> {
        let start = |index: Option<u64>| {
            let group = index.and_then(|index| self.footer.metadata().row_groups().get(index as usize));
            let chunks = group.into_iter().flat_map(|group| group.columns()).enumerate();
            let read = chunks.filter(|(leaf, _)| mask.leaf_included(*leaf)).filter_map(|(_, chunk)| bytes_of(chunk));
            Coming::start(object, self.file.stamp.size, read)
        };
        let index = self.lease.as_ref().map(|lease| lease.index);
        let mut ahead = self.ahead.lock();
        let own = index.and_then(|index| ahead.insert(index, None)?).map_or_else(|| start(index), Ok)?;
        let coming = self.unclaimed.clone().take(GROUPS_AHEAD);
        for next in coming.filter(|&next| !rules_out(&self.footer, next as usize, layout)) {
            ahead.entry(next).or_insert_with(|| start(Some(next)).ok());
        }
        drop(ahead);
        own.wait()
    }

    fn reader(&self, file: impl ChunkReader + 'static, mask: ProjectionMask) -> Result<ParquetRecordBatchReader> {
        let groups = self.lease.iter().map(|lease| lease.index as usize).collect();
        guarded(|| {
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, self.footer.clone());
            let builder = builder.with_row_groups(groups).with_projection(mask).with_batch_size(BATCH_ROWS);
            if self.skipped > 0 { builder.with_offset(self.skipped as usize).build() } else { builder.build() }
        })
    }
}

/// A row group that is being read.
pub struct Batches {
    reader: ParquetRecordBatchReader,
    projection: Projection,
    pub name: Arc<str>,
    /// How many rows of the file come before the next batch.
    next_row: u64,
    lease: Option<Lease>,
}

impl Batches {
    pub fn next(&mut self, layout: &Layout) -> Result<Option<Rows>> {
        let Some(batch) = guarded(|| self.reader.next().transpose())? else { return Ok(None) };
        let rows = self.projection.rows(&batch, layout, &self.name, self.next_row)?;
        self.next_row = self.next_row.wrapping_add(rows.count as u64);
        if let Some(Lease { begun, index }) = &self.lease {
            *begun.lock().entry(*index).or_default() += rows.count as u64;
        }
        Ok(Some(rows))
    }
}
