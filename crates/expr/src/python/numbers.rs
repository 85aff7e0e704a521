//! Python's arithmetic, where it is not SQL's. A row that Python would raise on, or treat specially, is null.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, PrimitiveArray, StringViewBuilder};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::DataType::{Boolean, Float64, Int64};
use arrow::datatypes::{ArrowPrimitiveType, Float64Type, Int64Type};
use datafusion_common::ScalarValue;
use datafusion_expr::Operator;
use penstock_plan::Result;
use penstock_plan::types::TEXT;
use ruff_python_ast::{self as ast, UnaryOp};

use super::translate::untranslated;
use crate::kernels::EXACT;
use crate::node::{Effect, Node, spread};
use crate::{Language, rules};

/// A column of `rows` values, with null where there is none.
#[inline]
fn collect<O: ArrowPrimitiveType>(
    rows: usize,
    valid: Option<NullBuffer>,
    value: impl Fn(usize) -> Option<O::Native>,
) -> ArrayRef {
    let mut values = vec![O::Native::default(); rows];
    let given = BooleanBuffer::collect_bool(rows, |row| value(row).map(|value| values[row] = value).is_some());
    Arc::new(PrimitiveArray::<O>::new(values.into(), NullBuffer::union(valid.as_ref(), Some(&given.into()))))
}

fn each<I: ArrowPrimitiveType, O: ArrowPrimitiveType>(
    node: Node,
    compute: impl Fn(I::Native) -> Option<O::Native> + Send + Sync + 'static,
) -> Node {
    node.map(O::DATA_TYPE, Effect::Pure, move |column| {
        let values = column.as_primitive::<I>().values();
        Ok(collect::<O>(values.len(), column.nulls().cloned(), |row| compute(values[row])))
    })
}

fn each_pair<T: ArrowPrimitiveType>(
    left: Node,
    right: Node,
    compute: impl Fn(T::Native, T::Native) -> Option<T::Native> + Send + Sync + 'static,
) -> Node {
    Node::apply(vec![left, right], T::DATA_TYPE, Effect::Pure, move |both, rows| {
        let (left, right) = (spread(&both[0], rows)?, spread(&both[1], rows)?);
        let (one, other) = (left.as_primitive::<T>().values(), right.as_primitive::<T>().values());
        Ok(collect::<T>(rows, NullBuffer::union(left.nulls(), right.nulls()), |row| compute(one[row], other[row])))
    })
}

/// A number as a float. Python divides and compares integers without rounding them, so one that would be is null.
fn exact_float(node: Node) -> Node {
    match node.data_type() {
        Int64 => each::<Int64Type, Float64Type>(node, |value| (value.unsigned_abs() <= EXACT).then_some(value as f64)),
        _ => node,
    }
}

pub fn unary(operator: UnaryOp, operand: Node) -> Result<Node> {
    match (operator, operand.data_type()) {
        (UnaryOp::USub, Int64 | Float64) => rules::negate(operand),
        (UnaryOp::UAdd, Int64 | Float64) => Ok(operand),
        _ => Err(untranslated()),
    }
}

pub fn binary(left: Node, operator: ast::Operator, right: Node) -> Result<Node> {
    use ast::Operator::*;
    let are_whole = match (left.data_type(), right.data_type()) {
        (Int64, Int64) => true,
        (Int64 | Float64, Int64 | Float64) => false,
        _ => return Err(untranslated()),
    };
    let is_natural = matches!(right.as_literal(), Some(ScalarValue::Int64(Some(0..))));
    Ok(match operator {
        Add => rules::arithmetic(left, Operator::Plus, right, Language::Sql)?,
        Sub => rules::arithmetic(left, Operator::Minus, right, Language::Sql)?,
        Mult => rules::arithmetic(left, Operator::Multiply, right, Language::Sql)?,
        BitAnd if are_whole => rules::bitwise(left, Operator::BitwiseAnd, right)?,
        BitOr if are_whole => rules::bitwise(left, Operator::BitwiseOr, right)?,
        FloorDiv if are_whole => each_pair::<Int64Type>(left, right, |one, other| Some(divide_integers(one, other)?.0)),
        Mod if are_whole => each_pair::<Int64Type>(left, right, |one, other| Some(divide_integers(one, other)?.1)),
        Pow if are_whole && is_natural => {
            each_pair::<Int64Type>(left, right, |base, power| base.checked_pow(power.try_into().ok()?))
        }
        Div => on_floats(left, right, |one, other| (other != 0.0).then(|| one / other)),
        FloorDiv => on_floats(left, right, |one, other| Some(divide_floats(one, other)?.0)),
        Mod => on_floats(left, right, |one, other| Some(divide_floats(one, other)?.1)),
        _ => return Err(untranslated()),
    })
}

