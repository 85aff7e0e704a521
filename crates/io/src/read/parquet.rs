//! Parquet, split by row group.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::{DataType, FieldRef, Schema};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use penstock_plan::{BATCH_ROWS, Error, Result, types};
use penstock_values::{canonical_type, convert, unify};

use super::access::{Access, Stored};
use super::chunk::Chunk;
use super::csv::match_names;
use super::cursor::Piece;
use super::layout::Layout;
use super::position::{Bookmark, Part};
use super::records::missed;

/// Runs the Parquet library, which may panic on a damaged file.
pub fn guarded<T, E: Display>(work: impl FnOnce() -> Result<T, E>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|_| damaged("its contents are inconsistent"))?.map_err(damaged)
}

fn damaged(cause: impl Display) -> Error {
    Error::data(format!("it can't be read as Parquet: {cause}")).with_help("check that the file is whole")
}

fn open(file: &Stored) -> Result<std::fs::File> {
    file.open().map_err(|cause| Error::io("read it", &cause))
}

/// The row groups that have been handed out and are not finished, with the rows that each has given.
#[derive(Clone)]
struct Begun(Arc<Mutex<BTreeMap<u64, u64>>>);

impl Begun {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<u64, u64>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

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
    has_ended: bool,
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
            begun: Begun(Arc::new(Mutex::new(begun.clone()))),
            resumed: begun.keys().rev().copied().collect(),
            has_ended: false,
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

    pub fn resume(&mut self) {
        (self.footer, self.has_ended) = (None, false);
    }

    /// The footer, with text and bytes to be decoded straight to views; or `None` for an empty file.
    fn load_footer(&self) -> Result<Option<(ArrowReaderMetadata, Arc<[u64]>)>> {
        let file = open(&self.file)?;
        if file.metadata().is_ok_and(|found| found.len() == 0) {
            return Ok(None);
        }
        let footer = guarded(|| ArrowReaderMetadata::load(&file, ArrowReaderOptions::new()))?;
        // The library asserts on these, which would print a panic beside our message.
        let mut chunks = footer.metadata().row_groups().iter().flat_map(|group| group.columns());
        if chunks.any(|chunk| {
            chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()).min(chunk.compressed_size()) < 0
        }) {
            return Err(damaged("a column's place or size is negative"));
        }
        let as_view = |field: &FieldRef| match canonical_type(field.data_type()) {
            view @ (types::TEXT | types::BYTES) if !matches!(field.data_type(), DataType::FixedSizeBinary(_)) => {
                Arc::new(field.as_ref().clone().with_data_type(view))
            }
            _ => field.clone(),
        };
        let schema = Arc::new(Schema::new(footer.schema().fields().iter().map(as_view).collect::<Vec<_>>()));
        let viewed =
            ArrowReaderMetadata::try_new(footer.metadata().clone(), ArrowReaderOptions::new().with_schema(schema));
        let rows_before = footer
            .metadata()
            .row_groups()
            .iter()
            .scan(0_u64, |rows, group| Some(std::mem::replace(rows, rows.saturating_add_signed(group.num_rows()))));
        Ok(Some((viewed.unwrap_or_else(|_| footer.clone()), rows_before.collect())))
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
        Some(Piece::RowGroup(RowGroup { file: self.file.clone(), name, footer, lease, first_row, skipped }))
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
}

impl RowGroup {
    fn names(&self) -> Vec<String> {
        self.footer.schema().fields().iter().map(|field| field.name().clone()).collect()
    }

    /// Widens `columns` to hold its file's too.
    pub fn add_columns_to(&self, columns: &mut Vec<(String, DataType)>) {
        let known: Vec<String> = columns.iter().map(|(name, _)| name.clone()).collect();
        for (field, place) in self.footer.schema().fields().iter().zip(match_names(&self.names(), &known)) {
            match place {
                Some(place) => columns[place].1 = unify(&columns[place].1, field.data_type()),
                None => columns.push((field.name().clone(), canonical_type(field.data_type()))),
            }
        }
    }

    /// Starts to read the columns that `layout` asks for.
    pub fn open(self, layout: &Layout) -> Result<Batches> {
        let fields = self.footer.schema().fields();
        let mut sources = vec![None; layout.names.len()];
        for (source, place) in match_names(&self.names(), &layout.names).into_iter().enumerate() {
            match place {
                Some(place) => sources[place] = Some(source),
                None if layout.is_declared => {}
                None => return Err(missed(format!("earlier files had no column `{}`", fields[source].name()))),
            }
        }
        let sources: Vec<Option<usize>> = layout.read.iter().map(|read| sources[read.place]).collect();
        for (read, field) in
            layout.read.iter().zip(&sources).filter_map(|(read, source)| Some((read, &fields[(*source)?])))
        {
            read.column.check_holds(field.data_type())?;
        }
        let mask = ProjectionMask::roots(self.footer.parquet_schema(), sources.iter().flatten().copied());
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(open(&self.file)?, self.footer.clone());
        let mut builder = builder
            .with_row_groups(self.lease.iter().map(|lease| lease.index as usize).collect())
            .with_projection(mask);
        if self.skipped > 0 {
            builder = builder.with_offset(self.skipped as usize);
        }
        let reader = guarded(|| builder.with_batch_size(BATCH_ROWS).build())?;
        let mut projected: Vec<usize> = sources.iter().flatten().copied().collect();
        projected.sort_unstable();
        let places = sources.iter().map(|source| projected.binary_search(source.as_ref()?).ok()).collect();
        Ok(Batches { reader, places, name: self.name, next_row: self.first_row + self.skipped, lease: self.lease })
    }
}

/// A row group that is being read.
pub struct Batches {
    reader: ParquetRecordBatchReader,
    /// Where each column that is read is in the reader's batches.
    places: Vec<Option<usize>>,
    pub name: Arc<str>,
    /// How many rows of the file come before the next batch.
    pub next_row: u64,
    lease: Option<Lease>,
}

impl Batches {
    /// The next batch's length and columns.
    pub fn next(&mut self, layout: &Layout) -> Result<Option<(usize, Vec<ArrayRef>)>> {
        let Some(batch) = guarded(|| self.reader.next().transpose())? else { return Ok(None) };
        let columns = layout.read.iter().zip(&self.places).map(|(read, place)| match place {
            Some(place) => convert(batch.column(*place), &read.column.data_type)
                .map_err(|error| error.within(format_args!("column `{}`", read.column.name))),
            None => Ok(new_null_array(&read.column.data_type, batch.num_rows())),
        });
        self.next_row += batch.num_rows() as u64;
        if let Some(Lease { begun, index }) = &self.lease {
            *begun.lock().entry(*index).or_default() += batch.num_rows() as u64;
        }
        Ok(Some((batch.num_rows(), columns.collect::<Result<_>>()?)))
    }
}
