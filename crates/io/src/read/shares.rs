//! What is left of bounded input after a checkpoint, and which host reads what.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use penstock_plan::{Error, Host, Result};

use super::access::Stored;
use super::listing::name_of;
use super::position::{Bookmark, Part, Position, Seen, cannot_resume};

/// A file is not cut to even out hosts whose shares differ by less than this fraction of them.
const TOLERANCE: u64 = 16;

/// A bounded source's work.
#[derive(Default)]
pub struct Work {
    /// Every file that the job has or had.
    pub seen: Vec<Seen>,
    /// What is left to read, in order.
    pub parts: Vec<(Stored, Part)>,
}

/// How a part may be shared among hosts.
pub struct Measure {
    /// Where its unread bytes begin, as far as is known.
    pub from: u64,
    /// The fewest bytes worth giving to another host, if it can be cut at all.
    pub grain: Option<u64>,
}

impl Work {
    /// What is left of `files`, if they still are what `earlier` runs read. New ones come last.
    pub fn left_of(files: &[Stored], earlier: Option<Position>) -> Result<Self> {
        let has_ended = earlier.as_ref().is_some_and(|earlier| earlier.parts.is_empty());
        let Position { files: known, parts, .. } = earlier.unwrap_or_default();
        let mut next_number = known.iter().map(|seen| seen.number + 1).max().unwrap_or(0);
        let mut left: HashMap<u64, Vec<Part>> = HashMap::new();
        parts.into_iter().for_each(|part| left.entry(part.number).or_default().push(part));
        let listed: HashMap<String, &Stored> = files.iter().map(|file| (name_of(&file.path), file)).collect();
        let mut work = Self::default();
        for mut seen in known {
            let parts = left.remove(&seen.number).unwrap_or_default();
            let is_untouched = matches!(&parts[..], [part] if part.is_untouched());
            match listed.get(&seen.path) {
                Some(file) if is_untouched || file.stamp.has_contents_of(&seen.stamp) => {
                    seen.stamp.clone_from(&file.stamp);
                    work.parts.extend(parts.into_iter().map(|part| ((*file).clone(), part)));
                }
                Some(_) => return Err(cannot_resume(format!("{} has changed since the job read it", seen.path))),
                None if parts.is_empty() => {}
                None => return Err(cannot_resume(format!("{} is gone, and the job had not finished it", seen.path))),
            }
            work.seen.push(seen);
        }
        let known: HashSet<String> = work.seen.iter().map(|seen| seen.path.clone()).collect();
        for (path, file) in files.iter().map(|file| (name_of(&file.path), file)) {
            if known.contains(&path) {
                continue;
            } else if has_ended {
                let error = Error::pipeline(format!("{path} is new since the job read its input to the end"));
                return Err(error.with_help("read it all again with `--fresh`, or use `watch` to take in new files"));
            }
            work.seen.push(Seen { path, stamp: file.stamp.clone(), number: next_number, end: None, fingerprint: None });
            work.parts.push((file.clone(), Part::whole(next_number)));
            next_number += 1;
        }
        Ok(work)
    }

    /// Keeps this host's share, and gives its bytes. Every host works out the same shares: the largest part goes to
    /// the host with the least, and what can be cut is cut where a host has enough.
    pub fn deal(&mut self, host: Host, measure: impl Fn(&Stored, &Part) -> Measure) -> u64 {
        let bytes_of = |file: &Stored, part: &Part| {
            part.range.end.min(file.stamp.size).saturating_sub(measure(file, part).from.max(part.range.start))
        };
        let mut parts = std::mem::take(&mut self.parts);
        let quota = parts.iter().map(|(file, part)| bytes_of(file, part)).sum::<u64>().div_ceil(host.count as u64);
        parts.sort_by_cached_key(|(file, part)| (measure(file, part).grain.is_some(), Reverse(bytes_of(file, part))));
        let mut loads = vec![0; host.count];
        for (file, part) in parts {
            let mut rest = Some(part);
            while let Some(mut part) = rest.take() {
                let taker = (0..host.count).min_by_key(|taker| loads[*taker]).unwrap_or(0);
                let (Measure { from, grain }, room) = (measure(&file, &part), quota.saturating_sub(loads[taker]));
                let excess = bytes_of(&file, &part).saturating_sub(room);
                if grain.is_some_and(|grain| room.min(excess) >= grain.max(quota / TOLERANCE)) {
                    let cut = from.max(part.range.start) + room;
                    let bookmark = Bookmark { begun: BTreeMap::new(), ..part.bookmark.clone() };
                    rest = Some(Part { range: cut..part.range.end, bookmark, ..part });
                    part.range.end = cut;
                }
                // Even an empty file takes some opening.
                loads[taker] += bytes_of(&file, &part).max(1);
                self.parts.extend((taker == host.index).then(|| (file.clone(), part)));
            }
        }
        self.parts.sort_by_key(|(_, part)| (part.number, part.range.start));
        loads[host.index]
    }
}
