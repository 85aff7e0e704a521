//! What a schema means for a collection's columns, before any row is read.

use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use penstock_plan::{Error, Result, suggest, types};
use serde_json::Value;

/// Keywords that make no value invalid. Beam does not check `format`.
pub const ANNOTATIONS: &[&str] = &["$schema", "$comment", "title", "description", "default", "format", "nullable"];

/// Spells Beam's type `bytes`, and a YAML null among the types, as JSON Schema does.
pub fn in_standard_form(mut schema: Value) -> Value {
    standardize(&mut schema);
    schema
}

fn standardize(schema: &mut Value) {
    if let Value::Array(schemas) = schema {
        schemas.iter_mut().for_each(standardize);
    }
    for (keyword, value) in schema.as_object_mut().into_iter().flatten() {
        match (keyword.as_str(), value) {
            ("type", Value::Array(names)) => names.iter_mut().for_each(standardize_type),
            ("type", name) => standardize_type(name),
            ("properties" | "$defs", Value::Object(schemas)) => schemas.values_mut().for_each(standardize),
            ("items" | "additionalProperties" | "allOf" | "anyOf" | "oneOf", inner) => standardize(inner),
            _ => {}
        }
    }
}

fn standardize_type(name: &mut Value) {
    match name.as_str() {
        Some("bytes") => *name = "string".into(),
        _ if name.is_null() => *name = "null".into(),
        _ => {}
    }
}

/// The words under a keyword that takes one or a list.
pub fn words(value: &Value) -> impl Iterator<Item = &str> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter_map(Value::as_str)
}

/// The JSON types that a column's values may have, the sure ones first; or none, if that can't be said.
pub fn json_types(data_type: &DataType) -> &'static [&'static str] {
    match data_type {
        DataType::Boolean => &["boolean"],
        DataType::List(_) => &["array"],
        DataType::Struct(_) | DataType::Map(..) => &["object"],
        &types::TEXT | &types::BYTES => &["string"],
        number if number.is_numeric() => &["number", "integer"],
        _ => &[],
    }
}

/// Refuses a schema that no value of this type could match. `path` names the value; it is empty for the row.
pub fn check(data_type: &DataType, schema: &Value, path: &str) -> Result<()> {
    let possible = json_types(data_type);
    if !possible.is_empty()
        && schema.get("type").is_some_and(|allowed| words(allowed).all(|word| !possible.contains(&word)))
    {
        let what = if path.is_empty() { "each row".into() } else { format!("`{path}`") };
        let message = format!("{what} is {}, and the schema wants {}", types::name(data_type), schema["type"]);
        let error = Error::pipeline(message).about(path.rsplit('.').next().unwrap_or_default());
        return Err(error.with_help("change the schema, or cast the column first"));
    }
    match data_type {
        DataType::List(item) => check(item.data_type(), &schema["items"], path),
        DataType::Struct(fields) => {
            let inside = |name: &str| if path.is_empty() { name.into() } else { format!("{path}.{name}") };
            if let Some(name) = words(&schema["required"]).find(|name| fields.find(name).is_none()) {
                let error = Error::pipeline(format!("the schema requires `{}`, which the input lacks", inside(name)));
                return Err(error
                    .with_help(suggest(name, fields.iter().map(|field| field.name().as_str())))
                    .about(name));
            }
            fields.iter().try_for_each(|field| {
                check(field.data_type(), &schema["properties"][field.name()], &inside(field.name()))
            })
        }
        _ => Ok(()),
    }
}

/// Whether a row's validity can depend on its field `name`.
pub fn judges(schema: &Value, name: &str) -> bool {
    let is_by_name =
        |keyword: &str| ["type", "properties", "required"].contains(&keyword) || ANNOTATIONS.contains(&keyword);
    schema.as_object().is_some_and(|keywords| !keywords.keys().all(|keyword| is_by_name(keyword)))
        || schema["properties"].get(name).is_some()
        || words(&schema["required"]).any(|required| required == name)
}

/// The columns that come out, and those of them that get their type from the schema. An input with no columns, as an
/// empty one has, gets all of the schema's, so that later steps can be planned.
pub fn output_fields(input: &Fields, schema: &Value) -> (Fields, Vec<FieldRef>) {
    if input.is_empty() {
        let stated = penstock_values::fields_from_json_schema(schema).unwrap_or_default();
        return (stated.clone(), stated.to_vec());
    }
    let typed = |field: &FieldRef| -> Option<FieldRef> {
        Some(types::field(field.name(), new_type(field, &schema["properties"][field.name()])?).into())
    };
    let all = input.iter().map(|field| typed(field).unwrap_or_else(|| field.clone()));
    (all.collect(), input.iter().filter_map(typed).collect())
}

/// The type that a column of no one type takes from its schema. Objects stay as they are, since they may have more
/// members than a schema lists, and text stays text.
fn new_type(field: &Field, schema: &Value) -> Option<DataType> {
    fn is_plain(data_type: &DataType) -> bool {
        match data_type {
            DataType::List(item) => is_plain(item.data_type()),
            other => matches!(other, DataType::Boolean | DataType::Int64 | DataType::Float64 | &types::TEXT),
        }
    }
    fn is_untyped(data_type: &DataType) -> bool {
        match data_type {
            DataType::List(item) => is_untyped(item.data_type()),
            other => matches!(other, DataType::Null | &types::ANY),
        }
    }
    penstock_values::type_from_json_schema(schema).ok().filter(|to| is_untyped(field.data_type()) && is_plain(to))
}
