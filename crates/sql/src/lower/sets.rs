//! `UNION`, `INTERSECT` and `EXCEPT`.

use datafusion_expr::{Join, JoinType, LogicalPlan, ident, lit};
use penstock_operators::rowwise::Flatten;
use penstock_plan::{Action, Error, Result};

use super::aggregate::Call;
use super::{Lowering, Relation};
use crate::bind::call;

fn united<'a>(node: &'a LogicalPlan, parts: &mut Vec<&'a LogicalPlan>) {
    match node {
        LogicalPlan::Union(union) => union.inputs.iter().for_each(|input| united(input, parts)),
        _ => parts.push(node),
    }
}

impl Lowering<'_> {
    pub(super) fn union(&mut self, node: &LogicalPlan) -> Result<Relation> {
        let mut parts = Vec::new();
        united(node, &mut parts);
        let parts = parts.into_iter().map(|part| self.lower(part)).collect::<Result<_>>()?;
        self.concatenate(parts)
    }

    /// The rows of all, with their columns matched by position.
    pub(super) fn concatenate(&mut self, mut parts: Vec<Relation>) -> Result<Relation> {
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        let is_correlated = parts.iter().any(|part| !part.outer.is_empty());
        for part in &mut parts {
            self.leave_windows(part)?;
            if is_correlated {
                self.add_domain(part)?;
            }
        }
        let fields = |part: &Relation| part.columns.iter().chain(part.outer_fields()).cloned().collect::<Vec<_>>();
        let names: Vec<String> = parts.iter().take(1).flat_map(fields).map(|field| self.fresh(&field)).collect();
        for part in &mut parts {
            self.map_to(part, names.iter().cloned().zip(fields(part).into_iter().map(ident)).collect())?;
            let outer = part.outer.iter_mut().map(|(_, field)| field);
            part.columns.iter_mut().chain(outer).zip(&names).for_each(|(field, name)| field.clone_from(name));
        }
        self.flatten(parts)
    }

    /// The first relation, with the rows of the others too. Fields are matched by name.
    pub(super) fn flatten(&mut self, mut parts: Vec<Relation>) -> Result<Relation> {
        self.agree_on_windowing(&mut parts)?;
        let flatten = Flatten::new(&parts.iter().map(|part| self.shape(part)).collect::<Vec<_>>())?;
        let rows =
            self.add("Union", Action::Transform(Box::new(flatten)), parts.iter().map(|part| part.rows).collect())?;
        let all = parts.into_iter().reduce(|all, part| Relation { size: all.size.plus(part.size), ..all });
        Ok(Relation { rows, ..all.ok_or_else(|| Error::internal("a union has no inputs"))? })
    }

    /// `INTERSECT` or `EXCEPT`, which DataFusion states as a join. That would miscount with `ALL`, so each row's
    /// copies on each side are counted. Without `ALL`, the left side is distinct already.
    pub(super) fn compare_sets(&mut self, join: &Join) -> Result<Relation> {
        let mut sides = Vec::new();
        for (side, weights) in [(&join.left, [1_i64, 0]), (&join.right, [0, 1])] {
            let mut side = self.lower(side)?;
            let weights = self.fields_for(&mut side, weights.map(|weight| ("copies", lit(weight))).into())?;
            side.columns.extend(weights);
            sides.push(side);
        }
        let both = self.concatenate(sides)?;
        let mut keys = both.columns.clone();
        let sums = keys.split_off(keys.len() - 2).into_iter().map(|weight| Call::new("sum", vec![ident(weight)]));
        let mut counted = self.group(both, &keys, sums.collect())?;
        let counts: Vec<_> = counted.columns.split_off(keys.len()).into_iter().map(ident).collect();
        let copies = match join.join_type {
            JoinType::LeftSemi => call("least", counts),
            _ => counts[0].clone() - counts[1].clone(),
        };
        self.keep(&mut counted, vec![copies.clone().gt(lit(0_i64))])?;
        self.explode(&mut counted, vec![call("range", vec![copies])])?;
        Ok(counted)
    }
}
