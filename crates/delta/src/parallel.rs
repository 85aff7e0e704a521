//! Spreads the work of a commit over threads.

use std::sync::{Mutex, PoisonError};
use std::thread;

use penstock_plan::{Error, Result};

/// Does `work` for each item on up to so many threads, and gives the results in the items' order.
pub fn map<T: Send, R: Send>(items: Vec<T>, threads: usize, work: impl Fn(T) -> Result<R> + Sync) -> Result<Vec<R>> {
    let threads = threads.min(items.len());
    if threads <= 1 {
        return items.into_iter().map(work).collect();
    }
    let queue = Mutex::new(items.into_iter().enumerate());
    let rest = || queue.lock().unwrap_or_else(PoisonError::into_inner);
    let share = || -> Result<Vec<(usize, R)>> {
        let done = std::iter::from_fn(|| rest().next()).map(|(place, item)| Ok((place, work(item)?)));
        done.collect::<Result<_>>().inspect_err(|_| rest().by_ref().for_each(drop))
    };
    let shares: Vec<_> = thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|_| scope.spawn(share)).collect();
        running.into_iter().map(|thread| thread.join()).collect()
    });
    let mut results = Vec::new();
    for share in shares {
        results.extend(share.map_err(|_| Error::internal("a thread crashed while writing a table"))??);
    }
    results.sort_unstable_by_key(|(place, _)| *place);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}
