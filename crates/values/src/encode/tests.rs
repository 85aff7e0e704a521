use serde_json::json;

use super::*;
use crate::{from_json_values, map_type};

/// Each cell as JSON and then as text, with `|` between cells.
fn spelled(array: impl Array + 'static) -> [String; 2] {
    let array: ArrayRef = make_array(array.to_data());
    let encoder = Encoder::new(&array).unwrap();
    [Encoder::json, Encoder::text].map(|write| {
        let cell = |row| {
            let mut out = Vec::new();
            write(&encoder, row, &mut out);
            String::from_utf8(out).unwrap()
        };
        (0..array.len()).map(cell).collect::<Vec<_>>().join("|")
    })
}

#[test]
fn numbers_keep_every_digit_and_floats_stay_floats() {
    assert_eq!(spelled(Int16Array::from(vec![Some(-7), None])), ["-7|null", "-7|"]);
    assert_eq!(spelled(UInt64Array::from(vec![u64::MAX]))[0], "18446744073709551615");
    assert_eq!(spelled(Float32Array::from(vec![0.1]))[0], "0.1");
    assert_eq!(
        spelled(Float64Array::from(vec![3.0, 0.1 + 0.2, 1e300, f64::NAN, f64::NEG_INFINITY])),
        ["3.0|0.30000000000000004|1e+300|null|null", "3.0|0.30000000000000004|1e+300|NaN|-inf"]
    );
    let decimals = Decimal128Array::from(vec![12_345, -5, 0]);
    assert_eq!(spelled(decimals.clone().with_precision_and_scale(9, 2).unwrap())[0], "123.45|-0.05|0.00");
    assert_eq!(spelled(decimals.with_precision_and_scale(9, 0).unwrap())[0], "12345|-5|0");
}

#[test]
fn times_and_bytes_are_strings() {
    assert_eq!(
        spelled(TimestampMillisecondArray::from(vec![1500]).with_timezone("+02:00")),
        ["\"1970-01-01T00:00:01.500Z\"", "1970-01-01T00:00:01.500Z"]
    );
    assert_eq!(spelled(Date32Array::from(vec![-1])), ["\"1969-12-31\"", "1969-12-31"]);
    assert_eq!(spelled(Time64MicrosecondArray::from(vec![Some(61_000_000), None])), ["\"00:01:01\"|null", "00:01:01|"]);
    assert_eq!(spelled(DurationSecondArray::from(vec![90]))[1], "PT90S");
    assert_eq!(spelled(BinaryArray::from_iter_values([b"\xff\0a"])), ["\"/wBh\"", "/wBh"]);
}

#[test]
fn text_is_quoted_only_in_json_whatever_its_length() {
    let texts = StringArray::from(vec!["", "twelve bytes", "thirteen \"é\""]);
    assert_eq!(spelled(texts), [r#"""|"twelve bytes"|"thirteen \"é\"""#, "|twelve bytes|thirteen \"é\""]);
}

#[test]
fn nested_values_are_json_in_text_too_and_any_is_spelled_as_its_value() {
    let rows = from_json_values(&[json!(null), json!({"a": [true, null], "b": {}})]).unwrap();
    assert_eq!(spelled(rows.slice(1, 1)), [r#"{"a":[true,null],"b":{}}"#; 2]);
    let mixed = from_json_values(&[json!("a\"b"), json!("c"), json!(true), json!([1]), json!(null)]).unwrap();
    assert_eq!(spelled(mixed), [r#""a\"b"|"c"|true|[1]|null"#, "a\"b|c|True|[1]|"]);
    let any = convert(&from_json_values(&[json!({"1": "x", "2": null})]).unwrap(), &ANY).unwrap();
    assert_eq!(spelled(convert(&any, &map_type(DataType::Int64, TEXT)).unwrap())[0], r#"{"1":"x","2":null}"#);
}
