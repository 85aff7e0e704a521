//! Translates calls, subscripts and f-strings.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array};
use arrow::datatypes::DataType::{Boolean, Float64, Int64, List};
use penstock_plan::Result;
use penstock_plan::types::TEXT;
use ruff_python_ast::{self as ast, CmpOp, ConversionFlag, Expr, FStringPart, InterpolatedStringElement as Element};

use super::translate::{Translator, Vector, choose, compare, integer, library, untranslated};
use super::{MAX_DEPTH, numbers, text};
use crate::kernels;
use crate::node::{Effect, Node, spread};
use crate::rules;

impl Translator<'_> {
    pub(super) fn call(&mut self, function: &Expr, arguments: &[Expr]) -> Result<Vector> {
        if let Expr::Attribute(method) = function {
            let subject = self.value(&method.value)?.node;
            let arguments = arguments.iter().map(|tree| Ok(self.value(tree)?.node)).collect::<Result<Vec<_>>>()?;
            let are_text = arguments.iter().chain([&subject]).all(|node| node.data_type() == &TEXT);
            return if are_text {
                text::method(subject, &method.attr, &arguments).map(Into::into)
            } else {
                Err(untranslated())
            };
        }
        let name = self.scope.builtin(function).ok_or_else(untranslated)?;
        let (first, rest) = arguments.split_first().filter(|_| arguments.len() < MAX_DEPTH).ok_or_else(untranslated)?;
        let value = self.value(first)?;
        let node = match (name, value.data_type(), rest) {
            ("min" | "max", Int64 | Float64 | &TEXT, [_, ..]) => {
                let beats = if name == "min" { CmpOp::Lt } else { CmpOp::Gt };
                return rest.iter().try_fold(value, |best, tree| extreme(best, beats, self.value(tree)?));
            }
            ("bool", _, []) => return value.truth(),
            ("len", &TEXT, []) => library("character_length", [value.node])?,
            ("len", List(_), []) => length(value.node),
            ("str", _, []) => written(value.node)?,
            ("int", &TEXT, []) => text::integer(value.node),
            ("float", &TEXT, []) => rules::try_cast(value.node, &Float64)?,
            ("int", Int64 | Boolean, []) | ("round", Int64, []) => rules::cast(value.node, &Int64)?,
            ("float", Int64 | Float64 | Boolean, []) => rules::cast(value.node, &Float64)?,
            ("int", Float64, []) => numbers::whole(value.node, f64::trunc),
            ("round", Float64, []) => numbers::whole(value.node, f64::round_ties_even),
            ("round", Float64, [digits]) => numbers::round(value.node, places(integer(digits))?),
            ("abs", Int64 | Float64, []) => library("abs", [value.node])?,
            _ => return Err(untranslated()),
        };
        Ok(node.into())
    }

    pub(super) fn subscript(&mut self, part: &ast::ExprSubscript) -> Result<Node> {
        let whole = self.value(&part.value)?.node;
        let bound =
            |bound: &Option<Box<Expr>>| bound.as_deref().map(|tree| integer(tree).ok_or_else(untranslated)).transpose();
        match (whole.data_type().clone(), &*part.slice) {
            (TEXT, Expr::Slice(slice)) if slice.step.is_none() => {
                Ok(text::slice(whole, bound(&slice.lower)?, bound(&slice.upper)?))
            }
            (TEXT, index) => Ok(text::character(whole, integer(index).ok_or_else(untranslated)?)),
            (List(item), index) => {
                let index = Some(self.value(index)?.node).filter(|index| index.data_type() == &Int64);
                let position = numbers::position(index.ok_or_else(untranslated)?);
                Ok(Node::apply(vec![whole, position], item.data_type().clone(), Effect::Pure, |both, rows| {
                    kernels::list_item(&spread(&both[0], rows)?, &spread(&both[1], rows)?)
                }))
            }
            _ => Err(untranslated()),
        }
    }

    pub(super) fn f_string(&mut self, text: &ast::ExprFString) -> Result<Node> {
        let [FStringPart::FString(only)] = text.value.as_slice() else { return Err(untranslated()) };
        let mut pieces = only.elements.iter().map(|element| match element {
            Element::Literal(literal) if !literal.value.contains('\u{fffd}') => Ok(Node::text(&*literal.value)),
            Element::Interpolation(field) if field.debug_text.is_none() && field.conversion == ConversionFlag::None => {
                self.formatted(field)
            }
            _ => Err(untranslated()),
        });
        let first = pieces.next().filter(|_| only.elements.len() < MAX_DEPTH).ok_or_else(untranslated)??;
        pieces.try_fold(first, |joined, piece| rules::concatenate(joined, piece?))
    }

    /// `{value}`, or `{value:.2f}`.
    fn formatted(&mut self, field: &ast::InterpolatedElement) -> Result<Node> {
        let value = self.value(&field.expression)?.node;
        let Some(format) = &field.format_spec else { return written(value) };
        match (&format.elements[..], value.data_type()) {
            ([Element::Literal(format)], Int64 | Float64) => {
                let digits = format.value.strip_prefix('.').and_then(|rest| rest.strip_suffix('f'));
                let digits = digits.filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()));
                Ok(numbers::fixed(
                    rules::cast(value, &Float64)?,
                    places(digits.and_then(|digits| digits.parse().ok()))?,
                ))
            }
            _ => Err(untranslated()),
        }
    }
}

/// A usual number of decimal places.
fn places(digits: Option<i64>) -> Result<usize> {
    digits.filter(|digits| (0..=20).contains(digits)).map(|digits| digits as usize).ok_or_else(untranslated)
}

/// `min` or `max` of two, which keeps the first unless the second beats it.
fn extreme(best: Vector, beats: CmpOp, other: Vector) -> Result<Vector> {
    best.share(|best| other.share(|other| choose(compare(other.clone(), beats, best.clone())?, other, best)))
}

fn length(lists: Node) -> Node {
    lists.map(Int64, Effect::Pure, |lists| {
        let lengths = lists.as_list::<i32>().offsets().lengths().map(|length| length as i64);
        Ok(Arc::new(Int64Array::new(lengths.collect(), lists.nulls().cloned())))
    })
}

/// Python's `str`.
fn written(value: Node) -> Result<Node> {
    match value.data_type() {
        &TEXT => Ok(value),
        Int64 => rules::cast(value, &TEXT),
        Boolean => Ok(value.map(TEXT, Effect::Pure, |values| penstock_values::convert(values, &TEXT))),
        Float64 => Ok(numbers::written(value)),
        _ => Err(untranslated()),
    }
}
