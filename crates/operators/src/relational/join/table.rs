//! A bounded input, by key.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, AsArray, Int64Array, RecordBatch};
use arrow::compute::{cast, concat_batches, max, min};
use arrow::datatypes::{DataType, Int64Type};
use parking_lot::Mutex;
use penstock_plan::{Error, Result};

use crate::keys::{KeyId, KeyTable, NO_KEY};
use crate::relational::narrow::{Keyer, slices};
use crate::relational::pile::weight;
use crate::relational::store::Layout;

/// What a table takes for each row, besides the row.
pub const BYTES_A_ROW: usize = 48;
/// Integers that fill at least one in this many of the places in their range are looked up by place.
const SPARSENESS: u64 = 12;

enum Index {
    Hashed(KeyTable),
    Dense { least: i64, ids: Vec<KeyId> },
}

pub struct Table {
    pub rows: RecordBatch,
    index: Index,
    /// Where each key's rows start in `grouped`. If no two rows share a key both are empty, and a key's id is its row.
    starts: Vec<u32>,
    grouped: Vec<u32>,
}

fn integers(keyer: &Keyer, batch: &RecordBatch) -> Result<Option<Int64Array>> {
    match keyer.columns[..] {
        [only] if matches!(batch.column(only).data_type(), DataType::Int64 | DataType::Int32) => {
            Ok(Some(cast(batch.column(only), &DataType::Int64)?.as_primitive::<Int64Type>().clone()))
        }
        _ => Ok(None),
    }
}

/// An index of the rows' keys, and each row's id in it. Ids are given in the order that keys are first met.
fn index(keyer: &Keyer, rows: &RecordBatch) -> Result<(Index, Vec<KeyId>)> {
    if let Some(keys) = integers(keyer, rows)?.filter(|keys| keys.null_count() == 0)
        && let Some((least, greatest)) = min(&keys).zip(max(&keys))
        && greatest.abs_diff(least) < (SPARSENESS * keys.len() as u64).max(1 << 14)
    {
        let (mut ids, mut count) = (vec![NO_KEY; greatest.abs_diff(least) as usize + 1], 0);
        let mut intern = |key: &i64| {
            let id = &mut ids[key.abs_diff(least) as usize];
            if *id == NO_KEY {
                (*id, count) = (count, count + 1);
            }
            *id
        };
        let of_rows = keys.values().iter().map(&mut intern).collect();
        return Ok((Index::Dense { least, ids }, of_rows));
    }
    let (mut table, mut of_rows) = (KeyTable::default(), Vec::with_capacity(rows.num_rows()));
    for slice in slices(rows) {
        of_rows.extend(table.intern(&keyer.keys(&slice)?));
    }
    Ok((Index::Hashed(table), of_rows))
}

impl Table {
    pub fn new(layout: &Layout, batches: Vec<RecordBatch>) -> Result<Self> {
        if batches.iter().map(RecordBatch::num_rows).sum::<usize>() >= NO_KEY as usize {
            return Err(
                Error::data("one worker's share of a join has over four billion rows").with_help("lower `--memory`")
            );
        }
        let rows = concat_batches(&layout.schema, &batches)?;
        drop(batches);
        let (index, ids) = index(&layout.keyer, &rows)?;
        let (mut starts, mut grouped) = (Vec::new(), Vec::new());
        if let Some(&last) = ids.iter().max().filter(|&&last| last as usize + 1 < ids.len()) {
            starts = vec![0; last as usize + 2];
            ids.iter().for_each(|&id| starts[id as usize] += 1);
            (1..starts.len()).for_each(|id| starts[id] += starts[id - 1]);
            grouped = vec![0; ids.len()];
            for (row, &id) in ids.iter().enumerate().rev() {
                starts[id as usize] -= 1;
                grouped[starts[id as usize] as usize] = row as u32;
            }
        }
        Ok(Self { rows, index, starts, grouped })
    }

    /// The id of each row's key, or [`NO_KEY`].
    pub fn find(&self, keyer: &Keyer, batch: &RecordBatch) -> Result<Vec<KeyId>> {
        Ok(match &self.index {
            Index::Hashed(table) => table.find(&keyer.keys(batch)?),
            Index::Dense { least, ids } => {
                let keys = integers(keyer, batch)?.ok_or_else(|| Error::internal("a join's keys differ in type"))?;
                let id = |key: &i64| ids.get(key.wrapping_sub(*least) as usize).copied().unwrap_or(NO_KEY);
                let mut found: Vec<KeyId> = keys.values().iter().map(id).collect();
                keys.nulls()
                    .iter()
                    .for_each(|nulls| (!nulls.inner()).set_indices().for_each(|row| found[row] = NO_KEY));
                found
            }
        })
    }

    pub fn is_unique(&self) -> bool {
        self.starts.is_empty()
    }

    /// The rows that have a key.
    #[inline]
    pub fn rows_of<'a>(&'a self, id: &'a KeyId) -> &'a [u32] {
        match *id {
            NO_KEY => &[],
            _ if self.is_unique() => std::slice::from_ref(id),
            id => &self.grouped[self.starts[id as usize] as usize..self.starts[id as usize + 1] as usize],
        }
    }

    pub fn bytes(&self) -> usize {
        weight(&self.rows) + BYTES_A_ROW * self.rows.num_rows()
    }
}

/// Where one host's workers leave their finished tables for each other to read.
///
/// A row whose key's table is here is joined by the worker that read it. So the rows of a hot key are spread as evenly
/// as the input is, and nothing has to find out which keys are hot.
#[derive(Default)]
pub struct Shelf(Mutex<Shelved>);

#[derive(Default)]
struct Shelved {
    tables: HashMap<usize, Arc<Table>>,
    readers: usize,
}

impl Shelf {
    pub fn put(&self, owner: usize, table: Arc<Table>) {
        self.0.lock().tables.insert(owner, table);
    }

    pub fn get(&self, owner: usize) -> Option<Arc<Table>> {
        self.0.lock().tables.get(&owner).cloned()
    }

    pub fn enter(&self) {
        self.0.lock().readers += 1;
    }

    /// The last reader to leave frees the tables.
    pub fn leave(&self) {
        let mut shelved = self.0.lock();
        shelved.readers -= 1;
        if shelved.readers == 0 {
            shelved.tables.clear();
        }
    }
}
