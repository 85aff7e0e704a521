//! Rows to and from JSON values, for the few that a pipeline spells out or a message shows.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Fields};
use penstock_plan::types::{self, ANY, TEXT};
use penstock_plan::{Error, Result, hidden};
use serde_json::{Value, json};

use crate::convert::map_array;
use crate::unify::map_parts;
use crate::{Encoder, convert};

/// The most cells that rows spelled out as JSON may make. Rows that share no keys make their number squared.
const MOST_CELLS: usize = 1 << 26;

/// Makes rows as `Create` does: a map is a row, any other value is `{element}`, and a missing key is null.
pub fn from_json_rows(elements: &[Value]) -> Result<RecordBatch> {
    let as_row = |element: &Value| if element.is_object() { element.clone() } else { json!({"element": element}) };
    let rows = from_json_values(&elements.iter().map(as_row).collect::<Vec<_>>())?;
    let columns = rows.as_struct_opt().map(|rows| rows.column_names().into_iter().zip(rows.columns().to_vec()));
    hidden::batch(elements.len(), columns.into_iter().flatten())
}

/// Makes one column, of the narrowest type that changes none of `values`.
pub fn from_json_values(values: &[Value]) -> Result<ArrayRef> {
    let values: Vec<&Value> = values.iter().collect();
    build(&values, &infer(&values)?)
}

/// Each row's visible columns, as a JSON object.
pub fn to_json_rows(batch: &RecordBatch) -> Result<Vec<Value>> {
    let encoder = Encoder::of_rows(batch)?;
    (0..batch.num_rows()).map(|row| parse(encoder.to_json(row).as_bytes())).collect()
}

pub(crate) fn parse_any(array: &LargeBinaryArray) -> Result<Vec<Value>> {
    array.iter().map(|json| json.map_or(Ok(Value::Null), parse)).collect()
}

fn parse(json: &[u8]) -> Result<Value> {
    serde_json::from_slice(json).map_err(|error| Error::data(format!("can't hold a value as JSON: {error}")))
}

fn infer(values: &[&Value]) -> Result<DataType> {
    let all = |test: fn(&Value) -> bool| values.iter().all(|value| value.is_null() || test(value));
    Ok(match () {
        () if all(Value::is_null) => DataType::Null,
        () if all(Value::is_boolean) => DataType::Boolean,
        () if all(Value::is_i64) => DataType::Int64,
        () if all(Value::is_u64) => DataType::UInt64,
        () if all(|value| exact_float(value).is_some()) => DataType::Float64,
        () if all(Value::is_string) => TEXT,
        () if all(Value::is_array) => types::list(infer(&items(values))?),
        () if all(Value::is_object) => DataType::Struct(infer_fields(values)?),
        () => ANY,
    })
}

fn infer_fields(rows: &[&Value]) -> Result<Fields> {
    let mut seen = HashSet::new();
    let keys = rows.iter().filter_map(|row| row.as_object()).flat_map(|row| row.keys());
    let names: Vec<&String> = keys.filter(|name| seen.insert(*name)).collect();
    if names.len().saturating_mul(rows.len()) > MOST_CELLS {
        let error = Error::pipeline(format!("{} rows with {} different keys are too many", rows.len(), names.len()));
        return Err(error.with_help("give the rows the same keys, or read them from a file"));
    }
    names.into_iter().map(|name| Ok(types::field(name, infer(&members(rows, name))?))).collect()
}

fn exact_float(value: &Value) -> Option<f64> {
    let (float, integer) = (value.as_f64()?, value.as_number()?.as_i128());
    integer.is_none_or(|integer| float as i128 == integer).then_some(float)
}

fn items<'a>(lists: &[&'a Value]) -> Vec<&'a Value> {
    lists.iter().filter_map(|list| list.as_array()).flatten().collect()
}

fn members<'a>(rows: &[&'a Value], name: &str) -> Vec<&'a Value> {
    rows.iter().map(|row| &row[name]).collect()
}

