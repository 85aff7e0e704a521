//! Files that appear at a commit.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread;

use penstock_model::{Micros, time};
use penstock_plan::{Error, Flow, Result, Staged};

use super::commit::Commit;
use super::destination::{Address, Destination, SharedContainer, lock};
use super::format::Format;
use super::naming::ShardNames;
use super::storage::Storage;

pub(super) struct Shards {
    state: Mutex<State>,
    storage: Box<dyn Storage>,
    names: ShardNames,
    format: Arc<Format>,
    /// Each commit adds files under new names. Otherwise the one commit replaces the earlier shards.
    rolls: bool,
    /// Nothing is created until a row comes.
    lazy: bool,
    /// Tells this sink's rolled files from those that another commits in the same microsecond.
    run: u32,
}

#[derive(Default)]
struct State {
    unfinished: BTreeMap<Address, SharedContainer>,
    /// When files were last staged.
    stamp: Option<Micros>,
}

/// How many files are synced at once. A file system serves syncs that wait together with one flush of the disk.
const CONCURRENT_SYNCS: usize = 32;

type Named = Vec<(String, SharedContainer)>;

impl Shards {
    pub fn new(
        storage: Box<dyn Storage>,
        names: ShardNames,
        format: Arc<Format>,
        job: Flow,
        keep_earlier: bool,
    ) -> Self {
        let (rolls, run) = (keep_earlier || job == Flow::Unbounded, RandomState::new().hash_one(()) as u32);
        Self { state: Mutex::default(), storage, names, format, rolls, lazy: keep_earlier, run }
    }

    fn begin(&self) -> Result<SharedContainer> {
        let label = self.storage.locate(self.names.prefix()).display().to_string();
        Ok(Arc::new(Mutex::new(self.format.begin(self.storage.upload()?, label)?)))
    }

    /// Takes the files that no writer holds any more.
    fn take_rolled(&self) -> Result<Named> {
        let mut state = lock(&self.state)?;
        let ready: Vec<_> = state.unfinished.extract_if(.., |_, shard| Arc::strong_count(shard) == 1).collect();
        let mut named = Vec::new();
        for group in ready.chunk_by(|(one, _), (next, _)| (one.interval, one.window) == (next.interval, next.window)) {
            let stamp = time::now().max(state.stamp.map_or(0, |last| last + 1));
            state.stamp = Some(stamp);
            for (index, (address, shard)) in group.iter().enumerate() {
                named.push((self.names.rolled(address.window, stamp, self.run, index, group.len()), shard.clone()));
            }
        }
        Ok(named)
    }

    /// Takes all of a bounded job's files, with empty ones to make up their number.
    fn take_all(&self) -> Result<Named> {
        let mut state = lock(&self.state)?;
        if state.stamp.replace(time::now()).is_some()
            || state.unfinished.values().any(|shard| Arc::strong_count(shard) > 1)
        {
            return Err(Error::internal(
                "a bounded job's files were staged twice, or before their writers had flushed",
            ));
        }
        let mut shards: Vec<_> = std::mem::take(&mut state.unfinished).into_values().collect();
        if !shards.is_empty() || self.format.has_empty_file() {
            while shards.len() < self.names.count().unwrap_or(1) {
                shards.push(self.begin()?);
            }
        }
        let count = shards.len();
        Ok(shards.into_iter().enumerate().map(|(index, shard)| (self.names.shard(index, count), shard)).collect())
    }

    fn outdated(&self, new: &Named) -> Result<Vec<String>> {
        self.storage.prepare()?;
        let new: HashSet<&String> = new.iter().map(|(name, _)| name).collect();
        let mut earlier = self.names.earlier_shards(&self.storage.list()?);
        earlier.retain(|name| !new.contains(name));
        Ok(earlier)
    }
}

/// Waits until closed files are durable, and gives each one's ticket and name.
fn finish_all(shards: &[(String, SharedContainer)]) -> Result<Vec<(String, String)>> {
    let finish = |share: &[(String, SharedContainer)]| -> Result<Vec<_>> {
        share.iter().map(|(name, shard)| Ok((lock(shard)?.finish()?, name.clone()))).collect()
    };
    thread::scope(|scope| {
        let mut shares = shards.chunks(shards.len().div_ceil(CONCURRENT_SYNCS).max(1));
        let own = shares.next().unwrap_or_default();
        let start = |share| thread::Builder::new().spawn_scoped(scope, move || finish(share));
        let others = shares.map(start).collect::<Result<Vec<_>, _>>();
        let mut finished = finish(own)?;
        for other in others.map_err(|cause| Error::io("start a thread", &cause))? {
            finished.extend(other.join().map_err(|_| Error::internal("a thread that synced files failed"))??);
        }
        Ok(finished)
    })
}

impl Destination for Shards {
    fn open(&self) -> Result<()> {
        if self.lazy {
            return Ok(());
        }
        self.storage.prepare()?;
        let sample = if self.rolls { self.names.rolled(None, 0, self.run, 0, 1) } else { self.names.shard(0, 1) };
        self.storage.check_name(&sample)
    }

    fn shard_count(&self) -> Option<usize> {
        self.names.count()
    }

    fn container(&self, mut address: Address) -> Result<SharedContainer> {
        if !self.rolls {
            address.interval = 0;
        }
        Ok(match lock(&self.state)?.unfinished.entry(address) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(self.begin()?).clone(),
        })
    }

    fn stage(&self) -> Result<Staged> {
        let shards = if self.rolls { self.take_rolled()? } else { self.take_all()? };
        let removed = if self.rolls { Vec::new() } else { self.outdated(&shards)? };
        // All are on their way to the disk before the first is waited for.
        for (name, shard) in &shards {
            self.storage.check_name(name)?;
            lock(shard)?.close()?;
        }
        Ok(Commit { published: finish_all(&shards)?, removed }.into())
    }

    fn commit(&self, staged: Staged) -> Result<()> {
        Commit::try_from(staged)?.apply(&*self.storage)
    }

    fn replaces(&self, file: &Path) -> bool {
        !self.rolls && self.storage.names_of(file).iter().any(|name| self.names.could_be_shard(name))
    }

    fn first_file(&self) -> Option<PathBuf> {
        (!self.rolls).then(|| self.storage.locate(&self.names.shard(0, 1)))
    }
}
