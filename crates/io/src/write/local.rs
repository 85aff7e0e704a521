//! A folder on this machine.
//!
//! Unfinished files lie in a hidden folder beside the output, so that a rename publishes them. A run with no
//! checkpoints holds a lock in there. The system frees it however the process ends, which tells a killed run's folder
//! from a live one's. The folder of a run with checkpoints is named after its job instead, and only that job clears it.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Mutex;

use penstock_plan::{Error, Result};
use penstock_store::unless_absent;

use super::destination::lock;
use super::storage::{Owner, Purpose, Storage, Upload, hidden};

/// A file system serves syncs that wait together with one flush of the disk.
const CONCURRENT_SYNCS: usize = 32;
const LOCK_FILE: &str = "lock";
const RANDOM_LETTERS: usize = 6;
const WRITE_BYTES: usize = 256 << 10;
/// The most links that the system follows in one path.
const MOST_LINKS: usize = 40;

pub(super) struct LocalFolder {
    /// Empty for the current folder.
    path: PathBuf,
    /// What the name of each run's folder of unfinished files starts with.
    unfinished: String,
    owner: Option<Owner>,
    workplace: Mutex<Option<Workplace>>,
}

/// This run's folder of unfinished files.
struct Workplace {
    path: PathBuf,
    /// Held if there is no owner to keep the files for.
    lock: Option<File>,
    files: u64,
}

impl Drop for Workplace {
    fn drop(&mut self) {
        if self.lock.is_some() { fs::remove_dir_all(&self.path) } else { fs::remove_dir(&self.path) }.ok();
    }
}

impl LocalFolder {
    /// A folder for files whose names start with `prefix`.
    pub fn new(path: PathBuf, prefix: &str, owner: Option<Owner>) -> Self {
        let unfinished = format!("{}{}-", hidden(prefix), owner.as_ref().map_or("unfinished".into(), Owner::family));
        Self { path, unfinished, owner, workplace: Mutex::default() }
    }

    /// Begins a file.
    pub fn create(&self) -> Result<LocalUpload> {
        let path = self.with_workplace(|workplace| {
            workplace.files += 1;
            workplace.path.join(format!(".{}", workplace.files))
        })?;
        File::create_new(&path).map_err(self.failure("write in the folder"))?;
        Ok(LocalUpload { path, open: None, is_finished: false })
    }

    fn folder(&self) -> &Path {
        if self.path.as_os_str().is_empty() { Path::new(".") } else { &self.path }
    }

    fn failure(&self, attempt: &str) -> impl Fn(io::Error) -> Error {
        move |cause| Error::io(format_args!("{attempt} {}", self.folder().display()), &cause)
    }

    fn with_workplace<T>(&self, work: impl FnOnce(&mut Workplace) -> T) -> Result<T> {
        let mut slot = lock(&self.workplace)?;
        let workplace = match slot.take() {
            Some(workplace) => workplace,
            None => {
                fs::create_dir_all(self.folder()).map_err(self.failure("create the folder"))?;
                self.remove_abandoned();
                self.claim_workplace().map_err(self.failure("write in the folder"))?
            }
        };
        Ok(work(slot.insert(workplace)))
    }

    /// Tries again if a run that starts at the same moment takes the new folder for an abandoned one.
    fn claim_workplace(&self) -> io::Result<Workplace> {
        let create = |prefix: &str| {
            let folder =
                tempfile::Builder::new().prefix(prefix).rand_bytes(RANDOM_LETTERS).tempdir_in(self.folder())?;
            io::Result::Ok(folder.keep())
        };
        if let Some(owner) = &self.owner {
            let path = create(&format!("{}{}-", self.unfinished, owner.epoch))?;
            return sync_folder(self.folder()).map(|()| Workplace { path, lock: None, files: 0 });
        }
        loop {
            let path = create(&self.unfinished)?;
            let Some(lock) = unless_absent(File::create(path.join(LOCK_FILE)))? else { continue };
            // Where there are no locks, no other run gets this one either, and so none removes the folder.
            lock.lock().ok();
            if path.join(LOCK_FILE).try_exists()? {
                return Ok(Workplace { path, lock: Some(lock), files: 0 });
            }
        }
    }

