//! What a listing says of a file, and whether two listings show the same one.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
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
        (self.size, self.modified, &self.tag) == (other.size, other.modified, &other.tag)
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
