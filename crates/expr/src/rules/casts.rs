//! Conversions: those that are written, and those that an operation implies.

use arrow::compute::can_cast_types;
use arrow::datatypes::{DataType, TimeUnit};
use datafusion_common::ScalarValue;
use penstock_plan::{Error, Result, suggest, types};

use super::{Family, type_name};
use crate::kernels::{self, Number, OnFailure};
use crate::node::{Effect, Node};
use crate::{Language, from_datafusion};

/// A value as operations see it: narrow integers are 64 bits wide, and a column of nulls is the constant.
pub fn operand(node: Node) -> Result<Node> {
    use DataType::*;
    match node.data_type() {
        Null => Ok(Node::null()),
        Int8 | Int16 | Int32 | UInt8 | UInt16 | UInt32 => cast(node, &Int64),
        _ => Ok(node),
    }
}

/// `CAST`, which fails on a value that has no twin in the type.
pub fn cast(node: Node, to: &DataType) -> Result<Node> {
    convert(node, to, OnFailure::Fail)
}

/// `TRY_CAST`, which makes such a value null.
pub fn try_cast(node: Node, to: &DataType) -> Result<Node> {
    convert(node, to, OnFailure::Null)
}

/// A cast that an operation implies. A constant that does not fit is the pipeline's fault, and is refused at once.
pub fn coerce(node: Node, to: &DataType) -> Result<Node> {
    let is_constant = node.as_literal().is_some();
    let node = cast(node, to)?;
    if is_constant { node.constant().map(Node::literal).map_err(blame_pipeline) } else { Ok(node) }
}

/// An operand that has to be a number. Text is read as one, and no digit of it is lost.
pub fn number(node: Node) -> Result<Node> {
    match (Family::of(&node), node.as_literal()) {
        (Family::Number | Family::Null, _) => Ok(node),
        (_, Some(ScalarValue::Utf8View(Some(text)))) => match Number::parse(text).map_err(blame_pipeline)? {
            Number::Integer(value) => Ok(Node::literal(value)),
            Number::Float(value) => Ok(Node::literal(value)),
        },
        (Family::Text | Family::Any, _) => Ok(node.map(DataType::Float64, Effect::Fallible, kernels::exact_floats)),
        _ => Err(Error::pipeline(format!("expected a number, but found {}", type_name(&node)))),
    }
}

fn blame_pipeline(error: Error) -> Error {
    error.help().into_iter().fold(Error::pipeline(error.message()), Error::with_help)
}

fn convert(node: Node, to: &DataType, on_failure: OnFailure) -> Result<Node> {
    let from = node.data_type();
    if from == to {
        return Ok(node);
    }
    if from.is_null() {
        return ScalarValue::try_from(to).map(Node::literal).map_err(from_datafusion);
    }
    let refused = || Error::pipeline(format!("can't convert {} to {}", types::name(from), types::name(to)));
    if Family::of(&node) == Family::Instant && to.is_numeric() {
        return Err(refused().with_help("for seconds since 1970, write `extract(epoch FROM t)`"));
    }
    let is_possible = match (from, to) {
        (_, &types::ANY | &types::TEXT) => true,
        (&types::ANY, _) => !to.is_nested(),
        _ => can_cast_types(from, to) && from.is_nested() == to.is_nested(),
    };
    if !is_possible {
        return Err(refused());
    }
    let is_widening = (from.is_signed_integer() && to == &DataType::Int64) || (from.is_numeric() && to.is_floating());
    let effect = if is_widening { Effect::Pure } else { Effect::Fallible };
    let target = to.clone();
    let instant_of = node.as_column().filter(|_| *to == types::timestamp()).map(Into::into);
    let mut converted = node.map(to.clone(), effect, move |values| kernels::cast(values, &target, on_failure));
    converted.instant_of = instant_of;
    Ok(converted)
}

/// The type that SQL spells as `spelling`, such as `DECIMAL(10,2)`.
pub fn named_type(spelling: &str, language: Language) -> Result<DataType> {
    let upper = spelling.to_uppercase();
    let (name, size) = upper.split_once('(').unwrap_or((&upper, ""));
    Ok(match name {
        "BOOLEAN" | "BOOL" => DataType::Boolean,
        "TINYINT" => DataType::Int8,
        "SMALLINT" => DataType::Int16,
        "INTEGER" | "INT" if language == Language::Sql => DataType::Int32,
        "INTEGER" | "INT" | "BIGINT" | "INT64" => DataType::Int64,
        "DOUBLE" | "DOUBLE PRECISION" | "FLOAT" | "FLOAT64" | "REAL" | "NUMBER" => DataType::Float64,
        "DECIMAL" | "NUMERIC" => decimal(size).ok_or_else(|| {
            Error::pipeline(format!("`{spelling}` is not a valid type")).with_help("a decimal has 1 to 38 digits")
        })?,
        "VARCHAR" | "CHAR" | "STRING" | "TEXT" => types::TEXT,
        "VARBINARY" | "BINARY" | "BYTES" | "BYTEA" => types::BYTES,
        "TIMESTAMP" | "TIMESTAMPTZ" | "TIMESTAMP WITH TIME ZONE" | "DATETIME" => types::timestamp(),
        "DATE" => DataType::Date32,
        "TIME" => DataType::Time64(TimeUnit::Microsecond),
        _ => {
            let known = ["BIGINT", "DOUBLE", "DECIMAL", "VARCHAR", "BOOLEAN", "TIMESTAMP", "DATE", "TIME", "VARBINARY"];
            return Err(Error::pipeline(format!("no type `{spelling}`")).with_help(suggest(name, known)));
        }
    })
}

fn decimal(size: &str) -> Option<DataType> {
    let size = size.trim_end_matches(')');
    let (digits, scale) = if size.is_empty() { ("38", "10") } else { size.split_once(',').unwrap_or((size, "0")) };
    let (digits, scale): (u8, u8) = (digits.trim().parse().ok()?, scale.trim().parse().ok()?);
    ((1..=38).contains(&digits) && scale <= digits).then_some(DataType::Decimal128(digits, scale as i8))
}
