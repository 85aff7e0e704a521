//! What the sink keeps in a checkpoint, and the names by which a later run knows its files.

use penstock_plan::{Result, Staged, stored};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::actions::DataFile;
use crate::schema::Columns;

/// What one host wrote between two checkpoints. It is stored, so later releases must read it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Parcel {
    pub round: Round,
    /// The columns that the files hold, with the table's names and types.
    pub columns: Columns,
    pub partition_by: Vec<String>,
    /// With a key, the files hold changes, to be merged with the table's.
    pub key: Vec<String>,
    /// It is the first of a job that overwrites.
    pub overwrites: bool,
    pub files: Vec<DataFile>,
}

impl Parcel {
    pub fn to_staged(&self) -> Staged {
        Staged(vec![json!(self).to_string()])
    }

    pub fn all_in(staged: &[Staged]) -> Result<Vec<Self>> {
        Staged::entries(staged).map(stored::read).collect()
    }
}

/// The time between two of a job's checkpoints: the run's epoch in the high half, and a count in the low. It is the
/// same on every host, and only grows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Round(pub u64);

impl Round {
    pub fn first_of(epoch: u64) -> Self {
        Self(epoch << 32)
    }
}

/// What the name of one of a job's files says of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label {
    /// A worker wrote these rows of the table in this round.
    Rows(Round),
    /// A worker wrote these changes in this round. The table never lists them.
    Changes(Round),
    /// The run of this epoch wrote it while merging the changes of this commit.
    Merged { epoch: u64, commit: u64 },
}

impl Label {
    /// What a file's name starts with. Vacuums and readers of plain Parquet pass over one with `_` in front.
    pub fn prefix(self, job: &str) -> String {
        match self {
            Self::Rows(round) => format!("part-{job}-{:x}", round.0),
            Self::Changes(round) => format!("_changes-{job}-{:x}", round.0),
            Self::Merged { epoch, commit } => format!("merged-{job}-{epoch:x}-{commit:x}"),
        }
    }

    /// The label of a file, if it is this job's.
    pub fn of(path: &str, job: &str) -> Option<Self> {
        let mut parts = path.rsplit('/').next()?.split('-');
        let kind = parts.next().filter(|_| parts.next() == Some(job))?;
        let mut number = || u64::from_str_radix(parts.next()?, 16).ok();
        match kind {
            "part" => Some(Self::Rows(Round(number()?))),
            "_changes" => Some(Self::Changes(Round(number()?))),
            "merged" => Some(Self::Merged { epoch: number()?, commit: number()? }),
            _ => None,
        }
    }
}
