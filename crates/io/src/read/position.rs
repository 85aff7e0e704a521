//! How far a source has been read, as checkpoints store it.

use std::collections::BTreeMap;
use std::ops::Range;

use penstock_model::Micros;
use penstock_model::time::BEGINNING;
use penstock_plan::{Error, Result};
use serde::{Deserialize, Serialize};

use super::chunker::Remnant;
use super::stamp::{Fingerprint, Stamp};

const VERSION: u32 = 1;
/// All of a file, however much it grows.
pub const WHOLE: Range<u64> = 0..u64::MAX;

/// Where a file's unread records begin.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Bookmark {
    /// The bytes before them, once decompressed and decoded; in Parquet, the row groups.
    pub offset: u64,
    /// The line ends before them; in Avro, the rows.
    #[serde(skip_serializing_if = "is_default")]
    pub lines: u64,
    /// They begin in the middle of a line.
    #[serde(skip_serializing_if = "is_default")]
    pub remnant: Option<Remnant>,
    /// The JSON arrays that are open there.
    #[serde(skip_serializing_if = "is_default")]
    pub open_arrays: isize,
    /// The row groups before `offset` that are not finished, and how many rows of each have been emitted.
    #[serde(skip_serializing_if = "is_default")]
    pub begun: BTreeMap<u64, u64>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What is left to read of a file, or of a host's stretch of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    /// The file's place in the order of the input.
    pub number: u64,
    /// The part has the records that end within these bytes.
    pub range: Range<u64>,
    pub bookmark: Bookmark,
    /// The newest event time before the bookmark.
    pub newest: Micros,
}

impl Part {
    pub fn whole(number: u64) -> Self {
        Self { number, range: WHOLE, bookmark: Bookmark::default(), newest: BEGINNING }
    }

    pub fn is_untouched(&self) -> bool {
        self.range == WHOLE && self.bookmark == Bookmark::default()
    }

    /// The same part, further on. Rows of a row group that is only begun may be older than all that came after it.
    pub fn at(&self, bookmark: Bookmark, newest: Micros) -> Self {
        let newest = if bookmark.begun.is_empty() { newest } else { BEGINNING };
        Self { number: self.number, range: self.range.clone(), bookmark, newest }
    }
}

/// A file that a source knows of.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Seen {
    /// As [`name_of`](super::listing::name_of) spells it.
    pub path: String,
    pub stamp: Stamp,
    pub number: u64,
    /// Where a watched file would be read on from, if it grew; or `None` if it has yet to be read to its end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub end: Option<Bookmark>,
    /// Of a watched file that has been read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<Fingerprint>,
}

/// One host's position, or all hosts' together.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Position {
    pub version: u32,
    /// What the offsets are of. A source that has been edited to read something else can't use them.
    pub reading: String,
    pub files: Vec<Seen>,
    /// What is left of those files. One with no part is finished.
    pub parts: Vec<Part>,
    /// The number that the next new file gets.
    pub next_number: u64,
    /// The newest event time in any file.
    pub newest: Micros,
    /// What has been promised of the rows to come.
    pub watermark: Micros,
}

impl Default for Position {
    fn default() -> Self {
        let (reading, files, parts) = Default::default();
        Self { version: VERSION, reading, files, parts, next_number: 0, newest: BEGINNING, watermark: BEGINNING }
    }
}

impl Position {
    pub fn encode(&self) -> Result<String> {
        serde_json::to_string(self).map_err(|error| Error::internal(error.to_string()))
    }

    /// All hosts' positions as one, if there are any and they are of what the source is now `reading`.
    pub fn merge(positions: &[String], reading: &str) -> Result<Option<Self>> {
        let decode = |text: &String| match serde_json::from_str::<Self>(text) {
            Ok(position) if position.version == VERSION && position.reading == reading => Ok(position),
            Ok(Self { version: VERSION, reading: was, .. }) => {
                Err(cannot_resume(format!("the checkpoint is of {was}, and it now reads {reading}")))
            }
            _ => Err(cannot_resume("its position was stored by another kind of source, or by a later release")),
        };
        let join = |mut all: Self, one: Self| {
            all.files.extend(one.files);
            all.parts.extend(one.parts);
            all.next_number = all.next_number.max(one.next_number);
            (all.newest, all.watermark) = (all.newest.max(one.newest), all.watermark.min(one.watermark));
            all
        };
        Ok(positions.iter().map(decode).collect::<Result<Vec<_>>>()?.into_iter().reduce(join))
    }
}

/// The error for input that a checkpoint no longer describes.
pub fn cannot_resume(why: impl Into<String>) -> Error {
    Error::pipeline(why).with_help("undo the change to resume, or start again with `--fresh`")
}
