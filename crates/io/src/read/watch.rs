//! Looks for files that are new or have grown, and holds each back until it is no longer being written.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use penstock_model::Micros;
use penstock_plan::Result;

use super::access::Stored;
use super::cursor::Cursor;
use super::listing::{Listing, list};
use super::survey::Opener;

/// The least time for which a file must hold still before a last line with no line end is taken to be whole.
const LEAST_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp {
    inode: u64,
    born: Option<SystemTime>,
    size: u64,
    modified: Option<SystemTime>,
}

impl Stamp {
    fn of(found: &Metadata) -> Self {
        Self { inode: found.ino(), born: found.created().ok(), size: found.len(), modified: found.modified().ok() }
    }

    fn age(&self) -> Duration {
        self.modified.and_then(|modified| modified.elapsed().ok()).unwrap_or_default()
    }
}

struct Watched {
    stamp: Stamp,
    /// When it was first seen with that stamp.
    still_since: Instant,
    /// Its stamp when it was last handed out.
    released: Option<Stamp>,
    /// `None` while it is being read.
    cursor: Option<Cursor>,
    /// The watermark that rows waiting in it hold back, and since when.
    hold: Option<(Micros, Instant)>,
}

/// Follows the files that a path names.
pub struct Watcher {
    path: String,
    opener: Opener,
    interval: Duration,
    patience: Duration,
    files: BTreeMap<PathBuf, Watched>,
    last_poll: Option<Instant>,
    /// The lowest watermark that rows waiting in any file hold back.
    pub hold: Option<Micros>,
}

impl Watcher {
    pub fn new(path: &str, opener: Opener, interval: Duration) -> Self {
        let patience = LEAST_PATIENCE.max(interval.saturating_mul(3));
        Self { path: path.into(), opener, interval, patience, files: BTreeMap::new(), last_poll: None, hold: None }
    }

    /// When it is next due to be polled.
    pub fn next_poll(&self, now: Instant) -> Instant {
        self.last_poll.map_or(now, |last| last + self.interval)
    }

    /// Lists the files, and hands out those with something to read. Until then they hold back `watermark`.
    pub fn poll(&mut self, now: Instant, watermark: Micros) -> Result<Vec<(PathBuf, Cursor)>> {
        let listing = list(&self.path)?;
        // Files that are there at the start are one backlog: if any is fresh, all wait to be seen again.
        let are_old = self.last_poll.is_none() && listing.values().all(|found| Stamp::of(found).age() > self.interval);
        self.last_poll = Some(now);
        self.follow_renames(&listing);
        let mut ready = Vec::new();
        // A file that is being read is left alone, under whatever name it now has.
        let busy: HashSet<u64> =
            self.files.values().filter(|file| file.cursor.is_none()).map(|file| file.stamp.inode).collect();
        for (path, found) in listing.into_iter().filter(|(_, found)| !busy.contains(&found.ino())) {
            let stamp = Stamp::of(&found);
            let fresh = || {
                let cursor = Some(self.opener.cursor(&Stored { path: path.clone(), size: stamp.size }));
                Watched { stamp, still_since: now, released: None, cursor, hold: None }
            };
            let file = self.files.entry(path.clone()).or_insert_with(fresh);
            if file.cursor.is_none() {
                continue;
            }
            if file.stamp.born != stamp.born || stamp.size < file.stamp.size {
                *file = fresh();
            } else if file.stamp != stamp {
                (file.stamp, file.still_since) = (stamp, now);
            }
            let is_unread = file.released != Some(stamp);
            let is_final = (now - file.still_since).max(stamp.age()) >= self.patience;
            let has_work = is_unread || (is_final && file.cursor.as_ref().is_some_and(Cursor::holds_tail));
            if has_work && (are_old || file.still_since < now) {
                (file.released, file.hold) = (Some(stamp), None);
                let mut cursor = file.cursor.take();
                cursor.iter_mut().for_each(|cursor| cursor.resume(!is_final));
                ready.extend(cursor.map(|cursor| (path, cursor)));
            } else if is_unread {
                file.hold.get_or_insert((watermark, now));
            }
        }
        self.hold = self.lowest_hold(now);
        Ok(ready)
    }

    /// Forgets the files that have gone. One that only has a new name, as a rotated log does, is not read again.
    fn follow_renames(&mut self, listing: &Listing) {
        let has_moved = |path: &PathBuf, file: &mut Watched| {
            file.cursor.is_some() && listing.get(path).is_none_or(|found| found.ino() != file.stamp.inode)
        };
        let gone = self.files.extract_if(.., has_moved).map(|(_, file)| (file.stamp.inode, file));
        let mut gone: HashMap<u64, Watched> = gone.filter(|(_, file)| file.released.is_some()).collect();
        for (path, found) in listing {
            // An inode is used again once its file is deleted, but not with the same time of birth.
            let is_same = |file: &Watched| {
                file.stamp.born == Stamp::of(found).born
                    && (file.stamp.born.is_some() || file.stamp == Stamp::of(found))
            };
            if let Some(mut file) = gone.remove(&found.ino()).filter(is_same) {
                file.cursor
                    .iter_mut()
                    .for_each(|cursor| cursor.rename(&Stored { path: path.clone(), size: found.len() }));
                self.files.entry(path.clone()).or_insert(file);
            }
        }
    }

    /// Takes back a file that has been read to its end, where its own watermark was `watermark`.
    pub fn rest(&mut self, path: &PathBuf, mut cursor: Cursor, watermark: Micros) {
        if let Some(file) = self.files.get_mut(path) {
            cursor.close();
            file.hold = cursor.holds_tail().then(|| (watermark, Instant::now()));
            file.cursor = Some(cursor);
            self.hold = self.hold.into_iter().chain(file.hold.map(|_| watermark)).min();
        }
    }

    /// A file that never holds still gives up its hold.
    fn lowest_hold(&self, now: Instant) -> Option<Micros> {
        let limit = self.patience + self.interval * 2;
        let holds = self.files.values().filter_map(|file| file.hold);
        holds.filter(|(_, since)| now.duration_since(*since) < limit).map(|(watermark, _)| watermark).min()
    }
}
