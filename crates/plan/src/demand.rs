//! What later steps need of a collection.

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, RecordBatch};

use crate::{Result, Shape, hidden};

/// What is done with a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    /// It is written out or grouped by, so a column of numbers could turn to text and change no result.
    Carried,
    /// It is computed on or ordered by, so a word among its numbers is a bad record.
    Computed,
}

/// The columns, hidden ones too, that later steps read. A batch holds at least these, in any order: steps find
/// columns by name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Demand {
    columns: BTreeMap<String, Use>,
    /// Some later step keeps state, and so acts on the watermark. The plan works this out.
    pub reaches_state: bool,
}

impl Demand {
    /// Every visible column of `shape`, carried.
    pub fn visible(shape: &Shape) -> Self {
        Self::carried(shape.fields.iter().map(|field| field.name().as_str()))
    }

    /// These columns, carried.
    pub fn carried<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        Self { columns: names.into_iter().map(|name| (name.into(), Use::Carried)).collect(), reaches_state: false }
    }

    /// Asks for one more column.
    pub fn add(&mut self, name: &str, usage: Use) {
        let known = self.columns.entry(name.into()).or_insert(usage);
        *known = usage.max(*known);
    }

    /// Asks for all that `other` does too.
    pub fn extend(&mut self, other: &Self) {
        other.iter().for_each(|(name, usage)| self.add(name, usage));
    }

    /// The part of this demand that a collection of `shape` can meet.
    #[must_use]
    pub fn within(&self, shape: &Shape) -> Self {
        let columns = shape.column_names().filter_map(|name| Some((name.into(), self.usage(name)?)));
        Self { columns: columns.collect(), reaches_state: self.reaches_state }
    }

    /// Stops asking for a column.
    pub fn remove(&mut self, name: &str) {
        self.columns.remove(name);
    }

    /// What is done with a column, if it is read at all.
    pub fn usage(&self, name: &str) -> Option<Use> {
        self.columns.get(name).copied()
    }

    /// Whether a column is read.
    pub fn has(&self, name: &str) -> bool {
        self.columns.contains_key(name)
    }

    /// Each column that is read.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Use)> {
        self.columns.iter().map(|(name, usage)| (name.as_str(), *usage))
    }

    /// Just these columns of `batch`, which has them all.
    pub fn project(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let columns = self.iter().map(|(name, _)| Ok((name, hidden::column(batch, name)?.clone())));
        hidden::batch(batch.num_rows(), columns.collect::<Result<Vec<_>>>()?)
    }

    /// The columns of `batch` that are read.
    pub fn select<'a>(&'a self, batch: &'a RecordBatch) -> impl Iterator<Item = (&'a str, ArrayRef)> {
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        columns
            .filter(|(field, _)| self.has(field.name()))
            .map(|(field, column)| (field.name().as_str(), column.clone()))
    }
}
