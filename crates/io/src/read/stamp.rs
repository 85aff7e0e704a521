//! What a listing says of a file, and whether two listings show the same one.

use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// One version of a file. Times are nanoseconds since the epoch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stamp {
    pub size: u64,
    pub modified: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inode: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub born: Option<u64>,
    /// An object's ETag.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
}

/// A checksum of the bytes before some place in a file, which tells a file that has grown from one written over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    end: u64,
    crc32: u32,
}

impl Fingerprint {
    const BYTES: u64 = 4 << 10;

    /// `None` if the file can't be read.
    pub fn of(path: &Path, end: u64) -> Option<Self> {
        let mut bytes = vec![0; end.min(Self::BYTES) as usize];
        File::open(path).ok()?.read_exact_at(&mut bytes, end.saturating_sub(Self::BYTES)).ok()?;
        Some(Self { end, crc32: crc32fast::hash(&bytes) })
    }

    pub fn has_changed(self, path: &Path) -> bool {
        Self::of(path, self.end).is_some_and(|now| now != self)
    }
}

pub fn nanoseconds(time: SystemTime) -> Option<u64> {
    time.duration_since(UNIX_EPOCH).ok()?.as_nanos().try_into().ok()
}

impl Stamp {
    pub fn of(found: &Metadata) -> Self {
        let (modified, born) =
            (found.modified().ok().and_then(nanoseconds), found.created().ok().and_then(nanoseconds));
        Self { size: found.len(), modified, inode: Some(found.ino()), born, tag: None }
    }

    pub fn age(&self) -> Duration {
        self.modified.and_then(|at| (UNIX_EPOCH + Duration::from_nanos(at)).elapsed().ok()).unwrap_or_default()
    }

    /// Whether a file of the same name holds the same bytes, as it does after a copy that keeps times.
    pub fn has_contents_of(&self, other: &Self) -> bool {
        // A store gives an object's time more finely in a listing than when it is asked for by name.
        (self.size, &self.tag) == (other.size, &other.tag) && (self.tag.is_some() || self.modified == other.modified)
    }

    /// Whether a file of the same name is the `earlier` one, perhaps grown. An object never grows.
    pub fn continues(&self, earlier: &Self) -> bool {
        let is_same_file = self.inode.is_some() && (self.inode, self.born) == (earlier.inode, earlier.born);
        self.has_contents_of(earlier) || (is_same_file && self.size >= earlier.size)
    }

    /// Whether a file of another name is the `earlier` one. An inode is used again once its file is deleted, but
    /// not with the same time of birth.
    pub fn is_renamed(&self, earlier: &Self) -> bool {
        self.inode.is_some() && self.continues(earlier) && (self.born.is_some() || self == earlier)
    }
}
