//! Looks for files that are new or have grown, and holds each back until it is no longer being written.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use penstock_model::Micros;
use penstock_model::time::BEGINNING;
use penstock_plan::{Host, Result};

use super::access::Stored;
use super::cursor::Cursor;
use super::listing::{Listing, list, name_of};
use super::partitions::Partition;
use super::position::{Part, Position, Seen};
use super::stamp::{Fingerprint, Stamp};
use super::survey::Opener;

/// The least time for which a file must hold still before a last line with no line end is taken to be whole.
const LEAST_PATIENCE: Duration = Duration::from_secs(5);

struct Watched {
    stamp: Stamp,
    /// When it was first seen with that stamp.
    still_since: Instant,
    /// Whether it has been handed out with that stamp.
    is_released: bool,
    /// Of what it held when it was last handed out.
    fingerprint: Option<Fingerprint>,
    /// The part that a checkpoint left unfinished, which keeps its place in the order.
    unfinished: Option<Part>,
    /// `None` while it is being read.
    cursor: Option<Cursor>,
    /// The watermark that rows waiting in it hold back, and since when.
    hold: Option<(Micros, Instant)>,
}

impl Watched {
    fn new(stamp: &Stamp, cursor: Cursor, now: Instant) -> Self {
        let (stamp, cursor) = (stamp.clone(), Some(cursor));
        Self { stamp, still_since: now, is_released: false, fingerprint: None, unfinished: None, cursor, hold: None }
    }
}

/// Follows the files that a path names, or one host's share of them.
pub struct Watcher {
    path: String,
    opener: Opener,
    interval: Duration,
    patience: Duration,
    host: Host,
    files: BTreeMap<PathBuf, Watched>,
    /// The files of a checkpoint, by the names that they had, until the first poll finds them again.
    recalled: Vec<(String, Watched)>,
    next_number: u64,
    last_poll: Option<Instant>,
    /// The lowest watermark that rows waiting in any file hold back.
    pub hold: Option<Micros>,
}

impl Watcher {
    pub fn new(path: &str, opener: Opener, interval: Duration, host: Host) -> Self {
        Self {
            path: path.into(),
            opener,
            interval,
            patience: LEAST_PATIENCE.max(interval.saturating_mul(3)),
            host,
            files: BTreeMap::new(),
            recalled: Vec::new(),
            next_number: 0,
            last_poll: None,
            // Until the first poll, anything may be waiting.
            hold: Some(BEGINNING),
        }
    }

    /// Goes on from a checkpoint.
    pub fn recall(&mut self, position: &Position) {
        let parts: HashMap<u64, &Part> = position.parts.iter().map(|part| (part.number, part)).collect();
        self.next_number = position.next_number;
        for Seen { path, stamp, number, end, fingerprint } in &position.files {
            let unfinished = parts.get(number).filter(|_| end.is_none()).map(|part| (*part).clone());
            let ended = end.clone().map(|end| Part::whole(0).at(end, BEGINNING));
            let Some(part) = unfinished.as_ref().or(ended.as_ref()).filter(|_| self.owns(path, stamp)) else {
                continue;
            };
            let cursor = self.opener.cursor_at(&Stored { path: path.into(), stamp: stamp.clone() }, part);
            let (file, fingerprint) = (Watched::new(stamp, cursor, Instant::now()), *fingerprint);
            self.recalled.push((path.clone(), Watched { is_released: end.is_some(), fingerprint, unfinished, ..file }));
        }
    }

