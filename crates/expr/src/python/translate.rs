//! Python's common forms as nodes, which work on whole columns.
//!
//! A null stands for a row that the translation can't vouch for, and that CPython must decide. Every operation passes
//! it on, and gives one itself where Python would raise or might differ. A node that fails leaves the batch to CPython.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::DataType::{self, Boolean, Float64, Int64, List, Null, Struct};
use datafusion_expr::Operator;
use penstock_plan::types::TEXT;
use penstock_plan::{Error, Result};
use ruff_python_ast::{self as ast, BoolOp, CmpOp, Expr, Number, UnaryOp};

use super::{MAX_DEPTH, Scope, numbers};
use crate::node::{Arm, Effect, Node, spread};
use crate::{Language, kernels, rules};

/// A Python expression as a node.
#[derive(Clone)]
pub struct Vector {
    pub node: Node,
    /// It vouches for every row, so a null is Python's `None`.
    pub is_exact: bool,
}

impl From<Node> for Vector {
    fn from(node: Node) -> Self {
        Self { node, is_exact: false }
    }
}

impl Vector {
    fn exact(node: Node) -> Self {
        Self { node, is_exact: true }
    }

    pub(super) fn data_type(&self) -> &DataType {
        self.node.data_type()
    }

    /// Lets `body` use it many times, while it is computed once.
    pub(super) fn share(self, body: impl FnOnce(Self) -> Result<Self>) -> Result<Self> {
        let mut is_exact = false;
        let node = self.node.share(|node| {
            let result = body(Self { node, is_exact: self.is_exact })?;
            is_exact = result.is_exact;
            Ok(result.node)
        })?;
        Ok(Self { node, is_exact })
    }

    /// Python's `bool`.
    pub(super) fn truth(self) -> Result<Self> {
        match self.data_type() {
            Struct(_) => Err(untranslated()),
            _ if self.is_exact => Ok(Self::exact(rules::truthy(self.node))),
            Boolean => Ok(self),
            _ => Ok(self.node.map(Boolean, Effect::Pure, |values| vouch(&kernels::truthy(values)?, values)).into()),
        }
    }
}

/// Why a form is left to CPython. Nobody is shown it.
pub fn untranslated() -> Error {
    Error::internal("this Python has no translation")
}

/// `answers`, for the rows in which `values` is not null.
fn vouch(answers: &ArrayRef, values: &ArrayRef) -> Result<ArrayRef> {
    Ok(Arc::new(BooleanArray::new(answers.as_boolean().values().clone(), values.logical_nulls())))
}

/// A function that means the same in SQL.
pub fn library(name: &str, arguments: impl Into<Vec<Node>>) -> Result<Node> {
    rules::operand(rules::call(name, arguments.into(), Language::Sql)?)
}

pub struct Translator<'a> {
    pub(super) scope: Scope<'a>,
    depth: usize,
}

impl<'a> Translator<'a> {
    pub fn new(scope: Scope<'a>) -> Self {
        Self { scope, depth: 0 }
    }

    fn nested(&mut self, translate: impl FnOnce(&mut Self) -> Result<Vector>) -> Result<Vector> {
        self.depth += 1;
        let vector = if self.depth > MAX_DEPTH { Err(untranslated()) } else { translate(self) }?;
        self.depth -= 1;
        if vector.node.depth() > MAX_DEPTH { Err(untranslated()) } else { Ok(vector) }
    }

    pub fn value(&mut self, tree: &Expr) -> Result<Vector> {
        let vector = self.nested(|this| this.construct(tree))?;
        // Python sees narrow numbers as it does wide ones, and what it makes of other types is not imitated here.
        let node = if vector.data_type().is_null() { vector.node } else { rules::operand(vector.node)? };
        let is_known = matches!(node.data_type(), Null | Boolean | Int64 | Float64 | &TEXT | List(_) | Struct(_));
        if is_known { Ok(Vector { node, ..vector }) } else { Err(untranslated()) }
    }

    /// The truth of `tree`. Where only that matters, the operands of `and` and `or` may differ in type.
    pub fn condition(&mut self, tree: &Expr) -> Result<Vector> {
        let Expr::BoolOp(chain) = tree else { return self.value(tree)?.truth() };
        self.nested(|this| this.fold(chain, Self::condition, |left, right| Ok(logic(chain.op, left, right))))
    }

    fn fold(
        &mut self,
        chain: &ast::ExprBoolOp,
        operand: fn(&mut Self, &Expr) -> Result<Vector>,
        join: impl Fn(Vector, Vector) -> Result<Vector>,
    ) -> Result<Vector> {
        let (first, rest) =
            chain.values.split_first().filter(|_| chain.values.len() < MAX_DEPTH).ok_or_else(untranslated)?;
        rest.iter().try_fold(operand(self, first)?, |left, right| join(left, operand(self, right)?))
    }

