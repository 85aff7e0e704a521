//! An order of rows.

use std::fmt;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, Scalar};
use arrow::compute::SortOptions;
use arrow::compute::kernels::cmp::{gt, lt};
use arrow::datatypes::{DataType, FieldRef};
use arrow::row::{RowConverter, Rows, SortField};
use penstock_expr::Expr;
use penstock_plan::{Error, Hidden, Result, Use, types};

use super::narrow::Narrow;
use crate::keys::with_one_zero;
use crate::select::{keep_rows, take_rows};

/// One term of an order.
#[derive(Clone, Debug)]
pub struct SortKey {
    /// The value to compare.
    pub expr: Expr,
    /// The greatest come first.
    pub descending: bool,
    /// Nulls come before all values, whichever way those run.
    pub nulls_first: bool,
}

impl SortKey {
    pub(super) fn check(&self) -> Result<()> {
        let data_type = self.expr.data_type();
        if !RowConverter::supports_fields(&[SortField::new(data_type.clone())]) {
            let message = format!("`{}` is of type {}, which has no order", self.expr, types::name(data_type));
            return Err(Error::pipeline(message).with_help("cast it first").about(self.expr.to_string()));
        }
        Ok(())
    }

    pub(super) fn term(&self, narrow: &mut Narrow) -> Term {
        let options = SortOptions { descending: self.descending, nulls_first: self.nulls_first };
        (narrow.compute(&self.expr.sort_key(), Use::Computed), options)
    }
}

impl fmt::Display for SortKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let direction = if self.descending { " descending" } else { "" };
        write!(f, "{}{direction}{}", self.expr, if self.nulls_first { " nulls first" } else { "" })
    }
}

/// Items with commas between them.
pub fn list(items: impl IntoIterator<Item = impl fmt::Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// A narrow column, and which way it runs.
pub type Term = (usize, SortOptions);

pub fn ascending(column: usize) -> Term {
    (column, SortOptions::default())
}

/// Compares narrow rows.
pub struct Order {
    columns: Vec<usize>,
    /// Which way the first runs.
    leading: SortOptions,
    converter: RowConverter,
}

impl Order {
    /// Ties go by input order. Rows that have none go by `fields`, so that the result does not depend on how they came.
    pub fn new(narrow: &mut Narrow, mut terms: Vec<Term>, fields: &[FieldRef]) -> Result<Self> {
        let has_order = |field: &&FieldRef| RowConverter::supports_fields(&[SortField::new(field.data_type().clone())]);
        let ties = match narrow.hidden(Hidden::Order).filter(|_| !narrow.shape.retracts) {
            Some(order) => vec![order],
            None => fields.iter().filter(has_order).map(|field| narrow.keep(field, Use::Carried)).collect(),
        };
        for column in ties {
            if terms.iter().all(|(other, _)| *other != column) {
                terms.push(ascending(column));
            }
        }
        let field = |&(column, options): &Term| {
            SortField::new_with_options(narrow.schema.field(column).data_type().clone(), options)
        };
        let mut fields: Vec<SortField> = terms.iter().map(field).collect();
        if fields.is_empty() {
            fields.push(SortField::new(DataType::Boolean));
        }
        let (columns, leading) = (terms.iter().map(|term| term.0).collect(), terms.first().map(|term| term.1));
        Ok(Self { converter: RowConverter::new(fields)?, columns, leading: leading.unwrap_or_default() })
    }

    /// By each of some columns in turn, upwards, with nulls last.
    pub fn of_columns(types: &[DataType]) -> Result<Self> {
        let options = SortOptions { descending: false, nulls_first: false };
        let fields = types.iter().map(|data_type| SortField::new_with_options(data_type.clone(), options));
        Ok(Self {
            converter: RowConverter::new(fields.collect())?,
            columns: (0..types.len()).collect(),
            leading: options,
        })
    }

    /// The columns that it reads.
    pub fn columns(&self) -> &[usize] {
        &self.columns
    }

    /// The rows of `batch` that come before `row`, which is a batch of one.
    pub fn before(&self, batch: &RecordBatch, row: &RecordBatch) -> Result<RecordBatch> {
        let mut batch = batch.clone();
        // The first term alone rules most of them out, with no keys to make.
        if let Some(&first) = self.columns.first().filter(|&&first| !batch.column(first).data_type().is_nested()) {
            let (values, limit) = (with_one_zero(batch.column(first)), Scalar::new(with_one_zero(row.column(first))));
            let after: BooleanArray = if self.leading.descending { lt(&values, &limit) } else { gt(&values, &limit) }?;
            let is_after = after.nulls().map_or_else(|| after.values().clone(), |valid| after.values() & valid.inner());
            batch = take_rows(&batch, &(!&is_after).set_indices_u32().collect())?;
        }
        let (keys, limit) = (self.keys(&batch)?, self.keys(row)?);
        keep_rows(&batch, |place| keys.row(place) < limit.row(0))
    }

    /// Bytes for each row that compare as the rows do.
    pub fn keys(&self, batch: &RecordBatch) -> Result<Rows> {
        self.keys_of(self.columns.iter().map(|&column| batch.column(column).clone()).collect(), batch.num_rows())
    }

    /// The same, given the values of [`Order::columns`].
    pub fn keys_of(&self, mut columns: Vec<ArrayRef>, rows: usize) -> Result<Rows> {
        if columns.is_empty() {
            columns.push(arrow::array::new_null_array(&DataType::Boolean, rows));
        }
        Ok(self.converter.convert_columns(&columns.iter().map(with_one_zero).collect::<Vec<_>>())?)
    }
}
