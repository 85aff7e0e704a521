//! Works out which rows an upsert leaves, from a small record of each.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::BooleanArray;
use arrow::buffer::BooleanBuffer;
use foldhash::{HashMap, HashMapExt};
use parking_lot::Mutex;
use penstock_plan::{Error, Result};
use penstock_store::concurrently;

/// How many records a bucket should have, which is what a thread sorts at a time.
const BUCKET_RECORDS: u64 = if cfg!(test) { 16 } else { 1 << 17 };
/// How many records stay in memory, over all buckets.
const HELD_RECORDS: usize = if cfg!(test) { 32 } else { 1 << 20 };
const WORDS: usize = 7;
const RECORD_BYTES: usize = WORDS * 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// A row that the table has.
    Stored,
    Write,
    Retraction,
}

#[derive(Clone, Copy)]
pub struct Record {
    pub key: [u64; 2],
    pub role: Role,
    pub major: u64,
    pub minor: u64,
    /// A hash of the whole row, or zero if nothing depends on it.
    pub value: u64,
    pub file: u32,
    pub row: u32,
}

impl Record {
    fn rank(&self) -> impl Ord + use<> {
        (self.major, self.minor, self.value, self.file, self.row)
    }

    fn encode(&self) -> [[u8; 8]; WORDS] {
        let place = u64::from(self.file) << 32 | u64::from(self.row);
        [self.key[0], self.key[1], self.role as u64, self.major, self.minor, self.value, place].map(u64::to_le_bytes)
    }

    fn decode(words: &[[u8; 8]; WORDS]) -> Self {
        let [high, low, role, major, minor, value, place] = words.map(u64::from_le_bytes);
        let role = [Role::Stored, Role::Write, Role::Retraction][role as usize % 3];
        Self { key: [high, low], role, major, minor, value, file: (place >> 32) as u32, row: place as u32 }
    }
}

/// Drops the writes that others among them replace, so that one busy key can't swell its bucket.
pub fn last_of_each_key(writes: Vec<Record>) -> Vec<Record> {
    let (mut places, mut kept) = (HashMap::with_capacity(writes.len()), Vec::with_capacity(writes.len()));
    for write in writes {
        let place = *places.entry(write.key).or_insert(kept.len());
        match kept.get_mut(place) {
            None => kept.push(write),
            Some(last) if last.rank() < write.rank() => *last = write,
            Some(_) => {}
        }
    }
    kept
}

/// A bit for each row of a file.
pub struct Marks(Vec<AtomicU64>);

impl Marks {
    pub fn new(rows: u64) -> Self {
        Self((0..rows.div_ceil(64)).map(|_| AtomicU64::new(0)).collect())
    }

    fn set(&self, row: u32) {
        self.0[row as usize / 64].fetch_or(1 << (row % 64), Ordering::Relaxed);
    }

    pub fn any(&self) -> bool {
        self.0.iter().any(|word| word.load(Ordering::Relaxed) != 0)
    }

    /// Which of some rows are marked, or else which are not.
    pub fn select(&self, first: u64, rows: usize, marked: bool) -> BooleanArray {
        let is_set = |row: usize| self.0[row / 64].load(Ordering::Relaxed) >> (row % 64) & 1 == 1;
        BooleanBuffer::collect_bool(rows, |row| is_set(first as usize + row) == marked).into()
    }
}

/// Records, divided by key. Those that outgrow memory go to one temporary file.
pub struct Buckets(Mutex<Shelves>);

struct Shelves {
    buckets: Vec<Bucket>,
    held: usize,
    spill: Option<File>,
}

#[derive(Default)]
struct Bucket {
    held: Vec<Record>,
    spilled: Vec<Range<u64>>,
}

fn spill_error(cause: io::Error) -> Error {
    Error::io(format_args!("keep an upsert's keys in {}", std::env::temp_dir().display()), &cause)
}

impl Buckets {
    /// Makes room for about so many records.
    pub fn new(records: u64) -> Self {
        let count = records.div_ceil(BUCKET_RECORDS).clamp(1, HELD_RECORDS as u64 / 8);
        Self(Mutex::new(Shelves { buckets: (0..count).map(|_| Bucket::default()).collect(), held: 0, spill: None }))
    }

