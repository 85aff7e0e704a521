//! Conditions, and choices among values.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute;
use arrow::datatypes::DataType;
use penstock_plan::{Error, Result, types};

use super::{Family, coerce, type_name};
use crate::kernels;
use crate::node::{Arm, Effect, Node};

/// An operand that has to be true, false or null.
pub fn condition(node: Node) -> Result<Node> {
    if node.data_type() == &DataType::Boolean || Family::of(&node).is_loose() {
        return coerce(node, &DataType::Boolean);
    }
    let error = Error::pipeline(format!("expected a condition, but found {}", type_name(&node)));
    Err(error.with_help("compare it with something, as in `x <> 0` or `x IS NOT NULL`"))
}

/// Whether a value of any type counts as true in a filter.
pub fn truthy(node: Node) -> Node {
    let limits = node.limits.clone();
    node.map(DataType::Boolean, Effect::Pure, kernels::truthy).within(limits)
}

/// `NOT`.
pub fn not(node: Node) -> Result<Node> {
    Ok(condition(node)?.map(DataType::Boolean, Effect::Pure, |values| Ok(Arc::new(compute::not(values.as_boolean())?))))
}

/// `IS TRUE` or `IS FALSE`.
pub fn is(node: Node, value: bool) -> Result<Node> {
    Ok(truthy(if value { condition(node)? } else { not(node)? }))
}

/// `IS NULL`.
pub fn is_null(node: Node) -> Node {
    node.map(DataType::Boolean, Effect::Pure, |values| Ok(Arc::new(compute::is_null(values)?)))
}

/// The value that goes with the first true test. Of the values past the tests, the first that is not null.
pub fn choose(tests: Vec<Node>, values: Vec<Node>) -> Result<Node> {
    let (values, data_type) = unite(values)?;
    let mut tests = tests.into_iter().map(condition);
    let arms = values.into_iter().map(|then| Ok(Arm { when: tests.next().transpose()?, then }));
    let arms = arms.collect::<Result<_>>()?;
    Ok(if data_type.is_null() { Node::null() } else { Node::choice(arms, data_type) })
}

/// Values that share a column, in its type. Where their types clash it is `any`, so each keeps its own.
pub fn unite(values: Vec<Node>) -> Result<(Vec<Node>, DataType)> {
    let any = |family| values.iter().any(|value| Family::of(value) == family);
    let is_time = |value: &Node| Family::of(value) == Family::Instant || value.as_literal().is_some();
    let are_times = any(Family::Instant) && !any(Family::Number) && values.iter().all(is_time);
    let typed = values.iter().filter(|value| !(are_times && Family::of(value) == Family::Text));
    let data_type = typed.fold(DataType::Null, |united, value| penstock_values::unify(&united, value.data_type()));
    let respell = |value: Node| {
        if value.data_type().is_nested() && value.data_type() != &data_type && data_type != types::ANY {
            let to = data_type.clone();
            return Ok(value.map(to.clone(), Effect::Fallible, move |values| penstock_values::convert(values, &to)));
        }
        coerce(value, &data_type)
    };
    Ok((values.into_iter().map(respell).collect::<Result<_>>()?, data_type))
}