    /// Adds its files to `position`, given the partitions of those that are being read.
    pub fn note<'a>(&self, position: &mut Position, busy: impl Iterator<Item = &'a Partition>) {
        let busy: HashMap<&Path, &Partition> = busy.map(|partition| (&*partition.path, partition)).collect();
        let listed = self.files.iter().map(|(path, file)| (name_of(path), file, busy.get(&**path)));
        let mut next_number = self.next_number;
        for (path, file, partition) in listed.chain(self.recalled.iter().map(|(path, file)| (path.clone(), file, None)))
        {
            let bookmark = file.cursor.as_ref().map(Cursor::bookmark).unwrap_or_default();
            let is_read = file.is_released && bookmark.begun.is_empty() && !file.cursor.iter().any(Cursor::holds_tail);
            let seen = Seen { path, stamp: file.stamp.clone(), number: 0, end: None, fingerprint: file.fingerprint };
            let part = match partition.map(|partition| partition.left()).or_else(|| file.unfinished.clone()) {
                None if is_read => {
                    position.files.push(Seen { end: Some(bookmark), ..seen });
                    continue;
                }
                None => Part::whole(take_number(&mut next_number, self.host)).at(bookmark, BEGINNING),
                Some(part) => part,
            };
            position.files.push(Seen { number: part.number, ..seen });
            position.parts.push(part);
        }
        position.next_number = next_number;
    }

    pub fn is_shared(&self) -> bool {
        self.host.count > 1
    }

    /// Whether a file is this host's to read. A file that can be followed to a new name stays with its host.
    fn owns(&self, name: &str, stamp: &Stamp) -> bool {
        let hash = match stamp.born.and(stamp.inode) {
            Some(inode) => crc32fast::hash(&inode.to_le_bytes()),
            None => crc32fast::hash(name.as_bytes()),
        };
        // A checksum's low bits follow patterns in its input, which multiplying spreads out.
        (u64::from(hash.wrapping_mul(0x9e37_79b9)) * self.host.count as u64) >> 32 == self.host.index as u64
    }

    /// When it is next due to be polled.
    pub fn next_poll(&self, now: Instant) -> Instant {
        self.last_poll.map_or(now, |last| last + self.interval)
    }

    /// Lists the files, and hands out those with something to read. Until then they hold back `watermark`.
    pub fn poll(&mut self, now: Instant, watermark: Micros) -> Result<Vec<(PathBuf, Part, Cursor)>> {
        let mut listing = list(&self.path)?;
        listing.retain(|path, stamp| !self.is_shared() || self.owns(&name_of(path), stamp));
        // Files that are there at the start are one backlog: if any is fresh, all wait to be seen again.
        let are_old = self.last_poll.is_none() && listing.values().all(|stamp| stamp.age() > self.interval);
        self.last_poll = Some(now);
        self.follow_renames(&listing, now);
        let mut ready = Vec::new();
        // A file that is being read is left alone, under whatever name it now has.
        let busy: HashSet<u64> =
            self.files.values().filter(|file| file.cursor.is_none()).filter_map(|file| file.stamp.inode).collect();
        for (path, stamp) in listing.into_iter().filter(|(_, stamp)| stamp.inode.is_none_or(|at| !busy.contains(&at))) {
            let stored = || Stored { path: path.clone(), stamp: stamp.clone() };
            let fresh = || Watched::new(&stamp, self.opener.cursor(&stored()), now);
            let file = self.files.entry(path.clone()).or_insert_with(fresh);
            let has_changed = file.cursor.is_some() && !stamp.has_contents_of(&file.stamp);
            if has_changed && file.fingerprint.is_some_and(|fingerprint| fingerprint.has_changed(&path)) {
                *file = fresh();
            }
            let Some(cursor) = &mut file.cursor else { continue };
            if has_changed {
                (file.still_since, file.is_released) = (now, false);
                cursor.follow(&stored());
            }
            file.stamp = stamp;
            let is_final = (now - file.still_since).max(file.stamp.age()) >= self.patience;
            let has_work = !file.is_released || (is_final && cursor.holds_tail());
            if has_work && (are_old || file.still_since < now) {
                (file.is_released, file.hold) = (true, None);
                file.fingerprint = file.stamp.inode.and_then(|_| Fingerprint::of(&path, file.stamp.size));
                cursor.resume(!is_final && file.stamp.inode.is_some());
                let next = || Part::whole(take_number(&mut self.next_number, self.host));
                let part = file.unfinished.take().unwrap_or_else(next);
                ready.extend(file.cursor.take().map(|cursor| (path, part, cursor)));
            } else if !file.is_released {
                file.hold.get_or_insert((watermark, now));
            }
        }
        self.hold = self.lowest_hold(now);
        Ok(ready)
    }

    /// Forgets the files that have gone or been replaced. One that only has a new name, as a rotated log does, is not
    /// read again.
    fn follow_renames(&mut self, listing: &Listing, now: Instant) {
        let has_moved = |path: &PathBuf, file: &mut Watched| {
            file.cursor.is_some() && listing.get(path).is_none_or(|stamp| !stamp.continues(&file.stamp))
        };
        let moved = self.files.extract_if(.., has_moved).map(|(path, file)| (name_of(&path), file));
        let recalled = self.recalled.drain(..).map(|(name, file)| (name, Watched { still_since: now, ..file }));
        let (names, mut gone): (Vec<String>, Vec<Option<Watched>>) =
            moved.chain(recalled).map(|(name, file)| (name, Some(file))).unzip();
        if gone.is_empty() {
            return;
        }
        let by_name: HashMap<&String, usize> = names.iter().zip(0..).collect();
        let by_inode: HashMap<_, usize> = gone.iter().flatten().map(|file| file.stamp.inode).zip(0..).collect();
        for (path, stamp) in listing {
            let mut take = |at: Option<&usize>, is_same: fn(&Stamp, &Stamp) -> bool| {
                gone[*at?].take_if(|file| is_same(stamp, &file.stamp))
            };
            let found = take(by_name.get(&name_of(path)), Stamp::continues)
                .or_else(|| take(by_inode.get(&stamp.inode), Stamp::is_renamed));
            if let Some(mut file) = found {
                let stored = Stored { path: path.clone(), stamp: stamp.clone() };
                file.cursor.iter_mut().for_each(|cursor| cursor.follow(&stored));
                self.files.entry(stored.path).or_insert(file);
            }
        }
    }

    /// Takes back a file that has been read to its end, where its own watermark was `watermark`.
    pub fn rest(&mut self, path: &Path, mut cursor: Cursor, watermark: Micros) {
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

/// The next number that no other host can give out.
fn take_number(next: &mut u64, host: Host) -> u64 {
    let first = next.next_multiple_of(host.count as u64);
    *next = first + host.count as u64;
    first + host.index as u64
}
