//! A folder on this machine.
//!
//! Unfinished files lie in a hidden folder beside the output, so that a rename publishes them. The run holds a lock
//! in there. The system frees it however the process ends, which tells a killed run's folder from a live one's.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::Mutex;

use penstock_plan::{Error, Result};
use tempfile::TempDir;

use super::destination::lock;
use super::storage::{Storage, Upload};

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
    workplace: Mutex<Option<Workplace>>,
}

/// This run's folder of unfinished files, which goes when it is dropped.
struct Workplace {
    folder: TempDir,
    _lock: File,
    files: u64,
}

impl LocalFolder {
    /// A folder for files whose names start with `prefix`.
    pub fn new(path: PathBuf, prefix: &str) -> Self {
        // Readers skip names that start with either; taking the other one keeps `PATH*` from matching.
        let mark = if prefix.starts_with('.') { '_' } else { '.' };
        Self { path, unfinished: format!("{mark}{prefix}.unfinished-"), workplace: Mutex::default() }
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
        loop {
            let folder = tempfile::Builder::new()
                .prefix(&self.unfinished)
                .rand_bytes(RANDOM_LETTERS)
                .tempdir_in(self.folder())?;
            let lock = match File::create(folder.path().join(LOCK_FILE)) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                opened => opened?,
            };
            // Where there are no locks, no other run gets this one either, and so none removes the folder.
            lock.lock().ok();
            if folder.path().join(LOCK_FILE).try_exists()? {
                return Ok(Workplace { folder, _lock: lock, files: 0 });
            }
        }
    }

    /// What can't be removed, such as another user's, harms no one and stays.
    fn remove_abandoned(&self) {
        let is_workplace =
            |name: &str| name.strip_prefix(&self.unfinished).is_some_and(|id| id.len() == RANDOM_LETTERS);
        for entry in fs::read_dir(self.folder()).into_iter().flatten().flatten() {
            if entry.file_name().to_str().is_some_and(is_workplace)
                && entry.file_type().is_ok_and(|kind| kind.is_dir())
                && let Ok(lock) = File::options().create(true).append(true).open(entry.path().join(LOCK_FILE))
                && lock.try_lock().is_ok()
            {
                fs::remove_dir_all(entry.path()).ok();
            }
        }
    }
}

impl Storage for LocalFolder {
    fn locate(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    fn prepare(&self) -> Result<()> {
        self.with_workplace(|_| ())
    }

    fn upload(&self) -> Result<Box<dyn Upload>> {
        let path = self.with_workplace(|workplace| {
            workplace.files += 1;
            workplace.folder.path().join(format!(".{}", workplace.files))
        })?;
        let file = File::create_new(&path).map_err(self.failure("write in the folder"))?;
        Ok(Box::new(LocalUpload { path, open: Some(BufWriter::with_capacity(WRITE_BYTES, file)) }))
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
                Err(Error::new(penstock_plan::ErrorKind::Environment, message).with_help("write to another path"))
            }
            Err(cause) if cause.kind() != ErrorKind::NotFound => {
                Err(Error::io(format_args!("write {}", path.display()), &cause))
            }
            _ => Ok(()),
        }
    }

    fn publish(&self, ticket: &str, name: &str) -> Result<()> {
        let path = self.locate(name);
        match fs::rename(self.locate(ticket), &path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound && path.is_file() => Ok(()),
            renamed => renamed.map_err(|cause| Error::io(format_args!("write {}", path.display()), &cause)),
        }
    }

    fn remove(&self, name: &str) -> Result<()> {
        let path = self.locate(name);
        match fs::remove_file(&path) {
            Err(cause) if cause.kind() != ErrorKind::NotFound => {
                Err(Error::io(format_args!("remove the earlier shard {}", path.display()), &cause))
            }
            _ => Ok(()),
        }
    }

    fn settle(&self) -> Result<()> {
        match File::open(self.folder()).and_then(|folder| folder.sync_all()) {
            // Some network file systems can't sync a folder.
            Err(cause) if matches!(cause.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => Ok(()),
            synced => synced.map_err(self.failure("sync the folder")),
        }
    }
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
struct LocalUpload {
    path: PathBuf,
    open: Option<BufWriter<File>>,
}

impl LocalUpload {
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
    fn finish(&mut self) -> io::Result<String> {
        self.reopen()?.sync_data()?;
        let in_folder: PathBuf = self.path.iter().skip(self.path.iter().count() - 2).collect();
        Ok(in_folder.to_string_lossy().into_owned())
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