    pub fn add(&self, records: Vec<Record>) -> Result<()> {
        let shelves = &mut *self.0.lock();
        let count = shelves.buckets.len() as u64;
        shelves.held += records.len();
        records
            .into_iter()
            .for_each(|record| shelves.buckets[(((record.key[1] >> 32) * count) >> 32) as usize].held.push(record));
        if shelves.held >= HELD_RECORDS { shelves.spill().map_err(spill_error) } else { Ok(()) }
    }

    /// Marks the writes that win, and the stored rows that lose.
    pub fn resolve(self, marks: &[Marks], threads: usize) -> Result<()> {
        let Shelves { buckets, spill, .. } = self.0.into_inner();
        let spill = Mutex::new(spill);
        let resolve = |Bucket { held: mut records, spilled }| {
            let mut bytes = Vec::new();
            for range in spilled {
                bytes.resize((range.end - range.start) as usize, 0);
                if let Some(file) = &mut *spill.lock() {
                    file.seek(SeekFrom::Start(range.start))
                        .and_then(|_| file.read_exact(&mut bytes))
                        .map_err(spill_error)?;
                }
                records.extend(bytes.as_chunks().0.as_chunks().0.iter().map(Record::decode));
            }
            let mut order: Vec<(u64, u32)> = records.iter().map(|record| record.key[0]).zip(0..).collect();
            order.sort_unstable_by_key(|(half, _)| *half);
            let mut alike = Vec::new();
            for run in order.chunk_by(|one, other| one.0 == other.0) {
                alike.clear();
                alike.extend(run.iter().map(|(_, place)| records[*place as usize]));
                alike.sort_unstable_by_key(|record| {
                    (record.key, record.role != Role::Stored, record.major, record.value)
                });
                for of_key in alike.chunk_by(|one, other| one.key == other.key) {
                    settle(of_key, |record| marks[record.file as usize].set(record.row));
                }
            }
            Ok(())
        };
        concurrently(buckets, threads, resolve).map(drop)
    }
}

impl Shelves {
    fn spill(&mut self) -> io::Result<()> {
        let file = self.spill.take().map_or_else(tempfile::tempfile, Ok)?;
        let (file, mut words) = (self.spill.insert(file), Vec::new());
        let mut end = file.stream_position()?;
        for bucket in self.buckets.iter_mut().filter(|bucket| !bucket.held.is_empty()) {
            words.clear();
            words.extend(std::mem::take(&mut bucket.held).iter().map(Record::encode));
            file.write_all(words.as_flattened().as_flattened())?;
            bucket.spilled.push(end..end + (words.len() * RECORD_BYTES) as u64);
            end += (words.len() * RECORD_BYTES) as u64;
        }
        self.held = 0;
        Ok(())
    }
}

/// Applies one key's changes. The records are its stored rows, and then its changes by major rank and value.
fn settle(records: &[Record], mut mark: impl FnMut(&Record)) {
    let (stored, changes) = records.split_at(records.partition_point(|record| record.role == Role::Stored));
    let (mut current, mut is_replaced): (Option<&Record>, _) = (None, false);
    for at_once in changes.chunk_by(|one, other| one.major == other.major) {
        let mut winner = None;
        for equal in at_once.chunk_by(|one, other| one.value == other.value) {
            let writes = equal.iter().filter(|record| record.role == Role::Write);
            match (2 * writes.clone().count()).cmp(&equal.len()) {
                std::cmp::Ordering::Greater => winner = writes.chain(winner).max_by_key(|write| write.rank()),
                std::cmp::Ordering::Equal => {}
                std::cmp::Ordering::Less => {
                    current = current.filter(|current| current.value != equal[0].value);
                    let first = stored.partition_point(|row| row.value < equal[0].value);
                    stored[first..].iter().take_while(|row| row.value == equal[0].value).for_each(&mut mark);
                }
            }
        }
        (current, is_replaced) = (winner.or(current), is_replaced || winner.is_some());
    }
    stored.iter().filter(|_| is_replaced).chain(current).for_each(mark);
}
