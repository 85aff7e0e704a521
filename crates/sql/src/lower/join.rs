//! One join of two relations: finds its keys and its bound in time.

use arrow::datatypes::{DataType, Fields};
use datafusion_common::ScalarValue;
use datafusion_expr::utils::conjunction;
use datafusion_expr::{BinaryExpr, Expr as Logical, Operator, binary_expr, ident};
use penstock_expr::Expr;
use penstock_model::Micros;
use penstock_model::time::SECOND;
use penstock_operators::relational::{Join, JoinKind, JoinSpec, TimeBound};
use penstock_plan::{Action, Flow, Result, Shape, types};

use super::relation::as_field;
use super::windows::{Bounds, length};
use super::{Lowering, Relation, rows};
use crate::unsupported;

/// An equality between a value of each side.
pub struct Equality<'a> {
    pub sides: [&'a Logical; 2],
    nulls_equal: bool,
}

/// A bound condition as an equality, if it is one between the sides that `holds` tells the fields of.
pub fn equality<'a>(condition: &'a Logical, holds: [&dyn Fn(&str) -> bool; 2]) -> Option<Equality<'a>> {
    let Logical::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Eq | Operator::IsNotDistinctFrom), right }) =
        condition
    else {
        return None;
    };
    let is_of = |tree: &Logical, side: usize| {
        tree.any_column_refs() && tree.column_refs().iter().all(|column| holds[side](&column.name))
    };
    let sides =
        [[&**left, &**right], [&**right, &**left]].into_iter().find(|[one, other]| is_of(one, 0) && is_of(other, 1))?;
    Some(Equality { sides, nulls_equal: *op == Operator::IsNotDistinctFrom })
}

/// That two fields hold the same value, or are both null.
pub fn same(one: &str, other: &str) -> Logical {
    binary_expr(ident(one), Operator::IsNotDistinctFrom, ident(other))
}

/// The type in which values that `=` holds equal are the same, and whether no others are the same in it.
fn key_type(one: &DataType, other: &DataType) -> Option<(DataType, bool)> {
    let is_loose = |data_type: &DataType| [types::TEXT, types::ANY].contains(data_type);
    match (one, other) {
        (DataType::Null, _) | (_, DataType::Null) => None,
        _ if one == other => Some((one.clone(), true)),
        _ if one.is_numeric() && other.is_numeric() => {
            let united = penstock_values::unify(one, other);
            united.is_numeric().then(|| (united.clone(), !united.is_floating()))
        }
        _ if one.is_numeric() || other.is_numeric() => Some((DataType::Float64, false)),
        (DataType::Date32 | DataType::Timestamp(..), _) | (_, DataType::Date32 | DataType::Timestamp(..)) => {
            Some((types::timestamp(), true))
        }
        _ if is_loose(one) && is_loose(other) => Some((types::TEXT, false)),
        _ => None,
    }
}

/// An expression as so many of each side's event time, and a constant.
fn linear(tree: &Logical, inputs: [&Shape; 2]) -> Option<[i128; 3]> {
    match tree {
        Logical::Column(column) => {
            let side =
                inputs.iter().position(|input| input.timed && input.time_column.as_ref() == Some(&column.name))?;
            let is_date = *inputs[side].field(&column.name).ok()?.data_type() == DataType::Date32;
            (!is_date).then_some([i128::from(side == 0), i128::from(side == 1), 0])
        }
        Logical::Cast(cast) if *cast.field.data_type() == types::timestamp() => linear(&cast.expr, inputs),
        Logical::ScalarFunction(call) if call.name() == "to_timestamp" && call.args.len() == 1 => {
            linear(&call.args[0], inputs)
        }
        Logical::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Plus | Operator::Minus), right }) => {
            let (left, right) = (linear(left, inputs)?, linear(right, inputs)?);
            Some(std::array::from_fn(|part| {
                if *op == Operator::Plus { left[part] + right[part] } else { left[part] - right[part] }
            }))
        }
        _ => match rows::constant(tree).ok()? {
            ScalarValue::Int64(seconds) => Some([0, 0, i128::from(seconds?) * i128::from(SECOND)]),
            ScalarValue::Float64(seconds) => Some([0, 0, ((seconds? * SECOND as f64).round() as i64).into()]),
            _ => Some([0, 0, length(tree)?.into()]),
        },
    }
}

/// What bound conditions imply of the right row's event time less the left's.
fn time_bound(conditions: &[Logical], inputs: [&Shape; 2]) -> Option<TimeBound> {
    let at_most = conditions.iter().flat_map(|condition| match condition {
        Logical::BinaryExpr(BinaryExpr { left, op: Operator::Lt | Operator::LtEq, right }) => vec![(left, right)],
        Logical::BinaryExpr(BinaryExpr { left, op: Operator::Gt | Operator::GtEq, right }) => vec![(right, left)],
        Logical::Between(test) if !test.negated => vec![(&test.low, &test.expr), (&test.expr, &test.high)],
        _ => Vec::new(),
    });
    let unbounded = TimeBound { lower: Micros::MIN, upper: Micros::MAX };
    let mut bound = unbounded;
    for (less, more) in at_most.filter_map(|(less, more)| linear(less, inputs).zip(linear(more, inputs))) {
        match (more[0] - less[0], more[1] - less[1], Micros::try_from(more[2] - less[2])) {
            (1, -1, Ok(slack)) => bound.upper = bound.upper.min(slack),
            (-1, 1, Ok(slack)) => bound.lower = bound.lower.max(slack.saturating_neg()),
            _ => {}
        }
    }
    (bound != unbounded).then_some(bound)
}

