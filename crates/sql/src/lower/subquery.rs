//! Subqueries, as joins.
//!
//! A correlated subquery is computed once, for all the distinct values of the outer columns that it reads: its
//! *domain*. The domain is joined in where an outer column is first read, every grouping above that has its columns as
//! keys, and the result is joined back by them. A subquery that is correlated only in its `WHERE` needs none of that.

use datafusion_common::{Column, DFSchema, ScalarValue};
use datafusion_expr::expr::SetQuantifier;
use datafusion_expr::{Case, Expr as Logical, Join, JoinType, LogicalPlan, Operator, binary_expr, ident, lit};
use penstock_expr::logical::ONLY_ROW;
use penstock_model::WindowFn;
use penstock_operators::relational::JoinKind;
use penstock_plan::Result;

use super::aggregate::Call;
use super::conditions::{conjuncts, has_subquery, outer_columns, outer_columns_of};
use super::join::same;
use super::relation::resolve;
use super::{Lowering, Relation};
use crate::bind::call;
use crate::unsupported;

/// A subquery's rows, ready to be joined with those of the query around it.
struct Matches {
    rows: Relation,
    /// What makes one of them belong to an outer row.
    conditions: Vec<Logical>,
    /// Its first column.
    value: Logical,
}

pub fn is_lateral(node: &LogicalPlan) -> bool {
    match node {
        LogicalPlan::SubqueryAlias(alias) => is_lateral(&alias.input),
        _ => matches!(node, LogicalPlan::Subquery(_)),
    }
}

/// Whether a query reads no table, and only computes on and unnests the outer row.
fn is_rowwise(node: &LogicalPlan) -> bool {
    use LogicalPlan::*;
    match node {
        Subquery(lateral) => is_rowwise(&lateral.subquery),
        SubqueryAlias(_) | Projection(_) | Unnest(_) | Filter(_) | EmptyRelation(_) => {
            node.inputs().into_iter().all(is_rowwise)
        }
        _ => false,
    }
}

/// Whether a query gives exactly one row.
fn is_one_row(node: &LogicalPlan) -> bool {
    match node {
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => node.inputs().into_iter().all(is_one_row),
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        _ => matches!(node, LogicalPlan::EmptyRelation(_)),
    }
}

/// The fields of `relation` that hold those of `wanted` that it has.
fn visible(relation: &Relation, schema: &DFSchema, wanted: Vec<Column>) -> Vec<(Column, String)> {
    let mut found: Vec<(Column, String)> = Vec::new();
    for column in wanted {
        let own = schema.maybe_index_of_column(&column).map(|index| &relation.columns[index]);
        let field = own.or_else(|| relation.outer.iter().find(|(known, _)| *known == column).map(|(_, field)| field));
        if let Some(field) = field.filter(|_| found.iter().all(|(known, _)| *known != column)) {
            found.push((column, field.clone()));
        }
    }
    found
}

