//! A stream's rows by key, in columns.
//!
//! Rows are only ever added at the end. One that goes is marked, and unlinked when it is next walked past. Once most
//! are gone the rest are copied to a new store, so no step pays for more than its own rows, on average.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, new_empty_array};
use arrow::compute::{concat_batches, interleave};
use arrow::datatypes::{SchemaRef, TimestampMicrosecondType, UInt32Type};
use penstock_model::time::FOREVER;
use penstock_model::{Micros, Windowing};
use penstock_plan::{Error, Hidden, Progress, Result, Worker, hidden};

use super::narrow::{Keyer, assemble};
use super::pile::{compact, weight};
use crate::keys::{KeyId, KeyTable, keep_own};
use crate::select::keep_rows;

/// Smaller batches are joined up to this size, since each chunk has a cost of its own.
const SMALL_CHUNK: usize = 512;
const MARKS: &str = "\0marks";

/// Where a row is, until [`Store::tidy`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    chunk: u32,
    row: u32,
}

const NOWHERE: Place = Place { chunk: u32::MAX, row: 0 };

struct Entry {
    /// The row before it with the same key.
    next: Place,
    key: KeyId,
    mark: u32,
    is_live: bool,
}

struct Chunk {
    rows: RecordBatch,
    entries: Vec<Entry>,
    /// If rows may be taken back: for each, the equal one before it.
    twins: Vec<Place>,
    /// No live row's deadline is before this.
    deadline: Micros,
    /// Nor its event time before this.
    earliest: Micros,
}

/// What a store keeps of narrow rows, which is their first columns.
pub struct Layout {
    pub schema: SchemaRef,
    pub keyer: Keyer,
    /// Tells rows apart, if they may be taken back.
    identity: Option<Keyer>,
    /// The column of instants by which rows expire.
    deadline: Option<usize>,
    time: Option<usize>,
}

impl Layout {
    pub fn new(
        narrow: &SchemaRef,
        width: usize,
        keys: Vec<usize>,
        retracts: bool,
        deadline: Option<usize>,
    ) -> Result<Arc<Self>> {
        let schema = Arc::new(narrow.project(&(0..width).collect::<Vec<_>>())?);
        let compared = (0..width).filter(|&column| schema.field(column).name() != Hidden::Pane.name());
        Ok(Arc::new(Self {
            keyer: Keyer::new(&schema, keys)?,
            identity: retracts.then(|| Keyer::new(&schema, compared.collect())).transpose()?,
            time: schema.index_of(Hidden::Time.name()).ok(),
            deadline,
            schema,
        }))
    }

    pub fn width(&self) -> usize {
        self.schema.fields().len()
    }
}

pub fn instants(batch: &RecordBatch, column: usize) -> &[Micros] {
    batch.column(column).as_primitive::<TimestampMicrosecondType>().values()
}

/// Windows that end before this have closed.
pub fn window_line(windowing: &Windowing, progress: Progress) -> Micros {
    let revisable_from = if progress.has_ended() { FOREVER } else { progress.revisable_from };
    windowing.closing_line(progress.watermark).min(revisable_from).saturating_add(1)
}

/// Gives `emit` these `columns` of the rows whose deadlines are before `line`, and returns the other rows.
pub fn divert_late(
    batch: &RecordBatch,
    deadlines: &[Micros],
    line: Micros,
    columns: &[usize],
    emit: impl FnOnce(RecordBatch) -> Result<()>,
) -> Result<RecordBatch> {
    if deadlines.iter().fold(true, |all, &deadline| all & (deadline >= line)) {
        return Ok(batch.clone());
    }
    emit(keep_rows(&batch.project(columns)?, |row| deadlines[row] < line)?)?;
    keep_rows(batch, |row| deadlines[row] >= line)
}

pub struct Store {
    layout: Arc<Layout>,
    chunks: Vec<Chunk>,
    pub keys: KeyTable,
    /// For each key, its last row and how many are live.
    heads: Vec<(Place, u32)>,
    identities: KeyTable,
    last_twins: Vec<Place>,
    live: usize,
    dead: usize,
    column_bytes: usize,
}

