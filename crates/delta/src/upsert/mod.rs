//! Merges changes by key with a table's files.
//!
//! Workers write the changes as they come, each with its rank (`ranking`), so rows of one key need not meet before
//! the commit. The commit finds the files that may hold the keys (`prune`), boils each of their rows and each change
//! down to a small record, and works out which rows are left (`resolve`). It then copies those of the files that lose
//! any. Memory holds a bit for each row, and a bounded number of records.

mod prune;
mod ranking;
mod resolve;

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{AsArray, Int8Array, RecordBatch, Scalar};
use arrow::compute::kernels::numeric::add;
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::{Fields, UInt64Type};
use arrow::row::{RowConverter, Rows, SortField};
use foldhash::HashSet;
use foldhash::quality::{FixedState, RandomState};
use penstock_plan::{Error, Result, hidden};
use penstock_store::concurrently;

use ranking::{MAJOR, MINOR, RETRACTION, TIEBREAK};
pub use ranking::{change_columns, change_fields};
use resolve::{Buckets, Marks, Record, Role};

use crate::actions::DataFile;
use crate::history::difference;
use crate::location::Location;
use crate::scan::Scan;
use crate::write::{Files, Layout, Pending, Statistics};

/// Up to this many changes, the table's rows are checked against their keys before they become records.
const MOST_KEYS_HELD: u64 = 1 << 20;

/// One commit's changes.
pub struct Upsert<'a> {
    pub location: &'a Arc<Location>,
    /// That of the whole table.
    pub layout: Arc<Layout>,
    /// The columns that the changes have.
    pub fields: Fields,
    pub key: &'a [String],
    pub changes: &'a [&'a DataFile],
    /// What the names of the new files start with.
    pub label: String,
    pub threads: usize,
}

/// What an upsert does to a table's files.
pub struct Merge {
    pub removed: Vec<DataFile>,
    pub added: Vec<Pending>,
    /// The files that the table had.
    seen: Vec<DataFile>,
}

/// Turns rows into records.
struct Digester {
    key: Fields,
    /// A key is known by 128 bits of hash, under seeds that the data's author can't know.
    seeds: [RandomState; 2],
    /// The columns that tell two rows of a key apart, if anything depends on that.
    values: Option<Fields>,
}

impl Upsert<'_> {
    /// Merges the changes with `present`, unless an `earlier` merge with other files comes to the same.
    pub fn merge(&self, present: Vec<DataFile>, earlier: Option<Merge>) -> Result<Merge> {
        let key: Fields = self.fields.iter().filter(|field| self.key.contains(field.name())).cloned().collect();
        if let Some(earlier) = earlier.filter(|earlier| difference(&earlier.seen, &present).is_empty())
            && prune::candidates(self.location, &key, self.changes, difference(&present, &earlier.seen))?.is_empty()
        {
            return Ok(Merge { seen: present, ..earlier });
        }
        let stored = prune::candidates(self.location, &key, self.changes, present.iter().collect())?;
        let marks = self.resolve(key, &stored)?;
        let files = self.changes.iter().chain(&stored).zip(marks).enumerate();
        let work: Vec<_> = files.filter(|(_, (_, marks))| marks.any()).collect();
        let removed = work.iter().filter(|(place, _)| *place >= self.changes.len());
        let removed = removed.map(|(_, (file, _))| (**file).clone()).collect();
        let copy =
            |(place, (file, marks)): (usize, (&&DataFile, Marks))| self.copy(file, &marks, place < self.changes.len());
        let added = concurrently(work, self.threads, copy)?.into_iter().flatten().collect();
        Ok(Merge { removed, added, seen: present })
    }

    /// Marks the changes that win, and then the `stored` rows that lose.
    fn resolve(&self, key: Fields, stored: &[&DataFile]) -> Result<Vec<Marks>> {
        let (rows, needs_values) = self.survey()?;
        let digester =
            Digester { key, seeds: Default::default(), values: needs_values.retractions.then(|| self.fields.clone()) };
        let of_changes = Digester {
            values: needs_values.any().then(|| self.fields.clone()),
            key: digester.key.clone(),
            seeds: digester.seeds.clone(),
        };
        let is_few = rows <= MOST_KEYS_HELD;
        let buckets = Buckets::new(
            rows + if is_few {
                0
            } else {
                stored.iter().map(|file| Statistics::of(file).rows().unwrap_or(file.size)).sum()
            },
        );
        let read_changes = |(file, place): (&&DataFile, u32)| {
            let mut keys = Vec::new();
            let rows = self.each_batch(file, &of_changes.columns(&ranking::fields()), |batch, first_row| {
                let mut records = of_changes.records(batch, place, first_row)?;
                rank(&mut records, batch)?;
                keys.extend(records.iter().map(|record| record.key).take_while(|_| is_few && !stored.is_empty()));
                buckets.add(if needs_values.retractions { records } else { resolve::last_of_each_key(records) })
            })?;
            Ok((Marks::new(rows), keys))
        };
        let read = concurrently(self.changes.iter().zip(0..), self.threads, read_changes)?;
        let (mut marks, keys): (Vec<Marks>, Vec<_>) = read.into_iter().unzip();
        let keys: HashSet<_> = keys.into_iter().flatten().collect();
        let read_stored = |(file, place): (&&DataFile, u32)| {
            let rows = self.each_batch(file, &digester.columns(&Fields::empty()), |batch, first_row| {
                let mut records = digester.records(batch, place, first_row)?;
                records.retain(|record| !is_few || keys.contains(&record.key));
                buckets.add(records)
            });
            rows.map(Marks::new)
        };
        marks.extend(concurrently(stored.iter().zip(marks.len() as u32..), self.threads, read_stored)?);
        buckets.resolve(&marks, self.threads)?;
        Ok(marks)
    }

    /// Counts the changes, and finds out whether their values matter.
    fn survey(&self) -> Result<(u64, Needs)> {
        let (mut rows, mut needs) = (0, Needs::default());
        let flags: Fields = ranking::fields()
            .iter()
            .filter(|field| [RETRACTION, TIEBREAK].contains(&field.name().as_str()))
            .cloned()
            .collect();
        for file in self.changes {
            rows += self.each_batch(file, &flags, |batch, _| {
                needs.retractions |= hidden::column(batch, RETRACTION)?.as_boolean().has_true();
                needs.ties |= hidden::column(batch, TIEBREAK)?.as_boolean().has_true();
                Ok(())
            })?;
        }
        Ok((rows, needs))
    }

    /// Gives `each` the batches of a file, with the number of the first row. Gives the number of rows.
    fn each_batch(
        &self,
        file: &DataFile,
        fields: &Fields,
        mut each: impl FnMut(&RecordBatch, u64) -> Result<()>,
    ) -> Result<u64> {
        let mut scan = Scan::whole(self.location, file, fields)?;
        while let Some(batch) = scan.next_batch()? {
            each(&batch, scan.next_row - batch.num_rows() as u64)?;
        }
        Ok(scan.next_row)
    }

    /// Copies a file's rows that are marked, or else those that are not.
    fn copy(&self, file: &DataFile, marks: &Marks, marked: bool) -> Result<Vec<Pending>> {
        let mut files = Files::new(self.layout.clone(), self.label.clone());
        self.each_batch(file, &self.layout.fields, |batch, first_row| {
            files.write(&filter_record_batch(batch, &marks.select(first_row, batch.num_rows(), marked))?)
        })?;
        files.finish_durably()
    }
}

