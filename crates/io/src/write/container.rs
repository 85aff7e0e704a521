//! A file that takes chunks, from workers or from other such files.

use std::io::{self, Write};
use std::ops::Range;

use parquet::file::reader::ChunkReader;
use parquet::file::writer::SerializedFileWriter;
use penstock_plan::{Error, Result};

use super::format::Chunk;
use super::parquet as parquet_file;
use super::storage::Upload;

const COPY_BYTES: u64 = 1 << 20;

pub(super) struct Container {
    body: Body,
    label: String,
    is_closed: bool,
    /// Where its rows are: in bytes, or else in row groups.
    span: Range<u64>,
    /// The place in the input of each chunk's first row, and the chunk's span, if they are asked for.
    marks: Option<Vec<(u64, Range<u64>)>>,
}

pub(super) enum Body {
    /// With its length so far.
    Bytes(Box<dyn Upload>, u64),
    Parquet(Box<SerializedFileWriter<Box<dyn Upload>>>),
}

impl Body {
    pub fn of_bytes(upload: Box<dyn Upload>, header: &[u8]) -> io::Result<Self> {
        let mut body = Self::Bytes(upload, 0);
        body.append(Chunk::Bytes(header)).map(|()| body)
    }

    /// How far it has come, in the unit of its spans.
    fn position(&self) -> u64 {
        match self {
            Self::Bytes(_, length) => *length,
            Self::Parquet(file) => file.flushed_row_groups().len() as u64,
        }
    }

    fn append(&mut self, chunk: Chunk) -> io::Result<()> {
        match (self, chunk) {
            (Self::Bytes(upload, length), Chunk::Bytes(bytes)) => {
                *length += bytes.len() as u64;
                upload.write_all(bytes).and_then(|()| upload.flush())
            }
            (Self::Parquet(file), Chunk::RowGroup(columns)) => parquet_file::append(file, columns),
            _ => Err(io::Error::other("a chunk went to a file of another format")),
        }
    }

    fn copy_from(&mut self, source: &impl ChunkReader, spans: &[Range<u64>]) -> io::Result<()> {
        if let Self::Parquet(file) = self {
            return parquet_file::copy_row_groups(file, source, spans.iter().cloned().flatten());
        }
        for span in spans {
            for start in span.clone().step_by(COPY_BYTES as usize) {
                let bytes = source.get_bytes(start, COPY_BYTES.min(span.end - start) as usize);
                self.append(Chunk::Bytes(&bytes.map_err(parquet_file::into_io)?))?;
            }
        }
        Ok(())
    }
}

impl Container {
    /// `label` completes "can't write ...".
    pub fn new(body: io::Result<Body>, label: String) -> Result<Self> {
        let body = body.map_err(|cause| failure(&label, &cause))?;
        Ok(Self { is_closed: false, span: body.position()..body.position(), body, label, marks: None })
    }

    /// Makes it keep what [`Container::spans_in_order`] needs.
    #[must_use]
    pub fn marking(self) -> Self {
        Self { marks: Some(Vec::new()), ..self }
    }

    /// `order` is the place in the input of the chunk's first row.
    pub fn append(&mut self, chunk: Chunk, order: u64) -> Result<()> {
        self.body.append(chunk).map_err(|cause| failure(&self.label, &cause))?;
        let start = std::mem::replace(&mut self.span.end, self.body.position());
        self.marks.iter_mut().for_each(|marks| marks.push((order, start..self.span.end)));
        Ok(())
    }

    /// Appends spans of a closed file of the same format, without decoding them.
    pub fn copy_from(&mut self, source: &impl ChunkReader, spans: &[Range<u64>]) -> Result<()> {
        self.body.copy_from(source, spans).map_err(|cause| failure(&self.label, &cause))
    }

    /// Where the chunks that were appended are.
    pub fn span(&self) -> Range<u64> {
        self.span.clone()
    }

    /// The spans of its chunks, in the order of the input.
    pub fn spans_in_order(&mut self) -> Vec<Range<u64>> {
        let mut marks = self.marks.take().unwrap_or_default();
        marks.sort_by_key(|(order, _)| *order);
        let runs = marks.chunk_by(|(_, one), (_, next)| one.end == next.start);
        runs.map(|run| run[0].1.start..run[run.len() - 1].1.end).collect()
    }

    /// Writes what comes after the last chunk.
    pub fn close(&mut self) -> Result<()> {
        let was_closed = std::mem::replace(&mut self.is_closed, true);
        let (Body::Parquet(file), false) = (&mut self.body, was_closed) else { return Ok(()) };
        parquet_file::close(file).map_err(|cause| failure(&self.label, &cause))
    }

    /// Waits until a closed file is durable, and gives its ticket.
    pub fn finish(&mut self, name: Option<&str>) -> Result<String> {
        let upload = match &mut self.body {
            Body::Bytes(upload, _) => upload,
            Body::Parquet(file) => file.inner_mut(),
        };
        upload.finish(name).map_err(|cause| failure(&self.label, &cause))
    }
}

/// A store words its own failures.
pub(super) fn failure(label: &str, cause: &io::Error) -> Error {
    let told = cause.get_ref().and_then(|inner| inner.downcast_ref::<Error>()).cloned();
    told.unwrap_or_else(|| Error::io(format_args!("write {label}"), cause))
}
