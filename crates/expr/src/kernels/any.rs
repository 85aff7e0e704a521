//! Values of the type `any`, which are held as JSON.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewBuilder, LargeBinaryBuilder, ListBuilder, StringViewBuilder};
use arrow::datatypes::Int64Type;
use penstock_plan::{Error, Result};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::expression::abridge;

/// Each value as text: a string without its quotes, and anything else as its JSON.
pub fn texts(values: &ArrayRef) -> Result<ArrayRef> {
    let mut texts = StringViewBuilder::with_capacity(values.len());
    for json in values.as_binary::<i64>() {
        match json {
            None | Some(b"null") => texts.append_null(),
            Some(json @ [b'"', ..]) => texts.append_value(serde_json::from_slice::<String>(json).map_err(corrupt)?),
            Some(json) => texts.append_value(String::from_utf8_lossy(json)),
        }
    }
    Ok(Arc::new(texts.finish()))
}

/// The same, where each value has to be a string: a number must not be ordered as text.
pub fn strings(values: &ArrayRef) -> Result<ArrayRef> {
    match values.as_binary::<i64>().iter().flatten().find(|json| !json.starts_with(b"\"") && *json != b"null") {
        Some(json) => Err(Error::data(format!("{} can't be ordered against text", shown(json)))),
        None => texts(values),
    }
}

/// Python's `bool` of a value.
pub fn is_truthy(json: &[u8]) -> bool {
    let is_zero = || str::from_utf8(json).ok().and_then(|text| text.parse::<f64>().ok()) == Some(0.0);
    !matches!(json, b"null" | b"false" | b"\"\"" | b"[]" | b"{}") && !is_zero()
}

/// The member of each object, if the keys are text, or the item of each array, if they are integers.
pub fn element(containers: &ArrayRef, keys: &ArrayRef) -> Result<ArrayRef> {
    let mut elements = LargeBinaryBuilder::new();
    for (row, json) in containers.as_binary::<i64>().iter().enumerate() {
        let element = match (json.filter(|_| keys.is_valid(row)), keys.as_string_view_opt()) {
            (Some(json @ [b'{', ..]), Some(names)) => {
                let members: HashMap<String, &RawValue> = serde_json::from_slice(json).map_err(corrupt)?;
                members.get(names.value(row)).copied()
            }
            (Some(json @ [b'[', ..]), None) => {
                let items: Vec<&RawValue> = serde_json::from_slice(json).map_err(corrupt)?;
                super::item_index(keys.as_primitive::<Int64Type>().value(row), items.len()).map(|index| items[index])
            }
            _ => None,
        };
        elements.append_option(element.map(RawValue::get).filter(|json| *json != "null"));
    }
    Ok(Arc::new(elements.finish()))
}

/// Values that are all lists, as lists.
pub fn lists(values: &ArrayRef) -> Result<ArrayRef> {
    let mut lists = ListBuilder::new(LargeBinaryBuilder::new());
    for json in values.as_binary::<i64>() {
        let unfit = |_| Error::data(format!("{} is not a list", shown(json.unwrap_or_default())));
        let items: Option<Vec<Option<&RawValue>>> = serde_json::from_slice(json.unwrap_or(b"null")).map_err(unfit)?;
        lists.append_option(items.map(|items| items.into_iter().map(|item| item.map(RawValue::get))));
    }
    Ok(Arc::new(lists.finish()))
}

/// For each value, bytes that sort as it does, and that are equal for equal values, such as 1 and 1.0.
pub fn sort_keys(values: &ArrayRef) -> Result<ArrayRef> {
    let (mut keys, mut key) = (BinaryViewBuilder::with_capacity(values.len()), Vec::new());
    for json in values.as_binary::<i64>() {
        let value: Value = serde_json::from_slice(json.unwrap_or(b"null")).map_err(corrupt)?;
        key.clear();
        write_key(&value, &mut key);
        keys.append_option((!value.is_null()).then_some(&key));
    }
    Ok(Arc::new(keys.finish()))
}

/// A key starts with its kind, and whatever varies in length ends with a zero, so that a prefix sorts first.
fn write_key(value: &Value, key: &mut Vec<u8>) {
    // No byte of UTF-8 is 255.
    let text =
        |text: &str, key: &mut Vec<u8>| key.extend([4].into_iter().chain(text.bytes().map(|byte| byte + 1)).chain([0]));
    match value {
        Value::Null => key.push(1),
        Value::Bool(truth) => key.extend([2, u8::from(*truth)]),
        Value::Number(number) => {
            // Adding zero takes the sign off -0. Integers that round to one float go by what the rounding left.
            let float = number.as_f64().unwrap_or_default() + 0.0;
            let left = number.as_i128().map_or(0, |integer| integer - float as i128);
            let bits = if float < 0.0 { !float.to_bits() } else { float.to_bits() | 1 << 63 };
            key.extend([3].into_iter().chain(bits.to_be_bytes()).chain(((left + (1 << 15)) as u16).to_be_bytes()));
        }
        Value::String(string) => text(string, key),
        Value::Array(items) => {
            key.push(5);
            items.iter().for_each(|item| write_key(item, key));
            key.push(0);
        }
        Value::Object(members) => {
            key.push(6);
            for (name, member) in members.iter().collect::<BTreeMap<_, _>>() {
                text(name, key);
                write_key(member, key);
            }
            key.push(0);
        }
    }
}

fn shown(json: &[u8]) -> String {
    abridge(&String::from_utf8_lossy(json))
}

fn corrupt(cause: serde_json::Error) -> Error {
    Error::data(format!("a value of the type any can't be read: {cause}"))
}
