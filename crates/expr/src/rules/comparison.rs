//! Comparisons. Text that meets a number or a time is read as one, and never the other way round.

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_expr::{Operator, binary_expr};
use penstock_plan::{Error, Result, types};

use super::{Family, coerce, holds_any, is_null, not, number, truthy, type_name};
use crate::kernels;
use crate::library::delegate;
use crate::node::{Effect, Node, spread};
use crate::restrict::Limit;

/// One of the six comparisons, or one of the two that treat null as a value.
pub fn compare(left: Node, operator: Operator, right: Node) -> Result<Node> {
    let limit = limit(&left, operator, &right).or_else(|| limit(&right, operator.swap()?, &left));
    Ok(comparison(left, operator, right)?.within(limit.into_iter().collect()))
}

fn limit(column: &Node, operator: Operator, constant: &Node) -> Option<Limit> {
    // Text that is read as a number has another order, and a stated range of floats leaves out NaN.
    let keeps_order = match Family::of(column) {
        Family::Number => !column.data_type().is_floating(),
        Family::Text => Family::of(constant) == Family::Text,
        family => family == Family::Instant,
    };
    let is_plain = column.as_column().is_some() && constant.as_literal().is_some_and(|value| !value.is_null());
    (keeps_order && is_plain).then(|| Limit { column: column.clone(), operator, constant: constant.clone() })
}

fn comparison(left: Node, operator: Operator, right: Node) -> Result<Node> {
    use Family::*;
    let refused = Error::pipeline(format!("can't compare {} with {}", type_name(&left), type_name(&right)))
        .with_help("`CAST` one side to the type that they should be compared as");
    let (left, right) = match (Family::of(&left), Family::of(&right)) {
        (_, Null) => return with_null(left, operator),
        (Null, _) => return with_null(right, operator),
        (Number | Instant | Interval | Other, Text | Any) | (Text, Any) => {
            return comparison(right, operator.swap().unwrap_or(operator), left);
        }
        (Any, Any) => (sort_key(left), sort_key(right)),
        (Other, Other) if holds_any(left.data_type()) || holds_any(right.data_type()) => return Err(refused),
        (Text, Number) if left.as_literal().is_some() => (number(left)?, right),
        (Text | Any, Number) => return Ok(as_numbers(left, operator, right)),
        (Any, Text) if is_ordering(operator) => (left.map(types::TEXT, Effect::Fallible, kernels::any::strings), right),
        (Text | Any | Instant, Instant) if left.data_type() != right.data_type() => {
            (coerce(left, &types::timestamp())?, coerce(right, &types::timestamp())?)
        }
        (Text | Any, _) => (coerce(left, right.data_type())?, right),
        (one, other) if one == other && !mixes_text_and_numbers(left.data_type(), right.data_type()) => (left, right),
        _ => return Err(refused),
    };
    if !is_ordering(operator)
        && let Some(equal) = is_any_text(&left, std::slice::from_ref(&right))
    {
        return match operator {
            Operator::Eq => Ok(equal),
            Operator::NotEq => not(equal),
            Operator::IsNotDistinctFrom => Ok(truthy(equal)),
            _ => not(truthy(equal)),
        };
    }
    let effect = if left.data_type() == right.data_type() { Effect::Pure } else { Effect::Fallible };
    delegate(vec![left, right], effect, |both| binary_expr(both[0].clone(), operator, both[1].clone()))
        .map_err(|_| refused)
}

/// `IN`, if `value` is text and `items` are a few constant texts.
fn is_any_text(value: &Node, items: &[Node]) -> Option<Node> {
    /// Past this many, hashing is quicker than a pass for each.
    const FEW: usize = 8;
    let text = |item: &Node| if let ScalarValue::Utf8View(text) = item.as_literal()? { text.clone() } else { None };
    let fits = Family::of(value) == Family::Text && (1..=FEW).contains(&items.len());
    let constants: Vec<String> = fits.then(|| items.iter().map(text).collect::<Option<_>>())??;
    Some(value.clone().map(DataType::Boolean, Effect::Pure, move |values| Ok(kernels::is_any_text(values, &constants))))
}

/// What values of the type `any` are compared and sorted by.
pub fn sort_key(values: Node) -> Node {
    values.map(types::BYTES, Effect::Fallible, kernels::any::sort_keys)
}

fn mixes_text_and_numbers(left: &DataType, right: &DataType) -> bool {
    match (left, right) {
        (DataType::List(left), DataType::List(right)) => mixes_text_and_numbers(left.data_type(), right.data_type()),
        _ => !left.is_null() && !right.is_null() && left.is_numeric() != right.is_numeric(),
    }
}

fn is_ordering(operator: Operator) -> bool {
    matches!(operator, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq)
}

fn with_null(node: Node, operator: Operator) -> Result<Node> {
    match operator {
        Operator::IsNotDistinctFrom => Ok(is_null(node)),
        Operator::IsDistinctFrom => not(is_null(node)),
        _ => coerce(Node::null(), &DataType::Boolean),
    }
}

fn as_numbers(left: Node, operator: Operator, right: Node) -> Node {
    Node::apply(vec![left, right], DataType::Boolean, Effect::Fallible, move |both, rows| {
        kernels::compare_numbers(&spread(&both[0], rows)?, operator, &spread(&both[1], rows)?)
    })
}

/// `BETWEEN`, with both ends included.
pub fn between(value: Node, low: Node, high: Node) -> Result<Node> {
    value.share(|value| Ok(compare(value.clone(), Operator::GtEq, low)?.and(compare(value, Operator::LtEq, high)?)))
}

/// `IN`, which is `=` with each item in turn.
pub fn is_in(value: Node, items: Vec<Node>) -> Result<Node> {
    if let Some(is_any) = is_any_text(&value, &items) {
        return Ok(is_any);
    }
    let is_hashable = value.data_type().is_integer() || Family::of(&value) == Family::Text;
    if is_hashable && items.iter().all(|item| item.as_literal().is_some() && item.data_type() == value.data_type()) {
        return delegate([vec![value], items].concat(), Effect::Pure, |mut all| all.remove(0).in_list(all, false));
    }
    value.share(|value| equals_any(&value, &items))
}

/// Halves the items, so that a long list makes a shallow tree.
fn equals_any(value: &Node, items: &[Node]) -> Result<Node> {
    match items {
        [] => Ok(Node::literal(false)),
        [item] => compare(value.clone(), Operator::Eq, item.clone()),
        _ => {
            let (front, back) = items.split_at(items.len() / 2);
            Ok(equals_any(value, front)?.or(equals_any(value, back)?))
        }
    }
}