impl Lowering<'_> {
    /// Gives `relation` the domain's columns, if `trees` read them.
    pub(super) fn correlate(&mut self, relation: &mut Relation, schema: &DFSchema, trees: &[Logical]) -> Result<()> {
        let Some(domain) = &self.domain else { return Ok(()) };
        let is_outer = |column: &Column| domain.outer.iter().any(|(known, _)| known == column);
        let reads = |tree: &Logical| {
            tree.contains_outer()
                || outer_columns(tree).iter().any(|column| !schema.has_column(column) && is_outer(column))
        };
        if trees.iter().any(reads) { self.add_domain(relation) } else { Ok(()) }
    }

    /// Repeats each row for each value of the domain, unless it has the domain's columns already.
    pub(super) fn add_domain(&mut self, relation: &mut Relation) -> Result<()> {
        *relation = self.with_domain(relation.clone(), &DFSchema::empty(), &[])?;
        Ok(())
    }

    /// Joins the domain in on those of `filters` that read it, and takes them out.
    pub(super) fn join_domain(
        &mut self,
        relation: Relation,
        schema: &DFSchema,
        filters: &mut Vec<Logical>,
    ) -> Result<Relation> {
        if !relation.outer.is_empty() || self.domain.is_none() {
            return Ok(relation);
        }
        let correlated: Vec<Logical> = filters.extract_if(.., |filter| filter.contains_outer()).collect();
        if correlated.is_empty() { Ok(relation) } else { self.with_domain(relation, schema, &correlated) }
    }

    fn with_domain(&mut self, mut relation: Relation, schema: &DFSchema, conditions: &[Logical]) -> Result<Relation> {
        let Some(mut domain) = self.domain.clone().filter(|_| relation.outer.is_empty()) else { return Ok(relation) };
        self.settle(&mut relation)?;
        // New names, so that no relation that this one has been set apart from can have them.
        let renamed: Vec<_> = domain.outer.iter().map(|(_, field)| (self.fresh(field), ident(field))).collect();
        domain.outer.iter_mut().zip(&renamed).for_each(|((_, field), (name, _))| field.clone_from(name));
        self.leave_windows(&mut domain)?;
        self.map_to(&mut domain, renamed)?;
        let bound = conditions.iter().map(|condition| resolve(condition, schema, &relation.columns, &domain.outer));
        let bound = bound.collect::<Result<_>>()?;
        self.join(relation, domain, JoinKind::Inner, bound)
    }

    fn within(&mut self, domain: Option<Relation>, query: &LogicalPlan) -> Result<Relation> {
        let around = std::mem::replace(&mut self.domain, domain);
        let rows = self.lower(query);
        self.domain = around;
        rows
    }

    /// The rows of `query` for each value of its domain, and the fields of `relation` that those values came from.
    fn for_each_value(
        &mut self,
        relation: &mut Relation,
        schema: &DFSchema,
        query: &LogicalPlan,
    ) -> Result<(Relation, Vec<String>)> {
        self.settle(relation)?;
        let outer = visible(relation, schema, outer_columns_of(query));
        let fields: Vec<String> = outer.iter().map(|(_, field)| field.clone()).collect();
        let mut domain = None;
        if !outer.is_empty() {
            let mut values =
                self.distinct(Relation { columns: fields.clone(), outer: Vec::new(), ..relation.clone() })?;
            self.leave_windows(&mut values)?;
            domain = Some(Relation { columns: Vec::new(), outer, ..values });
        }
        Ok((self.within(domain, query)?, fields))
    }

    /// Readies rows that were computed for the values of `fields` to be joined back.
    fn match_back(&mut self, relation: &Relation, mut rows: Relation, fields: &[String]) -> Result<Matches> {
        self.set_apart(&mut rows, std::slice::from_ref(relation))?;
        let conditions = fields.iter().zip(std::mem::take(&mut rows.outer)).map(|(one, (_, other))| same(one, &other));
        Ok(Matches {
            conditions: conditions.collect(),
            value: rows.columns.first().map(ident).unwrap_or_default(),
            rows,
        })
    }

    fn matches(&mut self, relation: &mut Relation, schema: &DFSchema, query: &LogicalPlan) -> Result<Matches> {
        if let LogicalPlan::Projection(projection) = query
            && let LogicalPlan::Filter(filter) = &*projection.input
            && outer_columns_of(&filter.input).is_empty()
            && let (local, correlated) =
                conjuncts(&filter.predicate).into_iter().partition::<Vec<_>, _>(|it| outer_columns(it).is_empty())
            && !correlated.is_empty()
            && !correlated.iter().chain(&projection.expr).any(has_subquery)
        {
            self.settle(relation)?;
            let around = self.domain.take();
            let rows = self.selection(&filter.input, local);
            self.domain = around;
            let (mut rows, outer) = (rows?, visible(relation, schema, outer_columns_of(query)));
            self.set_apart(&mut rows, std::slice::from_ref(relation))?;
            let bind = |tree| resolve(tree, filter.input.schema(), &rows.columns, &outer);
            let value = projection.expr.first().map(bind).transpose()?.unwrap_or_default();
            return Ok(Matches { conditions: correlated.iter().map(bind).collect::<Result<_>>()?, value, rows });
        }
        let (rows, fields) = self.for_each_value(relation, schema, query)?;
        self.match_back(relation, rows, &fields)
    }

    /// Joins the matches on, leaving the relation's own columns as they are.
    fn attach(&mut self, relation: &mut Relation, matches: Matches, kind: JoinKind) -> Result<()> {
        let joined = self.join(relation.clone(), matches.rows, kind.clone(), matches.conditions)?;
        let size = if kind == JoinKind::LeftSemi { joined.size } else { relation.size };
        *relation = Relation { columns: std::mem::take(&mut relation.columns), size, ..joined };
        Ok(())
    }

    /// Keeps the rows for which a condition with a subquery holds.
    pub(super) fn subquery_filter(
        &mut self,
        mut relation: Relation,
        schema: &DFSchema,
        condition: &Logical,
    ) -> Result<Relation> {
        self.correlate(&mut relation, schema, std::slice::from_ref(condition))?;
        let (test, is_inverted) = if let Logical::Not(test) = condition { (&**test, true) } else { (condition, false) };
        let (query, sought, negated) = match test {
            Logical::Exists(test) => (&test.subquery, None, test.negated != is_inverted),
            Logical::InSubquery(test) => (&test.subquery, Some((*test.expr).clone()), test.negated != is_inverted),
            _ => {
                let bound = self.bind(&mut relation, schema, std::slice::from_ref(condition))?;
                return self.keep(&mut relation, bound).map(|()| relation);
            }
        };
        let sought = self.bind(&mut relation, schema, sought.as_slice())?.pop();
        let mut matches = self.matches(&mut relation, schema, &query.subquery)?;
        let (kind, comparison) = match sought.map(|sought| sought.eq(matches.value.clone())) {
            comparison if !negated => (JoinKind::LeftSemi, comparison),
            Some(comparison) if matches.conditions.is_empty() => (JoinKind::LeftAntiNullAware, Some(comparison)),
            comparison => (JoinKind::LeftAnti, comparison.map(Logical::is_not_false)),
        };
        matches.conditions.extend(comparison);
        self.attach(&mut relation, matches, kind).map(|()| relation)
    }

    /// If `node` is a subquery, joins its value on and gives that. Its operands are bound already.
    pub(super) fn subquery_value(
        &mut self,
        relation: &mut Relation,
        schema: &DFSchema,
        node: Logical,
    ) -> Result<Logical> {
        let (value, negated) = match node {
            Logical::ScalarSubquery(query) => (self.scalar(relation, schema, &query.subquery)?, false),
            Logical::Exists(test) => {
                let matches = self.matches(relation, schema, &test.subquery.subquery)?;
                (self.mark(relation, matches)?, test.negated)
            }
            Logical::InSubquery(test) => {
                (self.any(relation, schema, *test.expr, Operator::Eq, &test.subquery.subquery)?, test.negated)
            }
            Logical::SetComparison(test) => {
                // It holds for all if its opposite holds for none.
                let is_all = test.quantifier == SetQuantifier::All;
                let operator = if is_all { test.op.negate().unwrap_or(test.op) } else { test.op };
                (self.any(relation, schema, *test.expr, operator, &test.subquery.subquery)?, is_all)
            }
            other => (other, false),
        };
        Ok(if negated { Logical::Not(Box::new(value)) } else { value })
    }

    fn mark(&mut self, relation: &mut Relation, matches: Matches) -> Result<Logical> {
        let mark = self.fresh("exists");
        self.attach(relation, matches, JoinKind::LeftMark(mark.clone())).map(|()| ident(mark))
    }

    /// Joins on some aggregates of a subquery's rows, and gives them.
    fn summarise(
        &mut self,
        relation: &mut Relation,
        mut rows: Relation,
        fields: &[String],
        calls: Vec<Call>,
    ) -> Result<Vec<Logical>> {
        // With a key, the grouping gives no row for no rows, and the join leaves nulls.
        let key = self.fields_for(&mut rows, vec![("all", lit(true))])?;
        let summary = self.group(rows, &key, calls)?;
        let matches = self.match_back(relation, summary, fields)?;
        let results = matches.rows.columns[1..].iter().map(ident).collect();
        self.attach(relation, matches, JoinKind::Left).map(|()| results)
    }

    fn scalar(&mut self, relation: &mut Relation, schema: &DFSchema, query: &LogicalPlan) -> Result<Logical> {
        let (rows, fields) = self.for_each_value(relation, schema, query)?;
        if !is_one_row(query) && query.max_rows().is_none_or(|most| most > 1) {
            let value = rows.columns.iter().map(ident).collect();
            let calls = vec![Call::new("first_value", value), Call::new("count", Vec::new())];
            return Ok(call(ONLY_ROW, self.summarise(relation, rows, &fields, calls)?));
        }
        // A window with no rows has no aggregate.
        let is_certain = is_one_row(query) && self.shape(&rows).windowing.windows == WindowFn::Global;
        let matches = self.match_back(relation, rows, &fields)?;
        let value = matches.value.clone();
        self.attach(relation, matches, if is_certain { JoinKind::Inner } else { JoinKind::Left }).map(|()| value)
    }

    /// `sought operator ANY (query)`, which is null if it holds for no row and is unknown for some.
    fn any(
        &mut self,
        relation: &mut Relation,
        schema: &DFSchema,
        sought: Logical,
        operator: Operator,
        query: &LogicalPlan,
    ) -> Result<Logical> {
        let (rows, fields) = self.for_each_value(relation, schema, query)?;
        let ends: &[&str] = match operator {
            Operator::Eq => &[],
            Operator::NotEq => &["min", "max"],
            Operator::Gt | Operator::GtEq => &["min"],
            Operator::Lt | Operator::LtEq => &["max"],
            other => return Err(unsupported(&format!("{other} ANY"))),
        };
        let of_value = |function: &&str| Call::new(function, rows.columns.iter().map(ident).collect());
        let calls = [Call::new("count", Vec::new())].into_iter().chain(["count"].iter().chain(ends).map(of_value));
        let summary = self.summarise(relation, rows.clone(), &fields, calls.collect())?;
        let compare = |value: &Logical| binary_expr(sought.clone(), operator, value.clone());
        let holds = match summary[2..].iter().map(compare).reduce(Logical::or) {
            Some(holds) => holds,
            None => {
                let mut matches = self.match_back(relation, rows, &fields)?;
                matches.conditions.push(compare(&matches.value));
                self.mark(relation, matches)?
            }
        };
        let is_unknown = sought.is_null().or(summary[0].clone().gt(summary[1].clone()));
        let arms =
            [(summary[0].clone().is_null(), lit(false)), (holds, lit(true)), (is_unknown, lit(ScalarValue::Null))];
        let arms = arms.map(|(test, value)| (Box::new(test), Box::new(value)));
        Ok(Logical::Case(Case::new(None, arms.into(), Some(Box::new(lit(false))))))
    }

    pub(super) fn lateral_join(&mut self, mut left: Relation, join: &Join) -> Result<Relation> {
        let (schema, mut conditions): (_, Vec<_>) =
            (join.left.schema(), join.filter.iter().flat_map(conjuncts).collect());
        let read = outer_columns_of(&join.right);
        if read.iter().any(|column| !schema.has_column(column)) || conditions.iter().any(Logical::contains_outer) {
            self.add_domain(&mut left)?;
        }
        let kind = match join.join_type {
            JoinType::Inner if is_rowwise(&join.right) => {
                // Its steps only append fields, so they can run on the left rows themselves.
                self.settle(&mut left)?;
                let domain = Relation { columns: Vec::new(), outer: visible(&left, schema, read), ..left.clone() };
                let right = self.within(Some(domain), &join.right)?;
                let both = Relation { columns: [left.columns, right.columns].concat(), outer: left.outer, ..right };
                return self.filter(both, &join.schema, &conditions);
            }
            JoinType::Inner => JoinKind::Inner,
            JoinType::Left if !conditions.iter().any(has_subquery) => JoinKind::Left,
            _ => return Err(unsupported("LATERAL in this kind of join")),
        };
        let (rows, fields) = self.for_each_value(&mut left, schema, &join.right)?;
        let mut matches = self.match_back(&left, rows, &fields)?;
        let columns = [&left.columns[..], &matches.rows.columns].concat();
        for condition in conditions.extract_if(.., |condition| !has_subquery(condition)) {
            matches.conditions.push(resolve(&condition, &join.schema, &columns, &left.outer)?);
        }
        let joined = self.join(left, matches.rows, kind, matches.conditions)?;
        self.filter(joined, &join.schema, &conditions)
    }
}
