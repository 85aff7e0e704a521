//! A commit, as a list of changes to a folder that can be stored and carried out any number of times.

use penstock_plan::{Error, Result, Staged};

use super::storage::Storage;

/// Stands between the words of a change. No file's name can hold it.
const SEPARATOR: char = '\0';

#[derive(Debug, Default)]
pub(super) struct Commit {
    /// Each upload's ticket, and the name that it gets.
    pub published: Vec<(String, String)>,
    /// The names that go.
    pub removed: Vec<String>,
}

impl Commit {
    /// New files come first, so that a crash in between leaves too much, and never too little.
    pub fn apply(&self, storage: &dyn Storage) -> Result<()> {
        if !self.published.is_empty() {
            self.published.iter().try_for_each(|(ticket, name)| storage.publish(ticket, name))?;
            storage.settle()?;
        }
        if !self.removed.is_empty() {
            self.removed.iter().try_for_each(|name| storage.remove(name))?;
            storage.settle()?;
        }
        Ok(())
    }
}

impl From<Commit> for Staged {
    fn from(commit: Commit) -> Self {
        let published =
            commit.published.iter().map(|(ticket, name)| format!("publish{SEPARATOR}{ticket}{SEPARATOR}{name}"));
        Self(published.chain(commit.removed.iter().map(|name| format!("remove{SEPARATOR}{name}"))).collect())
    }
}

impl TryFrom<Staged> for Commit {
    type Error = Error;

    fn try_from(staged: Staged) -> Result<Self> {
        let mut commit = Self::default();
        for change in &staged.0 {
            match change.split(SEPARATOR).collect::<Vec<_>>()[..] {
                ["publish", ticket, name] => commit.published.push((ticket.into(), name.into())),
                ["remove", name] => commit.removed.push(name.into()),
                _ => return Err(Error::internal(format!("{change:?} is not a change that a file sink staged"))),
            }
        }
        Ok(commit)
    }
}
