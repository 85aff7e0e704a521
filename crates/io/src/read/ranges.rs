//! The stretches of an object that Parquet needs, fetched at once and then served from memory.

use std::ops::Range;

use bytes::{Buf, Bytes};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use penstock_plan::Result;
use penstock_store::{Fetch, Object};

/// Ranges this close are fetched as one, since a request costs more than the bytes between them.
const LEAST_GAP: u64 = 256 << 10;
/// How much of a file's end is fetched in the hope that it holds the footer.
const LIKELY_FOOTER: u64 = 64 << 10;

/// Ranges that are on their way.
pub struct Coming {
    size: u64,
    fetches: Vec<(u64, Fetch)>,
}

impl Coming {
    pub fn start(object: &Object, size: u64, ranges: impl Iterator<Item = Range<u64>>) -> Result<Self> {
        let mut ranges: Vec<Range<u64>> = ranges.filter(|range| !range.is_empty()).collect();
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, last| {
            let is_near = next.start <= last.end + LEAST_GAP;
            last.end = if is_near { last.end.max(next.end) } else { last.end };
            is_near
        });
        let fetches = ranges.into_iter().map(|range| Ok((range.start, object.fetch(range)?)));
        Ok(Self { size, fetches: fetches.collect::<Result<_>>()? })
    }

    pub fn wait(self) -> Result<Fetched> {
        let stretches = self.fetches.into_iter().map(|(start, fetch)| Ok((start, fetch.wait()?)));
        Ok(Fetched { size: self.size, stretches: stretches.collect::<Result<_>>()? })
    }
}

/// Some of an object's bytes, with where each stretch starts.
pub struct Fetched {
    size: u64,
    stretches: Vec<(u64, Bytes)>,
}

impl Fetched {
    /// The footer of a Parquet file, whose last eight bytes start with its length.
    pub fn footer(object: &Object, size: u64) -> Result<Self> {
        let last = |bytes: u64| Coming::start(object, size, std::iter::once(size.saturating_sub(bytes)..size))?.wait();
        let end = last(LIKELY_FOOTER)?;
        let length = end.get_bytes(size.saturating_sub(8), 4).map_or(0, |mut bytes| u64::from(bytes.get_u32_le()) + 8);
        if (LIKELY_FOOTER + 1..=size).contains(&length) { last(length) } else { Ok(end) }
    }

    fn from(&self, start: u64, least: usize) -> parquet::errors::Result<Bytes> {
        let stretch = self.stretches[..self.stretches.partition_point(|(from, _)| *from <= start)].last();
        let stretch = stretch.map(|(from, bytes)| bytes.slice(((start - from) as usize).min(bytes.len())..));
        stretch
            .filter(|bytes| bytes.len() >= least)
            .ok_or_else(|| ParquetError::EOF("an offset is out of place".into()))
    }
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for Fetched {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        self.from(start, 0).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        self.from(start, length).map(|bytes| bytes.slice(..length))
    }
}
