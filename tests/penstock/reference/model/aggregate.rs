//! What is computed from the rows of a pane.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Fields, Mode, Row};

/// An aggregate of the field `v`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Count,
    Sum,
    Min,
    Max,
    Mean,
    Group,
    CountDistinct,
    Median,
}

impl Function {
    fn of(self, values: &[Option<i64>], mode: Option<Mode>) -> Value {
        let mut numbers: Vec<i64> = values.iter().flatten().copied().collect();
        numbers.sort();
        let (count, sum) = (numbers.len(), numbers.iter().sum::<i64>());
        match self {
            Self::Count => json!(values.len()),
            Self::CountDistinct => json!(BTreeSet::from_iter(numbers).len()),
            Self::Group => json!(values),
            Self::Sum if values.is_empty() && mode == Some(Mode::Discarding) => json!(0),
            _ if numbers.is_empty() => Value::Null,
            Self::Sum => json!(sum),
            Self::Min => json!(numbers[0]),
            Self::Max => json!(numbers[count - 1]),
            Self::Mean => json!(sum as f64 / count as f64),
            Self::Median => json!((numbers[(count - 1) / 2] + numbers[count / 2]) as f64 / 2.0),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Summary {
    /// One row: the key, and these named aggregates.
    Combine(Vec<(&'static str, Function)>),
    /// The first `n` rows by `v`, with nulls last.
    Top { n: usize, descending: bool },
}

impl Summary {
    /// The rows of a pane, from the rows that it holds in input order.
    pub fn of(&self, key: &Fields, mut rows: Vec<&Row>, mode: Option<Mode>) -> Vec<Fields> {
        if rows.iter().any(|row| row.pane.is_some()) {
            // A grouping gives its rows in no order, so their values settle ties.
            let text = |row: &Row| row.fields.get("k").and_then(Value::as_str).map(String::from);
            rows.sort_by_key(|row| (row.value(), text(row)));
        }
        match self {
            Self::Combine(functions) => {
                let values: Vec<_> = rows.iter().map(|row| row.value()).collect();
                let results = functions.iter().map(|(name, function)| (name.to_string(), function.of(&values, mode)));
                vec![key.clone().into_iter().chain(results).collect()]
            }
            Self::Top { n, descending } => {
                let sign = if *descending { -1 } else { 1 };
                rows.sort_by_key(|row| (row.value().is_none(), row.value().map(|value| sign * value)));
                rows.iter().take(*n).map(|row| row.fields.clone()).collect()
            }
        }
    }
}
