//! Files that appear at a commit.

use std::collections::BTreeMap;
use std::collections::btree_map;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use penstock_model::{Micros, time};
use penstock_plan::{Attempt, Commit, Demand, Error, Flow, Result, Shape, Sink, Staged, Worker, Writer, stored};
use penstock_store::concurrently;

use super::WriteOptions;
use super::commit::{Replacement, publish};
use super::container::failure;
use super::destination::{Address, Destination, SharedContainer, lock};
use super::format::Format;
use super::naming::ShardNames;
use super::staged::{Entries, Entry, Journal, Part, Rolled, changed, missing, unshared};
use super::storage::{self, Owner, Purpose, Storage};
use super::windows::WindowSource;
use super::writer::FileWriter;

pub(super) struct Shards {
    /// As the pipeline gives it.
    path: String,
    demand: Demand,
    windows: Option<WindowSource>,
    state: Arc<Mutex<State>>,
    storage: Arc<dyn Storage>,
    folder: String,
    names: ShardNames,
    format: Arc<Format>,
    /// Each commit adds files under new names. Otherwise the one commit replaces the earlier shards.
    rolls: bool,
    /// Nothing is created until a row comes.
    lazy: bool,
    /// Each worker's rows come after those of the worker before, so they are not dealt round the shards.
    sorted: bool,
    /// Tells this sink's rolled files from those that another sink, host or run names in the same microsecond.
    run: u32,
}

#[derive(Default)]
struct State {
    /// The files that writers append to.
    open: BTreeMap<Address, SharedContainer>,
    sealed: Vec<Sealed>,
    /// The time in the last rolled file's name.
    stamp: Micros,
    needs_journal: bool,
    /// Until it has staged, a run can only be asked to finish the commit of the run before.
    has_staged: bool,
    /// The number of the last commit that it began, and of the last that it finished.
    begun: Option<u64>,
    finished: Option<u64>,
}

struct Sealed {
    slot: usize,
    /// A part has none.
    name: Option<String>,
    file: SharedContainer,
}

impl Shards {
    pub fn new(options: WriteOptions, format: Arc<Format>, shape: &Shape, job: Flow) -> Result<Self> {
        let (folder, names) = ShardNames::new(&options)?;
        // A checkpoint holds it, and a file that was staged here is never to be looked for at Google.
        let folder = penstock_store::resolve(&folder)?.into_owned();
        let names_windows = job == Flow::Unbounded || options.window_names.is_some();
        let (rolls, windows) =
            (options.keep_earlier || names_windows, WindowSource::of(shape).filter(|_| names_windows));
        let mut demand = Demand::visible(shape);
        windows.iter().for_each(|windows| windows.add_to(&mut demand));
        Ok(Self {
            path: options.path,
            demand,
            windows,
            state: Arc::default(),
            storage: storage::at(&folder, names.prefix(), None)?,
            folder,
            names,
            format,
            rolls,
            lazy: options.keep_earlier,
            sorted: shape.sorted && !rolls,
            run: RandomState::new().hash_one(()) as u32,
        })
    }

    fn label(&self) -> String {
        self.storage.locate(self.names.prefix()).display().to_string()
    }

    fn layout(&self) -> String {
        format!("{} as {}", self.label(), self.format.signature())
    }

    /// Fails now if writing would fail later.
    fn check_writable(&self) -> Result<()> {
        self.storage.prepare()?;
        let sample = if self.rolls { self.names.rolled(None, 0, self.run, 0, 1) } else { self.names.shard(0, 1) };
        self.storage.check_name(&sample)
    }

    fn destination(&self) -> Destination {
        let (state, storage, format) = (self.state.clone(), self.storage.clone(), self.format.clone());
        let (purpose, label) = (if self.rolls { Purpose::Rolled } else { Purpose::Part }, self.label());
        let container = Box::new(move |address| {
            Ok(match lock(&state)?.open.entry(address) {
                btree_map::Entry::Occupied(known) => known.get().clone(),
                btree_map::Entry::Vacant(new) => {
                    new.insert(Arc::new(Mutex::new(format.begin(storage.upload(purpose)?, label.clone())?))).clone()
                }
            })
        });
        let shard_count = self.names.count().filter(|_| !self.sorted);
        Destination { container, shard_count, sorts_chunks: false, shows_each_step: false }
    }

    fn finish(&self, Sealed { slot, name, file }: &Sealed) -> Result<Entry> {
        let mut file = lock(file)?;
        let ticket = file.finish(name.as_deref())?;
        Ok(match name.clone() {
            Some(name) => Entry::File(Rolled { folder: self.folder.clone(), ticket, name }),
            None => Entry::Part(Part { ticket, slot: *slot, span: file.span() }),
        })
    }

    fn begin_journal(&self) -> Result<Entry> {
        let mut upload = self.storage.upload(Purpose::Part)?;
        let ticket = upload.finish(None).map_err(|cause| failure(&self.label(), &cause))?;
        Ok(Entry::Journal(Journal { ticket, layout: self.layout() }))
    }

