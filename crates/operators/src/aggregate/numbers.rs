//! Counts, sums, means and extremes of numbers.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, BooleanArray, Decimal128Array, Int64Array, PrimitiveArray,
};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, UInt64Type, i256};
use penstock_plan::{Error, Result};
use serde::{Deserialize, Serialize};

use super::Factory;
use super::exact_sum::ExactSum;
use super::fold::{Fold, Picked, cast_exactly, factory};

#[derive(Clone, Default, Serialize, Deserialize)]
struct Count(i64);

impl Fold for Count {
    type Input = Int64Type;

    #[inline]
    fn add(&mut self, _: i64, sign: i64) {
        self.0 += sign;
    }

    #[inline]
    fn merge(&mut self, other: &Self) {
        self.0 += other.0;
    }
}

/// The number of rows.
pub fn count() -> Factory {
    factory(|counts: Picked<'_, Count>| Ok(Arc::new(Int64Array::from_iter_values(counts.iter().map(|count| count.0)))))
}

/// A total with the number of values in it.
pub trait Total: Fold {
    fn count(&self) -> i64;
    fn approximate(&self) -> f64;
}

/// Wide enough never to overflow on the way, so that whether a sum fits does not depend on the order of its rows.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[repr(Rust, packed(8))]
struct IntegerSum {
    sum: i128,
    count: i64,
}

impl Fold for IntegerSum {
    type Input = Int64Type;

    #[inline]
    fn add(&mut self, value: i64, sign: i64) {
        self.merge(&Self { sum: i128::from(value) * i128::from(sign), count: sign });
    }

    #[inline]
    fn merge(&mut self, other: &Self) {
        *self = Self { sum: self.sum + other.sum, count: self.count + other.count };
    }
}

impl Total for IntegerSum {
    fn count(&self) -> i64 {
        self.count
    }

    fn approximate(&self) -> f64 {
        self.sum as f64
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct FloatSum {
    sum: f64,
    count: i64,
}

impl Fold for FloatSum {
    type Input = Float64Type;

    #[inline]
    fn add(&mut self, sum: f64, _: i64) {
        self.merge(&Self { sum, count: 1 });
    }

    #[inline]
    fn merge(&mut self, other: &Self) {
        *self = Self { sum: self.sum + other.sum, count: self.count + other.count };
    }
}

impl Total for FloatSum {
    fn count(&self) -> i64 {
        self.count
    }

    fn approximate(&self) -> f64 {
        self.sum
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct DecimalSum {
    halves: (u128, i128),
    count: i64,
}

impl DecimalSum {
    fn sum(&self) -> i256 {
        i256::from_parts(self.halves.0, self.halves.1)
    }
}

impl Fold for DecimalSum {
    type Input = Decimal128Type;

    #[inline]
    fn add(&mut self, value: i128, sign: i64) {
        let value = if sign < 0 { value.wrapping_neg() } else { value };
        self.merge(&Self { halves: (value as u128, value >> 127), count: sign });
    }

    #[inline]
    fn merge(&mut self, other: &Self) {
        *self = Self { halves: self.sum().wrapping_add(other.sum()).to_parts(), count: self.count + other.count };
    }
}

/// A column that is null for the groups with no value.
fn column<T: ArrowPrimitiveType, F>(
    states: &Picked<'_, F>,
    has_value: impl Fn(&F) -> bool,
    value: impl FnMut(&F) -> T::Native,
) -> PrimitiveArray<T> {
    let nulls = (!states.iter().all(&has_value)).then(|| states.iter().map(has_value).collect::<NullBuffer>());
    PrimitiveArray::new(states.iter().map(value).collect(), nulls)
}

fn overflow(of: &str) -> Error {
    Error::data(format!("overflow: a sum does not fit in {of}")).with_help("cast the values to DOUBLE first")
}

fn integer_sums(sums: Picked<'_, IntegerSum>) -> Result<ArrayRef> {
    if sums.iter().any(|total| i64::try_from(total.sum).is_err()) {
        return Err(overflow("a 64-bit integer"));
    }
    Ok(Arc::new(column::<Int64Type, _>(&sums, |total| total.count != 0, |total| total.sum as i64)))
}

fn decimal_sums(sums: &Picked<'_, DecimalSum>, scale: i8) -> Result<ArrayRef> {
    let sums: Decimal128Array =
        column(sums, |total| total.count != 0, |total| total.sum().to_i128().unwrap_or(i128::MAX));
    sums.validate_decimal_precision(38).map_err(|_| overflow("38 digits"))?;
    Ok(Arc::new(sums.with_precision_and_scale(38, scale)?))
}

fn float_sums<F: Total>(sums: Picked<'_, F>) -> Result<ArrayRef> {
    Ok(Arc::new(column::<Float64Type, _>(&sums, |total| total.count() != 0, Total::approximate)))
}

fn means<F: Total>(sums: Picked<'_, F>) -> Result<ArrayRef> {
    Ok(Arc::new(column::<Float64Type, _>(
        &sums,
        |total| total.count() != 0,
        |total| total.approximate() / total.count() as f64,
    )))
}

fn is_whole(input: &DataType) -> bool {
    input.is_integer() || matches!(input, DataType::Boolean | DataType::Null)
}

/// The sum and its type, if `input` can be summed.
pub fn sum(input: &DataType, retracts: bool) -> Option<(Factory, DataType)> {
    match *input {
        _ if is_whole(input) => Some((factory(integer_sums), DataType::Int64)),
        DataType::Decimal128(_, scale) => {
            Some((factory(move |sums| decimal_sums(&sums, scale)), DataType::Decimal128(38, scale)))
        }
        _ if !input.is_numeric() => None,
        _ if retracts => Some((factory(float_sums::<ExactSum>), DataType::Float64)),
        _ => Some((factory(float_sums::<FloatSum>), DataType::Float64)),
    }
}

/// The mean, if `input` has one.
pub fn mean(input: &DataType, retracts: bool) -> Option<Factory> {
    match input {
        _ if is_whole(input) => Some(factory(means::<IntegerSum>)),
        _ if !input.is_numeric() => None,
        _ if retracts => Some(factory(means::<ExactSum>)),
        _ => Some(factory(means::<FloatSum>)),
    }
}

/// Whether any value is true, or with `all`, whether every one is.
pub fn truth(all: bool) -> Factory {
    factory(move |sums: Picked<'_, IntegerSum>| {
        let holds = |total: &IntegerSum| if all { total.sum as i64 == total.count } else { total.sum as i64 > 0 };
        Ok(Arc::new(BooleanArray::new(sums.iter().map(holds).collect(), None)))
    })
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Extreme<N, const MAX: bool>(Option<N>);

/// A number that has a total order, in which NaN is greatest.
trait Ranked: ArrowNativeTypeOp + Serialize + serde::de::DeserializeOwned {
    type Arrow: ArrowPrimitiveType<Native = Self>;
}

impl Ranked for i64 {
    type Arrow = Int64Type;
}

impl Ranked for u64 {
    type Arrow = UInt64Type;
}

impl Ranked for i128 {
    type Arrow = Decimal128Type;
}

impl Ranked for f64 {
    type Arrow = Float64Type;
}

impl<N: Ranked, const MAX: bool> Fold for Extreme<N, MAX> {
    type Input = N::Arrow;

    #[inline]
    fn add(&mut self, value: N, _: i64) {
        if self.0.is_none_or(|best| if MAX { value.is_gt(best) } else { value.is_lt(best) }) {
            self.0 = Some(value);
        }
    }

    #[inline]
    fn merge(&mut self, other: &Self) {
        other.0.into_iter().for_each(|value| self.add(value, 1));
    }
}

fn extreme_as<N: Ranked, const MAX: bool>(output: DataType) -> Factory {
    factory(move |states: Picked<'_, Extreme<N, MAX>>| {
        let values = column::<N::Arrow, _>(&states, |best| best.0.is_some(), |best| best.0.unwrap_or_default());
        // A decimal's digits are kept as they came, whatever its scale.
        let is_as_it_came = PrimitiveArray::<N::Arrow>::is_compatible(&output);
        if is_as_it_came { Ok(Arc::new(values.with_data_type(output.clone()))) } else { cast_exactly(&values, &output) }
    })
}

/// The least or greatest value of rows that are never taken back, if `input` is a number, a date or an instant.
pub fn extreme(input: &DataType, max: bool) -> Option<Factory> {
    fn of<N: Ranked>(input: &DataType, max: bool) -> Option<Factory> {
        Some(if max { extreme_as::<N, true>(input.clone()) } else { extreme_as::<N, false>(input.clone()) })
    }
    match input {
        DataType::UInt64 => of::<u64>(input, max),
        DataType::Decimal128(..) => of::<i128>(input, max),
        DataType::Date32 | DataType::Timestamp(..) => of::<i64>(input, max),
        _ if input.is_integer() => of::<i64>(input, max),
        _ if input.is_floating() => of::<f64>(input, max),
        _ => None,
    }
}
