//! Computes window functions over many sorted partitions at once.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array, UInt32Array, UInt64Array, make_comparator,
    new_empty_array,
};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{CastOptions, SortOptions, cast_with_options, concat, is_not_null, not, nullif, take};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use penstock_expr::from_datafusion;
use penstock_plan::{Error, Result};

use super::call::{Call, Function, WIDE};
use super::frames::{Sorted, fold, runs};
use super::{Columns, Rules};
use crate::relational::narrow::assemble;

impl Rules {
    pub(super) fn sorted(&self, rows: usize, columns: Columns<'_>) -> Result<Sorted> {
        let read = |numbers: &[usize]| numbers.iter().map(|&column| columns(column)).collect::<Result<Vec<_>>>();
        let keys = read(&self.layout.keyer.columns)?;
        let options =
            self.order_by.iter().map(|key| SortOptions { descending: key.descending, nulls_first: key.nulls_first });
        Ok(Sorted {
            rows,
            partitions: runs(&keys, rows)?,
            keys,
            terms: read(&self.order_columns)?,
            options: options.collect(),
        })
    }

    /// Each call's values for some sorted rows, which make whole partitions.
    pub(super) fn evaluate(&self, rows: usize, columns: Columns<'_>) -> Result<Vec<ArrayRef>> {
        let sorted = self.sorted(rows, columns)?;
        self.calls.iter().map(|(call, inputs)| call.evaluate(&sorted, call.read(inputs, columns)?)).collect()
    }
}

/// A cast that fails where a value does not fit.
pub fn cast(values: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(values, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

impl Call {
    /// Its inputs. For our own aggregates that is one column, which is null where the filter fails.
    pub fn read(&self, inputs: &[usize], columns: Columns<'_>) -> Result<Vec<ArrayRef>> {
        let mut inputs: Vec<ArrayRef> = inputs.iter().map(|&column| columns(column)).collect::<Result<_>>()?;
        if self.filter.is_some() && !matches!(self.function, Function::Foreign(..)) {
            inputs = vec![nullif(&inputs[0], &not(inputs[inputs.len() - 1].as_boolean())?)?];
        }
        Ok(inputs)
    }

    pub fn evaluate(&self, sorted: &Sorted, inputs: Vec<ArrayRef>) -> Result<ArrayRef> {
        if sorted.rows == 0 {
            return Ok(new_empty_array(&self.data_type));
        }
        let values = match &self.function {
            Function::RowNumber | Function::Rank | Function::DenseRank => ranks(&self.function, sorted)?,
            Function::Lag(rows) => lag(sorted, *rows, &inputs)?,
            Function::Foreign(expr, schema) => {
                let all = assemble(schema, [&inputs[..], &sorted.terms[..]].concat(), sorted.rows)?;
                let of =
                    |whole: &Range<usize>| expr.evaluate(&all.slice(whole.start, whole.len())).map_err(from_datafusion);
                let parts: Vec<ArrayRef> = sorted.partitions.iter().map(of).collect::<Result<_>>()?;
                concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?
            }
            Function::Count => {
                let nulls = inputs.first().and_then(|values| values.logical_nulls());
                let (frames, one) = (sorted.frames(&self.frame)?, |row| {
                    Some(i64::from(nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))))
                });
                Arc::new(Int64Array::from_iter_values(
                    fold(&frames, one, |one, other| one + other).map(|count| count.unwrap_or(0)),
                ))
            }
            Function::Sum | Function::Mean => self.sum(&sorted.frames(&self.frame)?, &inputs[0])?,
            chooser => take(&inputs[0], &choose(chooser, &sorted.frames(&self.frame)?, &inputs[0])?, None)?,
        };
        cast(&values, &self.data_type).map_err(|_| self.overflow())
    }

    fn overflow(&self) -> Error {
        Error::data(format!("`{}` overflowed", self.text))
            .with_help("cast its argument to a wider type, such as DOUBLE")
    }

    fn sum(&self, frames: &[Range<usize>], values: &ArrayRef) -> Result<ArrayRef> {
        if let Some(values) = values.as_primitive_opt::<Float64Type>() {
            let sums = fold(
                frames,
                |row| values.is_valid(row).then(|| (values.value(row), 1.0)),
                |one, other| (one.0 + other.0, one.1 + other.1),
            );
            let is_mean = matches!(self.function, Function::Mean);
            return Ok(Arc::new(
                sums.map(|sum| sum.map(|(sum, count)| if is_mean { sum / count } else { sum }))
                    .collect::<Float64Array>(),
            ));
        }
        if let Some(values) = values.as_primitive_opt::<Int64Type>() {
            let sums = fold(
                frames,
                |row| values.is_valid(row).then(|| i128::from(values.value(row))),
                |one, other| one + other,
            );
            let mut fits = true;
            let sums: Int64Array =
                sums.map(|sum| sum.inspect(|&sum| fits &= i64::try_from(sum).is_ok()).map(|sum| sum as i64)).collect();
            return if fits { Ok(Arc::new(sums)) } else { Err(self.overflow()) };
        }
        let values = if values.data_type().is_integer() { cast(values, &WIDE)? } else { values.clone() };
        let values = values.as_primitive::<Decimal128Type>();
        // No decimal is as great as this, so it stands for a sum that has overflowed.
        const LOST: i128 = i128::MAX;
        let add =
            |one: i128, other: i128| one.checked_add(other).filter(|_| one != LOST && other != LOST).unwrap_or(LOST);
        let sums: Decimal128Array = fold(frames, |row| values.is_valid(row).then(|| values.value(row)), add).collect();
        let sums = sums.with_data_type(values.data_type().clone());
        sums.validate_decimal_precision(values.precision()).map_err(|_| self.overflow())?;
        Ok(Arc::new(sums))
    }
}

