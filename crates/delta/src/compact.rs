//! Joins a table's small files into larger ones.

use std::collections::BTreeMap;

use penstock_plan::Result;
use penstock_store::concurrently;
use serde_json::json;

use crate::actions::{DataFile, Entry};
use crate::features::{self, Intent};
use crate::history::difference;
use crate::log::{State, Table};
use crate::scan::Scan;
use crate::write::{FILE_BYTES, Files, Layout, Pending};

/// A stream joins files once a partition has this many of about one size, so that a row is copied only a few times
/// however long the stream runs.
const FAN_IN: u64 = 8;
/// Files below this size count as being of one size.
const TINY_BYTES: u64 = 32 << 10;
/// What the names of the new files start with. They are no one job's, so none sweeps them.
const LABEL: &str = "compacted";

/// What a compaction did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compaction {
    /// The version that it made.
    pub version: u64,
    /// How many small files it read.
    pub files_before: usize,
    /// How many files their rows are now in.
    pub files_after: usize,
}

/// Which small files are joined.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effort {
    /// Those that have piled up.
    Routine,
    All,
}

/// Joins the small files of each of a table's partitions, on so many threads. `None` if there are none to join.
pub fn compact(table: &str, threads: usize) -> Result<Option<Compaction>> {
    let table = Table::at(table)?;
    compact_from(&table, table.existing()?, Effort::All, threads)
}

/// Gives way, and does nothing, if another writer replaces one of the files meanwhile.
pub(crate) fn compact_from(table: &Table, start: State, effort: Effort, threads: usize) -> Result<Option<Compaction>> {
    features::check_writable(&table.location, &start, Intent::Rearrange)?;
    let bins = bins(table.files(&start)?, effort);
    if bins.is_empty() {
        return Ok(None);
    }
    let layout = Layout::new(&table.location, start.columns.stored()?, &start.metadata.partition_columns)?;
    let join = |bin: &Vec<DataFile>| {
        let mut files = Files::new(layout.clone(), LABEL.into());
        for file in bin {
            let mut scan = Scan::whole(&table.location, file, &layout.fields)?;
            while let Some(batch) = scan.next_batch()? {
                files.write(&batch)?;
            }
        }
        files.finish_durably()
    };
    let written = concurrently(&bins, threads, join)?;
    let (written, small): (Vec<&Pending>, _) = (written.iter().flatten().collect(), bins.concat());
    table.retry(|| {
        let Some(state) = table.latest(Some(&start))? else { return Ok(Some(None)) };
        if state.version() != start.version() && !difference(&small, &table.files(&state)?).is_empty() {
            return Ok(Some(None));
        }
        let mut entry = Entry::new("OPTIMIZE", json!({"auto": (effort == Effort::Routine).to_string()}), false);
        small.iter().for_each(|file| entry.remove(file));
        written.iter().for_each(|written| entry.add(&written.file));
        let Some(version) = table.try_append(Some(&state), entry, &written)? else { return Ok(None) };
        table.checkpoint_if_due(version, Some(&state));
        Ok(Some(Some(Compaction { version, files_before: small.len(), files_after: written.len() })))
    })
}

/// The groups of files that each become one, oldest first.
fn bins(files: Vec<DataFile>, effort: Effort) -> Vec<Vec<DataFile>> {
    let mut classes: BTreeMap<_, Vec<DataFile>> = BTreeMap::new();
    for file in files.into_iter().filter(|file| file.size < FILE_BYTES / 2) {
        let tier = (file.size / TINY_BYTES).checked_ilog(FAN_IN).filter(|_| effort == Effort::Routine);
        classes.entry((file.partition_values.clone(), tier)).or_default().push(file);
    }
    let mut bins: Vec<Vec<DataFile>> = Vec::new();
    for class in classes.into_values().filter(|class| effort == Effort::All || class.len() as u64 >= FAN_IN) {
        let mut room = 0;
        for file in class {
            if file.size >= room {
                room = FILE_BYTES;
                bins.push(Vec::new());
            }
            room -= file.size;
            bins.last_mut().into_iter().for_each(|bin| bin.push(file.clone()));
        }
    }
    bins.retain(|bin| bin.len() > 1);
    bins
}
