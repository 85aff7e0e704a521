//! The types that a JSON schema describes.

use arrow::datatypes::{DataType, Fields};
use penstock_plan::types::{self, ANY, BYTES, TEXT};
use penstock_plan::{Error, Result, suggest};
use serde_json::Value;

use crate::map_type;

const TYPE_NAMES: [&str; 7] = ["boolean", "integer", "number", "string", "bytes", "array", "object"];

/// The columns of the rows that `schema` describes. Every one may be null: `required` only validates.
pub fn fields_from_json_schema(schema: &Value) -> Result<Fields> {
    match type_from_json_schema(schema)? {
        DataType::Struct(fields) => Ok(fields),
        other => Err(Error::pipeline(format!("the schema describes {}, not rows", types::name(&other)))
            .with_help("write it as `{type: object, properties: {name: {type: string}}}`")),
    }
}

/// The type that `schema` describes. A bare type name stands for `{type: NAME}`.
pub fn type_from_json_schema(schema: &Value) -> Result<DataType> {
    Ok(match type_name(schema)? {
        "null" => DataType::Null,
        "boolean" => DataType::Boolean,
        "integer" => DataType::Int64,
        "number" => DataType::Float64,
        "bytes" => BYTES,
        "string" => match schema["format"].as_str() {
            Some("date-time") => types::timestamp(),
            Some("date") => DataType::Date32,
            _ => TEXT,
        },
        "array" => types::list(type_from_json_schema(schema.get("items").ok_or_else(|| {
            Error::pipeline("an `array` has no `items`").with_help("add, say, `items: {type: string}`").about("array")
        })?)?),
        "object" => object_type(schema)?,
        unknown => {
            let error = Error::pipeline(format!("`{unknown}` is not a JSON schema type"));
            return Err(error.with_help(suggest(unknown, TYPE_NAMES)).about(unknown));
        }
    })
}

fn type_name(schema: &Value) -> Result<&str> {
    let is_null = |name: &Value| name.is_null() || name == "null";
    match schema.get("type").unwrap_or(schema) {
        Value::String(name) => Ok(name),
        Value::Array(names) => match names.iter().filter(|name| !is_null(name)).collect::<Vec<_>>()[..] {
            [Value::String(name)] => Ok(name),
            _ => Err(Error::pipeline(format!("the schema allows the types {}", Value::from(&names[..])))
                .with_help("give one type, or one and \"null\"")
                .about("type")),
        },
        _ => Err(Error::pipeline("the schema has no `type`").with_help(suggest("", TYPE_NAMES))),
    }
}

fn object_type(schema: &Value) -> Result<DataType> {
    match (schema.get("properties"), schema.get("additionalProperties")) {
        (Some(Value::Object(properties)), _) => {
            let fields = properties.iter().map(|(name, property)| match type_from_json_schema(property) {
                Ok(data_type) => Ok(types::field(name, data_type)),
                Err(error) if error.subject().is_some() => Err(error.within(format!("`{name}`"))),
                Err(error) => Err(error.within(format!("`{name}`")).about(name)),
            });
            Ok(DataType::Struct(fields.collect::<Result<_>>()?))
        }
        (Some(_), _) => Err(Error::pipeline("`properties` is not a map")
            .with_help("write it as `{name: {type: string}}`")
            .about("properties")),
        (None, Some(values @ Value::Object(_))) => Ok(map_type(TEXT, type_from_json_schema(values)?)),
        (None, _) => Ok(ANY),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn properties_become_columns_in_their_order() {
        let schema = json!({"type": "object", "properties": {
            "at": {"type": "string", "format": "date-time"},
            "day": {"type": ["string", "null"], "format": "date"},
            "tags": {"type": "array", "items": {"type": "bytes"}},
            "counts": {"type": "object", "additionalProperties": {"type": "integer"}},
        }});
        let row = DataType::Struct(fields_from_json_schema(&schema).unwrap());
        assert_eq!(types::name(&row), "{at: timestamp, day: date, tags: list<bytes>, counts: map}");
    }

    #[test]
    fn a_fault_is_named_with_its_property() {
        for (property, message) in [
            (json!({"type": "strng"}), "`a`: `strng` is not a JSON schema type; did you mean `string`?"),
            (json!({"minimum": 1}), "`a`: the schema has no `type`"),
            (json!({"type": "array"}), "`a`: an `array` has no `items`"),
            (json!({"type": ["string", "integer"]}), "`a`: the schema allows the types"),
        ] {
            let error = fields_from_json_schema(&json!({"type": "object", "properties": {"a": property}})).unwrap_err();
            assert!(error.to_string().starts_with(message), "{error}");
        }
    }
}
