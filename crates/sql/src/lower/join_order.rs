//! The joins of a `FROM`: moves conditions to the tables that they are about, and orders inner joins.

use std::collections::HashMap;

use datafusion_common::{DFSchema, NullEquality};
use datafusion_expr::{Expr as Logical, Join, JoinConstraint, JoinType, LogicalPlan};
use penstock_operators::relational::JoinKind;
use penstock_plan::{Error, Flow, Result};

use super::conditions::{conjuncts, has_subquery, implied, is_movable, outer_columns, reads_only};
use super::estimate::Size;
use super::join::equality;
use super::relation::{as_field, resolve};
use super::subquery::is_lateral;
use super::{Lowering, Relation};
use crate::text::too_big;
use crate::{Refused, unsupported};

/// The most tables in one run of inner joins. Ordering them takes cubic time.
const MAX_TABLES: usize = 64;

/// Gathers the tables and the conditions of a run of inner joins.
fn gather<'a>(node: &'a LogicalPlan, tables: &mut Vec<&'a LogicalPlan>, conditions: &mut Vec<Logical>) {
    match node {
        LogicalPlan::Join(join)
            if join.join_type == JoinType::Inner
                && join.join_constraint == JoinConstraint::On
                && !is_lateral(&join.right) =>
        {
            gather(&join.left, tables, conditions);
            gather(&join.right, tables, conditions);
            conditions.extend(join.filter.iter().flat_map(conjuncts));
        }
        _ => tables.push(node),
    }
}

/// Takes out the conditions that are about one table alone.
fn take_own(conditions: &mut Vec<Logical>, schema: &DFSchema) -> Vec<Logical> {
    conditions.extract_if(.., |condition| is_movable(condition) && reads_only(condition, schema)).collect()
}

/// Which table each field came from, and the size of the smallest table with a column that it is equated with.
struct Fields {
    owners: HashMap<String, usize>,
    key_bytes: HashMap<String, f64>,
}

impl Fields {
    fn new(tables: &[Relation], conditions: &[Logical]) -> Self {
        let fields = || {
            tables.iter().enumerate().flat_map(|(index, table)| table.columns.iter().map(move |field| (field, index)))
        };
        let mut key_bytes: HashMap<_, _> =
            fields().map(|(field, table)| (field.clone(), tables[table].size.unfiltered)).collect();
        let equalities = conditions.iter().filter_map(|condition| equality(condition, [&|_| true, &|_| true]));
        let pairs: Vec<_> = equalities.filter_map(|it| as_field(it.sides[0]).zip(as_field(it.sides[1]))).collect();
        for (one, other) in tables.iter().flat_map(|_| &pairs) {
            let least = key_bytes[*one].min(key_bytes[*other]);
            key_bytes.extend([((*one).clone(), least), ((*other).clone(), least)]);
        }
        Self { owners: fields().map(|(field, table)| (field.clone(), table)).collect(), key_bytes }
    }
}

/// Tables that have been joined, as a bit for each.
struct Joined {
    tables: u64,
    relation: Relation,
}

impl Joined {
    /// The size of its join with `other`, and whether that has no key.
    fn with(&self, other: &Self, conditions: &[Logical], fields: &Fields) -> (Size, bool) {
        let [left, right] = [self, other].map(|side| |name: &str| side.tables >> fields.owners[name] & 1 == 1);
        let sizes = [self.relation.size, other.relation.size];
        let smaller = sizes[0].unfiltered.min(sizes[1].unfiltered);
        let keys = conditions.iter().filter_map(|condition| equality(condition, [&left, &right]));
        let keys = keys.map(|key| as_field(key.sides[0]).map_or(smaller, |field| fields.key_bytes[field]));
        // Several keys together are taken to pick one row of the smaller side.
        let key_bytes = keys.reduce(|_, _| smaller);
        (sizes[0].joined(sizes[1], key_bytes), key_bytes.is_none())
    }
}