    /// The entries of a checkpoint, unless its parts would not fit those that this sink writes.
    fn decode(&self, staged: &[Staged]) -> Result<Entries> {
        let entries = Entries::decode(staged)?;
        match entries.journals.first() {
            Some(journal) if journal.layout != self.layout() => Err(changed(&journal.layout)),
            _ => Ok(entries),
        }
    }

    fn check_present(&self, entries: &Entries, absent: fn(&Path) -> Error) -> Result<()> {
        let tickets: Vec<&str> = entries.tickets().collect();
        let find = |ticket: &&str| self.storage.version(ticket)?.ok_or_else(|| absent(&self.storage.locate(ticket)));
        concurrently(&tickets, self.storage.concurrency().1, find).map(drop)
    }

    fn publish_rolled(&self, files: &[Rolled], is_repeat: bool) -> Result<()> {
        for files in files.chunk_by(|one, next| one.folder == next.folder) {
            let named: Vec<_> = files.iter().map(|file| (file.ticket.clone(), file.name.clone())).collect();
            publish(&*storage::at(&files[0].folder, "", None)?, &named, is_repeat)?;
        }
        Ok(())
    }
}

impl Sink for Shards {
    fn describe(&self) -> String {
        format!("write {} to {}", self.format.name(), self.path)
    }

    fn demand(&self) -> Demand {
        self.demand.clone()
    }

    fn start(&mut self, attempt: &Attempt) -> Result<()> {
        self.format.start(&attempt.job);
        if attempt.is_checkpointed() {
            // Two sinks of a job may differ only in their suffixes.
            let label = format!("{}-{:08x}", attempt.job, crc32fast::hash(self.names.shard(0, 1).as_bytes()));
            self.storage = storage::at(&self.folder, self.names.prefix(), Some(Owner { label, epoch: attempt.epoch }))?;
            lock(&self.state)?.needs_journal = !self.rolls && attempt.host.index == 0;
        }
        Ok(())
    }

    fn open(&self, worker: Worker) -> Result<Box<dyn Writer>> {
        if !self.lazy {
            self.check_writable()?;
        }
        Ok(Box::new(FileWriter::new(self.format.clone(), self.windows, self.destination(), worker)))
    }

    fn seal(&self) -> Result<()> {
        let mut state = lock(&self.state)?;
        let files: Vec<_> = std::mem::take(&mut state.open).into_iter().collect();
        for group in files.chunk_by(|(one, _), (next, _)| one.window == next.window) {
            state.stamp = time::now().max(state.stamp + 1);
            for (index, (address, file)) in group.iter().enumerate() {
                let name =
                    self.rolls.then(|| self.names.rolled(address.window, state.stamp, self.run, index, group.len()));
                state.sealed.push(Sealed { slot: address.slot, name, file: file.clone() });
            }
        }
        Ok(())
    }

    fn stage(&self) -> Result<Staged> {
        let (sealed, needs_journal) = {
            let mut state = lock(&self.state)?;
            state.has_staged = true;
            (std::mem::take(&mut state.sealed), std::mem::take(&mut state.needs_journal))
        };
        // All are on their way to the disk before the first is waited for.
        for Sealed { name, file, .. } in &sealed {
            name.iter().try_for_each(|name| self.storage.check_name(name))?;
            lock(file)?.close()?;
        }
        let mut entries = concurrently(&sealed, self.storage.concurrency().0, |sealed| self.finish(sealed))?;
        entries.extend(needs_journal.then(|| self.begin_journal()).transpose()?);
        if !entries.is_empty() {
            self.storage.settle_uploads()?;
        }
        entries.iter().map(stored::write).collect::<Result<_>>().map(Staged)
    }

    fn check_staged(&self, staged: &Staged) -> Result<()> {
        self.check_present(&Entries::decode(std::slice::from_ref(staged))?, unshared)
    }

    fn commit(&self, commit: Commit<'_>) -> Result<()> {
        let number = Some(commit.number);
        let is_repeat = match &mut *lock(&self.state)? {
            state if state.finished >= number => return Ok(()),
            state => std::mem::replace(&mut state.begun, number) == number || !state.has_staged,
        };
        let entries = self.decode(commit.staged)?;
        if self.rolls {
            self.publish_rolled(&entries.files, is_repeat)?;
        } else {
            Replacement { storage: &*self.storage, names: &self.names, format: &self.format }
                .commit(entries, is_repeat)?;
        }
        lock(&self.state)?.finished = number;
        Ok(())
    }

    fn sweep(&self, kept: &[Staged]) -> Result<()> {
        let kept = self.decode(kept)?;
        self.check_present(&kept, missing)?;
        self.storage.sweep(&kept.tickets().collect())
    }

    fn replaces(&self, file: &Path) -> bool {
        !self.rolls && self.storage.names_of(file).iter().any(|name| self.names.could_be_shard(name))
    }

    fn added_file(&self) -> Option<PathBuf> {
        self.rolls.then(|| self.storage.locate(&self.names.rolled(None, time::now(), self.run, 0, 1)))
    }

    fn first_file(&self) -> Option<PathBuf> {
        (!self.rolls).then(|| self.storage.locate(&self.names.shard(0, 1)))
    }
}
