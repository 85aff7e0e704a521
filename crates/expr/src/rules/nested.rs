//! Reaching into rows, lists and maps.

use arrow::array::AsArray;
use arrow::compute::{is_null, nullif};
use arrow::datatypes::{DataType, Fields};
use datafusion_common::ScalarValue;
use penstock_plan::{Error, Result, Shape, types};

use super::{Family, coerce, type_name};
use crate::node::{Effect, Node, spread};
use crate::{Language, kernels};

/// `container[key]`, or `container.key`. Lists count from 1, or back from -1. What is not there is null.
pub fn element(container: Node, key: Node) -> Result<Node> {
    let name = if let Some(ScalarValue::Utf8View(Some(name))) = key.as_literal() { Some(name.clone()) } else { None };
    if key.as_literal() == Some(&ScalarValue::Int64(Some(0))) && !matches!(container.data_type(), DataType::Map(..)) {
        return Err(Error::pipeline("a list has no item 0").with_help("as in SQL, the first is `[1]`"));
    }
    match (container.data_type().clone(), name) {
        (DataType::Null, _) => Ok(Node::null()),
        (DataType::Struct(fields), Some(name)) => field(container, fields, &name),
        (DataType::Map(..), _) => {
            element(super::call("map_extract", vec![container, key], Language::Sql)?, Node::literal(1_i64))
        }
        (DataType::List(item), None) => {
            let operands = vec![container, coerce(key, &DataType::Int64)?];
            Ok(Node::apply(operands, item.data_type().clone(), Effect::Pure, |both, rows| {
                kernels::list_item(&spread(&both[0], rows)?, &spread(&both[1], rows)?)
            }))
        }
        (types::ANY, _) => {
            let key = if Family::of(&key) == Family::Text { key } else { coerce(key, &DataType::Int64)? };
            Ok(Node::apply(vec![container, key], types::ANY, Effect::Fallible, |both, rows| {
                kernels::any::element(&spread(&both[0], rows)?, &spread(&both[1], rows)?)
            }))
        }
        (_, Some(name)) => Err(Error::pipeline(format!("{} has no field `{name}`", type_name(&container)))),
        (_, None) => Err(Error::pipeline(format!("can't index {} by {}", type_name(&container), type_name(&key)))),
    }
}

/// Values of the type `any` that have to be lists.
pub fn any_as_lists(values: Node) -> Node {
    values.map(types::list(types::ANY), Effect::Fallible, kernels::any::lists)
}

fn field(row: Node, fields: Fields, name: &str) -> Result<Node> {
    let shape = Shape::default().with_fields(fields);
    let field = shape.field(name).map_err(|error| {
        let missing = Error::pipeline(format!("no field `{name}` in {}", type_name(&row))).about(name);
        error.help().into_iter().fold(missing, Error::with_help)
    })?;
    let index = shape.fields.iter().position(|other| other == field).unwrap_or_default();
    Ok(row.map(field.data_type().clone(), Effect::Pure, move |rows| {
        let values = rows.as_struct().column(index);
        let needs_nulls = rows.null_count() > 0 && !values.data_type().is_null();
        Ok(if needs_nulls { nullif(values, &is_null(rows)?)? } else { values.clone() })
    }))
}
