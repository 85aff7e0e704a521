//! Finds the files that a path names.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use penstock_plan::{Error, Result};

use super::records::escape_invalid;
use super::stamp::Stamp;

/// Files in the order of their paths.
pub type Listing = BTreeMap<PathBuf, Stamp>;

/// A path as text, which no other path shares even if they are not UTF-8.
pub fn name_of(path: &Path) -> String {
    escape_invalid(path.as_os_str().as_encoded_bytes())
}

/// Refuses a URL, by the name of its scheme.
pub fn check_is_local(path: &str) -> Result<()> {
    match path.split_once("://") {
        Some((scheme, _)) if scheme.chars().all(|letter| letter.is_ascii_alphanumeric()) => {
            let error = Error::pipeline(format!("can't read {path}: `{scheme}://` paths are not supported"));
            Err(error.with_help("copy the files to this machine, or pipe them to the path `-`").about(path))
        }
        _ => Ok(()),
    }
}

/// Whether `path` is standard input.
pub fn is_standard_input(path: &str) -> bool {
    matches!(path, "-" | "/dev/stdin")
}

/// Whether `path` is something that can be read only once.
pub fn is_pipe(path: &str) -> bool {
    is_standard_input(path) || fs::metadata(path).is_ok_and(|found| !found.is_file() && !found.is_dir())
}

/// The file of that very name, the files under that folder, or else those that it matches as a glob.
pub fn list(path: &str) -> Result<Listing> {
    let mut finder = Finder::default();
    if Path::new(path).exists() {
        finder.add(path.into())?;
        return Ok(finder.files);
    }
    let matches = glob::glob(path).map_err(|error| {
        Error::pipeline(format!("no file is named {path}, and it is not a valid pattern: {}", error.msg)).about(path)
    })?;
    // A wildcard passes over hidden names, unless the pattern spells out their first character.
    let (fixed, wild) =
        path.split_at(path.find(['*', '?', '[']).and_then(|at| path[..at].rfind('/')).map_or(0, |at| at + 1));
    let fixed = Path::new(fixed).iter().filter(|part| *part != ".").count();
    let is_unasked = |mark: u8| !wild.split('/').any(|part| part.as_bytes().first() == Some(&mark));
    let has_gone = |error: &glob::GlobError| error.error().kind() == io::ErrorKind::NotFound;
    for found in matches.filter(|found| !found.as_ref().is_err_and(has_gone)) {
        let found = found.map_err(|error| Error::io(format_args!("list {}", error.path().display()), error.error()))?;
        let mut parts = found.iter().filter(|part| *part != ".").skip(fixed);
        if !parts.any(|part| hiding_mark(part.as_encoded_bytes()).is_some_and(is_unasked)) {
            finder.add(found)?;
        }
    }
    Ok(finder.files)
}

/// The character that marks a name as not data, as in `.DS_Store` and `_SUCCESS`.
fn hiding_mark(name: &[u8]) -> Option<u8> {
    name.first().copied().filter(|first| matches!(first, b'.' | b'_'))
}

#[derive(Default)]
struct Finder {
    files: Listing,
    /// The folders that have been entered, since a link may lead back to one.
    entered: HashSet<(u64, u64)>,
}

impl Finder {
    fn add(&mut self, path: PathBuf) -> Result<()> {
        match self.children(&path) {
            Ok(children) => children.into_iter().try_for_each(|child| self.add(child)),
            // It was removed while the folder was being listed.
            Err(cause) if cause.kind() == io::ErrorKind::NotFound && !path.is_symlink() => Ok(()),
            Err(cause) => Err(Error::io(format_args!("read {}", path.display()), &cause)),
        }
    }

    /// Notes a file, or gives what is in a folder.
    fn children(&mut self, path: &Path) -> io::Result<Vec<PathBuf>> {
        let (found, mut children) = (fs::metadata(path)?, Vec::new());
        if found.is_file() {
            self.files.insert(path.into(), Stamp::of(&found));
        } else if found.is_dir() && self.entered.insert((found.dev(), found.ino())) {
            for entry in fs::read_dir(path)? {
                let entry = entry?;
                children.extend(hiding_mark(entry.file_name().as_encoded_bytes()).is_none().then(|| entry.path()));
            }
        }
        Ok(children)
    }
}
