//! Gives a column another type, keeping every value.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::*;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::*;
use penstock_model::time;
use penstock_plan::types::{self, ANY, TEXT};
use penstock_plan::{Error, Result};

use crate::json_rows::{build, parse_any};
use crate::unify::map_parts;
use crate::{Encoder, canonical_type};

/// Converts a column to its canonical type, or to one that [`unify`](crate::unify) gave. Rows go by field name.
///
/// A value that the new type can't hold is an error. The one thing dropped is what the language has no room for:
/// the digits of an instant below a microsecond.
pub fn convert(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    use DataType::*;
    match (array.data_type(), to) {
        (from, _) if from == to => Ok(array.clone()),
        (Null, _) => Ok(new_null_array(to, array.len())),
        (_, &ANY) => to_any(array),
        (&ANY, &TEXT) => to_text(array),
        (&ANY, _) => build(&parse_any(array.as_binary())?.iter().collect::<Vec<_>>(), to),
        (Dictionary(_, values), _) => convert(&cast(array, values)?, to),
        (RunEndEncoded(_, values), _) => convert(&cast(array, values.data_type())?, to),
        (Struct(_), Struct(fields)) => Ok(Arc::new(convert_struct(array.as_struct(), fields)?)),
        (List(_), List(item)) => {
            let (_, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
            Ok(Arc::new(ListArray::try_new(item.clone(), offsets, convert(&values, item.data_type())?, nulls)?))
        }
        (LargeList(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _), List(_)) => {
            convert(&cast(array, &List(item.clone()))?, to)
        }
        (Map(..), Map(..)) => {
            let map = array.as_map();
            let (key, value) = map_parts(to).ok_or_else(|| refusal(array, to))?;
            let entries = [convert(map.keys(), key)?, convert(map.values(), value)?];
            map_array(to, map.offsets().clone(), entries, map.nulls().cloned())
        }
        (Timestamp(unit, _), Timestamp(TimeUnit::Microsecond, zone)) => {
            Ok(Arc::new(to_micros(array, *unit)?.with_timezone_opt(zone.clone())))
        }
        (Utf8 | LargeUtf8 | Utf8View, Timestamp(TimeUnit::Microsecond, zone)) => {
            Ok(Arc::new(parse_instants(cast(array, &TEXT)?.as_string_view())?.with_timezone_opt(zone.clone())))
        }
        (Utf8 | LargeUtf8 | Binary | BinaryView, &TEXT) => cast(array, to),
        (_, &TEXT) => to_text(array),
        (FixedSizeBinary(_), BinaryView) => Ok(Arc::new(BinaryViewArray::from_iter(array.as_fixed_size_binary()))),
        (Decimal128(..) | Decimal256(..), Float64) => decimal_to_float(array),
        (from, _) if canonical_type(from) == *to => cast(array, to),
        (from, _) if !arrow::compute::can_cast_types(from, to) => Err(refusal(array, to)),
        (Utf8 | LargeUtf8 | Utf8View, _) => cast(array, to),
        _ => cast_reversibly(array, to),
    }
}

/// Arrow's cast, failing where it would give a null.
pub(crate) fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// A map column of a type that [`map_type`](crate::map_type) gave, from its keys and values.
pub(crate) fn map_array(
    data_type: &DataType,
    offsets: arrow::buffer::OffsetBuffer<i32>,
    entries: [ArrayRef; 2],
    nulls: Option<arrow::buffer::NullBuffer>,
) -> Result<ArrayRef> {
    if let DataType::Map(field, sorted) = data_type
        && let DataType::Struct(entry) = field.data_type()
    {
        let entries = StructArray::try_new(entry.clone(), entries.into(), None)?;
        return Ok(Arc::new(MapArray::try_new(field.clone(), offsets, entries, nulls, *sorted)?));
    }
    Err(Error::internal(format!("{data_type} is not a map")))
}

fn refusal(array: &ArrayRef, to: &DataType) -> Error {
    Error::data(format!("can't turn {} into {}", types::name(array.data_type()), types::name(to)))
}

fn inexact(array: &ArrayRef, row: usize, to: &DataType) -> Error {
    let value = Encoder::new(array).map(|encoder| encoder.to_json(row)).unwrap_or_default();
    Error::data(format!("the value {value} would change as {}", types::name(to)))
        .with_help("cast the column yourself: to text, to keep every digit")
}

fn cast_reversibly(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let converted = cast(array, to)?;
    let restored = arrow::compute::cast(&converted, array.data_type())?;
    let changed = arrow::compute::kernels::cmp::distinct(array, &restored)?;
    let first = changed.values().set_indices().next();
    first.map_or(Ok(converted), |row| Err(inexact(array, row, to)))
}

/// Takes the float nearest to each decimal, provided that it is written with the same digits.
fn decimal_to_float(array: &ArrayRef) -> Result<ArrayRef> {
    fn significant(number: &str) -> String {
        let digits: String = number.chars().take_while(|char| *char != 'e').filter(char::is_ascii_digit).collect();
        digits.trim_matches('0').into()
    }
    let texts = to_text(array)?;
    let floats = cast(&texts, &DataType::Float64)?;
    let pairs = texts.as_string_view().iter().zip(floats.as_primitive::<Float64Type>().values());
    for (row, (text, float)) in pairs.enumerate() {
        let long = text.filter(|text| text.len() > f64::DIGITS as usize);
        if long.is_some_and(|text| significant(text) != significant(zmij::Buffer::new().format(*float))) {
            return Err(inexact(array, row, &DataType::Float64));
        }
    }
    Ok(floats)
}

fn convert_struct(array: &StructArray, fields: &Fields) -> Result<StructArray> {
    let mut columns: HashMap<_, _> = array.fields().iter().map(|field| field.name()).zip(array.columns()).collect();
    let converted = fields.iter().map(|field| match columns.remove(field.name()) {
        Some(column) => convert(column, field.data_type()).map_err(|error| error.within(format!("`{}`", field.name()))),
        None => Ok(new_null_array(field.data_type(), array.len())),
    });
    let converted = converted.collect::<Result<_>>()?;
    if let Some(name) = columns.into_keys().min() {
        let to = types::name(&DataType::Struct(fields.clone()));
        return Err(Error::data(format!("the field `{name}` has no place in {to}")).about(name));
    }
    Ok(StructArray::try_new_with_length(fields.clone(), converted, array.nulls().cloned(), array.len())?)
}

/// A timestamp with no zone is taken to be in UTC, so only the unit matters.
fn to_micros(array: &ArrayRef, unit: TimeUnit) -> Result<TimestampMicrosecondArray> {
    let counts = cast(array, &DataType::Int64)?;
    let counts = counts.as_primitive::<Int64Type>();
    Ok(match unit {
        TimeUnit::Second => counts.try_unary(|count| count.mul_checked(time::SECOND))?,
        TimeUnit::Millisecond => counts.try_unary(|count| count.mul_checked(1000))?,
        TimeUnit::Microsecond => counts.reinterpret_cast(),
        TimeUnit::Nanosecond => counts.unary(|count| count.div_euclid(1000)),
    })
}

fn parse_instants(texts: &StringViewArray) -> Result<TimestampMicrosecondArray> {
    let parse = |text: &str| time::parse(text.as_bytes()).map_err(|error| Error::data(format!("{text:?} {error}")));
    texts.iter().map(|text| text.map(parse).transpose()).collect()
}

fn to_any(array: &ArrayRef) -> Result<ArrayRef> {
    let encoder = Encoder::new(array)?;
    let (mut bytes, mut ends) = (Vec::new(), vec![0]);
    for row in 0..array.len() {
        if !encoder.is_null(row) {
            encoder.json(row, &mut bytes);
        }
        ends.push(bytes.len() as i64);
    }
    let offsets = arrow::buffer::OffsetBuffer::new(ends.into());
    Ok(Arc::new(LargeBinaryArray::try_new(offsets, bytes.into(), array.logical_nulls())?))
}

fn to_text(array: &ArrayRef) -> Result<ArrayRef> {
    let encoder = Encoder::new(array)?;
    let (mut texts, mut cell) = (BinaryViewBuilder::with_capacity(array.len()), Vec::new());
    for row in 0..array.len() {
        cell.clear();
        encoder.text(row, &mut cell);
        texts.append_option((!encoder.is_null(row)).then_some(&cell));
    }
    Ok(Arc::new(texts.finish().to_string_view()?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{from_json_values, unify};

    fn cells(array: &ArrayRef) -> Vec<String> {
        let encoder = Encoder::new(array).unwrap();
        (0..array.len()).map(|row| encoder.to_json(row)).collect()
    }

    #[test]
    fn rows_are_converted_by_field_name_at_any_depth() {
        let one = from_json_values(&[json!([{"a": 1, "b": "x"}]), json!(null)]).unwrap();
        let other = from_json_values(&[json!([{"b": 2, "c": true, "a": 0.5}])]).unwrap();
        let both = unify(one.data_type(), other.data_type());
        assert_eq!(cells(&convert(&one, &both).unwrap()), [r#"[{"a":1.0,"b":"x","c":null}]"#, "null"]);
        assert_eq!(cells(&convert(&other, &both).unwrap()), [r#"[{"a":0.5,"b":2,"c":true}]"#]);
        assert!(convert(&other, one.data_type()).is_err());
    }

    #[test]
    fn a_number_that_would_change_is_an_error() {
        let integers: ArrayRef = Arc::new(Int64Array::from(vec![Some(1), None, Some((1 << 53) + 1), Some(i64::MAX)]));
        assert_eq!(cells(&convert(&integers.slice(0, 2), &DataType::Float64).unwrap()), ["1.0", "null"]);
        assert!(convert(&integers, &DataType::Float64).unwrap_err().message().contains("9007199254740993"));
        assert!(convert(&integers.slice(3, 1), &DataType::Float64).is_err());
        assert!(convert(&(Arc::new(Float64Array::from(vec![1.5])) as ArrayRef), &DataType::Int64).is_err());
        let decimals = Decimal128Array::from(vec![10_i128.pow(19), 10_i128.pow(19) + 1]);
        let decimals: ArrayRef = Arc::new(decimals.with_precision_and_scale(38, 20).unwrap());
        assert_eq!(cells(&convert(&decimals.slice(0, 1), &DataType::Float64).unwrap()), ["0.1"]);
        assert!(convert(&decimals, &DataType::Float64).is_err());
    }

    #[test]
    fn other_spellings_become_canonical_with_the_same_values() {
        let words: DictionaryArray<Int8Type> = [Some("a"), None, Some("a")].into_iter().collect();
        let pairs = FixedSizeListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1), None]), None], 2);
        let arrays: [ArrayRef; 5] = [
            Arc::new(words),
            Arc::new(pairs),
            Arc::new(TimestampSecondArray::from(vec![-1]).with_timezone("Asia/Tokyo")),
            Arc::new(FixedSizeBinaryArray::try_from_iter([b"ab"].into_iter()).unwrap()),
            Arc::new(Date64Array::from(vec![86_400_000])),
        ];
        for array in arrays {
            let canonical = convert(&array, &canonical_type(array.data_type())).unwrap();
            assert_eq!(canonical.data_type(), &canonical_type(array.data_type()));
            assert_eq!(cells(&canonical), cells(&array));
            assert_eq!(cells(&convert(&array, &ANY).unwrap()), cells(&array));
        }
    }

    #[test]
    fn any_turns_back_into_the_type_that_its_values_have() {
        let lists = from_json_values(&[json!([1, null]), json!(null)]).unwrap();
        assert_eq!(&convert(&convert(&lists, &ANY).unwrap(), lists.data_type()).unwrap(), &lists);
    }
}