fn on_floats(left: Node, right: Node, compute: impl Fn(f64, f64) -> Option<f64> + Send + Sync + 'static) -> Node {
    each_pair::<Float64Type>(exact_float(left), exact_float(right), compute)
}

/// The quotient, rounded down, and the remainder, which has the divisor's sign.
fn divide_integers(dividend: i64, divisor: i64) -> Option<(i64, i64)> {
    let (quotient, rest) = (dividend.checked_div(divisor)?, dividend % divisor);
    Some(if rest != 0 && (rest < 0) != (divisor < 0) { (quotient - 1, rest + divisor) } else { (quotient, rest) })
}

/// The same for floats, where the quotient is small enough that rounding can't move it to another integer.
fn divide_floats(dividend: f64, divisor: f64) -> Option<(f64, f64)> {
    let (ratio, rest) = (dividend / divisor, dividend % divisor);
    let quotient = ((dividend - rest) / divisor).round();
    let is_short = rest != 0.0 && (rest < 0.0) != (divisor < 0.0);
    let (quotient, rest) = if is_short { (quotient - 1.0, rest + divisor) } else { (quotient, rest) };
    (ratio.abs() < 1e14 && divisor.is_finite()).then(|| (quotient.copysign(ratio), rest.copysign(divisor)))
}

/// A comparison by IEEE's rules, in which NaN equals nothing and -0 is 0. Arrow's kernels use a total order.
pub fn compare(left: Node, operator: Operator, right: Node) -> Result<Node> {
    use std::cmp::Ordering::*;
    let holds = |order| match operator {
        Operator::Eq => order == Some(Equal),
        Operator::NotEq => order != Some(Equal),
        Operator::Lt => order == Some(Less),
        Operator::Gt => order == Some(Greater),
        Operator::LtEq => matches!(order, Some(Less | Equal)),
        _ => matches!(order, Some(Greater | Equal)),
    };
    let [less, equal, greater, unordered] = [Some(Less), Some(Equal), Some(Greater), None].map(holds);
    Ok(Node::apply(vec![exact_float(left), exact_float(right)], Boolean, Effect::Pure, move |both, rows| {
        let (left, right) = (spread(&both[0], rows)?, spread(&both[1], rows)?);
        Ok(Arc::new(BooleanArray::from_binary(
            left.as_primitive::<Float64Type>(),
            right.as_primitive::<Float64Type>(),
            |one, other| {
                let is_unordered = one.is_nan() | other.is_nan();
                (less & (one < other))
                    | (equal & (one == other))
                    | (greater & (one > other))
                    | (unordered & is_unordered)
            },
        )))
    }))
}

/// Floats as integers, once `round` has made them whole.
pub fn whole(floats: Node, round: impl Fn(f64) -> f64 + Send + Sync + 'static) -> Node {
    each::<Float64Type, Int64Type>(floats, move |value| (value.abs() < 9e18).then(|| round(value) as i64))
}

/// `round(x, places)`, which rounds the float's exact decimal value, as formatting it does.
pub fn round(floats: Node, places: usize) -> Node {
    let scale = 10_f64.powi(places as i32);
    each::<Float64Type, Float64Type>(floats, move |value| {
        // Away from a tie, the error of the product can't change which integer is nearest.
        let (scaled, nearest) = (value * scale, (value * scale).round());
        let is_clear = scaled.abs() < 1e12 && (scaled - nearest).abs() < 0.499;
        if is_clear { Some(nearest / scale) } else { format!("{value:.places$}").parse().ok() }
    })
}

/// A list's index, which counts from 0, as a position, which counts from 1.
pub fn position(indices: Node) -> Node {
    each::<Int64Type, Int64Type>(indices, |index| index.checked_add(i64::from(index >= 0)))
}

/// Floats as the text that `write` gives, if it says that it could.
fn texts(floats: Node, write: impl Fn(f64, &mut String) -> bool + Send + Sync + 'static) -> Node {
    floats.map(TEXT, Effect::Pure, move |floats| {
        let (mut texts, mut text) = (StringViewBuilder::with_capacity(floats.len()), String::new());
        for value in floats.as_primitive::<Float64Type>() {
            text.clear();
            texts.append_option(value.is_some_and(|value| write(value, &mut text)).then_some(&text));
        }
        Ok(Arc::new(texts.finish()))
    })
}

/// `str`, for the floats that take no exponent and few enough digits that the shortest spelling is unique.
pub fn written(floats: Node) -> Node {
    texts(floats, |value, text| {
        (value == 0.0 || (1e-4..1e12).contains(&value.abs())) && write!(text, "{value:?}").is_ok()
    })
}

/// The format `.Nf`.
pub fn fixed(floats: Node, places: usize) -> Node {
    texts(floats, move |value, text| value.is_finite() && write!(text, "{value:.places$}").is_ok())
}
