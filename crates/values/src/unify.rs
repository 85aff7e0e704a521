//! The one spelling of each type, and the type that holds the values of two.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, Fields};
use penstock_plan::types::{self, ANY, BYTES, TEXT};

/// A map from `key` to `value`.
pub fn map_type(key: DataType, value: DataType) -> DataType {
    let entry = Fields::from(vec![Field::new("key", key, false), types::field("value", value)]);
    DataType::Map(Arc::new(Field::new("entries", DataType::Struct(entry), false)), false)
}

/// The key and value types of a map.
pub(crate) fn map_parts(data_type: &DataType) -> Option<(&DataType, &DataType)> {
    let DataType::Map(entries, _) = data_type else { return None };
    let DataType::Struct(entry) = entries.data_type() else { return None };
    Some((entry.first()?.data_type(), entry.get(1)?.data_type()))
}

/// A type as [`penstock_plan::types`] spells it, at every depth.
pub fn canonical_type(data_type: &DataType) -> DataType {
    use DataType::*;
    if let Some((key, value)) = map_parts(data_type) {
        return map_type(canonical_type(key), canonical_type(value));
    }
    match data_type {
        Utf8 | LargeUtf8 => TEXT,
        Binary | FixedSizeBinary(_) => BYTES,
        Float16 => Float32,
        Decimal32(precision, scale) | Decimal64(precision, scale) => Decimal128(*precision, *scale),
        Date64 => Date32,
        Timestamp(..) => types::timestamp(),
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _) => {
            types::list(canonical_type(item.data_type()))
        }
        Struct(fields) => {
            Struct(fields.iter().map(|field| types::field(field.name(), canonical_type(field.data_type()))).collect())
        }
        Dictionary(_, values) => canonical_type(values),
        RunEndEncoded(_, values) => canonical_type(values.data_type()),
        Union(..) => ANY,
        other => other.clone(),
    }
}

/// The canonical type that holds the values of both. Types that clash give [`ANY`].
pub fn unify(one: &DataType, other: &DataType) -> DataType {
    join(&canonical_type(one), &canonical_type(other))
}

fn join(one: &DataType, other: &DataType) -> DataType {
    use DataType::*;
    if let (Some((key, value)), Some((other_key, other_value))) = (map_parts(one), map_parts(other)) {
        return map_type(join(key, other_key), join(value, other_value));
    }
    match (one, other) {
        (Null, only) | (only, Null) => only.clone(),
        (List(item), List(other_item)) => types::list(join(item.data_type(), other_item.data_type())),
        (Struct(fields), Struct(other_fields)) => Struct(join_fields(fields, other_fields)),
        (Date32, Timestamp(..)) | (Timestamp(..), Date32) => types::timestamp(),
        _ if one == other => one.clone(),
        _ if one.is_numeric() && other.is_numeric() => join_numbers(one, other),
        _ => ANY,
    }
}

fn join_fields(fields: &Fields, others: &Fields) -> Fields {
    let mut unmatched: HashMap<_, _> = others.iter().map(|field| (field.name(), field.data_type())).collect();
    let mut joined: Vec<Field> = Vec::new();
    for field in fields {
        let other = unmatched.remove(field.name()).unwrap_or(&DataType::Null);
        joined.push(types::field(field.name(), join(field.data_type(), other)));
    }
    joined.extend(others.iter().filter(|field| unmatched.contains_key(field.name())).map(|field| (**field).clone()));
    joined.into()
}

fn join_numbers(one: &DataType, other: &DataType) -> DataType {
    let fits_i64 = |number: &DataType| number.is_integer() && *number != DataType::UInt64;
    if one.is_floating() || other.is_floating() {
        return DataType::Float64;
    }
    if fits_i64(one) && fits_i64(other) {
        return DataType::Int64;
    }
    let ((whole, scale), (other_whole, other_scale)) = (digits(one), digits(other));
    let scale = scale.max(other_scale);
    match u8::try_from(whole.max(other_whole) + i16::from(scale)) {
        Ok(precision @ 1..=DECIMAL128_MAX_PRECISION) => DataType::Decimal128(precision, scale),
        _ => ANY,
    }
}

/// The most digits that an exact number has before its point, and after it.
fn digits(number: &DataType) -> (i16, i8) {
    match number {
        DataType::Decimal128(precision, scale) | DataType::Decimal256(precision, scale) => {
            (i16::from(*precision) - i16::from(*scale), *scale)
        }
        _ => (20, 0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use DataType::*;

    fn row(fields: &[(&str, DataType)]) -> DataType {
        Struct(fields.iter().map(|(name, data_type)| types::field(*name, data_type.clone())).collect())
    }

    #[test]
    fn two_types_meet_in_one_that_holds_both_in_either_order() {
        for (one, other, both) in [
            (Int64, Float64, Float64),
            (Int8, UInt32, Int64),
            (Int64, UInt64, Decimal128(20, 0)),
            (Int32, Decimal128(5, 2), Decimal128(22, 2)),
            (Decimal128(38, 0), Decimal128(38, 30), ANY),
            (Null, Utf8, TEXT),
            (Int64, TEXT, ANY),
            (Boolean, Int64, ANY),
            (Date64, types::timestamp(), types::timestamp()),
            (types::list(Null), DataType::new_large_list(Utf8, false), types::list(TEXT)),
            (map_type(Utf8, Int64), map_type(TEXT, Float32), map_type(TEXT, Float64)),
        ] {
            assert_eq!((unify(&one, &other), unify(&other, &one)), (both.clone(), both));
        }
    }

    #[test]
    fn rows_meet_by_field_name() {
        let both = unify(&row(&[("a", Int64), ("b", Utf8)]), &row(&[("c", Boolean), ("a", Float64)]));
        assert_eq!(both, row(&[("a", Float64), ("b", TEXT), ("c", Boolean)]));
    }
}