fn spec(inputs: [&Shape; 2], kind: JoinKind, conditions: Vec<Logical>, bytes: [Option<u64>; 2]) -> Result<JoinSpec> {
    let both = Shape::default().with_fields(inputs.iter().flat_map(|input| &input.fields).cloned().collect::<Fields>());
    let [left, right] = inputs.map(|input| |name: &str| input.fields.find(name).is_some());
    let (mut keys, mut rest, mut strict) = (Vec::new(), Vec::new(), Vec::new());
    let mut nulls_equal = false;
    for condition in &conditions {
        // Compiling it whole refuses types that can't be compared.
        Expr::from_logical(condition, &both)?;
        let Some(equality) = equality(condition, [&left, &right]) else {
            rest.push(condition.clone());
            continue;
        };
        let [one, other] =
            [Expr::from_logical(equality.sides[0], &both)?, Expr::from_logical(equality.sides[1], &both)?];
        let common = key_type(one.data_type(), other.data_type());
        if let Some((data_type, _)) = &common {
            keys.push((one.cast(data_type)?, other.cast(data_type)?));
            nulls_equal |= equality.nulls_equal;
            strict.extend((!equality.nulls_equal).then(|| equality.sides[0].clone().is_not_null()));
        }
        if common.is_none_or(|(_, is_exact)| !is_exact) {
            rest.push(condition.clone());
        }
    }
    rest.extend(strict.into_iter().filter(|_| nulls_equal));
    let kind = match (kind, &mut rest[..]) {
        // The keys can't stand for the comparison, so it is made of every pair.
        (JoinKind::LeftAntiNullAware, [comparison]) => {
            (*comparison, keys) = (comparison.clone().is_not_false(), Vec::new());
            JoinKind::LeftAnti
        }
        (kind, _) => kind,
    };
    let is_stream = inputs.iter().all(|input| input.flow != Flow::Batch);
    let time_bound = time_bound(&conditions, inputs).filter(|_| is_stream);
    let condition = conjunction(rest).map(|condition| Expr::from_logical(&condition, &both)).transpose()?;
    Ok(JoinSpec { kind, keys, nulls_equal, condition: condition.as_ref().map(Expr::truthy), time_bound, bytes })
}

impl Lowering<'_> {
    /// Joins relations that were set apart, on bound conditions. The left one's fields keep their names.
    pub(super) fn join(
        &mut self,
        mut left: Relation,
        mut right: Relation,
        kind: JoinKind,
        mut conditions: Vec<Logical>,
    ) -> Result<Relation> {
        self.share_domain([&mut left, &mut right], &kind)?;
        conditions.extend(left.outer_fields().zip(right.outer_fields()).map(|(one, other)| same(one, other)));
        if !self.are_joined_by_window([&left, &right], &conditions) {
            self.leave_windows(&mut left)?;
            self.leave_windows(&mut right)?;
        }
        self.agree_on_windowing([&mut left, &mut right])?;
        let inputs = [self.shape(&left), self.shape(&right)];
        let spec = spec(inputs, kind.clone(), conditions, [left.size.known(), right.size.known()])?;
        let key_bytes = (!spec.keys.is_empty()).then(|| left.size.unfiltered.min(right.size.unfiltered));
        let step = Action::Transform(Box::new(Join::new(inputs[0], inputs[1], spec)?));
        let mut joined = Relation { rows: self.add("Join", step, vec![left.rows, right.rows])?, ..left };
        let pairs = joined.size.joined(right.size, key_bytes);
        match kind {
            JoinKind::LeftSemi => joined.size = joined.size.times(right.size.share()),
            JoinKind::LeftAnti | JoinKind::LeftAntiNullAware | JoinKind::LeftMark(_) => {}
            JoinKind::Inner => {
                joined.size = pairs;
                joined.bounds.starts.extend(right.bounds.starts);
                joined.bounds.ends.extend(right.bounds.ends);
            }
            JoinKind::Left => joined.size.bytes = pairs.bytes.max(joined.size.bytes),
            JoinKind::Right | JoinKind::Full => {
                joined.size = joined.size.plus(right.size);
                self.leave_windows(&mut joined)?;
            }
        }
        if matches!(kind, JoinKind::Inner | JoinKind::Left | JoinKind::Right | JoinKind::Full) {
            joined.columns.extend(right.columns);
        }
        if joined.outer.is_empty() || kind == JoinKind::Right {
            joined.outer = right.outer;
        }
        Ok(joined)
    }

    /// In a correlated subquery, a row that can come out with no match needs the outer columns on its own side.
    fn share_domain(&mut self, [left, right]: [&mut Relation; 2], kind: &JoinKind) -> Result<()> {
        match kind {
            _ if left.outer.is_empty() && right.outer.is_empty() => Ok(()),
            JoinKind::Inner => Ok(()),
            JoinKind::Full => Err(unsupported("FULL JOIN of correlated rows")),
            JoinKind::Right => self.add_domain(right),
            _ => self.add_domain(left),
        }
    }

    fn are_joined_by_window(&self, sides: [&Relation; 2], conditions: &[Logical]) -> bool {
        let equates = |one: &Vec<String>, other: &Vec<String>| {
            let [left, right] = [one, other].map(|fields| |name: &str| fields.iter().any(|field| field == name));
            let equalities = conditions.iter().filter_map(|condition| equality(condition, [&left, &right]));
            equalities.into_iter().any(|equality| equality.sides.iter().all(|side| as_field(side).is_some()))
        };
        let ([left, right], [one, other]) =
            (sides.map(|side| &side.bounds), sides.map(|side| &self.shape(side).windowing));
        one == other
            && Bounds::identify(one.windows, equates(&left.starts, &right.starts), equates(&left.ends, &right.ends))
    }
}
