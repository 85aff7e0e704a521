//! Expressions as functions from a batch to a column.
