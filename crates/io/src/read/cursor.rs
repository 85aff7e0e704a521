//! How far one partition has been read, whatever its format.

use super::access::Stored;
use super::avro::{Blocks, Run};
use super::chunk::Chunk;
use super::chunker::Chunker;
use super::parquet::{RowGroup, RowGroups};
use super::position::Bookmark;

/// A part of a partition that one worker can parse alone.
pub enum Piece {
    Text(Chunk),
    RowGroup(Box<RowGroup>),
    Blocks(Run),
}

/// Hands out a file's pieces in order. Its position is a byte offset, or the number of a row group.
pub enum Cursor {
    Text(Box<Chunker>),
    RowGroups(Box<RowGroups>),
    Blocks(Box<Blocks>),
}

impl Cursor {
    /// Whether it is known that no piece is left.
    pub fn is_finished(&self) -> bool {
        match self {
            Self::Text(chunker) => chunker.is_finished(),
            Self::RowGroups(groups) => groups.is_finished(),
            Self::Blocks(blocks) => blocks.is_finished(),
        }
    }

    /// Where the records that have not been emitted begin.
    pub fn bookmark(&self) -> Bookmark {
        match self {
            Self::Text(chunker) => chunker.bookmark(),
            Self::RowGroups(groups) => groups.bookmark(),
            Self::Blocks(blocks) => blocks.bookmark(),
        }
    }

    /// Whether getting a piece is work enough that another worker should not wait for it.
    pub fn is_slow(&self) -> bool {
        matches!(self, Self::Text(chunker) if chunker.is_compressed())
    }

    /// Whether it has kept back an unfinished last record.
    pub fn holds_tail(&self) -> bool {
        match self {
            Self::Text(chunker) => chunker.holds_tail(),
            Self::RowGroups(groups) => groups.holds_tail(),
            Self::Blocks(blocks) => blocks.holds_tail(),
        }
    }

    /// Starts to fetch its first piece, if that is from far away.
    pub fn prefetch(&mut self) {
        if let Self::Text(chunker) = self {
            chunker.prefetch();
        }
    }

    /// Gives up its descriptor and its buffers until the next piece is asked for.
    pub fn close(&mut self) {
        match self {
            Self::Text(chunker) => chunker.close(),
            Self::RowGroups(groups) => groups.close(),
            Self::Blocks(blocks) => blocks.close(),
        }
    }

    /// Follows its file to a new path or size.
    pub fn follow(&mut self, file: &Stored) {
        match self {
            Self::Text(chunker) => chunker.input.follow(file),
            Self::RowGroups(groups) => groups.file.clone_from(file),
            Self::Blocks(blocks) => blocks.input.follow(file),
        }
    }

    /// Reads on from where the file ended before. While it `may_grow`, an unfinished last record is kept back.
    pub fn resume(&mut self, may_grow: bool) {
        match self {
            Self::Text(chunker) => chunker.resume(may_grow),
            Self::RowGroups(groups) => groups.resume(may_grow),
            Self::Blocks(blocks) => blocks.resume(may_grow),
        }
    }
}

impl Iterator for Cursor {
    type Item = Piece;

    fn next(&mut self) -> Option<Piece> {
        match self {
            Self::Text(chunker) => chunker.next().map(Piece::Text),
            Self::RowGroups(groups) => groups.next(),
            Self::Blocks(blocks) => blocks.next(),
        }
    }
}
