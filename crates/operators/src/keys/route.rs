//! Which worker a key belongs to. Keys hash into fixed groups, and each worker has a range of those.

use arrow::array::{RecordBatch, UInt32Array};
use penstock_plan::{Output, Result, Worker};

use super::packed::{Keys, Seeds};
use crate::select::take_rows;

const KEY_GROUPS: usize = 256;

/// The hash is part of the format of checkpoints, which give each worker only the state of the key groups near its own.
fn rows_by(keys: &Keys, count: usize, pick: impl Fn(u64) -> usize) -> Vec<Vec<u32>> {
    let picks = keys.hashes(Seeds::FIXED, |hash| pick(hash) as u32);
    let mut shares: Vec<Vec<u32>> = (0..count).map(|_| Vec::with_capacity(picks.len() * 5 / 4 / count)).collect();
    picks.iter().zip(0..).for_each(|(&pick, row)| shares[pick as usize].push(row));
    shares
}

/// The places of the keys that each worker owns.
pub fn rows_by_owner(keys: &Keys, workers: usize) -> Vec<Vec<u32>> {
    rows_by(keys, workers, |hash| (hash >> 56) as usize * workers / KEY_GROUPS)
}

/// Splits one worker's rows into `count` parts by key, at most 256, in another way at each `level` up to 6.
pub fn rows_by_part(keys: &Keys, level: u32, count: usize) -> Vec<Vec<u32>> {
    rows_by(keys, count, |hash| usize::from((hash >> (8 * level)) as u8) * count / 256)
}

/// Emits each row of `batch` to the worker that owns its key.
pub fn scatter(
    batch: RecordBatch,
    keys: impl FnOnce(&RecordBatch) -> Result<Keys>,
    workers: usize,
    output: &mut dyn Output,
) -> Result<()> {
    if workers == 1 {
        return output.emit(0, batch);
    }
    for (worker, rows) in rows_by_owner(&keys(&batch)?, workers).into_iter().enumerate() {
        match rows.len() {
            0 => {}
            all if all == batch.num_rows() => return output.emit(worker, batch),
            _ => output.emit(worker, take_rows(&batch, &UInt32Array::from(rows))?)?,
        }
    }
    Ok(())
}

/// The rows of `batch` whose keys `worker` owns.
pub fn keep_own(batch: &RecordBatch, keys: &Keys, worker: Worker) -> Result<RecordBatch> {
    take_rows(batch, &UInt32Array::from(rows_by_owner(keys, worker.count).swap_remove(worker.index)))
}
