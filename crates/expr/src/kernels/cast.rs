//! Casts. Those of text, times and `any` are the language's own, and the rest are Arrow's.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, PrimitiveArray, StringViewBuilder};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Date32Type, Float64Type, Int64Type, TimestampMicrosecondType};
use penstock_model::time::{self, TimeError};
use penstock_plan::{Error, Result, types};

use super::{Number, any};
use crate::expression::abridge;

/// What becomes of a value that can't be cast.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnFailure {
    /// An error.
    Fail,
    /// A null.
    Null,
}

/// Casts a column.
pub fn cast(values: &ArrayRef, to: &DataType, on_failure: OnFailure) -> Result<ArrayRef> {
    use DataType::*;
    let via = |middle: &DataType| cast(&cast(values, middle, on_failure)?, to, on_failure);
    match (values.data_type(), to) {
        (from, _) if from == to => Ok(values.clone()),
        (_, &types::ANY) => penstock_values::convert(values, to),
        (&types::ANY, Timestamp(..)) => any_instants(values, on_failure),
        (&types::ANY, _) => cast(&any::texts(values)?, to, on_failure),
        (from, &types::TEXT) if from.is_nested() => via(&types::ANY),
        (from, &types::TEXT) if from == &types::timestamp() => Ok(instant_texts(values)),
        (&types::TEXT | Int64 | Float64, _) if to == &types::timestamp() => instants(values, on_failure),
        (&types::TEXT, Timestamp(..) | Date32) => via(&types::timestamp()),
        (from, Timestamp(..)) if from.is_numeric() && to == &types::timestamp() => via(&Float64),
        (from, Date32) if from == &types::timestamp() => {
            let instants = values.as_primitive::<TimestampMicrosecondType>();
            Ok(Arc::new(instants.unary::<_, Date32Type>(|instant| instant.div_euclid(time::DAY) as i32)))
        }
        (&types::TEXT, Int64) => parse::<Int64Type>(values, on_failure, integer),
        (&types::TEXT, Float64) => parse::<Float64Type>(values, on_failure, float),
        (&types::TEXT, Int8 | Int16 | Int32) => via(&Int64),
        (Int64, Float64) => {
            Ok(Arc::new(values.as_primitive::<Int64Type>().unary::<_, Float64Type>(|value| value as f64)))
        }
        _ => by_arrow(values, to, on_failure),
    }
}

/// Gives a result of DataFusion's the type that was promised for it.
pub fn respell(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if to.is_numeric() { by_arrow(values, to, OnFailure::Fail) } else { penstock_values::convert(values, to) }
}

fn by_arrow(values: &ArrayRef, to: &DataType, on_failure: OnFailure) -> Result<ArrayRef> {
    let options = CastOptions { safe: on_failure == OnFailure::Null, ..CastOptions::default() };
    cast_with_options(values, to, &options).map_err(|cause| {
        let overflow = if values.data_type().is_numeric() && to.is_numeric() { "overflow: " } else { "" };
        Error::data(format!("{overflow}{}", abridge(Error::from(cause).message())))
    })
}

/// Converts each value that is not null.
#[inline]
fn convert_each<T: ArrowPrimitiveType, E>(
    values: &dyn Array,
    on_failure: OnFailure,
    convert: impl Fn(usize) -> Result<T::Native, E>,
    explain: impl Fn(usize, E) -> Error,
) -> Result<PrimitiveArray<T>> {
    let mut converted = vec![T::Native::default(); values.len()];
    let mut failed = Vec::new();
    let valid = values.nulls();
    for (row, slot) in
        converted.iter_mut().enumerate().filter(|(row, _)| valid.is_none_or(|valid| valid.is_valid(*row)))
    {
        match convert(row) {
            Ok(value) => *slot = value,
            Err(cause) if on_failure == OnFailure::Fail => return Err(explain(row, cause)),
            Err(_) => failed.push(row),
        }
    }
    let mut failed = failed.into_iter().peekable();
    let fitted = failed
        .peek()
        .is_some()
        .then(|| NullBuffer::new(BooleanBuffer::collect_bool(values.len(), |row| failed.next_if_eq(&row).is_none())));
    Ok(PrimitiveArray::new(converted.into(), NullBuffer::union(valid, fitted.as_ref())))
}

