//! The limits that a condition puts on single columns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use datafusion_expr::Operator;
use penstock_plan::{End, Restriction, hidden};

use crate::node::{Node, Rows};
use crate::{Expr, rules};

/// A column compared with a constant, in the order that the column's own values have.
#[derive(Clone)]
pub struct Limit {
    pub column: Node,
    pub operator: Operator,
    pub constant: Node,
}

impl Limit {
    /// A range has a value above the constant only if its greatest is, so the comparison itself is made of that end.
    fn at(&self, end: End) -> Option<Restriction> {
        let operator = match (self.operator, end) {
            (Operator::Eq | Operator::IsNotDistinctFrom, End::Least) => Operator::LtEq,
            (Operator::Eq | Operator::IsNotDistinctFrom, End::Greatest) => Operator::GtEq,
            (Operator::Lt | Operator::LtEq, End::Least) | (Operator::Gt | Operator::GtEq, End::Greatest) => {
                self.operator
            }
            _ => return None,
        };
        let name = self.column.as_column()?.to_owned();
        let test = rules::compare(self.column.clone(), operator, self.constant.clone()).ok()?;
        let column = name.clone();
        let rules_out = move |value: ArrayRef| {
            let answer = hidden::batch(1, [(&name, value)]).and_then(|row| test.values(&Rows::Batch(&row)));
            answer.is_ok_and(|answer| answer.is_valid(0) && !answer.as_boolean().value(0))
        };
        Some(Restriction { column, end, rules_out: Arc::new(rules_out) })
    }
}

impl Expr {
    /// What holds of every row for which it is true.
    pub fn restrictions(&self) -> Vec<Restriction> {
        let limits = self.node().limits.iter();
        limits.flat_map(|limit| [End::Least, End::Greatest].map(|end| limit.at(end))).flatten().collect()
    }
}