/// Makes a column of a given type.
pub(crate) fn build(values: &[&Value], to: &DataType) -> Result<ArrayRef> {
    let nulls = || Some(values.iter().map(|value| !value.is_null()).collect::<NullBuffer>());
    if let Some((key, value)) = map_parts(to) {
        let maps: Vec<_> = read(values, to, Value::as_object)?;
        let entries = || maps.iter().flatten().flat_map(|map| map.iter());
        let keys: ArrayRef = Arc::new(StringViewArray::from_iter_values(entries().map(|(key, _)| key)));
        let entries = [convert(&keys, key)?, build(&entries().map(|(_, value)| value).collect::<Vec<_>>(), value)?];
        let offsets = OffsetBuffer::from_lengths(maps.iter().map(|map| map.map_or(0, |map| map.len())));
        return map_array(to, offsets, entries, nulls());
    }
    Ok(match to {
        DataType::Null => Arc::new(NullArray::new(read::<(), Vec<_>>(values, to, |_| None)?.len())),
        DataType::Boolean => Arc::new(read::<_, BooleanArray>(values, to, Value::as_bool)?),
        DataType::Int64 => Arc::new(read::<_, Int64Array>(values, to, Value::as_i64)?),
        DataType::UInt64 => Arc::new(read::<_, UInt64Array>(values, to, Value::as_u64)?),
        DataType::Float64 => Arc::new(read::<_, Float64Array>(values, to, exact_float)?),
        &TEXT => Arc::new(read::<_, StringViewArray>(values, to, Value::as_str)?),
        &ANY => Arc::new(read::<_, LargeBinaryArray>(values, to, |value| Some(value.to_string()))?),
        DataType::List(item) => {
            let lengths: Vec<_> = read(values, to, |value| value.as_array().map(Vec::len))?;
            let offsets = OffsetBuffer::from_lengths(lengths.into_iter().map(Option::unwrap_or_default));
            Arc::new(ListArray::try_new(item.clone(), offsets, build(&items(values), item.data_type())?, nulls())?)
        }
        DataType::Struct(fields) => {
            let names: HashSet<&String> = fields.iter().map(|field| field.name()).collect();
            let fits = |value: &Value| value.as_object()?.keys().all(|key| names.contains(key)).then_some(());
            read::<(), Vec<_>>(values, to, fits)?;
            let columns = fields.iter().map(|field| build(&members(values, field.name()), field.data_type()));
            let columns = columns.collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), columns, nulls(), values.len())?)
        }
        _ => match infer(values)? {
            ANY => return Err(Error::data(format!("values of several types can't all be {}", types::name(to)))),
            natural => convert(&build(values, &natural)?, to)?,
        },
    })
}

/// Takes each value that is not null through `take`, which refuses one by giving nothing.
fn read<'a, T, C: FromIterator<Option<T>>>(
    values: &[&'a Value],
    to: &DataType,
    take: impl Fn(&'a Value) -> Option<T>,
) -> Result<C> {
    let refuse = |value: &Value| Error::data(format!("the value {value} is not of the type {}", types::name(to)));
    values
        .iter()
        .map(|value| (!value.is_null()).then(|| take(value).ok_or_else(|| refuse(value))).transpose())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn through_rows(elements: Value) -> (String, Value) {
        let batch = from_json_rows(elements.as_array().unwrap()).unwrap();
        (types::name(&DataType::Struct(batch.schema().fields().clone())), to_json_rows(&batch).unwrap().into())
    }

    #[test]
    fn maps_become_rows_and_other_values_become_elements() {
        assert_eq!(
            through_rows(json!([1, 2.5])),
            ("{element: number}".into(), json!([{"element": 1.0}, {"element": 2.5}]))
        );
        assert_eq!(
            through_rows(json!([{"a": {"x": [1]}}, {"b": "t"}])),
            ("{a: {x: list<integer>}, b: string}".into(), json!([{"a": {"x": [1]}, "b": null}, {"a": null, "b": "t"}]))
        );
        assert_eq!(through_rows(json!([])), ("{}".into(), json!([])));
    }

    #[test]
    fn values_that_share_no_type_are_kept_as_they_are() {
        for rows in [
            json!([{"v": 1}, {"v": "1"}, {"v": null}, {"v": [true]}]),
            json!([{"v": 9_007_199_254_740_993_i64}, {"v": 0.5}]),
            json!([{"v": u64::MAX}, {"v": -1}]),
        ] {
            assert_eq!(through_rows(rows.clone()), ("{v: any}".into(), rows));
        }
        for rows in [json!([{}, {}]), json!([{"v": {}}, {"v": null}]), json!([{"v": []}]), json!([{"v": u64::MAX}])] {
            assert_eq!(through_rows(rows.clone()).1, rows);
        }
    }
}