/// Why rows' values have to be compared.
#[derive(Clone, Copy, Default)]
struct Needs {
    retractions: bool,
    ties: bool,
}

impl Needs {
    fn any(self) -> bool {
        self.retractions || self.ties
    }
}

impl Digester {
    fn columns(&self, more: &Fields) -> Fields {
        self.values.as_ref().unwrap_or(&self.key).iter().chain(more).cloned().collect()
    }

    /// The records of rows that the table has.
    fn records(&self, batch: &RecordBatch, file: u32, first_row: u64) -> Result<Vec<Record>> {
        let too_long = |_| Error::data("a file of the table has over 4 billion rows");
        let rows = u32::try_from(first_row).map_err(too_long)?
            ..u32::try_from(first_row + batch.num_rows() as u64).map_err(too_long)?;
        let record = |(key, row): (arrow::row::Row, u32)| {
            let key = [0, 1].map(|half| self.seeds[half].hash_one(key.data()));
            Record { key, role: Role::Stored, major: 0, value: 0, minor: 0, file, row }
        };
        let mut records: Vec<Record> = as_bytes(batch, &self.key)?.iter().zip(rows).map(record).collect();
        if let Some(fields) = &self.values {
            // A fixed seed, so that a tie comes out the same in every run.
            let values = as_bytes(batch, fields)?;
            records
                .iter_mut()
                .zip(&values)
                .for_each(|(record, row)| record.value = FixedState::default().hash_one(row.data()));
        }
        Ok(records)
    }
}

/// Makes records those of changes.
fn rank(records: &mut [Record], batch: &RecordBatch) -> Result<()> {
    let numbers = |name| hidden::column(batch, name).map(|column| column.as_primitive::<UInt64Type>().values());
    let (major, minor, retracts) = (numbers(MAJOR)?, numbers(MINOR)?, hidden::column(batch, RETRACTION)?.as_boolean());
    for (row, record) in records.iter_mut().enumerate() {
        (record.major, record.minor) = (major[row], minor[row]);
        record.role = if retracts.value(row) { Role::Retraction } else { Role::Write };
    }
    Ok(())
}

fn converter(fields: &Fields) -> Result<RowConverter> {
    Ok(RowConverter::new(fields.iter().map(|field| SortField::new(field.data_type().clone())).collect())?)
}

fn as_bytes(batch: &RecordBatch, fields: &Fields) -> Result<Rows> {
    let columns = fields.iter().map(|field| match hidden::column(batch, field.name())? {
        // Adding zero makes `-0.0` the same as `0.0`.
        floats if floats.data_type().is_floating() => {
            Ok(add(floats, &Scalar::new(cast(&Int8Array::from(vec![0]), floats.data_type())?))?)
        }
        other => Ok(other.clone()),
    });
    Ok(converter(fields)?.convert_columns(&columns.collect::<Result<Vec<_>>>()?)?)
}