impl Lowering<'_> {
    pub(super) fn any_join(&mut self, node: &LogicalPlan, join: &Join, mut filters: Vec<Logical>) -> Result<Relation> {
        let relation = match join.join_type {
            // It only marks the columns that a `USING` merged.
            _ if join.join_constraint == JoinConstraint::Using => return self.filtered(&join.left, filters),
            _ if join.null_equality == NullEquality::NullEqualsNull => self.compare_sets(join)?,
            _ if is_lateral(&join.right) => {
                let left = self.filtered(&join.left, take_own(&mut filters, join.left.schema()))?;
                self.lateral_join(left, join)?
            }
            JoinType::Inner => return self.inner_joins(node, filters),
            _ => self.one_sided_join(join, &mut filters)?,
        };
        self.filter(relation, &join.schema, &filters)
    }

    fn inner_joins(&mut self, node: &LogicalPlan, filters: Vec<Logical>) -> Result<Relation> {
        let (mut nodes, mut conditions, mut tables) = (Vec::new(), Vec::new(), Vec::new());
        gather(node, &mut nodes, &mut conditions);
        if nodes.len() > MAX_TABLES {
            return Err(too_big(format_args!("{MAX_TABLES} tables in one join")));
        }
        conditions.extend(filters);
        let own: Vec<_> = nodes.iter().map(|node| take_own(&mut conditions, node.schema())).collect();
        let (between, later): (Vec<_>, Vec<_>) =
            conditions.into_iter().partition(|it| is_movable(it) && !has_subquery(it));
        for (node, mut own) in nodes.into_iter().zip(own) {
            own.extend(between.iter().filter_map(|condition| implied(condition, node.schema())));
            let mut table = self.filtered(node, own)?;
            self.set_apart(&mut table, &tables)?;
            tables.push(table);
        }
        let columns: Vec<String> = tables.iter().flat_map(|table| table.columns.clone()).collect();
        let between = between.iter().map(|condition| resolve(condition, node.schema(), &columns, &[]));
        let joined = self.join_all(tables, between.collect::<Result<_>>()?)?;
        self.filter(Relation { columns, ..joined }, node.schema(), &later)
    }

    /// Each time, joins the pair that gives the least. A stream's are joined as written, so that its steps and their
    /// state do not depend on the sizes of files on the day that it is resumed.
    fn join_all(&mut self, tables: Vec<Relation>, mut conditions: Vec<Logical>) -> Result<Relation> {
        let is_batch = tables.iter().all(|table| self.shape(table).flow == Flow::Batch);
        let fields = Fields::new(&tables, &conditions);
        let mut parts: Vec<Joined> =
            (0..).zip(tables).map(|(index, relation)| Joined { tables: 1 << index, relation }).collect();
        loop {
            let pairs = (0..parts.len()).flat_map(|one| (one + 1..parts.len()).map(move |other| (one, other)));
            let costed = pairs.map(|(one, other)| (parts[one].with(&parts[other], &conditions, &fields), one, other));
            let best =
                costed.min_by_key(|((size, is_cross), ..)| (*is_cross, if is_batch { size.bytes as u64 } else { 0 }));
            let Some(((size, _), one, other)) = best else { break };
            let (right, left) = (parts.remove(other), parts.remove(one));
            let tables = left.tables | right.tables;
            let is_ready =
                |it: &mut Logical| it.column_refs().iter().all(|column| tables >> fields.owners[&column.name] & 1 == 1);
            let ready = conditions.extract_if(.., is_ready).collect();
            let relation = Relation { size, ..self.join(left.relation, right.relation, JoinKind::Inner, ready)? };
            parts.insert(one, Joined { tables, relation });
        }
        parts.pop().map(|all| all.relation).ok_or_else(|| Error::internal("a join has no tables"))
    }

    /// An outer, semi or anti join. Takes out of `filters` those that it could move below itself.
    fn one_sided_join(&mut self, join: &Join, filters: &mut Vec<Logical>) -> Result<Relation> {
        let (kept, other, kind) = match join.join_type {
            JoinType::Left => (&join.left, &join.right, JoinKind::Left),
            JoinType::Right => (&join.right, &join.left, JoinKind::Left),
            JoinType::Full => (&join.left, &join.right, JoinKind::Full),
            JoinType::LeftSemi => (&join.left, &join.right, JoinKind::LeftSemi),
            JoinType::RightSemi => (&join.right, &join.left, JoinKind::LeftSemi),
            JoinType::LeftAnti => (&join.left, &join.right, JoinKind::LeftAnti),
            JoinType::RightAnti => (&join.right, &join.left, JoinKind::LeftAnti),
            other => return Err(unsupported(&format!("{other} JOIN"))),
        };
        let mut conditions: Vec<Logical> = join.filter.iter().flat_map(conjuncts).collect();
        let (before, unmatched) = match kind {
            JoinKind::Full => Default::default(),
            _ => (take_own(filters, kept.schema()), take_own(&mut conditions, other.schema())),
        };
        let (mut left, mut right) = (self.filtered(kept, before)?, self.filtered(other, unmatched)?);
        // A subquery in the condition is computed for the rows of the one side that it reads.
        let mut bound = Vec::new();
        for (relation, schema, across) in
            [(&mut left, kept.schema(), other.schema()), (&mut right, other.schema(), kept.schema())]
        {
            let is_own = |it: &mut Logical| {
                has_subquery(it)
                    && reads_only(it, schema)
                    && !outer_columns(it).iter().any(|column| across.has_column(column))
            };
            let own: Vec<Logical> = conditions.extract_if(.., is_own).collect();
            let own = self.bind(relation, schema, &own)?;
            let tests = self.fields_for(relation, own.into_iter().map(|test| ("test", test)).collect())?;
            bound.push(tests.len());
            relation.columns.extend(tests);
        }
        if conditions.iter().any(has_subquery) {
            return Err(unsupported("ON with a subquery that reads both sides of an outer join"));
        }
        self.correlate(&mut left, kept.schema(), &conditions)?;
        self.settle(&mut left)?;
        self.set_apart(&mut right, std::slice::from_ref(&left))?;
        let tests = [&mut left, &mut right].into_iter().zip(bound);
        let tests: Vec<String> =
            tests.flat_map(|(side, tests)| side.columns.split_off(side.columns.len() - tests)).collect();
        let (schema, columns) =
            (kept.schema().join(other.schema()).refused()?, [&left.columns[..], &right.columns].concat());
        let bound = conditions.iter().map(|condition| resolve(condition, &schema, &columns, &left.outer));
        let bound = bound.chain(tests.into_iter().map(datafusion_expr::ident).map(Ok)).collect::<Result<_>>()?;
        let mut joined = self.join(left, right, kind, bound)?;
        if join.join_type == JoinType::Right {
            joined.columns.rotate_left(kept.schema().fields().len());
        }
        Ok(joined)
    }
}
