//! Delimited text.

mod dialect;
mod grid;
mod quotes;
mod syntax;

use foldhash::{HashMap, HashSet};
use penstock_model::time::{self, TimeError};
use penstock_plan::Error;

pub use self::dialect::{DELIMITERS, Dialect, UNNAMED};
use self::grid::{Grid, Row};
pub use self::quotes::{Comments, Quotes};
use self::syntax::unquote;
pub use self::syntax::{Decimals, is_ambiguous};
use super::cells::Syntax;
use super::chunk::Chunk;
use super::instants::Moment;
use super::layout::Layout;
use super::records::{Fault, Records, Span, Utf8Check, missed, not_utf8};
use super::scalar::Scalar;
use super::tally::{MOST_COLUMNS, Members};

/// Splits a chunk into records, and finds the cells of the columns that `layout` reads.
pub fn split(chunk: &Chunk, dialect: &Dialect, layout: &Layout) -> Records {
    let (grid, mut records) = well_formed(chunk, dialect);
    let places = match_names(&dialect.names, &layout.names);
    let mut sources = vec![None; layout.names.len()];
    for (source, place) in places.into_iter().enumerate() {
        match place {
            Some(place) => sources[place] = Some(source),
            None if layout.is_declared => {}
            None => {
                let is_filled = |(_, row): &(usize, &Row)| {
                    dialect.spelling.scalar(grid.cell(**row, source).of(&chunk.buffer)) != Scalar::Blank
                };
                let error = missed(format!("earlier records had no column `{}`", dialect.names[source]));
                let filled = grid.rows.iter().enumerate().filter(is_filled);
                records.faults.extend(filled.map(|(row, _)| Fault { row, error: error.clone() }));
            }
        }
    }
    records.stride = grid.rows.len();
    records.cells.reserve(records.stride * layout.read.len());
    for read in &layout.read {
        match sources[read.place] {
            Some(source) => records.cells.extend(grid.rows.iter().map(|row| grid.cell(*row, source))),
            None => records.cells.resize(records.cells.len() + records.stride, Span::default()),
        }
    }
    records
}

/// Counts a chunk's values, and gives its records.
pub fn tally(chunk: &Chunk, dialect: &Dialect, columns: &mut Members) -> Records {
    let (grid, records) = well_formed(chunk, dialect);
    let places = match_names(&dialect.names, columns.names());
    for (source, place) in places.into_iter().enumerate() {
        let name = place.map_or(&dialect.names[source], |place| &columns.names()[place]).clone();
        let Some(tally) = columns.entry(name.as_bytes(), MOST_COLUMNS) else { continue };
        for row in &grid.rows {
            let cell = grid.cell(*row, source).of(&chunk.buffer);
            let scalar = dialect.spelling.scalar(cell);
            if scalar == Scalar::Word && tally.dates == tally.words {
                tally.dates += u64::from(time::parse(&unquote(cell)) != Err(TimeError::Malformed));
            }
            if scalar == Scalar::Word {
                tally.count_date(|| Moment::of(&unquote(cell)));
                tally.ambiguous += u64::from(is_ambiguous(unquote(cell).trim_ascii()));
            }
            tally.count(scalar);
        }
    }
    records
}

/// The chunk's grid, left with only the rows that have a cell for each column.
fn well_formed<'a>(chunk: &'a Chunk, dialect: &Dialect) -> (Grid<'a>, Records) {
    let (bytes, width) = (chunk.buffer.as_slice(), dialect.names.len());
    let mut grid = Grid::new(bytes, chunk.len, dialect.marks);
    let utf8 = Utf8Check::new(chunk.text());
    let mut rows = std::mem::take(&mut grid.rows);
    let mut records = Records { rows: Vec::with_capacity(rows.len()), ..Records::default() };
    records.malformed.extend(grid.unclosed.iter().map(|line| (*line, unclosed())));
    let mut are_all_plain = utf8.passes_all();
    records.rows.extend(rows.iter().map(|&row| {
        let record = grid.record(row);
        are_all_plain &= (row.width() == width) & !grid.is_blank(record);
        record
    }));
    if !are_all_plain {
        records.rows.clear();
        rows.retain(|&row| {
            let record = grid.record(row);
            let fits =
                row.width() == width || (row.width() > width && grid.cells(row).skip(width).all(<[u8]>::is_empty));
            match (grid.is_blank(record), utf8.passes(bytes, record), fits) {
                (true, ..) => {}
                (_, false, _) => records.malformed.push((record, not_utf8())),
                (_, _, false) => records.malformed.push((record, ragged(row.width(), width))),
                _ => records.rows.push(record),
            }
            records.rows.last() == Some(&record)
        });
    }
    grid.rows = rows;
    (grid, records)
}

#[cold]
fn unclosed() -> Error {
    Error::data("a quote is opened and never closed").with_help("close it, and double any quote inside it")
}

#[cold]
fn ragged(found: usize, expected: usize) -> Error {
    let cells = if found == 1 { "cell" } else { "cells" };
    Error::data(format!("the row has {found} {cells} instead of {expected}"))
        .with_help("correct it, set it aside with `error_handling`, or check `delimiter` and `header`")
}

/// Where each of a file's columns is among `known`: by its name, or else by the one that differs only in case.
pub fn match_names(names: &[String], known: &[String]) -> Vec<Option<usize>> {
    if names == known {
        return (0..names.len()).map(Some).collect();
    }
    let exact: HashMap<&String, usize> = known.iter().zip(0..).collect();
    let present: HashSet<&String> = names.iter().collect();
    let unmatched = known.iter().zip(0..).filter(|(name, _)| !present.contains(name));
    let mut by_case: HashMap<String, usize> = unmatched.map(|(name, place)| (name.to_lowercase(), place)).collect();
    names.iter().map(|name| exact.get(name).copied().or_else(|| by_case.remove(&name.to_lowercase()))).collect()
}