    fn construct(&mut self, tree: &Expr) -> Result<Vector> {
        if let Some((_, field)) = self.scope.input(tree) {
            return Ok(Vector::exact(Node::column(field.name(), field.data_type().clone())));
        }
        if let Some(constant) = constant(tree) {
            return Ok(Vector::exact(constant));
        }
        match tree {
            Expr::UnaryOp(unary) if unary.op == UnaryOp::Not => not(self.condition(&unary.operand)?),
            Expr::UnaryOp(unary) => numbers::unary(unary.op, self.value(&unary.operand)?.node).map(Into::into),
            Expr::BinOp(binary) => match (self.value(&binary.left)?.node, binary.op, self.value(&binary.right)?.node) {
                (left, ast::Operator::Add, right) if left.data_type() == &TEXT && right.data_type() == &TEXT => {
                    rules::concatenate(left, right).map(Into::into)
                }
                (left, operator, right) => numbers::binary(left, operator, right).map(Into::into),
            },
            Expr::BoolOp(chain) => self.fold(chain, Self::value, |left, right| either(chain.op, left, right)),
            Expr::If(choice) => {
                choose(self.condition(&choice.test)?, self.value(&choice.body)?, self.value(&choice.orelse)?)
            }
            Expr::Compare(chain) if chain.ops.len() < MAX_DEPTH => {
                let left = self.value(&chain.left)?;
                self.chain(left, &chain.ops, &chain.comparators)
            }
            Expr::Attribute(field) => match self.value(&field.value)?.node {
                row if matches!(row.data_type(), Struct(fields) if fields.find(&field.attr).is_some()) => {
                    rules::element(row, Node::text(field.attr.as_str())).map(Into::into)
                }
                _ => Err(untranslated()),
            },
            Expr::Subscript(part) => self.subscript(part).map(Into::into),
            Expr::FString(text) => self.f_string(text).map(Into::into),
            Expr::Call(call) if call.arguments.keywords.is_empty() => self.call(&call.func, &call.arguments.args),
            _ => Err(untranslated()),
        }
    }

    /// `a < b < c`, which is `a < b and b < c`.
    fn chain(&mut self, left: Vector, operators: &[CmpOp], operands: &[Expr]) -> Result<Vector> {
        match (operators, operands) {
            ([CmpOp::In], [container]) => self.is_in(left.node, container).map(Into::into),
            ([CmpOp::NotIn], [container]) => not(self.is_in(left.node, container)?.into()),
            ([operator], [right]) => compare(left, *operator, self.value(right)?),
            ([operator, operators @ ..], [right, operands @ ..]) => self.value(right)?.share(|right| {
                Ok(logic(
                    BoolOp::And,
                    compare(left, *operator, right.clone())?,
                    self.chain(right, operators, operands)?,
                ))
            }),
            _ => Err(untranslated()),
        }
    }

    fn is_in(&mut self, sought: Node, container: &Expr) -> Result<Node> {
        if !matches!(sought.data_type(), Int64 | &TEXT) {
            return Err(untranslated());
        }
        if let Expr::Tuple(ast::ExprTuple { elts, .. })
        | Expr::List(ast::ExprList { elts, .. })
        | Expr::Set(ast::ExprSet { elts, .. }) = container
        {
            let items = elts.iter().map(|item| constant(item).filter(|item| item.data_type() == sought.data_type()));
            let items = items.collect::<Option<Vec<_>>>().filter(|items| !items.is_empty());
            return rules::is_in(sought, items.ok_or_else(untranslated)?);
        }
        let container = self.value(container)?.node;
        match container.data_type() {
            &TEXT if sought.data_type() == &TEXT => library("contains", [container, sought]),
            List(item) if item.data_type() == sought.data_type() => library("array_has", [container, sought]),
            _ => Err(untranslated()),
        }
    }
}

/// The node of a literal.
pub fn constant(tree: &Expr) -> Option<Node> {
    Some(match tree {
        Expr::NoneLiteral(_) => Node::null(),
        Expr::BooleanLiteral(literal) => Node::literal(literal.value),
        // The parser puts U+FFFD in the place of a lone surrogate.
        Expr::StringLiteral(literal) => {
            Node::text(Some(literal.value.to_str()).filter(|text| !text.contains('\u{fffd}'))?)
        }
        Expr::NumberLiteral(ast::ExprNumberLiteral { value: Number::Float(value), .. }) => Node::literal(*value),
        _ => Node::literal(integer(tree)?),
    })
}