    /// The folders of the runs with this prefix and owner, each with the rest of its name.
    fn workplaces(&self) -> impl Iterator<Item = (PathBuf, String)> {
        let entries = fs::read_dir(self.folder()).into_iter().flatten().flatten();
        entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).filter_map(|entry| {
            Some((entry.path(), entry.file_name().to_str()?.strip_prefix(&self.unfinished)?.to_owned()))
        })
    }

    /// What can't be removed, such as another user's, harms no one and stays.
    fn remove_abandoned(&self) {
        for (path, _) in self.workplaces().filter(|(_, run)| self.owner.is_none() && run.len() == RANDOM_LETTERS) {
            if let Ok(lock) = File::options().create(true).append(true).open(path.join(LOCK_FILE))
                && lock.try_lock().is_ok()
            {
                fs::remove_dir_all(path).ok();
            }
        }
    }

    fn about(&self, verb: &str, name: &str) -> impl Fn(io::Error) -> Error {
        move |cause| Error::io(format_args!("{verb} {}", self.locate(name).display()), &cause)
    }
}

impl Storage for LocalFolder {
    fn locate(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    fn prepare(&self) -> Result<()> {
        self.with_workplace(|_| ())
    }

    fn upload(&self, _purpose: Purpose) -> Result<Box<dyn Upload>> {
        Ok(Box::new(self.create()?))
    }

    fn settle_uploads(&self) -> Result<()> {
        if self.owner.is_none() {
            return Ok(());
        }
        let path = self.with_workplace(|workplace| workplace.path.clone())?;
        sync_folder(&path).map_err(self.failure("sync the folder"))
    }

    fn list(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(self.folder()).map_err(self.failure("list the folder"))? {
            let entry = entry.map_err(self.failure("list the folder"))?;
            if entry.file_type().is_ok_and(|kind| !kind.is_dir()) {
                names.extend(entry.file_name().into_string());
            }
        }
        Ok(names)
    }

    fn names_of(&self, file: &Path) -> Vec<String> {
        let folder = resolve(self.folder());
        let follow = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
        let chain = std::iter::successors(Some(file.to_owned()), follow).take(MOST_LINKS + 1);
        let here = chain.filter(|path| path.parent().is_some_and(|parent| resolve(parent) == folder));
        here.filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect()
    }

    fn check_name(&self, name: &str) -> Result<()> {
        let path = self.locate(name);
        match fs::metadata(&path) {
            Ok(found) if !found.is_file() => {
                let message = format!("can't replace {}, which is not a regular file", path.display());
                Err(Error::environment(message).with_help("write to another path"))
            }
            Err(cause) if cause.kind() != ErrorKind::NotFound => {
                Err(Error::io(format_args!("write {}", path.display()), &cause))
            }
            _ => Ok(()),
        }
    }

    fn version(&self, name: &str) -> Result<Option<String>> {
        let found = unless_absent(fs::symlink_metadata(self.locate(name))).map_err(self.about("look at", name))?;
        Ok(found.map(|file| format!("{} {}.{:09}", file.len(), file.mtime(), file.mtime_nsec())))
    }

    fn open(&self, ticket: &str) -> Result<Option<File>> {
        unless_absent(File::open(self.locate(ticket))).map_err(self.about("read", ticket))
    }

    fn can_publish(&self, ticket: &str) -> Result<bool> {
        Ok(self.version(ticket)?.is_some())
    }

    fn publish(&self, ticket: &str, name: &str) -> Result<bool> {
        let rename = || {
            let inner = name.rsplit_once('/').map(|(inner, _)| inner);
            if let Some(inner) = inner.filter(|_| self.locate(ticket).exists()) {
                fs::create_dir_all(self.locate(inner))?;
            }
            let renamed = unless_absent(fs::rename(self.locate(ticket), self.locate(name)))?;
            // `settle` syncs only the folder itself.
            for (end, _) in name.rmatch_indices('/').filter(|_| renamed.is_some()) {
                sync_folder(&self.locate(&name[..end]))?;
            }
            Ok(renamed.is_some())
        };
        rename().map_err(self.about("write", name))
    }

    fn remove(&self, name: &str) -> Result<()> {
        unless_absent(fs::remove_file(self.locate(name))).map(drop).map_err(self.about("remove", name))
    }

    fn settle(&self) -> Result<()> {
        unless_absent(sync_folder(self.folder())).map(drop).map_err(self.failure("sync the folder"))
    }

    fn sweep(&self, kept: &HashSet<&str>) -> Result<()> {
        let Some(owner) = &self.owner else { return Ok(()) };
        for (path, _) in self.workplaces().filter(|(_, run)| owner.follows(run)) {
            let tickets = fs::read_dir(&path).into_iter().flatten().flatten().map(|file| ticket_of(&file.path()));
            tickets.filter(|ticket| !kept.contains(ticket.as_str())).try_for_each(|ticket| self.remove(&ticket))?;
            // It stays if it holds files that are kept.
            fs::remove_dir(path).ok();
        }
        Ok(())
    }

    fn concurrency(&self) -> (usize, usize) {
        (CONCURRENT_SYNCS, 1)
    }
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        // Some network file systems can't sync a folder.
        Err(cause) if matches!(cause.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => Ok(()),
        synced => synced,
    }
}

/// The path of an unfinished file within the output's folder.
fn ticket_of(file: &Path) -> String {
    file.iter().skip(file.iter().count().saturating_sub(2)).collect::<PathBuf>().to_string_lossy().into_owned()
}

/// The canonical path that a folder has, or will have once it is created.
fn resolve(folder: &Path) -> PathBuf {
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(Path::new(".").join(folder)).unwrap_or_default().components() {
        if component == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(component);
            resolved = resolved.canonicalize().unwrap_or(resolved);
        }
    }
    resolved
}

