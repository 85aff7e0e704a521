//! Fits a call's arguments to what a function takes.

use arrow::datatypes::DataType;
use datafusion_expr::type_coercion::functions::{UDFCoercionExt, fields_with_udf};
use penstock_plan::{Error, Result, types};

use super::{Family, coerce, number, type_name};
use crate::library;
use crate::node::Node;

/// A way to read one argument.
type Reading = fn(Node) -> Result<Node>;

/// The readings to try, in order. An `any` is converted by each, since no function could make sense of its bytes.
const READINGS: [Reading; 7] = [
    |node| read_if(node, &[Family::Any, Family::Null], &types::TEXT),
    |node| {
        if Family::of(&node) == Family::Any { number(node) } else { read_if(node, &[Family::Null], &DataType::Int64) }
    },
    |node| read_if(node, &[Family::Any, Family::Null], &DataType::Int64),
    |node| if matches!(Family::of(&node), Family::Text | Family::Any) { number(node) } else { Ok(node) },
    |node| read_if(node, &[Family::Any, Family::Null], &DataType::Boolean),
    |node| read_if(node, &[Family::Any], &types::TEXT),
    |node| {
        if node.as_literal().is_some() { Ok(node) } else { read_if(node, &[Family::Any, Family::Number], &types::TEXT) }
    },
];

fn read_if(node: Node, families: &[Family], to: &DataType) -> Result<Node> {
    if families.contains(&Family::of(&node)) { coerce(node, to) } else { Ok(node) }
}

/// The arguments, in the types that `function` takes. The casts are the language's, not DataFusion's.
pub fn fit(name: &str, function: &impl UDFCoercionExt, arguments: Vec<Node>) -> Result<Vec<Node>> {
    for reading in READINGS {
        let Ok(read) = arguments.iter().cloned().map(reading).collect::<Result<Vec<_>>>() else { continue };
        if let Ok(wanted) = fields_with_udf(&library::fields(&read), function) {
            return read.into_iter().zip(&wanted).map(|(node, field)| coerce(node, field.data_type())).collect();
        }
    }
    Err(mismatch(name, &arguments))
}

/// The refusal of a call whose arguments are wrong in number or type.
pub fn mismatch(name: &str, arguments: &[Node]) -> Error {
    let given: Vec<String> = arguments.iter().map(type_name).collect();
    Error::pipeline(format!("`{name}` can't take ({})", given.join(", ")))
        .with_help("check the number and order of its arguments, or `CAST` them")
}
