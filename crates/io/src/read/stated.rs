//! What Parquet and Avro have in common: files that state their columns' types, and a library that decodes them.

use std::cell::Cell;
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Once};

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Fields};
use penstock_plan::{Error, Result};
use penstock_values::{canonical_type, convert, unify};

use super::csv::match_names;
use super::layout::Layout;
use super::records::missed;

/// Runs the library of a `format`. It may panic on a damaged file, which is then reported as that and nothing else.
pub fn shielded<T, E: Display>(format: &str, work: impl FnOnce() -> Result<T, E>) -> Result<T> {
    thread_local!(static IS_GUARDED: Cell<bool> = const { Cell::new(false) });
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_GUARDED.get() {
                report(panic);
            }
        }));
    });
    let was_guarded = IS_GUARDED.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_GUARDED.set(was_guarded);
    outcome.map_err(|_| damaged(format, "its contents are inconsistent"))?.map_err(|cause| damaged(format, cause))
}

pub fn damaged(format: &str, cause: impl Display) -> Error {
    Error::data(format!("it can't be read as {format}: {cause}")).with_help("check that the file is whole")
}

fn names(fields: &Fields) -> Vec<String> {
    fields.iter().map(|field| field.name().clone()).collect()
}

/// Widens `columns` to hold a file's `fields` too.
pub fn add_columns(fields: &Fields, columns: &mut Vec<(String, DataType)>) {
    let known: Vec<String> = columns.iter().map(|(name, _)| name.clone()).collect();
    for (field, place) in fields.iter().zip(match_names(&names(fields), &known)) {
        match place {
            Some(place) => columns[place].1 = unify(&columns[place].1, field.data_type()),
            None => columns.push((field.name().clone(), canonical_type(field.data_type()))),
        }
    }
}

/// Some rows of a file, with a column for each that the layout reads.
pub struct Rows {
    pub name: Arc<str>,
    /// How many rows of the file come before them.
    pub first: u64,
    pub count: usize,
    pub columns: Vec<ArrayRef>,
}

/// Which of a file's fields are read.
pub struct Projection {
    /// Their places in the file, in order.
    pub fields: Vec<usize>,
    /// Where each column that the layout reads is among them.
    places: Vec<Option<usize>>,
}

impl Projection {
    pub fn new(fields: &Fields, layout: &Layout) -> Result<Self> {
        let mut sources = vec![None; layout.names.len()];
        for (source, place) in match_names(&names(fields), &layout.names).into_iter().enumerate() {
            match place {
                Some(place) => sources[place] = Some(source),
                None if layout.is_declared => {}
                None => return Err(missed(format!("earlier files had no column `{}`", fields[source].name()))),
            }
        }
        let mut projected = Vec::new();
        for (read, source) in layout.read.iter().filter_map(|read| Some((read, sources[read.place]?))) {
            read.column.check_holds(fields[source].data_type())?;
            projected.push(source);
        }
        projected.sort_unstable();
        let places = layout.read.iter().map(|read| projected.binary_search(&sources[read.place]?).ok()).collect();
        Ok(Self { fields: projected, places })
    }

    /// Converts a batch of those fields.
    pub fn rows(&self, batch: &RecordBatch, layout: &Layout, name: &Arc<str>, first: u64) -> Result<Rows> {
        let columns = layout.read.iter().zip(&self.places).map(|(read, place)| match place {
            Some(place) => convert(batch.column(*place), &read.column.data_type)
                .map_err(|error| error.within(format_args!("column `{}`", read.column.name))),
            None => Ok(new_null_array(&read.column.data_type, batch.num_rows())),
        });
        Ok(Rows { name: name.clone(), first, count: batch.num_rows(), columns: columns.collect::<Result<_>>()? })
    }
}