fn parse<T: ArrowPrimitiveType>(
    values: &ArrayRef,
    on_failure: OnFailure,
    read: impl Fn(&str) -> Result<T::Native, &'static str>,
) -> Result<ArrayRef> {
    let texts = values.as_string_view();
    let explain = |row, problem| unfit(&format!("{:?}", abridge(texts.value(row))), problem);
    Ok(Arc::new(convert_each::<T, _>(texts, on_failure, |row| read(texts.value(row).trim_ascii()), explain)?))
}

fn integer(text: &str) -> Result<i64, &'static str> {
    let whole = || text.parse().ok().and_then(|value| Number::Float(value).integer());
    text.parse().ok().or_else(whole).ok_or("is not a 64-bit integer")
}

fn float(text: &str) -> Result<f64, &'static str> {
    text.parse().map_err(|_| "is not a number")
}

fn unfit(value: &str, problem: impl std::fmt::Display) -> Error {
    Error::data(format!("{value} {problem}")).with_help("`TRY_CAST` makes such a value null")
}

/// Date-time text or epoch seconds, as instants.
fn instants(values: &ArrayRef, on_failure: OnFailure) -> Result<ArrayRef> {
    let explain = |row, cause| {
        let value = arrow::util::display::array_value_to_string(values, row).unwrap_or_default();
        let error = unfit(&format!("{:?}", abridge(&value)), cause);
        let help = "give its format, as in `to_timestamp(x, '%d/%m/%Y')`";
        match cause {
            TimeError::Ambiguous => error.with_help(help),
            TimeError::Malformed => error.with_help(format!("{help}; or `TRY_CAST` makes such a value null")),
            _ => error,
        }
    };
    let instants: PrimitiveArray<TimestampMicrosecondType> = if let Some(texts) = values.as_string_view_opt() {
        convert_each(values, on_failure, |row| time::parse(texts.value(row).as_bytes()), explain)?
    } else if let Some(seconds) = values.as_primitive_opt::<Int64Type>() {
        convert_each(values, on_failure, |row| time::from_seconds(seconds.value(row)), explain)?
    } else {
        let seconds = values.as_primitive::<Float64Type>();
        convert_each(values, on_failure, |row| time::from_fractional_seconds(seconds.value(row)), explain)?
    };
    Ok(Arc::new(instants.with_timezone(types::UTC)))
}

fn any_instants(values: &ArrayRef, on_failure: OnFailure) -> Result<ArrayRef> {
    let texts = any::texts(values)?;
    let (json, texts) = (values.as_binary::<i64>(), texts.as_string_view());
    let read = |row| match (json.value(row), texts.value(row).parse()) {
        ([b'"', ..], _) | (_, Err(_)) => time::parse(texts.value(row).as_bytes()),
        (_, Ok(seconds)) => time::from_fractional_seconds(seconds),
    };
    let explain = |row, cause| unfit(&format!("{:?}", abridge(texts.value(row))), cause);
    Ok(Arc::new(
        convert_each::<TimestampMicrosecondType, _>(texts, on_failure, read, explain)?.with_timezone(types::UTC),
    ))
}

fn instant_texts(values: &ArrayRef) -> ArrayRef {
    let (mut texts, mut text) = (StringViewBuilder::with_capacity(values.len()), Vec::new());
    for instant in values.as_primitive::<TimestampMicrosecondType>() {
        text.clear();
        instant.inspect(|instant| time::write(*instant, &mut text));
        texts.append_option(instant.map(|_| String::from_utf8_lossy(&text)));
    }
    Arc::new(texts.finish())
}
