//! The columns that the engine carries beside the user's.
//!
//! A batch has one only if its [`Shape`](crate::Shape) has it and a later step asks for it. None has nulls, but for
//! the pane of rows that no grouping made.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, TimestampMicrosecondArray};
use arrow::datatypes::{DataType, FieldRef, Schema, TimestampMicrosecondType};
use penstock_model::Micros;

use crate::{Error, Result, types};

/// A hidden column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hidden {
    /// Event time.
    Time,
    /// The start of the window that a grouping put the row in.
    WindowStart,
    /// The end of that window.
    WindowEnd,
    /// The pane that the row came out in, as [`Pane::pack`](penstock_model::Pane::pack) gives it.
    Pane,
    /// Whether the row takes back an equal one that came before.
    Retraction,
    /// A number that grows along the input, whichever worker read the row. It settles ties.
    Order,
}

impl Hidden {
    /// All of them.
    pub const ALL: [Self; 6] =
        [Self::Time, Self::WindowStart, Self::WindowEnd, Self::Pane, Self::Retraction, Self::Order];

    /// The column's name, which starts with a character that no user's column may start with.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Time => "\0time",
            Self::WindowStart => "\0window_start",
            Self::WindowEnd => "\0window_end",
            Self::Pane => "\0pane",
            Self::Retraction => "\0retraction",
            Self::Order => "\0order",
        }
    }

    /// The column's type.
    pub fn data_type(self) -> DataType {
        match self {
            Self::Time | Self::WindowStart | Self::WindowEnd => types::timestamp(),
            Self::Pane => DataType::Decimal128(38, 0),
            Self::Retraction => DataType::Boolean,
            Self::Order => DataType::UInt64,
        }
    }

    /// This column of `batch`.
    pub fn of(self, batch: &RecordBatch) -> Result<&ArrayRef> {
        column(batch, self.name())
    }

    /// This column of `batch`, which is one of the three that hold instants.
    pub fn instants(self, batch: &RecordBatch) -> Result<&[Micros]> {
        Ok(self.of(batch)?.as_primitive::<TimestampMicrosecondType>().values())
    }
}

/// Whether `name` is a hidden column's.
pub fn is_hidden(name: &str) -> bool {
    name.starts_with('\0')
}

/// A column of instants.
pub fn instants(times: Vec<Micros>) -> ArrayRef {
    Arc::new(TimestampMicrosecondArray::from(times).with_timezone(types::UTC))
}

/// A column that the plan has promised to be in `batch`.
pub fn column<'a>(batch: &'a RecordBatch, name: &str) -> Result<&'a ArrayRef> {
    batch
        .column_by_name(name)
        .ok_or_else(|| Error::internal(format!("the column {name:?} was pruned, but a step reads it")))
}

/// The [`column()`] of each of `fields`.
pub fn columns(batch: &RecordBatch, fields: &[FieldRef]) -> Result<Vec<ArrayRef>> {
    fields.iter().map(|field| column(batch, field.name()).cloned()).collect()
}

/// The same, as a batch.
pub fn pick(rows: &RecordBatch, fields: &[FieldRef]) -> Result<RecordBatch> {
    batch(rows.num_rows(), fields.iter().map(|field| field.name()).zip(columns(rows, fields)?))
}

/// A batch of named columns, hidden or not. It keeps its length even if every column was pruned.
pub fn batch<N: Into<String>>(rows: usize, columns: impl IntoIterator<Item = (N, ArrayRef)>) -> Result<RecordBatch> {
    let (fields, arrays): (Vec<_>, Vec<_>) =
        columns.into_iter().map(|(name, array)| (types::field(name, array.data_type().clone()), array)).unzip();
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)?)
}