impl Store {
    pub fn new(layout: Arc<Layout>) -> Self {
        let (keys, identities) = Default::default();
        let (chunks, heads, last_twins) = Default::default();
        Self { layout, chunks, keys, heads, identities, last_twins, live: 0, dead: 0, column_bytes: 0 }
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.layout.clone());
    }

    /// Adds rows, each with a number that is the caller's to use, and gives their places.
    pub fn insert(&mut self, batch: &RecordBatch, marks: impl Fn(usize) -> u32) -> Result<Vec<Place>> {
        let (layout, count) = (self.layout.clone(), batch.num_rows());
        if count == 0 {
            return Ok(Vec::new());
        }
        let rows = assemble(&layout.schema, batch.columns()[..layout.width()].to_vec(), count)?;
        let keys = self.keys.intern(&layout.keyer.keys(&rows)?);
        self.heads.resize(self.keys.id_limit(), (NOWHERE, 0));
        let mut chunk = self.chunk_with(&rows)?;
        let first = chunk.entries.len() as u32;
        let places: Vec<Place> =
            (first..first + count as u32).map(|row| Place { chunk: self.chunks.len() as u32, row }).collect();
        chunk.entries.extend(keys.iter().zip(&places).enumerate().map(|(row, (&key, &place))| {
            let (head, live) = &mut self.heads[key as usize];
            *live += 1;
            Entry { next: std::mem::replace(head, place), key, mark: marks(row), is_live: true }
        }));
        if let Some(identity) = &layout.identity {
            let ids = self.identities.intern(&identity.keys(&rows)?);
            self.last_twins.resize(self.identities.id_limit(), NOWHERE);
            let link = |(&id, &place): (&KeyId, &Place)| std::mem::replace(&mut self.last_twins[id as usize], place);
            chunk.twins.extend(ids.iter().zip(&places).map(link));
        }
        let least = |column: Option<usize>| {
            column.and_then(|column| instants(&rows, column).iter().copied().min()).unwrap_or(FOREVER)
        };
        chunk.deadline = chunk.deadline.min(least(layout.deadline));
        chunk.earliest = chunk.earliest.min(least(layout.time));
        self.column_bytes += weight(&chunk.rows);
        self.live += count;
        self.chunks.push(chunk);
        Ok(places)
    }

    /// Takes out the last chunk with these rows after its own, or makes a new one.
    fn chunk_with(&mut self, rows: &RecordBatch) -> Result<Chunk> {
        let Some(last) = self.chunks.pop_if(|last| last.entries.len() + rows.num_rows() <= SMALL_CHUNK) else {
            let (entries, twins) = Default::default();
            return Ok(Chunk { rows: compact(rows)?, entries, twins, deadline: FOREVER, earliest: FOREVER });
        };
        self.column_bytes -= weight(&last.rows);
        Ok(Chunk { rows: compact(&concat_batches(&self.layout.schema, [&last.rows, rows])?)?, ..last })
    }

    #[inline]
    fn entry(&mut self, place: Place) -> &mut Entry {
        &mut self.chunks[place.chunk as usize].entries[place.row as usize]
    }

    #[inline]
    pub fn mark(&mut self, place: Place) -> &mut u32 {
        &mut self.entry(place).mark
    }

    pub fn key(&self, place: Place) -> KeyId {
        self.chunks[place.chunk as usize].entries[place.row as usize].key
    }

    /// How many live rows have this key.
    pub fn count(&self, key: KeyId) -> u32 {
        self.heads.get(key as usize).map_or(0, |(_, live)| *live)
    }

    /// Adds the places of a key's last `most` live rows, the latest first.
    #[inline]
    pub fn rows_of(&mut self, key: KeyId, most: usize, places: &mut Vec<Place>) {
        let (mut before, mut place) = (None, self.heads.get(key as usize).map_or(NOWHERE, |(head, _)| *head));
        for _ in 0..most.min(self.count(key) as usize) {
            while !self.entry(place).is_live {
                place = self.entry(place).next;
            }
            *before.map_or(&mut self.heads[key as usize].0, |before: Place| {
                &mut self.chunks[before.chunk as usize].entries[before.row as usize].next
            }) = place;
            places.push(place);
            (before, place) = (Some(place), self.entry(place).next);
        }
    }

    /// Marks a live row as gone. It can be read until [`Store::tidy`].
    pub fn remove(&mut self, place: Place) {
        let entry = self.entry(place);
        entry.is_live = false;
        let key = entry.key;
        self.heads[key as usize].1 -= 1;
        self.live -= 1;
        self.dead += 1;
    }

    /// Finds a different live row equal to each of these, for the caller to remove.
    pub fn claim(&mut self, batch: &RecordBatch) -> Result<Vec<Place>> {
        let stray = || Error::internal("a retraction came for a row that never did");
        let ids = self.identities.find(&self.layout.identity.as_ref().ok_or_else(stray)?.keys(batch)?);
        let claim = |id: KeyId| {
            let last = self.last_twins.get_mut(id as usize)?;
            let chunk =
                self.chunks.get(last.chunk as usize).filter(|chunk| chunk.entries[last.row as usize].is_live)?;
            Some(std::mem::replace(last, chunk.twins[last.row as usize]))
        };
        ids.into_iter().map(claim).collect::<Option<_>>().ok_or_else(stray)
    }

    /// Removes the rows whose deadlines are before `line`, or all if that is [`FOREVER`], and gives their places.
    pub fn expire(&mut self, line: Micros) -> Vec<Place> {
        let mut expired = Vec::new();
        let Some(column) = self.layout.deadline else { return expired };
        for (chunk, number) in self.chunks.iter_mut().zip(0..).filter(|(chunk, _)| chunk.deadline < line) {
            let (deadlines, times) =
                (instants(&chunk.rows, column), self.layout.time.map(|time| instants(&chunk.rows, time)));
            (chunk.deadline, chunk.earliest) = (FOREVER, FOREVER);
            for (row, _) in chunk.entries.iter().enumerate().filter(|(_, entry)| entry.is_live) {
                if deadlines[row] < line {
                    expired.push(Place { chunk: number, row: row as u32 });
                } else {
                    chunk.deadline = chunk.deadline.min(deadlines[row]);
                    chunk.earliest = chunk.earliest.min(times.map_or(FOREVER, |times| times[row]));
                }
            }
        }
        expired.iter().for_each(|&place| self.remove(place));
        expired
    }

    /// The live rows whose marks are zero.
    pub fn unmarked(&self) -> Vec<Place> {
        let entries = self.chunks.iter().zip(0..).flat_map(|(chunk, number)| {
            chunk.entries.iter().zip(0..).map(move |(entry, row)| (entry, Place { chunk: number, row }))
        });
        entries.filter(|(entry, _)| entry.is_live && entry.mark == 0).map(|(_, place)| place).collect()
    }

    /// No live row's event time is before this.
    pub fn earliest(&self) -> Micros {
        self.chunks.iter().map(|chunk| chunk.earliest).min().unwrap_or(FOREVER)
    }

    /// A way to read the columns of these rows, whose cost does not depend on how many chunks there are.
    pub fn gather(&self, places: &[Place]) -> impl Fn(usize) -> Result<ArrayRef> + use<> {
        let (mut numbers, mut sources, mut last) = (hashbrown::HashMap::new(), Vec::new(), (NOWHERE.chunk, 0));
        let mut source = |chunk: u32| {
            if last.0 != chunk {
                let add = || {
                    sources.push(self.chunks[chunk as usize].rows.clone());
                    sources.len() - 1
                };
                last = (chunk, *numbers.entry(chunk).or_insert_with(add));
            }
            last.1
        };
        let places: Vec<(usize, usize)> =
            places.iter().map(|place| (source(place.chunk), place.row as usize)).collect();
        let schema = self.layout.schema.clone();
        move |column| {
            let arrays: Vec<&dyn Array> = sources.iter().map(|rows| rows.column(column).as_ref()).collect();
            Ok(if arrays.is_empty() {
                new_empty_array(schema.field(column).data_type())
            } else {
                interleave(&arrays, &places)?
            })
        }
    }

    /// All the columns of these rows.
    pub fn rows(&self, places: &[Place]) -> Result<RecordBatch> {
        let columns = (0..self.layout.width()).map(self.gather(places)).collect::<Result<_>>()?;
        assemble(&self.layout.schema, columns, places.len())
    }

    /// Gives back the memory of rows that are gone, if they are most of it.
    pub fn tidy(&mut self) -> Result<()> {
        if self.dead > self.live + SMALL_CHUNK {
            let chunks = std::mem::take(&mut self.chunks);
            self.clear();
            for chunk in chunks {
                let (rows, marks) = chunk.live_rows()?;
                self.insert(&rows, |row| marks[row])?;
            }
        }
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        let by_key = self.heads.len() * size_of::<(Place, u32)>() + self.last_twins.len() * 2 * size_of::<Place>();
        self.column_bytes
            + (self.live + self.dead) * size_of::<Entry>()
            + by_key
            + self.keys.bytes()
            + self.identities.bytes()
    }

    /// Gives the live rows, with their marks in a last column.
    pub fn save(&self, mut each: impl FnMut(RecordBatch) -> Result<()>) -> Result<()> {
        for chunk in &self.chunks {
            let (rows, marks) = chunk.live_rows()?;
            let names = self.layout.schema.fields().iter().map(|field| field.name().as_str()).chain([MARKS]);
            let marks: ArrayRef = Arc::new(UInt32Array::from(marks));
            if rows.num_rows() > 0 {
                each(hidden::batch(rows.num_rows(), names.zip(rows.columns().iter().cloned().chain([marks])))?)?;
            }
        }
        Ok(())
    }

    /// Takes up the rows of a saved batch whose keys this worker owns.
    pub fn restore(&mut self, batch: &RecordBatch, worker: Worker) -> Result<()> {
        let own = keep_own(batch, &self.layout.keyer.keys(batch)?, worker)?;
        let marks = hidden::column(&own, MARKS)?.as_primitive::<UInt32Type>();
        self.insert(&own, |row| marks.value(row)).map(drop)
    }
}

impl Chunk {
    fn live_rows(&self) -> Result<(RecordBatch, Vec<u32>)> {
        let marks = self.entries.iter().filter(|entry| entry.is_live).map(|entry| entry.mark).collect();
        Ok((keep_rows(&self.rows, |row| self.entries[row].is_live)?, marks))
    }
}
