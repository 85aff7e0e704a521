//! The formats that give each row a line.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Fields;
use penstock_plan::{Error, Result};
use penstock_values::Encoder;

use super::compression::Compression;
use super::csv::Csv;
use super::format::{Chunk, ChunkEncoder};

/// Enough to spread the cost of a write and of a compressor's start, and little enough to stay in the cache.
pub(super) const CHUNK_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(crate) enum Lines {
    Text,
    Csv(Arc<Csv>),
    Json,
}

impl Lines {
    pub fn text(fields: &Fields) -> Result<Self> {
        // With no fields there is nothing to choose between, and that is the shape of an empty `Create`.
        if fields.len() <= 1 {
            return Ok(Self::Text);
        }
        let (count, first, second) = (fields.len(), fields[0].name(), fields[1].name());
        let more = if count > 2 { ", ..." } else { "" };
        Err(Error::pipeline(format!(
            "text needs exactly one field, and its input has {count}: `{first}`, `{second}`{more}"
        ))
        .with_help("make one with `MapToFields`, or use `WriteToCsv` or `WriteToJson`"))
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Csv(_) => "CSV",
            Self::Json => "JSON lines",
        }
    }

    /// What a file starts with.
    pub fn header(&self, fields: &Fields) -> Vec<u8> {
        if let Self::Csv(csv) = self { csv.header(fields) } else { Vec::new() }
    }

    pub fn write(&self, batch: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Csv(csv) => csv.write(batch, out)?,
            Self::Json => {
                let rows = Encoder::of_rows(batch)?;
                write_lines(batch, out, |row, out| rows.json(row, out));
            }
            Self::Text => {
                let values = Encoder::new(batch.column(0))?;
                // Beam writes Python's `str` of each value.
                write_lines(batch, out, |row, out| {
                    if values.is_null(row) { out.extend_from_slice(b"None") } else { values.text(row, out) }
                });
            }
        }
        Ok(())
    }
}

fn write_lines(batch: &RecordBatch, out: &mut Vec<u8>, write: impl Fn(usize, &mut Vec<u8>)) {
    for row in 0..batch.num_rows() {
        write(row, out);
        out.push(b'\n');
    }
}

pub(super) struct LineEncoder {
    lines: Lines,
    compression: Option<Compression>,
    gathered: Vec<u8>,
    /// The chunk that was last lent out is still in `gathered`, or in `compressed`.
    taken: bool,
    compressed: Vec<u8>,
}

impl LineEncoder {
    pub fn new(lines: Lines, compression: Option<Compression>) -> Self {
        Self { lines, compression, gathered: Vec::new(), taken: true, compressed: Vec::new() }
    }
}

impl ChunkEncoder for LineEncoder {
    fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        if std::mem::take(&mut self.taken) {
            self.gathered.clear();
        }
        self.lines.write(batch, &mut self.gathered)
    }

    fn is_full(&self) -> bool {
        !self.taken && self.gathered.len() >= CHUNK_BYTES
    }

    fn take(&mut self) -> Result<Option<Chunk<'_>>> {
        if std::mem::replace(&mut self.taken, true) {
            return Ok(None);
        }
        let Some(compression) = self.compression else { return Ok(Some(Chunk::Bytes(&self.gathered))) };
        self.compressed = compression.compress(&self.gathered).map_err(|cause| Error::io("compress rows", &cause))?;
        Ok(Some(Chunk::Bytes(&self.compressed)))
    }
}