/// The value of an integer literal, with its sign.
pub fn integer(tree: &Expr) -> Option<i64> {
    let digits = |tree: &Expr| tree.as_number_literal_expr()?.value.as_int()?.as_i64();
    match tree {
        Expr::UnaryOp(unary) if unary.op == UnaryOp::USub => digits(&unary.operand).map(|value| -value),
        _ => digits(tree),
    }
}

fn not(truth: Vector) -> Result<Vector> {
    Ok(Vector { node: rules::not(truth.node)?, ..truth })
}

/// `and` or `or` of booleans. Unlike in SQL, a null on the left is null whatever the right is.
fn logic(operator: BoolOp, left: Vector, right: Vector) -> Vector {
    let is_exact = left.is_exact && right.is_exact;
    let node = Node::apply(vec![left.node, right.node], Boolean, Effect::Pure, move |both, rows| {
        let (left, right) = (spread(&both[0], rows)?, spread(&both[1], rows)?);
        let (one, other) = (left.as_boolean().values(), right.as_boolean().values());
        let (values, settled): (BooleanBuffer, _) =
            if operator == BoolOp::And { (one & other, !one) } else { (one | other, one.clone()) };
        let needed = right.nulls().map(|vouched| NullBuffer::new(vouched.inner() | &settled));
        Ok(Arc::new(BooleanArray::new(values, NullBuffer::union(left.nulls(), needed.as_ref()))))
    });
    Vector { node, is_exact }
}

/// `and` or `or` as a value, which is one of the operands.
fn either(operator: BoolOp, left: Vector, right: Vector) -> Result<Vector> {
    if left.data_type() == &Boolean && right.data_type() == &Boolean {
        return Ok(logic(operator, left, right).node.into());
    }
    left.share(|left| match operator {
        BoolOp::And => choose(left.clone().truth()?, right, left),
        BoolOp::Or => choose(left.clone().truth()?, left, right),
    })
}

/// `then if test else otherwise`, for branches of one type.
pub fn choose(test: Vector, then: Vector, otherwise: Vector) -> Result<Vector> {
    let data_type = match (then.data_type(), otherwise.data_type()) {
        (Null, Null) => return Err(untranslated()),
        (Null, only) | (only, Null) => only.clone(),
        (one, other) if one == other => one.clone(),
        _ => return Err(untranslated()),
    };
    test.share(|test| {
        let is_exact = test.is_exact && then.is_exact && otherwise.is_exact;
        let arm =
            |when, then: Vector| Ok::<_, Error>(Arm { when: Some(when), then: rules::coerce(then.node, &data_type)? });
        let arms = vec![arm(test.node.clone(), then)?, arm(rules::not(test.node)?, otherwise)?];
        Ok(Vector { node: Node::choice(arms, data_type), is_exact })
    })
}

pub fn compare(left: Vector, operator: CmpOp, right: Vector) -> Result<Vector> {
    let is_exact = left.is_exact && right.is_exact;
    let operator = match operator {
        CmpOp::Is | CmpOp::Eq if right.data_type().is_null() && right.is_exact => return Ok(is_none(left)),
        CmpOp::IsNot | CmpOp::NotEq if right.data_type().is_null() && right.is_exact => return not(is_none(left)),
        CmpOp::Eq => Operator::Eq,
        CmpOp::NotEq => Operator::NotEq,
        CmpOp::Lt => Operator::Lt,
        CmpOp::LtE => Operator::LtEq,
        CmpOp::Gt => Operator::Gt,
        CmpOp::GtE => Operator::GtEq,
        _ => return Err(untranslated()),
    };
    match (left.data_type(), right.data_type(), operator) {
        (Float64, Float64 | Int64, _) | (Int64, Float64, _) => {
            Ok(numbers::compare(left.node, operator, right.node)?.into())
        }
        (one, other, _) if one != other || !matches!(one, Int64 | Boolean | &TEXT) => Err(untranslated()),
        (.., Operator::Eq) if is_exact => {
            rules::compare(left.node, Operator::IsNotDistinctFrom, right.node).map(Vector::exact)
        }
        (.., Operator::NotEq) if is_exact => {
            rules::compare(left.node, Operator::IsDistinctFrom, right.node).map(Vector::exact)
        }
        _ => rules::compare(left.node, operator, right.node).map(Into::into),
    }
}

fn is_none(value: Vector) -> Vector {
    if value.is_exact {
        return Vector::exact(rules::is_null(value.node));
    }
    let never = |values: &ArrayRef| {
        Ok(Arc::new(BooleanArray::new(BooleanBuffer::new_unset(values.len()), values.logical_nulls())) as _)
    };
    value.node.map(Boolean, Effect::Pure, never).into()
}
