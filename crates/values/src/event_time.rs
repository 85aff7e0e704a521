//! Reads event times from a column of any type that can hold them.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Date32Type, Float64Type, Int64Type, TimestampMicrosecondType};
use penstock_model::Micros;
use penstock_model::time::{self, BEGINNING, DAY, TimeError};
use penstock_plan::types::{self, ANY, TEXT};
use serde_json::Value;

use crate::convert::cast;
use crate::{Encoder, canonical_type, convert};

/// The most characters of a bad value that a message shows.
const SHOWN: usize = 80;

/// The first value of a column that is not an event time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadTime {
    /// Its row, from zero.
    pub row: usize,
    /// What is wrong, as a whole clause: "the event time is null".
    pub problem: String,
}

/// Whether [`event_times`] can read a column of this type.
pub fn can_be_event_time(data_type: &DataType) -> bool {
    let data_type = canonical_type(data_type);
    data_type.is_numeric()
        || matches!(data_type, DataType::Timestamp(..) | DataType::Date32 | DataType::Null | TEXT | ANY)
}

/// Reads timestamps, dates, epoch seconds or date-time text. With a `strftime` `format`, numbers are read as text.
pub fn event_times(array: &ArrayRef, format: Option<&str>) -> Result<Vec<Micros>, BadTime> {
    let first_null = array.logical_nulls().and_then(|nulls| nulls.iter().position(|valid| !valid));
    let Some(row) = first_null else { return read_present(array, format) };
    read_present(&array.slice(0, row), format)?;
    Err(BadTime { row, problem: "the event time is null".into() })
}

/// The same, going on past the values that are not event times. Their rows get [`BEGINNING`].
pub fn all_event_times(array: &ArrayRef, format: Option<&str>) -> (Vec<Micros>, Vec<BadTime>) {
    let mut bad = Vec::new();
    let one = |row| match event_times(&array.slice(row, 1), format) {
        Ok(times) => times[0],
        Err(BadTime { problem, .. }) => {
            bad.push(BadTime { row, problem });
            BEGINNING
        }
    };
    (event_times(array, format).unwrap_or_else(|_| (0..array.len()).map(one).collect()), bad)
}

fn read_present(array: &ArrayRef, format: Option<&str>) -> Result<Vec<Micros>, BadTime> {
    let unreadable = |error: penstock_plan::Error| BadTime { row: 0, problem: error.message().into() };
    let converted = |to: &DataType| convert(array, to).map_err(unreadable);
    let data_type = canonical_type(array.data_type());
    let times = match (&data_type, format) {
        _ if array.is_empty() => Ok(Vec::new()),
        _ if !can_be_event_time(&data_type) => {
            return Err(BadTime { row: 0, problem: format!("an event time can't be {}", types::name(&data_type)) });
        }
        (DataType::Timestamp(..), _) => {
            read_all(converted(&data_type)?.as_primitive::<TimestampMicrosecondType>().values(), |at| {
                time::in_range(*at)
            })
        }
        (DataType::Date32, _) => read_all(converted(&data_type)?.as_primitive::<Date32Type>().values(), |days| {
            time::in_range(i64::from(*days).saturating_mul(DAY))
        }),
        (_, Some(format)) => read_all(converted(&TEXT)?.as_string_view(), |text| {
            time::parse_with_format(text.unwrap_or_default(), format).and_then(time::in_range)
        }),
        (&TEXT, None) => {
            read_all(converted(&TEXT)?.as_string_view().bytes_iter(), |text| time::parse(text).and_then(time::in_range))
        }
        (&ANY, None) => read_all(converted(&ANY)?.as_binary::<i64>(), |json| read_any(json.unwrap_or_default())),
        (DataType::Int64, None) => read_all(converted(&data_type)?.as_primitive::<Int64Type>().values(), |seconds| {
            time::from_seconds(*seconds)
        }),
        (_, None) => {
            let seconds = cast(array, &DataType::Float64).map_err(unreadable)?;
            read_all(seconds.as_primitive::<Float64Type>().values(), |seconds| time::from_fractional_seconds(*seconds))
        }
    };
    times.map_err(|(row, error)| explain(array, row, error, format))
}

fn read_all<T>(
    values: impl IntoIterator<Item = T>,
    read: impl Fn(T) -> Result<Micros, TimeError>,
) -> Result<Vec<Micros>, (usize, TimeError)> {
    let values = values.into_iter();
    let mut times = Vec::with_capacity(values.size_hint().0);
    for value in values {
        times.push(read(value).map_err(|error| (times.len(), error))?);
    }
    Ok(times)
}

fn read_any(json: &[u8]) -> Result<Micros, TimeError> {
    match serde_json::from_slice(json) {
        Ok(Value::String(text)) => time::parse(text.as_bytes()).and_then(time::in_range),
        Ok(Value::Number(number)) => match number.as_i64() {
            Some(seconds) => time::from_seconds(seconds),
            None => time::from_fractional_seconds(number.as_f64().unwrap_or(f64::NAN)),
        },
        _ => Err(TimeError::Malformed),
    }
}

fn explain(array: &ArrayRef, row: usize, error: TimeError, format: Option<&str>) -> BadTime {
    let value = Encoder::new(&array.slice(row, 1)).map(|encoder| encoder.to_json(0)).unwrap_or_default();
    let reason = match (error, format) {
        (TimeError::Malformed, Some(format)) => format!("does not match the format `{format}`"),
        (TimeError::Ambiguous, _) => format!("{error} (say which with `format` in `event_time`, such as `%d/%m/%Y`)"),
        _ => error.to_string(),
    };
    BadTime { row, problem: format!("the event time {value:.SHOWN$} {reason}") }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::from_json_values;

    fn read(values: Value, format: Option<&str>) -> Result<Vec<Micros>, BadTime> {
        event_times(&from_json_values(values.as_array().unwrap()).unwrap(), format)
    }

    #[test]
    fn seconds_text_and_a_mix_of_them_are_read() {
        assert_eq!(read(json!([1, -2]), None), Ok(vec![1_000_000, -2_000_000]));
        assert_eq!(read(json!([1.5]), None), Ok(vec![1_500_000]));
        assert_eq!(read(json!(["1970-01-02"]), None), Ok(vec![DAY]));
        assert_eq!(read(json!(["1970-01-02", 3, 0.25]), None), Ok(vec![DAY, 3_000_000, 250_000]));
        assert_eq!(read(json!([19700102]), Some("%Y%m%d")), Ok(vec![DAY]));
    }

    #[test]
    fn the_first_bad_value_is_named_with_its_row() {
        assert_eq!(read(json!([1, null]), None), Err(BadTime { row: 1, problem: "the event time is null".into() }));
        let ambiguous = read(json!(["2026-01-01", "03/04/2026", null]), None).unwrap_err();
        assert_eq!(ambiguous.row, 1);
        assert!(ambiguous.problem.contains("\"03/04/2026\" is ambiguous") && ambiguous.problem.contains("`format`"));
        assert!(read(json!([1_767_225_600_000_i64]), None).unwrap_err().problem.contains("not milliseconds"));
        assert_eq!(read(json!([true]), None).unwrap_err().problem, "an event time can't be boolean");
    }
}