/// A file that holds a descriptor and a buffer only between a write and the next flush.
pub(super) struct LocalUpload {
    path: PathBuf,
    open: Option<BufWriter<File>>,
    is_finished: bool,
}

impl Drop for LocalUpload {
    fn drop(&mut self) {
        if !self.is_finished {
            fs::remove_file(&self.path).ok();
        }
    }
}

impl LocalUpload {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Passes its buffer on and gives up its descriptor, with no call on the disk to store them.
    pub fn close(&mut self) -> io::Result<()> {
        self.open.take().map_or(Ok(()), |mut file| file.flush())
    }

    fn reopen(&self) -> io::Result<File> {
        File::options().append(true).open(&self.path)
    }
}

impl Write for LocalUpload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let file = match self.open.take() {
            Some(file) => file,
            None => BufWriter::with_capacity(WRITE_BYTES, self.reopen()?),
        };
        self.open.insert(file).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        if let Some(mut file) = self.open.take() {
            file.flush()?;
            start_write_back(file.get_ref());
        }
        Ok(())
    }
}

impl Upload for LocalUpload {
    fn finish(&mut self, _name: Option<&str>) -> io::Result<String> {
        self.reopen()?.sync_data()?;
        self.is_finished = true;
        Ok(ticket_of(&self.path))
    }
}

/// Sets the disk to work while the job computes, so that little is left for the final sync, which reports any failure.
#[cfg(target_os = "linux")]
fn start_write_back(file: &File) {
    use std::os::fd::AsRawFd;
    // SAFETY: the call takes no pointers, and `file` keeps the descriptor open.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}

#[cfg(not(target_os = "linux"))]
fn start_write_back(_file: &File) {}
