//! Where a table's files are.

use std::fmt::{self, Display};
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use penstock_plan::{Error, Result};
use penstock_store::{Bucket, Folder, block_on, is_url};
use url::Url;

/// The folder of a table's log.
pub const LOG: &str = "_delta_log";

/// Whether a path or URL is that of a Delta table. For a path on this machine, this costs one system call.
pub fn is_table(path: &str) -> bool {
    let Ok(path) = penstock_store::resolve(path) else { return false };
    let path = &*path;
    if !is_url(path) {
        return Path::new(path).join(LOG).is_dir();
    }
    let has_log = |location: Location| {
        block_on(async { Ok(matches!(location.store.list(Some(&location.key(LOG)?)).next().await, Some(Ok(_)))) })
    };
    !path.contains(['*', '?', '[']) && Location::new(path).and_then(has_log).unwrap_or(false)
}

/// A table's folder. Its files go by their names within it, with no escapes.
pub struct Location {
    /// As the user gave it.
    name: String,
    pub url: Url,
    pub store: Arc<dyn ObjectStore>,
    prefix: Key,
    /// Its absolute path, if it is on this machine.
    pub local: Option<PathBuf>,
}

impl Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl Location {
    pub fn new(table: &str) -> Result<Self> {
        let invalid = |cause: &dyn Display| {
            let error = Error::pipeline(format!("`{table}` can't be the place of a table: {cause}"));
            error.with_help("give a folder, or an `s3://` or `gs://` URL").about(table)
        };
        let place = penstock_store::resolve(table)?;
        let (url, store, local): (_, Arc<dyn ObjectStore>, _) = if is_url(&place) {
            let (bucket, key) = Bucket::of(table)?;
            let mut url = Url::parse(&bucket.url).map_err(|cause| invalid(&cause))?;
            let parts = key.split('/').filter(|part| !part.is_empty()).chain([""]);
            url.path_segments_mut().map_err(|()| invalid(&"it has no path"))?.extend(parts);
            (url, bucket.store, None)
        } else {
            let path = resolve(Path::new(&*place)).map_err(|cause| invalid(&cause))?;
            if path.is_file() {
                return Err(invalid(&"it is a file"));
            }
            let url = Url::from_directory_path(&path).map_err(|()| invalid(&"it is not a valid path"))?;
            (url, Arc::new(LocalFileSystem::new()), Some(path))
        };
        let prefix = Key::from_url_path(url.path()).map_err(|cause| invalid(&cause))?;
        Ok(Self { name: table.trim_end_matches('/').into(), url, store, prefix, local })
    }

    /// A failure, where `verb` and the file complete "can't ...".
    pub fn error(&self, verb: &str, name: &str, cause: impl Display) -> Error {
        Error::environment(format!("can't {verb} {self}/{name}: {cause}"))
    }

    pub fn io_error(&self, verb: &str, name: &str) -> impl Fn(io::Error) -> Error {
        move |cause| Error::io(format_args!("{verb} {self}/{name}"), &cause)
    }

    /// Refuses a name that leads out of the table's folder, as one in a crafted log could.
    fn key(&self, name: &str) -> Result<Key> {
        let parsed = Key::parse(name).ok().filter(|_| !name.starts_with('/') && !name.starts_with("file:"));
        let Some(key) = parsed else {
            let error = Error::data(format!("the table {self} lists `{name}`, which is outside its folder"));
            return Err(error.with_help("shallow clones are not supported: make a deep clone"));
        };
        Ok(self.prefix.parts().chain(key.parts()).collect())
    }

    /// One of its folders, for durable writes.
    pub fn folder(&self, name: &str) -> Result<Folder> {
        Folder::at(&format!("{self}/{name}")).map(Folder::shared)
    }

    /// Makes the folders between this one and the table's own parent last through a loss of power.
    pub fn sync_folders(&self, name: &str) -> Result<()> {
        let Some(root) = &self.local else { return Ok(()) };
        let (folder, depth) = (root.join(name), Path::new(name).components().count() + 2);
        let synced = folder.ancestors().take(depth).try_for_each(|folder| match File::open(folder) {
            Err(cause) if cause.kind() == io::ErrorKind::PermissionDenied => Ok(()),
            opened => opened?.sync_all(),
        });
        synced.map_err(self.io_error("write", name))
    }

    pub fn read(&self, name: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let key = self.key(name)?;
        let Some(root) = &self.local else {
            let read = async { self.store.get_ranges(&key, ranges).await };
            return block_on(async { read.await.map_err(|cause| self.error("read", name, cause)) });
        };
        let file = File::open(root.join(name)).map_err(self.io_error("read", name))?;
        let size = file.metadata().map_err(self.io_error("read", name))?.len();
        let read = |range: &Range<u64>| {
            if range.start > range.end || range.end > size {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let mut bytes = vec![0; (range.end - range.start) as usize];
            file.read_exact_at(&mut bytes, range.start).map(|()| bytes.into())
        };
        ranges.iter().map(read).collect::<io::Result<_>>().map_err(self.io_error("read", name))
    }

    pub fn read_whole(&self, name: &str) -> Result<Bytes> {
        let key = self.key(name)?;
        let read = async { self.store.get(&key).await?.bytes().await };
        block_on(async { read.await.map_err(|cause| self.error("read", name, cause)) })
    }

    pub fn has(&self, name: &str) -> Result<bool> {
        let key = self.key(name)?;
        block_on(async {
            match self.store.head(&key).await {
                Err(object_store::Error::NotFound { .. }) => Ok(false),
                found => found.map(|_| true).map_err(|cause| self.error("find", name, cause)),
            }
        })
    }

    /// The files under one of its folders, at any depth, with their names.
    pub fn list(&self, folder: &str) -> Result<Vec<(String, ObjectMeta)>> {
        let key = self.key(folder)?;
        let listing = async { self.store.list(Some(&key)).try_collect::<Vec<_>>().await };
        let found = block_on(async { listing.await.map_err(|cause| self.error("list", folder, cause)) })?;
        let name = |file: &ObjectMeta| Some(file.location.prefix_match(&self.prefix)?.collect::<Key>().to_string());
        Ok(found.into_iter().filter_map(|file| Some((name(&file)?, file))).collect())
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        let (folder, file) = name.rsplit_once('/').unwrap_or(("", name));
        self.folder(folder)?.remove(file)
    }
}

/// The one spelling of a path whose last parts may not exist yet.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    match (fs::canonicalize(&path), path.parent().zip(path.file_name())) {
        (Err(cause), Some((parent, name))) if cause.kind() == io::ErrorKind::NotFound => {
            Ok(resolve(parent)?.join(name))
        }
        (resolved, _) => resolved,
    }
}
