//! Values of the type `any`, which are held as JSON.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeBinaryBuilder, StringViewBuilder};
use arrow::datatypes::Int64Type;
use penstock_plan::{Error, Result};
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

fn shown(json: &[u8]) -> String {
    abridge(&String::from_utf8_lossy(json))
}

fn corrupt(cause: serde_json::Error) -> Error {
    Error::data(format!("a value of the type any can't be read: {cause}"))
}
