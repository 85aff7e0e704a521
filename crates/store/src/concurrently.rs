//! Spreads blocking work on files over threads.

use std::thread;

use parking_lot::Mutex;
use penstock_plan::{Error, Result};

/// Does `work` for each item on up to so many threads, this one among them, and gives the results in the items' order.
/// After a failure no more items are begun.
pub fn concurrently<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    threads: usize,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let items: Vec<T> = items.into_iter().collect();
    let (threads, queue) = (threads.min(items.len()), Mutex::new(items.into_iter().enumerate()));
    let share = || -> Result<Vec<(usize, R)>> {
        let done = std::iter::from_fn(|| queue.lock().next()).map(|(place, item)| Ok((place, work(item)?)));
        done.collect::<Result<_>>().inspect_err(|_| queue.lock().by_ref().for_each(drop))
    };
    thread::scope(|scope| {
        // The share of a thread that can't be started falls to the others.
        let others: Vec<_> = (1..threads).flat_map(|_| thread::Builder::new().spawn_scoped(scope, share)).collect();
        let shares: Vec<_> = [Ok(share())].into_iter().chain(others.into_iter().map(|other| other.join())).collect();
        let mut results = Vec::new();
        for share in shares {
            results.extend(share.map_err(|_| Error::internal("a thread crashed while it worked on files"))??);
        }
        results.sort_unstable_by_key(|(place, _)| *place);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    })
}
