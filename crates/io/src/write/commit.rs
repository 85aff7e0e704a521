//! A bounded job's commit: parts become shards, which replace the earlier ones.
//!
//! The shards are first made ready out of sight. With checkpoints, the changes that then remain are written to a
//! journal, so that a later run makes exactly those, whatever has happened to the folder since.

use std::collections::HashSet;
use std::io::{self, Write};

use penstock_plan::{Error, Result, stored};
use penstock_store::concurrently;
use serde::{Deserialize, Serialize};

use super::format::Format;
use super::naming::ShardNames;
use super::staged::{Entries, Part, missing};
use super::storage::{Purpose, Storage};

#[derive(Serialize, Deserialize)]
struct Changes {
    /// Each upload's ticket, and the name that it gets.
    published: Vec<(String, String)>,
    /// The names that go, and the version of the file that each had.
    removed: Vec<(String, String)>,
}

pub(super) struct Replacement<'a> {
    pub storage: &'a dyn Storage,
    pub names: &'a ShardNames,
    pub format: &'a Format,
}

impl Replacement<'_> {
    /// If it may have been done before, then a journal that is gone says that it was.
    pub fn commit(&self, mut entries: Entries, is_repeat: bool) -> Result<()> {
        entries.parts.sort_by_key(|part| part.slot);
        let changes = match entries.journals.first().map(|journal| &journal.ticket) {
            None => self.prepare(&entries.parts)?,
            Some(journal) => match self.read(journal)? {
                None if is_repeat => return Ok(()),
                None => return Err(missing(&self.storage.locate(journal))),
                Some(text) if text.is_empty() => self.record(self.prepare(&entries.parts)?, journal)?,
                Some(text) => {
                    serde_json::from_str(&text).map_err(|cause| self.failure("read", journal)(cause.into()))?
                }
            },
        };
        self.apply(&changes, is_repeat)?;
        let spent: Vec<&str> = entries.tickets().collect();
        concurrently(&spent, self.storage.concurrency().1, |ticket| self.storage.remove(ticket))?;
        self.storage.sweep(&HashSet::new())
    }

    fn failure(&self, verb: &str, name: &str) -> impl Fn(io::Error) -> Error {
        move |cause| Error::io(format_args!("{verb} {}", self.storage.locate(name).display()), &cause)
    }

    fn read(&self, journal: &str) -> Result<Option<String>> {
        self.storage.open(journal)?.map(io::read_to_string).transpose().map_err(self.failure("read", journal))
    }

    fn record(&self, changes: Changes, journal: &str) -> Result<Changes> {
        let (mut upload, text) = (self.storage.upload(Purpose::File(journal))?, stored::write(&changes)?);
        let flushed = upload.write_all(text.as_bytes()).and_then(|()| upload.flush());
        let ticket = flushed.and_then(|()| upload.finish(Some(journal))).map_err(self.failure("write", journal))?;
        self.storage.settle_uploads()?;
        self.storage.publish(&ticket, journal)?;
        Ok(changes)
    }

    fn prepare(&self, parts: &[Part]) -> Result<Changes> {
        self.storage.prepare()?;
        let shards = self.divide(parts);
        let name = |(index, parts)| (self.names.shard(index, shards.len()), parts);
        let named: Vec<(String, &[Part])> = shards.iter().copied().enumerate().map(name).collect();
        let assemble = |(name, parts): &(String, &[Part])| Ok((self.assemble(name, parts)?, name.clone()));
        let published = concurrently(&named, self.storage.concurrency().0, assemble)?;
        let new: HashSet<&String> = named.iter().map(|(name, _)| name).collect();
        let mut removed = Vec::new();
        for name in self.names.earlier_shards(&self.storage.list()?).into_iter().filter(|name| !new.contains(name)) {
            removed.extend(self.storage.version(&name)?.map(|version| (name, version)));
        }
        Ok(Changes { published, removed })
    }

    /// Each shard's parts. The order of the slots is kept, since that of sorted rows depends on it.
    fn divide<'p>(&self, parts: &'p [Part]) -> Vec<&'p [Part]> {
        let slots: Vec<usize> = parts.chunk_by(|one, next| one.slot == next.slot).map(<[_]>::len).collect();
        let count = match slots.len() {
            0 if !self.format.has_empty_file() => 0,
            filled => self.names.count().unwrap_or(filled.max(1)),
        };
        let first_slot = |shard: usize| (shard * slots.len().max(count) / count).min(slots.len());
        let mut rest = parts;
        let take = |shard| {
            let taken;
            (taken, rest) = rest.split_at(slots[first_slot(shard)..first_slot(shard + 1)].iter().sum());
            taken
        };
        (0..count).map(take).collect()
    }

    /// The ticket of a file with the rows of these parts, which are left as they are.
    fn assemble(&self, name: &str, parts: &[Part]) -> Result<String> {
        self.storage.check_name(name)?;
        if let [only] = parts
            && self.storage.can_publish(&only.ticket)?
        {
            return Ok(only.ticket.clone());
        }
        let label = self.storage.locate(name).display().to_string();
        let mut shard = self.format.begin(self.storage.upload(Purpose::File(name))?, label)?;
        for Part { ticket, span, .. } in parts {
            let file = self.storage.open(ticket)?.ok_or_else(|| missing(&self.storage.locate(ticket)))?;
            shard.copy_from(&file, std::slice::from_ref(span))?;
        }
        shard.close()?;
        shard.finish(Some(name))
    }

    /// New files come first, so that a crash in between leaves too much, and never too little.
    fn apply(&self, changes: &Changes, is_repeat: bool) -> Result<()> {
        publish(self.storage, &changes.published, is_repeat)?;
        for (name, version) in &changes.removed {
            if self.storage.version(name)?.as_ref() == Some(version) {
                self.storage.remove(name)?;
            }
        }
        if changes.removed.is_empty() { Ok(()) } else { self.storage.settle() }
    }
}

/// Gives each ticket's file its name. In a commit that may have been begun before, a ticket that is gone was published.
pub(super) fn publish(storage: &dyn Storage, files: &[(String, String)], is_repeat: bool) -> Result<()> {
    let publish = |(ticket, name): &(String, String)| match storage.publish(ticket, name)? || is_repeat {
        true => Ok(()),
        false => Err(missing(&storage.locate(ticket))),
    };
    concurrently(files, storage.concurrency().1, publish)?;
    if files.is_empty() { Ok(()) } else { storage.settle() }
}