fn ranks(function: &Function, sorted: &Sorted) -> Result<ArrayRef> {
    let mut ranks: Vec<u64> = Vec::with_capacity(sorted.rows);
    if matches!(function, Function::RowNumber) {
        sorted.partitions.iter().for_each(|whole| ranks.extend(1..=whole.len() as u64));
    } else {
        for (peers, whole) in sorted.peers()? {
            let before = match function {
                Function::DenseRank if peers.start > whole.start => ranks[peers.start - 1],
                _ => (peers.start - whole.start) as u64,
            };
            ranks.resize(peers.end, before + 1);
        }
    }
    Ok(Arc::new(UInt64Array::from(ranks)))
}

fn lag(sorted: &Sorted, rows: i64, inputs: &[ArrayRef]) -> Result<ArrayRef> {
    let source = |whole: &Range<usize>, row: usize| {
        let source = usize::try_from((row as i64).saturating_sub(rows)).ok();
        source.filter(|source| whole.contains(source)).map(|source| source as u32)
    };
    let mut sources = Vec::with_capacity(sorted.rows);
    sorted.partitions.iter().for_each(|whole| sources.extend(whole.clone().map(|row| source(whole, row))));
    let sources = UInt32Array::from(sources);
    let values = take(&inputs[0], &sources, None)?;
    Ok(inputs.get(2).map_or(Ok(values.clone()), |default| zip(&is_not_null(&sources)?, &values, default))?)
}

/// The row of each frame whose value the function gives.
fn choose(function: &Function, frames: &[Range<usize>], values: &ArrayRef) -> Result<UInt32Array> {
    let better = match function {
        Function::First => return Ok(frames.iter().map(|frame| frame.clone().next().map(|row| row as u32)).collect()),
        Function::Last => {
            return Ok(frames.iter().map(|frame| frame.clone().next_back().map(|row| row as u32)).collect());
        }
        Function::Least => Ordering::Less,
        _ => Ordering::Greater,
    };
    let (compare, nulls) = (make_comparator(values, values, SortOptions::default())?, values.logical_nulls());
    let candidate = |row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then_some(row);
    let best = fold(frames, candidate, |one, other| if compare(other, one) == better { other } else { one });
    Ok(best.map(|row| row.map(|row| row as u32)).collect())
}
