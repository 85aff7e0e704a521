//! Takes conditions apart, and says where each part may go.

use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_common::{Column, DFSchema};
use datafusion_expr::utils::{conjunction, disjunction, split_binary};
use datafusion_expr::{Expr as Logical, LogicalPlan, Operator};

/// The parts of a condition that must all hold, in order. What every branch of an `OR` asks for is a part too, since
/// it may be the key of a join.
pub fn conjuncts(condition: &Logical) -> Vec<Logical> {
    split_binary(condition, Operator::And).into_iter().flat_map(factored).collect()
}

fn branches(condition: &Logical) -> Vec<Vec<&Logical>> {
    split_binary(condition, Operator::Or).into_iter().map(|branch| split_binary(branch, Operator::And)).collect()
}

fn factored(condition: &Logical) -> Vec<Logical> {
    let branches = branches(condition);
    let is_common = |part: &&&Logical| branches.len() > 1 && branches.iter().all(|branch| branch.contains(part));
    let common = branches[0].iter().filter(is_common).filter(|part| is_plain(part));
    common.map(|part| (*part).clone()).chain([condition.clone()]).collect()
}

/// What an `OR` over several tables implies of the one with `schema`.
pub fn implied(condition: &Logical, schema: &DFSchema) -> Option<Logical> {
    let own = |branch: Vec<&Logical>| {
        conjunction(branch.into_iter().filter(|part| is_plain(part) && reads_only(part, schema)).cloned())
    };
    disjunction(branches(condition).into_iter().map(own).collect::<Option<Vec<_>>>()?)
}

fn has(tree: &Logical, test: impl Fn(&Logical) -> bool) -> bool {
    tree.exists(|node| Ok(test(node))).unwrap_or(true)
}

/// Whether it only compares, and so needs no other condition to guard it.
fn is_plain(condition: &Logical) -> bool {
    let computes = |node: &Logical| match node {
        Logical::ScalarFunction(call) => crate::bind::as_operator(&call.func).is_none_or(|it| it.negate().is_none()),
        Logical::Cast(_) => true,
        _ => false,
    };
    is_movable(condition)
        && !has_subquery(condition)
        && !has(condition, |node| computes(node) && node.any_column_refs())
}

fn subquery(node: &Logical) -> Option<&LogicalPlan> {
    match node {
        Logical::ScalarSubquery(query) => Some(&query.subquery),
        Logical::Exists(test) => Some(&test.subquery.subquery),
        Logical::InSubquery(test) => Some(&test.subquery.subquery),
        Logical::SetComparison(test) => Some(&test.subquery.subquery),
        _ => None,
    }
}

pub fn has_subquery(tree: &Logical) -> bool {
    has(tree, |node| subquery(node).is_some())
}

/// Whether a condition gives the same answer wherever its columns are at hand. An `IN` of a subquery that stands by
/// itself is moved, as it mostly drops rows; other subqueries wait for all that joins drop.
pub fn is_movable(condition: &Logical) -> bool {
    // The functions of nothing are `random`, `now` and their like.
    let is_volatile = |node: &Logical| matches!(node, Logical::ScalarFunction(call) if call.args.is_empty());
    let is_membership = matches!(condition, Logical::InSubquery(test) if !test.negated);
    !has(condition, is_volatile) && (is_membership || !has_subquery(condition)) && outer_columns(condition).is_empty()
}

pub fn reads_only(tree: &Logical, schema: &DFSchema) -> bool {
    tree.column_refs().into_iter().all(|column| schema.has_column(column))
}

/// The columns of outer queries that an expression reads, in its subqueries too.
pub fn outer_columns(tree: &Logical) -> Vec<Column> {
    let mut found = Vec::new();
    let _ = tree.apply(|node| {
        if let Logical::OuterReferenceColumn(_, column) = node {
            found.push(column.clone());
        }
        found.extend(subquery(node).into_iter().flat_map(outer_columns_of));
        Ok(TreeNodeRecursion::Continue)
    });
    found
}

/// The same of a whole query. Those that its own subqueries read of it are among them.
pub fn outer_columns_of(query: &LogicalPlan) -> Vec<Column> {
    let own = query.expressions().into_iter().flat_map(|tree| outer_columns(&tree));
    let lateral = if let LogicalPlan::Subquery(lateral) = query { Some(&*lateral.subquery) } else { None };
    own.chain(query.inputs().into_iter().chain(lateral).flat_map(outer_columns_of)).collect()
}

/// Restates filters on `schema` in the columns that `source` gives by position. Also gives those that can't be.
pub fn rebase(
    filters: Vec<Logical>,
    schema: &DFSchema,
    source: impl Fn(usize) -> Option<Column>,
) -> (Vec<Logical>, Vec<Logical>) {
    let origin = |column: &Column| source(schema.maybe_index_of_column(column)?);
    let (moved, kept): (Vec<_>, Vec<_>) =
        filters.into_iter().partition(|filter| filter.column_refs().into_iter().all(|column| origin(column).is_some()));
    let restate =
        |node: Logical| Ok(Transformed::yes(node.try_as_col().and_then(origin).map_or(node, Logical::Column)));
    (moved.into_iter().flat_map(|filter| filter.transform_up(restate)).map(|filter| filter.data).collect(), kept)
}
